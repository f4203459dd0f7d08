"""Every public function gives the same result for each container of the same values, or an InputError."""

import inspect
import itertools
import sys
import warnings
from annotationlib import Format
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy
import torch

import ecgcore as ec
from devtools.examples import create_gaussian_ecg
from ecgcore.core.validation import to_floats, to_numpy
from ecgcore.models.inference import run_batches
from ecgcore.signal.hrv import compute_time_domain_indices
from ecgcore.transfer import probe
from ecgcore.validation.example import EXAMPLE_MODEL_PATH


def to_grad_tensor(array):
    return torch.tensor(array, requires_grad=array.dtype.kind == "f")


def to_nested_tensor_lists(array):
    return [to_nested_tensor_lists(row) if row.ndim > 1 else to_grad_tensor(row) for row in array]


def to_nullable(array):
    if array.ndim > 2:
        return [to_nullable(item) for item in array]
    dtype = {"f": "Float64", "i": "Int64", "b": "boolean"}[array.dtype.kind]
    return pd.Series(array, dtype=dtype) if array.ndim == 1 else pd.DataFrame(array, dtype=dtype)


def to_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def replace_last_value(array, value, dtype):
    array = array.astype(dtype)
    array.flat[-1] = value
    return array


def mask_last_value(array):
    return np.ma.array(array, mask=replace_last_value(np.zeros(array.shape), True, bool))


CONVERTERS = {
    "grad tensor": to_grad_tensor,
    "lists of tensors": to_nested_tensor_lists,
    "sparse tensor": lambda array: to_grad_tensor(array).to_sparse(),
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "nullable": to_nullable,
    "object": lambda array: array.astype(object),
    "masked": lambda array: np.ma.array(array, mask=False),
    "read-only": to_read_only,
    "negative strides": lambda array: np.flip(np.flip(array).copy()),
    "float16": lambda array: array.astype(np.float16) if array.dtype.kind == "f" else array.astype(np.uint8),
}

# Every value is exact in float16.
FS = 100
LEADS = ["I", "II", "III"]
rng = np.random.default_rng(0)
LABELS = np.arange(40) % 2
GROUPS = np.arange(40) // 2
PROBABILITIES = (rng.integers(1, 40, 40) + 20 * LABELS) / 64
LOGITS = 8 * PROBABILITIES - 4
INDICATORS = np.eye(2, dtype=int)[LABELS]
FEATURES, OTHER_FEATURES = rng.integers(-64, 64, (2, 40, 2)) / 32 + INDICATORS
ECGS, OTHER_ECGS = (
    np.round(128 * (create_gaussian_ecg(FS)[0][:400] + rng.normal(0, 0.03, (2, 6, 3, 400)))).astype(int) / 128
)
ECG = ECGS[0]
output_directories = (Path(f"output-{index}") for index in itertools.count())


@cache
def get_model():
    return ec.fit_classifier(ECGS, INDICATORS[:6], epochs=1, width=4)


def write_and_read_samples(samples):
    directory = next(output_directories)
    ec.write_samples(samples, directory, LEADS, FS)
    return [recording.signal for recording in ec.read_recordings(directory)]


def create_case(name, *arrays, **options):
    return name, (lambda *values: getattr(ec, name)(*values, **options), arrays)


