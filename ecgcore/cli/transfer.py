"""The ``probe`` and ``embed`` commands."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ecgcore.cli.corpus_options import add_corpus_options, get_corpus_options, print_log
from ecgcore.cli.options import Args, Commands, SharedOptions, add_command, split_names
from ecgcore.cli.output import (
    open_command_outputs,
    print_decisions,
    print_json,
    print_notes,
    print_sanitized,
    print_status,
    print_table,
    show_progress,
)
from ecgcore.core.errors import InputError, format_item_list

if TYPE_CHECKING:
    from ecgcore.transfer.matrix import TransferMatrix

_MATRIX_NAME = "transfer_matrix"


def _parse_checkpoints(pairs: list[str]) -> dict[str, str]:
    checkpoints = {name: path for name, _, path in (pair.partition("=") for pair in pairs)}
    if not all(checkpoints.values()) or len(checkpoints) < len(pairs):
        raise InputError("Each --source-checkpoint must be CORPUS=PATH, with a distinct CORPUS.")
    return checkpoints


def _compute_matrix(args: Args, checkpoints: dict[str, str]) -> TransferMatrix:
    from ecgcore.transfer.pipeline import cross_dataset_transfer
    from ecgcore.transfer.targets import DEFAULT_LABEL_FRACTIONS

    with show_progress() as progress:
        matrix = cross_dataset_transfer(
            checkpoints,
            args.model,
            targets=split_names(args.targets),
            sampling_rate=args.sampling_rate,
            include_random_init=not args.no_random_init,
            seed=args.seed,
            keep_embeddings=args.keep_embeddings if args.output_dir else "none",
            floor_seeds=args.floor_seeds,
            include_handcrafted=not args.no_handcrafted,
            input_channels=args.input_channels,
            leads=split_names(args.leads),
            outcome=args.outcome,
            label_fractions=DEFAULT_LABEL_FRACTIONS if args.label_fractions == [] else args.label_fractions,
            progress=progress,
            labels=args.labels,
            **get_corpus_options(args),
        )
    print_decisions(matrix.decisions)
    print_notes(matrix.notes)
    encoder_rows = [Path(name).name for name in checkpoints]
    if matrix.to_frame().loc[encoder_rows].isna().all(axis=None):
        causes = {matrix.cells[row, target].result.note: None for row in encoder_rows for target in matrix.targets}
        raise InputError(f"No encoder has a score on any target. {format_item_list(causes, 3)}")
    return matrix


def _run_probe(args: Args) -> None:
    """Build the transfer matrix: each encoder probed on each corpus."""
    from ecgcore.transfer.matrix_files import MATRIX_SUFFIXES, open_matrix_result

    checkpoints = _parse_checkpoints(args.source_checkpoint)
    inputs = [*checkpoints.values(), args.labels]
    with ExitStack() as stack:
        write_output = stack.enter_context(open_command_outputs(args, inputs=inputs))
        if args.output_dir:
            result = stack.enter_context(
                open_matrix_result(
                    args.output_dir / _MATRIX_NAME,
                    MATRIX_SUFFIXES,
                    name=_MATRIX_NAME,
                    overwrite=args.overwrite,
                    inputs=inputs,
                )
            )
        matrix = _compute_matrix(args, checkpoints)
        filenames = [_MATRIX_NAME + suffix for suffix in MATRIX_SUFFIXES] if args.output_dir else []
        for filename in filenames:
            matrix.write_files(result.directory / filename)
        if args.report:
            from ecgcore.transfer.html_report import build_transfer_document

            write_output(args.report, build_transfer_document(matrix).to_html())
    for filename in filenames:
        print_status(f"Wrote {args.output_dir / filename}")
    if args.json:
        print(matrix.to_json())
    else:
        if description := matrix.describe_protocol():
            print_sanitized(description)
        for metric in matrix.list_exported_metrics():
            print_table(matrix.describe_curves(metric) if matrix.label_fractions else matrix.details(metric))
        print_sanitized(matrix.verdict())


def _run_embed(args: Args) -> None:
    """Write an encoder's features for every window of a corpus or of files."""
    from ecgcore.transfer.embedding import write_embeddings

    with show_progress() as progress:
        arrays, log = write_embeddings(
            args.checkpoint,
            args.dataset,
            args.output,
            overwrite=args.overwrite,
            labels=args.labels,
            sampling_rate=args.sampling_rate,
            progress=progress,
            scheduler=args.scheduler,
            **get_corpus_options(args),
        )
    print_log(log)
    shape = arrays["features"].shape
    if args.json:
        problems = list(log.redactions)
        print_json(
            {
                "output": args.output,
                "shape": shape,
                "problems": problems,
                "notes": log.notes,
                "decisions": log.decisions,
            }
        )
    else:
        print_sanitized(f"Wrote {shape[0]:,} × {shape[1]} features to {args.output}")


