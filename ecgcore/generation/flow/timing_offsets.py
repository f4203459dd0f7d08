"""Corrections that give the bundled generator's statements the median intervals and rate of real ECGs with them."""

import numpy as np

from ecgcore.generation.flow.decomposition import Dynamics

OFFSET_FIELDS = ("log_p_advance", "log_qrs_width", "log_t_delay", "log_rr")
TIMING_OFFSETS: dict[str, tuple[float, float, float, float]] = {
    "1AVB": (-0.02, 0.06, -0.01, -0.03),
    "ABQRS": (0.02, 0.0, -0.01, -0.04),
    "ALMI": (0.04, -0.15, 0.02, 0.03),
    "AMI": (0.0, -0.01, -0.02, -0.06),
    "ANEUR": (0.07, -0.02, 0.01, -0.03),
    "ASMI": (-0.02, -0.04, -0.01, 0.01),
    "CLBBB": (0.07, -0.22, -0.03, 0.08),
    "CRBBB": (0.06, -0.07, -0.06, -0.05),
    "DIG": (0.0, -0.04, -0.05, -0.16),
    "EL": (0.0, -0.01, 0.0, 0.07),
    "HVOLT": (-0.02, 0.0, 0.01, -0.04),
    "ILBBB": (0.02, -0.21, -0.05, 0.0),
    "ILMI": (0.01, -0.01, -0.04, -0.03),
    "INJAL": (-0.06, -0.04, -0.08, -0.08),
    "INJAS": (-0.03, -0.05, -0.02, 0.1),
    "INVT": (0.04, 0.0, -0.02, -0.02),
    "IRBBB": (0.0, -0.04, -0.03, 0.0),
    "ISCAS": (0.01, -0.03, -0.05, -0.01),
    "ISCIN": (-0.01, -0.05, -0.04, -0.05),
    "ISCLA": (0.0, 0.0, -0.03, 0.06),
    "ISC_": (0.02, -0.05, 0.0, 0.06),
    "IVCD": (0.04, 0.01, -0.01, 0.02),
    "LAFB": (0.01, -0.07, -0.02, -0.04),
    "LAO/LAE": (0.07, 0.06, -0.02, -0.07),
    "LMI": (0.05, -0.01, -0.01, 0.05),
    "LOWT": (0.01, -0.02, 0.0, -0.07),
    "LPFB": (0.12, 0.18, 0.01, 0.03),
    "LPR": (-0.01, 0.0, -0.01, -0.05),
    "LVH": (-0.03, -0.03, -0.01, -0.05),
    "LVOLT": (-0.01, -0.01, 0.03, 0.12),
    "NST_": (-0.02, -0.03, -0.01, -0.05),
    "NT_": (0.0, -0.03, -0.01, -0.05),
    "RAO/RAE": (0.07, 0.05, 0.02, 0.11),
    "RVH": (-0.03, -0.04, -0.05, -0.12),
}
"""The addend of each of `OFFSET_FIELDS`, by statement, from ``refine_timing_offsets`` on PTB-XL's folds 1 to 7."""


def calibrate_dynamics(dynamics: Dynamics, statements: frozenset[str]) -> Dynamics:
    """Add to each of `OFFSET_FIELDS` the offset with the largest magnitude among those of `statements`."""
    offsets = [TIMING_OFFSETS[code] for code in sorted(statements & TIMING_OFFSETS.keys())]
    if not offsets:
        return dynamics
    columns = zip(OFFSET_FIELDS, np.transpose(offsets), strict=True)
    return dynamics._replace(**{name: getattr(dynamics, name) + max(column, key=abs) for name, column in columns})
