"""The figures of a generator evaluation, for the page and the HTML report."""

import numpy as np

from ecgcore.core.errors import InputError
from ecgcore.core.metric_registry import get_metric_info
from ecgcore.evaluation.feature_set import BEAT_POINTS_MS, MEASURES, FeatureSet, FeatureSpace, find_independent_leads
from ecgcore.evaluation.results import GeneratorReport, SetReport
from ecgcore.plotting.comparison import plot_comparison_matrix
from ecgcore.plotting.scatter import plot_embedding
from ecgcore.plotting.signals import plot_correlation_differences, plot_histograms, plot_lead_overlay, plot_lines
from ecgcore.plotting.style import Figure

# Bounds the time of t-SNE.
_MAX_POINTS_PER_SET = 1000


def plot_set_comparison(report: GeneratorReport) -> Figure:
    """Plot the metrics of every set as a heat map."""
    return plot_comparison_matrix(report.build_comparison_table().dropna(axis=1, how="all").to_dict("index"))


def plot_physiology(report: SetReport) -> dict[str, Figure]:
    """Plot the measurements, median beats, spectra and lead correlations of both sets. The keys are the titles."""
    if not report.generated.names:
        return {}
    real = report.real.profile
    generated = report.generated.profile
    profiles = {"Real": real, "Generated": generated}
    leads = report.form.leads
    measures = {name: profile.measures for name, profile in profiles.items()}
    beats = {name: np.median(profile.beats, 0) for name, profile in profiles.items()}
    spectra_db = {name: 10 * profile.log_spectrum.mean(0) for name, profile in profiles.items()}
    frequencies = np.linspace(0, report.form.fs / 2, real.log_spectrum.shape[1])
    histogram_title = (
        f"Rates, intervals and axis, of the {np.isfinite(real.heart_rates).sum():,} real and "
        f"{np.isfinite(generated.heart_rates).sum():,} generated ECGs with a heartbeat"
    )
    beat_leads = [leads[index] for index in find_independent_leads(leads)]
    figures = {
        histogram_title: plot_histograms(measures, [get_metric_info(name).label for name in MEASURES]),
        "Median beats, against ms from the R peak": plot_lead_overlay(BEAT_POINTS_MS, beats, beat_leads),
        "Mean spectrum of the rhythm lead": plot_lines(frequencies, spectra_db, "Hz", "Power, dB"),
    }
    if len(leads) > 1:
        difference = generated.lead_correlations.mean(0) - real.lead_correlations.mean(0)
        title = f"Lead correlations, {len(generated):,} generated less {len(real):,} real ECGs"
        figures[title] = plot_correlation_differences(difference, leads)
    return figures


def plot_joint_embedding(report: SetReport, space: str) -> tuple[Figure, list[tuple[FeatureSet, str]]]:
    """Plot both sets in one t-SNE of the `FeatureSpace` named `space`, and return each point's set and ECG name."""
    from ecgcore.stats.projection import embed_2d

    if not report.generated.names:
        raise InputError(f"{report.generated.name} has no valid ECG to plot.")
    rng = np.random.default_rng(0)
    point_count = min(_MAX_POINTS_PER_SET, len(report.real.names), len(report.generated.names))
    features = []
    point_sources = []
    for feature_set in (report.real, report.generated):
        indices = rng.permutation(len(feature_set.names))[:point_count]
        features.append(feature_set.profile.get_features(FeatureSpace(space))[indices])
        point_sources += [(feature_set, feature_set.names[index]) for index in indices]
    figure = plot_embedding(embed_2d(np.vstack(features)), np.repeat([0, 1], point_count), ["Real", "Generated"])
    return figure, point_sources
