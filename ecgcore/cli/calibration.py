"""The ``calibrate`` and ``aggregate`` commands."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecgcore.calibration.defaults import DEFAULT_BIN_COUNT
from ecgcore.cli.options import Args, Commands, SharedOptions, add_command, split_names
from ecgcore.cli.output import (
    open_command_outputs,
    print_decisions,
    print_json,
    print_notes,
    print_sanitized,
    print_table,
    show_progress,
)
from ecgcore.core.errors import InputError

if TYPE_CHECKING:
    from ecgcore.io.predictions import Predictions


def print_review(
    predictions: Predictions,
    args: Args,
    scores: dict[str, Any],
    write_output: Callable[[Path, str], None],
    fit: Predictions | None = None,
) -> None:
    """Print the decisions, notes, calibration and operating points of `predictions`; write ``-o`` and ``--report``.

    `scores` is merged into the JSON output. `write_output` comes from ``open_command_outputs(args, args.output)``.
    With `fit`, the thresholds and the recalibration are fitted on its validation split.
    """
    from ecgcore.calibration.operating_review import format_subgroup_points, review_operating_points
    from ecgcore.calibration.review import review_calibration
    from ecgcore.calibration.subgroups import describe_subgroup_table, format_subgroup_table, subgroup_table
    from ecgcore.io.table_export import to_csv

    points = review_operating_points(predictions, threshold=args.threshold, prevalence=args.prevalence, fit=fit)
    with show_progress() as progress:
        review = review_calibration(
            predictions, method=args.method, prevalence=args.prevalence, fit=fit, n_bins=args.bins, progress=progress
        )
    subgroups = {column: subgroup_table(review, column) for column in split_names(args.by) or ()}
    subgroup_points = {column: points.tabulate_subgroups(column) for column in subgroups}
    notes = review.notes + points.notes
    print_decisions(predictions.decisions, "Predictions")
    print_notes(notes)
    if args.json:
        details = {
            "subgroups": {column: table.to_dict("index") for column, table in subgroups.items()},
            "subgroup_operating_points": {
                column: table.to_dict("records") for column, table in subgroup_points.items()
            },
            "notes": notes,
        }
        print_json(scores | review.summary() | points.summary() | details)
    else:
        print_sanitized(f"{review.verdict.headline}. {review.verdict.text}\n")
        print_table(review.to_frame(), review.caption)
        print_table(review.diagnostics.to_frame())
        print_table(points.to_frame(), points.caption)
        print_table(points.format_counts_and_areas())
        for column, table in subgroups.items():
            print_table(format_subgroup_table(review, table), describe_subgroup_table(review, table))
            print_table(format_subgroup_points(subgroup_points[column]))
    if args.output:
        write_output(args.output, to_csv(review.build_recalibrated_table()))
    if args.report:
        from ecgcore.calibration.html_report import build_calibration_document

        write_output(args.report, build_calibration_document(review, list(subgroups), points).to_html())


def _print_sites(
    sites: list[Predictions], fit: Predictions, args: Args, write_output: Callable[[Path, str], None]
) -> None:
    from ecgcore.calibration.external import review_sites
    from ecgcore.io.predictions.sites import name_sites

    if args.output:
        raise InputError(f"-o writes the probabilities of one site; got {len(sites)} sites. Pass one site at a time.")
    with show_progress() as progress:
        review = review_sites(
            fit,
            name_sites(sites),
            rule=args.threshold,
            method=args.method,
            prevalence=args.prevalence,
            subgroups=split_names(args.by),
            n_bins=args.bins,
            progress=progress,
        )
    notes = [*fit.notes, *review.notes]
    for site in sites:
        print_decisions(site.decisions, site.name)
    print_notes(notes)
    if args.json:
        print_json(review.summary() | {"notes": notes})
    else:
        for section in review.build_table_sections():
            print_table(section.table, f"{section.title}. {section.text}".strip())
    if args.report:
        from ecgcore.calibration.html_report import build_sites_document

        write_output(args.report, build_sites_document(review, fit).to_html())


def parse_threshold(text: str) -> str | float | dict[str, float]:
    """Return `text` as a number, as ``CLASS=NUMBER`` pairs that are separated by commas, or else as a rule."""
    if "," in text and "=" in text:
        return parse_class_values(text)
    try:
        return float(text)
    except ValueError:
        return text


def parse_class_values(text: str) -> float | dict[str, float]:
    """Parse a number, or ``CLASS=NUMBER`` pairs that are separated by commas."""
    try:
        if "=" not in text:
            return float(text)
        pairs = [pair.rpartition("=") for pair in text.split(",")]
        return {name.strip(): float(number) for name, _, number in pairs}
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"expected a number or CLASS=NUMBER,...; got {text!r}") from error


def _parse_assignments(assignments: list[str] | None, flag: str) -> dict[str, str]:
    pairs = [assignment.rpartition("=") for assignment in assignments or ()]
    for name, _, role in pairs:
        if not name:
            raise InputError(f"{flag} takes NAME=ROLE; got {role!r}.")
    return {name: role for name, _, role in pairs}


def get_reading_options(args: Args) -> dict[str, Any]:
    """Return the keyword arguments of `read_predictions` from the flags that `add_reading_options` adds."""
    class_names = args.class_names
    if class_names and len(class_names) == 1:
        class_names = split_names(class_names)
    return {
        "task": args.task,
        "file_roles": _parse_assignments(args.file_role, "--file-role"),
        "column_roles": _parse_assignments(args.column_role, "--column-role"),
        "sheet": args.sheet,
        "join_key": split_names(args.join_key),
        "class_names": class_names,
        "positive_label": args.positive_label,
        "label_base": args.label_base,
        "label_separator": args.label_separator,
        "score_type": args.score_type,
        "override": args.override,
    }


def _run_frozen_calibrate(args: Args) -> None:
    """Report the inputs at the thresholds and the recalibration of ``--fit-on``."""
    from ecgcore.calibration.alignment import prepare_fit_predictions
    from ecgcore.calibration.subgroup_levels import add_ptbxl_attributes
    from ecgcore.io.predictions import read_predictions
    from ecgcore.io.predictions.sites import read_sites

    options = get_reading_options(args)
    table_options = {name: value for name, value in options.items() if name not in ("file_roles", "sheet", "join_key")}
    fit = read_predictions(args.fit_on, **table_options)
    sites = read_sites(args.paths, fit.task, **options)
    input_paths = [path for predictions in (fit, *sites) for path in predictions.input_paths]
    with open_command_outputs(args, args.output, inputs=input_paths) as write_output:
        if args.ptbxl_ids:
            fit, *sites = map(add_ptbxl_attributes, (fit, *sites))
        print_decisions(fit.decisions, "--fit-on")
        fit = prepare_fit_predictions(fit, sites)
        if len(sites) == 1:
            print_review(sites[0], args, {}, write_output, fit)
        else:
            _print_sites(sites, fit, args, write_output)


def _run_calibrate(args: Args) -> None:
    """Test whether a model's predictions are miscalibrated, recalibrate them, and report their operating points."""
    from ecgcore.calibration.subgroup_levels import add_ptbxl_attributes
    from ecgcore.io.predictions import read_predictions

    if args.fit_on:
        _run_frozen_calibrate(args)
        return
    predictions = read_predictions(*args.paths, **get_reading_options(args))
    with open_command_outputs(args, args.output, inputs=predictions.input_paths) as write_output:
        if args.ptbxl_ids:
            predictions = add_ptbxl_attributes(predictions)
        if args.split_by_patient and not predictions.val:
            predictions = predictions.split_by_patient()
        print_review(predictions, args, {}, write_output)


