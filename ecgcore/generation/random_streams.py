"""Independent random streams of one seed, so that one condition does not change what the others determine."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The purpose of a stream. The output for a seed depends on these values."""

    NOISE = 0
    HEART_RATE = 1
    EVENTS = 2
    VARIABILITY = 3
    VENTRICULAR_BEAT = 4
    PACED_BEAT = 5
    SPIKES = 6
    ATRIAL_MORPHOLOGY = 7
    FIBRILLATION = 8
    CONDUCTION = 9


def create_rng(seed: np.random.SeedSequence, stream: Stream) -> np.random.Generator:
    """Return the generator of `stream`. Unlike ``SeedSequence.spawn``, this does not modify `seed`."""
    return np.random.default_rng(np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, stream.value)))