CALIBRATION_FUNCTIONS = (
    "adaptive_calibration_error",
    "brier_score",
    "calculate_calibration_metrics",
    "compute_operating_points",
    "expected_calibration_error",
    "maximum_calibration_error",
    "plot_calibration_curve",
    "plot_precision_recall_curve",
    "plot_roc_curve",
    "resolve_task_shape",
)
FEATURE_PAIR_FUNCTIONS = (
    "adherence",
    "calculate_fid",
    "frechet_distance",
    "mmd_rbf",
    "nearest_neighbour_distances",
    "precision_recall",
    "reconstruction_error",
    "structural_similarity",
)
ECG_FUNCTIONS = (
    "assess_quality",
    "baseline_wander",
    "calculate_quality_metrics",
    "detect_r_peaks",
    "handcrafted_features",
    "heart_rate",
    "measure_intervals",
    "plot_ecg",
    "powerline_interference",
    "signal_to_noise_ratio",
)
CASES = dict(
    [
        *(create_case(name, LABELS, PROBABILITIES) for name in CALIBRATION_FUNCTIONS),
        *(create_case(name, FEATURES, OTHER_FEATURES) for name in FEATURE_PAIR_FUNCTIONS),
        *(create_case(name, ECG, fs=FS) for name in ECG_FUNCTIONS),
        create_case("distribution_metrics", ECGS, OTHER_ECGS, fs=FS),
        create_case("einthoven_residual", ECGS, lead_names=LEADS),
        create_case("embed_2d", FEATURES, method="pca"),
        create_case("find_copies", ECGS[:3], ECGS, OTHER_ECGS, fs=FS),
        create_case("fit_classifier", ECGS, LABELS[:6], multilabel=False, epochs=1, width=4),
        create_case("frechet_distance_from_moments", FEATURES[0], np.eye(2), FEATURES[1], 2 * np.eye(2)),
        create_case("inter_lead_correlation_error", ECGS, OTHER_ECGS),
        create_case("intra_class_diversity", FEATURES, LABELS),
        create_case("label_metrics", np.c_[1 - PROBABILITIES, PROBABILITIES], INDICATORS),
        create_case("linear_probe", FEATURES, LABELS, OTHER_FEATURES, LABELS),
        create_case("memorization_ratio", ECGS[:3], ECGS, OTHER_ECGS),
        create_case("mode_coverage", FEATURES, OTHER_FEATURES, n_clusters=2),
        create_case("pairwise_distance_diversity", FEATURES),
        create_case("perturb_signals", ECGS, fs=FS, kind="white_noise", severity=6),
        create_case("plot_embedding", FEATURES, LABELS),
        create_case("probabilities_to_logits", PROBABILITIES),
        create_case("reconstruction_metrics", ECGS, OTHER_ECGS, np.array([True, False, True])),
        create_case("select_thresholds", LABELS, PROBABILITIES, rule="youden"),
        create_case("tstr", ECGS, INDICATORS[:6], OTHER_ECGS, INDICATORS[:6], epochs=1, width=4),
    ]
) | {
    "ECGEvaluator": (
        lambda *arrays: ec.ECGEvaluator().generate_report(*arrays[:3], calibration_fit=arrays[3:]),
        (np.roll(LABELS, 1), LABELS, PROBABILITIES, LABELS, LOGITS),
    ),
    "FeatureExtractor": (lambda x: ec.FeatureExtractor(torch.nn.Flatten())(x), (ECGS,)),
    "TemperatureScaler": (lambda x, y: ec.TemperatureScaler().fit(x, y).transform(x), (LOGITS, LABELS)),
    "calibration_intervals": (
        lambda y, p, groups: ec.calibration_intervals(y, p, groups=groups, n_resamples=5),
        (LABELS, PROBABILITIES, GROUPS),
    ),
    "calibration_report": (
        lambda y, p, logits: ec.calibration_report(y, p, fit_targets=y, fit_logits=logits, eval_logits=logits),
        (LABELS, PROBABILITIES, LOGITS),
    ),
    "label_adherence": (lambda x, y: ec.label_adherence(get_model(), x, y), (ECGS, INDICATORS[:6])),
    "module_features": (lambda x: ec.module_features(get_model())(x), (ECGS,)),
    "plot_comparison_matrix": (lambda x: ec.plot_comparison_matrix(["a", "b"], x), (FEATURES[:2],)),
    "predict": (lambda x: ec.predict(get_model(), x), (ECGS,)),
    "compute_response_curves": (
        lambda values: ec.compute_response_curves(EXAMPLE_MODEL_PATH, "heart_rate", values, n_seeds=1).probabilities,
        (np.array([60.0, 120.0]),),
    ),
    "sample_recordings": (
        lambda obs: ec.sample_recordings(n=1, obs=obs, obs_mask=np.arange(12) < 2, fs=FS, steps=2, seed=0)[0].signal,
        (np.round(128 * np.tile(create_gaussian_ecg(FS)[0], (1, 12, 1))).astype(int) / 128,),
    ),
    "sample": (
        lambda obs, mask: ec.sample(n=1, obs=obs, obs_mask=mask, fs=FS, steps=2, seed=0),
        (np.round(128 * np.tile(create_gaussian_ecg(FS)[0], (1, 12, 1))).astype(int) / 128, np.arange(12) < 2),
    ),
    "write_samples": (write_and_read_samples, (ECGS,)),
}


