"""The results of a generator evaluation, and the bundled reference and example."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import Decision
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.core.hashing import compute_digest
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.metric_registry import METRICS, Metric, format_with_interval, get_metric_info
from ecgcore.core.recording import Recording
from ecgcore.core.storage import ASSETS, read_json
from ecgcore.datasets.harmonization import SignalFormat
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.datasets.registry import SUPERCLASSES
from ecgcore.evaluation.checks.base import Aspect, CheckResult, Verdict, compute_verdicts
from ecgcore.evaluation.feature_set import FeatureSet, FeatureSpace, Profile, find_independent_leads
from ecgcore.io.containers import load_npz

# A shorter remainder is a rounding difference.
_MAX_OMITTED_S = 0.1
REFERENCE_PATH = ASSETS / "reference.npz"
REFERENCE_FORMAT = SignalFormat(100.0, 10.0, STANDARD_LEADS)
EXAMPLE_REPORT_PATH = ASSETS / "example-report.npz"
_BASELINE_NAME = "real against real"
DETECTED_TEXT = (
    "The held-out generated ECGs with the highest scores from the better discriminator. real_percentile is the "
    "percentage of held-out real ECGs with a lower score. If the discriminator passes, they may be there by chance."
)
_VERDICT_PHRASES = {
    Verdict.FAIL: "Fails",
    Verdict.INCONCLUSIVE: "Inconclusive:",
    Verdict.PASS: "Passes",
    Verdict.NOT_MEASURED: "Not measured:",
}


def _format_check(check: CheckResult) -> dict[str, str]:
    metric = get_metric_info(check.metric)
    qualifier = check.space or check.diagnosis
    return {
        "Aspect": check.aspect.value,
        "Metric": f"{metric.label} ({qualifier})" if qualifier else metric.label,
        "Result": "" if check.passed is None else check.verdict.value,
        "n": f"{check.n:,}" if check.n else "",
        "Generated": format_with_interval(check.metric, check.value, check.low, check.high),
        "Real against real": format_with_interval(check.metric, check.real, check.real_low, check.real_high),
        "Limit": metric.format(check.limit),
        "Meaning": metric.help,
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class SetReport:
    """The evaluation of one generated set.

    Attributes
    ----------
    generated, real : FeatureSet
    form : SignalFormat
        The format in which the two sets were compared.
    checks : list of CheckResult
    n_compared : int
        The number of ECGs per side in each draw.
    notes : list of str
    copies : DataFrame or None
        The nearest training ECG of each generated ECG, most similar first. None without a training set.
    detected : DataFrame or None
        The generated ECGs that a discriminator is most certain of. None without a discriminator.
    train : RecordingSet or None
    is_control : bool
        Whether the set is a negative control.
    """

    generated: FeatureSet
    real: FeatureSet
    form: SignalFormat
    checks: list[CheckResult]
    n_compared: int
    notes: list[str]
    copies: pd.DataFrame | None = None
    detected: pd.DataFrame | None = None
    train: RecordingSet | None = None
    is_control: bool = False

    @property
    def verdicts(self) -> dict[Aspect, Verdict]:
        """The verdict of each aspect. Keys and values compare equal to strings, such as "fidelity" and "pass"."""
        return compute_verdicts(self.checks)

    @property
    def verdict(self) -> str:
        """The verdicts as text, with the failed aspects first."""
        sentences = []
        for verdict, phrase in _VERDICT_PHRASES.items():
            if aspects := [aspect for aspect, outcome in self.verdicts.items() if outcome == verdict]:
                sentences.append(f"{phrase} {', '.join(aspects)}.")
        return " ".join([*sentences, *self.caveats])

    @property
    def caveats(self) -> list[str]:
        """One sentence for each reason why a check is not conclusive, and one on the parts that are not compared."""
        checks_by_reason: dict[str, list[CheckResult]] = {}
        for check in self.checks:
            # A failure stands, so it needs a caveat only if it is for a part of the ECGs.
            if check.reason and (self.generated.skipped_count or self.verdicts[check.aspect] != Verdict.FAIL):
                checks_by_reason.setdefault(check.reason, []).append(check)
        sentences = []
        for reason, checks in checks_by_reason.items():
            aspects = ", ".join(dict.fromkeys(check.aspect for check in checks))
            diagnoses = format_item_list(dict.fromkeys(check.diagnosis for check in checks))
            suffix = f" ({diagnoses})" if all(check.diagnosis for check in checks) else ""
            sentences.append(f"{aspects.capitalize()}: {reason}{suffix}.")
        return sentences + self._list_omitted_parts()

    def _list_omitted_parts(self) -> list[str]:
        """Return a sentence if the common format drops samples or independent leads of the generated ECGs."""
        if self.generated.ecgs is None:
            return []
        first = self.generated.ecgs.head[0]
        parts = []
        if first.duration_s > self.form.seconds + _MAX_OMITTED_S:
            parts.append(f"the first {self.form.seconds:g} of {first.duration_s:g} s")
        if len(find_independent_leads(first.lead_names)) > len(find_independent_leads(self.form.leads)):
            parts.append(f"the lead(s) {', '.join(self.form.leads)}")
        return [f"Except for privacy, the checks cover only {' and '.join(parts)}."] if parts else []

    def get_recording(self, side: FeatureSet, name: str) -> Recording:
        """Return the ECG called `name` in the compared format. `side` is `real` or `generated`."""
        if side.ecgs is None:
            raise InputError(
                "Only features of these ECGs are bundled. Score a set in the sidebar, with real ECGs to open those too."
            )
        return replace(self.form.get_recording(side.ecgs, name), synthetic=side is self.generated)

    def to_frame(self) -> pd.DataFrame:
        """Return one row of text per check, with its value, the value for real against real, and its limit."""
        return pd.DataFrame([_format_check(check) for check in self.checks])


def _select_comparable_checks(report: SetReport) -> list[CheckResult]:
    """Return one result per metric: that of the handcrafted features, for a metric with feature spaces."""
    return [check for check in report.checks if check.space in ("", FeatureSpace.HANDCRAFTED) and not check.diagnosis]


@dataclass(frozen=True, eq=False)
class GeneratorReport:
    """The evaluation of one or more generated sets against one real set.

    Attributes
    ----------
    generators : dict of str to SetReport
        The report of each set, by name.
    form : SignalFormat
        The sampling rate, duration and leads that the sets have in common.
    notes : list of str
    decisions : tuple of Decision
        How the inputs were read.
    redactions : mapping of str to str
        Maps each note that names the user's files to the text that an HTML report shows instead.
    """

    generators: dict[str, SetReport]
    form: SignalFormat
    notes: list[str]
    decisions: tuple[Decision, ...] = ()
    redactions: Mapping[str, str] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        """Return the verdicts, with a row per set and a column per aspect."""
        rows = {
            name: {aspect.value: verdict.value for aspect, verdict in report.verdicts.items()}
            for name, report in self.generators.items()
        }
        return pd.DataFrame.from_dict(rows, "index").rename_axis("set")

    def list_caveats(self) -> list[str]:
        """Return the caveats of every set, each after the set's name."""
        return [f"{name}. {caveat}" for name, report in self.generators.items() for caveat in report.caveats]

    def build_comparison_table(self) -> pd.DataFrame:
        """Return the metrics and generator costs. Each set's row follows that of real against real at its size."""
        baselines: dict[str, pd.Series] = {}
        set_rows: dict[str, dict[str, dict[str, float]]] = {}
        for name, report in self.generators.items():
            checks = _select_comparable_checks(report)
            baseline = pd.Series({check.metric: check.real for check in checks}, dtype=float).dropna()
            baseline_name = f"{_BASELINE_NAME}, n = {report.n_compared:,}"
            # Sets of one size share a row, unless their labels or their scaling give them different baselines.
            existing, current = baselines.get(baseline_name, baseline).align(baseline, join="inner")
            if not existing.equals(current):
                baseline_name += f", for {name}"
            baselines[baseline_name] = baseline.combine_first(baselines.get(baseline_name, baseline))
            values = {check.metric: check.value for check in checks}
            set_rows.setdefault(baseline_name, {})[name] = {**values, **report.generated.costs}
        rows: dict[str, dict[str, float]] = {}
        for baseline_name, rows_of_size in set_rows.items():
            rows |= {baseline_name: baselines[baseline_name].to_dict(), **rows_of_size}
        metrics = dict.fromkeys(metric for sets in set_rows.values() for row in sets.values() for metric in row)
        return pd.DataFrame(list(rows.values()), list(rows), list(metrics))

    def compute_input_digests(self) -> dict[str, str]:
        """Return a digest of each set's handcrafted features, by set name."""
        sets = {side.name: side for report in self.generators.values() for side in (report.real, report.generated)}
        return {name: compute_digest(feature_set.profile.waveform) for name, feature_set in sets.items()}

    def summary(self) -> dict[str, Any]:
        """Return the content of the JSON output."""
        generators = {
            name: {
                "verdicts": report.verdicts,
                "caveats": report.caveats,
                "n": len(report.generated.names),
                "n_invalid": report.generated.skipped_count,
                "n_compared": report.n_compared,
                "notes": report.notes,
                "costs": report.generated.costs,
                "checks": [asdict(check) for check in report.checks],
                "detected": None if report.detected is None else report.detected.to_dict("records"),
            }
            for name, report in self.generators.items()
        }
        return {"generators": generators, "form": vars(self.form), "notes": self.notes, "decisions": self.decisions}


