"""The dashboard in headless Chromium, as its users meet it."""

import io
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

import numpy as np
import pytest

from devtools.browser import (
    CHART_SELECTOR,
    CHROMIUM_PATH,
    ERROR_SELECTOR,
    click_control,
    download_file,
    launch_chromium,
    open_url,
    select_option,
    serve_dashboard,
    upload_files,
    wait_for_script,
)
from devtools.examples import create_gaussian_ecg, create_prediction_table
from ecgcore.study.store import StudyStore
from tests.conftest import ROOT, write_corpus

pytestmark = pytest.mark.skipif(CHROMIUM_PATH is None, reason="needs Chromium")
CHART_PAGES = ("calibration", "validation", "runs", "transfer", "generation", "report", "quality")


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    data = tmp_path_factory.mktemp("served")
    write_corpus(data / "clinic")
    with serve_dashboard(ROOT / "app.py", ECGCORE_DATA=data, ECGCORE_CACHE=tmp_path_factory.mktemp("cache")) as (
        address,
        _,
    ):
        yield address, data


@pytest.fixture
def open_page(browser, site):
    """Open pages, and check at teardown that none shows a traceback or sent a request to another host."""
    pages = []
    requested_urls = []

    def open_named_page(name):
        pages.append(open_url(browser, f"{site[0]}/{name}", lambda request: requested_urls.append(request.url)))
        return pages[-1]

    yield open_named_page
    for page in pages:
        assert not page.locator("[data-testid=stException]").count()
        page.context.close()
    assert [
        url for url in requested_urls if "injected" in url or not url.startswith((site[0], "data:", "blob:", "file:"))
    ] == []


def assert_text(page, text):
    page.get_by_text(text).first.wait_for(state="attached", timeout=60_000)
    assert page.locator(ERROR_SELECTOR).all_inner_texts() == []


def click_point(page, chart, point):
    wait_for_script(page)
    box = page.locator(".js-plotly-plot").nth(chart).locator(".point").nth(point)
    box.scroll_into_view_if_needed()
    bounds = box.bounding_box()
    page.mouse.move(bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2, steps=3)
    page.wait_for_timeout(200)
    page.mouse.down()
    page.mouse.up()
    wait_for_script(page)


def test_a_reviewer_uploads_predictions_and_sends_the_report(open_page, tmp_path):
    table = create_prediction_table().rename(columns={"sex": "![x](/injected.png)"})
    table.to_csv(tmp_path / "![x](injected).csv", index=False, sep=";", decimal=",")
    page = open_page("calibration")
    click_control(page, "Upload", "radio")
    upload_files(page, tmp_path / "![x](injected).csv")
    assert_text(page, "overconfident")
    for tab in ("Decision curve", "Most confident errors", "Subgroups"):
        click_control(page, tab, "tab")
    assert_text(page, "75 and over")
    click_control(page, "Runs", "link")
    click_control(page, "Calibration", "link")
    assert_text(page, "Still using")
    assert_text(page, "overconfident")
    (tmp_path / "report.html").write_bytes(download_file(page, "Report"))
    report = page.context.new_page()
    report.goto((tmp_path / "report.html").as_uri())
    report.wait_for_selector(CHART_SELECTOR, state="attached")
    assert_text(report, "By age")
    assert_text(report, "Guo et al. 2017")


def test_calibration_page_has_thresholds_a_comparison_and_other_sites(open_page, tmp_path):
    table = create_prediction_table(120).assign(record=range(120))
    table.to_csv(tmp_path / "home.csv", index=False)
    table[:-4].to_csv(tmp_path / "rival.csv", index=False)
    table.assign(patient=table["patient"] + 1000).drop(columns="split").to_csv(tmp_path / "north.csv", index=False)
    page = open_page("calibration")
    click_control(page, "Upload", "radio")
    upload_files(page, tmp_path / "home.csv")
    assert_text(page, "by the rule youden")
    select_option(page, "Threshold", "Slider")
    assert_text(page, "Choose the thresholds by this table")
    for tab, filename, expected_text in (
        ("Compare models", "rival.csv", "4 test rows of the first input"),
        ("Other sites", "north.csv", "fitted on 60 rows of home"),
    ):
        click_control(page, tab, "tab")
        click_control(page, "Upload", "radio")
        page.locator("input[type=file]").last.set_input_files(tmp_path / filename)
        assert_text(page, expected_text)


