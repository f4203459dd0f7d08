"""Generated ECGs of each PTB-XL statement, compared with real ECGs that have it.

A statement passes if all of these hold on folds 8 to 10, which neither the classifier nor the timing offsets use:

- At least `_MIN_TEST_COUNT` real ECGs have it, and a classifier that is trained on the median beats of real ECGs
  separates them from the others with an AUROC of at least `_MIN_REAL_AUROC`.
- With generated ECGs as the positives, the AUROC is at most `_MAX_AUROC_DEFICIT` lower.
- The median PR, QRS, QTc and heart rate are each within `MAX_MEDIAN_ERROR` of the real median, or inside its 95%
  confidence interval, which is wider for a rare statement.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from ecgcore import load_model, measure_intervals, open_corpus, sample
from ecgcore.core.array_types import BoolArray, FloatArray
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS
from ecgcore.datasets.windows import prepare_windows
from ecgcore.generation.contradictions import RHYTHM_STATEMENTS
from ecgcore.generation.flow.checkpoint import read_learned_vocabulary
from ecgcore.generation.flow.offered_terms import RHYTHM_AND_RULE_STATEMENTS
from ecgcore.generation.flow.timing_offsets import TIMING_OFFSETS
from ecgcore.signal.median_beat import BEAT_TIME_MS

MAX_MEDIAN_ERROR = 8
"""In ms and bpm."""
_FS = 100
_FIRST_TEST_FOLD = 8
_MIN_TEST_COUNT = 12
_MIN_REAL_AUROC = 0.75
_MAX_AUROC_DEFICIT = 0.05
_BOOTSTRAP_COUNT = 1000
_NAMES = ("pr_ms", "qrs_ms", "qtc_ms", "heart_rate")
_TYPICAL_VALUES = np.array([160, 95, 420, 72])
_FEATURE_SCALES = np.array([30, 20, 30, 15])
_LEAD_INDICES = [STANDARD_LEADS.index(lead) for lead in INDEPENDENT_LEADS]
_BEAT_INDICES = np.flatnonzero((BEAT_TIME_MS >= -260) & (BEAT_TIME_MS <= 460))[::2]
_BEAT_SCALE_MV = 0.2
# The change of PR and of QTc in ms for a unit change of log_p_advance and of log_t_delay.
_PR_SENSITIVITY_MS = 165
_QTC_SENSITIVITY_MS = 230


class MeasuredSet(NamedTuple):
    """The PR, QRS, QTc and heart rate of each ECG, with shape (n_ecgs, 4), and its classifier features."""

    values: FloatArray
    features: FloatArray


class RealSet(NamedTuple):
    """PTB-XL's measurements, the statements and superclasses of each ECG, and whether it is in a test fold."""

    measured: MeasuredSet
    codes: list[frozenset[str]]
    is_test: BoolArray

    def find_code(self, code: str) -> BoolArray:
        """Return whether each ECG has `code`."""
        return np.array([code in codes for codes in self.codes])


def build_features(values: FloatArray, median_beat: FloatArray | None) -> FloatArray:
    """Return the classifier's input for one ECG."""
    beat = np.zeros((len(STANDARD_LEADS), len(BEAT_TIME_MS))) if median_beat is None else median_beat
    waves = np.arcsinh(beat[np.ix_(_LEAD_INDICES, _BEAT_INDICES)] / _BEAT_SCALE_MV)
    intervals = np.nan_to_num((values - _TYPICAL_VALUES) / _FEATURE_SCALES)
    return np.hstack([waves.ravel(), intervals, np.isnan(values)])


def _measure_set(ecgs: Iterable[FloatArray]) -> MeasuredSet:
    values = []
    features = []
    for ecg in ecgs:
        intervals = measure_intervals(ecg, _FS)
        values.append(np.array([getattr(intervals, name) for name in _NAMES]))
        features.append(build_features(values[-1], intervals.median_beat))
    return MeasuredSet(np.array(values), np.array(features))


def measure_real_set() -> RealSet:
    """Measure every ECG of PTB-XL at 100 Hz."""
    windows = prepare_windows(open_corpus("ptbxl"), fs=_FS, leads=STANDARD_LEADS)
    superclasses = read_learned_vocabulary().statements
    codes = [frozenset({*row, *(superclasses.get(code) or code for code in row)}) for row in windows.rows["statements"]]
    return RealSet(_measure_set(windows.signals), codes, windows.rows["fold"].to_numpy() >= _FIRST_TEST_FOLD)


def _measure_generated_set(code: str, ecg_count: int, seed: int) -> MeasuredSet:
    generator = copy(load_model())
    # The statements that are not offered are checked too.
    generator.vocabulary = read_learned_vocabulary()
    return _measure_set(sample(generator, ecg_count, cond={"labels": [code]}, fs=_FS, seed=seed))