def _run_aggregate(args: Args) -> None:
    """Average runs over seeds, in one table per corpus, and test which model is better."""
    from ecgcore.io.table_export import to_csv
    from ecgcore.runs.aggregation import aggregate_runs, format_aggregate_table

    summary = aggregate_runs(args.runs_dir, split_names(args.metrics))
    tables = summary.tables
    metrics = summary.metrics
    files = []
    if args.output_dir:
        for corpus, table in tables.items():
            stem = re.sub(r"[^\w-]+", "_", corpus).strip("_")
            files.append((args.output_dir / f"{stem}.csv", to_csv(table)))
            if args.emit_latex:
                files.append((args.output_dir / f"{stem}.tex", summary.format_latex(corpus)))
    input_paths = [path for run in summary.runs["path"] for path in Path(run).iterdir()]
    with open_command_outputs(args, *(path for path, _ in files), inputs=input_paths) as write_output:
        for path, content in files:
            write_output(path, content)
        if args.report:
            from ecgcore.runs.html_report import build_runs_document

            write_output(args.report, build_runs_document(summary).to_html())
    print_notes(summary.notes)
    if args.json:
        print_json(summary.to_dict())
        return
    for corpus, table in tables.items():
        if args.emit_latex and not files:
            print_sanitized(summary.format_latex(corpus))
            continue
        print_table(format_aggregate_table(table, metrics), f"{corpus}. {summary.describe_table(corpus)}")
        if verdict := summary.verdicts.get(corpus):
            print_sanitized(f"{verdict.headline}. {verdict.text}\n")


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `get_reading_options` reads."""
    add = parser.add_argument_group("reading options, for an ambiguous input").add_argument
    add("--task", choices=("binary", "multiclass", "multilabel"), help="by default inferred from the labels and scores")
    add(
        "--file-role",
        action="append",
        metavar="FILE=ROLE",
        help="[val|test] table, scores, labels or details; class names; ignore",
    )
    add(
        "--column-role",
        action="append",
        metavar="COLUMN=ROLE",
        help="label, probability, logit, score, split, patient, record, index, subgroup or ignore",
    )
    add("--sheet", help="the only sheet of a workbook to read")
    add("--join-key", nargs="+", metavar="COLUMN", help="the columns that join the files, or 'position'")
    add(
        "--class-names", nargs="+", metavar="CLASS", help="the classes, in the order of the scores or of integer labels"
    )
    add("--positive-label", metavar="LABEL", help="the positive class of a binary task")
    add("--label-base", type=int, choices=(0, 1), help="the integer label of the first class")
    add("--label-separator", metavar="CHARACTER", help="separates the classes in a cell; 'none' for one class per cell")
    add("--score-type", choices=("probability", "logit"), help="the type of the scores")
    add("--override", action="store_true", help="--class-names and --score-type take precedence over the files")


def add_threshold_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--threshold``."""
    parser.add_argument(
        "--threshold",
        type=parse_threshold,
        metavar="RULE_OR_NUMBER",
        help="youden, f1, sensitivity=0.9, specificity=0.95, a probability or AF=0.2,RBBB=0.3; default youden, or "
        "0.5 without validation rows",
    )