def test_bad_predictions_get_a_plain_message(open_page, tmp_path):
    (tmp_path / "p.csv").write_text("label,prob\n1,80\n0,35\n")
    page = open_page("calibration")
    click_control(page, "Upload", "radio")
    upload_files(page, tmp_path / "p.csv")
    assert "percentages" in page.locator(ERROR_SELECTOR).inner_text()
    click_control(page, "Data folder", "radio")
    select_option(page, "Path in the data folder", "../")
    assert "outside its base directory" in page.locator(ERROR_SELECTOR).inner_text()


def test_reading_options_open_after_a_refusal_and_resolve_it(open_page, tmp_path):
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.05, 0.95, 100)
    rows = [f"{'flutter' if rng.random() < value else 'paced'},{value:.3f}" for value in probabilities]
    (tmp_path / "scores.csv").write_text("\n".join(["label,prob_AF", *rows]))
    page = open_page("calibration")
    click_control(page, "Upload", "radio")
    upload_files(page, tmp_path / "scores.csv")
    assert "positive_label" in page.locator(ERROR_SELECTOR).inner_text()
    control = page.get_by_role("textbox", name="Positive label")
    assert control.is_visible()
    control.fill("flutter")
    page.keyboard.press("Enter")
    assert_text(page, "100 test rows")


def test_a_researcher_opens_cells_and_runs_a_matrix(open_page):
    page = open_page("transfer")
    click_point(page, 0, 9)
    assert_text(page, "PTB-XL → PTB-XL")
    click_point(page, 1, 0)
    assert_text(page, "Its ECG opens here once ptbxl")
    page.get_by_text("Run a new one").click()
    for label, option in (("Encoders", "bundled kanres-ptbxl"), ("Probe on", "clinic")):
        select_option(page, label, option)
        page.keyboard.press("Escape")
    click_control(page, "Run")
    assert_text(page, "PTB-XL → clinic")
    assert b"ptbxl & " in download_file(page, "LaTeX")
    click_point(page, 1, 0)
    assert_text(page, "25 mm/s · 10 mm/mV")


def test_a_clinician_browses_measures_prints_and_shares_the_view(open_page):
    page = open_page("generation")
    select_option(page, "Preset", "AF with a fast response")
    click_control(page, "Next")
    assert_text(page, re.compile(r"Rate 13\d bpm"))
    assert_text(page, "SYNTHETIC")
    header = page.get_by_text(re.compile(r"Rate 13\d bpm")).text_content()
    assert_text(open_page(page.url.rpartition("/")[2]), header)
    lines = [page.locator(f".gridlayer .{axis}grid").nth(line).bounding_box()[axis] for axis in "xy" for line in (5, 7)]
    assert abs(lines[1] - lines[0]) == pytest.approx(abs(lines[3] - lines[2]), rel=0.02)
    page.mouse.move(lines[0], lines[2])
    page.mouse.down()
    page.mouse.move(lines[1], lines[3], steps=5)
    page.mouse.up()
    milliseconds, millivolts = map(float, re.findall(r"[\d.]+", page.get_by_text("Calipers:").text_content())[:2])
    assert (milliseconds, millivolts) == pytest.approx((400, 1), rel=0.06)
    page.mouse.move(lines[0] + 200, lines[2] + 100)
    page.mouse.down()
    page.mouse.move(lines[1] + 200, lines[2] + 100, steps=5)
    page.mouse.up()
    assert_text(page, re.compile(r"Calipers: (3[89]|4[01])\d ms · 0\.0\d mV"))
    click_control(page, "Save")
    assert download_file(page, "PDF").startswith(b"%PDF")
    assert download_file(page, "CSV").startswith(b"# Synthetic")
    page.keyboard.press("Escape")
    for tab, text in (
        ("Beside a real one", "needs PTB-XL"),
        ("Sweep one condition", "II, 150 bpm"),
        ("Complete hidden leads", "Completion error"),
        ("Batch", "How many"),
    ):
        click_control(page, tab, "tab")
        assert_text(page, text)
    assert len(zipfile.ZipFile(io.BytesIO(download_file(page, "Download as a zip"))).namelist()) == 3 * 50 + 3


