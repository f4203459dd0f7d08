"""Reading the predictions of one model at several sites."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ecgcore.core.errors import InputError
from ecgcore.io.predictions.reader import read_predictions
from ecgcore.io.predictions.result import Predictions


def name_sites(sites: Sequence[Predictions]) -> dict[str, Predictions]:
    """Key `sites` by name. Names that repeat get their position, from 1, as a suffix."""
    names = [site.name for site in sites]
    renamed = [
        site if names.count(site.name) == 1 else replace(site, name=f"{site.name} ({number})")
        for number, site in enumerate(sites, 1)
    ]
    return {site.name: site for site in renamed}


def _read_site(paths: Sequence[Path], fit_task: str, options: dict[str, Any]) -> Predictions:
    site = read_predictions(*paths, **options)
    if (fit_task, site.task) == ("multilabel", "multiclass") and not options.get("task"):
        # A site at which every row has one label looks multi-class, which would pass its logits through a softmax.
        return _read_site(paths, fit_task, options | {"task": fit_task})
    return site


def read_sites(paths: Sequence[Path], fit_task: str, **options: Any) -> list[Predictions]:
    """Read each of `paths` as a site if several are complete predictions, and else read them together as one site.

    `fit_task` is the model's task at the site that is fitted on. `options` are those of `read_predictions`.
    """
    sites = []
    errors = []
    for path in paths if len(paths) > 1 else ():
        try:
            sites.append(_read_site([path], fit_task, options))
        except InputError as error:
            errors.append(error)
    if len(sites) < 2:
        return [_read_site(paths, fit_task, options)]
    if errors:
        raise errors[0]
    return sites
