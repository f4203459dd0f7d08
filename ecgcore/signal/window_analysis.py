"""What each 10 s window of a recording shows, from the strips of its leads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.leads import DERIVED_LEAD_WEIGHTS
from ecgcore.signal.strips import StripKind, classify_strips
from ecgcore.signal.waveforms import TRACE_FS

# All thresholds are empirical.
# A strip with more flat or missing samples than this fraction is classified without them, if enough remain.
_MAX_FLAT_FRACTION = 0.25
_MIN_STRIP_LENGTH = TRACE_FS
_MIN_FIBRILLATION_PROBABILITY = 0.5
# Fibrillation starts from a rhythm, so between two windows of noise it is probably noise too.
_MIN_ISOLATED_FIBRILLATION_PROBABILITY = 0.97
# A pulse train has two levels, with fewer samples between them than this fraction of those at the rarer level.
_MAX_PULSE_TRANSITION_FRACTION = 0.1
_PULSE_LEVEL_TOLERANCE = 0.15
_MIN_PULSE_COUNT = 2
# Below this SNR, beats can be counted, but their waves cannot be measured.
_MIN_MEASURABLE_SNR_DB = 1
# Above this SNR, a lead is as good as any other.
_MAX_USEFUL_SNR_DB = 15
# A lead is used if its SNR reaches the first value, or is within the second of the best lead's.
_MIN_USABLE_SNR_DB = 4
_SNR_TOLERANCE_DB = 3
# The SNR that a lead loses by being flat throughout, or by certainly showing no heartbeats.
_PENALTY_DB = 25


@dataclass(frozen=True, eq=False)
class WindowAnalysis:
    """The result of `analyze_windows`.

    Attributes
    ----------
    probabilities : ndarray of shape (n_windows, C, 5)
        The probability of each `StripKind` in each lead.
    snr_db, powers : ndarray of shape (n_windows, C)
        The network's estimate of each trace's SNR, and the trace's power.
    flat_fractions : ndarray of shape (n_windows, C)
        The fraction of each lead's samples that are flat or missing.
    """

    probabilities: FloatArray
    snr_db: FloatArray
    powers: FloatArray
    flat_fractions: FloatArray

    def __getitem__(self, windows: slice | BoolArray | IntArray) -> WindowAnalysis:
        return WindowAnalysis(*(values[windows] for values in self.get_arrays()))

    def get_arrays(self) -> tuple[FloatArray, ...]:
        """Return the fields, in order."""
        return self.probabilities, self.snr_db, self.powers, self.flat_fractions

    @cached_property
    def kinds(self) -> IntArray:
        """The `StripKind` of each window. The leads that show a heart outvote those that show noise."""
        cardiac = self.probabilities[..., : StripKind.ARTIFICIAL]
        lead_weights = cardiac.sum(2, keepdims=True)
        cardiac_kinds = (cardiac * lead_weights).sum(1).argmax(1)
        is_cardiac = lead_weights.max((1, 2)) > 0.5
        is_noise = np.concatenate([[False], ~is_cardiac, [False]])
        is_isolated = is_noise[:-2] & is_noise[2:]
        min_probabilities = np.where(is_isolated, _MIN_ISOLATED_FIBRILLATION_PROBABILITY, _MIN_FIBRILLATION_PROBABILITY)
        # Fibrillation shows in most leads that have a signal, and noise imitates it in few.
        ranked_probabilities = -np.sort(-cardiac[..., StripKind.VENTRICULAR_FIBRILLATION], 1)
        middle_indices = ((self.flat_fractions < 0.5).sum(1) - 1).clip(0) // 2
        is_doubtful = ranked_probabilities[np.arange(len(cardiac)), middle_indices] < min_probabilities
        is_cardiac &= ~(is_doubtful & (cardiac_kinds == StripKind.VENTRICULAR_FIBRILLATION))
        is_artificial = self.probabilities[..., StripKind.ARTIFICIAL].max(1) > 0.5
        return np.where(is_cardiac, cardiac_kinds, np.where(is_artificial, StripKind.ARTIFICIAL, StripKind.NOISE))

    @cached_property
    def effective_snr_db(self) -> FloatArray:
        """`snr_db`, lowered for a lead that may show no heartbeats."""
        doubt = (1 - self.probabilities[..., StripKind.HEARTBEATS]) ** 2
        return np.asarray(np.minimum(self.snr_db, _MAX_USEFUL_SNR_DB) - _PENALTY_DB * doubt)

    @cached_property
    def has_heartbeats(self) -> BoolArray:
        """Whether each window's beats can be counted."""
        return np.asarray(self.kinds == StripKind.HEARTBEATS)

    @cached_property
    def is_measurable(self) -> BoolArray:
        """Whether each window's waves can be measured."""
        return np.asarray(self.has_heartbeats & (self.effective_snr_db.max(1) >= _MIN_MEASURABLE_SNR_DB))

    def find_usable_leads(self) -> BoolArray:
        """Return a mask of the leads whose waves can be measured over all of these windows."""
        snr_db = self.effective_snr_db.mean(0)
        return np.asarray(snr_db >= min(_MIN_USABLE_SNR_DB, float(snr_db.max()) - _SNR_TOLERANCE_DB))

    def rank_leads(self, lead_names: Sequence[str]) -> list[int]:
        """Return the usable leads, best first. Derived limb leads are omitted if leads I and II are usable."""
        scores = (self.effective_snr_db - _PENALTY_DB * self.flat_fractions).mean(0)
        is_usable = self.find_usable_leads()
        indices = [int(index) for index in np.argsort(-scores, kind="stable") if is_usable[index]]
        if {"I", "II"} <= {lead_names[index] for index in indices}:
            return [index for index in indices if lead_names[index] not in DERIVED_LEAD_WEIGHTS]
        return indices


