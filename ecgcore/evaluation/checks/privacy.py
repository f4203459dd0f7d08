"""Privacy: generated ECGs that copy training ECGs, and what they reveal about the training patients."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from ecgcore.core.array_types import FloatArray
from ecgcore.datasets.harmonization import SignalFormat
from ecgcore.evaluation.checks.base import Aspect, CheckResult
from ecgcore.evaluation.checks.classifier import estimate_auroc
from ecgcore.evaluation.checks.context import CheckContext, Input
from ecgcore.evaluation.checks.spec import CheckSpec, Direction
from ecgcore.evaluation.copies.excerpts import ExcerptReader, find_search_format, read_random_excerpts
from ecgcore.evaluation.copies.membership import compute_membership_scores
from ecgcore.evaluation.copies.search import search_training_set
from ecgcore.evaluation.copies.thresholds import (
    DUPLICATE_BEAT_SIMILARITY,
    DUPLICATE_SIMILARITY,
    MIN_HOLDOUT_COUNT,
    Match,
    Thresholds,
    classify_matches,
    fit_thresholds,
)
from ecgcore.evaluation.feature_set import find_independent_leads
from ecgcore.stats.bootstrap import compute_wilson_interval

# These bound the time of the calibration and of the membership inference.
_MAX_HOLDOUT_COUNT = 500
_MAX_MEMBER_COUNT = 250
# The probability that an unrelated ECG is called a copy, with more leads than `_MAX_FEW_LEAD_COUNT` and with fewer.
# Empirical: 0 and 2 of 2,471 held-out PTB-XL ECGs.
_FALSE_COPY_PROBABILITY = 1e-4
_FEW_LEAD_FALSE_COPY_PROBABILITY = 1e-3
_MAX_FEW_LEAD_COUNT = 2
# This many ECGs hold a copy with a probability of 80%, if a generator copies one ECG in ten.
_MIN_CONCLUSIVE_COUNT = 16
# A set without copies exceeds the allowed count of copies, and that of near matches, with at most these probabilities.
_COPY_COUNT_ALPHA = 0.03
_NEAR_COUNT_ALPHA = 0.005


@dataclass(frozen=True, kw_only=True)
class CopySearch:
    """The result of searching a training set for the generated and the held-out real ECGs.

    Attributes
    ----------
    excerpt_matches : DataFrame
        The columns of `find_copies` for each generated excerpt, closest match first. ``name`` and ``nearest`` are names
        of ECGs, and ``start_s`` and ``nearest_start_s`` locate the two excerpts in them.
    search_format : SignalFormat
    thresholds : Thresholds
    holdout : ndarray of shape (n_holdout, n_leads, n_samples)
        The real ECGs that are not in the training set.
    holdout_matches : DataFrame
        Their matches.
    is_complete : bool
        Whether every generated and every training ECG was compared, in all the leads that they share.
    """

    excerpt_matches: pd.DataFrame
    search_format: SignalFormat
    thresholds: Thresholds
    holdout: FloatArray
    holdout_matches: pd.DataFrame
    is_complete: bool

    @property
    def matches(self) -> pd.DataFrame:
        """The closest match of each generated ECG."""
        return self.excerpt_matches.drop_duplicates("name")


def _describe_search(search: CopySearch, readers: dict[str, ExcerptReader]) -> Iterator[str]:
    for side, reader in readers.items():
        if reader.skipped_count:
            yield f"{reader.skipped_count:,} {side} ECG(s) or file(s) cannot be read, and are not searched for copies."
    if not search.thresholds.holdout_count:
        yield f"Near matches and membership need {MIN_HOLDOUT_COUNT} real waveforms that are not in the training set."
    if len(search.search_format.leads) <= _MAX_FEW_LEAD_COUNT:
        yield "With fewer than three leads, the search misses many copies that are filtered, looped or re-timed."


def search_copies(context: CheckContext) -> CopySearch:
    """Match every generated ECG to the training set, and calibrate the thresholds on real ECGs."""
    assert context.generated.ecgs is not None and context.train is not None
    # The report's format can have fewer leads, because of another generated set.
    search_format = find_search_format(context.generated.ecgs, context.train, context.real.ecgs)
    generated = ExcerptReader(context.generated.ecgs, search_format)
    train = ExcerptReader(context.train, search_format)
    real = read_random_excerpts(context.real.ecgs, search_format, _MAX_HOLDOUT_COUNT)

    def iter_queries() -> Iterator[FloatArray]:
        yield real
        yield from generated.iter_batches(context.progress)

    scores = search_training_set(iter_queries, train.iter_batches(), search_format.fs)
    real_scores = scores.select(slice(len(real)))
    thresholds = fit_thresholds(real_scores)
    is_holdout = real_scores.similarities <= DUPLICATE_SIMILARITY
    if member_count := np.count_nonzero(~is_holdout):
        context.notes.append(f"{member_count:,} real ECG(s) are in the training set, and do not count as held out.")

    matches = classify_matches(scores.select(slice(len(real), None)), thresholds)
    matches.insert(0, "name", generated.names)
    matches["start_s"] = generated.starts_s
    matches["nearest_start_s"] = np.array(train.starts_s)[matches["nearest"]]
    matches["nearest"] = np.array(train.names)[matches["nearest"]]
    is_near = matches["match"] == Match.NEAR
    order = np.lexsort([matches["beat_similarity"], is_near, matches["is_copy"]])[::-1]
    shared_leads = find_search_format(context.generated.ecgs, context.train).leads
    has_all_leads = len(find_independent_leads(search_format.leads)) >= len(find_independent_leads(shared_leads))
    search = CopySearch(
        excerpt_matches=matches.iloc[order],
        search_format=search_format,
        thresholds=thresholds,
        holdout=real[is_holdout],
        holdout_matches=classify_matches(real_scores.select(is_holdout), thresholds),
        is_complete=has_all_leads and generated.skipped_count + train.skipped_count == 0,
    )
    context.notes += _describe_search(search, {"generated": generated, "training": train})
    return search


def _build_fraction_result(spec: CheckSpec, search: CopySearch, match: Match, max_count: float) -> CheckResult:
    """Return the fraction of generated ECGs that are a `match`, which passes up to `max_count` of them."""
    ecg_count = len(search.matches)
    count = int((search.matches["match"] == match).sum())
    low, high = compute_wilson_interval(np.array(count), np.array(ecg_count))
    result = spec.build_result(
        value=count / ecg_count,
        passed=count <= max_count,
        interval=(float(low), float(high)),
        real=float((search.holdout_matches["match"] == match).mean()),
        limit=max_count / ecg_count,
        n=ecg_count,
    )
    return (
        result
        if search.is_complete
        else result.mark_inconclusive("some ECGs, or leads that the real set lacks, were not searched")
    )


def _check_copies(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Fail for any duplicate, or for more copies than false ones explain. Fewer copies are inconclusive."""
    search = context.get_or_compute(search_copies)
    copies = search.matches[search.matches["is_copy"]]
    has_few_leads = len(search.search_format.leads) <= _MAX_FEW_LEAD_COUNT
    probability = _FEW_LEAD_FALSE_COPY_PROBABILITY if has_few_leads else _FALSE_COPY_PROBABILITY
    max_count = float(scipy.stats.binom.isf(_COPY_COUNT_ALPHA, len(search.excerpt_matches), probability))
    is_duplicate = (copies["similarity"] > DUPLICATE_SIMILARITY) | (
        copies["beat_similarity"] > DUPLICATE_BEAT_SIMILARITY
    )
    result = _build_fraction_result(spec, search, Match.COPY, 0 if is_duplicate.any() else max_count)
    if len(copies):
        context.notes.append(f"{len(copies):,} of {result.n:,} generated ECGs copy a training ECG.")
    if len(copies) and result.passed:
        result = result.mark_inconclusive("there are copies, but no more than chance can flag in a set of this size")
    elif result.n < _MIN_CONCLUSIVE_COUNT:
        result = result.mark_inconclusive(f"fewer than {_MIN_CONCLUSIVE_COUNT} ECGs can miss frequent copying")
    yield result


