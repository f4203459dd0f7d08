"""The ``quality`` command."""

from pathlib import Path

from ecgcore.cli.batch import BATCH_OPTIONS, open_batch, print_batch_result
from ecgcore.cli.options import Args, Commands, add_command
from ecgcore.cli.output import show_progress


def _run_quality(args: Args) -> None:
    """Assess the signal quality of recordings, with the reasons for each unacceptable one."""
    from ecgcore.core.storage import write_file
    from ecgcore.io.table_export import to_csv
    from ecgcore.quality.batch import SUMMARY_METRICS, screen_recordings

    with open_batch(args, args.output) as (sources, problems, staged_paths):
        with show_progress() as progress:
            screening = screen_recordings(sources, progress, args.scheduler, problems)
        print_batch_result(screening, args, screening.headline, ["name", "acceptable", *SUMMARY_METRICS, "reasons"])
        if args.output:
            write_file(staged_paths[args.output], to_csv(screening.table))
        if args.report:
            from ecgcore.quality.html_report import build_quality_document

            write_file(staged_paths[args.report], build_quality_document(screening).to_html())


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    add = add_command(commands, "quality", _run_quality, BATCH_OPTIONS).add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="files, directories or zip archives")
    add("-o", "--output", type=Path, metavar="FILE.csv", help="write the verdicts instead of printing them")
