"""The ``sample`` and ``score`` commands."""

from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecgcore.cli.corpus_options import get_corpus_options
from ecgcore.cli.label_options import add_label_options
from ecgcore.cli.options import (
    Args,
    Commands,
    SharedOptions,
    add_command,
    add_file_options,
    get_read_options,
    split_names,
)
from ecgcore.cli.output import (
    open_command_outputs,
    print_decisions,
    print_json,
    print_notes,
    print_sanitized,
    print_table,
    show_progress,
)
from ecgcore.core.errors import InputError, check_range, format_flag
from ecgcore.generation.families import list_family_names

if TYPE_CHECKING:
    from ecgcore.core.array_types import Array

_DEFAULT_ECG_COUNT = 16
_CONDITION_OPTIONS = ("heart_rate", "rhythm", "age", "sex", "pr_ms", "qrs_ms", "qtc_ms", "axis_deg", "noise_level")
_SAMPLER_OPTIONS = ("guidance", "steps", "solver", "eta", "temperature", "seq_length")


def _read_partial_ecg(args: Args) -> tuple[Array, list[Path]]:
    """Return the ECG to complete, and the files that it was read from."""
    from ecgcore.core.errors import MissingOptionError
    from ecgcore.core.leads import STANDARD_LEADS
    from ecgcore.generation.sampling_plan import build_partial_ecg
    from ecgcore.io.recordings import extract_if_zip, find_sources, read_sources

    with extract_if_zip(args.complete) as path:
        sources = find_sources(path, get_read_options(args))
        try:
            recordings = read_sources(sources)
        except MissingOptionError as error:
            raise MissingOptionError(str(error).replace("--fs", "--complete-fs"), error.option) from error
        input_paths = [args.complete, *(file for source in sources for file in source.list_files())]
    print_decisions(recordings.decisions)
    print_notes([*recordings.problems, *recordings.notes, *recordings[0].notes])
    if skipped_leads := [lead for lead in recordings[0].lead_names if lead not in STANDARD_LEADS]:
        print_notes([f"Skipped {', '.join(skipped_leads)}: only the 12 standard leads are kept. See --lead-names."])
    return build_partial_ecg(recordings, args.output_fs), input_paths


def _build_cond(args: Args, ecg_count: int) -> dict[str, Any] | None:
    from ecgcore.generation.sampling_plan import MAX_ECG_COUNT

    cond = {name: getattr(args, name) for name in _CONDITION_OPTIONS}
    cond |= {"labels": split_names(args.labels), "report": args.words}
    if args.classes:
        check_range("n", ecg_count, len(args.classes), MAX_ECG_COUNT, whole=True)
        label_sets = [[text, *(cond["labels"] or ())] for text in args.classes]
        cond["labels"] = list(islice(cycle(label_sets), ecg_count))
    return {name: value for name, value in cond.items() if value is not None} or None


def _get_generator_options(args: Args, ecg_count: int) -> dict[str, Any]:
    """Return the keywords that short and long recordings share."""
    return {
        "checkpoint": args.checkpoint,
        "n": ecg_count,
        "family": args.family,
        "cond": _build_cond(args, ecg_count),
        "device": args.device,
        "derive_12": not args.independent_leads,
        "fs": args.output_fs,
        **{name: getattr(args, name) for name in _SAMPLER_OPTIONS},
    }


def _write_long_recordings(args: Args) -> dict[str, Any]:
    """Write the recordings of ``--duration`` or ``--schedule``, and return their descriptor."""
    from ecgcore.core.storage import read_json
    from ecgcore.generation.long_recordings import write_long_recordings

    for option in ("complete", "plot", "scheduler"):
        if getattr(args, option):
            raise InputError(f"{format_flag(option)} does not apply with --duration or --schedule.")
    with show_progress() as progress:
        output_dir = write_long_recordings(
            args.output_dir,
            args.duration,
            args.schedule,
            seed=args.seed,
            format=args.format,
            overwrite=args.overwrite,
            progress=progress,
            **_get_generator_options(args, 1 if args.n is None else args.n),
        )
    return read_json(output_dir / "samples.json")


def _write_short_recordings(args: Args) -> dict[str, Any]:
    """Write ECGs chunk by chunk, and return their shape and metadata."""
    from ecgcore.generation.output_directory import read_unfinished_seed, write_sampling_plan
    from ecgcore.generation.sampling_plan import create_sampling_plan

    obs, input_paths = _read_partial_ecg(args) if args.complete else (None, [])
    plan = create_sampling_plan(
        seed=read_unfinished_seed(args.output_dir) if args.seed is None else args.seed,
        obs=obs,
        **_get_generator_options(args, _DEFAULT_ECG_COUNT if args.n is None else args.n),
    )
    with show_progress() as progress:
        resumed_count = write_sampling_plan(
            plan,
            args.output_dir,
            args.format,
            plot=args.plot,
            overwrite=args.overwrite,
            inputs=input_paths,
            progress=progress,
            scheduler=args.scheduler,
        )
    if resumed_count:
        print_notes([f"Resumed an interrupted job after {resumed_count:,} ECGs."])
    return {"shape": plan.shape} | plan.metadata


def _run_sample(args: Args) -> None:
    """Generate ECGs into a directory, with their ground truth. The same command resumes a job of short ECGs."""
    is_long = args.duration is not None or args.schedule is not None
    summary = _write_long_recordings(args) if is_long else _write_short_recordings(args)
    if args.json:
        print_json({"output_dir": args.output_dir} | summary)
    else:
        ecg_count = summary["shape"][0]
        print_sanitized(f"Wrote {ecg_count:,} synthetic ECG(s) to {args.output_dir}, with seed {summary['seed']}")


