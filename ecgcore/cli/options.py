"""Options that several commands share."""

import argparse
from collections.abc import Callable
from enum import Flag, auto
from pathlib import Path
from typing import TYPE_CHECKING

from ecgcore.core.errors import InputError

if TYPE_CHECKING:
    from ecgcore.io.read_options import ReadOptions

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]
type Args = argparse.Namespace


_REPORT_SUFFIXES = (".html", ".htm")
_NON_CSV_SUFFIXES = (".xlsx", ".xls", ".tsv", ".json", ".jsonl", ".parquet", ".gz", ".zip", ".npy", ".npz", ".pdf")


def add_file_options(parser: argparse.ArgumentParser, rate_flag: str = "--fs") -> None:
    """Add a flag for each field of `ReadOptions`, which validates the values."""
    add = parser.add_argument_group("reading recordings").add_argument
    add(rate_flag, dest="fs", type=float, metavar="HZ", help="the sampling rate of files that state none")
    add("--units", metavar="UNIT", help="mV, uV, V or NU, for files that state none")
    add("--lead-names", nargs="+", metavar="LEAD", help="the lead order of files that state none")
    add("--override", action="store_true", help="let these options take precedence over what a file states")
    add("--time-unit", metavar="UNIT", help="h, min, s, ms, us, ns or samples, for a time column that states none")
    add("--time-column", metavar="COLUMN", help="the name or number of the time column, or `none`")
    add("--channels", nargs="+", metavar="NAME", help="the columns or channels to read, by name or by number from 1")
    add("--array", metavar="NAME", help="the array that holds the signal in an npz, MATLAB or HDF5 file")
    add("--sheet", metavar="NAME", help="the sheet that holds the signal in a workbook")
    add("--orientation", metavar="ROWS-COLUMNS", help="leads-time, time-leads, records-time or time-records")


class SharedOptions(Flag):
    """The groups of options that several commands have."""

    NONE = 0
    JSON = auto()
    REPORT = auto()
    OVERWRITE = auto()
    CSV_OUTPUT = auto()
    """The command's own ``--output`` is a CSV file."""
    FILES = auto()
    SCHEDULER = auto()
    DEVICE = auto()
    ANALYSIS = JSON | REPORT | OVERWRITE


def check_csv_suffix(flag: str, path: Path | None) -> None:
    """Raise `InputError` if `path`, the value of `flag`, has the suffix of another format than CSV."""
    if path and path.suffix.lower() in _NON_CSV_SUFFIXES:
        raise InputError(f"{flag} writes CSV, so its path must not end in {path.suffix}. Use .csv.")


def _check_output_suffixes(args: Args, shared: SharedOptions) -> None:
    if args.report and args.report.suffix.lower() not in _REPORT_SUFFIXES:
        raise InputError(f"--report writes HTML, so its path must end in .html or .htm; got {args.report}.")
    if SharedOptions.CSV_OUTPUT in shared:
        check_csv_suffix("--output", args.output)


def add_command(
    commands: Commands, name: str, run: Callable[[Args], None], shared: SharedOptions = SharedOptions.NONE
) -> argparse.ArgumentParser:
    """Add the subcommand `name`, which calls `run` and has its docstring as help text."""

    def run_command(args: Args) -> None:
        _check_output_suffixes(args, shared)
        run(args)

    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run_command, report=None)
    add = parser.add_argument_group("shared options").add_argument
    if SharedOptions.JSON in shared:
        add("--json", action="store_true", help="print JSON instead of tables")
    if SharedOptions.REPORT in shared:
        add("--report", type=Path, metavar="FILE.html", help="write a self-contained HTML report")
    if SharedOptions.OVERWRITE in shared:
        add("--overwrite", action="store_true", help="replace results that ecgcore wrote earlier")
    if SharedOptions.SCHEDULER in shared:
        add("--scheduler", metavar="ADDRESS", help="run on a Dask cluster whose workers can read the same paths")
    if SharedOptions.DEVICE in shared:
        add("--device", help="cpu, cuda or mps; by default CUDA, then MPS, then the CPU")
    if SharedOptions.FILES in shared:
        add_file_options(parser)
    return parser


def split_names(values: list[str] | None) -> tuple[str, ...] | None:
    """Split names that are separated by spaces or commas."""
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip()) if values else None


def get_read_options(args: Args) -> ReadOptions:
    """Build the `ReadOptions` from the flags that `add_file_options` adds."""
    from ecgcore.io.read_options import ReadOptions

    return ReadOptions(
        fs=args.fs,
        units=args.units,
        lead_names=split_names(args.lead_names),
        override=args.override,
        time_unit=args.time_unit,
        time_column=args.time_column,
        channels=split_names(args.channels),
        array=args.array,
        sheet=args.sheet,
        orientation=args.orientation,
    )
