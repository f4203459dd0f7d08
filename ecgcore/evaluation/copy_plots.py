"""The figure of a generated ECG beside its nearest training ECG."""

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.numeric import compute_zscores
from ecgcore.datasets.harmonization import SignalFormat
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.evaluation.copies.beat_windows import WINDOW_OFFSETS, cut_beat_windows
from ecgcore.evaluation.copies.excerpts import cut_excerpt, find_search_format
from ecgcore.evaluation.copies.signal_matching import SEARCH_FS, filter_qrs_band
from ecgcore.evaluation.feature_set import find_independent_leads
from ecgcore.evaluation.results import SetReport
from ecgcore.plotting.signals import plot_lead_overlay
from ecgcore.plotting.style import Figure


def _read_excerpt(ecgs: RecordingSet, name: str, start_s: float, signal_format: SignalFormat) -> FloatArray:
    batch, _, _ = signal_format.fit([cut_excerpt(ecgs.get_recording(name), start_s, signal_format)])
    return np.asarray(signal_format.apply_scaling(batch)[0])


def _select_closest_beats(first: FloatArray, second: FloatArray, fs: float) -> tuple[FloatArray, FloatArray]:
    """Return the most correlated beats of two ECGs, filtered and standardized as the search does."""
    first, second = (compute_zscores(cut_beat_windows(filter_qrs_band(ecg[None], fs)).beats) for ecg in (first, second))
    correlations = np.abs(np.tensordot(first, second, ((1, 2), (1, 2))))
    first_index, second_index = np.unravel_index(correlations.argmax(), correlations.shape)
    return first[first_index], second[second_index]


def plot_suspected_copy(report: SetReport, row: int) -> Figure:
    """Overlay the ECG in `row` of ``report.copies`` on its nearest training ECG, or one beat if only beats match."""
    assert report.copies is not None and report.generated.ecgs and report.train
    match = report.copies.iloc[row]
    signal_format = find_search_format(report.generated.ecgs, report.train, report.real.ecgs)
    lead_indices = find_independent_leads(signal_format.leads)
    generated = _read_excerpt(report.generated.ecgs, match["name"], match["start_s"], signal_format)[lead_indices]
    training = _read_excerpt(report.train, match["nearest"], match["nearest_start_s"], signal_format)[lead_indices]
    lead_names = [signal_format.leads[index] for index in lead_indices]
    if np.isnan(match["shift_s"]):
        training, generated = _select_closest_beats(training, generated, signal_format.fs)
        beats = {"Training beat": training, "Generated beat": generated}
        return plot_lead_overlay(WINDOW_OFFSETS / SEARCH_FS, beats, lead_names)

    shown = slice(1, None, 3) if len(lead_names) > 1 else slice(None)  # II, V3 and V6 of the 12 leads.
    times_s = np.arange(generated.shape[1]) / signal_format.fs
    training_times_s = match["stretch"] * times_s + match["shift_s"]
    aligned = np.array([np.interp(times_s, training_times_s, lead, np.nan, np.nan) for lead in training[shown]])
    return plot_lead_overlay(
        times_s, {"Training": aligned, "Generated": generated[shown]}, lead_names[shown], per_row=1
    )