def _run_score(args: Args) -> None:
    """Evaluate generated ECGs, with each metric beside its value for real against real."""
    from ecgcore.evaluation.pipeline import score_generators

    uses_bundled_reference = args.real == "bundled" and not Path(args.real).exists()
    with open_command_outputs(args) as write_output:
        with show_progress() as progress:
            report = score_generators(
                None if uses_bundled_reference else args.real,
                args.generated,
                train=args.train,
                labels=args.labels,
                encoder=args.encoder,
                encoder_rate=args.encoder_rate,
                controls=args.controls,
                utility=not args.no_utility,
                discriminator=not args.no_discriminator,
                progress=progress,
                scheduler=args.scheduler,
                **get_corpus_options(args),
            )
        if args.report:
            from ecgcore.evaluation.html_report import build_generator_document

            write_output(args.report, build_generator_document(report).to_html())
    print_decisions(report.decisions)
    set_notes = [note for set_report in report.generators.values() for note in set_report.notes]
    print_notes(dict.fromkeys([*report.notes, *set_notes]))
    if args.json:
        print_json(report.summary())
        return
    for name, set_report in report.generators.items():
        print_table(set_report.to_frame().drop(columns="Meaning"), f"{name}, at {set_report.n_compared} ECGs a side")
    print_table(report.to_frame())
    for caveat in report.list_caveats():
        print_sanitized(caveat)


def _add_sample(commands: Commands) -> None:
    shared = SharedOptions.JSON | SharedOptions.OVERWRITE | SharedOptions.SCHEDULER | SharedOptions.DEVICE
    parser = add_command(commands, "sample", _run_sample, shared)
    add_file_options(parser, rate_flag="--complete-fs")
    add = parser.add_argument
    add("-n", "--n", type=int, help=f"the number of ECGs; default {_DEFAULT_ECG_COUNT}, or 1 long recording")
    add("-o", "--output-dir", type=Path, default=Path("samples"), help="the output directory; default %(default)s")
    add("--checkpoint", help="a path or hf://owner/repo/file; by default the bundled generator")
    add("--family", choices=list_family_names(), help="the generator family; by default the checkpoint's")
    add("--heart-rate", type=float, metavar="BPM", help="the heart rate, from 30 to 200")
    add("--rhythm", help="a rhythm, such as sinus, af, flutter, bigeminy, svt, vt or wenckebach")
    add("--labels", nargs="+", metavar="CODE", help="PTB-XL superclasses or statements, such as MI or CLBBB")
    add("--classes", nargs="+", metavar="TEXT", help="diagnoses that the ECGs take in turn, as in NORM AF LBBB")
    add("--pr-ms", type=float, metavar="MS", help="the PR interval, from 120 to 300")
    add("--qrs-ms", type=float, metavar="MS", help="the QRS duration, from 80 to 170")
    add("--qtc-ms", type=float, metavar="MS", help="the QT interval with Fridericia's correction, from 360 to 550")
    add("--axis-deg", type=float, metavar="DEGREES", help="the frontal QRS axis, from -180 to 180")
    add("--noise-level", type=float, metavar="LEVEL", help="from 0 (clean) to 1 (as in the corpus); default 1")
    add("--age", type=float, help="the age in years")
    add("--sex", help="male or female")
    add("--words", metavar="TEXT", help="diagnoses as text, such as 'AF with a fast response'")
    add("--complete", type=Path, metavar="FILE", help="one ECG, whose missing leads and gaps are generated")
    add("--seed", type=int, help="the random seed; by default a new one, which is printed")
    add("--fs", dest="output_fs", type=float, default=500, metavar="HZ", help="the output's rate; default %(default)s")
    add("--format", choices=("npy", "csv", "wfdb"), default="npy", help="the file format; default %(default)s")
    add("--plot", type=int, default=0, metavar="N", help="also write the first N ECGs as HTML")
    add("--independent-leads", action="store_true", help="write only the leads I, II and V1 to V6")
    add("--guidance", type=float, help="the classifier-free guidance scale, from 0 to 10")
    add("--steps", type=int, help="the number of solver steps")
    add("--solver", help="euler or midpoint")
    add("--eta", type=float, help="the solver's noise level, from 0 to 1")
    add("--temperature", type=float, help="the scale of the initial noise, from 0 to 3")
    add("--seq-length", type=int, help="samples per lead; by default 10 s")
    add("--duration", metavar="TIME", help="stream a long recording of up to 24 hours, as in 90s, 30min or 24h")
    add("--schedule", type=Path, metavar="FILE", help="a table or JSON file with the episodes of a long recording")


def _add_score(commands: Commands) -> None:
    shared = SharedOptions.ANALYSIS | SharedOptions.FILES | SharedOptions.SCHEDULER
    parser = add_command(commands, "score", _run_score, shared)
    add_label_options(parser)
    add = parser.add_argument
    add("real", metavar="REAL", help="a file, directory or zip; a corpus's name for its test split; or `bundled`")
    add("generated", nargs="+", metavar="GENERATED", help="each generated set: a file, directory or zip")
    add("--train", metavar="SET", help="the generator's training ECGs, which are searched for copies")
    add("--labels", type=Path, metavar="TABLE", help="labels by record ID, for adherence and utility")
    add("--encoder", type=Path, metavar="CHECKPOINT", help="the feature encoder; by default the bundled PTB-XL one")
    add("--encoder-rate", type=float, metavar="HZ", help="the sampling rate of an encoder that records none")
    add("--controls", action="store_true", help="also score six negative controls, which must fail")
    add("--no-utility", action="store_true", help="skip the utility check, which trains classifiers")
    add("--no-discriminator", action="store_true", help="skip the classifiers that separate generated from real ECGs")


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    _add_sample(commands)
    _add_score(commands)
