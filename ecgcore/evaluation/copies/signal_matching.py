"""Matching of whole signals, at any time shift, time stretch and gain. The constants are empirical."""

from typing import NamedTuple

import numpy as np
import scipy

from ecgcore.core.array_types import FloatArray, IntArray
from ecgcore.core.jit import compile_kernel
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS
from ecgcore.core.numeric import compute_zscores
from ecgcore.evaluation.copies.beat_windows import BeatWindows
from ecgcore.signal.filters import resample

SEARCH_FS = 100
# The filter has a trapezoidal response around the QRS band.
FILTER_CORNERS_HZ = (0.5, 1.5, 24, 32)
# A filtered lead with a smaller standard deviation is flat.
_MIN_LEAD_STD = 1e-6
# The fraction of the duration that must overlap after a shift.
_MIN_OVERLAP = 0.45
# An overlap is normalized by at least this fraction of the ECG's energy, so that two quiet segments do not match.
_MIN_ENERGY_FRACTION = 0.3
_ENERGY_EPSILON = 1e-9
# The lags, in samples, of the lead covariances that summarize the morphology.
_COVARIANCE_LAGS = (0, 2, 5, 12, 28)
# The candidates per ranking that are aligned. The summaries of one or two leads are less specific.
_CANDIDATE_COUNT = 6
_FEW_LEAD_CANDIDATE_COUNT = 24
_INDEPENDENT_LEAD_INDICES = [STANDARD_LEADS.index(lead) for lead in INDEPENDENT_LEADS]
# A stretch is estimated from a run of consecutive beats. Each query has a few runs, and each run a few candidates.
_RUN_LENGTH = 6
_RUN_COUNT = 3
_RUN_CANDIDATE_COUNT = 3
_MAX_STRETCH = 1.5
# Single leads of unrelated ECGs correlate more than whole ECGs do, so they count only above this.
_MIN_LEAD_SIMILARITY = 0.97


class SignalMatch(NamedTuple):
    """A training ECG and its correlation with a query, in which its time t lies at ``stretch * t + shift_s``."""

    similarity: float
    nearest: int
    shift_s: float
    stretch: float = 1.0


def filter_qrs_band(batch: FloatArray, fs: float) -> FloatArray:
    """Resample, band-pass and z-score each lead. Of 12 leads, only the 8 independent ones are returned."""
    if batch.shape[1] == len(STANDARD_LEADS):
        batch = batch[:, _INDEPENDENT_LEAD_INDICES]
    signals = resample(batch, fs, SEARCH_FS)
    length = signals.shape[2]
    frequencies = np.arange(length) * SEARCH_FS / (2 * length)
    gains = np.interp(frequencies, FILTER_CORNERS_HZ, [0, 1, 1, 0]).astype(np.float32)
    signals = scipy.fft.idct(scipy.fft.dct(signals) * gains)
    return compute_zscores(np.where(signals.std(-1, keepdims=True) > _MIN_LEAD_STD, signals, 0))


