"""The computations of the generation page: single generated ECGs, condition sweeps and lead completion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ecgcore.core.array_types import FloatArray
from ecgcore.core.cache import get_or_compute_array
from ecgcore.core.errors import InputError
from ecgcore.core.hashing import compute_digest, compute_stat_digest
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS, select_leads
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.recording import Recording
from ecgcore.core.scratch import ScratchDirectory
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.datasets.splits import PTBXL_TEST_FOLD
from ecgcore.generation.conditions import (
    MEASUREMENT_RANGES,
    NUMERIC_RANGES,
    GenerationConditions,
    intersect_limits,
    parse_conditions,
)
from ecgcore.generation.contradictions import RHYTHM_STATEMENTS, list_code_limits
from ecgcore.generation.diagnosis_terms import RHYTHM_CODES
from ecgcore.generation.families import DEFAULT_FAMILY
from ecgcore.generation.registry import get_family
from ecgcore.generation.sampling import sample
from ecgcore.io.writers import create_zip_archive
from ecgcore.plotting.ecg_view import extract_segment, load_example_recording
from ecgcore.signal.filters import resample
from ecgcore.signal.intervals import Intervals
from ecgcore.stats.reconstruction import reconstruction_metrics


class Sweep(NamedTuple):
    """The display name of a condition, the values that its sweep takes, and their unit."""

    title: str
    values: Sequence[Any]
    unit_suffix: str = ""


SWEEPS = {
    "heart_rate": Sweep("Heart rate", (40, 60, 80, 110, 150), " bpm"),
    "rhythm": Sweep(
        "Rhythm",
        ("sinus", "af", "flutter", "svt", "junctional", "atrial ectopy", "ventricular ectopy", "vt", "dual pacing"),
    ),
    "pr_ms": Sweep("PR", (120, 160, 200, 250, 300), " ms"),
    "qrs_ms": Sweep("QRS", (80, 100, 120, 145, 170), " ms"),
    "qtc_ms": Sweep("QTc", (360, 410, 460, 500, 550), " ms"),
    "axis_deg": Sweep("Axis", (-60, -30, 0, 45, 90, 120), "°"),
    "noise_level": Sweep("Noise level", (0, 0.25, 0.5, 1)),
    "age": Sweep("Age", (20, 40, 60, 80), " years"),
    "sex": Sweep("Sex", ("female", "male")),
}
_EXPECTED_PR_BY_CODE = {
    **dict.fromkeys(("AFIB", "AFLT", "SVTAC", "PSVT", "JUNCT", "VT"), "no P wave"),
    **dict.fromkeys(("3AVB", "VPACE", "PACE"), "no conduction"),
    "MOBITZ1": "lengthening",
    "MOBITZ2": "constant",
    "2AVB": "2:1 conduction",
    "WPW": "under 120",
}
_IRREGULAR_CODES = frozenset(
    ("AFIB", "SARRH", "SVARR", "PAC", "PVC", "PRC(S)", "BIGU", "TRIGU", "COUPLET", "MOBITZ1", "MOBITZ2")
)
_ADHERENCE_METRICS = ("heart_rate", "pr_ms", "qrs_ms", "qt_ms", "qtc_ms", "axis_deg", "rr_variation")
_PREVIEW_FS = 500
_COMPLETION_DURATION_S = 10
_COMPLETION_SAMPLE_COUNT = 8
_MAX_SET_MEMBER_DURATION_S = 30


@dataclass(frozen=True)
class GenerationPreview:
    """The arguments of `sample` for one ECG. `options` holds the sampler options."""

    checkpoint: Path | None
    family: str
    cond: Mapping[str, Any]
    seed: int
    options: Mapping[str, Any]

    @property
    def key(self) -> str:
        """A cache key that covers the arguments and the generator's weights."""
        path = self.checkpoint or get_family(self.family).default_checkpoint
        return compute_digest(compute_stat_digest([path] if path else []), self)

    @property
    def conditions(self) -> GenerationConditions:
        """The parsed `cond`."""
        return parse_conditions(self.cond, get_family(self.family).read_vocabulary(self.checkpoint))

    @property
    def is_bundled(self) -> bool:
        """Whether the generator is the bundled one, on which the criteria of the presets are checked."""
        return self.family == DEFAULT_FAMILY and self.checkpoint is None

    @property
    def bandwidth_hz(self) -> float:
        """The highest frequency that the generator produces."""
        return get_family(self.family).read_bandwidth_hz(self.checkpoint)

    def _sample(self, n: int, **overrides: Any) -> FloatArray:
        arguments = {"cond": self.cond, **self.options, **overrides}
        return sample(self.checkpoint, n, family=self.family, seed=self.seed, fs=_PREVIEW_FS, **arguments)

    def get_recording(self) -> Recording:
        """Generate the ECG. It is cached on disk, so that the first one after a restart does not import torch."""
        signal = get_or_compute_array(("view", self.key), lambda: self._sample(1)[0])
        description = ", ".join(
            f"{name.replace('_', ' ')} {' + '.join(map(str, np.ravel(value)))}" for name, value in self.cond.items()
        )
        return Recording(signal, _PREVIEW_FS, STANDARD_LEADS, name=f"seed {self.seed}, {description}", synthetic=True)

    def _build_sweep_cond(self, field: str) -> dict[str, Any]:
        """Return `cond` with its words resolved, and without what `field` replaces."""
        conditions = self.conditions
        statements = conditions.statements - RHYTHM_STATEMENTS if field == "rhythm" else conditions.statements
        values = {name: getattr(conditions, name) for name in (*NUMERIC_RANGES, "sex")}
        cond = {name: value for name, value in values.items() if not np.isnan(value)}
        if "noise_level" not in self.cond:
            del cond["noise_level"]
        if codes := sorted(statements | (conditions.classes or set())):
            cond["labels"] = codes
        return cond

    def _list_sweep_values(self, field: str) -> Sequence[Any]:
        """Return the values of ``SWEEPS[field]``; for a diagnosis that restricts the heart rate, rates in its range."""
        values = SWEEPS[field].values
        if field == "rhythm":
            statements = get_family(self.family).read_vocabulary(self.checkpoint).statements
            return [name for name in values if RHYTHM_CODES[name] in statements] or values
        low, high = self.conditions.heart_rate_range
        if field == "heart_rate" and not low <= min(values) <= max(values) <= high:
            return sorted({round(rate) for rate in np.linspace(low, high, len(values))})
        return values

    def sweep_condition(self, field: str, lead: str) -> tuple[Recording, list[str]]:
        """Generate `lead` for each value of the condition `field`, with the same seed.

        Returns
        -------
        recording : Recording
            With a row for each value that the other conditions allow.
        notes : list of str
            Why each other value is omitted.
        """
        cond = self._build_sweep_cond(field)
        rows = {}
        notes = []
        for value in self._list_sweep_values(field):
            label = f"{value}{SWEEPS[field].unit_suffix}"
            try:
                recording = replace(self, cond={**cond, field: value}).get_recording()
            except InputError as error:
                notes.append(f"Omitted {label}: {error}")
            else:
                rows[f"{lead}, {label}"] = recording.signal[STANDARD_LEADS.index(lead)]
        if not rows:
            raise InputError(f"No value of {field} fits the other conditions. {notes[0]}")
        return Recording(np.array([*rows.values()]), _PREVIEW_FS, tuple(rows), name="sweep", synthetic=True), notes

    def build_batch_zip(self, n: int, format: str) -> bytes:
        """Generate `n` ECGs, and return their output directory as a zip archive."""
        with ScratchDirectory() as directory:
            self._sample(n, output_dir=directory, format=format)
            return create_zip_archive(directory)

    def complete_leads(
        self, recording: Recording, observed_leads: Sequence[str]
    ) -> tuple[dict[str, FloatArray], list[str], dict[str, float]]:
        """Generate the other independent leads of `recording` from `observed_leads`.

        Returns
        -------
        series : dict of str to ndarray of shape (n_hidden_leads, n_samples)
            The true and the generated hidden leads by legend label, in mV at 500 Hz, each minus its median.
        hidden_leads : list of str
        errors : dict of str to float
            The `reconstruction_metrics` of the mean of the generated ECGs.
        """
        is_hidden = np.array([lead not in observed_leads for lead in INDEPENDENT_LEADS])
        if is_hidden.all() or not is_hidden.any():
            raise InputError("Keep at least one lead and hide at least one.")
        signal = select_leads(recording.signal, recording.lead_names, INDEPENDENT_LEADS)
        signal = resample(signal, recording.fs, _PREVIEW_FS)[:, : _COMPLETION_DURATION_S * _PREVIEW_FS]
        samples = self._sample(_COMPLETION_SAMPLE_COUNT, cond=None, obs=signal, obs_mask=~is_hidden, derive_12=False)
        mean = samples.mean(0)
        series = {"True": signal, "Synthetic, mean of the draws": mean, "Synthetic, one draw": samples[0]}
        centered = {label: (ecg - np.median(ecg, 1, keepdims=True))[is_hidden] for label, ecg in series.items()}
        hidden_leads = [lead for lead in INDEPENDENT_LEADS if lead not in observed_leads]
        return centered, hidden_leads, reconstruction_metrics(mean, signal, is_hidden)


