"""Writers that store one ECG, with a planted identity, in the formats of carts and Holter recorders."""

import base64
import binascii
import struct
import zlib

import numpy as np

from ecgcore.core.leads import STANDARD_LEADS
from tests.io.recording_files import FS, MDC_CODES, SIGNAL

MICROVOLTS_PER_COUNT = 5
COUNTS = np.rint(SIGNAL * 1000 / MICROVOLTS_PER_COUNT).astype("<i2")
MILLIVOLTS = COUNTS * (MICROVOLTS_PER_COUNT / 1000)
PATIENT_NAME = "Secretname"
PATIENT_ID = "73519046"
BIRTH_YEAR = 1937
MEASUREMENTS = {
    "heart_rate": 72,
    "pr_ms": 150,
    "qrs_ms": 90,
    "qt_ms": 380,
    "qtc_ms": 416,
    "axis_deg": -30,
    "p_axis_deg": 50,
    "t_axis_deg": 40,
}


def encode_base64(content):
    return base64.b64encode(content).decode()


def format_elements(tags, values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, values, strict=True))


def format_muse_waveform(waveform_type, counts):
    leads = [
        f"""<LeadData><LeadID>{name.upper()}</LeadID><LeadTimeOffset>0</LeadTimeOffset><LeadOff>FALSE</LeadOff>
        <LeadAmplitudeUnitsPerBit>5</LeadAmplitudeUnitsPerBit><LeadAmplitudeUnits>MICROVOLTS</LeadAmplitudeUnits>
        <LeadSampleCountTotal>{len(lead)}</LeadSampleCountTotal>
        <LeadDataCRC32>{zlib.crc32(lead.tobytes())}</LeadDataCRC32>
        <WaveFormData>{encode_base64(lead.tobytes())}</WaveFormData></LeadData>"""
        for name, lead in zip(STANDARD_LEADS, counts, strict=False)
    ]
    header = format_elements(("WaveformType", "SampleBase"), (waveform_type, FS))
    return f"<Waveform>{header}{''.join(leads)}</Waveform>"


def create_muse(counts=COUNTS, measurements=MEASUREMENTS):
    tags = ("VentricularRate", "PRInterval", "QRSDuration", "QTInterval", "QTCorrected", "RAxis", "PAxis", "TAxis")
    return f"""<?xml version="1.0" encoding="ISO-8859-1"?>
    <!DOCTYPE RestingECG SYSTEM "restecg.dtd">
    <RestingECG><PatientDemographics><PatientID>{PATIENT_ID}</PatientID><DateofBirth>03-04-{BIRTH_YEAR}</DateofBirth>
    <PatientLastName>{PATIENT_NAME}ü</PatientLastName></PatientDemographics>
    <RestingECGMeasurements>{format_elements(tags, measurements.values())}</RestingECGMeasurements>
    {format_muse_waveform("Median", COUNTS[:, :200])}{format_muse_waveform("Rhythm", counts)}
    </RestingECG>""".encode("latin-1")


def encode_xli(counts):
    """Return the XLI form of 12 leads, with only the literal codes of LZW."""
    leads = counts.astype(int)
    lead_i, lead_ii, lead_iii = counts[:3].astype(int)
    leads[2] = lead_ii - lead_i - lead_iii
    leads[3] = -leads[3] - (lead_i + lead_ii) // 2
    leads[4] = (lead_i - lead_iii) // 2 - leads[4]
    leads[5] = (lead_ii + lead_iii) // 2 - leads[5]
    content = b""
    for lead in leads:
        differences = -np.diff(lead, 2)
        words = np.r_[lead[:2], differences[1:] + 64, 0].astype(">i2")
        codes = np.r_[words.view(np.uint8).reshape(-1, 2).T.ravel().astype(int), 1023]
        chunk = np.packbits((codes[:, None] >> np.arange(9, -1, -1)) & 1).tobytes()
        content += struct.pack("<i2xh", len(chunk), differences[0]) + chunk
    return content


def create_philips(counts=COUNTS, measurements=MEASUREMENTS, compression="XLI"):
    tags = ("heartrate", "print", "qrsdur", "qtint", "qtcb", "qrsfrontaxis", "pfrontaxis", "tfrontaxis")
    samples = encode_base64(encode_xli(counts) if compression else counts.tobytes())
    return f"""<?xml version="1.0" encoding="utf-8"?><restingecgdata xmlns="http://www3.medical.philips.com">
    <documentinfo><documenttype>PhilipsECG</documenttype><documentversion>1.04</documentversion></documentinfo>
    <dataacquisition><signalcharacteristics><numberchannelsallocated>12</numberchannelsallocated>
    <acquisitiontype>STD-12</acquisitiontype></signalcharacteristics></dataacquisition>
    <patient><generalpatientdata><patientid>{PATIENT_ID}</patientid><name><lastname>{PATIENT_NAME}</lastname></name>
    <age><dateofbirth>{BIRTH_YEAR}-03-04</dateofbirth></age></generalpatientdata></patient>
    <interpretations><interpretation><globalmeasurements>{format_elements(tags, measurements.values())}
    </globalmeasurements></interpretation></interpretations>
    <waveforms><parsedwaveforms dataencoding="Base64" compression="{compression}" samplespersecond="{FS}" resolution="5"
    durationperchannel="{1000 * counts.shape[1] // FS}">{samples}</parsedwaveforms></waveforms>
    </restingecgdata>""".encode()


