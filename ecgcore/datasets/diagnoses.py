"""The common diagnoses as PTB-XL statements and as SNOMED CT codes.

The codes are those of the PhysioNet/CinC Challenge 2021. Its corpora use different codes for several diagnoses, which
it scores as equivalent.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    """One diagnosis, with the statements and the codes that mean it."""

    name: str
    statements: tuple[str, ...]
    codes: tuple[str, ...]
    subtype_codes: tuple[str, ...] = ()
    """Codes that imply the diagnosis, but are not implied by it."""


DIAGNOSES = (
    Diagnosis("Atrial fibrillation", ("AFIB",), ("164889003",)),
    Diagnosis("Atrial flutter", ("AFLT",), ("164890007",)),
    Diagnosis("Sinus rhythm", ("SR",), ("426783006",)),
    Diagnosis("Sinus bradycardia", ("SBRAD",), ("426177001",)),
    Diagnosis("Sinus tachycardia", ("STACH",), ("427084000",)),
    Diagnosis("Sinus arrhythmia", ("SARRH",), ("427393009",)),
    Diagnosis(
        "Supraventricular tachycardia",
        ("SVTAC", "PSVT"),
        ("426761007",),
        ("67198005", "713422000", "233896004", "233897008"),
    ),
    Diagnosis("First-degree AV block", ("1AVB",), ("270492004",)),
    Diagnosis("Second-degree AV block", ("2AVB",), ("195042002",), ("54016002", "28189009", "426183003")),
    Diagnosis("Third-degree AV block", ("3AVB",), ("27885002",)),
    Diagnosis("Prolonged PR interval", ("LPR",), ("164947007",)),
    Diagnosis("Complete right bundle branch block", ("CRBBB",), ("59118001", "713427006")),
    Diagnosis("Incomplete right bundle branch block", ("IRBBB",), ("713426002",)),
    Diagnosis("Complete left bundle branch block", ("CLBBB",), ("164909002", "733534002")),
    Diagnosis("Incomplete left bundle branch block", ("ILBBB",), ("251120003",)),
    Diagnosis("Left anterior fascicular block", ("LAFB",), ("445118002",)),
    Diagnosis("Left posterior fascicular block", ("LPFB",), ("445211001",)),
    Diagnosis("Nonspecific intraventricular conduction delay", ("IVCD",), ("698252002",)),
    Diagnosis("Premature ventricular complex", ("PVC",), ("17338001", "427172004", "164884008"), ("11157007",)),
    Diagnosis("Premature atrial complex", ("PAC",), ("284470004", "63593006"), ("251173003",)),
    Diagnosis("Paced rhythm", ("PACE",), ("10370003",), ("251268003", "251266004")),
    Diagnosis("Wolff-Parkinson-White pattern", ("WPW",), ("74390002", "195060002")),
    Diagnosis("Long QT interval", ("LNGQT",), ("111975006",)),
    Diagnosis("Left ventricular hypertrophy", ("LVH",), ("164873001",)),
    Diagnosis("Left ventricular high voltage", ("VCLVH",), ("55827005",)),
    Diagnosis("Right ventricular hypertrophy", ("RVH",), ("89792004",)),
    Diagnosis("Low QRS voltage", ("LVOLT",), ("251146004",)),
    Diagnosis("Abnormal Q wave", ("QWAVE",), ("164917005",)),
    Diagnosis("T-wave inversion", ("INVT",), ("59931005",)),
    Diagnosis("ST depression", ("STD_",), ("429622005",)),
)


def list_equivalent_labels(label: str) -> tuple[str, ...]:
    """List the codes that mean a statement, or the statements and codes that mean a code. Letter case is ignored."""
    for diagnosis in DIAGNOSES:
        if label.upper() in diagnosis.statements:
            return (*diagnosis.codes, *diagnosis.subtype_codes)
        if label in diagnosis.codes:
            return (*diagnosis.statements, *diagnosis.codes, *diagnosis.subtype_codes)
    return ()
