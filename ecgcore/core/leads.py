"""Lead names, lead selection and Einthoven's law."""

import re
from collections.abc import Sequence

import numpy as np

from ecgcore.core.array_types import FloatArray
from ecgcore.core.errors import InputError
from ecgcore.core.numeric import divide_or_nan

CHEST_LEADS = ("V1", "V2", "V3", "V4", "V5", "V6")
STANDARD_LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", *CHEST_LEADS)
INDEPENDENT_LEADS = ("I", "II", *CHEST_LEADS)
DERIVED_LEAD_WEIGHTS = {"III": (-1.0, 1.0), "aVR": (-0.5, -0.5), "aVL": (1.0, -0.5), "aVF": (-0.5, 1.0)}
"""Weights of leads I and II in each other limb lead."""
REGISTERED_LEAD_ORDERS = {
    "standard": STANDARD_LEADS,
    "independent leads first": (*INDEPENDENT_LEADS, *DERIVED_LEAD_WEIGHTS),
    "aVF before aVL": ("I", "II", "III", "aVR", "aVF", "aVL", *CHEST_LEADS),
    "Cabrera": ("aVL", "I", "-aVR", "II", "aVF", "III", *CHEST_LEADS),
}
# Empirical: above the quantization error of real limb leads, and far below the residual of a wrong lead order.
MAX_EINTHOVEN_RESIDUAL = 0.25

_SPELLINGS = {name.lower(): name for name in (*STANDARD_LEADS, "MLI", "MLII", "MLIII")}
_SPELLINGS |= {"di": "I", "dii": "II", "diii": "III"}
_DECORATION = re.compile(r"\(.*?\)|\[.*?\]|^(ecg|ekg)|lead|ableitung|[\s_.:'\"]", re.IGNORECASE)
# Modified, monitoring, right-sided, posterior, bipolar chest and Frank leads.
_NONSTANDARD_LEAD = re.compile(r"(ml|mcl|cm|cs|cc|d)(i+|\d)|mcl|v\d?r?|v\d-?v\d|v[xyz]|-avr", re.IGNORECASE)
_ECG_CHANNEL = re.compile(r"e[ck]g|^lead|^mod(ified)?[\W_]", re.IGNORECASE)
_OTHER_CHANNEL = re.compile(
    r"eeg|eog|emg|resp|pleth|ppg|spo2|sao2|temp|^(abp|art|bp|pap|cvp|co2|hr|rr|pulse|eda|gsr)(\b|_)|^acc|gyro"
    r"|heart.?rate|marker|event|annot|label|flow|snor|thor|abdo|trigger|status|quality|peak|lead.?off|onset|offset"
    r"|(\b|_|e[ck]g)(id|index|no|nr|number|count|rate|hr|bpm|phase|class|type|age|sex|gain)(\b|_)",
    re.IGNORECASE,
)
# EEG systems prefix every channel of the headbox, as in "EEG EKG1-REF".
_HEADBOX_PREFIX = re.compile(r"^eeg[\s_]+(?=e[ck]g)", re.IGNORECASE)
# Holter recordings such as MIT-BIH's have lead II with the electrodes on the torso.
_MODIFIED_LEADS = {"I": "MLI", "II": "MLII", "III": "MLIII"}


def normalize_lead_name(name: str) -> str:
    """Return the standard spelling of a standard lead, as ``aVR`` for ``Lead AVR``, and otherwise `name`."""
    return _SPELLINGS.get(_DECORATION.sub("", name.strip()).lower(), name.strip())


def is_lead_name(name: str) -> bool:
    """Test whether `name` says which lead a channel is, as ``II`` and ``MLII`` do and ``ECG1`` does not."""
    return normalize_lead_name(name) in STANDARD_LEADS or bool(_NONSTANDARD_LEAD.fullmatch(_DECORATION.sub("", name)))


def is_other_channel(name: str) -> bool:
    """Test whether `name` denotes another signal than an ECG, or a value that describes one."""
    return bool(_OTHER_CHANNEL.search(_HEADBOX_PREFIX.sub("", name.strip())))


def is_ecg_channel(name: str) -> bool:
    """Test whether `name` denotes an ECG signal."""
    return not is_other_channel(name) and (is_lead_name(name) or bool(_ECG_CHANNEL.search(name.strip())))


def get_default_lead_names(n_leads: int) -> tuple[str, ...]:
    """Return the standard names for 12 or 8 leads, and otherwise ``ch1``, ``ch2``, etc."""
    for names in (STANDARD_LEADS, INDEPENDENT_LEADS):
        if len(names) == n_leads:
            return names
    return tuple(f"ch{index + 1}" for index in range(n_leads))


