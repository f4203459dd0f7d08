"""The HTML report of runs."""

from ecgcore.core.hashing import compute_digest
from ecgcore.datasets.registry import build_credit_notes
from ecgcore.plotting.html_report import Document, Section
from ecgcore.runs.aggregation import RunSummary, format_aggregate_table
from ecgcore.runs.plots import plot_seed_intervals

_METHODS_TEXT = (
    "Each value is the mean over seeds of a test-set metric, with a 95% Student-t interval (Student 1908); "
    "one seed has none, and the limits are clipped to the metric's range. The verdict compares the model with the best "
    "mean with each other one by a t interval that pairs their seeds (Welch's if the seeds differ), at a joint level "
    "of 5% over all pairs of models."
)


def build_runs_document(summary: RunSummary) -> Document:
    """Build the report of `summary`."""
    metrics = summary.metrics
    sections = [
        Section(
            corpus,
            summary.describe_table(corpus),
            plot_seed_intervals(table, metrics[0]),
            format_aggregate_table(table, metrics),
        )
        for corpus, table in summary.tables.items()
    ]
    verdicts = [(f"{corpus}: {verdict.headline}", verdict.text) for corpus, verdict in summary.verdicts.items()]
    digests = {
        f"{row['corpus']}, {row['model']}, seed {row['seed']}": compute_digest(row[list(metrics)].tolist())
        for _, row in summary.runs.iterrows()
    }
    return Document(
        "Runs over seeds",
        verdicts,
        sections,
        _METHODS_TEXT,
        {"metrics": ", ".join(metrics)},
        digests,
        [*summary.notes, *build_credit_notes(list(summary.tables))],
    )
