"""The precomputed validation that the dashboard opens on.

It stores logits, outcomes and tables. Ages and sexes are stored only as the tables' counts and quantiles.
"""

from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgcore.calibration.external import review_sites
from ecgcore.core.decisions import Decision, DecisionSource
from ecgcore.core.progress import Progress
from ecgcore.core.storage import ASSETS, read_json, to_versioned_json, write_arrays, write_file
from ecgcore.datasets.registry import is_corpus_present
from ecgcore.datasets.splits import SplitName
from ecgcore.io.predictions import Predictions
from ecgcore.io.predictions.result import build_predictions
from ecgcore.models.loaded_classifier import LoadedClassifier
from ecgcore.runs.cases import Cases, open_cases
from ecgcore.validation.occlusion import Occlusion
from ecgcore.validation.quality_curve import QualityPerformance
from ecgcore.validation.result import Robustness, Validation
from ecgcore.validation.stress_result import StressResult

EXAMPLE_VALIDATION_PATH = ASSETS / "example-validation.json"
EXAMPLE_MODEL_PATH = ASSETS / "encoders" / "ptbxl-diagnoses.safetensors"
_SITE_TABLES = ("cohorts", "calibration", "subgroups")
_PART_TYPES = {"stress": StressResult, "quality": QualityPerformance, "occlusion": Occlusion}
_DECIMAL_COUNT = 5


def _encode_value(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return {"table": value.to_json(orient="split", index=False, double_precision=_DECIMAL_COUNT)}
    return value


def _decode_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = pd.read_json(StringIO(value["table"]), orient="split", dtype=False, convert_axes=False)
    return table.fillna(np.nan).infer_objects()


def _encode_predictions(predictions: Predictions) -> dict[str, Any]:
    splits = [split for split in (predictions.val, predictions.test) if split]
    row_count = sum(len(split.logits) for split in splits)
    return {
        "classes": predictions.classes,
        "logits": np.concatenate([split.logits for split in splits]).astype(np.float32),
        "labels": np.concatenate([split.outcomes.labels for split in splits]),
        "patients": pd.factorize(pd.concat([split.rows["patient"] for split in splits]))[0].astype(np.int32),
        "is_val": np.arange(row_count) < row_count - len(predictions.test.logits),
    }


def write_example_validation(validation: Validation, stress_records: dict[str, list[str]], path: Path) -> None:
    """Write `validation` and each site's stressed records to `path`, and its logits to an npz file beside it."""
    arrays = {
        f"{site}/{name}": values
        for site, review in validation.sites.sites.items()
        for name, values in _encode_predictions(review.predictions).items()
    }
    write_arrays(path.with_suffix(".npz"), arrays)
    content = {name: getattr(validation, name) for name in ("model_name", "settings", "notes", "decisions", "digests")}
    content["stress_records"] = stress_records
    content["flow"] = _encode_value(validation.flow)
    content["sites"] = {name: _encode_value(getattr(validation.sites, name)) for name in _SITE_TABLES}
    content["robustness"] = {
        site: {
            name: {field: _encode_value(value) for field, value in vars(part).items()}
            for name, part in vars(robustness).items()
        }
        for site, robustness in validation.robustness.items()
    }
    write_file(path, to_versioned_json(content))


def _read_predictions(path: Path, site: str) -> Predictions:
    with np.load(path) as arrays:
        return build_predictions(
            site,
            arrays[f"{site}/labels"],
            arrays[f"{site}/logits"],
            are_logits=True,
            classes=tuple(arrays[f"{site}/classes"].tolist()),
            rows=pd.DataFrame({"patient": arrays[f"{site}/patients"].astype(str)}),
            is_val=arrays[f"{site}/is_val"],
            task="multilabel",
        )


def _decode_robustness(parts: dict[str, dict[str, Any]]) -> Robustness:
    results = {
        name: part_type(**{field: _decode_value(value) for field, value in parts[name].items()})
        for name, part_type in _PART_TYPES.items()
    }
    return Robustness(**results)


def load_example_validation(path: Path = EXAMPLE_VALIDATION_PATH) -> Validation:
    """Read the result of `write_example_validation`."""
    content = read_json(path)
    flow = _decode_value(content["flow"])
    predictions = {site: _read_predictions(path.with_suffix(".npz"), site) for site in flow["site"].unique()}
    # The stored calibration table replaces the one that the resamples are for.
    review = review_sites(next(iter(predictions.values())), predictions, n_resamples=2)
    return Validation(
        model_name=content["model_name"],
        settings=content["settings"],
        sites=replace(review, **{name: _decode_value(table) for name, table in content["sites"].items()}),
        flow=flow,
        robustness={site: _decode_robustness(parts) for site, parts in content["robustness"].items()},
        notes=content["notes"],
        decisions=[
            Decision(item["name"], item["value"], DecisionSource(item["source"])) for item in content["decisions"]
        ],
        digests=content["digests"],
    )


def open_example_cases(classifier: LoadedClassifier, site: str, progress: Progress) -> Cases | None:
    """Return the rows of the example's stress test at `site`; None unless the data directory has them all."""
    if not is_corpus_present(site):
        return None
    cases = open_cases(classifier, site, split=(SplitName.VAL, SplitName.TEST), progress=progress)
    indices = pd.Index(cases.rows["record"]).get_indexer(read_json(EXAMPLE_VALIDATION_PATH)["stress_records"][site])
    return cases.take(indices) if (indices >= 0).all() else None
