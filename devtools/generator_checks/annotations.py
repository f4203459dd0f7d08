"""The agreement of generated ECGs' annotations with the R-peak detector and the beat table."""

from collections.abc import Iterable

import pandas as pd

from devtools.generator_checks.rhythms import CRITERIA
from ecgcore import sample_recordings
from ecgcore.core.recording import Recording
from ecgcore.generation.annotations import BOUNDARY_COLUMNS
from ecgcore.signal.analysis import analyze_ecg
from ecgcore.signal.beat_table import build_beat_table
from ecgcore.signal.beat_types import BeatType

_MATCH_TOLERANCE_S = 0.15  # ANSI/AAMI EC57.
# A beat that is closer to an end of the ECG is truncated.
_EDGE_MARGIN_S = 0.15
# The annotation symbols and the beat table's types of each group.
_BEAT_GROUPS = {
    "supraventricular": (["N", "A", "S", "j"], [BeatType.DOMINANT, BeatType.PREMATURE_SUPRAVENTRICULAR]),
    "ventricular": (["V"], [BeatType.VENTRICULAR]),
    "paced": (["/"], [BeatType.PACED]),
}


def match_beats(recording: Recording) -> pd.DataFrame:
    """Pair the annotations with the beat table, whose columns get the prefix ``measured_``. Unpaired beats have NaN."""
    measured = build_beat_table(analyze_ecg(recording.signal, recording.fs, recording.lead_names)).add_prefix(
        "measured_"
    )
    pairs = pd.merge_asof(
        recording.annotations,
        measured,
        left_on="time_s",
        right_on="measured_time_s",
        direction="nearest",
        tolerance=_MATCH_TOLERANCE_S,
    )
    beats = pd.concat([pairs, measured[~measured["measured_time_s"].isin(pairs["measured_time_s"])]], ignore_index=True)
    duration_s = recording.signal.shape[1] / recording.fs
    return beats[beats["time_s"].fillna(beats["measured_time_s"]).between(_EDGE_MARGIN_S, duration_s - _EDGE_MARGIN_S)]


def compute_median_error_ms(beats: pd.DataFrame, column: str) -> float:
    """Return the median absolute difference between the annotated and the measured `column` of `match_beats`."""
    return float(1000 * (beats[column] - beats[f"measured_{column}"]).abs().dropna().median())


def measure_annotations(
    ecg_count: int = 10, seed: int = 1805, fs: float = 500, codes: Iterable[str] = tuple(CRITERIA)
) -> dict[str, float | str]:
    """Compare the annotations of `ecg_count` ECGs of each rhythm, with the corpus's noise, with the measured beats."""
    labels = [[code] for code in codes for _ in range(ecg_count)]
    recordings = sample_recordings(n=len(labels), cond={"labels": labels}, fs=fs, seed=seed)
    tables = [match_beats(item).assign(code=code) for item, (code,) in zip(recordings, labels, strict=True)]
    beats = pd.concat(tables, ignore_index=True)
    rows: dict[str, float | str] = {
        "Detections that are annotated": float(beats.loc[beats["measured_time_s"].notna(), "time_s"].notna().mean())
    }
    for name, (symbols, types) in _BEAT_GROUPS.items():
        group = beats[beats["type"].isin(symbols)]
        rows[f"Annotated {name} beats that are detected"] = float(group["measured_time_s"].notna().mean())
        # The beat table types a beat by comparison with the others, so it calls those of a sustained VT dominant.
        measured_types = group.loc[group["code"] != "VT", "measured_type"]
        rows[f"Annotated {name} beats that are typed so, except in VT"] = float(measured_types.isin(types).mean())
        for column in ("time_s", *BOUNDARY_COLUMNS):
            if group[[column, f"measured_{column}"]].notna().all(axis=1).any():
                rows[f"Median error of {column}, {name} beats (ms)"] = compute_median_error_ms(group, column)
    return rows
