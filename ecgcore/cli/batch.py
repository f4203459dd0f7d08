"""The inputs, outputs and messages that ``quality`` and ``measure`` share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ecgcore.cli.options import Args, SharedOptions, get_read_options
from ecgcore.cli.output import (
    open_staged_outputs,
    print_decisions,
    print_json,
    print_notes,
    print_sanitized,
    print_table,
)

if TYPE_CHECKING:
    from ecgcore.io.recordings import RecordingSources
    from ecgcore.quality.batch_runner import BatchResult

BATCH_OPTIONS = SharedOptions.ANALYSIS | SharedOptions.CSV_OUTPUT | SharedOptions.FILES | SharedOptions.SCHEDULER
_MAX_PRINTED_NOTES = 10


@contextmanager
def open_batch(
    args: Args, *output_paths: Path | None
) -> Iterator[tuple[RecordingSources, list[str], dict[Path, Path]]]:
    """Find the sources at ``args.paths``, and reserve ``args.report`` and `output_paths`.

    Yields
    ------
    sources : RecordingSources
    problems : list of str
        A message for each path that has no recordings.
    staged_paths : dict of Path to Path
        For each output path, the temporary path to write.
    """
    from ecgcore.quality.batch import open_sources

    with open_sources(args.paths, get_read_options(args)) as (sources, problems):
        inputs = list(args.paths)
        if args.report or any(output_paths):
            inputs += [path for source in sources for path in source.list_files()]
        with open_staged_outputs(args, *output_paths, inputs=inputs) as staged_paths:
            yield sources, problems, staged_paths


def _print_reader_notes(result: BatchResult, name_column: str) -> None:
    """Print each distinct note once, with the recordings that it concerns unless that is all of them."""
    from ecgcore.core.errors import format_item_list

    table = result.table
    names_by_note = table[table["notes"] != ""].groupby("notes", sort=False)[name_column].agg(list)
    notes = [
        note if len(names) == len(table) else f"{format_item_list(names, 3)}: {note}"
        for note, names in names_by_note.head(_MAX_PRINTED_NOTES).items()
    ]
    if len(names_by_note) > _MAX_PRINTED_NOTES:
        notes.append(f"{len(names_by_note) - _MAX_PRINTED_NOTES:,} more notes are in the output of -o and --json.")
    print_notes([*result.problems, *result.notes, *notes])


def print_batch_result(result: BatchResult, args: Args, headline: str, columns: Sequence[str]) -> None:
    """Print `result` as JSON, or its `columns`, which start with the names, unless they are written to a file."""
    print_decisions(result.decisions)
    _print_reader_notes(result, columns[0])
    if args.json:
        print_json(
            {
                "recordings": result.table.to_dict("records"),
                "problems": result.problems,
                "notes": result.notes,
                "decisions": result.decisions,
            }
        )
        return
    if not args.output:
        print_table(result.table[list(columns)])
    problem_text = f"; {len(result.problems):,} file(s) cannot be read" if result.problems else ""
    print_sanitized(headline + problem_text)
