"""The result of a stress test, with its headline and its report sections."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ecgcore.plotting.html_report import MAX_TABLE_ROWS, Section
from ecgcore.signal.perturbation_kinds import Perturbation, parse_perturbation
from ecgcore.validation.formatting import format_columns, format_estimate, format_percentage
from ecgcore.validation.paired_metrics import METRIC_NAMES
from ecgcore.validation.plots import plot_flips


def _list_interval_columns(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_low", "_high")]


# The smallest n with 1 - 0.95**n >= 0.8: an 80% probability of a flip if 5% of the ECGs have one.
_MIN_CONCLUSIVE_ECG_COUNT = 32
_METRIC_COLUMNS = [
    column for name in METRIC_NAMES for column in (f"clean_{name}", *_list_interval_columns(f"{name}_change"))
]
_EXAMPLE_COLUMNS = ["example_index", "example_class", "example_before", "example_after", "example_threshold"]
TABLE_COLUMNS = [
    *("perturbation", "kind", "severity", "ecg_count", "missed_fraction"),
    *_list_interval_columns("flip_fraction", "flipped_ecg_fraction", "caught_fraction"),
    *("checked_count", "worst_class"),
    *_METRIC_COLUMNS,
    *_EXAMPLE_COLUMNS,
]
CLASS_COLUMNS = ["perturbation", "class", "positive_count", *_list_interval_columns("flip_fraction"), *_METRIC_COLUMNS]
_FLIP_LABELS = {
    "perturbation": "Perturbation",
    "flipped_ecg_fraction": "ECGs with a flip",
    "caught_fraction": "Caught by the check",
    "checked_count": "ECGs checked",
    "flip_fraction": "Decisions flipped",
}
_CHANGE_LABELS = {
    "auroc_change": "AUROC change",
    "sensitivity_change": "Sensitivity change",
    "specificity_change": "Specificity change",
    "ece_change": "ECE change",
    "brier_change": "Brier change",
}


def has_enough_ecgs(table: pd.DataFrame) -> bool:
    """Test whether there are perturbations in `table`, and each was tested on enough ECGs to have shown a flip."""
    return bool(table["ecg_count"].min() >= _MIN_CONCLUSIVE_ECG_COUNT)


def format_headline(table: pd.DataFrame, class_table: pd.DataFrame) -> str:
    """Describe the first row of `table`, the worst failure that the quality check misses, and its worst class."""
    if table.empty:
        return "No perturbation applies to these recordings, so nothing was tested."
    row = table.iloc[0].to_dict()
    if not row["flip_fraction"]:
        finding = f"No decision flipped under any of the {len(table)} perturbations that apply"
        if has_enough_ecgs(table):
            return f"{finding}."
        return (
            f"{finding}, but the test is inconclusive: one was tested on {table['ecg_count'].min():,} ECGs, and "
            f"{_MIN_CONCLUSIVE_ECG_COUNT} are needed to show a flip in 5% of the ECGs."
        )
    opening = "The worst failure that the quality check misses"
    if not row["missed_fraction"]:
        opening = "The quality check caught every flip that was checked. The worst failure"
    headline = (
        f"{opening}: {row['perturbation']} flips a decision in {format_percentage(row, 'flipped_ecg_fraction')} of the "
        f"ECGs, and the check catches {format_percentage(row, 'caught_fraction')} of those."
    )
    if row["worst_class"]:
        is_worst = (class_table["perturbation"] == row["perturbation"]) & (class_table["class"] == row["worst_class"])
        worst = class_table[is_worst].iloc[0].to_dict()
        headline += (
            f" For {row['worst_class']}, the AUROC changes by {format_estimate(worst, 'auroc_change')}, the "
            f"sensitivity by {format_estimate(worst, 'sensitivity_change')} and the specificity by "
            f"{format_estimate(worst, 'specificity_change')}."
        )
    return headline


@dataclass(frozen=True, eq=False)
class StressResult:
    """The result of `run_stress_test`. A column ``x`` with ``x_low`` and ``x_high`` has a patient-level 95% interval.

    Attributes
    ----------
    table : DataFrame
        A row for each perturbation that applies to some ECG, by descending ``missed_fraction``. ``flip_fraction`` is of
        the decisions (ECGs × classes) and ``flipped_ecg_fraction`` of the ECGs. ``caught_fraction`` is of a sample of
        ``checked_count`` flipped ECGs, and ``missed_fraction`` is the estimated fraction of all ECGs with a flip that
        is not caught. ``clean_<metric>`` and ``<metric>_change`` are macro averages of ``auroc``, ``sensitivity``,
        ``specificity``, ``ece`` and ``brier``. ``worst_class`` has the largest loss in one of the first three, if any.
        The ``example_`` columns describe one case, by its row index.
    class_table : DataFrame
        The flips and the metrics of each perturbation and class.
    not_applicable : DataFrame
        The ``ecg_count`` that each perturbation could not be tested on, with the ``reason``.
    headline : str
        The warnings, and the worst failure that the quality check misses.
    warnings : list of str
        Why the flips do not measure this model's robustness.
    notes : list of str
        The classes that are omitted or have no labels.
    case_count : int
    seed : int
    """

    table: pd.DataFrame
    class_table: pd.DataFrame
    not_applicable: pd.DataFrame
    headline: str
    warnings: list[str]
    notes: list[str]
    case_count: int
    seed: int

    @property
    def has_metrics(self) -> bool:
        """Whether any class has labels."""
        return bool(self.table["brier_change"].notna().any())

    def get_perturbation(self, row_index: int) -> Perturbation:
        """Return the perturbation of a row of `table`."""
        row = self.table.iloc[row_index]
        return parse_perturbation(row["kind"], row["severity"])

    def summary(self) -> dict[str, Any]:
        """Return the results for JSON, without the examples."""
        return {
            "headline": self.headline,
            "warnings": self.warnings,
            "notes": self.notes,
            "ecg_count": self.case_count,
            "seed": self.seed,
            "perturbations": self.table.drop(columns=_EXAMPLE_COLUMNS).to_dict("records"),
            "classes": self.class_table.to_dict("records"),
            "not_applicable": self.not_applicable.to_dict("records"),
        }

    def format_flip_table(self) -> pd.DataFrame:
        """Format the flips of each perturbation."""
        return format_columns(self.table, _FLIP_LABELS)

    def format_change_table(self) -> pd.DataFrame:
        """Format the macro changes of each perturbation."""
        return format_columns(
            self.table, {"perturbation": "Perturbation", **_CHANGE_LABELS, "worst_class": "Worst class"}
        )

    def format_class_table(self, perturbation: str | None = None) -> pd.DataFrame:
        """Format the rows of `class_table` for the label `perturbation`, or all by ascending change of AUROC."""
        labels = {"class": "Class", "flip_fraction": "Decisions flipped"} | (_CHANGE_LABELS if self.has_metrics else {})
        if perturbation is not None:
            return format_columns(self.class_table[self.class_table["perturbation"] == perturbation], labels)
        rows = self.class_table.sort_values(["auroc_change", "flip_fraction"], ascending=[True, False])
        return format_columns(rows.head(MAX_TABLE_ROWS), {"perturbation": "Perturbation"} | labels)

    def format_not_applicable(self) -> pd.DataFrame:
        """Format the perturbations that could not be tested on some or all ECGs."""
        labels = {"perturbation": "Perturbation", "ecg_count": "ECGs not tested", "reason": "Reason"}
        return format_columns(self.not_applicable, labels)

    def build_sections(self) -> list[Section]:
        """Build the report's sections: flips, macro changes, changes by class, and what was not applicable."""
        text = " ".join([self.headline, *self.notes])
        sections = [Section("Stress test", text)]
        if len(self.table):
            sections = [Section("Stress test", text, plot_flips(self.table), self.format_flip_table())]
            if self.has_metrics:
                text = f"Perturbed minus unperturbed on {self.case_count:,} ECGs, averaged over the classes."
                sections.append(Section("Stress test: paired changes", text, table=self.format_change_table()))
            row_count = min(len(self.class_table), MAX_TABLE_ROWS)
            text = f"{row_count:,} of {len(self.class_table):,} pairs of a perturbation and a class, the worst first."
            sections.append(Section("Stress test: each class", text, table=self.format_class_table()))
        if len(self.not_applicable):
            text = "These were not tested, which does not show that they are harmless."
            sections.append(Section("Stress test: not applicable", text, table=self.format_not_applicable()))
        return sections
