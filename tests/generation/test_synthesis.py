import pandas as pd
import pytest

import ecgcore as ec


def measure_median_intervals(**cond):
    """Return the median measurements of generated ECGs, with 0 for an absent wave."""
    rows = [ec.measure_intervals(ecg, 500).values() for ecg in ec.sample(n=24, cond=cond, seed=0)]
    return pd.DataFrame(rows).fillna(0).median()


@pytest.mark.parametrize(("code", "is_wide"), [("CLBBB", True), ("CRBBB", True), ("NORM", False)])
def test_qrs_is_wide_only_in_bundle_branch_block(code, is_wide):
    assert (measure_median_intervals(labels=[code])["qrs_ms"] >= 120) == is_wide


def test_first_degree_block_prolongs_the_pr_interval():
    assert measure_median_intervals(report="first-degree AV block")["pr_ms"] > 200


def test_atrial_fibrillation_is_irregular_and_has_no_p_wave():
    medians = measure_median_intervals(rhythm="af")
    assert medians["rr_variation"] > 0.12
    assert medians["pr_ms"] == 0


def test_qt_interval_shortens_with_heart_rate():
    slow, normal, fast = (measure_median_intervals(heart_rate=heart_rate)["qt_ms"] for heart_rate in (50, 80, 120))
    assert slow > normal > fast
