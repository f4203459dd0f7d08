"""The rows of each corpus that a validation fits on and reports, and the count of all others."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.core.array_types import Array
from ecgcore.core.errors import InputError, format_flag
from ecgcore.core.progress import Progress, create_stage_progress, ignore_progress
from ecgcore.core.storage import PathLike
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.fingerprints import NO_MATCH, match_fingerprints
from ecgcore.datasets.registry import CORPORA
from ecgcore.datasets.splits import SplitName
from ecgcore.models.leak_guard import find_run_overlap
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.runs.cases import Cases, open_cases
from ecgcore.runs.corpus_preparation import OTHER_SPLIT_REASON, drop_none_values

_FITTED_USE = "fitted on"
_REPORTED_USE = "reported"
_COPY_REASON = "patient with a copy of an ECG that was fitted on"
_RUN_VALIDATION_REASON = "subject that the model was validated on"


@dataclass(frozen=True, eq=False)
class Site:
    """One corpus of a validation.

    Attributes
    ----------
    name : str
        Unique among the sites.
    test : Cases
        The reported rows. Its exclusions cover every other row of the corpus.
    val : Cases or None
        The rows that are fitted on. Only the first site has them.
    """

    name: str
    test: Cases
    val: Cases | None = None

    def sample_test_cases(self, max_count: int | None) -> Cases:
        """Return a seeded sample of at most `max_count` reported rows, in the corpus's order; all of them for None."""
        return self.test.take(np.sort(np.random.default_rng(0).permutation(len(self.test))[:max_count]))


def _get_fingerprints(cases: Cases) -> Array:
    return np.asarray(cases.windows.fingerprints[cases.windows.record_indices[cases.window_starts]])


def _select_external_cases(classifier: LoadedClassifier, cases: Cases, fitted: Cases) -> Cases:
    """Select the rows of a later corpus. Of one with established splits, only the test split is unseen."""
    has_splits = "fold" in cases.windows.rows
    if classifier.run:
        overlap = find_run_overlap(cases.windows, classifier.run)
        has_splits |= overlap.is_run_corpus
        cases = cases.take(overlap.splits[cases.window_starts] != SplitName.VAL, _RUN_VALIDATION_REASON)
    if has_splits:
        cases = cases.take(cases.rows["split"] == SplitName.TEST, OTHER_SPLIT_REASON)
    if len(fitted):
        is_copy = match_fingerprints(_get_fingerprints(cases), _get_fingerprints(fitted)) != NO_MATCH
        cases = cases.take(~cases.rows["patient"].isin(cases.rows["patient"][is_copy]), _COPY_REASON)
    return cases


def _list_corpora(corpora: PathLike | Corpus | Sequence[PathLike | Corpus]) -> list[PathLike | Corpus]:
    items = [corpora] if isinstance(corpora, str | os.PathLike | Corpus) else list(corpora)
    if not items:
        raise InputError("corpora must name at least one corpus; got an empty sequence.")
    return items


def _assign_options(corpora: Sequence[PathLike | Corpus], options: dict[str, Any]) -> list[dict[str, Any]]:
    """Give the options to the corpora that are not public, or to every corpus if all are."""
    options = drop_none_values(options)
    is_private = [not isinstance(corpus, Corpus) and str(corpus) not in CORPORA for corpus in corpora]
    recipient_count = sum(is_private) or len(corpora)
    if "labels" in options and recipient_count > 1:
        raise InputError(
            f"labels ({format_flag('labels')}) is one table, but there are {recipient_count} corpora that it could "
            "describe. Put a labels.csv in each directory."
        )
    return [options if applies or not any(is_private) else {} for applies in is_private]


def open_sites(
    classifier: LoadedClassifier,
    corpora: PathLike | Corpus | Sequence[PathLike | Corpus],
    options: dict[str, Any],
    progress: Progress = ignore_progress,
) -> list[Site]:
    """Open `corpora` for `classifier`. The first has validation rows, and no other reports a copy of one of those."""
    items = _list_corpora(corpora)
    sites: list[Site] = []
    for index, (corpus, corpus_options) in enumerate(zip(items, _assign_options(items, options), strict=True)):
        stage_progress = create_stage_progress(progress, index, len(items))
        splits = (SplitName.VAL, SplitName.TEST)
        cases = open_cases(classifier, corpus, split=splits, progress=stage_progress, **corpus_options)
        if cases.indicators is None:
            raise InputError(f"{cases.name} cannot be validated on. {cases.unlabeled_reason}")
        if any(cases.windows.source_key == site.test.windows.source_key for site in sites):
            raise InputError(f"{cases.name} is given twice in corpora (--dataset).")
        name = f"{cases.name} ({index + 1})" if cases.name in (site.name for site in sites) else cases.name
        if sites and sites[0].val is not None:
            sites.append(Site(name, _select_external_cases(classifier, cases, sites[0].val)))
        else:
            is_val = cases.rows["split"] == SplitName.VAL
            sites.append(Site(name, cases.take(~is_val, _FITTED_USE), cases.take(is_val)))
    return sites


def tabulate_flow(sites: Sequence[Site]) -> pd.DataFrame:
    """Return `Validation.flow`."""
    rows = []
    for site in sites:
        exclusions = dict(site.test.exclusions)
        counts = {_REPORTED_USE: len(site.test), _FITTED_USE: exclusions.pop(_FITTED_USE, 0)}
        counts |= {f"excluded: {reason}": count for reason, count in exclusions.items()}
        rows += [(site.name, use, count) for use, count in counts.items() if count]
    return pd.DataFrame(rows, columns=["site", "use", "count"])