def concatenate_windows(parts: Sequence[WindowAnalysis]) -> WindowAnalysis:
    """Join the analyses of consecutive parts of a recording."""
    return WindowAnalysis(*map(np.concatenate, zip(*(part.get_arrays() for part in parts), strict=True)))


def _find_pulse_trains(raw: FloatArray) -> BoolArray:
    """Return a mask of the leads that are rectangular pulses. Once filtered, a short pulse resembles a QRS complex."""
    minimum = raw.min(1, keepdims=True)
    maximum = raw.max(1, keepdims=True)
    is_low = raw <= minimum + _PULSE_LEVEL_TOLERANCE * (maximum - minimum)
    is_high = raw >= maximum - _PULSE_LEVEL_TOLERANCE * (maximum - minimum)
    # Counting pairs of samples excludes pacing spikes.
    level_counts = np.minimum((is_low[:, 1:] & is_low[:, :-1]).sum(1), (is_high[:, 1:] & is_high[:, :-1]).sum(1))
    has_two_levels = (~is_low & ~is_high).sum(1) < _MAX_PULSE_TRANSITION_FRACTION * level_counts
    return np.asarray(has_two_levels & ((is_high[:, 1:] & ~is_high[:, :-1]).sum(1) >= _MIN_PULSE_COUNT))


def analyze_windows(trace: FloatArray, raw: FloatArray, is_flat: BoolArray, windows: Sequence[slice]) -> WindowAnalysis:
    """Classify `windows` of a ``[C, T]`` trace. `raw` has the unfiltered samples at its times, `is_flat` their mask."""
    shape = (len(windows), len(trace))
    flat_fractions = np.array([is_flat[:, window].mean(1) for window in windows])
    strips_by_length: dict[int, dict[tuple[int, int], FloatArray]] = defaultdict(dict)
    for window_index, lead_index in np.ndindex(shape):
        strip = trace[lead_index, windows[window_index]]
        if flat_fractions[window_index, lead_index] > _MAX_FLAT_FRACTION:
            strip = strip[~is_flat[lead_index, windows[window_index]]]
        if len(strip) >= _MIN_STRIP_LENGTH:
            strips_by_length[len(strip)][window_index, lead_index] = strip
    probabilities = np.zeros((*shape, len(StripKind)), np.float32)
    probabilities[..., StripKind.NOISE] = 1
    snr_db = np.full(shape, -_PENALTY_DB, np.float32)
    for strips in strips_by_length.values():
        indices = tuple(zip(*strips, strict=True))
        probabilities[indices], snr_db[indices] = classify_strips(np.array(list(strips.values())))
    is_pulse_train = np.array([_find_pulse_trains(raw[:, window]) for window in windows])
    probabilities[is_pulse_train] = np.eye(len(StripKind))[StripKind.ARTIFICIAL]
    powers = np.array([np.square(trace[:, window]).mean(1) for window in windows])
    return WindowAnalysis(probabilities, snr_db, powers, flat_fractions)
