"""The beat sequence that an ECG must contain for each intermittent rhythm, and the duration that this requires."""

import math
import re
from typing import NamedTuple

import numpy as np

from ecgcore.core.errors import InputError
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.diagnosis_terms import format_code
from ecgcore.generation.rhythm_events import RhythmEvents
from ecgcore.generation.rhythm_kinds import get_min_heart_rate

_BLOCKED_P_SYMBOL = "p"
# A beat counts only if its P wave and its QRS complex are inside the ECG.
_START_MARGIN_S = 0.3
_END_MARGIN_S = 0.1


class _Finding(NamedTuple):
    """A regular expression over `BeatType` and `_BLOCKED_P_SYMBOL`, and the mean RR intervals that it requires."""

    pattern: str
    interval_count: int


_FINDINGS = {
    "PVC": _Finding(".V.", 3),
    "PAC": _Finding(".A.", 3),
    "BIGU": _Finding("Vp*Np*V", 4),
    "TRIGU": _Finding("Vp*NNp*V", 5),
    "COUPLET": _Finding("Np*Vp*Vp*N", 4),
    "MOBITZ1": _Finding("NNpN", 4),
    "MOBITZ2": _Finding("NNpN", 4),
    "2AVB": _Finding("NpN", 2),
}
_ISOLATED_ECTOPY_CODES = frozenset({"PVC", "PAC"})


def contains_findings(events: RhythmEvents, codes: frozenset[str], duration_s: float) -> bool:
    """Return whether the `events` within `duration_s` contain the beat sequence of each of `codes` that has one."""
    patterns = [_FINDINGS[code].pattern for code in codes & _FINDINGS.keys()]
    if not patterns:
        return True
    times_s = np.concatenate([events.beat_times, events.unconducted_p_times])
    symbols = np.concatenate([events.beat_types, np.full(len(events.unconducted_p_times), _BLOCKED_P_SYMBOL)])
    is_inside = (times_s >= _START_MARGIN_S) & (times_s <= duration_s - _END_MARGIN_S)
    sequence = "".join(symbols[is_inside][times_s[is_inside].argsort()])
    return all(re.search(pattern, sequence) for pattern in patterns)


def check_duration(conditions: GenerationConditions, seq_length: int, fs: float) -> None:
    """Raise `InputError` if `seq_length` samples at `fs` cannot contain the beat sequences of `conditions`."""
    codes = sorted(conditions.statements & _FINDINGS.keys())
    if not codes:
        return
    interval_counts = [_FINDINGS[code].interval_count for code in codes]
    # Atrial and ventricular ectopic beats are never adjacent, whereas a general code shares a specific one's beats.
    interval_count = sum(interval_counts) if _ISOLATED_ECTOPY_CODES.issuperset(codes) else max(interval_counts)
    heart_rate = get_min_heart_rate(conditions)
    min_length = math.ceil((interval_count * 60 / heart_rate + _START_MARGIN_S + _END_MARGIN_S) * fs)
    if seq_length < min_length:
        raise InputError(
            f"{' with '.join(map(format_code, codes))} requires seq_length of at least {min_length} "
            f"({min_length / fs:.1f} s) at {heart_rate:g} bpm; got {seq_length}. Increase seq_length or heart_rate."
        )
