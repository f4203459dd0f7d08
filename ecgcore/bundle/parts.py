"""The parts of the bundle, in dependency order."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ecgcore.bundle import (
    acceptance,
    classifiers,
    conduction,
    delineator,
    detector,
    morphology,
    results,
    reversal,
    strips,
    validation,
)
from ecgcore.core.errors import check_choice
from ecgcore.core.progress import Progress, create_stage_progress
from ecgcore.core.storage import ASSETS

_PART_BUILDERS: dict[str, Callable[[Path, Progress], None]] = {
    "detector": detector.build_detector,
    "strips": strips.build_strip_network,
    "morphology": morphology.build_morphology_network,
    "delineator": delineator.build_delineator,
    "conduction": conduction.build_conduction_network,
    "reversal": reversal.build_reversal_network,
    "acceptance": acceptance.build_acceptance_models,
    "runs": classifiers.build_runs,
    "encoders": classifiers.build_encoders,
    "diagnoses": classifiers.build_diagnosis_classifier,
    "matrices": results.build_transfer_matrices,
    "generator": results.build_generator,
    "judge": results.build_label_classifier,
    "reference": results.build_reference_features,
    "example-report": results.build_example_report,
    "example-validation": validation.build_example_validation,
}


def rebuild_assets(names: Sequence[str], progress: Progress, output_directory: Path = ASSETS) -> None:
    """Write the parts `names`, or every part if it is empty, to `output_directory`.

    A part reads the parts that it depends on from ``ecgcore/assets``, whatever `output_directory` is.
    """
    for name in names:
        check_choice("PART", name, _PART_BUILDERS)
    builders = [build for name, build in _PART_BUILDERS.items() if name in names or not names]
    for index, build in enumerate(builders):
        build(output_directory, create_stage_progress(progress, index, len(builders)))