def create_aecg(counts=COUNTS, measurements=MEASUREMENTS):
    codes = ["HEART_RATE", "TIME_PD_PR", "TIME_PD_QRS", "TIME_PD_QT", "TIME_PD_QTc"]
    codes += ["ANGLE_QRS_FRONT", "ANGLE_P_FRONT", "ANGLE_T_FRONT"]
    units = ["bpm", *["ms"] * 4, *["deg"] * 3]
    annotations = "".join(
        f'<component><annotation><code code="MDC_ECG_{code}"/><value value="{value}" unit="{unit}"/></annotation>'
        "</component>"
        for code, value, unit in zip(codes, measurements.values(), units, strict=True)
    )
    sequences = "".join(
        f"""<component><sequence><code code="MDC_ECG_LEAD_{name.upper()}"/><value><origin value="0" unit="uV"/>
        <scale value="5" unit="uV"/><digits>{" ".join(map(str, lead.tolist()))}</digits></value></sequence>
        </component>"""
        for name, lead in zip(STANDARD_LEADS, counts, strict=False)
    )
    return f"""<AnnotatedECG xmlns="urn:hl7-org:v3"><componentOf><timepointEvent><componentOf><subjectAssignment>
    <subject><trialSubject><id extension="{PATIENT_ID}"/><subjectDemographicPerson><name>{PATIENT_NAME}</name>
    <birthTime value="{BIRTH_YEAR}0304"/></subjectDemographicPerson></trialSubject></subject></subjectAssignment>
    </componentOf></timepointEvent></componentOf><component><series><code code="RHYTHM"/><component><sequenceSet>
    <component><sequence><code code="TIME_RELATIVE"/><value><increment value="0.004" unit="s"/></value></sequence>
    </component>{sequences}</sequenceSet></component><subjectOf><annotationSet>{annotations}</annotationSet></subjectOf>
    </series></component></AnnotatedECG>""".encode()


def prepend_checksum(content):
    return struct.pack("<H", binascii.crc_hqx(content, 0xFFFF)) + content


def create_scp_section(section_id, body):
    return prepend_checksum(struct.pack("<HIBB6x", section_id, 16 + len(body), 20, 20) + body)


def create_scp(counts=COUNTS, measurements=MEASUREMENTS, sample_ranges=None, interval_us=4000):
    heart_rate, pr_ms, qrs_ms, qt_ms, qtc_ms, qrs_axis, p_axis, t_axis = measurements.values()
    tags = {0: PATIENT_NAME.encode(), 2: PATIENT_ID.encode(), 5: struct.pack("<HBB", BIRTH_YEAR, 3, 4), 255: b""}
    sample_ranges = sample_ranges or [(1, len(lead)) for lead in counts]
    definitions = [
        struct.pack("<IIB", *pair, code) for pair, code in zip(sample_ranges, MDC_CODES.values(), strict=False)
    ]
    boundaries = [29999] * 5
    if 0 < pr_ms < 400:
        boundaries = [400 - pr_ms, 350, 400, 400 + qrs_ms, 400 + qt_ms]
    bodies = {
        1: b"".join(struct.pack("<BH", tag, len(value)) + value for tag, value in tags.items()),
        3: bytes([len(counts), 4]) + b"".join(definitions),
        6: struct.pack(f"<HH2x{len(counts)}H", 5000, interval_us, *(lead.nbytes for lead in counts)) + counts.tobytes(),
        7: struct.pack("<B5x5H3h2xh2xh2x", 1, *boundaries, p_axis, qrs_axis, t_axis, heart_rate, qtc_ms),
    }
    sections = {section_id: create_scp_section(section_id, body) for section_id, body in bodies.items()}
    sizes = {0: 16 + 10 * (1 + len(sections))} | {section_id: len(section) for section_id, section in sections.items()}
    first_bytes = 7 + np.cumsum([0, *sizes.values()])
    pointers = [struct.pack("<HII", *item, first) for item, first in zip(sizes.items(), first_bytes, strict=False)]
    content = create_scp_section(0, b"".join(pointers)) + b"".join(sections.values())
    return prepend_checksum(struct.pack("<I", 6 + len(content)) + content)


def create_ishne(counts=COUNTS, declared_count=None, lead_codes=range(5, 17), nanovolts=5000):
    comment = f"Holter of {PATIENT_NAME}".encode()
    declared_count = counts.shape[1] if declared_count is None else declared_count
    header = struct.pack("<4ih", len(comment), declared_count, 522, 522 + len(comment), 1)
    header += struct.pack("<40x40s20s4x3h18x", PATIENT_NAME.encode(), PATIENT_ID.encode(), 4, 3, BIRTH_YEAR)
    header += struct.pack("<h12h24x12h42xh248x", len(counts), *lead_codes, *[nanovolts] * 12, FS)
    return b"ISHNE1.0" + prepend_checksum(header + comment) + counts.T.tobytes()


CREATORS = {
    "muse.XML": create_muse,
    "philips.xml": create_philips,
    "aecg.xml": create_aecg,
    "cart.SCP": create_scp,
    "holter.ECG": create_ishne,
}
