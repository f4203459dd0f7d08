"""The sampler configuration, the generator interface and the declaration of a generator family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError, check_choice, check_range
from ecgcore.core.leads import INDEPENDENT_LEADS
from ecgcore.core.validation import validate_sampling_rate
from ecgcore.generation.annotations import AnnotatedEcgs, Patient
from ecgcore.generation.conditions import GenerationConditions, Vocabulary

if TYPE_CHECKING:
    from torch import nn

CHECKPOINT_KIND = "generator"
"""The ``kind`` in the description of a generator's checkpoint."""
_SAMPLING_RATE_RANGE_HZ = (50, 2000)
_MIN_DURATION_S = 2
_MAX_DURATION_S = 600


@dataclass(frozen=True)
class SamplerConfig:
    """The validated sampler options of `sample`, which documents them. ``samples.json`` stores the field names."""

    fs: float = 500
    seq_length: int = 5000
    guidance: float | None = None
    steps: int = 4
    solver: str = "midpoint"
    eta: float = 0
    temperature: float = 1
    inpaint: str = "blend"

    def __post_init__(self) -> None:
        check_range("fs", validate_sampling_rate(self.fs), *_SAMPLING_RATE_RANGE_HZ)
        min_length = round(_MIN_DURATION_S * self.fs)
        max_length = round(_MAX_DURATION_S * self.fs)
        if isinstance(self.seq_length, Real) and self.seq_length > max_length:
            raise InputError(
                f"seq_length must be at most {max_length:,} ({_MAX_DURATION_S} s); got {self.seq_length!r}. "
                "write_long_recordings (--duration) writes up to 24 hours."
            )
        check_range("seq_length", self.seq_length, min_length, max_length, whole=True)
        check_range("guidance", self.guidance or 0, 0, 10)
        check_range("steps", self.steps, 1, 1000, whole=True)
        check_range("eta", self.eta, 0, 1)
        check_range("temperature", self.temperature, 0, 3)
        check_choice("solver", self.solver, ("euler", "midpoint"))
        check_choice("inpaint", self.inpaint, ("blend", "replace"))

    @property
    def duration_s(self) -> float:
        """The duration of each ECG in seconds."""
        return self.seq_length / self.fs


class Generator(Protocol):
    """A loaded ECG generator. A subclass inherits the defaults, and defines at least `generate`.

    Attributes
    ----------
    family : str
        The name of its `GeneratorFamily`.
    name : str
        Recorded as ``checkpoint`` in ``samples.json``.
    vocabulary : Vocabulary
        The diagnosis codes that it accepts.
    bandwidth_hz : float
        The highest frequency that it generates.
    condition_fields : tuple of str
        The keys of ``cond`` that it accepts.
    sampler_options : tuple of str
        The fields of `SamplerConfig` that affect its output, besides ``fs``. Includes ``"inpaint"`` if and only if it
        implements `inpaint`.
    lead_names, fs, units
        The leads, the native sampling rate in Hz and the unit of its output.
    path : Path or None
        Its checkpoint.
    """

    family: str
    name: str
    vocabulary: Vocabulary
    bandwidth_hz: float
    condition_fields: tuple[str, ...]
    sampler_options: tuple[str, ...] = ("seq_length",)
    lead_names: tuple[str, ...] = INDEPENDENT_LEADS
    fs: float = 500
    units: str = "mV"
    path: Path | None = None

    def get_network(self) -> nn.Module | None:
        """Return the torch module that holds the parameters, or None if there is none."""
        return None

    def generate(
        self, conditions: Sequence[GenerationConditions], seeds: Sequence[np.random.SeedSequence], config: SamplerConfig
    ) -> FloatArray:
        """Generate one ECG for each condition and seed. Two threads can call this at once.

        Parameters
        ----------
        conditions : sequence of GenerationConditions, of length n_ecgs
            Validated against `vocabulary`.
        seeds : sequence of SeedSequence, of length n_ecgs
            The only source of randomness of each ECG.
        config : SamplerConfig
            The sampling rate, the length and the sampler options.

        Returns
        -------
        ecgs : ndarray of shape (n_ecgs, 8, config.seq_length)
            Leads I, II and V1 to V6 in mV, at ``config.fs``.
        """

    def generate_annotated(
        self,
        conditions: Sequence[GenerationConditions],
        seeds: Sequence[np.random.SeedSequence],
        config: SamplerConfig,
        patient: Patient | None = None,
    ) -> AnnotatedEcgs:
        """Generate the ECGs of `generate`, with the table of each one's beats.

        With `patient`, all have that patient's morphology, and `conditions` and `seeds` determine only their rhythm,
        their patterns that are built by rule, and their noise.
        """
        raise InputError(f"The {self.family} family does not annotate its ECGs.")

    def inpaint(
        self,
        conditions: Sequence[GenerationConditions],
        seeds: Sequence[np.random.SeedSequence],
        config: SamplerConfig,
        observed: FloatArray,
        lead_matrix: FloatArray,
    ) -> FloatArray:
        """Generate ECGs that agree with partly observed ones.

        Parameters
        ----------
        conditions, seeds, config
            As in `generate`.
        observed : ndarray of shape (n_ecgs, n_leads, config.seq_length)
            In mV, with NaN at the unobserved samples.
        lead_matrix : ndarray of shape (n_leads, 8)
            Maps the independent leads to those of `observed`.

        Returns
        -------
        ecgs : ndarray of shape (n_ecgs, 8, config.seq_length)
            As in `generate`.
        """
        raise InputError(f"The {self.family} family cannot complete ECGs.")


