"""The rhythm parameters that the flow generates, constrained by an ECG's conditions. The constants are empirical."""

import numpy as np

from ecgcore.generation.conditions import AtrialRhythm, GenerationConditions
from ecgcore.generation.contradictions import (
    COUPLING_MARGIN_MS,
    MAX_PREMATURE_COUPLING_RATIO,
    RHYTHM_STATEMENTS,
    VENTRICULAR_ECTOPY_CODES,
)
from ecgcore.generation.flow.decomposition import Dynamics
from ecgcore.generation.rhythm import Rhythm

_MIN_REQUESTED_ECTOPIC_FRACTION = 0.1
# Below the fraction at which ectopic beats form trigeminy, which has its own code.
_MAX_REQUESTED_ECTOPIC_FRACTION = 0.25
_MAX_ECTOPIC_FRACTION = 0.5
_MIN_COUPLING_RATIO = 0.5
_MAX_REQUESTED_COUPLING_RATIO = 0.72
_TYPICAL_LONG_QTC_MS = 500
_MAX_LOG_RR_STD = 0.35
_MAX_SINUS_LOG_RR_STD = 0.07
# With requested ectopic beats or sinus arrhythmia, random variation would obscure the requested one.
_MAX_BACKGROUND_LOG_RR_STD = 0.025
_MIN_AF_LOG_RR_STD = 0.17
# Half the range of the RR interval in sinus arrhythmia, whose usual definition is a range above 120 ms.
_RESPIRATORY_AMPLITUDE_S = 0.11
# The sample autocorrelation of the few intervals in a training ECG underestimates the true one.
_AUTOCORRELATION_BIAS = 0.12
_MIN_AUTOCORRELATION = -0.8
_MAX_AUTOCORRELATION = 0.92
_AF_AUTOCORRELATION_RANGE = (-0.3, 0.2)


def _constrain_ectopic_fraction(fraction: float, code: str, codes: frozenset[str]) -> float:
    """Return the fraction of the ectopic beats that `code` names. A requested rhythm has no unrequested ones."""
    if code in codes:
        return min(max(fraction, _MIN_REQUESTED_ECTOPIC_FRACTION), _MAX_REQUESTED_ECTOPIC_FRACTION)
    if codes & RHYTHM_STATEMENTS:
        return 0
    return min(max(fraction, 0), _MAX_ECTOPIC_FRACTION)


def _constrain_log_rr_std(codes: frozenset[str], dynamics: Dynamics) -> float:
    log_rr_std = min(float(np.exp(dynamics.log_log_rr_std)), _MAX_LOG_RR_STD)
    if "AFIB" in codes:
        return max(log_rr_std, _MIN_AF_LOG_RR_STD)
    if codes & {"SARRH", "PVC", "PAC"}:
        return min(log_rr_std, _MAX_BACKGROUND_LOG_RR_STD)
    if codes & RHYTHM_STATEMENTS:
        return min(log_rr_std, _MAX_SINUS_LOG_RR_STD)
    return log_rr_std


def _compute_min_coupling_ratio(conditions: GenerationConditions, rr_s: float) -> float:
    """Return the coupling ratio at which a requested ventricular beat follows a requested QT interval, or else 0."""
    default_qtc_ms = _TYPICAL_LONG_QTC_MS if "LNGQT" in conditions.statements else np.nan
    qtc_ms = np.nan_to_num(conditions.qtc_ms, nan=default_qtc_ms)
    if np.isnan(qtc_ms) or conditions.statements.isdisjoint(VENTRICULAR_ECTOPY_CODES):
        return 0
    coupling_s = (qtc_ms * np.cbrt(rr_s) + COUPLING_MARGIN_MS) / 1000
    return float(min(coupling_s / rr_s, MAX_PREMATURE_COUPLING_RATIO))


def constrain_heart_rate(conditions: GenerationConditions, dynamics: Dynamics) -> float:
    """Return the heart rate of `conditions` in bpm, or that of `dynamics` if it is unspecified."""
    if not np.isnan(conditions.heart_rate):
        return conditions.heart_rate
    return float(np.clip(60 / np.exp(dynamics.log_rr), *conditions.heart_rate_range))


def build_rhythm(conditions: GenerationConditions, dynamics: Dynamics) -> Rhythm:
    """Return the rhythm of `dynamics`, constrained to satisfy `conditions`."""
    codes = conditions.statements
    heart_rate = constrain_heart_rate(conditions, dynamics)
    is_af = conditions.atrial_rhythm == AtrialRhythm.FIBRILLATION
    autocorrelation_range = _AF_AUTOCORRELATION_RANGE if is_af else (_MIN_AUTOCORRELATION, _MAX_AUTOCORRELATION)
    max_coupling_ratio = _MAX_REQUESTED_COUPLING_RATIO if codes & {"PVC", "PAC"} else 1
    coupling_ratio = float(np.clip(dynamics.coupling_ratio, _MIN_COUPLING_RATIO, max_coupling_ratio))
    min_coupling_ratio = _compute_min_coupling_ratio(conditions, 60 / heart_rate)
    return Rhythm(
        heart_rate=heart_rate,
        atrial_rhythm=conditions.atrial_rhythm,
        log_rr_std=_constrain_log_rr_std(codes, dynamics),
        rr_autocorrelation=float(np.clip(dynamics.rr_autocorrelation + _AUTOCORRELATION_BIAS, *autocorrelation_range)),
        pvc_fraction=_constrain_ectopic_fraction(dynamics.pvc_fraction, "PVC", codes),
        pac_fraction=0 if is_af else _constrain_ectopic_fraction(dynamics.pac_fraction, "PAC", codes),
        coupling_ratio=max(coupling_ratio, min_coupling_ratio),
        min_coupling_ratio=min_coupling_ratio,
        respiratory_depth=_RESPIRATORY_AMPLITUDE_S * heart_rate / 60 if "SARRH" in codes else 0,
    )
