"""The ``predict`` command, and the flags of every command that takes a classifier."""

import argparse
from pathlib import Path

from ecgcore.cli.corpus_options import add_corpus_options, get_corpus_options, print_log
from ecgcore.cli.options import Args, Commands, SharedOptions, add_command
from ecgcore.cli.output import open_command_outputs, print_json, print_status, show_progress
from ecgcore.core.errors import InputError


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--checkpoint`` and ``--model-config``, the arguments of `load_classifier`."""
    add = parser.add_argument
    add("--checkpoint", required=True, type=Path, metavar="MODEL", help="a run, a checkpoint or an ONNX file")
    add_model_config_option(parser)


def add_model_config_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--model-config``."""
    parser.add_argument(
        "--model-config",
        type=Path,
        metavar="FILE.toml",
        help="what the model does not record, and the labels that mean each class",
    )


def list_model_inputs(args: Args) -> list[Path | None]:
    """List the files that ``--output`` must not replace, and refuse one that would be the corpus's label table.

    A corpus's recordings need no entry: a file that the output writer may replace is never read as one.
    """
    from ecgcore.datasets.any_corpus import is_data_file
    from ecgcore.datasets.loading import has_label_table_name, resolve_corpus_directory
    from ecgcore.models.checkpoints import find_checkpoint
    from ecgcore.models.run_files import RECORDS_NAME, VERSION_1_FILENAMES

    checkpoint = find_checkpoint(args.checkpoint)
    paths = [checkpoint, args.model_config, args.labels]
    paths += map(checkpoint.with_name, (*VERSION_1_FILENAMES, RECORDS_NAME))
    if is_data_file(args.dataset):
        return [*paths, Path(args.dataset)]
    corpus_directory = resolve_corpus_directory(args.dataset).resolve()
    is_in_corpus = args.output and args.output.expanduser().parent.resolve() == corpus_directory
    if is_in_corpus and has_label_table_name(args.output):
        raise InputError(f"Output path {args.output} is that of the corpus's label table. Choose another path.")
    return paths


def _run_predict(args: Args) -> None:
    """Write a classifier's probabilities for a corpus, or for files with or without labels."""
    from ecgcore.io.table_export import to_csv
    from ecgcore.runs.prediction import predict_corpus

    with open_command_outputs(args, args.output, inputs=list_model_inputs(args)) as write_output:
        with show_progress() as progress:
            table = predict_corpus(
                args.checkpoint,
                args.dataset,
                args.model_config,
                split=args.split,
                labels=args.labels,
                progress=progress,
                show_log=print_log,
                **get_corpus_options(args),
            )
        write_output(args.output, to_csv(table))
    for reason, count in table.attrs["exclusions"].items():
        print_status(f"Excluded {count:,}: {reason}")
    print_status(f"Wrote {len(table):,} rows to {args.output}")
    if args.json:
        print_json({"output": args.output, "n_rows": len(table)} | table.attrs)


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    shared = SharedOptions.JSON | SharedOptions.OVERWRITE | SharedOptions.CSV_OUTPUT | SharedOptions.FILES
    parser = add_command(commands, "predict", _run_predict, shared)
    add_model_options(parser)
    add_corpus_options(parser)
    add = parser.add_argument
    add("-d", "--dataset", required=True, metavar="DATA", help="a corpus's name, or a file, directory or zip")
    add("--split", default="all", choices=("all", "train", "val", "test"), help="the rows; default %(default)s")
    add("-o", "--output", required=True, type=Path, metavar="FILE.csv", help="the table of probabilities")