def supports_annotations(generator: Generator) -> bool:
    """Test whether `generator` implements `Generator.generate_annotated`."""
    return getattr(type(generator), "generate_annotated", None) not in (None, Generator.generate_annotated)


@dataclass(frozen=True, kw_only=True)
class GeneratorFamily:
    """The properties of a generator family that are available without loading a generator.

    Attributes
    ----------
    name : str
        The value of ``family`` and ``--family``, and the name of its module in `ecgcore.generation.families`.
    title : str
        Its label on the generation page.
    set_title : str
        The label of its built-in set on the evaluation page; in lower case, the name of that set.
    condition_fields, sampler_options : tuple of str
        As in `Generator`.
    load : callable
        ``load(checkpoint, device)`` returns a `Generator`. In all three callables, a `checkpoint` of None selects the
        family's default generator.
    read_vocabulary, read_bandwidth_hz : callable
        Take `checkpoint` and return that attribute of the generator.
    uses_gpu : bool
        Whether GPU memory limits the number of worker processes.
    default_checkpoint : Path or None
        The weights of the default generator, if it has any.
    caption : str
        Shown with the default generator, such as the credit for its training data.
    """

    name: str
    title: str
    set_title: str
    condition_fields: tuple[str, ...]
    sampler_options: tuple[str, ...]
    load: Callable[[Path | None, str | None], Generator]
    read_vocabulary: Callable[[Path | None], Vocabulary]
    read_bandwidth_hz: Callable[[Path | None], float]
    uses_gpu: bool = False
    default_checkpoint: Path | None = None
    caption: str = ""

    @classmethod
    def from_class(cls, generator_class: type[Generator], *, title: str) -> Self:
        """Declare a family without checkpoints, from the class attributes of its generator."""

        def load(checkpoint: Path | None, device: str | None) -> Generator:
            if checkpoint is not None:
                raise InputError(f"The {generator_class.family} family has no checkpoints; got {checkpoint.name}.")
            return generator_class()

        return cls(
            name=generator_class.family,
            title=title,
            set_title=title,
            condition_fields=generator_class.condition_fields,
            sampler_options=generator_class.sampler_options,
            load=load,
            read_vocabulary=lambda checkpoint: generator_class.vocabulary,
            read_bandwidth_hz=lambda checkpoint: generator_class.bandwidth_hz,
        )

    @property
    def supports_inpainting(self) -> bool:
        """Whether its generators implement `Generator.inpaint`."""
        return "inpaint" in self.sampler_options