def flatten_result(result):
    """Return the numbers and text in a result of any public function."""
    if hasattr(result, "to_plotly_json"):
        result = result.to_plotly_json()["data"]
    elif isinstance(result, torch.nn.Module):
        result = [parameter.detach().numpy() for parameter in result.parameters()]
    elif isinstance(result, pd.DataFrame):
        result = result.to_numpy()
    elif is_dataclass(result):
        result = [getattr(result, field.name) for field in fields(result)]
    if isinstance(result, Mapping):
        result = list(result.items())
    if isinstance(result, list | tuple):
        return [value for item in result for value in flatten_result(item)]
    return result.ravel().tolist() if isinstance(result, np.ndarray) else [result]


def call_function(function, arguments):
    try:
        return flatten_result(function(*arguments))
    except ec.InputError:
        return [ec.InputError]


def assert_same_result(result, expected, description):
    assert list(map(str, result)) == list(map(str, expected)), description


def test_sweep_covers_every_public_array_parameter():
    def has_array_parameter(function):
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
        return any("ArrayLike" in str(parameter.annotation) for parameter in parameters)

    functions = {name: getattr(ec, name) for name in dir(ec) if inspect.isfunction(getattr(ec, name))}
    assert {name for name, function in functions.items() if has_array_parameter(function)} <= set(CASES)


@pytest.mark.filterwarnings("ignore::ecgcore.core.errors.MeasurementWarning")
@pytest.mark.parametrize("name", CASES)
def test_every_container_gives_the_plain_result(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, arrays = CASES[name]
    expected = flatten_result(function(*arrays))
    for description, convert in CONVERTERS.items():
        assert_same_result(flatten_result(function(*map(convert, arrays))), expected, description)


@pytest.mark.filterwarnings("ignore::ecgcore.core.errors.MeasurementWarning")
@pytest.mark.parametrize("name", CASES)
def test_masked_value_gives_the_result_of_nan(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, arrays = CASES[name]
    for index, array in enumerate(arrays):
        expected, result = (
            call_function(function, [*arrays[:index], variant, *arrays[index + 1 :]])
            for variant in (replace_last_value(array, np.nan, float), mask_last_value(array))
        )
        assert_same_result(result, expected, f"argument {index}")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.ma.masked_equal([1, 2], 2), np.ma.array([3, 4])], [[1, np.nan], [3, 4]]),
        ([1.0, np.ma.masked], [1, np.nan]),
        ([[1, None], [pd.NA, 4]], [[1, np.nan], [np.nan, 4]]),
        ([0.5, torch.tensor(2, dtype=torch.bfloat16, requires_grad=True)], [0.5, 2]),
        (pd.Series([np.array([1, 2]), np.array([3, 4])]), [[1, 2], [3, 4]]),
        (pd.Series([True, None], dtype="boolean"), [1, np.nan]),
        (scipy.sparse.csr_array([[0, 2]]), [[0, 2]]),
        (torch.tensor([1 + 2j]).conj().imag, [-2]),
    ],
)
def test_containers_convert_to_numbers(values, expected):
    array = to_numpy(values)
    assert array.dtype.kind in "if"
    np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (torch.empty(3, device="meta"), "tensor on device 'meta'"),
        ([torch.zeros(2, requires_grad=True), torch.zeros(3)], "rows of different lengths"),
        (scipy.sparse.coo_array((10**6, 10**6)), "as a dense array would take"),
        ({1.0, 2.0}, "got set"),
        (iter([1.0]), "got list_iterator"),
        (np.array(["2020-01-01"], "datetime64[D]"), "real numbers; got dtype datetime64"),
    ],
)
def test_unconvertible_values_are_refused(values, message):
    with pytest.raises(ec.InputError, match=message):
        to_floats(values, "x")


def test_plain_array_is_not_copied():
    assert to_floats(FEATURES) is FEATURES


def test_large_integer_ids_stay_distinct():
    assert len(set(to_numpy(np.array([2**63 + 1, 2**63 + 2, -1], object)))) == 3


@pytest.mark.parametrize("label", [np.inf, -np.inf, np.nan, None])
def test_linear_probe_refuses_non_finite_label(label):
    with pytest.raises(ec.InputError, match="test_labels has a missing or infinite value in row 39"):
        ec.linear_probe(FEATURES, LABELS, FEATURES, [*LABELS[:-1], label])


