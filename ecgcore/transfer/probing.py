"""One source of features probed on one corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from torch import nn

from ecgcore.core.array_types import BoolArray, FloatArray, IntArray
from ecgcore.core.cache import CacheKey, get_or_compute_array
from ecgcore.core.errors import InputError, format_item_list
from ecgcore.core.numeric import compute_zscores
from ecgcore.core.storage import PathLike
from ecgcore.core.validation import to_feature_matrix
from ecgcore.datasets.splits import SplitName
from ecgcore.datasets.windows import Windows
from ecgcore.models.extractors import FeatureExtractor, module_features
from ecgcore.models.leak_guard import RunOverlap, find_run_overlap, match_subject_ids
from ecgcore.models.run_files import Run
from ecgcore.signal.features import handcrafted_features
from ecgcore.stats.bootstrap import compute_percentile_interval
from ecgcore.transfer.cells import HANDCRAFTED, Cell, CorpusRelation, Embedding
from ecgcore.transfer.lift import compute_lift
from ecgcore.transfer.probe import (
    ProbeResult,
    build_probe_result,
    build_regression_result,
    compute_probe_probabilities,
    compute_probe_scores,
    get_task_metrics,
)
from ecgcore.transfer.regression import REGRESSION, compute_regression_scores, compute_ridge_predictions
from ecgcore.transfer.stored_embeddings import StoredEmbeddings, read_embeddings
from ecgcore.transfer.targets import TargetDataset, compute_bootstrap_weights

type EncoderLike = PathLike | FeatureExtractor | nn.Module
type CurvePredictions = dict[float, FloatArray]
"""The test predictions, of shape (n_test, n_outputs), for each fraction of the training subjects."""
# Bounds the memory that is copied from the memory-mapped windows at once.
_MAX_BLOCK_WINDOWS = 4096


@dataclass(frozen=True, eq=False)
class FeatureSource:
    """A row of the matrix: an encoder, stored embeddings, or with neither the handcrafted features."""

    extractor: FeatureExtractor | None = None
    stored: StoredEmbeddings | None = None

    @property
    def key(self) -> str | None:
        """A digest of the source, or None if its features must not be cached."""
        if self.extractor:
            return self.extractor.content_key
        return self.stored.digest if self.stored else HANDCRAFTED

    @cached_property
    def _run(self) -> Run | None:
        return Run.load(self.extractor.checkpoint) if self.extractor and self.extractor.checkpoint else None

    def find_overlap(self, windows: Windows) -> RunOverlap:
        """Run the leak guard."""
        if self._run:
            return find_run_overlap(windows, self._run)
        if self.extractor:
            return match_subject_ids(windows, self.extractor.corpus, self.extractor.training_subjects)
        return match_subject_ids(windows, None, None if self.stored else ())

    def find_corpus_relation(self, windows: Windows, overlap: RunOverlap) -> CorpusRelation:
        """Return whether the encoder was trained on the corpus of `windows`, as far as it records that."""
        if overlap.is_run_corpus:
            return CorpusRelation.OWN
        if self._run and self._run.records:  # Its fingerprints also identify a renamed or extended corpus.
            return CorpusRelation.OWN if (overlap.splits == SplitName.TRAIN).any() else CorpusRelation.OTHER
        training_corpus = self.extractor.corpus if self.extractor else self.stored and self.stored.training_corpus
        if not training_corpus:
            return CorpusRelation.UNKNOWN
        is_own = training_corpus in (windows.corpus.name, windows.corpus.public_name)
        return CorpusRelation.OWN if is_own else CorpusRelation.OTHER

    def _compute_block_features(self, windows: Windows, rows: IntArray) -> FloatArray:
        signals = windows.signals[rows]
        if len(windows.spec.leads) == 1 and not (self.extractor and self.extractor.needs_millivolts):
            signals = compute_zscores(signals)
        return self.extractor(signals) if self.extractor else handcrafted_features(signals, windows.spec.fs)

    def compute_features(self, target: TargetDataset, split: SplitName) -> FloatArray:
        """Return the features of the windows of `split`."""
        windows = target.windows
        rows = target.rows[split]
        if self.stored:
            return self.stored.select_features(windows, rows)

        def compute() -> FloatArray:
            blocks = np.array_split(rows, len(rows) // _MAX_BLOCK_WINDOWS + 1)
            return to_feature_matrix(
                np.vstack([self._compute_block_features(windows, block) for block in blocks]), "The embedding"
            )

        return get_or_compute_array(("features", self.key, windows.key, rows), compute) if self.key else compute()

    def build_embedding(self, target: TargetDataset) -> Embedding:
        """Return the labeled test windows' features with their labels and IDs."""
        is_labeled = target.get_labeled_mask(SplitName.TEST)
        indices = target.rows[SplitName.TEST][is_labeled]
        labels, _ = target.categorize_labels()
        rows = target.windows.rows.iloc[indices]
        return Embedding(
            labels=labels[indices],
            subject=rows["subject"].to_numpy(str),
            start_s=rows["start_s"].to_numpy(float),
            record=rows["record"].to_numpy(str),
            features=self.compute_features(target, SplitName.TEST)[is_labeled],
        )

    def compute_predictions(self, target: TargetDataset) -> CurvePredictions:
        """Fit a probe on each fraction of the training subjects, and predict every test window."""
        windows = target.windows

        @cache
        def get_features(split: SplitName) -> FloatArray:
            return self.compute_features(target, split)

        def predict_fraction(fraction: float) -> FloatArray:
            is_selected = target.select_training_rows(fraction)
            labels = target.get_labels(SplitName.TRAIN)[is_selected]
            subjects = target.get_subjects(SplitName.TRAIN)[is_selected]

            def compute() -> FloatArray:
                training_features = get_features(SplitName.TRAIN)[is_selected]
                test_features = get_features(SplitName.TEST)
                if target.task == REGRESSION:
                    return compute_ridge_predictions(training_features, labels, test_features, subjects)
                return compute_probe_probabilities(training_features, labels, test_features, len(target.classes))

            if not self.key:
                return compute()
            key: CacheKey = ("probe", self.key, windows.key, *target.rows.values(), is_selected)
            key += (labels, len(target.classes), subjects)
            if self.stored:  # They are joined by the names of the corpus and its records.
                key += (windows.corpus.name, windows.rows[["record", "path"]].to_numpy(str))
            return get_or_compute_array(key, compute)

        return {fraction: predict_fraction(fraction) for fraction in target.fractions}


