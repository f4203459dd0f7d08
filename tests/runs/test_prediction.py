"""Loading any classifier, and running it on corpora and files."""

import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
import scipy
import torch
from streamlit.testing.v1 import AppTest

import ecgcore as ec
from ecgcore.models.model_config import format_model_config, read_model_config
from ecgcore.runs.cases import open_cases
from ecgcore.runs.prediction import predict_logits
from tests.conftest import write_corpus
from tests.models.helpers import write_deepecgkit_checkpoint

CONFIG = {
    "sampling_rate": 100,
    "lead_names": ["V1", "I"],
    "sample_count": 500,
    "layout": "channels_first",
    "units": "mV",
    "scaling": "none",
    "output": "logits",
    "task": "multilabel",
    "classes": {"LBBB": ["CLBBB"], "Normal": ["NORM"]},
}


def compute_peaks(batch):
    return batch.max(axis=2)


def write_onnx_peaks(path, shape=("batch", 2, 500), axis=2, **metadata):
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper
    node = helper.make_node("ReduceMax", ["x"], ["y"], axes=[axis], keepdims=0)
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)]
    graph = helper.make_graph([node], "peaks", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("prediction") / "clinic", record_count=24)


@pytest.fixture
def challenge(tmp_path):
    """Write four records with SNOMED codes, of which the last two have none of the four rhythms."""
    directory = tmp_path / "challenge"
    directory.mkdir()
    for index, codes in enumerate(["164889003,59118001", "426783006", "713427006", "10370003"]):
        np.random.default_rng(index).integers(-500, 500, (1000, 2)).astype("<i2").tofile(directory / f"A{index}.dat")
        signal_lines = [f"A{index}.dat 16 1000/mV 16 0 0 0 0 {lead}" for lead in ("I", "V1")]
        lines = [f"A{index} 2 100 1000", *signal_lines, f"#Age: 6{index}", "#Sex: Female", f"#Dx: {codes}"]
        (directory / f"A{index}.hea").write_text("\n".join(lines))
    return directory


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *[({key: None}, f"does not record {key}") for key in CONFIG],
        ({"sample_rate": 100}, "sample_rate"),
        ({"sampling_rate": "100"}, "must be a number"),
        ({"sample_count": 500.5}, "whole number"),
        ({"lead_names": ["V1", "v1"]}, "none twice"),
        ({"scaling": "unit"}, "scaling must be one of"),
        ({"classes": ["A", "B", "C"]}, r"has the shape \(5, 2\)"),
        ({"output": "probabilities"}, "outputs range from"),
    ],
)
def test_invalid_config_is_refused(changes, message):
    config = {key: value for key, value in (CONFIG | changes).items() if value is not None}
    with pytest.raises(ec.InputError, match=message):
        ec.load_classifier(compute_peaks, config)


def test_softmax_output_is_not_accepted_as_logits():
    with pytest.raises(ec.InputError, match="sum to 1"):
        ec.load_classifier(lambda batch: torch.softmax(batch.amax(2), 1), CONFIG)