def _add_probe(commands: Commands) -> None:
    parser = add_command(commands, "probe", _run_probe, SharedOptions.ANALYSIS | SharedOptions.FILES)
    add_corpus_options(parser)
    add = parser.add_argument
    add(
        "--source-checkpoint",
        required=True,
        nargs="+",
        action="extend",
        metavar="CORPUS=PATH",
        help="each encoder: a run, a checkpoint, an ONNX file or embeddings",
    )
    add("-m", "--model", help="the architecture, for checkpoints that do not record it")
    add("-o", "--output-dir", type=Path, help="write transfer_matrix.json, .csv and .tex here")
    add(
        "--targets",
        "--target",
        nargs="+",
        action="extend",
        metavar="CORPUS",
        help="the corpora to probe; by default the sources",
    )
    add(
        "--sampling-rate",
        type=float,
        metavar="HZ",
        help="the rate of every input; default 300, or with several leads the encoders' own",
    )
    add("--input-channels", type=int, metavar="N", help="the number of leads of every input; default 1")
    add("--leads", nargs="+", action="extend", metavar="LEAD", help="the leads of every input, in order")
    add(
        "--outcome",
        default="classes",
        metavar="NAME",
        help="what to predict: classes (the default), statements, or by regression age or heart_rate",
    )
    add(
        "--label-fractions",
        nargs="*",
        type=float,
        metavar="FRACTION",
        help="also fit on these fractions of the training subjects; without values, 0.01 0.1 1",
    )
    add("--no-random-init", action="store_true", help="omit the baseline of untrained encoders")
    add("--no-handcrafted", action="store_true", help="omit the row of handcrafted features")
    add(
        "--floor-seeds",
        type=int,
        default=3,
        metavar="N",
        help="untrained encoders per baseline, of which a verdict needs 2; default %(default)s",
    )
    add(
        "--keep-embeddings",
        choices=("none", "diagonal", "all"),
        default="all",
        help="the cells whose embeddings are saved; default %(default)s",
    )
    add(
        "--seed", type=int, default=42, help="seeds the untrained encoders and the label fractions; default %(default)s"
    )


def _add_embed(commands: Commands) -> None:
    shared = SharedOptions.JSON | SharedOptions.OVERWRITE | SharedOptions.FILES | SharedOptions.SCHEDULER
    parser = add_command(commands, "embed", _run_embed, shared)
    add_corpus_options(parser)
    add = parser.add_argument
    add("--checkpoint", required=True, type=Path, metavar="RUN", help="a run, a checkpoint or an ONNX file")
    add("-d", "--dataset", required=True, metavar="CORPUS", help="a corpus's name, a file, a directory or a zip")
    add("-o", "--output", required=True, type=Path, metavar="FILE.npz", help="the file of features to write")
    add("--sampling-rate", type=float, metavar="HZ", help="the sampling rate of an encoder that records none")


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    _add_probe(commands)
    _add_embed(commands)
