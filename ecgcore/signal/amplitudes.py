"""The amplitudes of the P, Q, R, S and T waves and the ST level in each lead, or the reason why each is missing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.leads import DERIVED_LEAD_WEIGHTS, INDEPENDENT_LEADS, STANDARD_LEADS, select_leads
from ecgcore.signal.analysis import EcgAnalysis
from ecgcore.signal.dominant_beat import DominantBeat
from ecgcore.signal.filters import BASELINE_PADDING_S, interpolate_missing_samples, remove_baseline, subtract_mains
from ecgcore.signal.intervals import Intervals
from ecgcore.signal.median_beat import BEAT_TIME_MS, align_beats, compute_nanmedian, extract_beat_windows

AMPLITUDE_NAMES = ("p_mv", "q_mv", "r_mv", "s_mv", "t_mv", "st_mv")
# The conventional time of the ST level after the J point.
_ST_DELAY_MS = 60
# The other thresholds are empirical.
# The reference level is the mean over this range, relative to the QRS onset.
_REFERENCE_RANGE_MS = (-20, -4)
# A smaller deflection of the QRS complex is no wave.
_MIN_WAVE_MV = 0.02
# This first fraction of the time from the J point to the T offset is the ST segment, and has no T peak.
_ST_SEGMENT_FRACTION = 1 / 3
_MIN_BEAT_COUNT = 2
_DECIMAL_COUNT = 3


class AmplitudeReason(StrEnum):
    """Why the amplitudes of a lead, or of all leads, cannot be measured."""

    NO_UNIT = "no physical unit"
    FLAT_LEAD = "flat or missing lead"
    NOISY_LEAD = "noisy lead"
    CLIPPED_LEAD = "clipped lead"
    UNUSABLE_SOURCE_LEAD = "derived from an unusable lead"


@dataclass(frozen=True, eq=False)
class Amplitudes:
    """The result of `compute_amplitudes`.

    Attributes
    ----------
    lead_names : tuple of str
        The recording's leads, or the 12 standard leads if it has the 8 independent ones.
    values : ndarray of shape (n_leads, 6)
        `AMPLITUDE_NAMES` in mV, signed. An absent Q, R or S wave is 0, and a QS complex is a Q wave.
    wave_reasons : dict of str to str
        For each of `AMPLITUDE_NAMES` that is NaN in every lead, the reason.
    lead_reasons : dict of str to str
        For each lead whose other amplitudes are NaN too, the reason.
    """

    lead_names: tuple[str, ...]
    values: FloatArray
    wave_reasons: dict[str, str]
    lead_reasons: dict[str, str]

    def to_frame(self) -> pd.DataFrame:
        """Return `values`, indexed by lead."""
        return pd.DataFrame(self.values, pd.Index(self.lead_names, name="lead"), list(AMPLITUDE_NAMES))


def _filter_excerpt(analysis: EcgAnalysis, beat: DominantBeat) -> tuple[FloatArray, IntArray]:
    """Return the samples around the beats without mains and wander, and the R peaks as indices into them."""
    fs = analysis.fs
    peaks = np.rint(beat.peaks).astype(int)
    margin = round(BASELINE_PADDING_S * fs)
    start = max(peaks[0] - margin, 0)
    excerpt = analysis.ecg[:, start : peaks[-1] + margin]
    filtered = interpolate_missing_samples(excerpt)
    filtered = subtract_mains(filtered - filtered[:, :1], fs)
    # Overstating fs keeps the cutoff at most half of the beat frequency; a higher one would shift the ST segment.
    filtered = remove_baseline(filtered, fs * max(beat.rr_s, 1))

    # The beats were aligned at 200 Hz, whose jitter would flatten a narrow R wave.
    peaks -= start
    shifts = align_beats(filtered[beat.lead_indices], peaks, fs).peaks - peaks
    peaks += shifts - round(np.median(shifts))
    return np.where(np.isfinite(excerpt), filtered, np.nan), peaks


def _select_range(times_ms: FloatArray, start_ms: float, stop_ms: float) -> slice:
    """Return the samples from `start_ms` to `stop_ms`, or the next sample if there is none between them."""
    start = int(np.searchsorted(times_ms, start_ms))
    stop = int(np.searchsorted(times_ms, stop_ms, "right"))
    return slice(start, max(stop, start + 1))


def _compute_median_beat(
    analysis: EcgAnalysis, beat: DominantBeat, offsets_ms: Mapping[str, float]
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the times in ms, the ``[C, T]`` median relative to the reference level, and the mask of flat leads."""
    samples_before = round(-BEAT_TIME_MS[0] * analysis.fs / 1000)
    samples_after = round(BEAT_TIME_MS[-1] * analysis.fs / 1000)
    times_ms = np.arange(-samples_before, samples_after) * 1000 / analysis.fs
    beats = extract_beat_windows(*_filter_excerpt(analysis, beat), samples_before, samples_after)
    reference = _select_range(times_ms, *np.add(offsets_ms["qrs_onset"], _REFERENCE_RANGE_MS))
    beats = beats - beats[..., reference].mean(-1, keepdims=True)

    qrs = _select_range(times_ms, offsets_ms["qrs_onset"], offsets_ms["qrs_offset"])
    raw_peaks = np.rint(beat.peaks).astype(int)
    raw_qrs = extract_beat_windows(analysis.ecg, raw_peaks, samples_before - qrs.start, qrs.stop - samples_before)
    has_signal = np.ptp(raw_qrs, axis=-1) > 0
    beats[~has_signal] = np.nan
    median = np.where(np.isnan(beats).all(0), np.nan, compute_nanmedian(beats))
    stop_ms = max(offsets_ms["qrs_offset"] + _ST_DELAY_MS, *offsets_ms.values())
    is_incomplete = np.isnan(median[:, _select_range(times_ms, min(offsets_ms.values()), stop_ms)]).any(1)
    return times_ms, median, is_incomplete | (has_signal.sum(0) < _MIN_BEAT_COUNT)


