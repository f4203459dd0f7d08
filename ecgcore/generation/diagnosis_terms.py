"""The diagnosis codes, with their display names and the clinical words and abbreviations for them."""

from typing import NamedTuple


class DiagnosisTerm(NamedTuple):
    """A diagnosis's display name, and a regular expression for it in the normalized text of `text_parsing`."""

    title: str
    pattern: str


RHYTHM_CODES = {
    "sinus": "SINUS",
    "af": "AFIB",
    "flutter": "AFLT",
    "svt": "SVTAC",
    "junctional": "JUNCT",
    "vt": "VT",
    "atrial ectopy": "PAC",
    "ventricular ectopy": "PVC",
    "bigeminy": "BIGU",
    "trigeminy": "TRIGU",
    "couplets": "COUPLET",
    "atrial pacing": "APACE",
    "ventricular pacing": "VPACE",
    "dual pacing": "DPACE",
}
"""The values of the condition ``rhythm``, with their codes."""
SINUS_CODES = ("SR", "SBRAD", "STACH", "SARRH")

_AV_BLOCK = "(?:(?:av |a v |atrioventricular |heart )?block|avb)"
_SECOND_DEGREE = f"(?:second|2) (?:degree {_AV_BLOCK}|avb|av block)"
_INFARCTION = "(?:(?:myocardial )?infarct(?:ion)?|mi)"
_ISCHEMIA = "(?:myocardial )?ischa?emia"
_INJURY = "(?:subendocardial )?injury"
_ST_ELEVATION = f"(?:st (?:segment )?elevation(?: {_INFARCTION})?|stemi|ste)"
_PACING = "(?:pacing|paced(?: rhythm)?|pacemaker(?: rhythm)?)"
_ECTOPY = "(?:ectopy|ectopics?|ectopic beats?|extrasystoles?)"
_BEATS = "(?:contractions?|complex(?:es)?|beats?)"
_ENLARGEMENT = "(?:enlargement|overload|abnormality|hypertrophy)"
_CHANGES = "(?:changes?|abnormalit(?:y|ies))"
_NON_SPECIFIC = "non ?specific"
_TACHYCARDIA = "(?:tachycardia|tachy?)"


def _build_regional_pattern(region: str, finding: str) -> str:
    """Return a pattern for `finding` in `region`, in either word order."""
    return f"{region} (?:wall )?{finding}|{finding} in (?:the )?{region} leads"


def _build_infarction_term(title: str, region: str) -> DiagnosisTerm:
    return DiagnosisTerm(title, f"(?:old |prior |previous )?(?:{_build_regional_pattern(region, _INFARCTION)})")


def _build_st_elevation_term(title: str, region: str) -> DiagnosisTerm:
    pattern = _build_regional_pattern(region, _ST_ELEVATION)
    return DiagnosisTerm(title, f"(?:acute )?(?:{pattern})|acute {region} (?:wall )?{_INFARCTION}")


def _build_mobitz_pattern(number: str, synonym: str) -> str:
    name = f"(?:mobitz (?:type )?(?:{number})|{synonym})"
    return (
        f"(?:{_SECOND_DEGREE} )?{name}(?: {name})?(?: {_SECOND_DEGREE}| {_AV_BLOCK})?"
        f"|{_SECOND_DEGREE} type (?:{number})|type (?:{number}) {_SECOND_DEGREE}"
    )


