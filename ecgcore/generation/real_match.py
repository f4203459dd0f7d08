"""Selection of the PTB-XL record that is most like a request: a confident label, a near rate and few other findings."""

import re
from typing import NamedTuple

import numpy as np

from ecgcore.core.errors import InputError
from ecgcore.core.recording import Recording
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.physionet import read_ptbxl_superclasses, read_ptbxl_table
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.contradictions import RHYTHM_STATEMENTS, find_conflict
from ecgcore.generation.diagnosis_terms import SINUS_CODES, format_code, get_title
from ecgcore.signal.heart_rate import estimate_heart_rate

_PTBXL_CODES = {
    "SINUS": SINUS_CODES,
    **dict.fromkeys(("SVTAC", "PSVT"), ("SVTAC", "PSVT")),
    **dict.fromkeys(("VPACE", "DPACE"), ("PACE",)),
}
# PTB-XL's likelihoods are 15, 35, 50, 80 and 100, or 0 if unknown, as for most statements without a superclass.
_MIN_CONFIDENT_LIKELIHOOD = 80
_MAX_MEASURED_RECORDS = 150
_NEAR_RATE_RATIO = 1.1
# The seed selects among this many records with a near rate.
_CHOICE_COUNT = 5


class RealMatch(NamedTuple):
    """A PTB-XL record, with the likelihood in percent of each of its statements; 0 is unknown."""

    recording: Recording
    likelihoods: dict[str, float]

    def describe_statements(self) -> str:
        """Return the statements as a sentence."""
        parts = [
            f"{get_title(code)} ({likelihood:g}%)" if likelihood else get_title(code)
            for code, likelihood in self.likelihoods.items()
        ]
        return f"Its statements in PTB-XL, with their likelihoods: {', '.join(parts)}."


def _read_likelihoods(corpus: Corpus) -> list[dict[str, float]]:
    """Return the statements of each record of `corpus`."""
    texts = read_ptbxl_table(corpus.directory).set_index("record").loc[corpus.records["record"], "scp_codes"]
    return [{code: float(value) for code, value in re.findall(r"'([^']+)':\s*(\d+(?:\.\d+)?)", text)} for text in texts]


def _list_required_groups(conditions: GenerationConditions, superclasses: dict[str, str | None]) -> list[set[str]]:
    """Return sets of PTB-XL statements. A matching record has a statement from each."""
    codes = set(conditions.statements)
    if len(codes & RHYTHM_STATEMENTS) > 1:
        codes.discard("SINUS")  # PTB-XL often states only the more specific rhythm.
    groups = []
    for code in sorted(codes):
        group = set(_PTBXL_CODES.get(code, (code,)))
        if group.isdisjoint(superclasses):
            raise InputError(f"PTB-XL has no statement for {format_code(code)}, so there is no real ECG to show.")
        groups.append(group)
    for name in sorted(conditions.classes or ()):
        groups.append({code for code, superclass in superclasses.items() if superclass == name})
    return groups


def _is_confident(record: dict[str, float], groups: list[set[str]], superclasses: dict[str, str | None]) -> bool:
    """Return whether `record` has a likely statement from each of `groups`, and consistent rhythm statements."""
    likely_codes = {
        code
        for code, likelihood in record.items()
        if likelihood >= _MIN_CONFIDENT_LIKELIHOOD or (likelihood == 0 and not superclasses.get(code))
    }
    rhythm_codes = record.keys() & RHYTHM_STATEMENTS
    if record.get("AFLT", 0) > record.get("AFIB", 0):  # A quarter of PTB-XL's flutters also have a less likely AFIB.
        rhythm_codes.discard("AFIB")
    return all(group & likely_codes for group in groups) and not find_conflict(rhythm_codes)


def _rank_records(
    records: list[dict[str, float]], conditions: GenerationConditions, superclasses: dict[str, str | None]
) -> list[int]:
    """Return the indices of the matching records with the fewest other findings first; confident ones, if any."""
    groups = _list_required_groups(conditions, superclasses)
    expected_codes = {"NORM", "SR"}.union(*groups)
    indices = [index for index, record in enumerate(records) if all(group & record.keys() for group in groups)]
    confident_indices = [index for index in indices if _is_confident(records[index], groups, superclasses)]
    return sorted(confident_indices or indices, key=lambda index: len(records[index].keys() - expected_codes))


def _select_by_heart_rate(corpus: Corpus, indices: list[int], heart_rate: float, seed: int) -> int:
    """Return one of the first `indices` whose rate is near `heart_rate`, or else the nearest."""
    log_errors = {}
    near_indices = []
    for index in indices[:_MAX_MEASURED_RECORDS]:
        recording = corpus.read(index)
        record_rate, _ = estimate_heart_rate(recording.signal, recording.fs)
        log_errors[index] = np.nan_to_num(abs(np.log(record_rate / heart_rate)), nan=np.inf)
        if np.isnan(heart_rate) or log_errors[index] <= np.log(_NEAR_RATE_RATIO):
            near_indices.append(index)
        if len(near_indices) == _CHOICE_COUNT:
            break
    if near_indices:
        return near_indices[seed % len(near_indices)]
    return min(log_errors, key=log_errors.__getitem__)


def find_real_match(corpus: Corpus, conditions: GenerationConditions, heart_rate: float, seed: int) -> RealMatch:
    """Return a record of the PTB-XL `corpus` with the diagnoses of `conditions` and a rate near `heart_rate` in bpm."""
    records = _read_likelihoods(corpus)
    indices = _rank_records(records, conditions, read_ptbxl_superclasses(corpus.directory))
    if not indices:
        raise InputError("No record in this copy of PTB-XL has this combination of diagnoses.")
    index = _select_by_heart_rate(corpus, indices, heart_rate, seed)
    return RealMatch(corpus.read(index), records[index])
