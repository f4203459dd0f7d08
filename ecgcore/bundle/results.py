"""Builds the bundled generator and label classifier, and the results that derive from the bundled weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ecgcore.bundle.classifiers import ENCODER_MODELS, ENCODER_SOURCES, get_work_directory
from ecgcore.core.array_types import Array
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.metric_registry import METRICS
from ecgcore.core.progress import Progress
from ecgcore.core.storage import ASSETS, to_versioned_json, write_arrays, write_file
from ecgcore.datasets.loading import open_corpus
from ecgcore.datasets.recording_set import open_corpus_set
from ecgcore.datasets.registry import SUPERCLASSES
from ecgcore.datasets.splits import PTBXL_TEST_FOLD
from ecgcore.datasets.windows import prepare_windows
from ecgcore.evaluation.builtin_sets import generate_builtin_set
from ecgcore.evaluation.checks.adherence import LABEL_CLASSIFIER_PATH
from ecgcore.evaluation.checks.registry import CHECKS
from ecgcore.evaluation.feature_extraction import TWELVE_LEAD_ENCODER_PATH, extract_feature_set
from ecgcore.evaluation.feature_set import Profile
from ecgcore.evaluation.pipeline import score_generators
from ecgcore.evaluation.results import EXAMPLE_REPORT_PATH, REFERENCE_FORMAT, REFERENCE_PATH
from ecgcore.generation.flow.checkpoint import BUNDLED_GENERATOR_PATH
from ecgcore.generation.flow.training import LABEL_CLASSIFIER_FOLD, train_generator
from ecgcore.models.checkpoints import CheckpointMetadata, save_checkpoint
from ecgcore.models.classification import Augmentation, predict_logits, train_classifier
from ecgcore.models.training import TrainingConfig
from ecgcore.stats.bootstrap import encode_groups
from ecgcore.stats.classification_metrics import compute_class_aurocs
from ecgcore.stats.projection import embed_2d
from ecgcore.transfer.pipeline import cross_dataset_transfer

# Limits the size of the bundled embeddings.
_MAX_EMBEDDING_POINTS = 800
# Empirical.
_LABEL_CLASSIFIER_CONFIG = TrainingConfig(epochs=60, lr=5e-3, batch_size=32, weight_decay=0.05)


def _resolve_output_path(asset_path: Path, output_directory: Path) -> Path:
    return output_directory / asset_path.relative_to(ASSETS)


def build_generator(output_directory: Path, progress: Progress) -> None:
    """Train the flow generator on PTB-XL."""
    path = get_work_directory() / BUNDLED_GENERATOR_PATH.name
    train_generator("ptbxl", path, overwrite=True, progress=progress)
    write_file(_resolve_output_path(BUNDLED_GENERATOR_PATH, output_directory), path.read_bytes())


def build_label_classifier(output_directory: Path, progress: Progress) -> None:
    """Train the classifier of the label adherence check, and save it with its test AUROCs."""
    windows = prepare_windows(open_corpus("ptbxl"), fs=100, leads=STANDARD_LEADS, progress=progress)
    training_rows = np.flatnonzero(windows.rows["fold"] == LABEL_CLASSIFIER_FOLD)
    test_rows = np.flatnonzero(windows.rows["fold"] == PTBXL_TEST_FOLD)
    metadata = CheckpointMetadata(
        "xresnet",
        16,
        STANDARD_LEADS,
        100,
        10,
        "centre",
        SUPERCLASSES,
        "multilabel",
        "ptbxl",
        tuple(np.unique(windows.subjects[training_rows])),
    )
    model = metadata.build(0)
    train_classifier(
        model,
        windows.signals,
        windows.labels,
        _LABEL_CLASSIFIER_CONFIG,
        train_rows=training_rows,
        scaling=metadata.scaling,
        augmentation=Augmentation(0.256),
        progress=progress,
    )
    aurocs = compute_class_aurocs(
        windows.labels[test_rows].astype(bool),
        predict_logits(model, windows.signals, test_rows, scaling=metadata.scaling),
    )[:, 0]
    path = _resolve_output_path(LABEL_CLASSIFIER_PATH, output_directory)
    save_checkpoint(path, model, metadata, half=True)
    write_file(
        path.with_suffix(".json"),
        to_versioned_json({"auroc": dict(zip(SUPERCLASSES, aurocs, strict=True))}),
    )


def _write_profile(path: Path, profile: Profile, **other_arrays: Array) -> None:
    write_arrays(
        path,
        {
            name: values.astype(np.float32 if name == "waveform" else np.float16)
            for name, values in profile.to_arrays().items()
        }
        | other_arrays,
    )


def build_reference_features(output_directory: Path, progress: Progress) -> None:
    """Extract the features of PTB-XL's test fold, with its labels and its grouping by subject."""
    reference = extract_feature_set(
        open_corpus_set("ptbxl", "test"), REFERENCE_FORMAT, TWELVE_LEAD_ENCODER_PATH, progress
    )
    assert reference.indicators is not None
    _write_profile(
        _resolve_output_path(REFERENCE_PATH, output_directory),
        reference.profile,
        labels=reference.indicators[list(SUPERCLASSES)].to_numpy(np.int8),
        subject_indices=encode_groups(reference.subjects, len(reference.names)).astype(np.int16),
    )


def build_example_report(output_directory: Path, progress: Progress) -> None:
    """Score the bundled generator against the reference features."""
    report = score_generators(None, [generate_builtin_set("flow")], progress=progress)
    path = _resolve_output_path(EXAMPLE_REPORT_PATH, output_directory)
    _write_profile(path, next(iter(report.generators.values())).generated.profile)
    metrics = {name: vars(METRICS[name]) for name, spec in CHECKS.items() if spec.label}
    write_file(path.with_suffix(".json"), to_versioned_json(report.summary() | {"metrics": metrics}))


def _get_bundled_encoders(model: str) -> dict[str, Path]:
    return {source: ASSETS / "encoders" / f"{model}-{source}.safetensors" for source in ENCODER_SOURCES}


def build_transfer_matrices(output_directory: Path, progress: Progress) -> None:
    """Compute each model's transfer matrix, with 2-D projections in place of the embeddings' features."""
    for model in ENCODER_MODELS:
        targets = [*ENCODER_SOURCES, "chapman"]
        matrix = cross_dataset_transfer(
            _get_bundled_encoders(model),
            targets=targets,
            keep_embeddings="all",
            floor_seeds=5,
            include_handcrafted=True,
            progress=progress,
        )
        for key, embedding in matrix.embeddings.items():
            subset = embedding.sample_rows(_MAX_EMBEDDING_POINTS)
            assert subset.features is not None  # keep_embeddings="all" retains them.
            projections: dict[str, Any] = {
                method: embed_2d(subset.features, method).astype(np.float16) for method in ("tsne", "pca")
            }
            compact_fields: dict[str, Any] = {
                "labels": subset.labels.astype(np.int8),
                "start_s": subset.start_s.astype(np.float32),
            }
            matrix.embeddings[key] = replace(subset, features=None, **projections, **compact_fields)
        matrix.write_files(output_directory / "matrices" / f"{model}.json")
