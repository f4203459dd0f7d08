"""Speed of the public functions against peer libraries. Each benchmark imports only the peers that it needs."""

import contextlib
import io
import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch

import ecgcore
from benchmarks.timing import compare_speed, format_speedup, measure_alternately, measure_seconds, use_empty_cache
from devtools.examples import create_calibrated_predictions
from devtools.rounding import format_ceiling, format_floor
from ecgcore.core.storage import get_data_directory
from ecgcore.models.architectures import ARCHITECTURES, build_classifier
from ecgcore.models.checkpoints import CheckpointMetadata, save_checkpoint

_MATRIX_CORPUS = "af-classification"


def benchmark_calibration():
    """Time the calibration metrics, the temperature fit and the bootstrap against deepecgkit."""
    from deepecgkit import evaluation as peer

    results = {}
    for row_count in (1_000_000, 2_000):
        labels, probabilities, logits = create_calibrated_predictions("multiclass", row_count, class_count=5)
        results[f"four metrics, {row_count:,} × 5, deepecgkit"] = compare_speed(
            lambda: ecgcore.calculate_calibration_metrics(labels, probabilities),
            lambda: peer.calculate_calibration_metrics(labels, probabilities),
            round_count=6,
        )
        results[f"temperature, {row_count:,} × 5, deepecgkit"] = compare_speed(
            lambda: ecgcore.TemperatureScaler().fit(2 * logits, labels),
            lambda: peer.TemperatureScaler().fit(2 * logits, labels),
        )

    predictions = ecgcore.read_predictions(get_data_directory() / "samples" / "predictions" / "ptbxl-xresnet1d101")
    labels = predictions.test.outcomes.labels
    probabilities = predictions.test.outcomes.probs

    def bootstrap_with_peer():
        for indices in np.random.default_rng(0).integers(len(labels), size=(1000, len(labels))):
            peer.calculate_calibration_metrics(labels[indices], probabilities[indices])

    results["1,000 resamples of 2,203 × 71, a loop over deepecgkit"] = compare_speed(
        lambda: ecgcore.calibration_intervals(labels, probabilities), bootstrap_with_peer, round_count=2
    )
    return results


def _write_untrained_checkpoint(path):
    metadata = CheckpointMetadata(
        model="kanres",
        width=32,
        leads=("single",),
        fs=300,
        seconds=10,
        scaling="zscore",
        classes=tuple("abcd"),
        task="multiclass",
        corpus=_MATRIX_CORPUS,
        training_subjects=(),
    )
    save_checkpoint(path, metadata.build(1), metadata)


def _write_untrained_peer_checkpoint(path):
    from deepecgkit.registry import get_model

    config = {"input_channels": 1, "output_size": 4}
    weights = get_model("kanres")(**config).state_dict()
    torch.save({"model_state_dict": weights, "model_config": {"name": "kanres", **config}}, path)


def _benchmark_transfer_matrix():
    """Time a matrix of one encoder and one untrained baseline, starting from the files of CinC 2017."""
    from deepecgkit import evaluation as peer

    with tempfile.TemporaryDirectory() as directory:
        checkpoint_path = Path(directory) / "ecgcore.safetensors"
        peer_checkpoint_path = Path(directory) / "deepecgkit.pt"
        _write_untrained_checkpoint(checkpoint_path)
        _write_untrained_peer_checkpoint(peer_checkpoint_path)
        peer_options = {"targets": [_MATRIX_CORPUS], "download": False}

        def time_peer():
            # deepecgkit gets new symbolic links in each round, so that it reuses no file that it has written.
            with tempfile.TemporaryDirectory() as links_directory:
                corpus_directory = Path(links_directory) / _MATRIX_CORPUS
                corpus_directory.mkdir()
                for path in (get_data_directory() / _MATRIX_CORPUS).iterdir():
                    (corpus_directory / path.name).symlink_to(path)
                return measure_seconds(
                    lambda: peer.cross_dataset_transfer(
                        {_MATRIX_CORPUS: peer_checkpoint_path}, "kanres", data_dir=str(corpus_directory), **peer_options
                    )
                )

        def time_matrix(path):
            return measure_seconds(lambda: ecgcore.cross_dataset_transfer({_MATRIX_CORPUS: path}, floor_seeds=1))

        builtin_model_seconds, peer_model_seconds, peer_seconds = measure_alternately(
            lambda: time_matrix(checkpoint_path), lambda: time_matrix(peer_checkpoint_path), time_peer, round_count=2
        )
    return {
        "a matrix from files, each tool's kanres, deepecgkit": format_speedup(builtin_model_seconds, peer_seconds),
        "a matrix from files, deepecgkit's kanres, deepecgkit": format_speedup(peer_model_seconds, peer_seconds),
    }


def _simulate_embeddings():
    """Return 3,000 × 128 rectified features that form 8 clusters in a 12-dimensional subspace."""
    rng = np.random.default_rng(0)
    offsets = rng.standard_normal((3000, 12))
    centers = 2 * rng.standard_normal((8, 12))
    latents = offsets + centers[rng.integers(len(centers), size=len(offsets))]
    features = latents @ rng.standard_normal((12, 128))
    return np.maximum(features + rng.standard_normal(features.shape), 0)