def _measure_qrs(qrs: FloatArray) -> tuple[float, float, float]:
    """Return the minimum before the first positive wave, the maximum, and the minimum after that wave starts."""
    positive_indices = np.flatnonzero(qrs >= _MIN_WAVE_MV)
    r_start = positive_indices[0] if len(positive_indices) else len(qrs)
    waves = np.array([qrs[:r_start].min(initial=0), qrs.max(), qrs[r_start:].min(initial=0)])
    waves[waves * (-1, 1, -1) < _MIN_WAVE_MV] = 0
    return waves[0], waves[1], waves[2]


def _find_extremum(wave: FloatArray) -> float:
    return float(wave[np.abs(wave).argmax()])


def _measure_lead(times_ms: FloatArray, lead: FloatArray, offsets_ms: Mapping[str, float]) -> list[float]:
    """Return `AMPLITUDE_NAMES` of one lead of the median beat."""
    j_point_ms = offsets_ms["qrs_offset"]
    p_mv = np.nan
    t_mv = np.nan
    if "p_onset" in offsets_ms:
        p_mv = _find_extremum(lead[_select_range(times_ms, offsets_ms["p_onset"], offsets_ms["p_offset"])])
    if "t_offset" in offsets_ms:
        t_start_ms = j_point_ms + _ST_SEGMENT_FRACTION * (offsets_ms["t_offset"] - j_point_ms)
        t_mv = _find_extremum(lead[_select_range(times_ms, t_start_ms, offsets_ms["t_offset"])])
    qrs_mv = _measure_qrs(lead[_select_range(times_ms, offsets_ms["qrs_onset"], j_point_ms)])
    return [p_mv, *qrs_mv, t_mv, float(np.interp(j_point_ms + _ST_DELAY_MS, times_ms, lead))]


def _find_lead_reasons(
    analysis: EcgAnalysis, beat: DominantBeat, is_flat: BoolArray, clipped_leads: Collection[str]
) -> dict[str, str]:
    window_stops = [window.stop for window in analysis.window_slices[:-1]]
    is_usable = analysis.windows[np.unique(np.searchsorted(window_stops, beat.peaks, "right"))].find_usable_leads()
    reasons: dict[str, str] = {}
    for index, lead in enumerate(analysis.lead_names):
        if is_flat[index]:
            reasons[lead] = AmplitudeReason.FLAT_LEAD
        elif lead in clipped_leads:
            reasons[lead] = AmplitudeReason.CLIPPED_LEAD
        elif not is_usable[index]:
            reasons[lead] = AmplitudeReason.NOISY_LEAD
    return reasons


def compute_amplitudes(
    analysis: EcgAnalysis,
    beat: DominantBeat | None,
    intervals: Intervals,
    units: str = "mV",
    clipped_leads: Collection[str] = (),
) -> Amplitudes:
    """Measure the waves of the median dominant beat, at the recording's own sampling rate.

    Parameters
    ----------
    analysis : EcgAnalysis
        The result of `analyze_ecg`.
    beat : DominantBeat or None
        The result of `compute_dominant_beat`.
    intervals : Intervals
        The result of `compute_intervals`, whose wave boundaries apply to every lead.
    units : {"mV", "NU"}, default "mV"
        The unit of the signal. With NU, every amplitude is NaN.
    clipped_leads : collection of str, optional
        The leads whose peaks exceed the recorder's range. Their amplitudes are NaN.

    Returns
    -------
    amplitudes : Amplitudes
        Relative to the level just before the QRS onset, and rounded to 1 µV.
    """
    has_independent_leads = set(analysis.lead_names) == set(INDEPENDENT_LEADS)
    lead_names = STANDARD_LEADS if has_independent_leads else analysis.lead_names
    values = np.full((len(lead_names), len(AMPLITUDE_NAMES)), np.nan)
    if units != "mV":
        return Amplitudes(lead_names, values, dict.fromkeys(AMPLITUDE_NAMES, AmplitudeReason.NO_UNIT), {})
    if beat is None or "qrs_ms" in intervals.reasons:
        return Amplitudes(lead_names, values, dict.fromkeys(AMPLITUDE_NAMES, intervals.reasons["qrs_ms"]), {})

    times_ms, median, is_flat = _compute_median_beat(analysis, beat, intervals.offsets_ms)
    lead_reasons = _find_lead_reasons(analysis, beat, is_flat, clipped_leads)
    if has_independent_leads and not lead_reasons.keys().isdisjoint(("I", "II")):
        lead_reasons |= dict.fromkeys(DERIVED_LEAD_WEIGHTS, AmplitudeReason.UNUSABLE_SOURCE_LEAD)
    for index, lead in enumerate(select_leads(median, analysis.lead_names, lead_names)):
        if lead_names[index] not in lead_reasons:
            values[index] = _measure_lead(times_ms, lead, intervals.offsets_ms)
    wave_reasons = {
        name: intervals.reasons[interval_name]
        for name, interval_name in (("p_mv", "p_ms"), ("t_mv", "qt_ms"))
        if interval_name in intervals.reasons
    }
    return Amplitudes(lead_names, values.round(_DECIMAL_COUNT), wave_reasons, lead_reasons)
