import pandas as pd
import pytest
import wfdb

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.generation.conditions import GenerationConditions
from ecgcore.generation.real_match import find_real_match

# The heart rate and the statements of the records 1, 2, ...
RECORDS = [
    (70, {"IMI": 15.0, "SR": 0.0}),
    (70, {"IMI": 100.0, "SR": 0.0}),
    (78, {"AFIB": 100.0}),
    (110, {"AFIB": 0.0, "CLBBB": 100.0}),
    (135, {"AFIB": 100.0}),
    (70, {"PACE": 100.0}),
    (75, {"AFLT": 100.0, "SR": 0.0}),
    (100, {"AFLT": 100.0}),
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "ptbxl"
    (directory / "records100").mkdir(parents=True)
    heart_rates = [heart_rate for heart_rate, _ in RECORDS]
    ecgs = ec.sample(n=len(RECORDS), family="simulator", cond={"heart_rate": heart_rates}, fs=100, seed=0)
    rows = []
    for record_id, (ecg, (_, statements)) in enumerate(zip(ecgs, RECORDS, strict=True), 1):
        signal = ecg.T.astype(float)
        wfdb.wrsamp(
            f"{record_id}_lr", 100, ["mV"] * 12, list(STANDARD_LEADS), signal, write_dir=str(directory / "records100")
        )
        paths = {"filename_lr": f"records100/{record_id}_lr", "filename_hr": f"records500/{record_id}_hr"}
        rows.append({"ecg_id": record_id, "patient_id": record_id, "scp_codes": str(statements), **paths})
    pd.DataFrame(rows).assign(age=50, sex=0, strat_fold=1).to_csv(directory / "ptbxl_database.csv", index=False)
    (directory / "scp_statements.csv").write_text(
        ",description,diagnostic_class\nIMI,a,MI\nCLBBB,b,CD\nSR,c,\nAFIB,d,\nPACE,e,\nAFLT,f,\n"
    )
    return ec.open_corpus(directory)


@pytest.mark.parametrize(
    ("statements", "heart_rate", "expected_record"),
    [
        ({"SINUS", "IMI"}, 70, "2"),
        ({"AFIB"}, 130, "5"),
        ({"AFIB"}, 180, "5"),
        ({"VPACE"}, 70, "6"),
        ({"AFLT"}, 75, "8"),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_match_has_a_confident_label_and_a_near_rate(corpus, statements, heart_rate, expected_record, seed):
    match = find_real_match(corpus, GenerationConditions(statements=frozenset(statements)), heart_rate, seed)
    assert match.recording.name == expected_record


def test_match_describes_all_of_its_statements(corpus):
    match = find_real_match(corpus, GenerationConditions(classes=frozenset({"CD"})), 70, 0)
    assert match.describe_statements().endswith("Atrial fibrillation, Left bundle branch block (100%).")


@pytest.mark.parametrize(
    ("statements", "message"), [({"VT"}, r"no statement for .*\(VT\)"), ({"IMI", "AFIB"}, "this combination")]
)
def test_request_without_a_real_counterpart_is_refused(corpus, statements, message):
    with pytest.raises(ec.InputError, match=message):
        find_real_match(corpus, GenerationConditions(statements=frozenset(statements)), 70, 0)
