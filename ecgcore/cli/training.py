"""The ``train``, ``train-generator`` and ``benchmark`` commands."""

from pathlib import Path
from typing import Any

from ecgcore.cli.corpus_options import add_corpus_options, get_corpus_options, print_log
from ecgcore.cli.options import Args, Commands, SharedOptions, add_command, split_names
from ecgcore.cli.output import (
    open_command_outputs,
    print_json,
    print_sanitized,
    print_status,
    print_table,
    show_progress,
)
from ecgcore.cli.prediction import add_model_config_option
from ecgcore.core.errors import InputError

_MODELS = "resnet1d, kanres, xresnet, convnext-v2, crnn, gru, lstm or transformer"
_BENCHMARK_CLASS_COUNT = 5  # PTB-XL's superclasses.
_TRAINING_OPTIONS = SharedOptions.JSON | SharedOptions.OVERWRITE | SharedOptions.DEVICE | SharedOptions.FILES
_TRAIN_PARAMETERS = (
    "seed",
    "val_split",
    "test_split",
    "sampling_rate",
    "seconds",
    "width",
    "epochs",
    "lr",
    "batch_size",
    "positive_class",
    "labels",
    "device",
    "overwrite",
)


def _run_train(args: Args) -> None:
    """Train a classifier into a run directory. After an interruption, the same command resumes."""
    import pandas as pd

    from ecgcore.core.storage import get_runs_directory, read_json
    from ecgcore.io.predictions.files import RUN_METADATA_NAME
    from ecgcore.runs.training import DEFAULT_SEED, train_run

    options = {name: getattr(args, name) for name in _TRAIN_PARAMETERS if getattr(args, name) is not None}
    leads = split_names(args.leads)
    seed = options.get("seed", DEFAULT_SEED)
    name_parts = [args.model, Path(args.corpus).name, args.positive_class, "+".join(leads or ()), f"seed{seed}"]
    directory = (args.output_dir or get_runs_directory() / "-".join(filter(None, name_parts))).expanduser()
    with show_progress() as progress:
        metrics = train_run(
            args.model,
            args.corpus,
            directory,
            leads=leads,
            progress=progress,
            show_log=print_log,
            **options,
            **get_corpus_options(args),
        )
    print_status(f"Wrote {directory}")
    if args.json:
        metadata = read_json(directory / RUN_METADATA_NAME)
        print_json({"run": directory} | metrics | {key: metadata[key] for key in ("notes", "decisions")})
    else:
        print_table(pd.DataFrame([metrics]).filter(["auroc", "f1", "ece", "ece_temp", "brier", "temperature"]))


def _run_train_generator(args: Args) -> None:
    """Train the flow generator on 12-lead ECGs. After an interruption, the same command resumes."""
    from ecgcore.core.decisions import DecisionLog
    from ecgcore.generation.flow import training as generator_training

    path = args.output if args.output.suffix == ".safetensors" else args.output / "generator.safetensors"
    options = {name: getattr(args, name) for name in ("epochs", "width", "seed", "device", "overwrite", "labels")}
    shown_log = DecisionLog()

    def show_log(log: DecisionLog) -> None:
        print_log(log)
        shown_log.extend(log.decisions, log.notes)

    with show_progress() as progress:
        summary = generator_training.train_generator(
            args.dataset, path, progress=progress, show_log=show_log, **options, **get_corpus_options(args)
        )
    if args.json:
        print_json({"checkpoint": path} | summary | {"notes": shown_log.notes, "decisions": shown_log.decisions})
    else:
        print_sanitized(f"Wrote {path}, trained on {summary['n_ecgs']:,} ECGs")


def _measure_models(args: Args) -> dict[str, Any]:
    from ecgcore.evaluation.builtin_sets import measure_generator_costs
    from ecgcore.models.architectures import ARCHITECTURES, build_classifier
    from ecgcore.models.benchmark import ModelBenchmark, benchmark_classifier
    from ecgcore.models.loaded_classifier import load_classifier

    names = split_names(args.model) or (() if args.checkpoint or args.generator else tuple(ARCHITECTURES))
    models = {}
    for name in names:
        model = build_classifier(name, n_leads=args.input_channels, n_classes=_BENCHMARK_CLASS_COUNT)
        models[name] = model, (args.batch_size, args.input_channels, args.length)
    if args.model_config and not args.checkpoint:
        raise InputError("--model-config applies to --checkpoint, which is not given.")
    classifiers = {str(path): load_classifier(path, args.model_config) for path in args.checkpoint}
    if args.output and len([*models, *classifiers, *filter(None, [args.generator])]) > 1:
        raise InputError("--output holds one model's results; choose one, or use --json.")
    results: dict[str, Any] = {
        name: ModelBenchmark(model, args.device).run_full_benchmark(shape) for name, (model, shape) in models.items()
    }
    for name, classifier in classifiers.items():
        results[name] = benchmark_classifier(classifier, args.batch_size, args.device)
    if args.generator:
        results[args.generator] = measure_generator_costs(None if args.generator == "bundled" else args.generator)
    return results


