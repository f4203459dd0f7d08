"""External validation: thresholds and a recalibration from one site, applied unchanged to others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.binning import validate_bin_count
from ecgcore.calibration.class_scores import ClassValues
from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.calibration.diagnostics import compute_diagnostics
from ecgcore.calibration.intervals import DEFAULT_RESAMPLE_COUNT, compute_interval_table, get_primary_metric
from ecgcore.calibration.labels import describe_metric_scope
from ecgcore.calibration.metric_types import MetricData
from ecgcore.calibration.operating_plots import CurveType, list_class_curves, plot_threshold_curves
from ecgcore.calibration.operating_points import COUNTS, describe_undefined_rates, format_interval_columns
from ecgcore.calibration.operating_review import OperatingReview, format_subgroup_points, review_operating_points
from ecgcore.calibration.prior_shift import fit_shifted_recalibration
from ecgcore.calibration.recalibration import MISSING_CLASS_NOTE, Recalibration, transfer_recalibration
from ecgcore.calibration.review import build_calibration_verdict
from ecgcore.calibration.subgroup_levels import list_default_subgroups
from ecgcore.calibration.thresholds import describe_rule
from ecgcore.core.errors import InputError
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.io.label_columns import parse_ages
from ecgcore.io.omissions import describe_omissions
from ecgcore.io.predictions import Predictions
from ecgcore.io.table_columns import normalize_column_name
from ecgcore.plotting.html_report import MAX_DIAGRAM_COUNT, Section
from ecgcore.plotting.style import Figure
from ecgcore.stats.ranking import MIN_OUTCOME_COUNT
from ecgcore.stats.targets import LabeledProbabilities

_POSITIVES_PREFIX = "positives_"
_SEX_PREFIX = "sex_"
_SEX_NAMES = {"f": "female", "m": "male"}
_AGE_QUANTILES = {"age_median": 0.5, "age_q1": 0.25, "age_q3": 0.75}


@dataclass(frozen=True, eq=False)
class SiteReview:
    """The result of `review_sites`. Each table has a ``site`` column, and ``_low`` and ``_high`` are 95% limits.

    Attributes
    ----------
    thresholds : Series
        By class, on the scale of the model's raw probabilities. NaN where the rule has no solution.
    recalibration : Recalibration or None
        None if there are no validation rows and no recorded temperature.
    rule : str
        The rule that selected the thresholds, or ``"fixed"``.
    notes : list of str
    cohorts : DataFrame
        A row per site: ``ecgs``, ``patients``, ``age_median``, ``age_q1``, ``age_q3``, ``age_missing``, and the ECG
        counts ``sex_<value>`` and ``positives_<class>``. NaN means unknown.
    discrimination : DataFrame
        A row per site and ``class``: ``positives``, ``auroc`` and ``auprc``.
    operating_points : DataFrame
        A row per site and ``class``, with the columns of `compute_operating_points`.
    calibration : DataFrame
        A row per site and ``stage`` (``before`` or ``after`` the recalibration): ``rows``, the ``verdict``,
        ``ece`` (of the positive class if the task is binary), its ``floor``, ``brier``, ``slope``, ``intercept``, and
        their classes or averages as ``scope``.
    subgroups : DataFrame
        A row per site, ``attribute``, ``subgroup`` and ``class``, with the areas and the operating point.
    sites : dict of str to OperatingReview
        The rows of each site, for the curves.
    classes : tuple of str
        The classes that `recalibration` indexes.
    """

    thresholds: pd.Series
    recalibration: Recalibration | None
    rule: str
    notes: list[str]
    cohorts: pd.DataFrame
    discrimination: pd.DataFrame
    operating_points: pd.DataFrame
    calibration: pd.DataFrame
    subgroups: pd.DataFrame
    sites: dict[str, OperatingReview]
    classes: tuple[str, ...]

    def summary(self) -> dict[str, Any]:
        """Return the settings, the notes, and each table as a list of rows."""
        return {
            "rule": self.rule,
            "thresholds": self.thresholds.to_dict(),
            "recalibration": self.recalibration.to_dict(self.classes) if self.recalibration else None,
            "cohorts": self.cohorts.to_dict("records"),
            "discrimination": self.discrimination.to_dict("records"),
            "operating_points": self.operating_points.to_dict("records"),
            "calibration": self.calibration.to_dict("records"),
            "subgroups": self.subgroups.to_dict("records"),
            "notes": self.notes,
        }

    def plot_curves(self, class_name: str, curve_type: CurveType) -> Figure:
        """Plot the curve of one class at each site that has it, with a marker at the frozen threshold."""
        curves = {
            name: list_class_curves(site.scores, self.thresholds)[class_name]
            for name, site in self.sites.items()
            if class_name in site.scores.classes
        }
        return plot_threshold_curves(curves, curve_type)

    def build_table_sections(self) -> list[Section]:
        """Build the sections with tables: cohorts, discrimination, operating points, calibration and subgroups."""
        interval_text = "In brackets, patient-level 95% intervals."
        points = self.operating_points
        sections = [
            Section(
                "Cohorts",
                "The test rows of each site. A dash means none or unknown.",
                table=_format_cohorts(self.cohorts),
            ),
            Section(
                "Discrimination",
                f"The AUPRC depends on each site's prevalence. {interval_text}",
                table=format_interval_columns(self.discrimination),
            ),
            Section(
                "Operating points",
                f"{describe_rule(self.rule)} PPV and NPV are at the listed prevalence. {interval_text}",
                table=format_interval_columns(points.drop(columns=list(COUNTS))),
            ),
            Section("Confusion matrices", table=format_interval_columns(points[["site", "class", *COUNTS]])),
            Section(
                "Calibration",
                f"Before and after the frozen recalibration, beside the floor of a calibrated model. {interval_text}",
                table=format_interval_columns(self.calibration),
            ),
        ]
        if len(self.subgroups):
            text = f"An area needs {MIN_OUTCOME_COUNT} positive and {MIN_OUTCOME_COUNT} negative rows. {interval_text}"
            sections.append(Section("Subgroups", text, table=format_subgroup_points(self.subgroups)))
        return sections

    def build_sections(self) -> list[Section]:
        """Build the sections of a report: those of `build_table_sections`, with ROC curves after the discrimination."""
        cohorts, discrimination, *others = self.build_table_sections()
        classes = self.discrimination.dropna(subset="auroc")["class"].unique()[:MAX_DIAGRAM_COUNT]
        text = "A marker is the frozen threshold."
        curves = [Section(f"ROC curves: {name}", text, self.plot_curves(name, CurveType.ROC)) for name in classes]
        return [cohorts, discrimination, *curves, *others]


def _format_cohorts(cohorts: pd.DataFrame) -> pd.DataFrame:
    """Format `SiteReview.cohorts` with a column per site."""
    cohorts = cohorts.set_index("site")
    format_count = get_metric_info("positives").format
    ages = cohorts[list(_AGE_QUANTILES)].dropna().map(format_count)
    rows = {"ECGs": cohorts["ecgs"].map(format_count), "Patients": cohorts["patients"].map(format_count)}
    rows["Age, median (IQR)"] = pd.Series({site: "{} ({} to {})".format(*row) for site, row in ages.iterrows()})
    labels = {"age_missing": "Age missing"}
    for prefix, title in ((_SEX_PREFIX, "Sex"), (_POSITIVES_PREFIX, "Positive")):
        labels |= {key: f"{title}: {key.removeprefix(prefix)}" for key in cohorts if key.startswith(prefix)}
    for key, label in labels.items():
        counts = cohorts[key].dropna().items()
        rows[label] = pd.Series({site: f"{count:,.0f} ({count / cohorts['ecgs'][site]:.1%})" for site, count in counts})
    table = pd.DataFrame(rows, cohorts.index, dtype=object).fillna("–").T
    return table.rename_axis(index="Characteristic", columns=None)


def _describe_cohort(site: OperatingReview) -> dict[str, float]:
    rows = site.predictions.test.rows
    attributes = {normalize_column_name(name): rows[name] for name in rows}
    ages = pd.Series(parse_ages(attributes["age"]) if "age" in attributes else np.full(len(rows), np.nan))
    cohort = {"ecgs": len(rows), "patients": rows["patient"].nunique() if "patient" in rows else np.nan}
    cohort |= {name: ages.quantile(quantile) for name, quantile in _AGE_QUANTILES.items()}
    cohort["age_missing"] = int(ages.isna().sum())
    if (sex := attributes.get("sex", attributes.get("gender"))) is not None:
        # Numeric codes are listed as they are, since corpora disagree on their meaning.
        values = sex.astype("str").str.strip().str.lower().str.removesuffix(".0").replace(_SEX_NAMES)
        counts = values.fillna("missing").replace("", "missing").value_counts().sort_index()
        cohort |= counts.add_prefix(_SEX_PREFIX).to_dict()
    cohort |= site.discrimination["positives"].add_prefix(_POSITIVES_PREFIX).to_dict()
    return cohort


def _evaluate_calibration(
    labeled: LabeledProbabilities, predictions: Predictions, n_bins: int, n_resamples: int
) -> dict[str, float | str]:
    group_indices = predictions.test.patients
    intervals = compute_interval_table(MetricData(labeled, n_bins), group_indices, n_resamples=n_resamples, seed=0)
    diagnostics = compute_diagnostics(labeled, predictions.classes, group_indices, n_bins)
    table = intervals.table
    summary = diagnostics.summary
    metric = get_primary_metric(table)
    ece = table.loc[metric]
    row: dict[str, float | str] = {
        "rows": len(group_indices),
        "verdict": build_calibration_verdict(labeled, predictions, intervals, diagnostics).headline,
    }
    row |= {"ece": ece["value"], "ece_low": ece["low"], "ece_high": ece["high"], "floor": ece["floor"]}
    for name, source in (("brier", table), ("slope", summary), ("intercept", summary)):
        row |= zip((name, f"{name}_low", f"{name}_high"), source.loc[name, ["value", "low", "high"]], strict=True)
    scopes = {
        "ECE": describe_metric_scope(metric, predictions.task, predictions.classes),
        "Brier score": describe_metric_scope("brier", predictions.task, predictions.classes),
        "slope": diagnostics.describe_scope("slope"),
    }
    scope_text = "; ".join(f"{label}: {scope}" for label, scope in scopes.items())
    if predictions.omissions:
        scope_text += f". {' '.join(describe_omissions(predictions.omissions))}"
    return row | {"scope": scope_text}


def _concatenate_sites(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["site"]).reset_index()


def _list_nonempty_subgroups(predictions: Predictions) -> list[str]:
    return [column for column in list_default_subgroups(predictions) if predictions.test.rows[column].notna().any()]


def _tabulate_subgroups(sites: Mapping[str, OperatingReview], columns: Sequence[str] | None) -> pd.DataFrame:
    tables = {
        (name, column): site.tabulate_subgroups(column).set_index("subgroup")
        for name, site in sites.items()
        for column in (_list_nonempty_subgroups(site.predictions) if columns is None else columns)
    }
    if not tables:
        return pd.DataFrame(columns=["site", "attribute", "subgroup", "class"])
    return pd.concat(tables, names=["site", "attribute"]).reset_index()


def review_sites(
    fit: Predictions,
    sites: Mapping[str, Predictions],
    *,
    rule: str | ClassValues | None = "youden",
    method: str = "temperature",
    prevalence: ClassValues | None = None,
    subgroups: Sequence[str] | None = None,
    n_bins: int = DEFAULT_BIN_COUNT,
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    progress: Progress = ignore_progress,
) -> SiteReview:
    """Fit thresholds and a recalibration on one validation split, and report them frozen on each site's test split.

    Parameters
    ----------
    fit : Predictions
        Only its validation split is used.
    sites : mapping of str to Predictions
        By site name. Classes are matched by name, and may be a subset of those of `fit`. IDs are not compared between
        `fit` and a site, since sites number their patients independently.
    rule : str, float, array-like of shape (n_classes,) or mapping of str to float, default "youden"
        A rule of `select_thresholds`, or fixed thresholds. None is ``"youden"``, or 0.5 without validation rows.
    method : {"temperature", "platt", "isotonic"}, default "temperature"
        The recalibration.
    prevalence : float, array-like of shape (n_classes,) or mapping of str to float, optional
        The prevalence for PPV, NPV and the recalibration. By default PPV and NPV are at each site's own prevalence.
    subgroups : sequence of str, optional
        The attributes to report by, which every site must have. The default is sex and age, where a site has them.
    n_bins : int, default 15
        Number of bins of the ECE.
    n_resamples : int, default 1000
        Number of bootstrap resamples for the calibration metrics.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.

    Returns
    -------
    review : SiteReview
        Has ``thresholds``, ``recalibration``, ``notes``, and the tables ``cohorts``, ``discrimination``,
        ``operating_points``, ``calibration`` and ``subgroups``. ``summary()`` returns everything as a dict.

    Raises
    ------
    InputError
        If `sites` is empty, a site shares no class with `fit`, or `rule` needs validation rows that `fit` lacks.

    Examples
    --------
    >>> rows = [("label", "prob", "split"), (1, 0.3, "val"), (0, 0.2, "val"), (1, 0.4, "test"), (0, 0.3, "test")]
    >>> np.savetxt("site.csv", rows, fmt="%s", delimiter=",")
    >>> predictions = read_predictions("site.csv")
    >>> review_sites(predictions, {"A": predictions}).operating_points[["threshold", "tp", "fp"]].to_dict("records")
    [{'threshold': 0.3, 'tp': 1, 'fp': 1}]
    """
    if not sites:
        raise InputError("sites must contain at least one site.")
    n_bins = validate_bin_count(n_bins)
    reviews = {
        name: review_operating_points(site, threshold=rule, prevalence=prevalence, fit=fit)
        for name, site in sites.items()
    }
    thresholds = next(iter(reviews.values())).thresholds
    recalibration = fit_shifted_recalibration(fit, method, prevalence)
    fit_notes = recalibration.notes if recalibration else ["There are no validation rows, so nothing is recalibrated."]
    notes = thresholds.notes + fit_notes
    calibration_rows = []
    for index, (name, site) in enumerate(reviews.items()):
        progress(index / len(reviews), f"Evaluating {name}")
        predictions = site.predictions
        site_notes = [*predictions.notes, *describe_undefined_rates(site.table)]
        stages = {"before": predictions.test.outcomes}
        if recalibration and (transferred := transfer_recalibration(recalibration, fit, predictions)):
            stages["after"] = transferred.apply(predictions.test.outcomes, predictions.test.logits)
        elif recalibration:
            site_notes.append(MISSING_CLASS_NOTE)
        if "patient" not in predictions.test.rows:
            site_notes.append("There are no patient IDs, so the intervals treat each record as its own patient.")
        notes += [f"{name}: {note}" for note in site_notes]
        calibration_rows += [
            {"site": name, "stage": stage} | _evaluate_calibration(labeled, predictions, n_bins, n_resamples)
            for stage, labeled in stages.items()
        ]
    return SiteReview(
        thresholds.values,
        recalibration,
        thresholds.rule,
        notes,
        pd.DataFrame([{"site": name} | _describe_cohort(site) for name, site in reviews.items()]),
        _concatenate_sites({name: site.discrimination for name, site in reviews.items()}),
        _concatenate_sites({name: site.table for name, site in reviews.items()}),
        pd.DataFrame(calibration_rows),
        _tabulate_subgroups(reviews, subgroups),
        reviews,
        fit.classes,
    )
