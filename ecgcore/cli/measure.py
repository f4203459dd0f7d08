"""The ``measure`` command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from ecgcore.cli.batch import BATCH_OPTIONS, open_batch, print_batch_result
from ecgcore.cli.options import Args, Commands, add_command, check_csv_suffix
from ecgcore.cli.output import show_progress

if TYPE_CHECKING:
    import pandas as pd

    from ecgcore.quality.batch_runner import BeatWriter

# Bounds the size of the text that is formatted at once.
_MAX_ROWS_PER_WRITE = 5000


@contextmanager
def _open_csv_writer(path: Path) -> Iterator[BeatWriter]:
    """Yield a function that appends the rows of a table to `path`. The first table provides the header."""
    from ecgcore.io.table_export import to_csv

    with path.open("wb") as file:

        def write_rows(table: pd.DataFrame) -> None:
            for start in range(0, max(len(table), 1), _MAX_ROWS_PER_WRITE):
                file.write(to_csv(table.iloc[start : start + _MAX_ROWS_PER_WRITE], header=file.tell() == 0).encode())

        yield write_rows
        file.flush()
        os.fsync(file.fileno())


def _run_measure(args: Args) -> None:
    """Measure the intervals, amplitudes, heart-rate variability and quality of each ECG, and optionally each beat."""
    from ecgcore.core.storage import write_file
    from ecgcore.quality.cohort import SUMMARY_COLUMNS, measure_cohort

    check_csv_suffix("--beats", args.beats)
    with open_batch(args, args.output, args.beats) as (sources, problems, staged_paths):
        beat_writer = _open_csv_writer(staged_paths[args.beats]) if args.beats else nullcontext()
        with beat_writer as write_beats, show_progress() as progress:
            cohort = measure_cohort(sources, progress, args.scheduler, problems, write_beats)
        print_batch_result(cohort, args, cohort.headline, SUMMARY_COLUMNS)
        if args.output:
            with _open_csv_writer(staged_paths[args.output]) as write_rows:
                write_rows(cohort.table)
        if args.report:
            from ecgcore.quality.html_report import build_cohort_document

            write_file(staged_paths[args.report], build_cohort_document(cohort).to_html())


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    add = add_command(commands, "measure", _run_measure, BATCH_OPTIONS).add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="files, directories or zip archives")
    add("-o", "--output", type=Path, metavar="FILE.csv", help="write a row for each ECG instead of printing a summary")
    add("--beats", type=Path, metavar="FILE.csv", help="also delineate each beat, and write a row for it")
