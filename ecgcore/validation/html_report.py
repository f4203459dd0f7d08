"""The HTML report of a validation, in the order of a TRIPOD+AI results section."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from ecgcore.calibration.html_report import SITES_METHODS_TEXT
from ecgcore.core.storage import PathLike, to_path, write_file
from ecgcore.plotting.html_report import Document, Section
from ecgcore.validation.result import Validation

_ROBUSTNESS_METHODS_TEXT = (
    "The stress test perturbs each recording before the model's own preparation, and compares each ECG with itself at "
    "the frozen thresholds. A flip counts as caught if the perturbed ECG is newly unacceptable, or newly shows swapped "
    "electrodes. Its noise is synthetic, and its swaps are computed from the recorded leads."
)


def build_validation_document(validation: Validation) -> Document:
    """Build the report: participants, model specification, performance, subgroups, robustness and responses."""
    cohorts, *performance = validation.sites.build_sections()
    specification = pd.Series(validation.settings, name="Value").rename_axis("Setting").to_frame()
    sections = [
        Section("Participants", "What became of every ECG that was found.", table=validation.format_flow()),
        cohorts,
        Section("Model specification", "The thresholds are listed with the operating points.", table=specification),
        *performance,
    ]
    for site, robustness in validation.robustness.items():
        for part in (robustness.stress, robustness.quality, robustness.occlusion):
            sections += [replace(section, title=f"{section.title} ({site})") for section in part.build_sections()]
    sections += [curves.build_section() for curves in validation.responses.values()]
    return Document(
        f"Validation of {validation.model_name}",
        validation.headlines,
        sections,
        f"{SITES_METHODS_TEXT} {_ROBUSTNESS_METHODS_TEXT}" if validation.robustness else SITES_METHODS_TEXT,
        validation.settings,
        validation.digests,
        validation.notes,
        validation.decisions,
        include_latex=True,
    )


def write_validation_report(validation: Validation, path: PathLike) -> Path:
    """Write the result of `validate_classifier` as one HTML file that works offline, with LaTeX for each table.

    Parameters
    ----------
    validation : Validation
        The result to report.
    path : path-like
        The file to write. An existing one is replaced.

    Returns
    -------
    path : Path
        The file that was written.

    Examples
    --------
    >>> from ecgcore.validation.example import load_example_validation
    >>> write_validation_report(load_example_validation(), "report.html").name
    'report.html'
    """
    report_path = to_path(path, "path")
    write_file(report_path, build_validation_document(validation).to_html())
    return report_path
