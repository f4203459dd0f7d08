"""Parsing of diagnoses, heart rates, intervals, age and sex from the text of a label or a report."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from ecgcore.core.errors import InputError
from ecgcore.generation.diagnosis_terms import DIAGNOSIS_TERMS, RHYTHM_CODES, SINUS_CODES, format_code, get_title


class Qualifier(NamedTuple):
    """The range of the numeric condition `field` that a phrase implies, and its value if none is given."""

    field: str
    low: float
    high: float
    default: float | None = None


class Token(NamedTuple):
    """A phrase of the text, with what it requests. A stop word requests nothing.

    Attributes
    ----------
    text : str
    codes : tuple of str
    value : tuple of (str, float) or None
        The name and the value of a numeric condition.
    qualifier : Qualifier or None
    """

    text: str
    codes: tuple[str, ...] = ()
    value: tuple[str, float] | None = None
    qualifier: Qualifier | None = None


_RESPONSE = "(?: (?:ventricular )?(?:response|rate))?"
_FLUTTER = f"(?:{DIAGNOSIS_TERMS['AFLT'].pattern})"
_CONDUCTION = "(?: (?:av )?(?:block|conduction))?"


def _build_flutter_pattern(ratio: int) -> str:
    return f"{_FLUTTER} (?:with )?{ratio} 1{_CONDUCTION}|{ratio} 1 {_FLUTTER}"


# The ranges are the usual clinical definitions, and the defaults are typical values within them.
_PHRASES: dict[str, tuple[tuple[str, ...], Qualifier | None]] = {
    "normal sinus(?: rhythm)?|nsr": (("SINUS",), Qualifier("heart_rate", 50, 100)),
    f"(?:fast|rapid){_RESPONSE}|rvr": ((), Qualifier("heart_rate", 101, 200, 135)),
    f"slow{_RESPONSE}": ((), Qualifier("heart_rate", 30, 59, 50)),
    f"(?:rate )?controlled{_RESPONSE}|normal (?:heart )?rate": ((), Qualifier("heart_rate", 60, 100, 75)),
    "accelerated junctional(?: rhythm)?": (("JUNCT",), Qualifier("heart_rate", 61, 100, 80)),
    "junctional tachy(?:cardia)?": (("JUNCT",), Qualifier("heart_rate", 101, 130, 115)),
    "junctional brady(?:cardia)?": (("JUNCT",), Qualifier("heart_rate", 30, 40, 38)),
    _build_flutter_pattern(2): (("AFLT",), Qualifier("heart_rate", 125, 175, 150)),
    _build_flutter_pattern(3): (("AFLT",), Qualifier("heart_rate", 88, 115, 100)),
    _build_flutter_pattern(4): (("AFLT",), Qualifier("heart_rate", 68, 84, 75)),
    "left axis(?: deviation)?|lad": ((), Qualifier("axis_deg", -90, -30, -55)),
    "right axis(?: deviation)?|rad": ((), Qualifier("axis_deg", 90, 180, 115)),
    "normal axis": ((), Qualifier("axis_deg", -30, 90, 45)),
    "(?:wide|broad) qrs": ((), Qualifier("qrs_ms", 120, 170, 140)),
    "(?:narrow|normal) qrs": ((), Qualifier("qrs_ms", 80, 110, 90)),
    "normal pr(?: interval)?": ((), Qualifier("pr_ms", 120, 200, 160)),
    "normal qtc?(?: interval)?": ((), Qualifier("qtc_ms", 360, 450, 410)),
    "bifascicular block": (("CRBBB", "LAFB"), None),
}
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_EQUALS = "(?:(?:interval|duration|width) )?(?:(?:of|is) )?"
_BPM = "(?:bpm|(?:beats )?(?:per )?min(?:ute)?)"
_MS = "(?: (?:ms|msec|milliseconds))?"
_SECONDS = " (?:s|sec|seconds)"
_INTERVAL_NAMES = {"pr_ms": "p[rq]", "qrs_ms": "qrsd?", "qtc_ms": "qtcf?"}
# Each pattern has one group, the number. The factor converts it to the unit of the field.
_NUMBER_PATTERNS = (
    ("heart_rate", 1, f"{_NUMBER} {_BPM}"),
    ("heart_rate", 1, f"(?:(?:heart |ventricular )?rate|hr|at) {_EQUALS}{_NUMBER}(?: {_BPM})?"),
    *((field, 1, f"{name} {_EQUALS}{_NUMBER}{_MS}") for field, name in _INTERVAL_NAMES.items()),
    *((field, 1000, f"{name} {_EQUALS}{_NUMBER}{_SECONDS}") for field, name in _INTERVAL_NAMES.items()),
    ("axis_deg", 1, f"(?:qrs )?axis {_EQUALS}{_NUMBER}(?: deg(?:rees)?)?"),
    ("age", 1, f"aged? {_NUMBER}(?: years)?"),
    ("age", 1, f"{_NUMBER} (?:years? old|y ?o)"),
)
_SEX_PATTERNS = {0: "male|man", 1: "female|woman"}
_STOP_WORD_PATTERN = "with|and|a|an|of|the|at|in|plus|ecg|ekg|showing|patient"
_HINTS = {
    "(?:acute )?(?:st (?:segment )?elevation|stemi|ste)|acute (?:mi|myocardial|infarct(?:ion)?)": (
        "Name the territory: anterior, inferior or lateral ST elevation."
    ),
    "bundle branch block|bbb": "Name the branch: left or right bundle branch block.",
    "(?:av|heart) block|mobitz": "Name the block: first-degree, Mobitz I, Mobitz II, 2:1 or complete.",
    "qt": "Give the corrected interval, as in 'QTc 480 ms'.",
    "no|not|without": "Name only the findings that are present.",
    _NUMBER: "Give a number with its name or unit, as in '130 bpm' or 'QRS 150 ms'.",
}
# A number without a unit is a heart rate only after one of these codes or a phrase for a rate.
_RATE_CODES = frozenset({*RHYTHM_CODES.values(), *SINUS_CODES, "PSVT", "PACE", "3AVB"}) - {"PAC", "PVC", "COUPLET"}
# Punctuation is dropped, except for a number's sign and point and for symbols that change the meaning.
_WORD_PATTERN = r"(?<![\w-])-\d+(?:\.\d+)?|\d+(?:\.\d+)?|[^\W\d_]+|[<>≤≥≠?!]"
_MAX_QUOTED_LENGTH = 80
_MAX_PHRASE_LENGTH = 100
_MAX_TEXT_LENGTH = 1000


def _normalize_text(text: str) -> str:
    """Return the words and numbers of `text` in lower case, each followed by a space."""
    text = text.lower().replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    text = re.sub(r"(?<=axis)-", " -", text)
    text = re.sub(r"(?<=\d)(?:st|nd|rd)\b", "", text)  # Ordinal suffixes.
    return "".join(f"{word} " for word in re.findall(_WORD_PATTERN, text))


def _match_prefix(pattern: str, text: str) -> re.Match[str] | None:
    """Return the longest match of `pattern` with whole words at the start of the normalized `text`."""
    if not re.match(f"(?:{pattern}) ", text):
        return None
    compiled = re.compile(pattern)
    word_ends = [match.start() for match in re.finditer(" ", text[:_MAX_PHRASE_LENGTH])]
    return next(filter(None, (compiled.fullmatch(text, 0, end) for end in reversed(word_ends))), None)


def _iter_candidates(text: str, codes: Collection[str], previous: Token | None) -> Iterator[Token]:
    """Yield every token that the normalized `text` starts with, in order of precedence."""
    for code in (*codes, *DIAGNOSIS_TERMS):
        spelling = _normalize_text(code)
        # The abbreviation "STE" needs a territory, so it is not the non-specific STE_.
        if spelling and text.startswith(spelling) and code != "STE_":
            yield Token(spelling.rstrip(), (code,))
    for pattern, (phrase_codes, qualifier) in _PHRASES.items():
        if match := _match_prefix(pattern, text):
            yield Token(match[0], phrase_codes, qualifier=qualifier)
    for code, term in DIAGNOSIS_TERMS.items():
        if match := _match_prefix(term.pattern, text):
            yield Token(match[0], (code,))
    for field, factor, pattern in _NUMBER_PATTERNS:
        if match := _match_prefix(pattern, text):
            yield Token(match[0], value=(field, round(factor * float(match[1]), 6)))
    for sex, pattern in _SEX_PATTERNS.items():
        if match := _match_prefix(pattern, text):
            yield Token(match[0], value=("sex", sex))
    if previous and _is_rate_phrase(previous) and (match := _match_prefix(_NUMBER, text)):
        yield Token(match[0], value=("heart_rate", float(match[0])))
    if match := _match_prefix(_STOP_WORD_PATTERN, text):
        yield Token(match[0])


def _is_rate_phrase(token: Token) -> bool:
    if token.qualifier:
        return token.qualifier.field == "heart_rate"
    return not _RATE_CODES.isdisjoint(token.codes)


def _describe_unknown_term(remainder: str, text: str, supported_codes: Collection[str]) -> str:
    quoted_text = repr(text[:_MAX_QUOTED_LENGTH])
    for pattern, hint in _HINTS.items():
        if match := _match_prefix(pattern, remainder):
            return f"Unknown term {match[0]!r} in {quoted_text}. {hint}"
    word = remainder.partition(" ")[0][:_MAX_QUOTED_LENGTH]
    titles = ", ".join(dict.fromkeys(map(get_title, supported_codes))) or "none for this generator"
    return f"Unknown term {word!r} in {quoted_text}. Supported terms: {titles}."


def parse_text(text: str, supported_codes: Collection[str]) -> list[Token]:
    """Parse a diagnosis code or a report, taking the longest match at each position.

    Returns
    -------
    tokens : list of Token
        Without stop words. Their codes are members of `supported_codes`.

    Raises
    ------
    InputError
        If `text` requests nothing, names a diagnosis outside `supported_codes`, or has an unknown word. Skipping a
        word could invert the meaning, as in "no atrial fibrillation".
    """
    for code in supported_codes:
        if code.lower() == text.strip().lower():
            return [Token(code, (code,))]
    return list(_parse_words(text, tuple(supported_codes)))


@lru_cache(maxsize=1024)
def _parse_words(text: str, supported_codes: tuple[str, ...]) -> tuple[Token, ...]:
    quoted_text = repr(text[:_MAX_QUOTED_LENGTH])
    if len(text) > _MAX_TEXT_LENGTH:
        raise InputError(f"A label or report must have at most {_MAX_TEXT_LENGTH:,} characters; got {len(text):,}.")
    if not re.search(r"[^\W_]", text):
        raise InputError(f"A label or report must contain a word; got {quoted_text}.")
    remainder = _normalize_text(text)
    tokens: list[Token] = []
    while remainder:
        candidates = list(_iter_candidates(remainder, supported_codes, tokens[-1] if tokens else None))
        if not candidates:
            raise InputError(_describe_unknown_term(remainder, text, supported_codes))
        token = max(candidates, key=lambda candidate: len(candidate.text))
        for code in token.codes:
            if code not in supported_codes:
                raise InputError(f"This generator does not offer {format_code(code)}; got {quoted_text}.")
        remainder = remainder[len(token.text) + 1 :]
        tokens.append(token)
    requests = tuple(token for token in tokens if token.codes or token.value or token.qualifier)
    if not requests:
        raise InputError(f"A label or report must name a diagnosis or a value; got {quoted_text}.")
    return requests
