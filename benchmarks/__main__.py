"""Run benchmarks and print each as a Markdown table: ``python -m benchmarks [PART ...]``."""

import argparse
import shutil
import warnings

from benchmarks import classifiers, generator, gpu, pages, realism, scale, speed, stress
from devtools import measurement_accuracy
from devtools.accuracy import (
    measure_acceptance_accuracy,
    measure_r_peak_accuracy,
    measure_snr_accuracy,
)
from devtools.generator_checks import annotations, control, patterns, rhythms, statements
from devtools.interval_coverage import measure_interval_coverage
from devtools.rounding import format_result
from devtools.verdict_rates.calibration import measure_calibration_verdict_rates
from devtools.verdict_rates.generator import measure_generator_verdict_rates
from devtools.verdict_rates.privacy import measure_privacy_verdict_rates
from devtools.verdict_rates.runs import measure_runs_verdict_rates
from devtools.verdict_rates.study import measure_study_verdict_rates
from devtools.verdict_rates.transfer import measure_transfer_verdict_rates

# Each function returns a dict from a row's label to a number or a formatted string.
BENCHMARK_GROUPS = {
    "speed": {
        "calibration": speed.benchmark_calibration,
        "transfer": speed.benchmark_transfer,
        "signals": speed.benchmark_signals,
        "generators": speed.benchmark_generators,
        "inference": speed.benchmark_inference,
        "stress": stress.benchmark_stress_test,
    },
    "pages": {
        "first_chart": pages.benchmark_first_chart,
        "redraw": pages.benchmark_redraw,
        "visitors": pages.benchmark_concurrent_sessions,
    },
    "scale": {
        "archive": scale.benchmark_archive,
        "holter": scale.benchmark_holter,
        "large_sets": scale.benchmark_large_sets,
        "restart": scale.benchmark_restart,
    },
    "measures": {
        "r_peaks": measure_r_peak_accuracy,
        "intervals": measurement_accuracy.measure_interval_accuracy,
        "pr": measurement_accuracy.measure_pr_coverage,
        "ventricular_beats": measurement_accuracy.measure_ventricular_beat_accuracy,
        "fibrillation": measurement_accuracy.measure_fibrillation_accuracy,
        "reversals": measurement_accuracy.measure_reversal_accuracy,
        "acceptance": measure_acceptance_accuracy,
        "snr": measure_snr_accuracy,
    },
    "statistics": {
        "interval_coverage": measure_interval_coverage,
        "calibration_verdict": measure_calibration_verdict_rates,
        "runs_verdict": measure_runs_verdict_rates,
        "transfer_verdict": measure_transfer_verdict_rates,
        "generator_verdict": measure_generator_verdict_rates,
        "privacy_verdict": measure_privacy_verdict_rates,
        "study_verdict": measure_study_verdict_rates,
    },
    "classifiers": {"classifiers": classifiers.benchmark_classifiers},
    "generator": {"generator": generator.benchmark_generator, "realism": realism.benchmark_realism},
    "requests": {
        "control": control.measure_control_errors,
        "side_effects": control.measure_control_side_effects,
        "rhythms": rhythms.measure_rhythms,
        "default_rates": rhythms.measure_default_rates,
        "patterns": patterns.measure_patterns,
        "statements": statements.measure_statements,
        "medians": statements.measure_median_errors,
        "annotations": annotations.measure_annotations,
    },
    "gpu": {"gpu_functions": gpu.benchmark_functions, "gpu_commands": gpu.benchmark_commands},
}


def _print_results(name, results):
    print(f"\n| {name} | measured |\n|---|---|")
    for label, value in results.items():
        print(f"| {label} | {format_result(label, value)} |", flush=True)


def main():
    """Run the groups and benchmarks that the command line names, or all of them."""
    names = {*BENCHMARK_GROUPS, *(name for benchmarks in BENCHMARK_GROUPS.values() for name in benchmarks)}
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("parts", nargs="*", choices=sorted(names), metavar="PART", help="any of %(choices)s")
    parts = parser.parse_args().parts or BENCHMARK_GROUPS
    warnings.simplefilter("ignore")
    for group, benchmarks in BENCHMARK_GROUPS.items():
        for name, run_benchmark in benchmarks.items():
            if group not in parts and name not in parts:
                continue
            if group == "gpu" and not shutil.which("nvidia-smi"):
                print(f"\nSkipped {name}: nvidia-smi is not installed.")
                continue
            _print_results(name, run_benchmark())


if __name__ == "__main__":
    main()