def _run_benchmark(args: Args) -> None:
    """Measure models' parameters, latency, throughput and memory."""
    import pandas as pd

    from ecgcore.core.storage import to_json

    with open_command_outputs(
        args, args.output, inputs=[*args.checkpoint, args.model_config, args.generator]
    ) as write_output:
        results = _measure_models(args)
        if args.output:
            write_output(args.output, to_json(next(iter(results.values()))))
    if args.json:
        print_json(results)
    else:
        print_table(pd.DataFrame.from_dict(results, "index").astype(float).rename_axis("model"))


def _add_train(commands: Commands) -> None:
    parser = add_command(commands, "train", _run_train, _TRAINING_OPTIONS)
    add_corpus_options(parser)
    add = parser.add_argument
    add("-m", "--model", required=True, help=f"the architecture: {_MODELS}")
    add("-d", "--dataset", dest="corpus", required=True, help="a corpus's name, or a directory with labels.csv")
    add("-o", "--output-dir", type=Path, help="the run directory; by default under runs/ in the data directory")
    add("--seed", type=int, help="the seed of the weights, batches and validation split; default 42")
    add("--val-split", type=float, metavar="F", help="the validation fraction; default 0.15. PTB-XL keeps its folds")
    add("--test-split", type=float, metavar="F", help="the test fraction; default 0.2")
    add("--sampling-rate", type=float, metavar="HZ", help="the model's rate; default 100, or 300 for one lead")
    add("--leads", nargs="+", metavar="LEAD", help="by default all 12 if present; `single` for the transfer matrix")
    add("--seconds", type=float, help="the duration of a window; default 10")
    add("--width", type=int, help="the base number of channels; default 32")
    add("--epochs", type=int, help="the maximum number of epochs; default 30")
    add("--lr", type=float, help="the peak learning rate; default 0.004")
    add("--batch-size", type=int, help="windows per training step; default 64")
    add("--positive-class", metavar="CLASS", help="train a binary model of this class against the rest")


def _add_train_generator(commands: Commands) -> None:
    parser = add_command(commands, "train-generator", _run_train_generator, _TRAINING_OPTIONS)
    add_corpus_options(parser)
    add = parser.add_argument
    add("-d", "--dataset", default="ptbxl", metavar="CORPUS", help="a corpus's name, or a directory with labels.csv")
    add(
        "-o",
        "--output",
        "--output-dir",
        required=True,
        type=Path,
        metavar="PATH",
        help="a .safetensors file, or a directory for it",
    )
    add("--epochs", type=int, default=250, help="the number of epochs; default %(default)s")
    add("--width", type=int, default=512, help="the network's hidden size; default %(default)s")
    add("--seed", type=int, default=0, help="the seed of the weights and batches; default %(default)s")


def _add_benchmark(commands: Commands) -> None:
    shared = SharedOptions.JSON | SharedOptions.OVERWRITE | SharedOptions.DEVICE
    parser = add_command(commands, "benchmark", _run_benchmark, shared)
    add = parser.add_argument
    add("-m", "--model", nargs="+", help=f"untrained architectures: {_MODELS}; by default all")
    add("--checkpoint", nargs="+", default=[], type=Path, metavar="MODEL", help="runs, checkpoints or ONNX files")
    add_model_config_option(parser)
    add("--generator", nargs="?", const="bundled", metavar="CHECKPOINT", help="a generator; by default the bundled one")
    add("--input-channels", type=int, default=12, help="leads per input of --model; default %(default)s")
    add("--length", type=int, default=1000, help="samples per lead for --model; default %(default)s")
    add("--batch-size", type=int, default=8, help="ECGs per batch; default %(default)s")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE.json",
        help="write one model's results; `score` reads a benchmark.json beside a set",
    )


def register_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    _add_train(commands)
    _add_train_generator(commands)
    _add_benchmark(commands)
