"""Validating a classifier on several corpora, with thresholds and a recalibration that are fitted once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ecgcore.calibration.class_scores import ClassValues
from ecgcore.calibration.external import review_sites
from ecgcore.core.errors import InputError, check_range
from ecgcore.core.progress import Progress, create_range_progress, create_stage_progress, ignore_progress
from ecgcore.core.storage import PathLike
from ecgcore.datasets.corpus import Corpus
from ecgcore.datasets.input_log import InputLog
from ecgcore.datasets.registry import build_credit_notes
from ecgcore.io.predictions import Predictions
from ecgcore.models.loaded_classifier import ClassifierSource, LoadedClassifier, load_classifier
from ecgcore.models.model_config import ConfigSource
from ecgcore.runs.prediction import build_case_predictions
from ecgcore.signal.perturbation_kinds import Severity
from ecgcore.validation.occlusion import compute_occlusion
from ecgcore.validation.quality_curve import compute_quality_performance
from ecgcore.validation.response_curves import check_sweep, compute_response_curves
from ecgcore.validation.result import Robustness, Validation
from ecgcore.validation.sites import Site, open_sites, tabulate_flow
from ecgcore.validation.stress import run_stress_test

_MAX_STRESS_ECG_COUNT = 10**9


def _assess_robustness(
    classifier: LoadedClassifier,
    site: Site,
    thresholds: pd.Series,
    max_ecg_count: int | None,
    perturbations: Sequence[tuple[str, Severity]] | None,
    progress: Progress,
) -> Robustness:
    cases = site.sample_test_cases(max_ecg_count)
    # The stress test takes most of the time.
    stress_progress = create_range_progress(progress, 0, 0.8)
    return Robustness(
        run_stress_test(classifier, cases, thresholds, perturbations=perturbations, progress=stress_progress),
        compute_quality_performance(classifier, cases, thresholds, create_range_progress(progress, 0.8, 0.9)),
        compute_occlusion(classifier, cases, create_range_progress(progress, 0.9, 1)),
    )


def _predict_sites(classifier: LoadedClassifier, sites: Sequence[Site], progress: Progress) -> dict[str, Predictions]:
    predictions = {}
    for index, site in enumerate(sites):
        stage_progress = create_stage_progress(progress, index, len(sites))
        # The sites' logs have these notes and decisions already.
        site_predictions = build_case_predictions(classifier, site.test, site.val, stage_progress)
        predictions[site.name] = replace(site_predictions, notes=(), decisions=())
    return predictions


def validate_sites(
    classifier: LoadedClassifier,
    sites: Sequence[Site],
    *,
    threshold: str | ClassValues | None = None,
    method: str = "temperature",
    prevalence: ClassValues | None = None,
    stress: bool = False,
    max_stress_ecgs: int | None = None,
    perturbations: Iterable[tuple[str, Severity]] | None = None,
    progress: Progress = ignore_progress,
    show_log: Callable[[InputLog], None] | None = None,
) -> Validation:
    """Validate `classifier` on the result of `open_sites`. The options are those of `validate_classifier`."""
    stage_count = 2 * (len(sites) + 1 if stress else 1)
    predictions = _predict_sites(classifier, sites, create_stage_progress(progress, 0, stage_count))
    review = review_sites(
        predictions[sites[0].name],
        predictions,
        rule=threshold,
        method=method,
        prevalence=prevalence,
        progress=create_stage_progress(progress, 1, stage_count),
    )
    selected = None if perturbations is None else list(perturbations)
    robustness = {}
    for index, site in enumerate(sites if stress else ()):
        stage_progress = create_stage_progress(progress, index + 1, len(sites) + 1)
        robustness[site.name] = _assess_robustness(
            classifier, site, review.thresholds, max_stress_ecgs, selected, stage_progress
        )

    log = InputLog()
    for site in sites:
        log.merge(site.test.log, f"{site.name}: ")
    log.extend(notes=review.notes)
    if show_log:
        show_log(log)
    corpora = [site.test.windows.corpus.public_name for site in sites]
    settings = {
        "model input": str(classifier.spec),
        "task": classifier.task,
        "classes": ", ".join(classifier.classes),
        "fitted on": f"the validation split of {sites[0].name}",
        "threshold rule": review.rule,
        "recalibration": review.recalibration.method if review.recalibration else "none",
        "prevalence": "each site's own" if prevalence is None else str(prevalence),
    }
    return Validation(
        model_name=classifier.name,
        settings=settings,
        sites=review,
        flow=tabulate_flow(sites),
        robustness=robustness,
        notes=[*log.public_notes, *build_credit_notes(corpora)],
        decisions=list(log.decisions),
        digests={"model": classifier.content_key} | {site.name: site.test.key for site in sites},
    )


def validate_classifier(
    classifier: ClassifierSource,
    corpora: PathLike | Corpus | Sequence[PathLike | Corpus],
    config: ConfigSource | None = None,
    *,
    threshold: str | ClassValues | None = None,
    method: str = "temperature",
    prevalence: ClassValues | None = None,
    stress: bool = False,
    max_stress_ecgs: int | None = None,
    perturbations: Iterable[tuple[str, Severity]] | None = None,
    sweeps: Iterable[str] = (),
    sweep_cond: Mapping[str, Any] | None = None,
    progress: Progress = ignore_progress,
    show_log: Callable[[InputLog], None] | None = None,
    **options: Any,
) -> Validation:
    """Report a classifier on several corpora, with thresholds and a recalibration that are fitted once and frozen.

    They are fitted on the first corpus's validation split. Its test split is reported, and every row of each other
    corpus, except the patients that the model was trained on and copies of the ECGs that were fitted on. Inference is
    cached, so an interrupted call resumes.

    Parameters
    ----------
    classifier : path-like, torch.nn.Module, callable or LoadedClassifier
        See `load_classifier`.
    corpora : path-like or Corpus, or a sequence of them
        Names of public corpora, or directories with a label table.
    config : path-like or mapping, optional
        See `load_classifier`.
    threshold : str, float or mapping of str to float, optional
        A rule of `select_thresholds`, or fixed thresholds. The default is ``"youden"``.
    method : {"temperature", "platt", "isotonic"}, default "temperature"
        The recalibration.
    prevalence : float or mapping of str to float, optional
        The prevalence for PPV, NPV and the recalibration. By default, each site's own.
    stress : bool, default False
        Whether to add, for each corpus, the stress test, the performance by signal quality, and the occlusion.
    max_stress_ecgs : int, optional
        Limits those three to a seeded sample of each corpus's reported rows.
    perturbations : iterable of (str, float or str), optional
        Pairs of a `kind` and a `severity` of `perturb_signals`, in place of the default set.
    sweeps : iterable of str, optional
        Conditions of `compute_response_curves`, each of which is swept on synthetic ECGs at the frozen thresholds.
    sweep_cond : mapping, optional
        The `cond` of those sweeps, such as ``{"report": "LBBB"}``.
    progress : callable, optional
        Called with the completed fraction and a description of the current step.
    show_log : callable, optional
        Called with the decisions and notes, including the file names that the result omits.
    **options
        The options of `open_corpus`, such as ``fs`` and ``units``. They apply to each corpus that is not a public
        one. A corpus that needs its own is passed as the result of `open_corpus`.

    Returns
    -------
    validation : Validation
        ``sites`` has the thresholds and the tables, ``flow`` counts every exclusion, and ``robustness`` has each
        corpus's ``stress``, ``quality`` and ``occlusion``. ``responses`` has the curves of each sweep. ``summary()``
        returns everything as a dict, and `write_validation_report` writes the HTML report.

    Raises
    ------
    InputError
        If the model or a corpus is invalid, a corpus has no labels of the model's classes or is given twice, or an
        option of the stress test is passed without `stress`.

    Examples
    --------
    >>> import pathlib
    >>> labels = ["NORM", "CLBBB"] * 8
    >>> pathlib.Path("clinic").mkdir()
    >>> signals = sample(n=16, family="simulator", cond={"labels": [[label] for label in labels]}, fs=100, seed=0)
    >>> np.savez("clinic/ecgs.npz", signals=signals, fs=100, units="mV")
    >>> np.savetxt("clinic/labels.csv", [("record", "label"), *enumerate(labels)], fmt="%s", delimiter=",")
    >>> config = {"sampling_rate": 100, "lead_names": ["V1"], "sample_count": 1000, "layout": "channels_first"}
    >>> config |= {"units": "mV", "scaling": "none", "output": "logits", "task": "binary"}
    >>> config["classes"] = {"LBBB": ["CLBBB"]}
    >>> validation = validate_classifier(lambda batch: 20 * batch.std(-1) - 5, ["clinic"], config)
    >>> validation.flow[["use", "count"]].to_numpy().tolist()
    [['reported', 8], ['fitted on', 8]]
    """
    if not stress and (max_stress_ecgs is not None or perturbations is not None):
        raise InputError(
            "max_stress_ecgs (--max-stress-ecgs) and perturbations (--perturbation) need stress (--stress)."
        )
    if max_stress_ecgs is not None:
        check_range("max_stress_ecgs", max_stress_ecgs, 2, _MAX_STRESS_ECG_COUNT, whole=True)
    conditions = list(dict.fromkeys([sweeps] if isinstance(sweeps, str) else sweeps))
    for condition in conditions:
        check_sweep(condition, sweep_cond)
    if sweep_cond and not conditions:
        raise InputError("sweep_cond (--sweep-words) needs sweeps (--sweep).")
    sweep_start = 0.8 if conditions else 1
    loaded = load_classifier(classifier, config)
    sites = open_sites(loaded, corpora, options, create_range_progress(progress, 0, 0.25))
    validation = validate_sites(
        loaded,
        sites,
        threshold=threshold,
        method=method,
        prevalence=prevalence,
        stress=stress,
        max_stress_ecgs=max_stress_ecgs,
        perturbations=perturbations,
        progress=create_range_progress(progress, 0.25, sweep_start),
        show_log=show_log,
    )
    sweep_progress = create_range_progress(progress, sweep_start, 1)
    responses = {
        condition: compute_response_curves(
            loaded,
            condition,
            cond=sweep_cond,
            threshold=validation.sites.thresholds,
            progress=create_stage_progress(sweep_progress, index, len(conditions)),
        )
        for index, condition in enumerate(conditions)
    }
    return replace(validation, responses=responses)
