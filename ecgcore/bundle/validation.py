"""Computes the example of the Validation page."""

from pathlib import Path

from ecgcore.core.progress import Progress, create_stage_progress
from ecgcore.models.loaded_classifier import load_classifier
from ecgcore.validation.example import EXAMPLE_MODEL_PATH, EXAMPLE_VALIDATION_PATH, write_example_validation
from ecgcore.validation.pipeline import validate_sites
from ecgcore.validation.sites import open_sites

_CORPORA = ("ptbxl", "chapman")
_STRESS_ECG_COUNT = 400


def build_example_validation(output_directory: Path, progress: Progress) -> None:
    """Validate the bundled diagnosis classifier from PTB-XL to Chapman, with the stress test."""
    classifier = load_classifier(EXAMPLE_MODEL_PATH)
    sites = open_sites(classifier, _CORPORA, {}, create_stage_progress(progress, 0, 2))
    validation = validate_sites(
        classifier,
        sites,
        stress=True,
        max_stress_ecgs=_STRESS_ECG_COUNT,
        progress=create_stage_progress(progress, 1, 2),
    )
    records = {site.name: site.sample_test_cases(_STRESS_ECG_COUNT).rows["record"].tolist() for site in sites}
    write_example_validation(validation, records, output_directory / EXAMPLE_VALIDATION_PATH.name)
