"""GE MUSE, Philips, HL7 aECG, SCP-ECG and ISHNE files, and the cart's measurements."""

import json
import pickle
import re
import traceback
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pydicom
import pytest

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS, select_leads
from ecgcore.core.recording import CART_MEASUREMENT_NAMES
from ecgcore.datasets.chunks import read_chunk
from ecgcore.datasets.recording_set import RecordingSet
from ecgcore.io.cart_measurements import select_cart_measurements
from ecgcore.io.read_options import ReadOptions
from ecgcore.io.recordings import find_sources
from tests.io.recording_files import FS, WRITERS, read_one, write_dicom
from tests.io.test_formats import inject_corruption
from tests.io.vendor_files import (
    BIRTH_YEAR,
    COUNTS,
    CREATORS,
    MEASUREMENTS,
    MILLIVOLTS,
    PATIENT_ID,
    PATIENT_NAME,
    create_aecg,
    create_ishne,
    create_muse,
    create_philips,
    create_scp,
)

IDENTITY = re.compile(f"{PATIENT_NAME}|{PATIENT_ID}|{BIRTH_YEAR}", re.IGNORECASE)
CONTENTS = {name: create_content() for name, create_content in CREATORS.items()}
MUSE, PHILIPS, AECG, SCP, ISHNE = CONTENTS
CART_FILENAMES = (MUSE, PHILIPS, AECG, SCP)
PULSE = np.tile(np.repeat(np.array([0, 200, 0], "<i2"), [25, 50, 25]), (12, 1))


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content)
        return read_one(tmp_path / name, **options)

    return write_and_read


def replace_last(name, old, new):
    """Return the content of the file `name` with the last occurrence of `old` replaced."""
    head, separator, tail = CONTENTS[name].rpartition(old.encode())
    assert separator
    return head + new.encode() + tail


def format_public_text(recording):
    return repr((recording.name, recording.lead_names, recording.notes, recording.decisions))


@pytest.mark.parametrize("name", CONTENTS)
def test_every_format_gives_the_same_recording_without_the_patient(read_content, name):
    recording = read_content(name, CONTENTS[name])
    assert (recording.fs, recording.units, recording.lead_names, recording.notes) == (FS, "mV", STANDARD_LEADS, ())
    np.testing.assert_allclose(recording.signal, MILLIVOLTS, atol=1e-6)
    assert recording.cart_measurements == ({} if name == ISHNE else MEASUREMENTS)
    assert not IDENTITY.search(format_public_text(recording))
    assert PATIENT_NAME.encode() not in pickle.dumps(recording)


@pytest.mark.parametrize("name", CONTENTS)
def test_channels_select_leads_and_the_lowest_value_is_a_gap(read_content, name):
    counts = COUNTS.copy()
    counts[7, 100:110] = -32768
    content = create_philips(counts, compression="") if name == PHILIPS else CREATORS[name](counts)
    recording = read_content(name, content, channels=["V2", "II"])
    assert recording.lead_names == ("V2", "II")
    np.testing.assert_allclose(recording.signal, np.where(counts == -32768, np.nan, MILLIVOLTS)[[7, 1]], atol=1e-6)
    assert any("are gaps" in note for note in recording.notes)
    assert recording.cart_measurements == ({} if name == ISHNE else MEASUREMENTS)


@pytest.mark.parametrize("name", [MUSE, PHILIPS, AECG])
def test_xml_is_read_in_utf_16(read_content, name):
    text = re.sub('encoding="(ISO-8859-1|utf-8)"', 'encoding="UTF-16"', CONTENTS[name].decode("latin-1"))
    np.testing.assert_allclose(read_content(name, text.encode("utf-16")).signal, MILLIVOLTS, atol=1e-6)


@pytest.mark.parametrize("name", CART_FILENAMES)
@pytest.mark.parametrize("code", [0, -1, 999, 29999, 32767, -32768])
def test_a_code_for_not_measured_is_absent(read_content, name, code):
    content = CREATORS[name](COUNTS[:, :10], dict.fromkeys(MEASUREMENTS, code))
    assert read_content(name, content).cart_measurements == {}