def _check_near_matches(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Fail if more ECGs are near matches than chance explains."""
    search = context.get_or_compute(search_copies)
    if holdout_count := search.thresholds.holdout_count:
        # Each of the two thresholds is an order statistic of the held-out ECGs, which bounds a beta-binomial count.
        rank = 2 * search.thresholds.near_rank
        excerpt_count = len(search.excerpt_matches)
        max_count = scipy.stats.betabinom.ppf(1 - _NEAR_COUNT_ALPHA, excerpt_count, rank, holdout_count + 1 - rank)
        yield _build_fraction_result(spec, search, Match.NEAR, min(float(max_count), len(search.matches)))


def _check_membership(spec: CheckSpec, context: CheckContext) -> Iterator[CheckResult]:
    """Yield the AUROC without a verdict, since any difference between the two real sets raises it too."""
    search = context.get_or_compute(search_copies)
    if not search.thresholds.holdout_count:
        return
    assert context.generated.ecgs is not None
    search_format = search.search_format
    members = read_random_excerpts(context.train, search_format, _MAX_MEMBER_COUNT)
    non_members = search.holdout[:_MAX_MEMBER_COUNT]
    generated = ExcerptReader(context.generated.ecgs, search_format)
    estimate = estimate_auroc(
        *compute_membership_scores(members, non_members, generated.iter_batches(), search_format.fs)
    )
    context.notes.append(f"Membership is inferred for {len(members)} training and {len(non_members)} held-out ECGs.")
    yield spec.build_result(value=estimate.value, passed=None, interval=estimate.interval, n=len(search.matches))


CHECKS = (
    CheckSpec(
        metric="copy_share",
        aspect=Aspect.PRIVACY,
        required_inputs=(Input.TRAINING_SET,),
        direction=Direction.LOWER,
        margins=None,
        compute=_check_copies,
        label="Fraction of copies",
        help="ECGs whose whole signal or beats repeat a training ECG, far more closely than unseen real ECGs do.",
    ),
    CheckSpec(
        metric="near_match_fraction",
        aspect=Aspect.PRIVACY,
        required_inputs=(Input.TRAINING_SET,),
        direction=Direction.LOWER,
        margins=None,
        compute=_check_near_matches,
        label="Fraction of near matches",
        help="ECGs that are no copies, but closer to a training ECG than about 99% of unseen real ECGs are.",
    ),
    CheckSpec(
        metric="membership_auroc",
        aspect=Aspect.PRIVACY,
        required_inputs=(Input.TRAINING_SET,),
        direction=Direction.LOWER,
        margins=None,
        compute=_check_membership,
        label="Membership-inference AUROC",
        help="How well closeness to the generated set tells training ECGs from held-out ones. 0.5 reveals nothing.",
    ),
)
