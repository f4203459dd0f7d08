import pytest

from devtools.rounding import format_ceiling, format_floor, format_result


@pytest.mark.parametrize(
    ("value", "format_spec", "expected"),
    [
        (4.3, ".0f", ("4", "5")),
        (0.1 + 0.2, ".1f", ("0.3", "0.3")),
        (1.2e-5, ".0e", ("1e-05", "2e-05")),
        (0.99999, ".3g", ("0.999", "1")),
        (float("nan"), ".1f", ("nan", "nan")),
    ],
)
def test_directed_rounding(value, format_spec, expected):
    assert (format_floor(value, format_spec), format_ceiling(value, format_spec)) == expected


@pytest.mark.parametrize(
    ("label", "value", "expected"),
    [("PR error", 4.3001, "4.301"), ("QT bias", -4.3001, "-4.301"), ("F1", 0.99999, "0.9999"), ("ECGs", 1.9999, "2")],
)
def test_result_is_rounded_toward_the_worse_value(label, value, expected):
    assert format_result(label, value) == expected
