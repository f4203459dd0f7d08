"""Wall time and peak memory of the commands on large inputs."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import ecgcore
from benchmarks.timing import format_speedup, measure_alternately, use_empty_cache
from devtools.rounding import format_ceiling
from ecgcore.core.storage import ASSETS, get_data_directory
from ecgcore.io.writers import write_wfdb

_ENCODER_DIRECTORY = ASSETS / "encoders"
_POLL_INTERVAL_S = 0.1
_LARGE_SETS_SETUP = """
import time
import numpy as np
from ecgcore import frechet_distance, mmd_rbf, precision_recall
real, generated = np.random.default_rng(0).standard_normal((2, 50_000, 151))
"""
_LARGE_SETS_METRICS = """
for compute_metric in (frechet_distance, mmd_rbf, precision_recall):
    compute_metric(real, generated)
"""
_TRANSFER_SCRIPT = """
import sys, time
from ecgcore import cross_dataset_transfer
start = time.perf_counter()
cross_dataset_transfer({"af-classification": sys.argv[1]}, include_handcrafted=True)
print(time.perf_counter() - start)
"""


def _get_private_bytes(process):
    """Return the resident memory of `process` and its descendants, without memory-mapped files."""
    usages = [member.memory_info() for member in (process, *process.children(recursive=True))]
    return sum(usage.rss - usage.shared for usage in usages)


def _measure_python(*arguments, get_bytes=_get_private_bytes):
    """Run Python with `arguments`, and return its wall time in seconds and its peak memory in GB."""
    command = [sys.executable, *map(str, arguments)]
    peak_bytes = 0
    start = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # A worker can exit between the listing and the query.
            peak_bytes = max(peak_bytes, get_bytes(process))
        time.sleep(_POLL_INTERVAL_S)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak_bytes / 2**30


def _measure_command(*arguments, get_bytes=_get_private_bytes):
    with use_empty_cache():
        return _measure_python("-m", "ecgcore", *arguments, get_bytes=get_bytes)


def format_cost(seconds, peak_gb):
    """Format a wall time and a peak memory, both rounded up."""
    return f"{format_ceiling(seconds, '.0f')} s, {format_ceiling(peak_gb, '.2f')} GB"


def measure_commands(ecg_count, command_names=("quality", "measure", "embed", "score"), get_bytes=_get_private_bytes):
    """Return the seconds and GB of ``sample``, then of each of `command_names` on its output.

    `get_bytes` returns a process's memory use.
    """
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        ecg_directory = directory / "ecgs"
        encoder_path = _ENCODER_DIRECTORY / "ptbxl-12-lead.safetensors"
        arguments = {
            "sample": ("-n", ecg_count, "--fs", 100, "--seed", 0, "-o", ecg_directory),
            "quality": (ecg_directory, "-o", directory / "quality.csv"),
            "measure": (ecg_directory, "-o", directory / "measurements.csv"),
            "embed": ("--checkpoint", encoder_path, "-d", ecg_directory, "-o", directory / "features.npz"),
            "score": ("bundled", ecg_directory),
        }
        return {
            f"{name}, {ecg_count:,} ECGs of 12 × 1,000": _measure_command(name, *arguments[name], get_bytes=get_bytes)
            for name in ("sample", *command_names)
        }


def benchmark_archive():
    """Measure the commands on 10,000 and 100,000 ECGs."""
    costs = measure_commands(10_000) | measure_commands(100_000)
    return {label: format_cost(*costs[label]) for label in sorted(costs)}


def benchmark_holter():
    """Measure ``quality`` on repetitions of a half-hour MIT-BIH record."""
    recording = ecgcore.read_recordings(get_data_directory() / "mitdb" / "100.hea")[0]
    full_day = np.tile(recording.signal, 48)
    results = {}
    for hours in (2.4, 24):
        signal = full_day[:, : round(hours * 3600 * recording.fs)]
        with tempfile.TemporaryDirectory() as directory:
            write_wfdb(ecgcore.Recording(signal, recording.fs, recording.lead_names), Path(directory) / "holter")
            cost = _measure_command("quality", directory)
        results[f"quality, {hours} hours of 2 leads at 360 Hz"] = format_cost(*cost)
    return results


def benchmark_large_sets():
    """Measure the distribution metrics, net of the memory that the imports and the input take."""
    _, input_gb = _measure_python("-c", _LARGE_SETS_SETUP + "time.sleep(1)")
    seconds, peak_gb = _measure_python("-c", _LARGE_SETS_SETUP + _LARGE_SETS_METRICS)
    cost = f"{format_cost(seconds, peak_gb - input_gb)} beyond the input"
    return {"distribution metrics, 50,000 + 50,000 × 151": cost}


def benchmark_restart():
    """Time a transfer matrix with an empty cache, then with the filled cache in a new process, without imports."""
    command = [sys.executable, "-c", _TRANSFER_SCRIPT, _ENCODER_DIRECTORY / "kanres-af-classification.safetensors"]

    def time_matrix():
        return float(subprocess.check_output(command))

    def time_uncached_matrix():
        with use_empty_cache():
            return time_matrix()

    with use_empty_cache():  # The warm-up of `time_matrix` fills this cache.
        timings = measure_alternately(time_matrix, time_uncached_matrix, round_count=2)
    return {"a CinC 2017 matrix from the cache, after a restart": format_speedup(*timings)}
