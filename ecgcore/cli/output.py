"""Results on standard output; progress and notes on standard error."""

import re
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    import pandas as pd

    from ecgcore.core.decisions import Decision
    from ecgcore.core.progress import Progress
    from ecgcore.core.storage import PathLike

_LOG_INTERVAL_S = 30


def print_sanitized(text: object, file: TextIO | None = None) -> None:
    """Print `text` with control characters replaced, since a file name or a cell could contain terminal codes."""
    print(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text)), file=file)


def print_status(text: object) -> None:
    """Print `text` to standard error."""
    print_sanitized(text, sys.stderr)


def print_notes(texts: Iterable[str]) -> None:
    """Print each of `texts` to standard error as a note."""
    for text in texts:
        print_status(f"note: {text}")


def print_decisions(decisions: Iterable[Decision], title: str = "Input") -> None:
    """Print how an input was read to standard error, one decision a line with its source."""
    lines = [f"  {decision}" for decision in decisions]
    if lines:
        print_status("\n".join([f"{title} read as:", *lines]))


def print_table(table: pd.DataFrame, title: str = "") -> None:
    """Print `table` with labeled, rounded metrics, followed by a blank line."""
    from tabulate import tabulate

    from ecgcore.io.table_export import format_metric_table

    cells = format_metric_table(table).astype("str").fillna("")
    if title:
        print_sanitized(title)
    print_sanitized(tabulate(cells.to_numpy(), list(cells.columns), "plain", disable_numparse=True) + "\n")


def print_json(value: object) -> None:
    """Print `value` as strict JSON."""
    from ecgcore.core.storage import to_json

    print(to_json(value))


@contextmanager
def open_staged_outputs(
    args: Namespace, *paths: Path | None, inputs: Iterable[PathLike | None] = ()
) -> Iterator[dict[Path, Path]]:
    """Reserve ``args.report`` and `paths` before the work starts, and publish them together if the block succeeds.

    Yields
    ------
    staged_paths : dict of Path to Path
        For each of those paths, the temporary path to write.
    """
    from ecgcore.core.outputs import open_output_files

    with open_output_files(args.report, *paths, overwrite=args.overwrite, inputs=inputs) as staged_paths:
        yield staged_paths
    for path in staged_paths:
        print_status(f"Wrote {path}")


@contextmanager
def open_command_outputs(
    args: Namespace, *paths: Path | None, inputs: Iterable[PathLike | None] = ()
) -> Iterator[Callable[[Path, str | bytes], None]]:
    """Open the outputs as `open_staged_outputs` does, and yield a function that takes a path and its content."""
    from ecgcore.core.storage import write_file

    with open_staged_outputs(args, *paths, inputs=inputs) as staged_paths:
        yield lambda path, content: write_file(staged_paths[path], content)


def _create_progress_logger() -> Progress:
    """Return a callback for a log file, in which a bar cannot be redrawn."""
    last_log_time = time.monotonic()

    def log_progress(fraction: float, task: str) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time > _LOG_INTERVAL_S:
            last_log_time = time.monotonic()
            print_status(f"{task}: {fraction:.0%}")

    return log_progress


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a callback that draws a progress bar on a terminal, and otherwise logs a line periodically."""
    if not sys.stderr.isatty():
        yield _create_progress_logger()
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns,
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task_id = bar.add_task("", total=1)
        yield lambda fraction, task: bar.update(task_id, completed=fraction, description=task)
