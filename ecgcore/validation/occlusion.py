"""Occlusion: how a classifier's probabilities change when a lead or a wave is removed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array, FloatArray, IntArray
from ecgcore.core.cache import open_cached_arrays
from ecgcore.core.errors import InputError, check_range, format_item_list
from ecgcore.core.leads import validate_lead_names
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.plotting.html_report import MAX_DIAGRAM_COUNT, Section
from ecgcore.runs.cases import Cases
from ecgcore.runs.prediction import predict_logits
from ecgcore.signal.perturbation_kinds import DistortionKind, Perturbation
from ecgcore.signal.perturbations import create_perturber, validate_seed
from ecgcore.signal.wave_segments import WAVE_NAMES, find_wave_segments, interpolate_segments
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.proportions import Interval
from ecgcore.stats.targets import to_probabilities
from ecgcore.validation.formatting import format_columns, format_estimate
from ecgcore.validation.paired_metrics import (
    MIN_INTERVAL_COUNT,
    estimate_mean,
    list_output_indices,
    to_interval_columns,
)
from ecgcore.validation.plots import plot_occlusion
from ecgcore.validation.quality_checks import shuffle_case_indices
from ecgcore.validation.stress_inference import iter_batches

ALL_LEADS = "All leads"
WHOLE_LEAD = "Whole lead"
# Above the rounding error of float32 inference.
_MAX_NEGLIGIBLE_CHANGE = 1e-6
_MAX_HEADLINE_CLASSES = 3
_LABELS = {
    "class": "Class",
    "lead": "Lead",
    "wave": "Wave",
    "ecg_count": "ECGs",
    "change": "Change of probability",
    "absolute_change": "Absolute change",
}


@dataclass(frozen=True, eq=False)
class Occlusion:
    """The result of `compute_occlusion`.

    Attributes
    ----------
    table : DataFrame
        For each ``class``, ``lead`` (or `ALL_LEADS`) and ``wave`` (or `WHOLE_LEAD`): the mean ``change`` and
        ``absolute_change`` of the class's probability over ``ecg_count`` ECGs of that class, with patient-level 95%
        limits. A negative change means that the removed part supported the class.
    examples : DataFrame
        The most typical ECG of each ``class``: its ``case_index`` and ``probability``, and its ``change`` by ``lead``
        and ``wave``.
    headline : str
    notes : list of str
    case_count : int
        The number of cases that the sample was drawn from.
    """

    table: pd.DataFrame
    examples: pd.DataFrame
    headline: str
    notes: list[str]
    case_count: int

    @property
    def classes(self) -> list[str]:
        """The classes that have results."""
        return list(self.table["class"].unique())

    def summary(self) -> dict[str, Any]:
        """Return the results for JSON, without the examples."""
        return {"headline": self.headline, "notes": self.notes, "occlusions": self.table.to_dict("records")}

    def select_class(self, class_name: str) -> pd.DataFrame:
        """Return the rows of `table` for one class."""
        return self.table[self.table["class"] == class_name]

    def format_table(self, class_name: str | None = None) -> pd.DataFrame:
        """Format the rows of whole leads and of waves in all leads, for one class or for all."""
        rows = self.table if class_name is None else self.select_class(class_name)
        return format_columns(rows[(rows["lead"] == ALL_LEADS) | (rows["wave"] == WHOLE_LEAD)], _LABELS)

    def build_sections(self) -> list[Section]:
        """Build the report's sections: the table, and a heat map for each of the first classes."""
        sections = [Section("Occlusion", " ".join([self.headline, *self.notes]), table=self.format_table())]
        for name in self.classes[:MAX_DIAGRAM_COUNT]:
            sections.append(Section(f"Occlusion: {name}", figure=plot_occlusion(self.select_class(name))))
        return sections


def _iter_occlusions(recording: Recording, labels: list[tuple[str, str]]) -> Iterator[Recording]:
    """Yield each occluded copy of `recording`, and append its lead and wave to `labels`."""
    lead_names = validate_lead_names(recording.lead_names, len(recording.signal))
    perturber = create_perturber([recording], 0)
    for lead in lead_names:
        labels.append((lead, WHOLE_LEAD))
        yield replace(recording, signal=perturber.apply(Perturbation(DistortionKind.FLAT_LEAD, lead))[0])
    for wave, segments in find_wave_segments(recording).items():
        if not len(segments):
            continue
        without_wave = interpolate_segments(recording.signal, segments)
        labels.append((ALL_LEADS, wave))
        yield replace(recording, signal=without_wave)
        for index, lead in enumerate(lead_names if len(lead_names) > 1 else ()):
            signal = recording.signal.copy()
            signal[index] = without_wave[index]
            labels.append((lead, wave))
            yield replace(recording, signal=signal)


