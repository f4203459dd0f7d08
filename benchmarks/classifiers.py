"""Accuracy of the bundled classifiers and encoders on held-out subjects."""

from sklearn.metrics import f1_score

import ecgcore
from devtools.rounding import format_floor
from ecgcore.core.metric_registry import format_with_interval
from ecgcore.core.storage import ASSETS
from ecgcore.runs.collection import collect_runs

# The CinC 2017 challenge score averages Normal, AF and Other, and omits Noisy.
_CHALLENGE_CLASS_INDICES = [0, 1, 2]


def benchmark_classifiers():
    """Read the test scores of the bundled runs, and the in-domain lifts of the bundled matrices."""
    runs, _ = collect_runs(ASSETS / "runs")
    results = {
        f"{corpus}, {model}, AUROC by seed": ", ".join(format_floor(auroc, ".4f") for auroc in seed_runs["auroc"])
        for (corpus, model), seed_runs in runs.groupby(["corpus", "model"])
    }
    outcomes = ecgcore.read_predictions(ASSETS / "runs" / "af-classification-xresnet-seed1").test.outcomes
    results["CinC 2017 challenge F1"] = f1_score(
        outcomes.labels, outcomes.probs.argmax(1), labels=_CHALLENGE_CLASS_INDICES, average="macro"
    )
    for path in sorted((ASSETS / "matrices").glob("*.json")):
        cells = ecgcore.read_transfer_matrix(path).cells
        for corpus in ("af-classification", "ptbxl"):
            lift = cells[corpus, corpus].lift["auroc_macro"]
            results[f"{path.stem}, lift on {corpus}"] = format_with_interval("lift", *lift)
    return results
