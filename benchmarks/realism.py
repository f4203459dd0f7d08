"""How well trained networks tell the bundled generator from PTB-XL patients outside its training set."""

import numpy as np
import scipy

import ecgcore
from benchmarks.generator import sample_for_labels
from ecgcore.core.leads import INDEPENDENT_LEADS, STANDARD_LEADS, select_leads
from ecgcore.datasets.windows import prepare_windows
from ecgcore.evaluation.checks.classifier import estimate_auroc
from ecgcore.evaluation.discriminator import FULL_TEST_SIZE, FULL_TRAIN_SIZE, compute_discriminator_scores

_CORPUS_FS = 100
_FIRST_UNSEEN_FOLD = 8
_TEST_FOLD = 10
# The recurrent network took no part in training the generator or in selecting its settings.
_ARCHITECTURES = ("resnet1d", "crnn")
_BAND_PASS_SECTIONS = scipy.signal.butter(4, (0.7, 30), "bandpass", fs=_CORPUS_FS, output="sos")


def _split_unseen_rows(rows):
    """Return test rows from fold 10, and training rows from the other patients of folds 8 to 10."""
    test_rows = rows[rows["fold"] == _TEST_FOLD].sort_values("subject", kind="stable").head(FULL_TEST_SIZE)
    train_rows = rows[(rows["fold"] >= _FIRST_UNSEEN_FOLD) & ~rows["subject"].isin(test_rows["subject"])]
    return np.sort(train_rows.index[:FULL_TRAIN_SIZE]), np.sort(test_rows.index)


def _format_auroc(scores):
    indicators = np.repeat([0, 1], [len(scores.real), len(scores.generated)])
    estimate = estimate_auroc(indicators[:, None], np.concatenate(scores)[:, None])
    low, high = estimate.interval
    return f"{estimate.value:.3f} ({low:.3f} to {high:.3f})"


def benchmark_realism():
    """Train the discriminators of the model card."""
    windows = prepare_windows(ecgcore.open_corpus("ptbxl"), fs=_CORPUS_FS, leads=INDEPENDENT_LEADS)
    sets = []
    for seed, indices in enumerate(_split_unseen_rows(windows.rows.reset_index(drop=True))):
        generated = sample_for_labels(windows.labels[indices], seed)
        sets += [windows.signals[indices], select_leads(generated, STANDARD_LEADS, INDEPENDENT_LEADS)]
    results = {"training ECGs per set": f"{len(sets[0]):,}"}
    for architecture in _ARCHITECTURES:
        scores = compute_discriminator_scores(*sets, _CORPUS_FS, architecture=architecture)
        results[f"AUROC, {architecture}"] = _format_auroc(scores)
    filtered_sets = [scipy.signal.sosfiltfilt(_BAND_PASS_SECTIONS, signals) for signals in sets]
    results["AUROC, resnet1d, 0.7 to 30 Hz"] = _format_auroc(compute_discriminator_scores(*filtered_sets, _CORPUS_FS))
    return results