class CorrelationFeatures:
    """The spectra of a batch for cross-correlation, and summaries that are invariant to shift and gain."""

    def __init__(self, signals: FloatArray) -> None:
        self.length = signals.shape[2]
        self.fft_size = scipy.fft.next_fast_len(int((2 - _MIN_OVERLAP) * self.length) + 2, real=True)
        bin_count = int(FILTER_CORNERS_HZ[-1] * self.fft_size / SEARCH_FS)
        self.spectra = scipy.fft.rfft(signals, self.fft_size)[..., :bin_count].copy()
        self.cumulative_energy = np.pad(np.square(signals).sum(1).cumsum(1), ((0, 0), (1, 0)))
        covariances = [
            signals[..., lag:] @ signals[..., : self.length - lag].swapaxes(1, 2) for lag in _COVARIANCE_LAGS
        ]
        self.morphology = compute_zscores(
            np.hstack([covariance.reshape(len(signals), -1) for covariance in covariances])
        )
        autocorrelation = scipy.fft.irfft(np.square(np.abs(self.spectra)).sum(1), self.fft_size)
        self.rhythm = compute_zscores(autocorrelation[:, 1 : self.length // 3])
        magnitudes = np.sqrt(np.abs(self.spectra))
        self.lead_magnitudes = compute_zscores(np.diff(magnitudes)).swapaxes(0, 1).copy()

    def match_leads(self, train: CorrelationFeatures) -> list[SignalMatch]:
        """Match each lead alone, at its own shift and polarity, and return each row's second-best lead."""
        lead_matches = []
        for lead, magnitudes in enumerate(self.lead_magnitudes):
            nearest = (magnitudes @ train.lead_magnitudes[lead].T).argmax(1)
            cross_spectra = self.spectra[:, lead] * train.spectra[nearest, lead].conj()
            products = 2 * np.abs(scipy.fft.irfft(cross_spectra, 2 * self.fft_size))
            half_sample_lags = (products.argmax(1) + self.fft_size) % (2 * self.fft_size) - self.fft_size
            similarities = np.minimum(products.max(1) / self.length, 1)
            lead_matches.append(
                map(SignalMatch, similarities, nearest, half_sample_lags / (2 * SEARCH_FS), strict=True)
            )
        return [sorted(matches)[-2:][0] for matches in zip(*lead_matches, strict=True)]

    def select_candidates(self, train: CorrelationFeatures) -> IntArray:
        """Return, per row, the most similar rows of `train` by morphology, and by morphology plus rhythm."""
        count = min(_CANDIDATE_COUNT if self.spectra.shape[1] > 2 else _FEW_LEAD_CANDIDATE_COUNT, len(train.spectra))
        morphology_scores = self.morphology @ train.morphology.T / self.morphology.shape[1]
        rhythm_scores = self.rhythm @ train.rhythm.T / self.rhythm.shape[1]
        rankings = (morphology_scores, morphology_scores + rhythm_scores)
        return np.hstack([np.argpartition(-scores, count - 1)[:, :count] for scores in rankings])

    def find_best_match(self, row: int, train: CorrelationFeatures, candidates: IntArray) -> SignalMatch:
        """Maximize the correlation of the overlapping samples over `candidates` and over shifts of half a sample."""
        max_lag = int(2 * (1 - _MIN_OVERLAP) * self.length)
        half_sample_lags = np.arange(-max_lag, max_lag + 1)
        cross_spectra = (self.spectra[row] * train.spectra[candidates].conj()).sum(1)
        products = 2 * scipy.fft.irfft(cross_spectra, 2 * self.fft_size)[:, half_sample_lags]

        delays = np.maximum(half_sample_lags // 2, 0)
        advances = np.maximum(-(half_sample_lags // 2), 0)
        query_cumulative = self.cumulative_energy[row]
        train_cumulative = train.cumulative_energy[candidates]
        query_energy = query_cumulative[self.length - advances] - query_cumulative[delays]
        query_energy = np.maximum(query_energy, _MIN_ENERGY_FRACTION * query_cumulative[-1])
        train_energy = train_cumulative[:, self.length - delays] - train_cumulative[:, advances]
        train_energy = np.maximum(train_energy, _MIN_ENERGY_FRACTION * train_cumulative[:, -1:])

        similarities = products / np.sqrt(query_energy * train_energy + _ENERGY_EPSILON)
        candidate_index, lag_index = np.unravel_index(similarities.argmax(), similarities.shape)
        return SignalMatch(
            similarity=min(float(similarities[candidate_index, lag_index]), 1.0),
            nearest=int(candidates[candidate_index]),
            shift_s=float(half_sample_lags[lag_index]) / (2 * SEARCH_FS),
        )


def _normalize_runs(centers: FloatArray) -> FloatArray:
    """Return the positions of the inner beats of each run, as fractions of its duration."""
    return np.asarray((centers[..., 1:-1] - centers[..., :1]) / (centers[..., -1:] - centers[..., :1]))


@compile_kernel
def _correlate_stretched(query: FloatArray, train: FloatArray, stretch: float, shift: float) -> float:
    """Return the correlation of two ``[C, T]`` signals where they overlap, or -1 if they overlap too little."""
    length = query.shape[1]
    start = max(int(shift + stretch) + 1, 0)
    stop = min(int(shift + stretch * (length - 2)), length)
    if stop - start < _MIN_OVERLAP * length:
        return -1.0
    product = 0.0
    query_energy = 0.0
    train_energy = 0.0
    for sample in range(start, stop):
        position = (sample - shift) / stretch
        index = int(position)
        fraction = position - index
        for lead in range(len(query)):
            # Four-point interpolation: the line between the inner samples, corrected by the mean curvature.
            left = train[lead, index]
            right = train[lead, index + 1]
            curvature = train[lead, index - 1] - left - right + train[lead, index + 2]
            value = left + fraction * (right - left + (fraction - 1) * curvature / 4)
            product += query[lead, sample] * value
            query_energy += query[lead, sample] ** 2
            train_energy += value**2
    min_energy = _MIN_ENERGY_FRACTION * query.size  # Each lead has unit variance.
    return float(product / np.sqrt(max(query_energy, min_energy) * max(train_energy, min_energy)))


class SignalIndex:
    """A batch of training ECGs from `filter_qrs_band`, prepared for whole-signal matching."""

    def __init__(self, signals: FloatArray, windows: BeatWindows) -> None:
        self._signals = signals
        self._features = CorrelationFeatures(signals)
        rows = np.repeat(np.arange(len(signals)), windows.counts)
        run_starts = np.flatnonzero(rows[: 1 - _RUN_LENGTH] == rows[_RUN_LENGTH - 1 :])
        self._run_rows = rows[run_starts]
        self._runs = windows.centers[run_starts[:, None] + np.arange(_RUN_LENGTH)]
        self._run_tree = scipy.spatial.KDTree(_normalize_runs(self._runs))

    def _match_stretched(self, signal: FloatArray, runs: FloatArray) -> list[SignalMatch]:
        """Align `signal` with the training ECGs whose RR intervals have the same proportions as one of its `runs`."""
        neighbor_ranks = np.arange(1, min(_RUN_CANDIDATE_COUNT, len(self._runs)) + 1)
        _, neighbors = self._run_tree.query(_normalize_runs(runs), neighbor_ranks)
        train_runs = self._runs[neighbors]
        deviations = train_runs - train_runs.mean(2, keepdims=True)
        stretches = (deviations * runs[:, None]).sum(2) / np.square(deviations).sum(2)
        shifts = runs.mean(1, keepdims=True) - stretches * train_runs.mean(2)
        matches = []
        for row, stretch, shift in zip(self._run_rows[neighbors].flat, stretches.flat, shifts.flat, strict=True):
            if 1 / _MAX_STRETCH < stretch < _MAX_STRETCH:
                similarity = _correlate_stretched(signal, self._signals[row], stretch, shift)
                matches.append(SignalMatch(min(similarity, 1.0), int(row), shift / SEARCH_FS, stretch))
        return matches

    def search(self, signals: FloatArray, windows: BeatWindows) -> list[SignalMatch]:
        """Return the best match of each query. It is approximate: only the most likely candidates are aligned."""
        features = CorrelationFeatures(signals)
        run_starts = windows.select_spaced_beats(_RUN_COUNT, _RUN_LENGTH)
        lead_matches = features.match_leads(self._features)
        best_matches = []
        for row, candidates in enumerate(features.select_candidates(self._features)):
            matches = [features.find_best_match(row, self._features, np.unique(candidates))]
            if lead_matches[row].similarity > _MIN_LEAD_SIMILARITY:
                matches.append(lead_matches[row])
            if windows.counts[row] >= _RUN_LENGTH and len(self._runs):
                runs = windows.centers[run_starts[row, :, None] + np.arange(_RUN_LENGTH)]
                matches += self._match_stretched(signals[row], runs)
            best_matches.append(max(matches))
        return best_matches
