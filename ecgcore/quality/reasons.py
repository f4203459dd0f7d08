"""The sentences that say what is wrong with a recording, or with one of its windows."""

from enum import StrEnum

import numpy as np

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.errors import format_item_list
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.numeric import find_true_runs
from ecgcore.quality.window_indices import DISCONNECTED_FLAT_FRACTION, QualityIndices
from ecgcore.signal.clipping import MAX_CLIPPED_FRACTION
from ecgcore.signal.pauses import MIN_PAUSE_S
from ecgcore.signal.strips import MAX_HEART_RATE, StripKind

# These thresholds select the reasons, and do not affect the score. All are empirical.
_MAX_GAP_FRACTION = 0.02
_MAX_RELATIVE_WANDER = 1
_MAX_MAINS_FRACTION = 0.05
_MAX_MUSCLE_FRACTION = 0.06
_MIN_SNR_DB = 3
_MAX_LISTED_RANGE_COUNT = 5


class QualityReason(StrEnum):
    """A quality defect. The value is the start of its sentence in `QualityAssessment.reasons`."""

    NO_BEATS = "No heartbeat can be found"
    VENTRICULAR_FIBRILLATION = "Possible ventricular flutter or fibrillation"
    TOO_FAST = f"Faster than the supported {MAX_HEART_RATE} bpm, as in a small animal or at a wrong sampling rate"
    ARTIFICIAL = "A periodic signal that is not an ECG, such as a test or calibration waveform"
    PAUSE = f"No heartbeat for {MIN_PAUSE_S} s or more in a quiet signal, as in a pause or asystole"
    FLAT_LEAD = "Flat lead, as when an electrode is off"
    GAP = "A gap with no signal"
    CLIPPING = "Clipping at the recorder's limit"
    BASELINE_WANDER = "Baseline wander"
    MAINS = "Mains interference"
    MUSCLE_NOISE = "Muscle noise"
    MOTION_NOISE = "Noise from movement or poor contact"
    LOW_SCORE = "The heartbeats do not stand clear of the noise"


_REASONS_BY_KIND = {
    StripKind.VENTRICULAR_FIBRILLATION: QualityReason.VENTRICULAR_FIBRILLATION,
    StripKind.TOO_FAST: QualityReason.TOO_FAST,
    StripKind.ARTIFICIAL: QualityReason.ARTIFICIAL,
}
_SWAPPED_LIMB_ELECTRODES = {"LA-RA": "arm", "LA-LL": "left arm and left leg", "RA-LL": "right arm and left leg"}


def _find_lead_defects(mean_indices: QualityIndices) -> dict[QualityReason, BoolArray]:
    """Return the mask of affected leads for each defect. A specific cause excludes the more general ones."""
    is_disconnected = mean_indices["dead_share"] > DISCONNECTED_FLAT_FRACTION
    has_mains = mean_indices["powerline_interference"] > _MAX_MAINS_FRACTION
    has_muscle_noise = (mean_indices["muscle_share"] > _MAX_MUSCLE_FRACTION) & ~has_mains
    return {
        QualityReason.FLAT_LEAD: is_disconnected,
        QualityReason.GAP: (mean_indices["dead_share"] > _MAX_GAP_FRACTION) & ~is_disconnected,
        QualityReason.CLIPPING: (mean_indices["clipped_share"] > MAX_CLIPPED_FRACTION) & ~is_disconnected,
        QualityReason.BASELINE_WANDER: mean_indices["relative_wander"] > _MAX_RELATIVE_WANDER,
        QualityReason.MAINS: has_mains,
        QualityReason.MUSCLE_NOISE: has_muscle_noise,
        QualityReason.MOTION_NOISE: (mean_indices["snr"] < _MIN_SNR_DB) & ~has_muscle_noise & ~has_mains,
    }


def _format_lead_defect(reason: QualityReason, is_affected: BoolArray, lead_names: tuple[str, ...]) -> str:
    if len(lead_names) == 1:
        return f"{reason}."
    if is_affected.all():
        return f"{reason}: every lead."
    return f"{reason}: {format_item_list(np.array(lead_names)[is_affected], len(STANDARD_LEADS))}."


def merge_windows(window_bounds_s: FloatArray, is_selected: BoolArray) -> FloatArray:
    """Return the start and end in seconds of each run of selected windows."""
    starts, stops = find_true_runs(is_selected).T
    return np.column_stack([window_bounds_s[starts, 0], window_bounds_s[stops - 1, 1]])


def format_time_ranges(ranges_s: FloatArray) -> str:
    """Format the first few rows of start and end times, as in ``10–30 s, 50–60 s``."""
    return format_item_list([f"{start:,.0f}–{stop:,.0f} s" for start, stop in ranges_s], _MAX_LISTED_RANGE_COUNT)


def format_reversal(reversal: str) -> str:
    """Return the sentence for a value of `QualityAssessment.electrode_reversal`."""
    electrodes = _SWAPPED_LIMB_ELECTRODES.get(reversal) or reversal.replace("-", " and ")
    return f"The {electrodes} electrodes are likely swapped ({reversal} reversal)."


def list_signal_reasons(
    kinds: IntArray,
    window_bounds_s: FloatArray,
    mean_indices: QualityIndices,
    lead_names: tuple[str, ...],
    has_beats: bool,
) -> list[str]:
    """Return the defects of consecutive windows, given each one's `StripKind` and their leads' mean indices."""
    reasons = []
    for kind, reason in _REASONS_BY_KIND.items():
        if (kinds == kind).all():
            reasons.append(f"{reason}.")
        elif kind in kinds:
            reasons.append(f"{reason}: {format_time_ranges(merge_windows(window_bounds_s, kinds == kind))}.")
    defects = _find_lead_defects(mean_indices)
    if np.isin(kinds, list(_REASONS_BY_KIND)).all():
        # The other indices presuppose heartbeats, and would blame the recording for what it shows.
        defects = {QualityReason.FLAT_LEAD: defects[QualityReason.FLAT_LEAD]}
    elif not has_beats:
        reasons.append(f"{QualityReason.NO_BEATS}.")
    return reasons + [
        _format_lead_defect(reason, is_affected, lead_names)
        for reason, is_affected in defects.items()
        if is_affected.any()
    ]