def validate_lead_names(lead_names: Sequence[str] | None, n_leads: int) -> tuple[str, ...]:
    """Return normalized, distinct names for `n_leads` leads."""
    if lead_names is None:
        return get_default_lead_names(n_leads)
    names = [normalize_lead_name(str(name)) or "ECG" for name in lead_names]
    if len(names) != n_leads:
        raise InputError(f"{len(names)} lead names were given for {n_leads} leads.")
    return tuple(f"{name} #{index + 1}" if names.count(name) > 1 else name for index, name in enumerate(names))


def _find_named_lead(lead_names: Sequence[str], lead: str) -> int | None:
    name = normalize_lead_name(lead)
    return next((lead_names.index(key) for key in (name, _MODIFIED_LEADS.get(name, name)) if key in lead_names), None)


def find_lead_index(lead_names: Sequence[str], lead: str | int) -> int:
    """Return the index of a lead given by name or index. A modified limb lead, such as MLII, stands in for its own."""
    if isinstance(lead, str):
        if (index := _find_named_lead(lead_names, lead)) is not None:
            return index
    elif -len(lead_names) <= lead < len(lead_names):
        return int(lead) % len(lead_names)
    raise InputError(f"There is no lead {lead!r} among {', '.join(lead_names)}.")


def find_rhythm_lead(lead_names: Sequence[str]) -> int:
    """Return the index of lead II, else of MLII, else 0."""
    return _find_named_lead(lead_names, "II") or 0


def build_lead_matrix(lead_names: Sequence[str], target_names: Sequence[str]) -> FloatArray:
    """Return weights of shape (n_targets, n_leads) that select each target lead, or derive it from I and II."""
    weights = np.zeros((len(target_names), len(lead_names)), np.float32)
    for row, lead in zip(weights, target_names, strict=True):
        if lead in DERIVED_LEAD_WEIGHTS and lead not in lead_names and {"I", "II"} <= set(lead_names):
            row[[lead_names.index("I"), lead_names.index("II")]] = DERIVED_LEAD_WEIGHTS[lead]
        else:
            row[find_lead_index(lead_names, lead)] = 1
    return weights


def select_leads(
    signal: FloatArray, lead_names: Sequence[str], target_names: Sequence[str], out: FloatArray | None = None
) -> FloatArray:
    """Return the leads `target_names` of ``[..., C, T]``. A gap in one lead does not spread to the others."""
    if tuple(target_names) == tuple(lead_names) and out is None:
        return signal
    shape = (*signal.shape[:-2], len(target_names), signal.shape[-1])
    selected = np.empty(shape, signal.dtype) if out is None else out
    for index, row in enumerate(build_lead_matrix(lead_names, target_names)):
        first, *others = np.flatnonzero(row)
        np.multiply(signal[..., first, :], row[first], out=selected[..., index, :])
        for other in others:
            selected[..., index, :] += row[other] * signal[..., other, :]
    return selected


def compute_limb_errors(batch: FloatArray, lead_names: Sequence[str]) -> dict[str, FloatArray]:
    """Return for each derived limb lead the norms of its error and of its signal, with shape (2, n_ecgs)."""
    present = [lead for lead in DERIVED_LEAD_WEIGHTS if lead in lead_names]
    if not present or not {"I", "II"} <= set(lead_names):
        return {}
    limbs = select_leads(batch, lead_names, ("I", "II", *present)).astype(np.float64)
    limbs -= limbs.mean(-1, keepdims=True)
    actual = limbs[:, 2:]
    expected = select_leads(limbs[:, :2], ("I", "II"), present)
    norms = np.array([np.linalg.norm(values, axis=-1) for values in (actual - expected, actual)])
    return dict(zip(present, norms.transpose(2, 0, 1), strict=True))


def compute_limb_residuals(batch: FloatArray, lead_names: Sequence[str]) -> dict[str, FloatArray]:
    """Return for each derived limb lead its relative error against I and II, with shape (n_ecgs,)."""
    return {lead: divide_or_nan(*norms) for lead, norms in compute_limb_errors(batch, lead_names).items()}


def is_einthoven_consistent(batch: FloatArray, lead_names: Sequence[str]) -> bool:
    """Test whether every derived limb lead follows from I and II in most ECGs of `batch`."""
    residuals = np.array(list(compute_limb_residuals(batch, lead_names).values()))
    return bool(residuals.size and np.mean((residuals < MAX_EINTHOVEN_RESIDUAL).all(0)) > 0.5)


def infer_lead_order(batch: FloatArray) -> tuple[str, ...] | None:
    """Return the first of `REGISTERED_LEAD_ORDERS` under which Einthoven's law holds, or None."""
    return next((order for order in REGISTERED_LEAD_ORDERS.values() if is_einthoven_consistent(batch, order)), None)