def test_an_address_that_cannot_be_drawn_is_named(open_page):
    assert "heart_rate=900" in open_page("generation?heart_rate=900").locator(ERROR_SELECTOR).inner_text()
    assert_text(open_page("generation?heart_rate=70&rhythm=Sinus&words=AF"), "no P wave")


def enter_report(page, text):
    page.get_by_role("textbox", name="Or in words").fill(text)
    page.keyboard.press("Enter")
    wait_for_script(page)


def test_heart_rate_follows_the_words_after_a_preset(open_page):
    page = open_page("generation")
    select_option(page, "Preset", "AF with a fast response")
    assert_text(page, "Criterion: ")
    enter_report(page, "sinus bradycardia")
    assert_text(page, re.compile(r"Rate [345]\d bpm"))
    assert "heart_rate" not in page.url
    enter_report(page, "normal LBBB")
    assert "(NORM) conflicts with Left bundle branch block" in page.locator(ERROR_SELECTOR).inner_text()


def test_intervals_and_noise_level_are_read_from_the_url(open_page):
    page = open_page("generation?heart_rate=60&pr_ms=260&qrs_ms=100&qtc_ms=420&axis_deg=-45&noise_level=0.0")
    assert_text(page, re.compile(r"PR 2[4-7]\d ms .* Axis -[345]\d°"))
    assert "pr_ms=900" in open_page("generation?pr_ms=900").locator(ERROR_SELECTOR).inner_text()


@pytest.mark.parametrize(
    ("query", "message"),
    [("labels=Inferior+infarction", "does not offer Inferior infarction"), ("qrs_ms=150", "cannot set QRS")],
)
def test_sender_and_receiver_see_what_the_simulator_refuses(open_page, query, message):
    page = open_page(f"generation?{query}")
    select_option(page, "Generator", "Simulator")
    for visitor in (page, open_page(page.url.rpartition("/")[2])):
        assert message in visitor.locator(ERROR_SELECTOR).inner_text()


def test_a_bare_table_asks_for_its_rate_and_a_timeline_opens_its_strip(open_page, tmp_path):
    signal = np.concatenate([create_gaussian_ecg(250, 60)[0], create_gaussian_ecg(250, 20, 90)[0]])
    np.savetxt(tmp_path / "trace.csv", signal, header="II", comments="")
    page = open_page("quality")
    click_control(page, "Upload", "radio")
    upload_files(page, tmp_path / "trace.csv")
    assert_text(page, "never guessed")
    page.get_by_label("Sampling rate, Hz").fill("250")
    page.keyboard.press("Enter")
    assert_text(page, "Rate 60 bpm")
    click_point(page, 0, 7)
    assert_text(page, "Rate 90 bpm")
    assert_text(page, "Axis – (needs two limb leads)")
    assert_text(page, "70–80 s: ")
    for tab, text in (
        ("Measurements", "ST is at J + 60 ms"),
        ("Spectrum", "Power, dB"),
        ("Heart-rate variability", "RMSSD"),
        ("What would noise do?", "Muscle noise."),
    ):
        click_control(page, tab, "tab")
        assert_text(page, text)
    assert b"Signal quality of trace" in download_file(page, "Report")


def test_a_missing_read_option_opens_its_control_and_the_decisions_are_shown(open_page, tmp_path):
    signal = create_gaussian_ecg(250)[0]
    table = np.column_stack([4 * np.arange(len(signal)), signal])
    np.savetxt(tmp_path / "trace.csv", table, "%g", ",", header="time,II", comments="")
    page = open_page("quality")
    click_control(page, "Upload", "radio")
    upload_files(page, tmp_path / "trace.csv")
    assert_text(page, "--time-unit")
    select_option(page, "Time unit", "ms")
    assert_text(page, "time unit: ms (option)")
    assert_text(page, "Rate 60 bpm")


