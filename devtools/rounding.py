"""Rounding that never favors ecgcore: speedups and scores go down; times, memory and errors go up."""

import math
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_UP, Decimal

# Float arithmetic is accurate to this many digits, so 0.1 + 0.2 is not rounded up to 0.4.
_SIGNIFICANT_DIGITS = 12
_RESULT_FORMAT = ".4g"
_LOWER_IS_BETTER = re.compile(r"\b(errors?|mae|rmse|bias|false[ -]\w+|memory|unmeasured|copies|distance)\b", re.I)
_HIGHER_IS_BETTER = re.compile(
    r"\b(f1|auroc|auprc|sensitivity|specificity|ppv|npv|accuracy|power|coverage|within|correct)\b", re.I
)


def _format_rounded(value, format_spec, rounding):
    if not math.isfinite(value):
        return format(value, format_spec)
    number = Decimal(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    precision = int(format_spec[1:-1])
    exponents = {"f": -precision, "e": number.adjusted() - precision, "g": number.adjusted() - precision + 1}
    step = Decimal(1).scaleb(exponents[format_spec[-1]])
    return format(float(number.quantize(step, rounding)), format_spec)


def format_ceiling(value, format_spec):
    """Format `value`, rounded up. `format_spec` is a precision and a type: ``.1f``, ``.0e`` or ``.3g``."""
    return _format_rounded(value, format_spec, ROUND_CEILING)


def format_floor(value, format_spec):
    """Format `value`, rounded down. `format_spec` is as for `format_ceiling`."""
    return _format_rounded(value, format_spec, ROUND_FLOOR)


def format_signed_error(value, format_spec):
    """Format `value`, rounded away from zero. `format_spec` is as for `format_ceiling`."""
    return _format_rounded(value, format_spec, ROUND_UP)


def format_result(label, value):
    """Format a benchmark's result, rounded toward the worse value if `label` names a metric of one direction."""
    if isinstance(value, str):
        return value
    is_lower_better = bool(_LOWER_IS_BETTER.search(label))
    if is_lower_better == bool(_HIGHER_IS_BETTER.search(label)):
        return format(value, _RESULT_FORMAT)
    format_number = format_signed_error if is_lower_better else format_floor
    return format_number(value, _RESULT_FORMAT)
