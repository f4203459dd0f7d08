"""The HTML report of a transfer matrix."""

from ecgcore.core.metric_registry import get_metric_info
from ecgcore.datasets.registry import build_credit_notes
from ecgcore.plotting.html_report import Document, Section
from ecgcore.transfer.curve_plot import CURVE_CAPTION, plot_label_curve
from ecgcore.transfer.matrix import TransferMatrix
from ecgcore.transfer.plots import plot_transfer_matrix
from ecgcore.transfer.regression import REGRESSION_METRICS
from ecgcore.transfer.summary import get_metric_name


def _describe_methods(matrix: TransferMatrix) -> str:
    lead_count = len(matrix.protocol.get("leads", ()))
    input_text = f"{lead_count} leads with its own scaling" if lead_count > 1 else "one z-scored lead"
    probe_text = "A logistic regression"
    if matrix.metrics == REGRESSION_METRICS:
        probe_text = "A ridge regression, with its penalty selected by cross-validation over training subjects,"
    sentences = [
        f"Each encoder that ecgcore runs sees 10 s of {input_text}. "
        f"{probe_text} on its standardised features (Alain and Bengio "
        "2016) is fitted on the target's training subjects and scored on its test subjects. The floor is the same "
        "architecture untrained, with the same input, over several seeds; a cell without one has no verdict. Intervals "
        "are 95% and resample subjects; lifts are paired.",
        matrix.describe_protocol(),
    ]
    return " ".join(filter(None, sentences))


def _build_metric_sections(matrix: TransferMatrix, metric: str) -> list[Section]:
    metric_info = get_metric_info(metric)
    sections = [Section(metric_info.label, metric_info.help, plot_transfer_matrix(matrix, metric))]
    if any(cell.lift for cell in matrix.cells.values()):
        title = f"Lift in {get_metric_name(metric)} over untrained encoders"
        sections.append(Section(title, figure=plot_transfer_matrix(matrix, metric, lift=True)))
    sections.append(Section("Each cell", table=matrix.details(metric)))
    for target in matrix.curve_targets:
        figure = plot_label_curve(matrix, target, metric)
        table = matrix.describe_curves(metric, target)
        sections.append(Section(f"{metric_info.label} by label fraction on {target}", CURVE_CAPTION, figure, table))
    return sections


def build_transfer_document(matrix: TransferMatrix, metric: str | None = None) -> Document:
    """Build the report on `metric`. The default is the headline metric of `matrix`, or both metrics of regression."""
    metrics = matrix.list_exported_metrics(metric)
    sections = [section for name in metrics for section in _build_metric_sections(matrix, name)]
    settings = dict(matrix.protocol)
    encoder_digests = settings.pop("encoder_digests", {})
    notes = matrix.public_notes + build_credit_notes(matrix.sources + matrix.targets)
    return Document(
        f"Transfer matrix of {matrix.model_name or 'embeddings'}",
        [("Transfer", matrix.verdict(metric))],
        sections,
        _describe_methods(matrix),
        settings,
        encoder_digests,
        notes,
        matrix.decisions,
    )