def _predict_occlusions(classifier: LoadedClassifier, cases: Cases, index: int) -> Mapping[str, Array]:
    """Return the ``labels`` (lead and wave) and the ``logits`` of each occlusion of one case."""
    key = ("occlusion", classifier.content_key, cases.key, index)
    with open_cached_arrays(key if classifier.content_key else None) as arrays:
        if not arrays:
            labels: list[tuple[str, str]] = []
            batches = iter_batches(_iter_occlusions(cases.read(index), labels))
            logits = np.concatenate([classifier.predict_recordings(batch) for batch in batches])
            arrays.update(labels=np.array(labels), logits=logits)
    return arrays


def _list_class_members(cases: Cases, probabilities: FloatArray, class_index: int, seed: int) -> IntArray:
    """Return a class's positive cases in random order; without labels, all cases by descending probability."""
    order = shuffle_case_indices(cases, seed)
    if cases.indicators is not None and cases.is_class_labeled[class_index]:
        return np.asarray(order[cases.indicators[order, class_index]])
    return np.asarray(order[np.argsort(-probabilities[order, class_index], kind="stable")])


def _allocate_sample(members: Mapping[int, IntArray], max_ecg_count: int) -> dict[int, list[int]]:
    """Take the next member of each class in turn, until `max_ecg_count` distinct cases are taken."""
    samples: dict[int, list[int]] = {class_index: [] for class_index in members}
    taken: set[int] = set()
    for case_indices in zip_longest(*(indices[:max_ecg_count].tolist() for indices in members.values())):
        for class_index, case_index in zip(members, case_indices, strict=True):
            if case_index is not None and (len(taken) < max_ecg_count or case_index in taken):
                taken.add(case_index)
                samples[class_index].append(case_index)
    return samples


def _drop_rare_waves(changes: pd.DataFrame) -> pd.DataFrame:
    """Drop a wave that most ECGs of a class lack, as those of AF lack P waves. The others are not typical of it."""
    wave_counts = changes.groupby(["class", "wave"])["case_index"].transform("nunique")
    return changes[2 * wave_counts >= changes.groupby("class")["case_index"].transform("nunique")]


def _summarize_changes(changes: pd.DataFrame, patient_indices: IntArray) -> pd.DataFrame:
    rows = []
    for labels, group in changes.groupby(["class", "lead", "wave"], sort=False):
        row: dict[str, Any] = dict(zip(("class", "lead", "wave"), labels, strict=True)) | {"ecg_count": len(group)}
        values = group["change"].to_numpy()
        patients = patient_indices[group["case_index"].to_numpy()]
        for name, estimate, low in (
            ("change", estimate_mean(values), -1),
            ("absolute_change", estimate_mean(abs(values)), 0),
        ):
            has_interval = len(group) >= MIN_INTERVAL_COUNT
            interval = (
                estimate.compute_interval(patients, low) if has_interval else Interval(estimate.value, np.nan, np.nan)
            )
            row |= to_interval_columns(name, interval)
        rows.append(row)
    return pd.DataFrame(rows)


def _select_examples(changes: pd.DataFrame) -> pd.DataFrame:
    """Keep for each class the ECG whose changes are closest to the class's mean, of those with the most waves."""
    mean_changes = changes.groupby(["class", "lead", "wave"])["change"].transform("mean")
    ecgs = changes.assign(distance=(changes["change"] - mean_changes).abs()).groupby(["class", "case_index"])
    ranked = ecgs["distance"].agg(["size", "mean"]).sort_values(["size", "mean"], ascending=[False, True])
    return changes.merge(ranked.reset_index().drop_duplicates("class")[["class", "case_index"]])


