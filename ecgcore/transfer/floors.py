"""The floor of each encoder: untrained copies of its architecture, which get the encoder's own input."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.cache import get_or_compute_array
from ecgcore.core.errors import InputError
from ecgcore.core.hashing import compute_digest
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.preparation import InputSpec
from ecgcore.models.architectures import build_classifier
from ecgcore.models.checkpoints import Scaling
from ecgcore.models.extractors import FeatureExtractor
from ecgcore.transfer.cells import HANDCRAFTED, RANDOM_INIT
from ecgcore.transfer.input_format import describe_stored_input_mismatch
from ecgcore.transfer.probing import FeatureSource

_DEFAULT_ARCHITECTURE = "resnet1d"
_DEFAULT_WIDTH = 16
# Two runs of one float32 network differ by less than this fraction of its largest output.
_OUTPUT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Floor:
    """The untrained encoders of one architecture and scaling. The matrix shows the first under `name`."""

    name: str
    sources: list[FeatureSource]


def _build_default_encoder(lead_count: int, scaling: str, *, needs_millivolts: bool) -> FeatureExtractor:
    if lead_count == 1 and scaling == Scaling.NONE and not needs_millivolts:
        scaling = Scaling.ZSCORE  # The matrix z-scores such a lead, so both share a floor.
    return FeatureExtractor(
        build_classifier(_DEFAULT_ARCHITECTURE, n_leads=lead_count, n_classes=2, width=_DEFAULT_WIDTH),
        _DEFAULT_ARCHITECTURE,
        scaling=scaling,
        needs_millivolts=needs_millivolts,
        content_key=compute_digest("default floor", lead_count),
    )


def _select_template(name: str, source: FeatureSource, spec: InputSpec, log: InputLog) -> FeatureExtractor | None:
    """Return the encoder whose untrained copies are the floor, or None if they cannot get the input of `source`."""
    if extractor := source.extractor:
        if extractor.architecture:
            return extractor
        scaling = extractor.scaling
        needs_millivolts = extractor.needs_millivolts
    else:
        assert source.stored is not None
        if mismatch := describe_stored_input_mismatch(source.stored.input_spec, spec):
            log.add_note(f"The {name} embeddings have no floor, and so no lift and no verdict. {mismatch}")
            return None
        scaling = source.stored.input_scaling
        needs_millivolts = len(spec.leads) == 1 and scaling in (Scaling.NONE, Scaling.CENTER)
    log.add_note(
        f"The {name} encoder has no layers to copy, and is compared with an untrained {_DEFAULT_ARCHITECTURE} that "
        "gets the same input."
    )
    return _build_default_encoder(len(spec.leads), scaling, needs_millivolts=needs_millivolts)


def _compute_noise_response(encoder: FeatureExtractor, spec: InputSpec) -> FloatArray:
    signals = np.random.default_rng(0).standard_normal((1, len(spec.leads), round(spec.seconds * spec.fs)))
    if encoder.content_key is None:
        return encoder(signals)
    return get_or_compute_array(("noise response", encoder.content_key, signals), lambda: encoder(signals))


def _is_same_encoder(first: FeatureExtractor, second: FeatureExtractor, spec: InputSpec) -> bool:
    """Return whether two untrained encoders of one seed compute the same features.

    The outputs are compared because the weights' shapes omit strides and activations, and include an unused head.
    """
    if any(getattr(first, name) != getattr(second, name) for name in ("model_name", "scaling", "needs_millivolts")):
        return False
    if first.content_key and first.content_key == second.content_key:
        return True
    try:
        first_output = _compute_noise_response(first, spec)
        second_output = _compute_noise_response(second, spec)
    except InputError:  # The encoder's cells fail in the same way, and record the cause.
        return first.architecture == second.architecture
    tolerance = _OUTPUT_TOLERANCE * np.abs(first_output).max()
    return first_output.shape == second_output.shape and np.allclose(first_output, second_output, 0, tolerance)


def build_floors(
    sources: Mapping[str, FeatureSource], spec: InputSpec, seeds: range, log: InputLog
) -> dict[str, Floor]:
    """Map each source that has a floor to it. The handcrafted features, which must be last, share the first."""
    distinct_floors: list[tuple[FeatureExtractor, Floor]] = []
    floors: dict[str, Floor] = {}
    for name, source in sources.items():
        if name == HANDCRAFTED:
            if floors:
                floors[name] = next(iter(floors.values()))
            continue
        template = _select_template(name, source, spec, log)
        if template is None:
            continue
        untrained = template.copy_untrained(seeds[0])
        floor = next((floor for other, floor in distinct_floors if _is_same_encoder(other, untrained, spec)), None)
        if floor is None:
            suffix = f" {len(distinct_floors) + 1} ({template.model_name})" if distinct_floors else ""
            encoders = [untrained, *map(template.copy_untrained, seeds[1:])]
            floor = Floor(RANDOM_INIT + suffix, [FeatureSource(encoder) for encoder in encoders])
            distinct_floors.append((untrained, floor))
        floors[name] = floor
    return floors
