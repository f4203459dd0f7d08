"""Quality verdicts for any number of recordings."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ecgcore.core.errors import InputError
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.core.progress import Progress, ignore_progress
from ecgcore.core.recording import Recording
from ecgcore.core.storage import PathLike
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.recordings import RecordingSource, RecordingSources, extract_if_zip, find_sources
from ecgcore.quality.assessment import QualityAssessment, assess_quality
from ecgcore.quality.batch_runner import BatchResult, BatchTask, Row, run_batch
from ecgcore.signal.analysis import MissingReason

if TYPE_CHECKING:
    from ecgcore.plotting.style import Figure

SUMMARY_METRICS = ("score", "heart_rate", "snr", "baseline_wander", "powerline_interference")
FIBRILLATION_COLUMN = "possible_ventricular_fibrillation"


def format_fibrillation_count(table: pd.DataFrame) -> str:
    """Return the clause of a headline that counts the rows with possible ventricular fibrillation, if there are any."""
    count = table[FIBRILLATION_COLUMN].sum()
    return f"; {count:,} with {MissingReason.VENTRICULAR_FIBRILLATION}" if count else ""


@dataclass(frozen=True, eq=False)
class Screening(BatchResult):
    """The quality of a set of recordings. `table` has the verdicts, and each index's median over the leads."""

    @property
    def headline(self) -> str:
        """The number of acceptable recordings, in words."""
        table = self.table
        return f"{table['acceptable'].sum():,} of {len(table):,} acceptable{format_fibrillation_count(table)}"

    def select_rows(self, query: str = "", acceptable: bool | None = None) -> pd.DataFrame:
        """Return the rows whose name or reasons contain `query`, worst first.

        Unless it is None, `acceptable` selects a verdict. A possible ventricular fibrillation counts as unacceptable
        and comes first, however readable the rest of the recording is.
        """
        table = self.table
        is_selected = (table["name"] + " " + table["reasons"]).str.contains(query, case=False, regex=False)
        if acceptable is not None:
            is_selected &= (table["acceptable"] & ~table[FIBRILLATION_COLUMN]) == acceptable
        return table[is_selected].sort_values([FIBRILLATION_COLUMN, "score"], ascending=[False, True])


def summarize_verdict(quality: QualityAssessment) -> Row:
    """Return the columns of the verdict, which the tables of ``quality`` and ``measure`` share."""
    return {
        "acceptable": quality.acceptable,
        "score": quality.score,
        "reasons": " ".join(quality.reasons),
        "electrode_reversal": quality.electrode_reversal,
        FIBRILLATION_COLUMN: quality.may_be_fibrillation,
    }


def _summarize_quality(recording: Recording) -> tuple[Row, None]:
    quality = assess_quality(recording.signal, recording.fs, recording.lead_names)
    finite_values = {
        name: values[np.isfinite(values)] for name, values in quality.per_lead.items() if name in SUMMARY_METRICS
    }
    row: Row = {
        "acceptable": quality.acceptable,
        "score": quality.score,
        "heart_rate": quality.heart_rate,
        **{name: np.median(values) if len(values) else np.nan for name, values in finite_values.items()},
    }
    return row | summarize_verdict(quality), None


def screen_recordings(
    items: Sequence[RecordingSource | Recording],
    progress: Progress = ignore_progress,
    scheduler: str | None = None,
    problems: Sequence[str] = (),
) -> Screening:
    """Assess every recording of `items`, and add the files that cannot be read to `problems`.

    Raises
    ------
    InputError
        If no file can be read.
    """
    task = BatchTask("Assessing quality", "name", _summarize_quality)
    return Screening(**vars(run_batch(task, items, progress, scheduler, problems)))


def _make_names_unique(sources_by_path: dict[Path, list[RecordingSource]]) -> list[RecordingSource]:
    """Prefix a name that several paths give with the directory or archive that it came from."""
    name_counts = Counter(source.name for sources in sources_by_path.values() for source in sources)
    common_parts = Path(os.path.commonpath(sources_by_path)).parts if len(sources_by_path) > 1 else ()
    qualified_sources = []
    for path, sources in sources_by_path.items():
        for source in sources:
            is_file = source.path.parent == path.parent
            prefix_parts = (path.parent if is_file else path).parts[len(common_parts) :]
            name = "/".join([*prefix_parts, source.path.name if is_file and not prefix_parts else source.name])
            qualified_sources.append(replace(source, name=name) if name_counts[source.name] > 1 else source)
    return qualified_sources


@contextmanager
def open_sources(paths: Sequence[PathLike], options: ReadOptions) -> Iterator[tuple[RecordingSources, list[str]]]:
    """Find the sources at `paths`. Archives stay extracted until the block ends.

    Yields
    ------
    sources : RecordingSources
        Each file once.
    problems : list of str
        A message for each path that has no recordings.
    """
    sources_by_path: dict[Path, list[RecordingSource]] = {}
    listed_files: set[Path] = set()
    notes = []
    problems = []
    with ExitStack() as stack:
        for path in dict.fromkeys(Path(os.path.abspath(path)) for path in paths):  # noqa: PTH100 - keeps links' names
            try:
                sources = find_sources(stack.enter_context(extract_if_zip(path)), options)
            except InputError as error:
                problems.append(str(error))
                continue
            sources_by_path[path] = [source for source in sources if source.path not in listed_files]
            listed_files.update(source.path for source in sources)
            notes += sources.notes
        if not sources_by_path:
            raise InputError(" ".join(problems))
        yield RecordingSources(_make_names_unique(sources_by_path), notes), problems


def plot_quality_histograms(table: pd.DataFrame, metrics: Sequence[str] = SUMMARY_METRICS) -> Figure:
    """Plot the distribution of each of the columns `metrics` of `table`."""
    from ecgcore.plotting.signals import plot_histograms

    return plot_histograms(
        {"Recordings": table[list(metrics)].to_numpy(float)}, [get_metric_info(name).label for name in metrics]
    )