@pytest.mark.parametrize(
    ("stored_values", "expected"),
    [
        ({"qrs_ms": 90, "axis_deg": 0, "p_axis_deg": 0}, {"qrs_ms": 90, "axis_deg": 0}),
        ({"axis_deg": 250, "qt_ms": np.nan, "pr_ms": None}, {"axis_deg": -110}),
        ({"rr_ms": 982}, {"heart_rate": 61}),
        ({"rr_ms": 982, "heart_rate": 60}, {"heart_rate": 60}),
        ({"rr_ms": 29999}, {}),
    ],
)
def test_stored_values_become_measurements(stored_values, expected):
    assert select_cart_measurements(stored_values) == expected


def create_dicom_annotation(code, value, unit, channel=0, **attributes):
    annotation = pydicom.Dataset()
    for keyword, code_value in (("ConceptNameCodeSequence", code), ("MeasurementUnitsCodeSequence", unit)):
        setattr(annotation, keyword, [pydicom.Dataset()])
        annotation[keyword][0].CodeValue = code_value
    annotation.update({"NumericValue": value, "ReferencedWaveformChannels": [1, channel], **attributes})
    return annotation


def test_dicom_annotations_of_the_whole_ecg_are_measurements(tmp_path):
    write_dicom(tmp_path / "x.dcm")
    dataset = pydicom.dcmread(tmp_path / "x.dcm")
    dataset.WaveformAnnotationSequence = [
        create_dicom_annotation("5.13.5-9", 70, "ms", channel=3),
        create_dicom_annotation("5.13.5-9", 80, "ms", TemporalRangeType="POINT"),
        create_dicom_annotation("5.13.5-9", 90, "ms"),
        create_dicom_annotation("2:16160", 0.38, "s"),
        create_dicom_annotation("5.13.5-7", 0, "ms"),
        create_dicom_annotation("5.10.3-11", None, "deg"),
        create_dicom_annotation("5.10.3-13", -30, "deg"),
        pydicom.Dataset(),
    ]
    dataset.save_as(tmp_path / "x.dcm")
    assert read_one(tmp_path / "x.dcm").cart_measurements == {"qrs_ms": 90, "qt_ms": 380, "axis_deg": -30}


def test_measurements_survive_pickling_and_recording_sets(tmp_path):
    (tmp_path / MUSE).write_bytes(CONTENTS[MUSE])
    from_files = RecordingSet("ecgs", find_sources(tmp_path, ReadOptions()))
    in_memory = RecordingSet("ecgs", from_files.head)
    for ecgs in pickle.loads(pickle.dumps([from_files, in_memory])):
        for recording in (ecgs.get_recording("muse"), *read_chunk(ecgs.chunks[0])):
            assert recording.cart_measurements == MEASUREMENTS
            assert tuple(recording.cart_measurements) == CART_MEASUREMENT_NAMES
    assert RecordingSet("ecgs", [replace(in_memory.items[0], cart_measurements={})]).key != in_memory.key


@pytest.mark.parametrize("compression", ["XLI", ""])
def test_the_second_with_a_calibration_pulse_is_dropped(read_content, compression):
    counts = np.hstack([COUNTS, COUNTS[:, :150], PULSE])
    counts[11] = 0  # A disconnected lead.
    recording = read_content(PHILIPS, create_philips(counts, compression=compression))
    np.testing.assert_allclose(recording.signal[:11], MILLIVOLTS[:11], atol=1e-6)
    assert "calibration pulse" in recording.notes[0]


def create_drifting_philips(slope):
    counts = np.hstack([COUNTS, PULSE]).astype(int)
    counts[8] += slope * np.arange(counts.shape[1])
    return create_philips(counts)


