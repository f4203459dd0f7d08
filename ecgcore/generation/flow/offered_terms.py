"""The codes that a flow generator offers: those that it learned and that are checked, and those built by rule."""

from pathlib import Path

from ecgcore.core.storage import ASSETS
from ecgcore.generation.conditions import Vocabulary

RULE_STATEMENTS: dict[str, str | None] = {
    **dict.fromkeys(("COUPLET", "JUNCT", "VT", "APACE", "VPACE", "DPACE", "STE_ANT", "STE_INF", "STE_LAT")),
    "MOBITZ1": "CD",
    "MOBITZ2": "CD",
}
"""The codes that PTB-XL does not have, with their superclasses."""
RHYTHM_AND_RULE_STATEMENTS = frozenset(
    {"SINUS", "SR", "STACH", "SBRAD", "SARRH", "AFIB", "AFLT", "PVC", "PAC", "BIGU", "TRIGU", "SVTAC", "PSVT"}
    | {"2AVB", "3AVB", "PACE", "WPW", "LNGQT"}
)
"""The learned codes that a rule enforces, and that are checked against their written criteria."""
CHECKED_STATEMENTS = frozenset(
    {
        "1AVB",
        "ABQRS",
        "AMI",
        "ASMI",
        "CLBBB",
        "CRBBB",
        "EL",
        "ILBBB",
        "ILMI",
        "IMI",
        "INJAS",
        "INVT",
        "IRBBB",
        "ISCAL",
        "ISCAS",
        "ISCIL",
        "ISCIN",
        "ISCLA",
        "ISC_",
        "IVCD",
        "LAFB",
        "LAO/LAE",
        "LMI",
        "LOWT",
        "LPR",
        "LVH",
        "LVOLT",
        "NDT",
        "NST_",
        "NT_",
        "QWAVE",
        "RAO/RAE",
        "STD_",
    }
)
"""The other learned codes for which the bundled generator passes ``measure_statements`` in ``devtools``.

CLBBB, CRBBB and LMI pass its classifier test, and are offered although one median misses: the PR interval of the
bundle branch blocks, and the heart rate of LMI.
"""


def is_bundled_checkpoint(checkpoint: Path | None) -> bool:
    """Return whether `checkpoint` is in the package's assets. None is a generator that was not loaded from a file."""
    return checkpoint is not None and checkpoint.resolve().parent == ASSETS.resolve()


def build_offered_vocabulary(learned: Vocabulary, checkpoint: Path | None = None) -> Vocabulary:
    """Return the codes that requests can use, given those of the network's inputs and the generator's file."""
    if not learned.statements:
        return learned
    statements = learned.statements
    if is_bundled_checkpoint(checkpoint):
        offered_codes = CHECKED_STATEMENTS | RHYTHM_AND_RULE_STATEMENTS
        statements = {code: name for code, name in statements.items() if code in offered_codes}
    return Vocabulary(learned.classes, statements | RULE_STATEMENTS)
