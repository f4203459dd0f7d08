"""The diagnostic criteria of morphological patterns, which apply to a template and to a median beat alike.

The ST and Q-wave thresholds follow the Fourth Universal Definition of Myocardial Infarction, except that the ST level
is that of `compute_amplitudes`, 60 ms after the J point.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.leads import CHEST_LEADS, STANDARD_LEADS
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.signal.boundaries import compute_durations_ms
from ecgcore.signal.median_beat import BEAT_TIME_MS

NORMAL_SINUS = "NORM"
"""The key of the pattern that the superclass NORM and a sinus rhythm request together."""
CONTROL_NAMES = ("pr_ms", "qrs_ms", "qtc_ms", "axis_deg")
_NORMAL_SINUS_CODES = frozenset({"SINUS", "SR"})
_CONTIGUOUS_LEAD_PAIRS = (("I", "aVL"), ("II", "aVF"), ("III", "aVF"), *pairwise(CHEST_LEADS[1:]))

# Where the waves are measured, and then the thresholds. Those without a clinical definition are empirical.
_REFERENCE_RANGE_MS = (-20, -4)
_ST_DELAY_MS = 60
_ST_SEGMENT_FRACTION = 1 / 3
_Q_DURATION_MS = 30
_TERMINAL_RANGE_MS = (-50, -10)
_DELTA_DURATION_MS = 35

_MIN_P_MV = 0.03
_MIN_MEASURABLE_P_MV = 0.05
_MIN_T_MV = 0.05
_MIN_DISTINCT_T_MV = 0.15
_MIN_Q_MV = 0.1
_MAX_EMBRYONIC_R_MV = 0.1
_MIN_TERMINAL_R_MV = 0.1
_MIN_TERMINAL_S_MV = 0.03
_MIN_SOKOLOW_LYON_MV = 3.5
_MIN_CORNELL_MV = 2.8
_MIN_AVL_R_MV = 1.1
_MIN_ST_DEPRESSION_MV = 0.05
_MIN_T_INVERSION_MV = 0.1
_MIN_ST_ELEVATION_MV = 0.1
_MIN_V2_V3_ST_ELEVATION_MV = 0.2
_MIN_DELTA_MV = 0.15
_MAX_DELTA_SLOPE_RATIO = 0.5
# The noise of an ECG changes a sum of QRS voltages by about this many times as much as it changes a small wave.
_VOLTAGE_ERROR_RATIO = 5


@dataclass(frozen=True, eq=False)
class MeasuredBeat:
    """A delineated beat. Amplitudes are in mV, relative to the level before the QRS onset.

    Attributes
    ----------
    samples : ndarray of shape (12, len(BEAT_TIME_MS))
        The standard leads.
    boundaries_ms : ndarray of shape (5,)
        The `FIDUCIAL_NAMES`, with NaN for a missing wave.
    rr_s : float
        The mean RR interval.
    """

    samples: FloatArray
    boundaries_ms: FloatArray
    rr_s: float

    @property
    def qrs_onset_ms(self) -> float:
        """The start of the QRS complex."""
        return float(self.boundaries_ms[2])

    @property
    def j_point_ms(self) -> float:
        """The end of the QRS complex."""
        return float(self.boundaries_ms[3])

    @cached_property
    def _centered_samples(self) -> FloatArray:
        start, stop = np.searchsorted(BEAT_TIME_MS, np.add(self.qrs_onset_ms, _REFERENCE_RANGE_MS))
        return np.asarray(self.samples - self.samples[:, start:stop].mean(1, keepdims=True))

    @cached_property
    def controls(self) -> FloatArray:
        """The values of `CONTROL_NAMES`, as `measure_intervals` defines them."""
        durations_ms = compute_durations_ms(self.boundaries_ms)
        qtc_ms = durations_ms["qt_ms"] / np.cbrt(self.rr_s)
        start, stop = np.searchsorted(BEAT_TIME_MS, self.boundaries_ms[2:4])
        areas = (self.samples[:2, start:stop] - self.samples[:2, start - 1 : start]).sum(1)
        axis_deg = np.angle(to_frontal_vectors(areas), deg=True)
        return np.array([durations_ms["pr_ms"], durations_ms["qrs_ms"], qtc_ms, axis_deg])

    @property
    def has_p_wave(self) -> bool:
        """Whether there is a P wave that is large enough to measure in a noisy ECG."""
        return bool(np.ptp(self.get_segment("II", *self.boundaries_ms[:2])) >= _MIN_MEASURABLE_P_MV)

    def compute_errors(self, targets: FloatArray) -> FloatArray:
        """Return `targets` minus `controls`, with the axis error from -180 to 180 degrees."""
        errors = targets - self.controls
        errors[-1] = (errors[-1] + 180) % 360 - 180
        return np.asarray(errors)

    def get_segment(self, lead: str, start_ms: float, stop_ms: float) -> FloatArray:
        """Return `lead` at each ms from `start_ms` to `stop_ms`; a single NaN if there is no such range."""
        if not start_ms <= stop_ms:
            return np.array([np.nan])
        samples = self._centered_samples[STANDARD_LEADS.index(lead)]
        return np.asarray(np.interp(np.arange(start_ms, stop_ms + 1), BEAT_TIME_MS, samples))

    def get_qrs(self, lead: str) -> FloatArray:
        """Return the QRS complex at each ms."""
        return self.get_segment(lead, self.qrs_onset_ms, self.j_point_ms)

    def measure_st(self, lead: str) -> float:
        """Return the ST level."""
        time_ms = self.j_point_ms + _ST_DELAY_MS
        return float(self.get_segment(lead, time_ms, time_ms)[0])

    def measure_p(self, lead: str) -> float:
        """Return the signed amplitude of the P wave."""
        return _find_extremum(self.get_segment(lead, *self.boundaries_ms[:2]))

    def measure_t(self, lead: str) -> float:
        """Return the signed amplitude of the T wave."""
        t_offset_ms = self.boundaries_ms[4]
        start_ms = self.j_point_ms + _ST_SEGMENT_FRACTION * (t_offset_ms - self.j_point_ms)
        return _find_extremum(self.get_segment(lead, start_ms, t_offset_ms))


def to_frontal_vectors(leads: FloatArray) -> np.ndarray:
    """Return the frontal vectors as complex numbers, from rows that start with leads I and II."""
    return np.asarray(leads[0] + 1j * (2 * leads[1] - leads[0]) / np.sqrt(3))


def _find_extremum(wave: FloatArray) -> float:
    return float(wave[np.abs(wave).argmax()])


def _compute_normal_margin(beat: MeasuredBeat) -> float:
    t_margins = [beat.measure_t(lead) - _MIN_T_MV for lead in ("I", "II", "V4", "V5", "V6")]
    return float(np.min([beat.measure_p("II") - _MIN_P_MV, *t_margins]))


def _compute_lbbb_margin(beat: MeasuredBeat) -> float:
    margins = [-beat.get_qrs("V1").mean()]
    for lead in ("I", "V6"):
        qrs = beat.get_qrs(lead)
        margins += [qrs.max() + qrs.min(), _MIN_Q_MV + qrs[:_Q_DURATION_MS].min()]
    return float(np.min(margins))


def _compute_rbbb_margin(beat: MeasuredBeat) -> float:
    start_ms, stop_ms = np.add(beat.j_point_ms, _TERMINAL_RANGE_MS)
    v1_mv, i_mv, v6_mv = (beat.get_segment(lead, start_ms, stop_ms).mean() for lead in ("V1", "I", "V6"))
    return float(np.min([v1_mv - _MIN_TERMINAL_R_MV, -i_mv - _MIN_TERMINAL_S_MV, -v6_mv - _MIN_TERMINAL_S_MV]))


def _compute_lvh_margin(beat: MeasuredBeat) -> float:
    sokolow_lyon_mv = max(beat.get_qrs("V5").max(), beat.get_qrs("V6").max()) - beat.get_qrs("V1").min()
    avl_mv = beat.get_qrs("aVL").max()
    cornell_mv = avl_mv - beat.get_qrs("V3").min()
    margins = [sokolow_lyon_mv - _MIN_SOKOLOW_LYON_MV, cornell_mv - _MIN_CORNELL_MV, avl_mv - _MIN_AVL_R_MV]
    return float(np.max(margins) / _VOLTAGE_ERROR_RATIO)


def _compute_q_margin(qrs: FloatArray) -> float:
    """Return the margin of a Q wave that is `_MIN_Q_MV` deep, with no R wave in its first `_Q_DURATION_MS`."""
    initial = qrs[:_Q_DURATION_MS]
    r_indices = np.flatnonzero(qrs >= _MIN_T_MV)
    r_start = r_indices[0] if len(r_indices) else len(qrs)
    return float(np.min([-qrs[:r_start].min(initial=0) - _MIN_Q_MV, _MIN_T_MV - initial.max(), -initial[-1]]))


def _compute_inferior_q_margin(beat: MeasuredBeat) -> float:
    ii_mv, iii_mv, avf_mv = (_compute_q_margin(beat.get_qrs(lead)) for lead in ("II", "III", "aVF"))
    return min(avf_mv, max(ii_mv, iii_mv))


def _compute_anteroseptal_margin(beat: MeasuredBeat) -> float:
    complexes = [beat.get_qrs(lead) for lead in ("V1", "V2", "V3")]
    v1_mv, v2_mv, v3_mv = (
        max(_compute_q_margin(qrs), _MAX_EMBRYONIC_R_MV - float(qrs[: qrs.argmin() + 1].max())) for qrs in complexes
    )
    return min(v2_mv, max(v1_mv, v3_mv))


def _compute_ischemia_margin(beat: MeasuredBeat) -> float:
    margins = {
        lead: np.fmax(-beat.measure_st(lead) - _MIN_ST_DEPRESSION_MV, -beat.measure_t(lead) - _MIN_T_INVERSION_MV)
        for lead in STANDARD_LEADS
    }
    return float(max(min(margins[first], margins[second]) for first, second in _CONTIGUOUS_LEAD_PAIRS))


def _compute_distinct_t_margin(beat: MeasuredBeat) -> float:
    return float(np.abs([beat.measure_t("II"), beat.measure_t("V5")]).max() - _MIN_DISTINCT_T_MV)


def _compute_delta_margin(beat: MeasuredBeat) -> float:
    """Return the second highest margin among the leads, so that two of them have a delta wave."""
    margins = []
    for lead in STANDARD_LEADS:
        qrs = beat.get_qrs(lead)
        upstroke = qrs[: max(int(qrs.argmax()), _DELTA_DURATION_MS) + 1]
        delta_mv = upstroke[: _DELTA_DURATION_MS + 1][-1]
        max_delta_mv = _MAX_DELTA_SLOPE_RATIO * _DELTA_DURATION_MS * np.diff(upstroke).max(initial=0)
        margins.append(min(delta_mv - _MIN_DELTA_MV, max_delta_mv - delta_mv))
    return float(np.sort(margins)[-2])


def _build_st_margin(elevated: tuple[str, ...], depressed: tuple[str, ...]) -> Callable[[MeasuredBeat], float]:
    def compute_margin(beat: MeasuredBeat) -> float:
        margins = [-beat.measure_st(lead) - _MIN_ST_DEPRESSION_MV for lead in depressed]
        for lead in elevated:
            threshold_mv = _MIN_V2_V3_ST_ELEVATION_MV if lead in ("V2", "V3") else _MIN_ST_ELEVATION_MV
            margins.append(beat.measure_st(lead) - threshold_mv)
        return float(np.min(margins))

    return compute_margin


def _compute_unbounded_margin(beat: MeasuredBeat) -> float:
    return np.inf


class Criterion(NamedTuple):
    """What a pattern must show.

    Attributes
    ----------
    description : str
    limits : dict of str to tuple of float
        The inclusive range of each of `CONTROL_NAMES` that has one.
    compute_margin : callable
        Returns the mV by which the waves of a beat meet the rest of the criterion; negative or NaN if they do not.
    """

    description: str
    limits: Mapping[str, tuple[float, float]]
    compute_margin: Callable[[MeasuredBeat], float] = _compute_unbounded_margin

    def is_met(self, beat: MeasuredBeat) -> bool:
        """Return whether `beat` meets the criterion."""
        values = dict(zip(CONTROL_NAMES, beat.controls, strict=True))
        is_within_limits = all(low <= values[name] <= high for name, (low, high) in self.limits.items())
        return is_within_limits and self.compute_margin(beat) >= 0


_WIDE_QRS = {"qrs_ms": (120, np.inf)}
_PROLONGED_PR = Criterion("PR over 200 ms", {"pr_ms": (200, np.inf)})
CRITERIA = {
    NORMAL_SINUS: Criterion(
        "PR 120 to 200 ms, QRS up to 110 ms, QTc 350 to 460 ms, axis -30° to 90°, an upright P wave in II, and upright "
        "T waves in I, II and V4 to V6",
        {"pr_ms": (120, 200), "qrs_ms": (-np.inf, 110), "qtc_ms": (350, 460), "axis_deg": (-30, 90)},
        _compute_normal_margin,
    ),
    "CLBBB": Criterion(
        "QRS of at least 120 ms, negative in V1, with a dominant R wave and no Q wave in I and V6",
        _WIDE_QRS,
        _compute_lbbb_margin,
    ),
    "CRBBB": Criterion(
        "QRS of at least 120 ms, with a terminal R wave in V1 and a terminal S wave in I and V6",
        _WIDE_QRS,
        _compute_rbbb_margin,
    ),
    "1AVB": _PROLONGED_PR,
    "LPR": _PROLONGED_PR,
    "LVH": Criterion(
        "S in V1 plus R in V5 or V6 of at least 3.5 mV, R in aVL plus S in V3 of at least 2.8 mV, or R in aVL of at "
        "least 1.1 mV",
        {},
        _compute_lvh_margin,
    ),
    "IMI": Criterion("Q waves of at least 30 ms and 0.1 mV in aVF, and in II or III", {}, _compute_inferior_q_margin),
    "ASMI": Criterion(
        "A Q wave of at least 30 ms and 0.1 mV, or an initial R wave of at most 0.1 mV, in V2, and in V1 or V3",
        {},
        _compute_anteroseptal_margin,
    ),
    "ISC_": Criterion(
        "ST depression of at least 0.05 mV, or T inversion of at least 0.1 mV, in two contiguous leads",
        {},
        _compute_ischemia_margin,
    ),
    "WPW": Criterion(
        "PR under 120 ms, QRS of at least 110 ms, and in two leads a delta wave: 0.15 mV or more in the first 35 ms, "
        "at no more than half of the R wave's steepest slope",
        {"pr_ms": (-np.inf, 120), "qrs_ms": (110, np.inf)},
        _compute_delta_margin,
    ),
    "LNGQT": Criterion(
        "QTc of at least 460 ms, with a T wave of at least 0.15 mV in II or V5",
        {"qtc_ms": (460, np.inf)},
        _compute_distinct_t_margin,
    ),
    "STE_ANT": Criterion(
        "ST elevation of at least 0.2 mV in V2 and V3 and 0.1 mV in V4, and depression of 0.05 mV in III and aVF",
        {},
        _build_st_margin(("V2", "V3", "V4"), ("III", "aVF")),
    ),
    "STE_INF": Criterion(
        "ST elevation of at least 0.1 mV in II, III and aVF, and depression of 0.05 mV in aVL",
        {},
        _build_st_margin(("II", "III", "aVF"), ("aVL",)),
    ),
    "STE_LAT": Criterion(
        "ST elevation of at least 0.1 mV in I, aVL, V5 and V6, and depression of 0.05 mV in III",
        {},
        _build_st_margin(("I", "aVL", "V5", "V6"), ("III",)),
    ),
}
"""The criterion of each pattern, by its code."""


def list_pattern_codes(conditions: GenerationConditions) -> list[str]:
    """Return the keys of `CRITERIA` that `conditions` request."""
    codes = sorted(conditions.statements & CRITERIA.keys())
    is_normal_sinus = conditions.classes == frozenset({NORMAL_SINUS}) and bool(
        conditions.statements & _NORMAL_SINUS_CODES
    )
    return [NORMAL_SINUS] if is_normal_sinus and not codes else codes


def requires_p_wave(conditions: GenerationConditions) -> bool:
    """Return whether `conditions` set or limit the PR interval."""
    has_pr_limits = any("pr_ms" in CRITERIA[code].limits for code in list_pattern_codes(conditions))
    return has_pr_limits or bool(np.isfinite(conditions.pr_ms))
