"""Trains the bundled example runs and the transfer matrix's encoders."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.core.progress import Progress
from ecgcore.core.storage import get_data_directory, write_arrays
from ecgcore.datasets.loading import open_corpus
from ecgcore.datasets.preparation import SINGLE_LEAD, InputSpec
from ecgcore.datasets.splits import SplitName
from ecgcore.datasets.windows import prepare_windows
from ecgcore.io.containers import load_npz
from ecgcore.io.predictions.files import RUN_METADATA_NAME
from ecgcore.models.checkpoints import CHECKPOINT_NAME, CheckpointMetadata, Scaling, load_checkpoint, save_checkpoint
from ecgcore.models.classification import Augmentation, train_classifier
from ecgcore.models.devices import select_device
from ecgcore.models.training import TrainingConfig
from ecgcore.runs.training import train_run

_CINC = {"corpus": "af-classification", "seed": 1, "sampling_rate": 100, "seconds": 30, "width": 16, "lr": 5e-3}
_EXAMPLE_RUNS: dict[str, dict[str, Any]] = {
    **{
        f"ptbxl-{model}-seed{seed}": {"model": model, "corpus": "ptbxl", "seed": seed}
        for model in ("xresnet", "resnet1d")
        for seed in (1, 2, 3)
    },
    "af-classification-xresnet-seed1": _CINC | {"model": "xresnet"},
    "af-against-rest-crnn-seed1": _CINC | {"model": "crnn", "positive_class": "AF"},
}
ENCODER_MODELS = ("kanres", "crnn")
# Empirical.
_ENCODER_EPOCHS = {"af-classification": 20, "ptbxl": 30, "mitdb": 10}
ENCODER_SOURCES = tuple(_ENCODER_EPOCHS)
_TWELVE_LEAD_ENCODER_RUN = "ptbxl-xresnet-seed1"
# PTB-XL statements that have a SNOMED code, and positives in Chapman.
_DIAGNOSIS_STATEMENTS = ("AFIB", "SBRAD", "STACH", "1AVB", "CRBBB", "CLBBB", "PVC")
_DIAGNOSIS_WIDTH = 24
_DIAGNOSIS_TRAINING = TrainingConfig(epochs=19, lr=5e-3, batch_size=64, weight_decay=0.05, seed=1)
# Long enough for a rhythm, and usually for the one premature beat of a record.
_DIAGNOSIS_CROP = 0.64


def get_work_directory() -> Path:
    """Return the directory for training output, which keeps manifests and training states out of the assets."""
    return get_data_directory() / "bundle"


def _get_or_train_run(name: str, settings: dict[str, Any], progress: Progress) -> Path:
    directory = get_work_directory() / name
    if not (directory / RUN_METADATA_NAME).is_file():
        train_run(output_directory=directory, progress=progress, **settings)
    return directory


def _save_encoder(run_directory: Path, output_directory: Path, name: str) -> None:
    path = output_directory / "encoders" / f"{name}.safetensors"
    save_checkpoint(path, *load_checkpoint(run_directory / CHECKPOINT_NAME), half=True)


def build_runs(output_directory: Path, progress: Progress) -> None:
    """Train the example runs, and save their predictions, their metadata and the 12-lead encoder."""
    for name, settings in _EXAMPLE_RUNS.items():
        run_directory = _get_or_train_run(name, settings, progress)
        bundled_directory = output_directory / "runs" / name
        # Age and sex are not redistributed; a page reads them from the corpus if it is present.
        arrays = load_npz(run_directory / "logits.npz")
        retained_arrays = {key: array for key, array in arrays.items() if not key.endswith(("_age", "_sex"))}
        write_arrays(bundled_directory / "logits.npz", retained_arrays)
        for filename in (RUN_METADATA_NAME, "classification_metrics.csv"):
            shutil.copy(run_directory / filename, bundled_directory)
    _save_encoder(get_work_directory() / _TWELVE_LEAD_ENCODER_RUN, output_directory, "ptbxl-12-lead")


def build_encoders(output_directory: Path, progress: Progress) -> None:
    """Train and save a single-lead encoder for each model and source corpus."""
    for model in ENCODER_MODELS:
        for source, epochs in _ENCODER_EPOCHS.items():
            settings = {
                "model": model,
                "corpus": source,
                "leads": SINGLE_LEAD,
                "width": 16,
                "epochs": epochs,
                "lr": 5e-3,
                "crop": 0.4 if source == "ptbxl" else 0.85,
            }
            name = f"{model}-{source}"
            _save_encoder(_get_or_train_run(name, settings, progress), output_directory, name)


def build_diagnosis_classifier(output_directory: Path, progress: Progress) -> None:
    """Train and save a 12-lead classifier of PTB-XL statements on folds 1 to 8."""
    spec = InputSpec(100, 10, STANDARD_LEADS)
    windows = prepare_windows(open_corpus("ptbxl"), **asdict(spec), progress=progress)
    labels = np.array([np.isin(_DIAGNOSIS_STATEMENTS, codes) for codes in windows.rows["statements"]], np.int8)
    splits = windows.split()
    train_rows = np.flatnonzero(splits == SplitName.TRAIN)
    metadata = CheckpointMetadata(
        model="xresnet",
        width=_DIAGNOSIS_WIDTH,
        **asdict(spec),
        scaling=Scaling.CENTER.value,
        classes=_DIAGNOSIS_STATEMENTS,
        task="multilabel",
        corpus="ptbxl",
        training_subjects=tuple(np.unique(windows.subjects[train_rows]).tolist()),
    )
    model = metadata.build(_DIAGNOSIS_TRAINING.seed).to(select_device())
    train_classifier(
        model,
        windows.signals,
        labels,
        _DIAGNOSIS_TRAINING,
        train_rows=train_rows,
        scaling=metadata.scaling,
        augmentation=Augmentation(_DIAGNOSIS_CROP),
        progress=progress,
    )
    save_checkpoint(output_directory / "encoders" / "ptbxl-diagnoses.safetensors", model, metadata, half=True)
