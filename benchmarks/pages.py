"""Latency of the pages in Chromium, against a minimal Streamlit page with one Plotly chart."""

import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

import ecgcore
from benchmarks.timing import format_slowdown, measure_alternately, use_empty_cache
from devtools.browser import CHART_SELECTOR, ERROR_SELECTOR, launch_chromium, open_url, serve_dashboard, wait_for_script

_APP_PATH = Path(__file__).parents[1] / "app.py"
_REDRAW_ROUND_COUNT = 9
_SESSION_COUNT = 10
_BASELINE_SOURCE = """
import plotly.graph_objects as go
import streamlit as st

st.title("Baseline")
point_count = st.slider("Points", 1, 100, 50)
st.plotly_chart(go.Figure(go.Scatter(y=list(range(point_count)))))
"""
# Resolves to the milliseconds from the next key or pointer event until the first chart's SVG changes.
_START_REDRAW_TIMER = """() => {
    window.redrawMs = new Promise(resolve => {
        const readSvg = () => document.querySelector('.js-plotly-plot .main-svg')?.innerHTML;
        const initialSvg = readSvg();
        let start;
        for (const eventType of ['keydown', 'pointerdown'])
            document.addEventListener(eventType, () => start ??= performance.now(), true);
        const hasChanged = () => start && readSvg() && readSvg() !== initialSvg;
        const poll = () => hasChanged() ? resolve(performance.now() - start) : requestAnimationFrame(poll);
        poll();
    });
}"""
# The two options to alternate between, on pages where a slider does not redraw the first chart.
_TOGGLE_LABELS = {"transfer": ("Accuracy", "F1"), "quality": ("20 mm/mV", "5 mm/mV")}


@contextmanager
def _create_baseline_script():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "baseline.py"
        path.write_text(_BASELINE_SOURCE)
        yield path


def _time_first_chart(browser, script_path, page_name=""):
    with browser.new_context() as context, use_empty_cache():
        page = context.new_page()
        start = time.perf_counter()
        with serve_dashboard(script_path) as (url, _):
            page.goto(f"{url}/{page_name}")
            page.wait_for_selector(CHART_SELECTOR, state="attached")
            return time.perf_counter() - start


def benchmark_first_chart():
    """Time each page from the server's start to its first chart, with an empty result cache."""
    results = {}
    with launch_chromium() as browser, _create_baseline_script() as baseline_path:
        for page_name in ("calibration", "validation", "runs", "transfer", "generation", "report", "quality"):
            timings = measure_alternately(
                lambda: _time_first_chart(browser, _APP_PATH, page_name),
                lambda: _time_first_chart(browser, baseline_path),
            )
            results[page_name] = format_slowdown(*timings)
    return results


def _time_redraw(browser, url, page_name, cache_directory):
    # Every visit makes the same changes, so it must not read the results of an earlier visit.
    shutil.rmtree(cache_directory)
    cache_directory.mkdir()
    page = open_url(browser, f"{url}/{page_name}")
    page.wait_for_selector(CHART_SELECTOR, state="attached")
    timings_ms = []
    for round_index in range(_REDRAW_ROUND_COUNT):
        wait_for_script(page)
        page.evaluate(_START_REDRAW_TIMER)
        if page_name in _TOGGLE_LABELS:
            page.get_by_text(_TOGGLE_LABELS[page_name][round_index % 2], exact=True).first.click()
        else:
            page.get_by_role("slider").first.press("ArrowLeft")
        timings_ms.append(page.evaluate("window.redrawMs"))
    page.context.close()
    return np.median(timings_ms) / 1000


def benchmark_redraw():
    """Time each page from a changed control to the redrawn chart. On Generation that includes sampling an ECG."""
    with (
        _create_baseline_script() as baseline_path,
        launch_chromium() as browser,
        use_empty_cache() as cache_directory,
        serve_dashboard(baseline_path) as (baseline_url, _),
        serve_dashboard(_APP_PATH) as (url, _),
    ):
        results = {}
        for page_name in ("calibration", "transfer", "generation", "quality"):
            timings = measure_alternately(
                lambda: _time_redraw(browser, url, page_name, cache_directory),
                lambda: _time_redraw(browser, baseline_url, "", cache_directory),
                round_count=2,
            )
            results[page_name] = format_slowdown(*timings)
        return results


def _is_requested_ecg_shown(page, seed, heart_rate):
    page.wait_for_selector(CHART_SELECTOR, state="attached", timeout=180_000)
    ecg = ecgcore.sample(n=1, seed=seed, cond={"heart_rate": heart_rate, "rhythm": "sinus"})[0]
    expected = ecgcore.measure_intervals(ecg, 500)
    chart_text = page.locator(".js-plotly-plot").first.text_content()
    return (
        f"Rate {expected.heart_rate:.0f} bpm" in chart_text
        and f"QT {expected.qt_ms:.0f} ms" in chart_text
        and page.locator(ERROR_SELECTOR).count() == 0
    )


def benchmark_concurrent_sessions():
    """Request a different ECG in each of several concurrent sessions, and count the correct responses."""
    with launch_chromium() as browser, use_empty_cache(), serve_dashboard(_APP_PATH) as (url, server):
        sessions = [(browser.new_context().new_page(), index + 2, 50 + 8 * index) for index in range(_SESSION_COUNT)]
        for page, seed, heart_rate in sessions:
            page.goto(f"{url}/generation?seed={seed}&heart_rate={heart_rate}", wait_until="commit")
        return {
            f"correct responses, of {_SESSION_COUNT}": sum(_is_requested_ecg_shown(*session) for session in sessions),
            "server memory, GB": psutil.Process(server.pid).memory_info().rss / 2**30,
        }