def open_feature_source(
    encoder: EncoderLike, model_name: str | None = None, input_channels: int | None = None
) -> FeatureSource:
    """Open a checkpoint, a run directory, an ONNX file, an npz file of embeddings, a module or an extractor."""
    if isinstance(encoder, FeatureExtractor):
        return FeatureSource(encoder)
    if isinstance(encoder, nn.Module):
        return FeatureSource(module_features(encoder))
    if Path(encoder).suffix.lower() == ".npz":
        return FeatureSource(stored=read_embeddings(Path(encoder).expanduser()))
    return FeatureSource(FeatureExtractor.from_checkpoint(encoder, model_name, input_channels))


def _select_test_rows(overlap: RunOverlap, target: TargetDataset) -> tuple[BoolArray, list[str]]:
    """Return a mask of the labeled test rows whose subjects the encoder was not trained on, and the cell's notes."""
    windows = target.windows
    rows = target.rows[SplitName.TEST]
    is_labeled = target.get_labeled_mask(SplitName.TEST)
    is_leaked = is_labeled & (overlap.splits[rows] == SplitName.TRAIN)
    is_scored = is_labeled & ~is_leaked
    notes = list(overlap.notes)
    if not is_scored.any():
        raise InputError("The encoder was trained on every test subject.")
    if is_leaked.any():
        subject_count = len(set(windows.subjects[rows][is_leaked]))
        notes.append(f"{subject_count} test subject(s) that the encoder trained on are left out.")
    if windows.is_upsampled:
        notes.append(f"{windows.corpus.name} is upsampled to {windows.spec.fs:g} Hz from a lower rate.")
    return is_scored, notes


def build_empty_cell(task: str, note: str, n_train: int = 0, n_test: int = 0) -> Cell:
    """Return a cell with NaN scores, and `note` as the cause."""
    return Cell(ProbeResult(dict.fromkeys(get_task_metrics(task), np.nan), task, n_train, n_test, note))


