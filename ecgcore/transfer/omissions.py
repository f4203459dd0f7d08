"""The records and windows of a target that a cell of a transfer matrix does not use."""

from dataclasses import replace

import numpy as np

from ecgcore.datasets.splits import SplitName
from ecgcore.io.omissions import Omission, list_record_omissions
from ecgcore.transfer.cells import Cell
from ecgcore.transfer.targets import TargetDataset


def attach_omissions(cell: Cell, source: str, target: TargetDataset) -> Cell:
    """Return `cell`, of the row `source`, with the omissions of `target` on it and on each point of its curve."""
    corpus = target.windows.corpus
    omissions = list_record_omissions(corpus.name, len(corpus.records), corpus.exclusions, is_public=corpus.is_public)
    is_labeled = np.concatenate([target.get_labeled_mask(split) for split in target.rows])
    if unlabeled_count := np.count_nonzero(~is_labeled):
        text = f"Left out {unlabeled_count:,} of {len(is_labeled):,} training and test windows of {corpus.name}"
        omissions.append(Omission(f"{text}: they have no value of the outcome.", prevents_pass=not corpus.is_public))
    test_count = np.count_nonzero(target.get_labeled_mask(SplitName.TEST))
    if cell.intervals and (leaked_count := test_count - cell.result.n_test):
        text = f"Left out {leaked_count:,} of {test_count:,} test windows of {corpus.name} for {source}"
        omissions.append(Omission(f"{text}: the encoder was trained on their subjects."))
    curve = {fraction: replace(point, omissions=tuple(omissions)) for fraction, point in cell.curve.items()}
    return replace(cell, omissions=tuple(omissions), curve=curve)
