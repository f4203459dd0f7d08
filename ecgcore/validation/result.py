"""The result of validating a classifier."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ecgcore.calibration.external import SiteReview
from ecgcore.core.decisions import Decision
from ecgcore.core.errors import format_item_list
from ecgcore.core.metric_registry import format_with_interval
from ecgcore.validation.occlusion import Occlusion
from ecgcore.validation.quality_curve import QualityPerformance
from ecgcore.validation.response_result import ResponseCurves
from ecgcore.validation.stress_result import StressResult

# With fewer positives, one ECG can decide an AUROC, so the class does not lead a headline. Empirical.
_MIN_HEADLINE_POSITIVE_COUNT = 10


@dataclass(frozen=True, eq=False)
class Robustness:
    """How the results at one site depend on the signal.

    Attributes
    ----------
    stress : StressResult
    quality : QualityPerformance
    occlusion : Occlusion
    """

    stress: StressResult
    quality: QualityPerformance
    occlusion: Occlusion

    def summary(self) -> dict[str, Any]:
        """Return the summary of each part."""
        return {name: part.summary() for name, part in vars(self).items()}


@dataclass(frozen=True, eq=False)
class Validation:
    """The result of `validate_classifier`.

    Attributes
    ----------
    model_name : str
    settings : dict of str to str
        The model's input and task, and the options of the validation.
    sites : SiteReview
        The frozen thresholds and recalibration, and the tables ``cohorts``, ``discrimination``, ``operating_points``,
        ``calibration`` and ``subgroups``.
    flow : DataFrame
        A row for each ``site`` and ``use`` of its rows, with their ``count``: fitted on, reported, or a reason for
        exclusion. The counts of a site sum to the rows that it has.
    robustness : dict of str to Robustness
        By site. Empty without a stress test.
    notes : list of str
    decisions : list of Decision
        How each corpus was read.
    digests : dict of str to str or None
        The SHA-256 digest of the model and of each site's rows.
    responses : dict of str to ResponseCurves
        By swept condition.
    """

    model_name: str
    settings: dict[str, str]
    sites: SiteReview
    flow: pd.DataFrame
    robustness: dict[str, Robustness]
    notes: list[str]
    decisions: list[Decision]
    digests: dict[str, str | None]
    responses: dict[str, ResponseCurves] = field(default_factory=dict)

    def _describe_site(self, site: str) -> str:
        rows = self.sites.discrimination.query("site == @site").dropna(subset="auroc")
        if rows.empty:
            return "No class has both positive and negative ECGs, so discrimination is not measurable."
        common_rows = rows[rows["positives"] >= _MIN_HEADLINE_POSITIVE_COUNT]
        worst = (rows if common_rows.empty else common_rows).sort_values("auroc").iloc[0]
        interval = format_with_interval("auroc", *worst[["auroc", "auroc_low", "auroc_high"]])
        worst_text = f"{interval} for {worst['class']}, with {worst['positives']:,} positives"
        if len(rows) == 1:
            return f"The AUROC is {worst_text}."
        scope = f" with {_MIN_HEADLINE_POSITIVE_COUNT} positives or more" if 0 < len(common_rows) < len(rows) else ""
        return (
            f"The mean AUROC of {len(rows)} classes is {rows['auroc'].mean():.3f}. The lowest{scope} is {worst_text}."
        )

    def _describe_omitted_classes(self, site: str) -> str:
        rows = self.sites.discrimination.query("site == @site")
        classes = list(rows.loc[rows["auroc"].isna(), "class"])
        if not 0 < len(classes) < len(rows):
            return ""
        return f" Omitted, because one outcome is absent: {format_item_list(classes)}."

    @property
    def headlines(self) -> list[tuple[str, str]]:
        """A title and a text for the discrimination at each site, and for each stress test."""
        cohorts = zip(self.sites.cohorts["site"], self.sites.cohorts["ecgs"], strict=True)
        headlines = [
            (f"{site}, {count:,} ECGs", self._describe_site(site) + self._describe_omitted_classes(site))
            for site, count in cohorts
        ]
        for site, robustness in self.robustness.items():
            title = f"Stress test on {robustness.stress.case_count:,} ECGs of {site}"
            headlines.append((title, robustness.stress.headline))
        return headlines

    def format_flow(self) -> pd.DataFrame:
        """Return `flow` with a column for each site, and the totals in the first row."""
        counts = self.flow.pivot_table("count", "use", "site", "sum", fill_value=0, sort=False)
        counts = pd.concat([counts.sum().to_frame("found").T, counts]).rename(
            index=lambda text: text[0].upper() + text[1:]
        )
        return counts.map("{:,}".format).rename_axis(index="ECGs", columns=None)

    def summary(self) -> dict[str, Any]:
        """Return every result as a dict of JSON-compatible tables and values."""
        return {
            "model": self.model_name,
            "settings": self.settings,
            "headlines": dict(self.headlines),
            "flow": self.flow.to_dict("records"),
            **self.sites.summary(),
            "robustness": {site: robustness.summary() for site, robustness in self.robustness.items()},
            "responses": {condition: curves.summary() for condition, curves in self.responses.items()},
            "notes": self.notes,
            "decisions": self.decisions,
        }
