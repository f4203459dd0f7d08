"""Extraction of rate-independent beat templates, and synthesis of a beat train from them.

A template has shape (n_leads, len(TEMPLATE_TIMES_S)) and is the beat as it would be at 60 bpm. Outside the QRS complex,
its time axis scales with a power of the RR interval, so one template serves all rates. The constants are empirical.
"""

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.jit import compile_kernel
from ecgcore.signal.median_beat import compute_nanmedian

TEMPLATE_FS = 500
TEMPLATE_TIMES_S = np.arange(-220, 350) / TEMPLATE_FS
"""The time of each sample of a template, relative to the QRS center."""
QRS_HALF_WIDTH_S = 0.06
# The powers of the RR interval by which the time axis scales before and after the QRS complex.
_PR_SCALE_EXPONENT = 0.15
_QT_SCALE_EXPONENT = 0.4
# The QT interval also follows this power of the preceding interval, relative to the median one.
_QT_ADAPTATION_EXPONENT = 0.2
_QT_ADAPTATION_RATIO_RANGE = (0.5, 2)
_MAX_TAPER_HALF_WIDTH_S = 0.04
_TAPER_HALF_WIDTH_RR_FRACTION = 0.08
# Where one beat ends and the next starts, as a fraction of the RR interval: by RR in s, and without a P wave.
_BOUNDARY_RR_S = (0.45, 0.8)
_BOUNDARY_FRACTIONS = (0.66, 0.57)
_BOUNDARY_FRACTION_WITHOUT_P = 0.72
_ECTOPIC_START_S = -0.13
_ECTOPIC_END_BEFORE_NEXT_S = 0.2
_MIN_END_S = 0.15


def _scale_offsets(offsets_s: FloatArray, pr_scales: FloatArray | float, qt_scales: FloatArray | float) -> FloatArray:
    unscaled = offsets_s.clip(-QRS_HALF_WIDTH_S, QRS_HALF_WIDTH_S)
    return np.asarray(unscaled + (offsets_s - unscaled) * np.where(offsets_s < 0, pr_scales, qt_scales))


def _scale_template_times(rr_s: float) -> FloatArray:
    """Return `TEMPLATE_TIMES_S` as they are in a beat at `rr_s`."""
    return _scale_offsets(TEMPLATE_TIMES_S, rr_s**_PR_SCALE_EXPONENT, rr_s**_QT_SCALE_EXPONENT)


def _compute_beat_scales(beat_times: FloatArray, rr_s: float) -> tuple[FloatArray, FloatArray]:
    """Return the scale of each beat's time axis before and after its QRS complex."""
    interval_ratios = np.diff(beat_times, prepend=beat_times[:1] - rr_s) / rr_s
    effective_rr_s = rr_s * np.clip(interval_ratios, *_QT_ADAPTATION_RATIO_RANGE) ** _QT_ADAPTATION_EXPONENT
    return np.full(len(beat_times), rr_s**_PR_SCALE_EXPONENT), effective_rr_s**_QT_SCALE_EXPONENT


def scale_beat_offsets(offsets_s: FloatArray, beat_times: FloatArray, rr_s: float) -> FloatArray:
    """Convert template times, of shape (n_beats, n_offsets), to offsets in the beats of `synthesize_beat_train`."""
    pr_scales, qt_scales = _compute_beat_scales(beat_times, rr_s)
    return _scale_offsets(offsets_s, pr_scales[:, None], qt_scales[:, None])


def _interpolate_median_beat(signal: FloatArray, beat_times: FloatArray, offsets_s: FloatArray) -> FloatArray:
    positions = (beat_times[:, None] + offsets_s) * TEMPLATE_FS
    indices = np.floor(positions).astype(int)
    fractions = (positions - indices).astype(np.float32)
    left = np.take(signal, indices, 1, mode="clip")
    right = np.take(signal, indices + 1, 1, mode="clip")
    is_inside = (indices >= 0) & (indices < signal.shape[1] - 1)
    beats = np.where(is_inside, left * (1 - fractions) + right * fractions, np.nan)
    return compute_nanmedian(beats.swapaxes(0, 1))


