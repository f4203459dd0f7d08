"""The parts of an input that a verdict does not cover."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ecgcore.core.decisions import DecisionLog


@dataclass(frozen=True)
class Omission:
    """Rows or classes that were given, and are not evaluated.

    Attributes
    ----------
    text : str
        Sentences with the count, the cause and any remedy. They name no record or patient.
    prevents_pass : bool, default False
        True for rows that belong to the evaluated sample. False for a class, or for rows of another split.
    """

    text: str
    prevents_pass: bool = False


@dataclass
class OmissionLog(DecisionLog):
    """A `DecisionLog` that also collects the omissions that a verdict must state."""

    omissions: list[Omission] = field(default_factory=list)

    def add_omission(self, item: str, reason: str, remedy: str = "") -> None:
        """Record that `item` is skipped. An omission with a `remedy` prevents a pass."""
        self.add_skipped(item, reason)
        self.omissions.append(Omission(f"Left out {item}: {reason}. {remedy}".strip(), prevents_pass=bool(remedy)))


def is_pass_prevented(omissions: Iterable[Omission]) -> bool:
    """Return whether any of `omissions` prevents a pass."""
    return any(omission.prevents_pass for omission in omissions)


def describe_omissions(omissions: Iterable[Omission]) -> list[str]:
    """Return the distinct texts of `omissions`, in order."""
    return list(dict.fromkeys(omission.text for omission in omissions))


def list_record_omissions(
    corpus_name: str, used_count: int, exclusions: Mapping[str, int], *, is_public: bool
) -> list[Omission]:
    """Describe `Corpus.exclusions`. Those of a public corpus are part of its protocol, so they allow a pass."""
    excluded_count = sum(exclusions.values())
    if not excluded_count:
        return []
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in exclusions.items() if count)
    text = f"Left out {excluded_count:,} of {used_count + excluded_count:,} ECGs of {corpus_name} ({reasons})."
    if is_public:
        return [Omission(text)]
    return [Omission(f"{text} A pass needs all of them: repair or remove those records.", prevents_pass=True)]