def flip_byte(name, index):
    content = bytearray(CONTENTS[name])
    content[index] ^= 1
    return bytes(content)


REFUSALS = {
    "other XML": (MUSE, f"<{PATIENT_NAME}/>".encode(), "not a GE MUSE, Philips or HL7 aECG"),
    "empty XML": (MUSE, b"", "not well-formed"),
    "XML encoding": (MUSE, replace_last(MUSE, "ISO-8859-1", PATIENT_NAME), "encoding"),
    "MUSE median only": (MUSE, replace_last(MUSE, "Rhythm", "Median"), "no rhythm strip"),
    "MUSE untyped": (MUSE, replace_last(MUSE, "Median", ""), "no WaveformType"),
    "MUSE rate": (MUSE, replace_last(MUSE, ">250<", f">{PATIENT_NAME}<"), "sampling rate"),
    "MUSE checksum": (MUSE, replace_last(MUSE, "<LeadDataCRC32>", "<LeadDataCRC32>1"), "LeadDataCRC32"),
    "MUSE count": (MUSE, replace_last(MUSE, ">750<", f">{PATIENT_ID}<"), "declared number of samples"),
    "MUSE offset": (MUSE, replace_last(MUSE, "Offset>0<", "Offset>2500<"), "LeadTimeOffset"),
    "MUSE lengths": (MUSE, create_muse([COUNTS[0], COUNTS[1, :500]]), "different lengths"),
    "aECG digits": (AECG, replace_last(AECG, "<digits>", f"<digits>{PATIENT_NAME} "), "samples are corrupt"),
    "aECG lengths": (AECG, replace_last(AECG, "<digits>", "<digits>1 "), "different lengths"),
    "aECG scale": (AECG, replace_last(AECG, 'value="5"', 'value="1e300"'), "not finite"),
    "aECG time unit": (AECG, replace_last(AECG, 'unit="s"', f'unit="{PATIENT_NAME}"'), "sampling rate"),
    "Philips version": (PHILIPS, replace_last(PHILIPS, ">1.04<", f">{PATIENT_NAME}<"), "document version"),
    "Philips compression": (PHILIPS, replace_last(PHILIPS, '"XLI"', f'"{PATIENT_NAME}"'), "not supported"),
    "Philips residuals": (PHILIPS, replace_last(PHILIPS, "STD-12", "OTHER"), "must start with I, II, III"),
    "Philips duration": (PHILIPS, create_philips(compression="").replace(b'"3000"', b'"2800"'), "whole number"),
    "Philips drift": (PHILIPS, create_drifting_philips(1), "V3 are corrupt"),
    "Philips overflow": (PHILIPS, create_drifting_philips(100), "beyond 16 bits"),
    "Philips pulse only": (PHILIPS, create_philips(PULSE), "only a calibration pulse"),
    "other SCP": (SCP, PATIENT_NAME.encode() * 100, "not valid SCP-ECG"),
    "SCP checksum": (SCP, flip_byte(SCP, 5000), "section 6 does not match its checksum"),
    "other ECG": (ISHNE, PATIENT_NAME.encode() * 100, "not an ISHNE Holter"),
    "ISHNE checksum": (ISHNE, flip_byte(ISHNE, 272), "does not match its checksum"),
    "ISHNE header": (ISHNE, CONTENTS[ISHNE][:100], "truncated"),
    "ISHNE whole frames": (ISHNE, create_ishne(COUNTS[:, :500], 750), "truncated: it has 500 .* declares 750"),
    "ISHNE surplus": (ISHNE, b"ISHNE1.0\0\0" + create_ishne(COUNTS, 500)[10:], "corrupt: it has 750"),
    **{f"half of {name}": (name, content[: len(content) // 2], "truncated") for name, content in CONTENTS.items()},
}
OVERSIZED = {
    "Philips leads": (PHILIPS, replace_last(PHILIPS, ">12<", ">1e9<")),
    "Philips samples": (PHILIPS, replace_last(PHILIPS, "</parsedw", "A" * 400_000 + "</parsedw")),
    "SCP samples": (SCP, create_scp(sample_ranges=[(1, 2**32 - 1)] * 12)),
    "SCP time axis": (SCP, create_scp(COUNTS[:2], sample_ranges=[(1, 750), (2**31, 2**31 + 749)])),
    "ISHNE comment": (ISHNE, CONTENTS[ISHNE][:10] + b"\xff\xff\xff\x7f" + CONTENTS[ISHNE][14:]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", REFUSALS)
def test_a_damaged_file_is_refused_with_its_cause_and_without_the_patient(read_content, tmp_path, case):
    name, content, cause = REFUSALS[case]
    with pytest.raises(ec.InputError, match=f"^{name}: .*{cause}") as raised:
        read_content(name, content)
    assert not IDENTITY.search("".join(traceback.format_exception(raised.value, limit=0)))
    assert str(tmp_path) not in str(raised.value)


@pytest.mark.parametrize("case", OVERSIZED)
def test_a_huge_declaration_is_refused(read_content, case):
    with pytest.raises(ec.InputError, match="over the limit"):
        read_content(*OVERSIZED[case])


@pytest.mark.parametrize(
    ("name", "header", "size"),
    [(MUSE, b"", 2**26 + 1), (SCP, b"", 2**30 + 1), (ISHNE, create_ishne(COUNTS[:, :0], 10**8), 24 * 10**8)],
    ids=["XML", "SCP", "ISHNE"],
)
def test_a_huge_file_is_refused_before_it_is_read(tmp_path, name, header, size):
    with (tmp_path / name).open("wb") as file:
        file.write(header)
        file.truncate(len(header) + size)  # A sparse file.
    with pytest.raises(ec.InputError, match="over the limit"):
        read_one(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "old", "new", "units", "last_lead", "note"),
    [
        (MUSE, ">V6<", f">V6 ({PATIENT_NAME})<", "mV", "V6", ""),
        (MUSE, ">V6<", f">V7 ({PATIENT_NAME})<", "mV", "ECG 12", ""),
        (MUSE, ">V6<", ">X<", "mV", "Lead X", ""),
        (MUSE, ">V6<", ">II<", "mV", "II #12", ""),
        (MUSE, "MICROVOLTS", PATIENT_NAME, "NU", "V6", "no voltage unit"),
        (MUSE, "FALSE", "TRUE", "mV", "V6", "marks V6 as disconnected"),
        (AECG, "LEAD_V6", f"LEAD_{PATIENT_ID}", "mV", "ECG 12", ""),
        (AECG, "MDC_ECG_LEAD_V6", PATIENT_NAME, "mV", "V5", "Skipped 1 sequence(s)"),
        (AECG, 'value="5"', f'value="{PATIENT_NAME}"', "NU", "V6", "no voltage unit"),
        (AECG, "</sequenceSet>", "</sequenceSet><sequenceSet/>", "mV", "V6", "Skipped 1 sequence set(s)"),
        (AECG, "</series>", "</series><series/>", "mV", "V6", "Skipped 1 rhythm series"),
        (PHILIPS, 'resolution="5"', "", "NU", "V6", "no voltage unit"),
    ],
)
def test_an_irregular_file_is_read_without_quoting_it(read_content, name, old, new, units, last_lead, note):
    recording = read_content(name, replace_last(name, old, new))
    assert (recording.units, recording.lead_names[-1]) == (units, last_lead)
    assert note in "".join(recording.notes)
    assert not IDENTITY.search(format_public_text(recording))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONTENTS)
def test_random_corruption_gives_a_result_or_an_input_error(read_content, name):
    content = CREATORS[name](COUNTS[:, :20])
    rng = np.random.default_rng(0)
    for _ in range(40):
        try:
            text = format_public_text(read_content(name, inject_corruption(content, rng)))
        except ec.InputError as error:
            text = str(error)
        assert not IDENTITY.search(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", [MUSE, PHILIPS, AECG])
def test_xml_loads_no_entity_and_no_external_dtd(read_content, tmp_path, name, encoding):
    (tmp_path / "entity.txt").write_text("text")
    (tmp_path / "entities.dtd").write_text('<!ENTITY value "text">')
    (tmp_path / "invalid.dtd").write_text("This is not a DTD.")
    body = re.sub(r"<\?xml.*?>|<!DOCTYPE.*?>", "", CONTENTS[name].decode("latin-1"))
    body_with_entity = body.replace(PATIENT_NAME, "&value;")
    causes_by_doctype = {
        '[<!ENTITY value "text">]': "never expanded",
        f'[<!ENTITY value SYSTEM "{tmp_path}/entity.txt">]': "never expanded",
        '[<!ATTLIST a b CDATA "text">]': "never expanded",
        f'SYSTEM "{tmp_path}/entities.dtd"': "not well-formed",
    }
    for doctype, cause in causes_by_doctype.items():
        with pytest.raises(ec.InputError, match=cause):
            read_content(name, f"<!DOCTYPE root {doctype}>{body_with_entity}".encode(encoding))
    recording = read_content(name, f'<!DOCTYPE root SYSTEM "{tmp_path}/invalid.dtd">{body}'.encode(encoding))
    assert recording.signal.shape == COUNTS.shape


def test_a_rate_is_not_rounded(read_content):
    assert read_content(AECG, replace_last(AECG, "0.004", "0.003")).fs == pytest.approx(1000 / 3)
    assert read_content(SCP, create_scp(interval_us=3000)).fs == pytest.approx(1000 / 3)


def test_an_aecg_origin_and_a_qtc_in_seconds_are_converted(read_content):
    content = create_aecg(COUNTS[:1]).replace(b'"0" unit="uV"', b'"2" unit="mV"')
    recording = read_content(AECG, content.replace(b'"416" unit="ms"', b'"0.416" unit="s"'))
    np.testing.assert_allclose(recording.signal, MILLIVOLTS[:1] + 2, atol=1e-6)
    assert recording.cart_measurements["qtc_ms"] == 416


def test_consecutive_scp_leads_are_on_one_time_axis(read_content):
    recording = read_content(SCP, create_scp(COUNTS[:2], sample_ranges=[(1, 750), (751, 1500)]))
    gap = np.full(750, np.nan)
    np.testing.assert_allclose(recording.signal, [[*MILLIVOLTS[0], *gap], [*gap, *MILLIVOLTS[1]]], atol=1e-6)


@pytest.mark.parametrize(("name", "options"), [(SCP, {}), (ISHNE, {"override": True})])
def test_a_file_that_was_anonymized_without_a_new_checksum_is_read_with_a_note(read_content, name, options):
    recording = read_content(name, CONTENTS[name].replace(PATIENT_ID.encode(), b"00000000"), **options)
    np.testing.assert_allclose(recording.signal, MILLIVOLTS, atol=1e-6)
    assert "checksum" in recording.notes[0]


@pytest.mark.parametrize(
    ("declared_count", "expected_count", "note_count"), [(9000, 750, 0), (0, 750, 1), (700, 700, 1)]
)
def test_the_declared_length_of_a_holter(read_content, declared_count, expected_count, note_count):
    recording = read_content(ISHNE, create_ishne(COUNTS, declared_count))
    assert (recording.signal.shape[1], len(recording.notes)) == (expected_count, note_count)


def test_a_holter_without_lead_names_or_gains_takes_the_options(read_content):
    content = create_ishne(COUNTS[:2], lead_codes=[0] * 12, nanovolts=-9)
    recording = read_content(ISHNE, content)
    assert (recording.lead_names, recording.units) == (("ECG 1", "ECG 2"), "NU")
    recording = read_content(ISHNE, content, lead_names=["II", "V5"], units="uV")
    assert (recording.lead_names, recording.units) == (("II", "V5"), "mV")


def test_a_long_holter_is_held_once(tmp_path):
    (tmp_path / ISHNE).write_bytes(create_ishne(np.tile(COUNTS[:3], 2000)))
    tracemalloc.start()
    try:
        signal = read_one(tmp_path / ISHNE).signal
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.5 * signal.nbytes
    np.testing.assert_allclose(signal[:, -750:], MILLIVOLTS[:3], atol=1e-6)


def test_an_archive_yields_every_format_and_reports_other_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "ecgs.zip", "w") as archive:
        for name, content in (CONTENTS | {"other.xml": b"<settings/>", "other.ecg": b"text"}).items():
            archive.writestr(name, content)
    recordings = ec.read_recordings(tmp_path / "ecgs.zip")
    assert [recording.name for recording in recordings] == ["aecg", "cart", "holter", "muse", "philips"]
    assert [problem.split(":")[0] for problem in recordings.problems] == ["other.ecg", "other.xml"]


@pytest.mark.parametrize(("content", "count"), [(b"\0\xfc", 1), (CONTENTS[ISHNE], 2)], ids=["annotations", "ISHNE"])
def test_an_ecg_file_beside_a_wfdb_record_is_read_only_if_it_is_ishne(tmp_path, content, count):
    WRITERS["record.hea"](tmp_path / "record.hea")
    (tmp_path / "record.ecg").write_bytes(content)
    recordings = ec.read_recordings(tmp_path)
    assert (len(recordings), recordings.problems) == (count, [])


@pytest.mark.parametrize("vendor", ["muse_xml", "philips_xml", "hl7_aecg", "scp", "ishne", "dicom"])
def test_device_files_give_their_reference_values(link_real_data, vendor):
    directory = link_real_data("devices")
    references = json.loads((directory / "expected.json").read_text())
    reference_keys = {"heart_rate": "hr", "pr_ms": "pr", "qrs_ms": "qrs", "qt_ms": "qt", "axis_deg": "axis"}
    paths = list((directory / vendor).iterdir())
    assert paths
    for path in paths:
        expected = references[f"{vendor}/{path.name}"]
        recording = read_one(path)
        signal = recording.signal
        assert (recording.fs, list(recording.lead_names), recording.units) == (expected["fs"], expected["leads"], "mV")
        cart = expected["cart"]
        assert recording.cart_measurements.get("qtc_ms") == cart.get("qtc_bazett", cart.get("qtc"))
        for name, key in reference_keys.items():
            assert recording.cart_measurements.get(name) == cart.get(key)
        if "ptp_mV" not in expected:
            assert signal.shape[1] == expected["n_samples"]
            continue
        np.testing.assert_allclose(signal[0, :5], expected["first_5_mV"]["I"], atol=1e-4)
        expected_ranges = np.array(list(expected["ptp_mV"].values()))
        if vendor == "philips_xml":  # The reference includes the last second, with the pulse.
            assert signal.shape[1] == expected["n_samples"] - recording.fs
            ranges = np.maximum(signal.max(axis=1), 1) - np.minimum(signal.min(axis=1), 0)
            assert np.median(np.abs(ranges - expected_ranges)) < 1e-4
            assert (ranges < expected_ranges + 1e-4).all()
        else:
            assert signal.shape[1] == expected["n_samples"]
            np.testing.assert_allclose(np.ptp(signal, axis=1), expected_ranges, atol=1e-4)


def test_one_ecg_in_three_formats_agrees(link_real_data):
    directory = link_real_data("devices")
    expected = read_one(directory / "dicom/ecgtoolkit_example.dcm")
    for name in ("hl7_aecg/hl7_example.xml", "scp/ecgtoolkit_example.scp"):
        recording = read_one(directory / name)
        signal = select_leads(recording.signal, recording.lead_names, expected.lead_names)
        np.testing.assert_allclose(signal, expected.signal, atol=1e-6)
        assert recording.cart_measurements == expected.cart_measurements
