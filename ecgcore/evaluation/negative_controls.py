"""Negative controls: corrupted copies of the real set that must fail the evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.datasets.harmonization import SignalFormat
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.generation.sample_sets import create_in_memory_set
from ecgcore.signal.perturbation_kinds import DistortionKind, Severity
from ecgcore.signal.perturbations import perturb_signals

# Bounds the time that the controls add to an evaluation.
_MAX_CONTROL_SIZE = 200


@dataclass(frozen=True)
class _NegativeControl:
    """A `kind` and `severity` of `perturb_signals`. Without a `kind`, the control repeats the first ECG."""

    name: str
    kind: DistortionKind | None
    severity: Severity = None
    min_lead_count: int = 1
    copies_training_set: bool = False

    def corrupt_signals(self, signals: FloatArray, fs: float) -> FloatArray:
        """Return the corrupted copy of ``[N, C, T]`` signals."""
        if self.kind is None:
            return np.repeat(signals[:1], len(signals), 0)
        return perturb_signals(signals, fs, self.kind, self.severity)


_CONTROLS = (
    _NegativeControl("flat", DistortionKind.GAIN, 0),
    _NegativeControl("noise", DistortionKind.NOISE_ONLY),
    _NegativeControl("reversed", DistortionKind.TIME_REVERSAL),
    _NegativeControl("shifted copies", DistortionKind.TIME_SHIFT, copies_training_set=True),
    _NegativeControl("one ECG repeated", None),
    _NegativeControl("leads shuffled", DistortionKind.LEAD_SHUFFLE, min_lead_count=2),
)


def iter_control_sets(
    real: RecordingSet, train: RecordingSet | None, signal_format: SignalFormat
) -> Iterator[tuple[RecordingSet, RecordingSet | None]]:
    """Yield each control set, with the training set to search for its copies or None.

    If `train` is None, the control that copies a training set copies `real`.
    """
    rng = np.random.default_rng(0)
    for control in _CONTROLS:
        if len(signal_format.leads) < control.min_lead_count:
            continue
        source = train if control.copies_training_set and train is not None else real
        shuffled = replace(source, items=[source.items[index] for index in rng.permutation(len(source.items))])
        signals = control.corrupt_signals(signal_format.read_first(shuffled, _MAX_CONTROL_SIZE), signal_format.fs)
        ecgs = create_in_memory_set(
            f"control: {control.name}", signals, signal_format.fs, signal_format.leads, units=signal_format.units
        )
        yield ecgs, (source if control.copies_training_set else None)
