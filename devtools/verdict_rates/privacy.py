"""How many disguised copies `find_copies` finds, and how many unrelated ECGs it flags, on PTB-XL."""

import numpy as np

import ecgcore
from devtools.disguises import DISGUISES, FS, disguise_ecgs
from ecgcore.core.leads import INDEPENDENT_LEADS
from ecgcore.datasets.windows import prepare_windows

_COPY_COUNT = 100
# The thresholds were selected on copies of the first training ECGs, and on folds 8 and 9.
_FIRST_COPIED_INDEX = 5000
_HOLDOUT_COUNT = 500
_LEAD_SETS = {"8 leads": slice(None), "lead II": slice(1, 2)}


def measure_privacy_verdict_rates():
    """Search folds 1 to 7 for disguised copies of their ECGs, and for the ECGs of fold 10."""
    windows = prepare_windows(ecgcore.open_corpus("ptbxl"), fs=FS, leads=INDEPENDENT_LEADS)
    folds = windows.rows["fold"].to_numpy()
    train = windows.signals[np.flatnonzero(folds <= 7)]
    holdout = windows.signals[np.flatnonzero(folds == 9)[:_HOLDOUT_COUNT]]
    sets = {"unrelated": windows.signals[np.flatnonzero(folds == 10)]}
    for index, name in enumerate(DISGUISES):
        start = _FIRST_COPIED_INDEX + index * _COPY_COUNT
        sets[name] = disguise_ecgs(train[start : start + _COPY_COUNT], name, seed=1)
    queries = np.concatenate(list(sets.values()))
    set_names = np.repeat(list(sets), [len(ecgs) for ecgs in sets.values()])
    results = {}
    for lead_set, leads in _LEAD_SETS.items():
        matches = ecgcore.find_copies(queries[:, leads], train[:, leads], holdout[:, leads], FS)
        for name, labels in matches["match"].groupby(set_names, sort=False):
            counts = f"{(labels == 'copy').sum()} copies and {(labels == 'near match').sum()} near matches"
            results[f"{name}, {lead_set}"] = f"{counts} of {len(labels):,}"
    return results