def _build_profile(arrays: Mapping[str, Array]) -> Profile:
    return Profile(**{name: values.astype(np.float32) for name, values in arrays.items()})


def load_bundled_reference() -> FeatureSet:
    """Load the bundled features of PTB-XL fold 10, which are in `REFERENCE_FORMAT`."""
    arrays = dict(load_npz(REFERENCE_PATH))
    indicators = pd.DataFrame(arrays.pop("labels"), columns=list(SUPERCLASSES))
    subjects = arrays.pop("subject_indices")
    names = [""] * len(subjects)
    return FeatureSet(
        "PTB-XL fold 10 (bundled features)", _build_profile(arrays), names, [], indicators=indicators, subjects=subjects
    )


def load_example_report() -> GeneratorReport:
    """Load the precomputed evaluation of the bundled generator against the bundled reference."""
    summary = read_json(EXAMPLE_REPORT_PATH.with_suffix(".json"))
    ((name, set_summary),) = summary["generators"].items()
    checks = [CheckResult.from_json(check) for check in set_summary["checks"]]
    # The table of checks registers these too, but it imports torch, which would slow down the page's first load.
    for metric, fields in summary["metrics"].items():
        METRICS.setdefault(metric, Metric(**fields))
    ecg_names = [f"{name}:{row}" for row in range(set_summary["n"])]
    report = SetReport(
        generated=FeatureSet(
            name, _build_profile(load_npz(EXAMPLE_REPORT_PATH)), ecg_names, [], costs=set_summary["costs"]
        ),
        real=load_bundled_reference(),
        form=REFERENCE_FORMAT,
        checks=checks,
        n_compared=set_summary["n_compared"],
        notes=set_summary["notes"],
        detected=pd.DataFrame(set_summary["detected"]),
    )
    return GeneratorReport({name: report}, REFERENCE_FORMAT, summary["notes"])