DIAGNOSIS_TERMS = {
    "NORM": DiagnosisTerm("Normal ECG", "normal|within normal limits|wnl"),
    "MI": DiagnosisTerm("Myocardial infarction", f"(?:old |prior |previous )?{_INFARCTION}"),
    "STTC": DiagnosisTerm("ST/T change", f"st t (?:wave )?{_CHANGES}"),
    "CD": DiagnosisTerm("Conduction disturbance", "conduction (?:disturbance|disorder|defect)"),
    "HYP": DiagnosisTerm("Hypertrophy", "hypertrophy"),
    # Rhythms
    "SINUS": DiagnosisTerm("Sinus rhythm", "sinus(?: rhythm)?"),
    "SBRAD": DiagnosisTerm("Sinus bradycardia", "(?:sinus )?brady(?:cardia)?|sb"),
    "STACH": DiagnosisTerm("Sinus tachycardia", f"(?:sinus )?{_TACHYCARDIA}"),
    "SARRH": DiagnosisTerm("Sinus arrhythmia", "(?:respiratory )?sinus arrhythmia"),
    "AFIB": DiagnosisTerm("Atrial fibrillation", "atrial fib(?:rillation)?|a ?fib|af"),
    "AFLT": DiagnosisTerm("Atrial flutter", "(?:atrial |a ?)?flutter|afl"),
    "SVTAC": DiagnosisTerm(
        "Supraventricular tachycardia", f"(?:supra ?ventricular|narrow complex) {_TACHYCARDIA}|svt|avnrt"
    ),
    "PSVT": DiagnosisTerm(
        "Paroxysmal supraventricular tachycardia", f"paroxysmal (?:supra ?ventricular {_TACHYCARDIA}|svt)"
    ),
    "SVARR": DiagnosisTerm("Supraventricular arrhythmia", "supra ?ventricular arrhythmia"),
    "JUNCT": DiagnosisTerm("Junctional rhythm", "(?:av )?(?:junctional|nodal)(?: escape)?(?: rhythm)?"),
    "VT": DiagnosisTerm(
        "Ventricular tachycardia", f"(?:sustained )?(?:monomorphic )?(?:ventricular {_TACHYCARDIA}|v ?tach|vt)"
    ),
    "APACE": DiagnosisTerm("Atrial pacing", f"(?:atrial(?:ly)?|a) {_PACING}|aai(?: {_PACING})?"),
    "VPACE": DiagnosisTerm(
        "Ventricular pacing", f"(?:(?:right )?ventricular(?:ly)? |r?v )?{_PACING}|vvi(?: {_PACING})?"
    ),
    "DPACE": DiagnosisTerm(
        "Dual-chamber pacing", f"(?:dual(?: chamber)?|av(?: sequential)?) {_PACING}|ddd(?: {_PACING})?"
    ),
    "PACE": DiagnosisTerm("Artificial pacemaker", "artificial pacemaker"),
    # Ectopic beats
    "PAC": DiagnosisTerm(
        "Atrial ectopy",
        f"(?:atrial|supra ?ventricular) (?:{_ECTOPY}|premature {_BEATS})|premature atrial {_BEATS}"
        "|pacs|ap[bc]s?|sve[bs]?",
    ),
    "PVC": DiagnosisTerm(
        "Ventricular ectopy",
        f"ventricular (?:{_ECTOPY}|premature {_BEATS})|premature ventricular {_BEATS}|pvcs|vp[bc]s?|vebs?|ves",
    ),
    "PRC(S)": DiagnosisTerm("Premature complexes", f"premature {_BEATS}|prc s"),
    "BIGU": DiagnosisTerm("Ventricular bigeminy", "(?:ventricular )?bigemin(?:y|al rhythm)"),
    "TRIGU": DiagnosisTerm("Ventricular trigeminy", "(?:ventricular )?trigemin(?:y|al rhythm)"),
    "COUPLET": DiagnosisTerm("Ventricular couplets", "(?:ventricular )?couplets?|paired pvcs"),
    # Conduction
    "1AVB": DiagnosisTerm("First-degree AV block", f"(?:first|1) (?:degree {_AV_BLOCK}|avb|av block)"),
    "LPR": DiagnosisTerm("Prolonged PR interval", "(?:long|prolonged) pr(?: interval)?|pr prolongation"),
    "MOBITZ1": DiagnosisTerm("Wenckebach (Mobitz I)", _build_mobitz_pattern("i|1|one", "wenc?kebach")),
    "MOBITZ2": DiagnosisTerm("Mobitz II", _build_mobitz_pattern("ii|2|two", "hay block")),
    "2AVB": DiagnosisTerm(
        "Second-degree AV block, 2:1", f"(?:2 1 )?{_SECOND_DEGREE}(?: 2 1)?|2 1 (?:{_AV_BLOCK}|conduction)"
    ),
    "3AVB": DiagnosisTerm("Complete heart block", f"(?:complete|(?:third|3)(?: degree)?) {_AV_BLOCK}|chb"),
    "CLBBB": DiagnosisTerm("Left bundle branch block", "(?:complete )?(?:left (?:bundle branch block|bbb)|lbbb)"),
    "CRBBB": DiagnosisTerm("Right bundle branch block", "(?:complete )?(?:right (?:bundle branch block|bbb)|rbbb)"),
    "ILBBB": DiagnosisTerm(
        "Incomplete left bundle branch block", "(?:incomplete|partial) (?:left (?:bundle branch block|bbb)|lbbb)"
    ),
    "IRBBB": DiagnosisTerm(
        "Incomplete right bundle branch block", "(?:incomplete|partial) (?:right (?:bundle branch block|bbb)|rbbb)"
    ),
    "LAFB": DiagnosisTerm("Left anterior fascicular block", "left anterior (?:fascicular block|hemi ?block)|lahb"),
    "LPFB": DiagnosisTerm("Left posterior fascicular block", "left posterior (?:fascicular block|hemi ?block)|lphb"),
    "IVCD": DiagnosisTerm(
        "Intraventricular conduction delay",
        f"(?:{_NON_SPECIFIC} )?(?:intra ?ventricular conduction (?:delay|disturbance|defect)|ivcd)",
    ),
    "WPW": DiagnosisTerm(
        "Wolff-Parkinson-White pattern",
        "(?:wolff? parkinson white|wpw)(?: pattern| syndrome)?|(?:ventricular )?pre ?excitation|delta waves?",
    ),
    # Chambers and QRS voltage
    "LVH": DiagnosisTerm("Left ventricular hypertrophy", "(?:left ventricular|lv) hypertrophy"),
    "RVH": DiagnosisTerm("Right ventricular hypertrophy", "(?:right ventricular|rv) hypertrophy"),
    "SEHYP": DiagnosisTerm("Septal hypertrophy", "septal hypertrophy"),
    "LAO/LAE": DiagnosisTerm("Left atrial enlargement", f"left atrial {_ENLARGEMENT}|lao lae|la[eo]|p mitrale"),
    "RAO/RAE": DiagnosisTerm("Right atrial enlargement", f"right atrial {_ENLARGEMENT}|rao rae|ra[eo]|p pulmonale"),
    "VCLVH": DiagnosisTerm(
        "Voltage criteria for LVH", "voltage criteria for (?:lvh|left ventricular hypertrophy)|lvh by voltage"
    ),
    "HVOLT": DiagnosisTerm("High QRS voltage", "high (?:qrs )?voltages?"),
    "LVOLT": DiagnosisTerm("Low QRS voltage", "low (?:qrs )?voltages?"),
    "ABQRS": DiagnosisTerm("Abnormal QRS", "abnormal qrs"),
    "QWAVE": DiagnosisTerm("Q waves", "(?:pathologic(?:al)? )?q waves?"),
    # Infarction and injury
    "STE_ANT": _build_st_elevation_term("Anterior ST elevation", "anterior"),
    "STE_INF": _build_st_elevation_term("Inferior ST elevation", "inferior"),
    "STE_LAT": _build_st_elevation_term("Lateral ST elevation", "lateral"),
    "IMI": _build_infarction_term("Inferior infarction", "inferior"),
    "AMI": _build_infarction_term("Anterior infarction", "anterior"),
    "ASMI": _build_infarction_term("Anteroseptal infarction", "(?:antero ?)?septal"),
    "ALMI": _build_infarction_term("Anterolateral infarction", "antero ?lateral"),
    "LMI": _build_infarction_term("Lateral infarction", "lateral"),
    "ILMI": _build_infarction_term("Inferolateral infarction", "infero ?lateral"),
    "PMI": _build_infarction_term("Posterior infarction", "posterior"),
    "IPMI": _build_infarction_term("Inferoposterior infarction", "infero ?posterior"),
    "IPLMI": _build_infarction_term("Inferoposterolateral infarction", "infero ?postero ?lateral"),
    "INJAS": DiagnosisTerm("Anteroseptal subendocardial injury", _build_regional_pattern("antero ?septal", _INJURY)),
    "INJAL": DiagnosisTerm("Anterolateral subendocardial injury", _build_regional_pattern("antero ?lateral", _INJURY)),
    "INJIN": DiagnosisTerm("Inferior subendocardial injury", _build_regional_pattern("inferior", _INJURY)),
    "INJIL": DiagnosisTerm("Inferolateral subendocardial injury", _build_regional_pattern("infero ?lateral", _INJURY)),
    "INJLA": DiagnosisTerm("Lateral subendocardial injury", _build_regional_pattern("lateral", _INJURY)),
    "ANEUR": DiagnosisTerm("Ventricular aneurysm", "(?:(?:left )?ventricular |lv )?aneurysm"),
    # Repolarization
    "ISC_": DiagnosisTerm("Ischaemia", f"{_ISCHEMIA}|ischa?emic changes?|isc"),
    "ISCAN": DiagnosisTerm("Anterior ischaemia", _build_regional_pattern("anterior", _ISCHEMIA)),
    "ISCAS": DiagnosisTerm("Anteroseptal ischaemia", _build_regional_pattern("antero ?septal", _ISCHEMIA)),
    "ISCAL": DiagnosisTerm("Anterolateral ischaemia", _build_regional_pattern("antero ?lateral", _ISCHEMIA)),
    "ISCLA": DiagnosisTerm("Lateral ischaemia", _build_regional_pattern("lateral", _ISCHEMIA)),
    "ISCIN": DiagnosisTerm("Inferior ischaemia", _build_regional_pattern("inferior", _ISCHEMIA)),
    "ISCIL": DiagnosisTerm("Inferolateral ischaemia", _build_regional_pattern("infero ?lateral", _ISCHEMIA)),
    "LNGQT": DiagnosisTerm("Long QT", "(?:long|prolonged) qtc?(?: interval| syndrome)?|qtc? prolongation|lqts?"),
    "STD_": DiagnosisTerm("ST depression", f"(?:{_NON_SPECIFIC} )?st (?:segment )?depression|std"),
    "STE_": DiagnosisTerm("Non-specific ST elevation", f"{_NON_SPECIFIC} st (?:segment )?elevation"),
    "NST_": DiagnosisTerm("Non-specific ST changes", f"(?:{_NON_SPECIFIC} )?st (?:segment )?{_CHANGES}"),
    "NT_": DiagnosisTerm("Non-specific T-wave changes", f"{_NON_SPECIFIC} t (?:wave )?{_CHANGES}"),
    "NDT": DiagnosisTerm("Non-diagnostic T-wave abnormality", f"non ?diagnostic t (?:wave )?{_CHANGES}"),
    "TAB_": DiagnosisTerm("T-wave abnormality", f"t (?:wave )?{_CHANGES}|abnormal t waves?"),
    "INVT": DiagnosisTerm("Inverted T waves", "(?:inverted|negative) t waves?|t (?:wave )?inversions?|twi"),
    "LOWT": DiagnosisTerm("Low T waves", "(?:low(?: amplitude)?|flat(?:tened)?) t waves?|t wave flattening"),
    "DIG": DiagnosisTerm("Digitalis effect", "(?:digitalis|digoxin|dig) effect"),
    "EL": DiagnosisTerm("Electrolyte disturbance", "electrolyt(?:e|ic) (?:disturbance|imbalance|abnormality)"),
}
"""The term of each code. ``SR`` has none: ``SINUS`` has its words."""


def get_title(code: str) -> str:
    """Return the display name of `code`, or `code` itself if it has none."""
    term = DIAGNOSIS_TERMS.get("SINUS" if code == "SR" else code)
    return term.title if term else code


def format_code(code: str) -> str:
    """Return the display name of `code` followed by the code, for error messages."""
    title = get_title(code)
    return code if title == code else f"{title} ({code})"
