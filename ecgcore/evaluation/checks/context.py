"""The inputs of the checks of one generated set."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import cast

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.datasets.harmonization import SignalFormat
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.evaluation.checks.draws import Draws
from ecgcore.evaluation.checks.waveforms import LabeledWaveforms, read_labeled_waveforms
from ecgcore.evaluation.feature_set import FeatureSet


class Input(Enum):
    """An optional input that a check can require. The features of both sets are always available."""

    REAL_WAVEFORMS = auto()
    GENERATED_LABELS = auto()
    REQUESTED_RATES = auto()
    TRAINING_SET = auto()
    UTILITY_ENABLED = auto()
    DISCRIMINATOR_ENABLED = auto()


@dataclass(kw_only=True, eq=False)
class CheckContext:
    """What the checks of one generated set read, and the notes that they add.

    Attributes
    ----------
    real, generated : FeatureSet
    signal_format : SignalFormat
        The format in which both sets are compared.
    draws : Draws
    train : RecordingSet, optional
        The generator's training set.
    is_utility_enabled, is_discriminator_enabled : bool
    progress : callable
        The progress callback of the running check.
    notes : list of str
    """

    real: FeatureSet
    generated: FeatureSet
    signal_format: SignalFormat
    draws: Draws
    train: RecordingSet | None = None
    is_utility_enabled: bool = False
    is_discriminator_enabled: bool = False
    progress: Progress = ignore_progress
    notes: list[str] = field(default_factory=list)
    _cache: dict[object, object] = field(default_factory=dict, init=False)

    @cached_property
    def requested_rates(self) -> FloatArray:
        """The requested heart rate of each generated ECG in bpm, or NaN."""
        if self.generated.ecgs is None:
            return np.full(len(self.generated.names), np.nan)
        _, rates = self.generated.ecgs.get_labels(self.generated.names)
        return rates

    @cached_property
    def labeled_real(self) -> LabeledWaveforms | None:
        """The real ECGs that have labels, or None if there are none."""
        return read_labeled_waveforms(self.real, self.signal_format)

    @cached_property
    def labeled_generated(self) -> LabeledWaveforms | None:
        """The generated ECGs that have requested labels, or None if there are none."""
        return read_labeled_waveforms(self.generated, self.signal_format)

    def has_input(self, required_input: Input) -> bool:
        """Return whether `required_input` is available."""
        match required_input:
            case Input.REAL_WAVEFORMS:
                return self.real.ecgs is not None
            case Input.GENERATED_LABELS:
                return self.labeled_generated is not None
            case Input.REQUESTED_RATES:
                return bool(np.isfinite(self.requested_rates).any())
            case Input.TRAINING_SET:
                return self.train is not None
            case Input.UTILITY_ENABLED:
                return self.is_utility_enabled
            case Input.DISCRIMINATOR_ENABLED:
                return self.is_discriminator_enabled

    def get_or_compute[Result](self, compute: Callable[[CheckContext], Result]) -> Result:
        """Return ``compute(self)``, which is called only once, so that several checks can share the result."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return cast("Result", self._cache[compute])