def list_candidate_statements(real: RealSet) -> list[str]:
    """Return the learned statements about morphology that have enough real ECGs in the test folds."""
    excluded = RHYTHM_AND_RULE_STATEMENTS | RHYTHM_STATEMENTS
    codes = [code for code in read_learned_vocabulary().statements if code not in excluded]
    return [code for code in codes if real.find_code(code)[real.is_test].sum() >= _MIN_TEST_COUNT]


def refine_timing_offsets(real: RealSet, code: str, ecg_count: int = 200, seed: int = 0) -> tuple[float, ...]:
    """Return the entry of `TIMING_OFFSETS` for `code` after one Newton step toward the medians of folds 1 to 7."""
    expected = np.nanmedian(real.measured.values[real.find_code(code) & ~real.is_test], 0)
    measured = np.nanmedian(_measure_generated_set(code, ecg_count, seed).values, 0)
    pr_error_ms, qrs_error_ms, qtc_error_ms, _ = expected - measured
    _, log_qrs_ratio, _, log_rate_ratio = np.log(expected / measured)
    # A QRS complex widens about its center, which shortens PR and lengthens QT by half as much.
    steps = (
        (pr_error_ms + qrs_error_ms / 2) / _PR_SENSITIVITY_MS,
        log_qrs_ratio,
        (qtc_error_ms - qrs_error_ms / 2) / _QTC_SENSITIVITY_MS,
        -log_rate_ratio,
    )
    return tuple(np.add(TIMING_OFFSETS.get(code, 0), steps).round(2).tolist())


def _compare_medians(generated: FloatArray, real: FloatArray) -> tuple[FloatArray, bool]:
    """Return the errors of the medians, and whether each is small or inside the real median's confidence interval."""
    medians = np.nanmedian(generated, 0)
    errors = medians - np.nanmedian(real, 0)
    resampled = np.random.default_rng(0).choice(real, (_BOOTSTRAP_COUNT, len(real)))
    low, high = np.nanpercentile(np.nanmedian(resampled, 1), [2.5, 97.5], axis=0)
    is_acceptable = (np.abs(errors) <= MAX_MEDIAN_ERROR) | ((medians >= low) & (medians <= high))
    return errors, bool(is_acceptable.all())


def _format_errors(errors: FloatArray) -> str:
    return "PR {:+.0f}, QRS {:+.0f}, QTc {:+.0f} ms, rate {:+.0f} bpm".format(*errors)


def _compute_auroc(positives: FloatArray, negatives: FloatArray) -> float:
    is_positive = np.repeat([True, False], [len(positives), len(negatives)])
    return float(roc_auc_score(is_positive, np.hstack([positives, negatives])))


def measure_statements(real: RealSet | None = None, ecg_count: int = 100, seed: int = 1803) -> dict[str, float | str]:
    """Return the verdict, the AUROCs and the errors of the medians for each of `list_candidate_statements`."""
    real = real or measure_real_set()
    codes = list_candidate_statements(real)
    indicators = np.column_stack([real.find_code(code) for code in codes])
    classifier = MLPClassifier((256,), alpha=0.1, max_iter=15, random_state=0)
    classifier.fit(real.measured.features[~real.is_test], indicators[~real.is_test])
    real_scores = classifier.predict_proba(real.measured.features[real.is_test])
    rows: dict[str, float | str] = {}
    for column, code in enumerate(codes):
        is_positive = indicators[real.is_test, column]
        negatives = real_scores[~is_positive, column]
        generated = _measure_generated_set(code, ecg_count, seed)
        real_auroc = _compute_auroc(real_scores[is_positive, column], negatives)
        generated_auroc = _compute_auroc(classifier.predict_proba(generated.features)[:, column], negatives)
        errors, has_real_medians = _compare_medians(generated.values, real.measured.values[real.is_test][is_positive])
        is_recognized = real_auroc >= _MIN_REAL_AUROC and generated_auroc >= real_auroc - _MAX_AUROC_DEFICIT
        rows[code] = (
            f"{'passes' if is_recognized and has_real_medians else 'fails'}: AUROC {generated_auroc:.2f} against "
            f"{real_auroc:.2f} for {is_positive.sum()} real ECGs; {_format_errors(errors)}"
        )
    return rows


def measure_median_errors(
    codes: Sequence[str] = ("NORM", "MI", "STTC", "CD", "HYP", "WPW", "LNGQT"),
    real: RealSet | None = None,
    ecg_count: int = 100,
    seed: int = 1804,
) -> dict[str, float | str]:
    """Return the errors of the medians for codes that `measure_statements` does not cover."""
    real = real or measure_real_set()
    rows: dict[str, float | str] = {}
    for code in codes:
        real_values = real.measured.values[real.find_code(code) & real.is_test]
        errors, _ = _compare_medians(_measure_generated_set(code, ecg_count, seed).values, real_values)
        rows[code] = f"{_format_errors(errors)}, against {len(real_values)} real ECGs"
    return rows
