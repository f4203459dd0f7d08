"""The leads that are recorded when two electrodes are swapped."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError
from ecgcore.core.leads import CHEST_LEADS, DERIVED_LEAD_WEIGHTS, INDEPENDENT_LEADS

# Leads I and II after each swap of limb electrodes, in terms of the true I and II. Such a swap leaves Wilson's central
# terminal, and therefore the chest leads, unchanged.
_LIMB_SWAPS = {"LA-RA": ((-1, 0), (-1, 1)), "LA-LL": ((0, 1), (1, 0)), "RA-LL": ((1, -1), (0, -1))}
LIMB_REVERSALS = tuple(_LIMB_SWAPS)
CHEST_REVERSALS = tuple(f"{first}-{second}" for first, second in combinations(CHEST_LEADS, 2))
REVERSALS = (*LIMB_REVERSALS, *CHEST_REVERSALS)
# The weights of I and II in each limb lead. The modified leads have the same electrodes, on the torso.
_LIMB_WEIGHTS = {"I": (1.0, 0.0), "II": (0.0, 1.0), "-aVR": (0.5, 0.5)} | DERIVED_LEAD_WEIGHTS
_LIMB_WEIGHTS |= {f"ML{name}": _LIMB_WEIGHTS[name] for name in ("I", "II", "III")}


def _express_limb_lead(target: FloatArray, recorded: FloatArray) -> FloatArray | None:
    """Return the weights of the `recorded` ``[K, 2]`` limb leads that give `target`, or None if there are none.

    One lead or its negation is preferred to a sum of two, so that noise and gaps stay in one lead.
    """
    for size in (1, 2):
        for indices in map(list, combinations(range(len(recorded)), size)):
            solution = np.linalg.lstsq(recorded[indices].T, target)[0].round(12)
            if np.allclose(solution @ recorded[indices], target):
                weights = np.zeros(len(recorded))
                weights[indices] = solution
                return weights
    return None


def _build_limb_matrix(reversal: str, lead_names: Sequence[str]) -> FloatArray:
    matrix = np.eye(len(lead_names), dtype=np.float32)
    # `validate_lead_names` numbers a repeated lead, as in "II #2".
    base_names = [name.partition(" #")[0] for name in lead_names]
    indices = [index for index, name in enumerate(base_names) if name in _LIMB_WEIGHTS]
    recorded = np.array([_LIMB_WEIGHTS[base_names[index]] for index in indices]).reshape(-1, 2)
    for index, target in zip(indices, recorded @ _LIMB_SWAPS[reversal], strict=True):
        weights = _express_limb_lead(target, recorded)
        if weights is None:
            raise InputError(f"The reversal {reversal} needs a second limb lead besides {lead_names[index]}.")
        matrix[index, indices] = weights
    if np.array_equal(matrix, np.eye(len(lead_names))):
        raise InputError(f"The reversal {reversal} needs a limb lead that it changes; got {', '.join(lead_names)}.")
    return matrix


def build_reversal_matrix(reversal: str | None, lead_names: Sequence[str] = INDEPENDENT_LEADS) -> FloatArray:
    """Return the ``[C, C]`` matrix that maps `lead_names` to the leads recorded with the electrodes swapped.

    `reversal` is one of `REVERSALS`, or None for no swap. Raises `InputError` if `lead_names` cannot show the swap.
    """
    if reversal in _LIMB_SWAPS:
        return _build_limb_matrix(reversal, lead_names)
    matrix = np.eye(len(lead_names), dtype=np.float32)
    if reversal is not None:
        swapped_names = reversal.split("-")
        if not set(swapped_names) <= set(lead_names):
            raise InputError(f"The reversal {reversal} needs both leads; got {', '.join(lead_names)}.")
        rows = [lead_names.index(name) for name in swapped_names]
        matrix[rows] = matrix[rows[::-1]]
    return matrix