def _resample_scores(target: TargetDataset, predictions: FloatArray, is_scored: BoolArray) -> dict[str, FloatArray]:
    """Return for each metric its value on the scored test rows, and then on each resample of their subjects."""
    labels = target.get_labels(SplitName.TEST)
    metrics = get_task_metrics(target.task)

    def compute() -> FloatArray:
        compute_scores = compute_regression_scores if target.task == REGRESSION else compute_probe_scores
        weights = compute_bootstrap_weights(target.get_subjects(SplitName.TEST)[is_scored])
        scores = compute_scores(labels[is_scored], predictions[is_scored], weights)
        return np.array([scores[name] for name in metrics])

    key = ("resampled", metrics, predictions, labels, is_scored, target.get_subjects(SplitName.TEST))
    return dict(zip(metrics, get_or_compute_array(key, compute), strict=True))


def _fill_unfitted_classes(
    target: TargetDataset, predictions: CurvePredictions, fraction: float
) -> tuple[FloatArray, list[str]]:
    """Predict the training prevalence of each class that only the subset `fraction` cannot fit, and note them.

    Omitting those classes would average each point of a curve over different classes.
    """
    is_unfitted = np.isnan(predictions[fraction][0]) & ~np.isnan(predictions[1.0][0])
    if target.task == REGRESSION or not is_unfitted.any():
        return predictions[fraction], []
    labels = target.get_labels(SplitName.TRAIN)[target.select_training_rows(fraction)]
    indicators = labels if labels.ndim == 2 else np.eye(len(target.classes))[labels]
    class_list = format_item_list(np.array(target.classes)[is_unfitted])
    note = f"These training subjects lack an outcome for {class_list}, so each gets a constant and an AUROC of 0.5."
    return np.where(is_unfitted, indicators.mean(0), predictions[fraction]), [note]


def _score_fraction(
    target: TargetDataset,
    fraction: float,
    predictions: CurvePredictions,
    baselines: Sequence[CurvePredictions],
    is_scored: BoolArray,
    notes: list[str],
) -> Cell:
    """Score the probes that are fitted on `fraction` of the training subjects."""
    is_selected = target.select_training_rows(fraction)
    training_count = int(is_selected.sum())
    labels = target.get_labels(SplitName.TEST)[is_scored]
    values, class_notes = _fill_unfitted_classes(target, predictions, fraction)
    if target.task == REGRESSION:
        result = build_regression_result(labels, values[is_scored], training_count, notes)
    else:
        result = build_probe_result(labels, values[is_scored], target.classes, training_count, notes + class_notes)
    scores = _resample_scores(target, values, is_scored)
    seed_scores = [
        _resample_scores(target, _fill_unfitted_classes(target, baseline, fraction)[0], is_scored)
        for baseline in baselines
    ]
    floors = {}
    lifts = {}
    for name in scores if baselines else ():
        by_seed = np.array([values_by_metric[name] for values_by_metric in seed_scores])
        floors[name] = by_seed[:, 0].tolist()
        lifts[name] = compute_lift(name, scores[name], by_seed)
    return Cell(
        result,
        {name: list(compute_percentile_interval(draws[1:])) for name, draws in scores.items()},
        floors,
        lifts,
        n_train_subjects=len(set(target.get_subjects(SplitName.TRAIN)[is_selected])),
        n_test_subjects=len(set(target.get_subjects(SplitName.TEST)[is_scored])),
    )


def probe_cell(
    source: FeatureSource,
    target: TargetDataset,
    baselines: Sequence[CurvePredictions] = (),
    *,
    is_baseline: bool = False,
) -> Cell:
    """Probe `source` on `target`. If that fails, the cell has NaN scores and the cause as its note.

    `baselines` has the test predictions of each untrained seed. With `is_baseline`, `source` is the first of those,
    and the cell has no lift.
    """
    if source.extractor and source.extractor.needs_millivolts:
        target.windows.check_millivolts()
    try:
        overlap = source.find_overlap(target.windows)
        is_scored, notes = _select_test_rows(overlap, target)
        predictions = baselines[0] if is_baseline else source.compute_predictions(target)
    except InputError as error:
        row_counts = (int(target.get_labeled_mask(split).sum()) for split in target.rows)
        return build_empty_cell(target.task, str(error), *row_counts)
    curve = {}
    for fraction in target.fractions:
        cell = _score_fraction(target, fraction, predictions, baselines, is_scored, notes if fraction == 1 else [])
        curve[fraction] = replace(cell, lift={}) if is_baseline else cell
    full_cell = curve.pop(1.0)
    return replace(full_cell, curve=curve, corpus_relation=source.find_corpus_relation(target.windows, overlap))
