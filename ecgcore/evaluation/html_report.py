"""The HTML report of a generator evaluation."""

from ecgcore.datasets.registry import build_credit_notes
from ecgcore.evaluation.plots import plot_physiology, plot_set_comparison
from ecgcore.evaluation.results import DETECTED_TEXT, GeneratorReport, SetReport
from ecgcore.plotting.html_report import MAX_TABLE_ROWS, Document, Section

_METHODS_TEXT = (
    "Each draw compares n real ECGs with n generated ones, and with n other real ones; values are medians over the "
    "draws, with their 95% range. A check fails when it is worse than real against real by more than both the sampling "
    "variation and a stated margin. The metrics are the Fréchet distance (Heusel et al. 2017), MMD (Gretton et al. "
    "2012), precision and recall (Kynkäänniemi et al. 2019), density and coverage (Naeem et al. 2020), and training on "
    "synthetic data to test on real (Esteban et al. 2017). The discriminators are classifier two-sample tests "
    "(Lopez-Paz and Oquab 2017). Results by diagnosis have a Bonferroni correction. An aspect is inconclusive if the "
    "sets are too small to have shown a failure, or if ECGs were skipped. "
    "Copies are detected by correlation over time shifts."
)


def _build_set_sections(name: str, report: SetReport) -> list[Section]:
    comparison_text = f"Against {report.real.name}, at {report.n_compared} ECGs a side."
    sections = [Section(f"{name}: every check", comparison_text, table=report.to_frame())]
    if not report.is_control:
        sections += [Section(f"{name}: {title}", figure=figure) for title, figure in plot_physiology(report).items()]
    if report.detected is not None and not report.is_control:
        sections.append(Section(f"{name}: easiest to detect", DETECTED_TEXT, table=report.detected))
    if report.copies is not None and report.copies["is_copy"].any():
        copies = report.copies.query("is_copy").head(MAX_TABLE_ROWS)[["name", "similarity", "beat_similarity"]]
        text = "The training ECGs are not named here, as a name can identify a patient. The dashboard shows them."
        sections.append(Section(f"{name}: copies", text, table=copies))
    return sections


def build_generator_document(report: GeneratorReport) -> Document:
    """Build the HTML report, which names no training ECG and no skipped file."""
    sections = [
        Section("Scorecard", " ".join(report.list_caveats()), table=report.to_frame()),
        Section(
            "Side by side",
            "Darker is better. Compare each set with real against real at its own n.",
            plot_set_comparison(report),
        ),
    ]
    notes = [report.redactions.get(note, note) for note in report.notes] + build_credit_notes(["ptbxl"])
    for name, set_report in report.generators.items():
        sections += _build_set_sections(name, set_report)
        notes += [f"{name}: {note}" for note in set_report.notes]
    verdicts = [(name, set_report.verdict) for name, set_report in report.generators.items()]
    return Document(
        "Generator report",
        verdicts,
        sections,
        _METHODS_TEXT,
        vars(report.form),
        report.compute_input_digests(),
        notes,
        report.decisions,
    )
