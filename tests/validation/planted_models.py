"""A corpus and classifiers whose weaknesses are known."""

import numpy as np
import pandas as pd

import ecgcore as ec
from ecgcore.core.leads import STANDARD_LEADS
from ecgcore.runs.cases import open_cases

FS = 100
RECORD_COUNT = 24
THRESHOLDS = pd.Series({"tall V1": 0.5, "high voltage": 0.5})
V1_INDEX = STANDARD_LEADS.index("V1")


def write_planted_corpus(directory):
    """Write two ECGs per patient. V1 spans 3 mV in `tall V1` and otherwise 1 mV; V5 does so in `high voltage`."""
    signals = ec.sample(n=RECORD_COUNT, family="simulator", cond={"labels": ["NORM"]}, seed=0, fs=FS)
    indices = np.arange(RECORD_COUNT)
    indicators = np.column_stack([indices % 2, indices // 2 % 2])
    for lead, is_positive in zip(("V1", "V5"), indicators.T, strict=True):
        leads = signals[:, STANDARD_LEADS.index(lead)]
        leads *= (np.where(is_positive, 3, 1) / np.ptp(leads, axis=1))[:, None]
    np.savez(directory / "ecgs.npz", signals=signals, fs=FS, units="mV")
    labels = pd.DataFrame(indicators, columns=THRESHOLDS.index).assign(record=indices, patient=indices // 2)
    labels.to_csv(directory / "labels.csv", index=False)
    return directory


def read_only_v1(batch):
    return np.repeat(4 * (np.ptp(batch[:, V1_INDEX], axis=1, keepdims=True) - 2), 2, 1)


def read_only_amplitude(batch):
    return 4 * (np.ptp(batch[:, [V1_INDEX, STANDARD_LEADS.index("V5")]], axis=2) - 2)


def ignore_input(batch):
    return np.ones((len(batch), 2))


def load_planted_model(function, corpus):
    """Return `function` of ``[N, 12, 1000]`` as a classifier, and the cases of `corpus`."""
    config = {
        "sampling_rate": FS,
        "lead_names": list(STANDARD_LEADS),
        "sample_count": 10 * FS,
        "layout": "channels_first",
        "units": "mV",
        "scaling": "none",
        "output": "logits",
        "task": "multilabel",
        "classes": {name: [name] for name in THRESHOLDS.index},
    }
    classifier = ec.load_classifier(function, config)
    return classifier, open_cases(classifier, corpus)