def add_method_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--method``."""
    parser.add_argument(
        "--method",
        choices=("temperature", "platt", "isotonic"),
        default="temperature",
        help="the recalibration method; default %(default)s",
    )


def add_prevalence_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--prevalence``."""
    parser.add_argument(
        "--prevalence",
        type=parse_class_values,
        metavar="NUMBER",
        help="the prevalence for PPV, NPV and the recalibration; by class as AF=0.02,RBBB=0.05",
    )


def add_bins_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--calibration-bins``."""
    parser.add_argument(
        "--calibration-bins",
        "--bins",
        dest="bins",
        type=int,
        default=DEFAULT_BIN_COUNT,
        metavar="N",
        help="the number of bins; default %(default)s",
    )


def add_review_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `print_review` reads. The threshold and the prevalence get their defaults, without a flag."""
    parser.set_defaults(threshold=None, prevalence=None)
    add_bins_option(parser)
    add = parser.add_argument
    add_method_option(parser)
    add(
        "--by", nargs="+", action="extend", metavar="COLUMN", help="also report by these subgroups, such as sex and age"
    )
    add("-o", "--output", type=Path, metavar="FILE.csv", help="write the recalibrated probabilities")


def _add_calibrate(commands: Commands) -> None:
    parser = add_command(commands, "calibrate", _run_calibrate, SharedOptions.ANALYSIS | SharedOptions.CSV_OUTPUT)
    add_review_options(parser)
    add_reading_options(parser)
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a table, an npz, a run, or score and label files")
    add_threshold_option(parser)
    add_prevalence_option(parser)
    add_fit_option = parser.add_mutually_exclusive_group().add_argument
    add_fit_option(
        "--fit-on",
        type=Path,
        metavar="TABLE",
        help="fit the thresholds and the recalibration there; several complete tables as PATH are then separate sites",
    )
    add_fit_option(
        "--split-by-patient", action="store_true", help="without validation rows, fit on half of the patients"
    )
    add("--ptbxl-ids", action="store_true", help="look up patient, age and sex in PTB-XL's table by record ID")


def _add_aggregate(commands: Commands) -> None:
    add = add_command(commands, "aggregate", _run_aggregate, SharedOptions.ANALYSIS).add_argument
    add("--runs-dir", type=Path, help="the directory to search for runs; by default runs/ in the data directory")
    add("--output-dir", type=Path, help="write a CSV file for each corpus here")
    add("--metrics", nargs="+", action="extend", metavar="METRIC", help="the metrics; the first one sorts the rows")
    add("--emit-latex", action="store_true", help="also write the tables as LaTeX, or print them without --output-dir")


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    _add_calibrate(commands)
    _add_aggregate(commands)