def _format_headline(table: pd.DataFrame) -> str:
    if table["absolute_change"].max() <= _MAX_NEGLIGIBLE_CHANGE:
        return "No lead and no wave changes any probability: the model ignores its input, or its outputs are saturated."
    sentences = []
    strongest_first = table.sort_values("absolute_change", ascending=False, kind="stable")
    strongest_first = strongest_first[strongest_first["absolute_change"] > _MAX_NEGLIGIBLE_CHANGE]
    for name in strongest_first["class"].unique()[:_MAX_HEADLINE_CLASSES]:
        rows = strongest_first[strongest_first["class"] == name]
        lead_rows = rows[rows["wave"] == WHOLE_LEAD].head(1).to_dict("records")
        wave_rows = rows[rows["lead"] == ALL_LEADS].head(1).to_dict("records")
        parts = [f"lead {row['lead']}, by {format_estimate(row, 'change')}" for row in lead_rows]
        parts += [f"the {row['wave']} wave, by {format_estimate(row, 'change')}" for row in wave_rows]
        if parts:
            sentences.append(f"The probability of {name} changes most without {', and without '.join(parts)}.")
    return " ".join(sentences)


def compute_occlusion(
    classifier: LoadedClassifier,
    cases: Cases,
    progress: Progress = ignore_progress,
    *,
    max_ecg_count: int = 60,
    seed: int = 0,
) -> Occlusion:
    """Measure how each class's probability changes without each lead, each wave, and each wave of each lead.

    A lead becomes zero. A wave (P, QRS or ST-T) becomes a straight line between its boundaries, in every beat.

    Parameters
    ----------
    classifier : LoadedClassifier
        The model.
    cases : Cases
        The ECGs. A class is measured on its positives; without labels, on its most probable ECGs.
    progress : callable, optional
        Called with the completed fraction and a message.
    max_ecg_count : int, default 60
        The size of the sample, which the classes share equally. A 12-lead ECG takes 51 inferences.
    seed : int, default 0
        Seed of the sample.

    Returns
    -------
    occlusion : Occlusion

    Raises
    ------
    InputError
        If no class has an ECG.
    """
    check_range("max_ecg_count", max_ecg_count, 1, 100_000, whole=True)
    seed = validate_seed(seed)
    logits = predict_logits(classifier, cases, progress=create_stage_progress(progress, 0, 2))
    probabilities = to_probabilities(logits, classifier.task)
    members = {
        index: _list_class_members(cases, probabilities, index, seed) for index in list_output_indices(classifier)
    }
    samples = _allocate_sample(members, int(max_ecg_count))
    case_indices = sorted({index for indices in samples.values() for index in indices})
    if not case_indices:
        raise InputError("Occlusion needs a positive ECG of at least one class; cases has none.")
    occlusions = {}
    for done_count, index in enumerate(case_indices):
        create_stage_progress(progress, 1, 2)(done_count / len(case_indices), "Occluding leads and waves")
        occlusions[index] = _predict_occlusions(classifier, cases, index)

    rows = []
    for class_index, indices in samples.items():
        for index in indices:
            clean = probabilities[index, class_index]
            occluded = to_probabilities(occlusions[index]["logits"], classifier.task)[:, class_index]
            for (lead, wave), probability in zip(occlusions[index]["labels"].tolist(), occluded, strict=True):
                rows.append((classifier.classes[class_index], index, clean, lead, wave, probability - clean))
    changes = pd.DataFrame(rows, columns=["class", "case_index", "probability", "lead", "wave", "change"])
    changes = _drop_rare_waves(changes)
    table = _summarize_changes(changes, encode_groups(cases.rows["patient"], len(cases.rows)))
    notes = [
        f"From {len(case_indices):,} of the {len(cases.rows):,} ECGs: each class's positives, or without labels its "
        "most probable ECGs. An occluded ECG is not physiological, so a change shows only dependence."
    ]
    for wave in WAVE_NAMES:
        if missing_count := sum(wave not in arrays["labels"][:, 1] for arrays in occlusions.values()):
            notes.append(
                f"The {wave} rows omit {missing_count:,} of them, in which that wave has no boundaries, and any class "
                "that mostly lacks it."
            )
    if empty_names := [classifier.classes[index] for index, indices in samples.items() if not indices]:
        notes.append(f"The sample has no ECG of {format_item_list(empty_names)}.")
    return Occlusion(table, _select_examples(changes), _format_headline(table), notes, len(cases.rows))