def test_probabilities_are_the_pooled_window_outputs_in_corpus_order(clinic):
    table = ec.predict_corpus(compute_peaks, clinic, CONFIG)
    signals = np.load(clinic / "ecgs.npz")["signals"]
    expected = scipy.special.expit(signals[:, [6, 0]].reshape(24, 2, 2, 500).max(3).mean(2))
    np.testing.assert_allclose(table[["prob_LBBB", "prob_Normal"]], expected, atol=1e-6)
    assert table["true_Normal"].tolist() == [index // 2 % 2 for index in range(24)]
    assert table.groupby("patient")["split"].nunique().max() == 1
    assert table["split"].value_counts().to_dict() == {"val": 12, "test": 12}


def test_cases_read_all_leads_and_agree_with_recordings(clinic):
    classifier = ec.load_classifier(compute_peaks, CONFIG | {"units": "uV"})
    cases = open_cases(classifier, clinic, split="test")
    assert cases.exclusions == {"in another split": 12}
    for subset in (cases, cases.take([5, 0, 0])):
        recordings = list(subset.iter_recordings())
        assert recordings[0].signal.shape == (12, 1000)
        np.testing.assert_allclose(classifier.predict_recordings(recordings), predict_logits(classifier, subset))
    assert predict_logits(classifier, cases).max() > 100


def test_onnx_commands_agree_with_the_callable(clinic, tmp_path, run):
    model = write_onnx_peaks(tmp_path / "peaks.onnx", (3, 500, 2), axis=1, sampling_rate="100")
    config = read_model_config(CONFIG | {"layout": "channels_last"})
    with pytest.raises(ec.InputError, match="model records 100"):
        ec.load_classifier(model, config | {"sampling_rate": 250})
    with pytest.raises(ec.InputError, match="input has the shape"):
        ec.load_classifier(model, CONFIG)
    del config["sampling_rate"], config["sample_count"]
    (tmp_path / "model.toml").write_text(format_model_config(config))
    options = ("--checkpoint", model, "--model-config", tmp_path / "model.toml")
    run("predict", *options, "-d", clinic, "-o", tmp_path / "table.csv")
    stored = ec.read_predictions(tmp_path / "table.csv")
    expected = ec.evaluate_run(compute_peaks, clinic, config=CONFIG)
    np.testing.assert_allclose(stored.test.outcomes.probs, expected.test.outcomes.probs, atol=1e-6)
    assert '"n_test": 12' in run("evaluate", *options, "-d", clinic, "--no-calibration", "--json").out
    assert "inference_time_ms" in run("benchmark", *options, "--json").out


@pytest.mark.parametrize(
    "changes",
    [
        {"task": "binary", "classes": {"LBBB": ["CLBBB"]}},
        {"task": "multiclass"},
        {"classes": {"LBBB": ["CLBBB"], "Normal": ["NORMM"]}},
    ],
)
def test_table_is_read_back_with_its_labels(clinic, tmp_path, changes):
    table = ec.predict_corpus(compute_peaks, clinic, CONFIG | changes)
    table.to_csv(tmp_path / "table.csv", index=False)
    stored = ec.read_predictions(tmp_path / "table.csv")
    expected = ec.evaluate_run(compute_peaks, clinic, config=CONFIG | changes)
    column = "LBBB"
    np.testing.assert_allclose(
        stored.test.outcomes.probs[:, stored.classes.index(column)],
        expected.test.outcomes.probs[:, expected.classes.index(column)],
    )


def test_mistyped_label_is_reported_and_not_negative(clinic):
    table = ec.predict_corpus(compute_peaks, clinic, CONFIG | {"classes": {"LBBB": ["CLBBB"], "Normal": ["NORMM"]}})
    assert "true_Normal" not in table
    assert any("'NORMM'" in note and "'NORM'" in note for note in table.attrs["notes"])
    with pytest.raises(ec.InputError, match="XX, YY"):
        ec.evaluate_run(compute_peaks, clinic, config=CONFIG | {"classes": {"A": ["XX"], "B": ["YY"]}})


def test_statements_match_equivalent_snomed_codes(challenge):
    table = ec.predict_corpus(compute_peaks, challenge, CONFIG | {"classes": {"AF": ["AFIB"], "RBBB": [59118001]}})
    assert table[["true_AF", "true_RBBB"]].to_numpy().tolist() == [[1, 1], [0, 0], [0, 1], [0, 0]]
    assert table["age"].tolist() == [60, 61, 62, 63]
    assert set(table["sex"]) == {"female"}


def test_single_label_rows_without_a_class_are_counted(challenge):
    config = CONFIG | {"task": "multiclass", "classes": {"AF": ["AFIB"], "Sinus": ["SR"]}}
    table = ec.predict_corpus(compute_peaks, challenge, config)
    assert table["record"].tolist() == ["A0", "A1"]
    assert table.attrs["exclusions"] == {"not exactly one of the model's classes": 2}


def test_unlabeled_file_directory_and_zip_agree(clinic, tmp_path):
    directory = tmp_path / "files"
    directory.mkdir()
    shutil.copy(clinic / "ecgs.npz", directory)
    expected = ec.predict_corpus(compute_peaks, clinic, CONFIG).filter(regex="record|prob_")
    for data in (directory, directory / "ecgs.npz", shutil.make_archive(tmp_path / "archive", "zip", directory)):
        table = ec.predict_corpus(compute_peaks, data, CONFIG)
        pd.testing.assert_frame_equal(table.drop(columns=["patient", "split"]), expected)


def test_run_predicts_as_it_evaluates_and_never_holds_out_training_subjects(clinic, tmp_path):
    run_directory = tmp_path / "run"
    ec.train_run("resnet1d", clinic, run_directory, width=4, epochs=1)
    table = ec.predict_corpus(run_directory, clinic).set_index("record")
    evaluated = ec.evaluate_run(run_directory, clinic).test
    assert set(table.index[table["split"] == "test"]) == set(evaluated.rows["record"])
    np.testing.assert_allclose(table.loc[evaluated.rows["record"], "prob_NORM"], evaluated.outcomes.probs[:, 1], 1e-5)

    site = shutil.copytree(clinic, tmp_path / "site")
    pd.read_csv(site / "labels.csv").replace({"NORM": "healthy"}).to_csv(site / "labels.csv", index=False)
    config = {"classes": {"NORM": ["healthy"]}}
    mapped = ec.predict_corpus(run_directory, site, config).set_index("record")
    assert mapped["true_NORM"].equals(table["true_NORM"])
    assert (mapped["split"] == "train").equals(table["split"] == "train")
    assert any("trained on" in note for note in mapped.attrs["notes"])
    with pytest.raises(ec.InputError, match="records the classes"):
        ec.load_classifier(run_directory, {"classes": {"Other": ["healthy"]}})


def test_deepecgkit_record_is_used_and_the_rest_is_required(tmp_path):
    path = tmp_path / "model.pt"
    record = {"normalization": "none", "leads": ["II"], "segment_duration_seconds": 30}
    network = write_deepecgkit_checkpoint(path, 1, **record)
    with pytest.raises(ec.InputError, match="does not record units, task, classes"):
        ec.load_classifier(path)
    classifier = ec.load_classifier(path, {"units": "mV", "task": "multiclass", "classes": ["Normal", "AF"]})
    signal = np.random.default_rng(0).standard_normal((1, 3000)).astype(np.float32)
    logits = classifier.predict_recordings([ec.Recording(signal, 100, ("II",))])
    np.testing.assert_allclose(logits, network(torch.from_numpy(signal[None])).detach(), atol=1e-5)


def test_config_survives_formatting_as_toml():
    config = read_model_config(CONFIG | {"classes": {'A "b" = é': ["x, y"], "B": []}})
    assert read_model_config(tomllib.loads(format_model_config(config))) == config


def test_form_asks_for_what_the_model_does_not_record(tmp_path):
    metadata = {key: str(value) for key, value in CONFIG.items() if key not in ("classes", "lead_names", "units")}
    model = write_onnx_peaks(tmp_path / "peaks.onnx", lead_names="V1,I", **metadata)
    page = AppTest.from_string(
        "import streamlit as st\nfrom ecgcore.ui.model_form import select_uploaded_classifier\n"
        "if classifier := select_uploaded_classifier():\n    st.text(classifier.config.classes)",
        default_timeout=60,
    ).run()
    page.file_uploader[0].upload(model.name, model.read_bytes()).run()
    assert "Units" in page.info[0].value
    next(box for box in page.selectbox if not box.disabled).select("mV")
    page.text_area[0].input("AF = AFIB, 164889003\nPVC").run()
    assert page.text[0].value == "{'AF': ('AFIB', '164889003'), 'PVC': ('PVC',)}"