def test_nan_in_a_list_of_names_is_not_a_group():
    with pytest.raises(ec.InputError, match="missing or infinite value in row 39"):
        ec.calibration_intervals(LABELS, PROBABILITIES, groups=[*(f"p{group}" for group in GROUPS[:-1]), np.nan])


def test_missing_value_in_a_mask_is_refused():
    with pytest.raises(ec.InputError, match="unobserved has a missing"):
        ec.reconstruction_metrics(ECGS, OTHER_ECGS, [True, None, False])


@pytest.mark.parametrize(
    "plot",
    [
        lambda convert: ec.plot_evaluation_results({"auroc": convert(0.75), "name": "a"}),
        lambda convert: ec.plot_comparison_matrix({"a": {"ece": convert(0.25)}, "b": {"ece": convert(0.5)}}),
        lambda convert: ec.plot_comparison_matrix(["a", "b"], {"ece": convert([0.25, 0.5])}),
        lambda convert: ec.plot_comparison_matrix(["a", "b"], [{"ece": convert(0.25)}, {"ece": convert(0.5)}]),
    ],
)
def test_metric_mappings_accept_grad_tensors(plot):
    assert plot(lambda value: torch.tensor(value, requires_grad=True)).data == plot(lambda value: value).data


@pytest.mark.parametrize(
    "table", [pd.DataFrame({"ece": [0.25, 0.5]}), pd.DataFrame({"ece": [0.5, 0.25]}, index=["b", "a"])]
)
def test_comparison_table_is_matched_by_index_if_it_has_one(table):
    expected = ec.plot_comparison_matrix(["a", "b"], {"ece": [0.25, 0.5]})
    assert ec.plot_comparison_matrix(["a", "b"], table).data == expected.data


@pytest.mark.parametrize("converter", ["negative strides", "big-endian", "read-only"])
def test_run_batches_accepts_any_memory_layout(converter):
    output = run_batches(torch.neg_, CONVERTERS[converter](ECGS), device=torch.device("cpu"), batch_size=4)
    np.testing.assert_array_equal(output, -ECGS)


def create_beats(gap_indices=()):
    peaks = np.random.default_rng(0).integers(350, 450, 400).cumsum()
    return peaks, ~np.isin(np.arange(399), gap_indices)


@pytest.mark.parametrize("gap_indices", [(), (5, 6, 200)])
def test_variability_equals_neurokit(gap_indices):
    import neurokit2

    peaks, is_nn = create_beats(gap_indices)
    intervals = {"RRI": 1000 * np.diff(peaks)[is_nn] / 512, "RRI_Time": peaks[1:][is_nn] / 512}
    expected = neurokit2.hrv_time(intervals, sampling_rate=512).loc[0, ["HRV_SDNN", "HRV_RMSSD", "HRV_pNN50"]]
    assert list(compute_time_domain_indices(peaks, is_nn, 512).values()) == pytest.approx(list(expected))


@pytest.mark.filterwarnings("error")
def test_variability_without_successive_intervals_is_nan_and_does_not_warn():
    indices = compute_time_domain_indices(*create_beats(range(0, 399, 2)), 512)
    assert np.isnan(list(indices.values())).all()


@pytest.mark.filterwarnings("error")
def test_probe_at_its_iteration_limit_does_not_warn_and_equals_the_pipeline(monkeypatch):
    monkeypatch.setattr(probe, "_MAX_ITERATIONS", 2)
    with pytest.warns(match="failed to converge"):
        expected = ec.build_probe().fit(FEATURES, LABELS).predict_proba(OTHER_FEATURES)
    np.testing.assert_array_equal(probe.compute_probe_probabilities(FEATURES, LABELS, OTHER_FEATURES, 2), expected)


def test_concurrent_calls_leave_the_warning_filters_unchanged():
    def compute_results(_):
        return ec.linear_probe(FEATURES, LABELS, FEATURES, LABELS), compute_time_domain_indices(*create_beats(), 512)

    compute_results(None)  # Imports add filters.
    expected = list(warnings.filters)
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(compute_results, range(80)))
    finally:
        sys.setswitchinterval(switch_interval)
    assert warnings.filters == expected
