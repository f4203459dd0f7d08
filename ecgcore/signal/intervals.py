"""The heart rate, the PR, QRS and QT intervals and the QRS axis of one ECG, or the reason why each is missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pandas as pd

from ecgcore.core.array_types import ArrayLike, FloatArray, IntArray, StrArray
from ecgcore.core.leads import DERIVED_LEAD_WEIGHTS, validate_lead_names
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.validation import to_single_ecg, validate_sampling_rate
from ecgcore.signal.analysis import EcgAnalysis, MissingReason, analyze_ecg
from ecgcore.signal.beat_types import MIN_CONDUCTION_PROBABILITY, BeatType
from ecgcore.signal.boundaries import compute_durations_ms, select_boundaries
from ecgcore.signal.clipping import MAX_CLIPPED_FRACTION, compute_clipped_fraction
from ecgcore.signal.delineation import FIDUCIAL_NAMES, MIN_DELINEATION_FS, delineate_beats
from ecgcore.signal.dominant_beat import DominantBeat, compute_dominant_beat
from ecgcore.signal.filters import interpolate_missing_samples
from ecgcore.signal.median_beat import BEAT_TIME_MS
from ecgcore.signal.strips import StripKind
from ecgcore.signal.waveforms import WINDOW_S

MEASUREMENT_NAMES = (
    "heart_rate",
    "pr_ms",
    "qrs_ms",
    "qt_ms",
    "qtc_ms",
    "qtc_bazett_ms",
    "axis_deg",
    "rr_variation",
    "p_ms",
)
_LIMB_LEAD_WEIGHTS = {"I": (1.0, 0.0), "II": (0.0, 1.0)} | DERIVED_LEAD_WEIGHTS
# The axis is indeterminate if the net QRS area is below this fraction of the absolute area. Empirical.
_MIN_NET_AREA_FRACTION = 0.02
_MIN_LEAD_FRACTION = 0.02


@dataclass(frozen=True)
class Intervals:
    """The measurements of one ECG. A value that cannot be measured is NaN.

    Attributes
    ----------
    heart_rate : float
        In bpm, from the mean RR interval of the readable windows.
    pr_ms, qrs_ms, qt_ms, p_ms : float
        The intervals of the dominant beats, and the duration of their P wave.
    qtc_ms, qtc_bazett_ms : float
        QT corrected by Fridericia's formula, QT / RR^(1/3), and by Bazett's, QT / RR^(1/2), with the mean RR in s.
    axis_deg : float
        The frontal QRS axis, from -180 to 180 degrees.
    rr_variation : float
        The coefficient of variation of the RR intervals, including those of ectopic beats.
    r_peaks : ndarray of shape (n_beats,)
        Sample indices of the R peaks, without artefacts.
    beat_types : ndarray of shape (n_beats,)
        The type of each: ``"dominant"``, ``"premature supraventricular"``, ``"ventricular"`` or ``"paced"``.
    offsets_ms : dict of str to float
        The time of each detected wave boundary, relative to the R peak. The keys are ``p_onset``, ``p_offset``,
        ``qrs_onset``, ``qrs_offset`` and ``t_offset``.
    fiducials : dict of str to ndarray
        The same boundaries at each beat that was measured, as sample indices.
    median_beat : ndarray of shape (C, 232) or None
        At 200 Hz, starting 480 ms before the R peak.
    reasons : dict of str to str
        For the name of each value that is NaN, the reason in a few words.
    notes : tuple of str
        Those reasons as sentences, and which beats and which part of a long recording were measured.
    """

    heart_rate: float = np.nan
    pr_ms: float = np.nan
    qrs_ms: float = np.nan
    qt_ms: float = np.nan
    qtc_ms: float = np.nan
    qtc_bazett_ms: float = np.nan
    axis_deg: float = np.nan
    rr_variation: float = np.nan
    p_ms: float = np.nan
    r_peaks: IntArray = field(default_factory=lambda: np.array([], int))
    beat_types: StrArray = field(default_factory=lambda: np.array([], str))
    offsets_ms: dict[str, float] = field(default_factory=dict)
    fiducials: dict[str, IntArray] = field(default_factory=dict)
    median_beat: FloatArray | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def values(self) -> dict[str, float]:
        """Return the scalar measurements by name."""
        return {name: getattr(self, name) for name in MEASUREMENT_NAMES}

    def to_frame(self) -> pd.DataFrame:
        """Return the scalar measurements as a table of one row."""
        return pd.DataFrame([self.values()])


def format_missing_reasons(reasons: Mapping[str, str]) -> list[str]:
    """Return a sentence for each distinct reason, with the values that it concerns. The keys are metric names."""
    labels_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        labels_by_reason.setdefault(reason, []).append(get_metric_info(name).label.split(",")[0])
    return [f"{', '.join(labels)} cannot be measured: {reason}." for reason, labels in labels_by_reason.items()]


def _compute_axis(analysis: EcgAnalysis, beat: DominantBeat, qrs_bounds_ms: FloatArray) -> float | MissingReason:
    """Return the frontal axis in degrees from the QRS areas of the usable limb leads."""
    indices = [index for index in beat.lead_indices if analysis.lead_names[index] in _LIMB_LEAD_WEIGHTS]
    if len(indices) < 2:
        return MissingReason.NO_LIMB_LEADS
    start, stop = beat.peaks[[0, -1]].astype(int)
    excerpt = interpolate_missing_samples(analysis.ecg[indices, max(start, 0) : stop])
    indices = list(compress(indices, compute_clipped_fraction(excerpt, analysis.fs) <= MAX_CLIPPED_FRACTION))
    if len(indices) < 2:
        return MissingReason.CLIPPED_LIMB_LEADS
    start, stop = np.searchsorted(BEAT_TIME_MS, qrs_bounds_ms)
    qrs = beat.samples[indices, start - 1 : stop] - beat.samples[indices, start - 1 : start]
    lead_weights = np.array([_LIMB_LEAD_WEIGHTS[analysis.lead_names[index]] for index in indices])
    lead_i, lead_ii = np.linalg.pinv(lead_weights) @ qrs
    vectors = lead_i + 1j * (2 * lead_ii - lead_i) / np.sqrt(3)
    # A cart derives the other limb leads from I and II, so they say nothing new if one of those is flat.
    is_derived_from_one = min(np.abs(lead_i).sum(), np.abs(lead_ii).sum()) < _MIN_LEAD_FRACTION * np.abs(vectors).sum()
    if is_derived_from_one and not {"I", "II"} <= {analysis.lead_names[index] for index in indices}:
        return MissingReason.NO_LIMB_LEADS
    if np.abs(vectors.sum()) <= _MIN_NET_AREA_FRACTION * np.abs(vectors).sum():
        return MissingReason.INDETERMINATE_AXIS
    return float(np.degrees(np.angle(vectors.sum())))


def _get_missing_p_reason(beat: DominantBeat) -> MissingReason:
    if beat.beat_type == BeatType.VENTRICULAR:
        return MissingReason.VENTRICULAR_RHYTHM
    if beat.beat_type == BeatType.PACED:
        return MissingReason.PACED_RHYTHM
    return MissingReason.TOO_FEW_BEATS if np.isnan(beat.conduction_probability) else MissingReason.NO_STEADY_P_WAVE


def _list_scope_notes(analysis: EcgAnalysis, beat: DominantBeat) -> list[str]:
    notes = []
    excerpt = analysis.window_slices[beat.window_range]
    if len(excerpt) < len(analysis.window_slices):
        minutes = len(excerpt) * WINDOW_S // 60
        notes.append(f"The intervals describe the {minutes} minutes from {excerpt[0].start / analysis.fs:,.0f} s.")
    if beat.beat_type != BeatType.DOMINANT:
        notes.append(f"The intervals describe {beat.beat_type} beats.")
    return notes


def _measure_dominant_beat(analysis: EcgAnalysis, beat: DominantBeat) -> Intervals:
    """Return the fields that depend on the median beat."""
    if analysis.fs < MIN_DELINEATION_FS:
        return Intervals(
            median_beat=beat.samples, reasons=dict.fromkeys(MEASUREMENT_NAMES, MissingReason.LOW_SAMPLING_RATE)
        )
    rr_s = np.array([beat.rr_s])
    is_conducted = beat.conduction_probability >= MIN_CONDUCTION_PROBABILITY and beat.beat_type == BeatType.DOMINANT
    delineation = delineate_beats(beat.samples[None, beat.lead_indices], rr_s)
    boundaries_ms = select_boundaries(delineation, rr_s, np.array([is_conducted]))[0]
    durations_ms = {name: float(value) for name, value in compute_durations_ms(boundaries_ms).items()}
    if np.isnan(durations_ms["qrs_ms"]):
        return Intervals(median_beat=beat.samples, reasons=dict.fromkeys(MEASUREMENT_NAMES, MissingReason.UNCLEAR_QRS))
    axis = _compute_axis(analysis, beat, boundaries_ms[2:4])
    reasons = dict.fromkeys(("pr_ms", "p_ms"), _get_missing_p_reason(beat))
    reasons |= dict.fromkeys(("qt_ms", "qtc_ms", "qtc_bazett_ms"), MissingReason.UNCLEAR_T_WAVE)
    if isinstance(axis, MissingReason):
        reasons["axis_deg"] = axis
        axis = np.nan
    offsets_ms = {
        name: float(time_ms)
        for name, time_ms in zip(FIDUCIAL_NAMES, boundaries_ms, strict=True)
        if np.isfinite(time_ms)
    }
    fiducials = {
        name: np.rint(beat.peaks + time_ms * analysis.fs / 1000).astype(int) for name, time_ms in offsets_ms.items()
    }
    return Intervals(
        p_ms=durations_ms["p_ms"],
        pr_ms=durations_ms["pr_ms"],
        qrs_ms=durations_ms["qrs_ms"],
        qt_ms=durations_ms["qt_ms"],
        qtc_ms=durations_ms["qt_ms"] / beat.rr_s ** (1 / 3),
        qtc_bazett_ms=durations_ms["qt_ms"] / beat.rr_s**0.5,
        axis_deg=axis,
        offsets_ms=offsets_ms,
        fiducials={
            name: indices[(indices >= 0) & (indices < analysis.ecg.shape[1])] for name, indices in fiducials.items()
        },
        median_beat=beat.samples,
        reasons=dict(reasons),
        notes=tuple(_list_scope_notes(analysis, beat)),
    )


def _get_missing_beat_reason(analysis: EcgAnalysis) -> MissingReason:
    if np.isnan(analysis.heart_rate):
        return analysis.unreadable_reason
    return MissingReason.NO_DOMINANT_BEATS if analysis.windows.is_measurable.any() else MissingReason.NOISE


def compute_intervals(analysis: EcgAnalysis, beat: DominantBeat | None) -> Intervals:
    """Measure an analyzed ECG, whose `compute_dominant_beat` is `beat`."""
    rr_s = analysis.rr_s[np.isfinite(analysis.rr_s)]
    if beat:
        intervals = _measure_dominant_beat(analysis, beat)
    else:
        intervals = Intervals(reasons=dict.fromkeys(MEASUREMENT_NAMES, _get_missing_beat_reason(analysis)))
    intervals = replace(
        intervals,
        heart_rate=analysis.heart_rate,
        rr_variation=float(rr_s.std() / rr_s.mean()) if len(rr_s) > 1 else np.nan,
        r_peaks=analysis.detected.peaks[analysis.is_heartbeat],
        beat_types=analysis.beats.types[analysis.is_heartbeat].astype(str),
    )
    candidates = {"rr_variation": MissingReason.TOO_FEW_BEATS} | intervals.reasons
    reasons = {name: str(candidates[name]) for name, value in intervals.values().items() if np.isnan(value)}
    notes = [*format_missing_reasons(reasons), *intervals.notes]
    if len(rr_s) and StripKind.VENTRICULAR_FIBRILLATION in analysis.windows.kinds:
        notes.append(f"The measurements exclude the stretches of {MissingReason.VENTRICULAR_FIBRILLATION}.")
    if len(analysis.pauses_s):
        start_s, end_s = max(analysis.pauses_s, key=np.ptp)
        notes.append(
            f"The longest pause is {end_s - start_s:.1f} s, from {start_s:,.0f} s. The heart rate includes a pause "
            "only if it lies between two beats, in windows that have beats."
        )
    return replace(intervals, reasons=reasons, notes=tuple(notes))


def measure_intervals(signal: ArrayLike, fs: float, lead_names: Sequence[str] | None = None) -> Intervals:
    """Measure the PR, QRS, QT and QTc intervals and the QRS axis of one ECG.

    Each beat is typed as dominant, premature supraventricular, ventricular, paced or an artefact. A neural network,
    trained on LUDB [1]_, the QT Database [2]_ and other ECGs, locates the wave boundaries on the median of the dominant
    beats. There is a PR interval only if P waves keep a steady distance from the QRS complexes. The heart rate is the
    mean over the whole recording; the intervals of a longer recording describe its most readable 5 minutes.

    Parameters
    ----------
    signal : array-like of shape (C, T) or (T,)
        One ECG, in any unit. NaN marks missing samples.
    fs : float
        Sampling rate in Hz.
    lead_names : sequence of str, optional
        One name per lead. By default, 12 or 8 leads are in the standard order. The axis needs two limb leads.

    Returns
    -------
    intervals : Intervals
        With ``heart_rate`` in bpm, ``pr_ms``, ``qrs_ms``, ``qt_ms``, ``qtc_ms`` (Fridericia), ``qtc_bazett_ms``,
        ``axis_deg``, and ``fiducials`` as sample indices. A value that cannot be measured is NaN; ``reasons`` says
        why, by its name, and ``notes`` in sentences.

    Raises
    ------
    InputError
        If `signal` has the wrong shape, `fs` is out of range, or `lead_names` has the wrong length.

    References
    ----------
    .. [1] Kalyakulina et al. (2020), the Lobachevsky University Electrocardiography Database (LUDB).
    .. [2] Laguna et al. (1997), the QT Database.

    Examples
    --------
    >>> ecg = sample(n=1, family="simulator", cond={"labels": ["CLBBB"]}, fs=500, seed=0)[0]
    >>> intervals = measure_intervals(ecg, fs=500)
    >>> intervals.qrs_ms > 120
    True
    >>> list(intervals.fiducials)
    ['p_onset', 'p_offset', 'qrs_onset', 'qrs_offset', 't_offset']
    """
    ecg = to_single_ecg(signal)
    fs = validate_sampling_rate(fs)
    analysis = analyze_ecg(ecg, fs, validate_lead_names(lead_names, len(ecg)))
    return compute_intervals(analysis, compute_dominant_beat(analysis))
