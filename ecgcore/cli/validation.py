"""The ``validate`` command."""

from ecgcore.cli.calibration import add_method_option, add_prevalence_option, add_threshold_option
from ecgcore.cli.corpus_options import add_corpus_options, get_corpus_options, print_log
from ecgcore.cli.options import Args, Commands, SharedOptions, add_command
from ecgcore.cli.output import open_command_outputs, print_json, print_sanitized, print_table, show_progress
from ecgcore.cli.prediction import add_model_options
from ecgcore.core.errors import InputError


def _parse_perturbations(texts: list[str] | None) -> list[tuple[str, float | str | None]] | None:
    from ecgcore.signal.perturbation_kinds import parse_perturbation

    if texts is None:
        return None
    if malformed := [text for text in texts if "=" not in text]:
        raise InputError(f"--perturbation must be KIND=SEVERITY, as in gain=0.5; got {malformed[0]!r}.")
    perturbations = [parse_perturbation(*text.split("=", 1)) for text in texts]
    return [(perturbation.kind, perturbation.severity) for perturbation in perturbations]


def _run_validate(args: Args) -> None:
    """Report a classifier on several corpora at frozen thresholds, and test its robustness."""
    from ecgcore.validation.html_report import build_validation_document
    from ecgcore.validation.pipeline import validate_classifier
    from ecgcore.validation.response_result import SWEEPS

    with open_command_outputs(args, inputs=[args.checkpoint, args.model_config, args.labels]) as write_output:
        with show_progress() as progress:
            validation = validate_classifier(
                args.checkpoint,
                args.corpora,
                args.model_config,
                threshold=args.threshold,
                method=args.method,
                prevalence=args.prevalence,
                stress=args.stress,
                max_stress_ecgs=args.max_stress_ecgs,
                perturbations=_parse_perturbations(args.perturbation),
                sweeps=() if args.sweep is None else args.sweep or SWEEPS,
                sweep_cond={"report": args.sweep_words} if args.sweep_words else None,
                progress=progress,
                show_log=print_log,
                labels=args.labels,
                **get_corpus_options(args),
            )
        if args.json:
            print_json(validation.summary())
        else:
            print_table(validation.format_flow())
            for section in validation.sites.build_table_sections():
                print_table(section.table, f"{section.title}. {section.text}".strip())
            for site, robustness in validation.robustness.items():
                print_table(robustness.stress.format_flip_table(), f"Stress test on {site}")
                print_sanitized(f"{robustness.quality.headline}\n{robustness.occlusion.headline}\n")
            for curves in validation.responses.values():
                print_table(curves.format_table(), f"Response to the {curves.sweep.title} of synthetic ECGs")
            for title, text in validation.headlines:
                print_sanitized(f"{title}. {text}")
        if args.report:
            write_output(args.report, build_validation_document(validation).to_html())


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    parser = add_command(commands, "validate", _run_validate, SharedOptions.ANALYSIS | SharedOptions.FILES)
    add_model_options(parser)
    add = parser.add_argument
    add(
        "-d",
        "--dataset",
        dest="corpora",
        nargs="+",
        action="extend",
        required=True,
        metavar="CORPUS",
        help="public corpora or labeled directories; the first one's validation split is fitted on",
    )
    add_threshold_option(parser)
    add_method_option(parser)
    add_prevalence_option(parser)
    add("--stress", action="store_true", help="add the stress test, the performance by quality, and the occlusion")
    add("--max-stress-ecgs", type=int, metavar="N", help="limit those to a sample of each corpus's reported ECGs")
    add(
        "--perturbation",
        nargs="+",
        action="extend",
        metavar="KIND=SEVERITY",
        help="in place of the default set, as in gain=0.5 flat_lead=V1",
    )
    add(
        "--sweep",
        nargs="*",
        action="extend",
        metavar="CONDITION",
        help="add response curves on synthetic ECGs for heart_rate, pr_ms, qrs_ms, qtc_ms, axis_deg, noise_level or "
        "age; without a name, for all",
    )
    add("--sweep-words", metavar="TEXT", help="diagnoses of the swept ECGs, such as LBBB; by default sinus rhythm")
    add_corpus_options(parser)
