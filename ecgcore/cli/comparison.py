"""The ``compare`` command."""

from pathlib import Path

from ecgcore.cli.calibration import add_bins_option, add_reading_options, add_threshold_option, get_reading_options
from ecgcore.cli.options import Args, Commands, SharedOptions, add_command
from ecgcore.cli.output import (
    open_command_outputs,
    print_decisions,
    print_json,
    print_notes,
    print_sanitized,
    print_table,
    show_progress,
)


def _run_compare(args: Args) -> None:
    """Compute paired differences between two models' predictions on the same rows."""
    from ecgcore.calibration.comparison import compare_models
    from ecgcore.io.predictions import read_predictions
    from ecgcore.io.table_export import to_csv

    options = get_reading_options(args)
    first = read_predictions(args.first, **options)
    second = read_predictions(args.second, **options)
    with open_command_outputs(args, args.output, inputs=(*first.input_paths, *second.input_paths)) as write_output:
        with show_progress() as progress:
            comparison = compare_models(first, second, threshold=args.threshold, n_bins=args.bins, progress=progress)
        print_decisions(first.decisions, "The first input")
        print_decisions(second.decisions, "The second input")
        print_notes(comparison.notes)
        if args.json:
            print_json(comparison.summary())
        else:
            print_sanitized(f"{comparison.caption}\n")
            print_table(comparison.to_frame())
        if args.output:
            write_output(args.output, to_csv(comparison.table))
        if args.report:
            from ecgcore.calibration.html_report import build_comparison_document

            write_output(args.report, build_comparison_document(comparison).to_html())


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    parser = add_command(commands, "compare", _run_compare, SharedOptions.ANALYSIS | SharedOptions.CSV_OUTPUT)
    add = parser.add_argument
    add("first", type=Path, metavar="A", help="a table, an npz, a run, or a directory of score and label files")
    add("second", type=Path, metavar="B", help="the same for the other model; differences are B minus A")
    add("-o", "--output", type=Path, metavar="FILE.csv", help="write the differences")
    add_threshold_option(parser)
    add_bins_option(parser)
    add_reading_options(parser)
