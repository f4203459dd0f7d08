"""One ECG with its sampling rate, lead names and unit."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ecgcore.core.array_types import Array
from ecgcore.core.decisions import Decision, merge_decisions
from ecgcore.core.validation import to_numpy

if TYPE_CHECKING:
    import pandas as pd

MILLIVOLTS_PER_UNIT = {"mV": 1.0, "µV": 1e-3, "V": 1e3, "nV": 1e-6}
UNITS = ("mV", "µV", "V", "NU")
CART_MEASUREMENT_NAMES = ("heart_rate", "pr_ms", "qrs_ms", "qt_ms", "qtc_ms", "axis_deg", "p_axis_deg", "t_axis_deg")
SYNTHETIC_COMMENT = "Synthetic ECG, not from a patient."
_UNITS_BY_SPELLING = {
    "mv": "mV",
    "millivolt": "mV",
    "uv": "µV",
    "microvolt": "µV",
    "mikrovolt": "µV",
    "v": "V",
    "volt": "V",
    "nv": "nV",
    "nanovolt": "nV",
    "nu": "NU",
    "normalized": "NU",
    "normalised": "NU",
}


def parse_unit(text: str | None) -> str | None:
    """Return the unit that `text` spells, or None if it is neither a voltage unit nor NU."""
    spelling = re.sub("[µμ]", "u", (text or "").strip(" '\"()[]").lower().replace(" ", ""))
    return _UNITS_BY_SPELLING.get(spelling.removesuffix("s"))


def has_synthetic_marker(comments: Iterable[str]) -> bool:
    """Test whether a file's comments include `SYNTHETIC_COMMENT`. The word alone can describe a patient's graft."""
    # A spreadsheet that saves the file again can replace the comma by its own separator.
    marker_words = re.findall(r"\w+", SYNTHETIC_COMMENT.lower())
    return any(re.findall(r"\w+", comment.lower()) == marker_words for comment in comments)


@dataclass(frozen=True, eq=False)
class Recording:
    """One ECG.

    Attributes
    ----------
    signal : ndarray of shape (n_leads, n_samples)
        The samples, with NaN in gaps.
    fs : float
        Sampling rate in Hz.
    lead_names : tuple of str
        One name for each row of `signal`.
    units : {"mV", "NU"}, default "mV"
        NU means that the signal has no physical unit.
    name : str, default "ECG"
        The file's name, followed by ``:`` and an ID or row number if the file holds several ECGs.
    notes : tuple of str
        What the reader skipped or could not confirm.
    synthetic : bool, default False
        Whether the file is marked as generated.
    decisions : tuple of Decision
        How the file was read, and whether the file, an option or a default determined each choice.
    cart_measurements : mapping of str to float
        The measurements that the electrocardiograph stored in the file, for the whole ECG: ``heart_rate`` in bpm;
        ``pr_ms``, ``qrs_ms``, ``qt_ms`` and ``qtc_ms`` (with the cart's own correction); and the frontal QRS, P and T
        axes ``axis_deg``, ``p_axis_deg`` and ``t_axis_deg``. A value that the file lacks has no key.
    annotations : DataFrame, optional
        The beats of a generated ECG; see `sample_recordings`.
    labels : tuple of str
        The diagnosis codes that a generated ECG was drawn for.

    Examples
    --------
    >>> import numpy as np
    >>> Recording(np.zeros((1, 5000)), 500, ("II",)).duration_s
    10.0
    """

    signal: Array
    fs: float
    lead_names: tuple[str, ...]
    units: str = "mV"
    name: str = "ECG"
    notes: tuple[str, ...] = ()
    synthetic: bool = False
    decisions: tuple[Decision, ...] = ()
    cart_measurements: Mapping[str, float] = field(default_factory=dict)
    annotations: pd.DataFrame | None = None
    labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "signal", to_numpy(self.signal, "signal"))

    @property
    def duration_s(self) -> float:
        """Duration in seconds, including gaps."""
        return float(self.signal.shape[-1] / self.fs)


class Recordings(list[Recording]):
    """The recordings that could be read.

    Attributes
    ----------
    problems : list of str
        A message for each file that could not be read.
    notes : list of str
        The files that were skipped because they are not recordings, with the reasons.
    """

    def __init__(
        self, recordings: Iterable[Recording] = (), problems: Iterable[str] = (), notes: Iterable[str] = ()
    ) -> None:
        super().__init__(recordings)
        self.problems = list(problems)
        self.notes = list(notes)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """The decisions of all recordings, merged by name and source."""
        return merge_decisions(decision for recording in self for decision in recording.decisions)