def extract_template(
    signal: FloatArray,
    beat_times: FloatArray,
    rr_s: float,
    *,
    has_p_wave: bool = True,
    next_interval_s: float | None = None,
) -> FloatArray:
    """Compute the median beat, tapered so that templates placed `rr_s` apart sum to the signal.

    Parameters
    ----------
    signal : ndarray of shape (n_leads, n_samples)
        At `TEMPLATE_FS`, without baseline wander.
    beat_times : ndarray of shape (n_beats,)
        In seconds.
    rr_s : float
        The median RR interval.
    has_p_wave : bool, default True
        If False, the boundary between two beats is later.
    next_interval_s : float, optional
        For an ectopic beat, the interval to the next beat.

    Returns
    -------
    template : ndarray of shape (n_leads, len(TEMPLATE_TIMES_S))
    """
    offsets_s = _scale_template_times(rr_s)
    median_beat = _interpolate_median_beat(signal, beat_times, offsets_s)
    taper_s = min(_MAX_TAPER_HALF_WIDTH_S, _TAPER_HALF_WIDTH_RR_FRACTION * rr_s)
    if next_interval_s is not None:
        start = _ECTOPIC_START_S
        end = next_interval_s - _ECTOPIC_END_BEFORE_NEXT_S
    else:
        fraction = np.interp(rr_s, _BOUNDARY_RR_S, _BOUNDARY_FRACTIONS) if has_p_wave else _BOUNDARY_FRACTION_WITHOUT_P
        end = float(rr_s * fraction)
        start = max(end - rr_s, offsets_s[0] + taper_s)
    end = max(min(end, offsets_s[-1] - taper_s), _MIN_END_S)
    window = np.interp(offsets_s, [start - taper_s, start + taper_s, end - taper_s, end + taper_s], [0, 1, 1, 0])
    is_tapered = (np.abs(offsets_s - start) < taper_s) | (np.abs(offsets_s - end) < taper_s)
    baseline = median_beat[:, is_tapered].mean(1, keepdims=True)
    return np.asarray((median_beat - baseline) * window, np.float32)


@compile_kernel
def _add_beats(
    templates: FloatArray, beat_times: FloatArray, pr_scales: FloatArray, qt_scales: FloatArray, out: FloatArray
) -> None:
    first_s = TEMPLATE_TIMES_S[0] + QRS_HALF_WIDTH_S
    last_s = TEMPLATE_TIMES_S[-1] - QRS_HALF_WIDTH_S
    for beat in range(len(beat_times)):
        start = max(int((beat_times[beat] - QRS_HALF_WIDTH_S + first_s * pr_scales[beat]) * TEMPLATE_FS) + 1, 0)
        stop = min(int((beat_times[beat] + QRS_HALF_WIDTH_S + last_s * qt_scales[beat]) * TEMPLATE_FS), out.shape[1])
        for sample in range(start, stop):
            offset_s = sample / TEMPLATE_FS - beat_times[beat]
            unscaled_s = min(max(offset_s, -QRS_HALF_WIDTH_S), QRS_HALF_WIDTH_S)
            scale = pr_scales[beat] if offset_s < 0 else qt_scales[beat]
            position = (unscaled_s + (offset_s - unscaled_s) / scale - TEMPLATE_TIMES_S[0]) * TEMPLATE_FS
            index = min(max(int(position), 0), len(TEMPLATE_TIMES_S) - 2)
            fraction = np.float32(position - index)
            for lead in range(len(out)):
                out[lead, sample] += templates[beat, lead, index] + fraction * (
                    templates[beat, lead, index + 1] - templates[beat, lead, index]
                )


def synthesize_beat_train(templates: FloatArray, beat_times: FloatArray, rr_s: float, n_samples: int) -> FloatArray:
    """Sum one template for each beat, scaled in time to the median interval `rr_s`.

    Parameters
    ----------
    templates : ndarray of shape (n_beats, n_leads, len(TEMPLATE_TIMES_S))
        In mV.
    beat_times : ndarray of shape (n_beats,)
        In seconds.
    rr_s : float
        The median RR interval.
    n_samples : int
        The length of the output.

    Returns
    -------
    beat_train : ndarray of shape (n_leads, n_samples)
        At `TEMPLATE_FS`, as float32.
    """
    beat_train = np.zeros((templates.shape[1], n_samples), np.float32)
    pr_scales, qt_scales = _compute_beat_scales(beat_times, rr_s)
    _add_beats(np.ascontiguousarray(templates, np.float32), beat_times, pr_scales, qt_scales, beat_train)
    return beat_train


def repeat_template(template: FloatArray, beat_count: int) -> FloatArray:
    """Return a writable copy of `template` for each beat."""
    return np.repeat(template[None], beat_count, 0)