def read_holdout_recording(ptbxl: Corpus | None, seed: int) -> Recording:
    """Return a real ECG that is not in the bundled generator's training set: from `ptbxl`, or the bundled example."""
    if not ptbxl:
        return load_example_recording()
    indices = np.flatnonzero(ptbxl.records["fold"] == PTBXL_TEST_FOLD)
    if len(indices) == 0:
        return load_example_recording()
    recording = ptbxl.read(int(indices[seed % len(indices)]))
    return replace(recording, name=f"PTB-XL record {recording.name}")


def read_set_member(ecgs: RecordingSet, index: int) -> tuple[Recording, GenerationConditions]:
    """Return the first 30 s of one ECG of a generated set, marked as synthetic, and its requested heart rate."""
    names = list(ecgs.entries)
    segment = extract_segment(ecgs.get_recording(names[index]), 0, _MAX_SET_MEMBER_DURATION_S)
    _, heart_rates = ecgs.get_labels(names)
    return replace(segment, synthetic=True), GenerationConditions(heart_rate=heart_rates[index])


def _describe_expected_values(conditions: GenerationConditions) -> dict[str, str]:
    """Return the display text of each measurement that `conditions` constrain."""
    codes = conditions.statements
    limits = list_code_limits(codes | (conditions.classes or set()))
    ranges = {name: intersect_limits(limits, name) for name in MEASUREMENT_RANGES}
    ranges["heart_rate"] = conditions.heart_rate_range
    expected = {
        name: f"{low:g} to {high:g}" for name, (low, high) in ranges.items() if (low, high) != NUMERIC_RANGES[name]
    }
    if pr_texts := [text for code, text in _EXPECTED_PR_BY_CODE.items() if code in codes]:
        expected["pr_ms"] = pr_texts[0]
    for name in ranges:
        if not np.isnan(value := getattr(conditions, name)):
            expected[name] = get_metric_info(name).format(value)
    rhythm_codes = codes & RHYTHM_STATEMENTS
    if rhythm_codes - {"SINUS", "SR"} and rhythm_codes <= _IRREGULAR_CODES | {"SINUS", "SR"}:
        expected["rr_variation"] = "irregular"
    elif rhythm_codes and rhythm_codes.isdisjoint(_IRREGULAR_CODES):
        expected["rr_variation"] = "regular"
    return expected


def build_adherence_table(conditions: GenerationConditions, intervals: Intervals) -> pd.DataFrame:
    """Tabulate the values that `conditions` imply and the measured `intervals`, as display text."""
    expected = _describe_expected_values(conditions)
    columns = {
        name: [expected.get(name, "–"), get_metric_info(name).format(getattr(intervals, name))]
        for name in _ADHERENCE_METRICS
    }
    return pd.DataFrame(columns, pd.Index(["Requested", "Measured"], name=" "))
