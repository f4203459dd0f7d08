"""The input that every row of a transfer matrix gets, and how it differs from an encoder's training input."""

from collections.abc import Sequence

from ecgcore.core.errors import InputError, MissingOptionError, check_range, warn_measurement
from ecgcore.core.leads import STANDARD_LEADS, build_lead_matrix, get_default_lead_names, normalize_lead_name
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.preparation import DEFAULT_SECONDS, SINGLE_LEAD, InputSpec
from ecgcore.models.architectures import MAX_LEAD_COUNT
from ecgcore.models.checkpoints import Scaling
from ecgcore.models.extractors import FeatureExtractor

PROTOCOL_FS = 300
"""In Hz. The bundled one-lead encoders and matrices use this rate."""


def validate_leads(leads: str | Sequence[str] | None, input_channels: int | None) -> tuple[str, ...] | None:
    """Return the normalized names of `leads`, which must be distinct and as many as `input_channels`."""
    if input_channels is not None:
        check_range("input_channels", input_channels, 1, MAX_LEAD_COUNT, whole=True)
    if leads is None:
        return None
    names = tuple(normalize_lead_name(str(name)) for name in ([leads] if isinstance(leads, str) else leads))
    if not names or len(set(names)) < len(names):
        raise InputError(f"leads (--leads) must name one or more distinct leads; got {list(names)}.")
    if input_channels not in (None, len(names)):
        raise InputError(f"leads (--leads) names {len(names)} lead(s), but input_channels is {input_channels}.")
    return names


def _infer_leads(extractors: Sequence[FeatureExtractor], lead_count: int) -> tuple[str, ...]:
    if lead_count == 1:
        return SINGLE_LEAD
    recorded_leads = next((extractor.leads for extractor in extractors if extractor.leads), ())
    if len(recorded_leads) == lead_count:
        return recorded_leads
    default_leads = get_default_lead_names(lead_count)
    if not set(default_leads) <= set(STANDARD_LEADS):
        raise MissingOptionError(
            f"input_channels is {lead_count}, but no encoder records that many leads. Name them with leads (--leads).",
            "leads",
        )
    return default_leads


def build_matrix_spec(
    extractors: Sequence[FeatureExtractor],
    leads: tuple[str, ...] | None,
    input_channels: int | None,
    sampling_rate: float | None,
) -> InputSpec:
    """Return the input of the matrix. With several leads, the default rate is the one that the encoders share."""
    leads = leads or _infer_leads(extractors, int(input_channels or 1))
    if sampling_rate is None:
        recorded_rates = {extractor.fs for extractor in extractors if extractor.fs}
        sampling_rate = recorded_rates.pop() if len(leads) > 1 and len(recorded_rates) == 1 else PROTOCOL_FS
    return InputSpec(sampling_rate, DEFAULT_SECONDS, leads)


def _describe_leads(leads: tuple[str, ...]) -> str:
    if leads == SINGLE_LEAD:
        return "lead II or the first"
    return f"lead {leads[0]}" if len(leads) == 1 else f"the leads {', '.join(leads)}"


def _is_same_lead_set(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return set(first) == set(second) or {first, second} == {SINGLE_LEAD, ("II",)}


def _check_encoder_leads(name: str, extractor: FeatureExtractor, leads: tuple[str, ...]) -> list[str]:
    if extractor.input_channels not in (None, len(leads)):
        raise InputError(
            f"The {name} encoder takes {extractor.input_channels} lead(s), but the matrix's input has {len(leads)}. "
            f"Pass input_channels={extractor.input_channels} (--input-channels), or leads (--leads). All encoders of "
            "a matrix must take the same number."
        )
    if not extractor.leads or extractor.leads == leads or {extractor.leads, leads} == {SINGLE_LEAD, ("II",)}:
        return []
    if set(extractor.leads) == set(leads):
        raise InputError(
            f"The {name} encoder takes its leads in the order {', '.join(extractor.leads)}, but the matrix's order is "
            f"{', '.join(leads)}."
        )
    return [
        f"The {name} encoder was trained on {_describe_leads(extractor.leads)}, "
        f"and is probed on {_describe_leads(leads)}."
    ]


def check_encoder_input(name: str, extractor: FeatureExtractor, spec: InputSpec) -> list[str]:
    """Return notes on how `spec` differs from the encoder's training input, and warn of another rate."""
    lead_notes = _check_encoder_leads(name, extractor, spec.leads)
    notes = []
    if extractor.fs != spec.fs:
        training_rate = f"was trained at {extractor.fs:g} Hz" if extractor.fs else "records no sampling rate"
        notes.append(f"The {name} encoder {training_rate}, and is probed at {spec.fs:g} Hz.")
        warn_measurement(notes[0])
    if extractor.seconds not in (None, spec.seconds):
        notes.append(f"The {name} encoder was trained on {extractor.seconds:g} s, and is probed on {spec.seconds:g} s.")
    notes += lead_notes
    if len(spec.leads) == 1:
        if extractor.needs_millivolts or extractor.scaling == Scaling.MINMAX:
            notes.append(f"The {name} encoder gets its own scaling ({extractor.scaling}) instead of z-scores.")
        return notes
    if not extractor.leads:
        notes.append(f"The {name} encoder records no lead names, and gets {', '.join(spec.leads)} in that order.")
    if extractor.scaling == Scaling.NONE and not extractor.needs_millivolts:
        notes.append(f"The {name} encoder records no scaling, and gets unscaled signals.")
    return notes


def describe_stored_input_mismatch(stored_spec: InputSpec | None, spec: InputSpec) -> str:
    """Explain why a floor with the input `spec` does not fit embeddings of `stored_spec`. Empty if it fits."""
    if stored_spec is None:
        return (
            "The file does not record its input. Write it with `ecgcore embed`, or add the arrays 'input_leads', "
            "'input_fs' and 'input_seconds'."
        )
    if stored_spec.seconds != spec.seconds:
        return f"They come from windows of {stored_spec.seconds:g} s, and a floor gets {spec.seconds:g} s."
    if stored_spec.fs == spec.fs and _is_same_lead_set(stored_spec.leads, spec.leads):
        return ""
    return (
        f"They come from {_describe_leads(stored_spec.leads)} at {stored_spec.fs:g} Hz, but the matrix's input is "
        f"{_describe_leads(spec.leads)} at {spec.fs:g} Hz. Probe them in a matrix of their own, without leads "
        "(--leads) and sampling_rate (--sampling-rate)."
    )


def find_missing_leads(corpus: Corpus, leads: tuple[str, ...]) -> list[str]:
    """Return those of `leads` that the first readable record of `corpus` neither has nor can derive."""
    if leads == SINGLE_LEAD:
        return []
    lead_names = corpus.read_first_valid().lead_names
    missing_leads = []
    for lead in leads:
        try:
            build_lead_matrix(lead_names, [lead])
        except InputError:
            missing_leads.append(lead)
    return missing_leads
