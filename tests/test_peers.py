"""Agreement with deepecgkit, ecgen and prdc, which keeps published numbers comparable."""

import numpy as np
import pytest
import scipy.linalg
from scipy.special import expit

import ecgcore
from devtools.examples import create_calibrated_predictions
from ecgcore.core.leads import STANDARD_LEADS

pytestmark = pytest.mark.filterwarnings("ignore")
TASKS = ["binary", "multiclass", "multilabel"]
FS = 250


@pytest.fixture
def deepecgkit():
    return pytest.importorskip("deepecgkit.evaluation")


@pytest.fixture
def ecgen(monkeypatch):
    # ecgen passes `disp` to sqrtm and expects a pair, a form that SciPy has removed.
    sqrtm = scipy.linalg.sqrtm
    monkeypatch.setattr(scipy.linalg, "sqrtm", lambda matrix, disp: (sqrtm(matrix), None))
    return pytest.importorskip("ecgen.evaluation")


@pytest.fixture(scope="module")
def ecg_sets():
    return np.split(ecgcore.sample(n=90, seed=0, fs=FS), 3)


@pytest.fixture
def feature_sets():
    return np.random.default_rng(0).standard_normal((2, 200, 10))


def assert_calibration_agrees(peer, labels, probabilities):
    metrics = ecgcore.calculate_calibration_metrics(labels, probabilities)
    expected_metrics = peer.calculate_calibration_metrics(labels, probabilities)
    for name in ("ece", "adaptive_ece", "mce", "brier"):
        assert metrics[name] == pytest.approx(expected_metrics[name], abs=1e-6), name
    logits = ecgcore.probabilities_to_logits(probabilities)
    expected_temperature = peer.fit_temperature(logits, labels, metrics["task"])
    assert ecgcore.TemperatureScaler().fit(logits, labels).temperature == pytest.approx(expected_temperature, abs=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_calibration_agrees_on_simulated_predictions(deepecgkit, task):
    labels, probabilities, _ = create_calibrated_predictions(task)
    assert_calibration_agrees(deepecgkit, labels, probabilities)


@pytest.mark.parametrize(
    "filenames", [["ptbxl-xresnet1d101"], ["code-test/model_1.npy", "code-test/gold_standard.csv"]]
)
def test_calibration_agrees_on_published_predictions(deepecgkit, link_real_data, filenames):
    directory = link_real_data("samples") / "predictions"
    outcomes = ecgcore.read_predictions(*(directory / filename for filename in filenames)).test.outcomes
    assert_calibration_agrees(deepecgkit, outcomes.labels, outcomes.probs)


@pytest.mark.parametrize("task", TASKS)
def test_linear_probe_agrees(deepecgkit, task):
    labels, _, logits = create_calibrated_predictions(task, 1200)
    features = np.column_stack([logits, np.random.default_rng(1).standard_normal((1200, 30))])
    train = (features[:800], labels[:800])
    test = (features[800:], labels[800:])
    metrics = ecgcore.linear_probe(*train, *test).metrics
    expected_metrics = deepecgkit.linear_probe(train, test).metrics
    assert metrics == pytest.approx({name: expected_metrics[name] for name in metrics}, abs=0.005)


def test_handcrafted_features_agree_except_for_heart_rate(ecgen, ecg_sets):
    expected = ecgen.handcrafted_features(ecg_sets[0], FS)[:, 1:]
    assert ecgcore.handcrafted_features(ecg_sets[0], FS)[:, 1:] == pytest.approx(expected, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "frechet_distance",
        "mmd_rbf",
        "inter_lead_correlation_error",
        "einthoven_residual",
        "reconstruction_metrics",
        "memorization_ratio",
        "label_metrics",
    ],
)
def test_generator_metric_agrees(ecgen, ecg_sets, feature_sets, name):
    reference, generated, train = ecg_sets
    first, second = feature_sets
    arguments = {
        "frechet_distance": (first, second + 0.2),
        "mmd_rbf": (first, second + 0.2),
        "inter_lead_correlation_error": (reference, generated),
        "einthoven_residual": (reference * np.linspace(1, 2, 12)[:, None], STANDARD_LEADS),
        "reconstruction_metrics": (generated, reference, np.arange(12) > 5),
        "memorization_ratio": (generated, train, reference),
        "label_metrics": (expit(first), first + second > 0),
    }[name]
    expected = getattr(ecgen, name)(*arguments)
    assert getattr(ecgcore, name)(*arguments) == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_precision_and_recall_agree(ecgen, feature_sets):
    metrics = ecgcore.precision_recall(*feature_sets)
    assert {name: metrics[name] for name in ("precision", "recall")} == ecgen.precision_recall(*feature_sets)


def test_density_and_coverage_agree():
    prdc = pytest.importorskip("prdc")
    reference, generated = np.random.default_rng(0).standard_normal((2, 1000, 20))
    generated += 0.1
    assert ecgcore.precision_recall(reference, generated, 5) == pytest.approx(
        prdc.compute_prdc(reference, generated, 5)
    )


def test_sample_draws_the_ecgs_of_an_ecgen_model():
    model = pytest.importorskip("ecgen.families.vae.vae_lightning").VAELightning().eval()
    model.data_info = {"fs": 500, "seq_length": 1024, "scale": "none", "lead_names": list(STANDARD_LEADS)}
    expected = pytest.importorskip("ecgen").sample(model, 2, seed=3)
    np.testing.assert_allclose(ecgcore.sample(model, 2, seed=3), expected, atol=1e-6)