def benchmark_transfer():
    """Time t-SNE and the transfer matrix against deepecgkit."""
    from deepecgkit import evaluation as peer
    from sklearn.manifold import trustworthiness

    features = _simulate_embeddings()
    with use_empty_cache():
        score = trustworthiness(features, ecgcore.embed_2d(features))
        peer_score = trustworthiness(features, peer.embed_2d(features))
    return {
        "t-SNE, 3,000 × 128, deepecgkit": compare_speed(
            lambda: ecgcore.embed_2d(features), lambda: peer.embed_2d(features), round_count=2
        ),
        "t-SNE trustworthiness": f"{format_floor(score, '.4f')} against {format_ceiling(peer_score, '.4f')}",
        **_benchmark_transfer_matrix(),
    }


def benchmark_signals():
    """Time R-peak detection against SleepECG, quality assessment against NeuroKit2, and measuring against openecg."""
    import neurokit2
    import openecg
    import sleepecg

    header_paths = (get_data_directory() / "mitdb").glob("???.hea")
    leads = [ecgcore.read_recordings(path)[0].signal[0].astype(float) for path in header_paths]
    ecgs = [recording.signal for recording in ecgcore.read_recordings(get_data_directory() / "chapman")[:40]]

    def assess_with_neurokit():
        for lead in itertools.chain.from_iterable(ecgs):
            with contextlib.suppress(Exception):  # NeuroKit2 raises on a lead in which it detects no beat.
                neurokit2.ecg_quality(neurokit2.ecg_clean(lead, 500), sampling_rate=500, method="zhao2018")

    def measure_with_openecg():
        for ecg in ecgs:
            openecg.report(ecg[1], 500)

    return {
        "R peaks, 48 MIT-BIH records, SleepECG": compare_speed(
            lambda: [ecgcore.detect_r_peaks(lead, 360) for lead in leads],
            lambda: [sleepecg.detect_heartbeats(lead, 360) for lead in leads],
            round_count=6,
        ),
        "quality of 40 12-lead ECGs, NeuroKit2": compare_speed(
            lambda: [ecgcore.assess_quality(ecg, 500) for ecg in ecgs], assess_with_neurokit
        ),
        "beat types and intervals of lead II of 40 ECGs, openecg": compare_speed(
            lambda: [ecgcore.measure_intervals(ecg[1], 500) for ecg in ecgs], measure_with_openecg
        ),
        "the same of all 12 leads, openecg on lead II": compare_speed(
            lambda: [ecgcore.measure_intervals(ecg, 500) for ecg in ecgs], measure_with_openecg
        ),
    }


def benchmark_generators():
    """Time sampling against Pulse2Pulse, and the distribution metrics against ecgen and prdc."""
    import deepfakeecg
    import prdc
    from ecgen import evaluation as ecgen

    large_sets = np.random.default_rng(0).standard_normal((2, 10_000, 151))
    small_sets = large_sets[:, :500]
    ecgs = ecgcore.sample(n=500, seed=0)
    pulse2pulse = deepfakeecg.Generator().eval()

    @torch.inference_mode()
    def sample_pulse2pulse():
        for _ in range(16):
            pulse2pulse(torch.rand(32, 8, 5000) * 2 - 1)

    with contextlib.redirect_stdout(io.StringIO()):  # prdc prints the set sizes.
        return {
            "512 ECGs of 12 × 5,000, Pulse2Pulse": compare_speed(
                lambda: ecgcore.sample(n=512, seed=1), sample_pulse2pulse
            ),
            "512 ECGs with a checked pattern, Pulse2Pulse": compare_speed(
                lambda: ecgcore.sample(n=512, seed=1, cond={"labels": ["CLBBB"]}), sample_pulse2pulse
            ),
            "512 ECGs with a superclass, Pulse2Pulse": compare_speed(
                lambda: ecgcore.sample(n=512, seed=1, cond={"labels": ["MI"]}), sample_pulse2pulse
            ),
            "MMD, 500 + 500, ecgen": compare_speed(
                lambda: ecgcore.mmd_rbf(*small_sets), lambda: ecgen.mmd_rbf(*small_sets), round_count=6
            ),
            "precision and recall, 500 + 500, ecgen": compare_speed(
                lambda: ecgcore.precision_recall(*small_sets),
                lambda: ecgen.precision_recall(*small_sets),
                round_count=6,
            ),
            "precision, recall, density and coverage, 10,000 + 10,000, prdc": compare_speed(
                lambda: ecgcore.precision_recall(*large_sets), lambda: prdc.compute_prdc(*large_sets, 3), round_count=2
            ),
            "handcrafted features, 500 × 12 × 5,000, ecgen": compare_speed(
                lambda: ecgcore.handcrafted_features(ecgs, 500), lambda: ecgen.handcrafted_features(ecgs, 500)
            ),
        }


def _compare_with_eager_torch(architecture, shape):
    signals = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    model = build_classifier(architecture, n_leads=shape[1], n_classes=4).eval()
    extractor = ecgcore.FeatureExtractor(model, device="cpu")

    @torch.no_grad()
    def embed_eagerly():
        return torch.cat([model.features(batch) for batch in torch.from_numpy(signals).split(64)]).numpy()

    speedup = compare_speed(lambda: extractor(signals), embed_eagerly)
    max_error = np.abs(extractor(signals) - embed_eagerly()).max()
    return f"{speedup}; outputs within {format_ceiling(max_error, '.0e')}"


def benchmark_inference():
    """Time `FeatureExtractor` against the same module in eager torch."""
    return {
        f"{architecture} on {shape}, eager torch": _compare_with_eager_torch(architecture, shape)
        for shape, architecture in itertools.product([(512, 1, 3000), (400, 2, 4500)], ARCHITECTURES)
    }
