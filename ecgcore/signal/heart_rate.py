"""The heart rate of each ECG of a batch."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ecgcore.core.array_types import ArrayLike, FloatArray, IntArray
from ecgcore.core.errors import check_choice, warn_measurement
from ecgcore.core.leads import get_default_lead_names
from ecgcore.core.validation import to_ecg_batch, validate_sampling_rate
from ecgcore.signal.analysis import MissingReason, analyze_ecg
from ecgcore.signal.blocks import Block, iter_blocks
from ecgcore.signal.r_peaks import (
    DETECTION_METHODS,
    compute_rr_intervals,
    detect_neurokit_peaks,
    find_beats_in_two_leads,
    select_lead,
)
from ecgcore.signal.standstill import find_p_waves

_STATISTICS: dict[str, Callable[[FloatArray], float]] = {"mean": np.mean, "median": np.median}


def _has_clear_beats(block: Block, peaks: IntArray) -> bool:
    indices = block.to_waveform_indices(peaks[block.select_beats(peaks)])
    is_measurable = len(indices) > 0 and block.analyze_windows().is_measurable.all()
    return bool(is_measurable and not find_p_waves(block.smoothed, indices).any())


def _find_rr_intervals(ecg: FloatArray, fs: float) -> tuple[FloatArray, MissingReason]:
    """Return the RR intervals in seconds, and the reason to give if none is finite."""
    # Clear beats in a clean signal need not be typed, which would take three times as long.
    if result := find_beats_in_two_leads(ecg, fs):
        leads, beats = result
        if all(_has_clear_beats(block, beats.peaks) for block in iter_blocks(leads, fs)):
            return beats.rr_s, MissingReason.NO_BEATS
    analysis = analyze_ecg(ecg, fs, get_default_lead_names(len(ecg)))
    return analysis.rr_s, analysis.unreadable_reason


def estimate_heart_rate(
    ecg: FloatArray, fs: float, method: str = "default", statistic: str = "mean"
) -> tuple[float, MissingReason | None]:
    """Return the heart rate in bpm of a validated ``[C, T]`` ECG, and the reason if it is NaN."""
    rr_s, reason = _find_rr_intervals(ecg, fs)
    # NeuroKit2 reports peaks in pure noise, so the default method decides whether there are beats.
    if method == "neurokit" and np.isfinite(rr_s).any():
        rr_s = compute_rr_intervals(ecg, detect_neurokit_peaks(ecg, fs), fs, None)
    finite_rr_s = rr_s[np.isfinite(rr_s)]
    return (float(60 / _STATISTICS[statistic](finite_rr_s)), None) if len(finite_rr_s) else (np.nan, reason)


def heart_rate(
    signals: ArrayLike, fs: float, method: str = "default", lead: int | str | None = None, statistic: str = "mean"
) -> FloatArray:
    """Compute the heart rate of each ECG from its mean RR interval, as ECG carts do.

    Parameters
    ----------
    signals : array-like of shape (N, C, T), (C, T) or (T,)
        The ECGs. NaN marks missing samples, and an RR interval that spans a gap or an unreadable window is excluded.
    fs : float
        Sampling rate in Hz.
    method : {"default", "neurokit"}, default "default"
        The R-peak detector, as in `detect_r_peaks`.
    lead : int or str, optional
        Index or name of the lead to use, as in `detect_r_peaks`. By default, the leads are selected automatically.
    statistic : {"mean", "median"}, default "mean"
        The statistic of the RR intervals. The median, which ecgen uses, misleads in bigeminy and atrial fibrillation.

    Returns
    -------
    heart_rates : ndarray of shape (N,)
        In beats per minute; NaN for fewer than two beats, for noise and other signals that are no ECG, for possible
        ventricular flutter or fibrillation, and above 300 bpm.

    Raises
    ------
    InputError
        If `signals` has the wrong shape, `fs` is out of range, or `lead`, `method` or `statistic` is unknown.

    Warns
    -----
    MeasurementWarning
        If a heart rate is NaN. The message gives the reasons.

    Examples
    --------
    >>> time_s = np.arange(5000) / 500
    >>> signal = np.exp(-0.5 * ((time_s % 0.8 - 0.3) / 0.01) ** 2)
    >>> heart_rate(signal, fs=500).round().tolist()
    [75.0]
    """
    check_choice("method", method, DETECTION_METHODS)
    check_choice("statistic", statistic, _STATISTICS)
    batch = to_ecg_batch(signals)
    fs = validate_sampling_rate(fs)
    results = [estimate_heart_rate(select_lead(ecg, lead), fs, method, statistic) for ecg in batch]
    if reason_counts := Counter(reason for _, reason in results if reason):
        details = "; ".join(f"{reason} ({count})" for reason, count in reason_counts.items())
        warn_measurement(f"The heart rate of {reason_counts.total()} of {len(results)} ECGs is NaN: {details}.")
    return np.array([rate for rate, _ in results])