def test_a_directory_is_screened_and_scored(open_page):
    page = open_page("quality")
    click_control(page, "Data folder", "radio")
    select_option(page, "Path in the data folder", "clinic")
    assert_text(page, "60 of 60 acceptable")
    assert download_file(page, "Verdicts").count(b"True") == 60
    click_control(page, "Measurements", "tab")
    page.get_by_placeholder("Filter by name or reason").fill("ecgs:17")
    page.keyboard.press("Enter")
    wait_for_script(page)
    assert [line.split(b",")[0] for line in download_file(page, "ECGs").splitlines()] == [b"record", b"ecgs:17"]
    click_control(page, "Generator report", "link")
    select_option(page, "Real ECGs", "Data folder")
    select_option(page, "Path in the data folder", "clinic")
    click_control(page, "Score")
    for tab, text in (
        ("Every check", "Fidelity: fail"),
        ("Side by side", "ECGs per second"),
        ("Nearest training ECGs", "Privacy needs"),
        ("Real and generated together", "should mix"),
    ):
        click_control(page, tab, "tab")
        assert_text(page, text)
    click_point(page, 0, -1)
    assert_text(page, "10 mm/mV")


def test_a_study_is_blind_and_survives_a_closed_tab(open_page, site):
    page = open_page("study")
    select_option(page, "Real ECGs", "Data folder")
    select_option(page, "Path in the data folder", "clinic")
    page.get_by_role("spinbutton", name="ECGs, half of them real").fill("4")
    page.keyboard.press("Enter")
    click_control(page, "Create the study")
    frames = []
    for first in (1, 3):
        page = open_page("study")
        page.on("websocket", lambda socket: socket.on("framereceived", frames.append))
        page.reload()
        page.get_by_label("Your name or initials").fill("AB" if first == 1 else " ab")
        page.keyboard.press("Enter")
        for number in (first, first + 1):
            assert_text(page, f"ECG {number} of 4")
            assert_text(page, "10 mm/mV")
            click_control(page, "Generated")
    assert len(frames) > 10
    assert not any(re.search(rb"SYNTHETIC|Cart:|ecgs:\d|bundled generator:", frame) for frame in frames)
    click_control(page, "Results", "radio")
    assert_text(page, "50% of 4 answers")
    assert StudyStore(site[1] / "studies.sqlite").get_answers(1)["generated"].sum() == 2


def test_the_dashboard_is_safe_by_default():
    config = tomllib.loads((ROOT / ".streamlit" / "config.toml").read_text())
    assert config["server"]["address"] == "127.0.0.1"
    assert config["server"]["allowedHosts"]
    assert not config["browser"]["gatherUsageStats"]


def copy_compiled_kernels(installed_package):
    """Reuse the checkout's Numba cache, which is valid for source files with the same modification time."""
    package = ROOT / "ecgcore"
    for cache_path in package.rglob("*.nb[ic]"):
        source_path = cache_path.parents[1] / f"{cache_path.name.partition('.')[0]}.py"
        if source_path.is_file():
            shutil.copystat(source_path, installed_package / source_path.relative_to(package))
            destination = installed_package / cache_path.relative_to(package)
            destination.parent.mkdir(exist_ok=True)
            shutil.copy(cache_path, destination)


def test_the_wheel_serves_every_page_with_no_data(browser, tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    target = tmp_path / "site"
    install_options = ["-q", "--no-deps", "--no-index", "--no-compile", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *install_options, wheel], check=True)
    assert sum(file.stat().st_size for file in (target / "ecgcore" / "assets").rglob("*")) < 25 * 10**6
    copy_compiled_kernels(target / "ecgcore")
    command = [shutil.which("ecgcore", path=target / "bin"), "app", "--no-browser"]
    environment = {"PYTHONPATH": target, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}
    with serve_dashboard(None, command=command, cwd=tmp_path, **environment) as (address, _):
        for name in (*CHART_PAGES, "study", ""):
            page = open_url(browser, f"{address}/{name}")
            page.wait_for_selector(
                CHART_SELECTOR if name in CHART_PAGES else "text=Fetch 200 records of PTB-XL", state="attached"
            )
            assert not page.locator(ERROR_SELECTOR).count()
            assert page.get_by_role("link", name="Signal quality").count()
            page.context.close()
    assert list((target / "ecgcore" / "ui").rglob("*.pyc")), "The server did not import the installed package."


def test_validation_example_has_response_curves_in_its_report(open_page):
    page = open_page("validation")
    click_control(page, "Response curves", "tab")
    assert_text(page, "STACH rises through its threshold")
    page.wait_for_selector(CHART_SELECTOR)
    assert b"Response to the heart rate" in download_file(page, "Report")
