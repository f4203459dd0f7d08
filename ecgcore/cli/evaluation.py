"""The ``evaluate`` command."""

from typing import TYPE_CHECKING

from ecgcore.cli.calibration import add_review_options, print_review
from ecgcore.cli.corpus_options import add_corpus_options, get_corpus_options
from ecgcore.cli.options import Args, Commands, SharedOptions, add_command
from ecgcore.cli.output import (
    open_command_outputs,
    print_decisions,
    print_json,
    print_notes,
    print_status,
    print_table,
    show_progress,
)
from ecgcore.cli.prediction import add_model_options, list_model_inputs
from ecgcore.core.errors import InputError

if TYPE_CHECKING:
    from ecgcore.io.predictions import Predictions


def _check_review_options(args: Args) -> None:
    """Refuse the options that ``--no-calibration`` would ignore."""
    values = {"-o": args.output, "--report": args.report, "--by": args.by, "--method": args.method != "temperature"}
    if args.no_calibration and (flags := [flag for flag, value in values.items() if value]):
        raise InputError(f"--no-calibration skips the review, so it cannot be combined with {' and '.join(flags)}.")


def _compute_predictions(args: Args, private_details: list[str]) -> Predictions:
    """Run the evaluation, and append the names that its notes omit to `private_details`."""
    from ecgcore.runs.evaluation import evaluate_run

    options = {name: getattr(args, name) for name in ("split", "seed", "val_split", "test_split", "labels")}
    with show_progress() as progress:
        return evaluate_run(
            args.checkpoint,
            args.dataset,
            config=args.model_config,
            progress=progress,
            show_log=lambda log: private_details.extend(log.private_details),
            **options,
            **get_corpus_options(args),
        )


def _run_evaluate(args: Args) -> None:
    """Score a classifier on a corpus's test split, or a run on every unseen row of another corpus."""
    import pandas as pd

    from ecgcore.calibration.evaluator import CLASSIFICATION_METRICS
    from ecgcore.runs.aggregation import compute_run_metrics

    _check_review_options(args)
    private_details: list[str] = []
    with open_command_outputs(args, args.output, inputs=list_model_inputs(args)) as write_output:
        predictions = _compute_predictions(args, private_details)
        scores = {
            name: value for name, value in compute_run_metrics(predictions).items() if name in CLASSIFICATION_METRICS
        }
        if not args.json:
            print_table(pd.DataFrame([scores]))
        if args.no_calibration:
            print_decisions(predictions.decisions)
            print_notes(predictions.notes)
        else:
            print_review(predictions, args, scores, write_output)
    if private_details:
        print_status("Names that the notes above omit:")
        for detail in private_details:
            print_status(f"  {detail}")
    if args.json and args.no_calibration:
        print_json(
            scores
            | {"n_test": len(predictions.test.logits), "notes": predictions.notes, "decisions": predictions.decisions}
        )


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    shared = SharedOptions.ANALYSIS | SharedOptions.CSV_OUTPUT | SharedOptions.FILES
    parser = add_command(commands, "evaluate", _run_evaluate, shared)
    add_review_options(parser)
    add_model_options(parser)
    add_corpus_options(parser)
    add = parser.add_argument
    add("-d", "--dataset", required=True, metavar="CORPUS", help="a corpus's name, or a directory with labels.csv")
    add(
        "--split",
        default="test",
        choices=("train", "val", "test"),
        help="the split to score; for a run, of its own corpus",
    )
    add("--no-calibration", action="store_true", help="print only the classification metrics")
    add("--seed", type=int, help="the seed of the split; by default the run's")
    add("--val-split", type=float, metavar="F", help="the validation fraction; by default the run's")
    add("--test-split", type=float, metavar="F", help="the test fraction; by default the run's")
