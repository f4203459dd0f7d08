"""The ``ecgcore`` command. Each subcommand imports what it needs only when it runs."""

import argparse
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import ecgcore
from ecgcore.cli import (
    calibration,
    comparison,
    dashboard,
    evaluation,
    generation,
    measure,
    prediction,
    quality,
    training,
    transfer,
    validation,
)
from ecgcore.cli.output import print_status
from ecgcore.core.errors import InputError

_SIGNAL_EXIT_BASE = 128  # Shells report 128 plus the signal's number.


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of every command, without importing a numerical library."""
    parser = argparse.ArgumentParser(
        "ecgcore", description="Tells whether an ECG model can be trusted.", suggest_on_error=True
    )
    parser.add_argument("--version", action="version", version=ecgcore.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (
        dashboard,
        training,
        prediction,
        validation,
        calibration,
        comparison,
        evaluation,
        transfer,
        generation,
        quality,
        measure,
    ):
        module.register_commands(commands)
    return parser


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print_status(f"warning: {message}")


@contextmanager
def _handle_sigterm() -> Iterator[None]:
    """Convert SIGTERM into SystemExit, so that temporary files are deleted and locks are released."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_EXIT_BASE + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv`, and return its exit status."""
    args = build_parser().parse_args(argv)
    from ecgcore.core.cache import delete_abandoned_files, get_size_limit

    previous_showwarning = warnings.showwarning
    warnings.showwarning = _print_warning
    try:
        get_size_limit()  # An invalid setting fails before the work starts.
        delete_abandoned_files()
        with _handle_sigterm():
            args.run(args)
    except (InputError, OSError) as error:
        print_status(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        print_status("Interrupted. Run the same command again to resume.")
        return _SIGNAL_EXIT_BASE + signal.SIGINT
    finally:
        warnings.showwarning = previous_showwarning
    return 0
