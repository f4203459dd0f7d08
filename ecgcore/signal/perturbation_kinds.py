"""The kinds of perturbation, and the severities that each accepts."""

from dataclasses import dataclass
from enum import StrEnum
from numbers import Real

from ecgcore.core.errors import InputError, check_choice, check_range
from ecgcore.core.leads import normalize_lead_name
from ecgcore.core.validation import SAMPLING_RATE_RANGE_HZ
from ecgcore.signal.artifacts import ArtifactKind
from ecgcore.signal.electrode_swaps import REVERSALS

type Severity = float | str | None


class DistortionKind(StrEnum):
    """A perturbation other than additive noise. The value is its `kind` in `perturb_signals`."""

    ELECTRODE_REVERSAL = "electrode_reversal"
    FLAT_LEAD = "flat_lead"
    GAIN = "gain"
    CLIPPING = "clipping"
    SAMPLING_RATE = "sampling_rate"
    LOW_PASS = "low_pass"
    NOISE_ONLY = "noise_only"
    TIME_REVERSAL = "time_reversal"
    TIME_SHIFT = "time_shift"
    LEAD_SHUFFLE = "lead_shuffle"


ARTIFACT_LABELS = {
    ArtifactKind.MUSCLE_NOISE: "Muscle noise",
    ArtifactKind.BASELINE_WANDER: "Baseline wander",
    ArtifactKind.ELECTRODE_MOVEMENT: "Electrode motion",
    ArtifactKind.MAINS: "Mains at 50 Hz",
    ArtifactKind.MAINS_60: "Mains at 60 Hz",
    ArtifactKind.WHITE_NOISE: "White noise",
}
_LABEL_TEMPLATES: dict[str, str] = {
    **{kind: label + ", SNR {:g} dB" for kind, label in ARTIFACT_LABELS.items()},
    DistortionKind.ELECTRODE_REVERSAL: "Reversal {}",
    DistortionKind.FLAT_LEAD: "Flat lead {}",
    DistortionKind.GAIN: "Gain × {:g}",
    DistortionKind.CLIPPING: "Clipping at {:g} × peak",
    DistortionKind.SAMPLING_RATE: "Sampling at {:g} Hz",
    DistortionKind.LOW_PASS: "Low-pass at {:g} Hz",
    DistortionKind.NOISE_ONLY: "Noise only",
    DistortionKind.TIME_REVERSAL: "Time reversal",
    DistortionKind.TIME_SHIFT: "Time shift",
    DistortionKind.LEAD_SHUFFLE: "Lead shuffle",
}
# The meaning and the limits of each numeric severity. The limits only exclude values that are certainly mistakes.
_SEVERITY_RANGES: dict[str, tuple[str, float, float]] = {
    **dict.fromkeys(ArtifactKind, ("SNR in dB", -100, 100)),
    DistortionKind.GAIN: ("factor", -1_000_000, 1_000_000),
    DistortionKind.CLIPPING: ("fraction of the peak amplitude", 0, 1),
    DistortionKind.SAMPLING_RATE: ("Hz", *SAMPLING_RATE_RANGE_HZ),
    DistortionKind.LOW_PASS: ("Hz", 1, SAMPLING_RATE_RANGE_HZ[1]),
}


def _validate_severity(kind: str, severity: Severity) -> Severity:
    if kind in _SEVERITY_RANGES:
        meaning, low, high = _SEVERITY_RANGES[kind]
        if not isinstance(severity, Real):
            raise InputError(f"severity of {kind} ({meaning}) must be a number; got {severity!r}.")
        check_range(f"severity of {kind} ({meaning})", float(severity), low, high)
        return float(severity)
    if kind == DistortionKind.ELECTRODE_REVERSAL:
        pair = "-".join(str(severity).upper().split("-")[::-1])
        reversal = pair if pair in REVERSALS else str(severity).upper()
        check_choice(f"severity of {kind}", reversal, REVERSALS)
        return reversal
    if kind == DistortionKind.FLAT_LEAD:
        if not isinstance(severity, str):
            raise InputError(f"severity of {kind} must be a lead name, such as 'V1'; got {severity!r}.")
        return normalize_lead_name(severity)
    if severity is not None:
        raise InputError(f"severity of {kind} must be None; got {severity!r}.")
    return None


@dataclass(frozen=True)
class Perturbation:
    """A `kind` and a `severity` of `perturb_signals`, validated and normalized."""

    kind: str
    severity: Severity

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, _LABEL_TEMPLATES)
        object.__setattr__(self, "kind", str(self.kind))
        object.__setattr__(self, "severity", _validate_severity(self.kind, self.severity))

    @property
    def label(self) -> str:
        """The name in tables and figures."""
        return _LABEL_TEMPLATES[self.kind].format(self.severity)

    @property
    def severity_text(self) -> str:
        """The severity as `parse_perturbation` reads it."""
        return "" if self.severity is None else str(self.severity)


def parse_perturbation(kind: str, severity_text: str) -> Perturbation:
    """Restore a perturbation from its `kind` and its `Perturbation.severity_text`."""
    if kind not in _SEVERITY_RANGES:
        return Perturbation(kind, severity_text or None)
    try:
        severity = float(severity_text)
    except ValueError as error:
        raise InputError(f"The severity of {kind} must be a number without a unit; got {severity_text!r}.") from error
    return Perturbation(kind, severity)
