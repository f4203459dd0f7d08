"""The label, direction and description of each metric, shared by pages, commands and reports."""

import math
from dataclasses import dataclass, replace

_MISSING_VALUE_TEXT = "–"
_DIRECTION_SENTENCES = {"lower": "Lower is better.", "higher": "Higher is better.", "": ""}
_TEMPERATURE_SCALED_SUFFIX = "_temp"
# An interval within this many units of the last printed digit gets one more digit, so that it is not shown as zeros.
_MIN_PRINTED_UNITS = 5


@dataclass(frozen=True)
class Metric:
    """Display properties of a metric.

    Attributes
    ----------
    label : str
        Column header or axis title.
    better : str
        ``"lower"``, ``"higher"``, an integer target such as ``"1"``, or empty if the metric has no optimum.
    meaning : str
        One-sentence description for tooltips and reports.
    digits : int
        Number of decimal places to print.
    """

    label: str
    better: str
    meaning: str = ""
    digits: int = 3

    @property
    def help(self) -> str:
        """The description, followed by a sentence that states the optimum."""
        direction_sentence = _DIRECTION_SENTENCES.get(self.better, f"The ideal is {self.better}.")
        return f"{self.meaning} {direction_sentence}".strip()

    def get_sort_key(self, value: float) -> float:
        """Return a key by which an ascending sort puts the best `value` first."""
        if self.better.isdigit():
            return abs(value - int(self.better))
        return -value if self.better == "higher" else value

    def format(self, value: float | None) -> str:
        """Format `value` with `digits` decimal places, or as a dash if it is None or NaN."""
        if value is None or math.isnan(value):
            return _MISSING_VALUE_TEXT
        return f"{value:z,.{self.digits}f}"

    def format_with_reason(self, value: float, reason: str | None) -> str:
        """Format `value`, or if it is NaN a dash followed by `reason` in parentheses."""
        return f"{_MISSING_VALUE_TEXT} ({reason})" if reason and math.isnan(value) else self.format(value)

    def format_range(self, low: float, high: float) -> str:
        """Format an interval as ``"<low> to <high>"``, or as an empty string if `low` is NaN."""
        if math.isnan(low):
            return ""
        return f"{self.format(low)} to {self.format(high)}"


METRICS = {
    "ece": Metric("ECE", "lower", "Expected calibration error: the mean gap between confidence and accuracy."),
    "adaptive_ece": Metric("Adaptive ECE", "lower", "The ECE over bins with equal numbers of rows."),
    "positive_class_ece": Metric(
        "Positive-class ECE", "lower", "The mean gap between predicted risk and observed frequency."
    ),
    "class_ece": Metric("Class ECE", "lower", "The ECE of one class's probability."),
    "class_brier": Metric("Class Brier score", "lower", "The mean squared error of one class's probability."),
    "smooth_ece": Metric("Smooth ECE", "lower", "The ECE with kernel smoothing in place of bins."),
    "mce": Metric("MCE", "lower", "Maximum calibration error: the largest gap of any bin, often a bin with few rows."),
    "brier": Metric("Brier score", "lower", "The mean squared error of the probabilities."),
    "log_loss": Metric("Log loss", "lower", "The mean negative log-likelihood; confident errors weigh most."),
    "temperature": Metric("Temperature", "1", "The divisor of the logits; above 1, the model was overconfident."),
    "floor": Metric("Floor", "", "The expected value for a perfectly calibrated model on the same number of rows."),
    "positives": Metric("Positives", "", "The number of rows with this class.", 0),
    "enough_positives": Metric("Enough to judge", "", "Whether the class has at least 10 positives."),
    "auroc": Metric("AUROC", "higher", "The probability that a positive scores above a negative; 0.5 is chance level."),
    "brier_skill": Metric("Brier skill", "higher", "The gain over always predicting the prevalence; 0 is none."),
    "slope": Metric(
        "Slope", "1", "The calibration slope: below 1 the probabilities are too extreme, above 1 too moderate.", 2
    ),
    "intercept": Metric(
        "Intercept", "0", "The calibration intercept: below 0 risk is overstated overall, above 0 understated.", 2
    ),
    "observed_expected": Metric(
        "Observed ÷ expected", "1", "The number of observed positives divided by the number predicted.", 2
    ),
    "accuracy": Metric("Accuracy", "higher", "The fraction of correct decisions."),
    "balanced_accuracy": Metric("Balanced accuracy", "higher", "Accuracy with every class counting equally."),
    "precision": Metric(
        "Precision",
        "higher",
        "The fraction of positive decisions that are correct, or of generated ECGs near real ones.",
    ),
    "recall": Metric(
        "Recall", "higher", "The fraction of positives that are detected, or of real ECGs near generated ones."
    ),
    "f1": Metric("F1", "higher", "The harmonic mean of precision and recall, averaged over classes."),
    "mcc": Metric("MCC", "higher", "Matthews correlation coefficient of decisions and labels."),
    "mae": Metric("MAE", "lower", "The mean absolute error, in the unit of the outcome."),
    "r2": Metric("R²", "higher", "The fraction of the variance that is explained; 0 is a prediction of the mean."),
    "lift": Metric("Lift", "higher", "The gain over untrained encoders on the same test rows."),
    "heart_rate": Metric("Heart rate, bpm", "", "From the mean RR interval.", 0),
    "p_ms": Metric("P duration, ms", "", "The duration of the P wave.", 0),
    "pr_ms": Metric("PR, ms", "", "From the start of the P wave to the start of the QRS.", 0),
    "qrs_ms": Metric("QRS, ms", "", "The duration of the QRS complex.", 0),
    "qt_ms": Metric("QT, ms", "", "From the start of the QRS to the end of the T wave.", 0),
    "qtc_ms": Metric("QTc, ms", "", "QT corrected for rate by Fridericia's formula.", 0),
    "qtc_bazett_ms": Metric("QTc Bazett, ms", "", "QT corrected for rate by Bazett's formula.", 0),
    "axis_deg": Metric("QRS axis, °", "", "The direction of the QRS in the frontal plane.", 0),
    "p_axis_deg": Metric("P axis, °", "", "The direction of the P wave in the frontal plane.", 0),
    "t_axis_deg": Metric("T axis, °", "", "The direction of the T wave in the frontal plane.", 0),
    "p_mv": Metric("P, mV", "", "The largest deflection of the P wave, with its sign."),
    "q_mv": Metric("Q, mV", "", "The negative wave before the first R wave, or a QS complex; 0 if there is none."),
    "r_mv": Metric("R, mV", "", "The tallest positive wave of the QRS complex; 0 if there is none."),
    "s_mv": Metric("S, mV", "", "The deepest negative wave after the first R wave; 0 if there is none."),
    "t_mv": Metric("T, mV", "", "The largest deflection of the T wave, with its sign."),
    "st_mv": Metric("ST, mV", "", "The level 60 ms after the end of the QRS complex."),
    "rr_ms": Metric("RR, ms", "", "The time since the previous heartbeat.", 0),
    "missing_reasons": Metric("Why not measured", "", "The reason for each missing value."),
    "electrode_reversal": Metric("Electrode reversal", "", "The pair of electrodes that is likely swapped."),
    "possible_ventricular_fibrillation": Metric(
        "Possible VF", "", "Whether any stretch may be ventricular flutter or fibrillation."
    ),
    "rr_variation": Metric("RR variation", "", "The standard deviation of the RR intervals divided by their mean."),
    "rmssd_ms": Metric("RMSSD, ms", "", "The root mean square of successive differences between NN intervals.", 0),
    "sdnn_ms": Metric("SDNN, ms", "", "The standard deviation of the intervals between normal beats (NN).", 0),
    "pnn50": Metric("pNN50, %", "", "The percentage of successive NN differences above 50 ms.", 0),
    "score": Metric("Quality score", "higher", "The estimated probability that a reader would accept the ECG.", 2),
    "snr": Metric(
        "SNR, dB", "higher", "The ratio of the power of the repeating beat to the remaining power above 0.5 Hz.", 1
    ),
    "baseline_wander": Metric(
        "Wander", "lower", "The standard deviation of the baseline below 0.5 Hz, in the signal's unit."
    ),
    "powerline_interference": Metric("Mains share", "lower", "The fraction of the power that lies at 50 or 60 Hz."),
    "dead_share": Metric("Flat or missing", "lower", "The fraction of the time with no signal.", 2),
    "clipped_share": Metric("Clipped", "lower", "The fraction of samples saturated at the lead's limit."),
    "muscle_share": Metric(
        "Muscle noise", "lower", "High-frequency noise between the beats, as a fraction of the power."
    ),
    "beat_clarity": Metric("Beat clarity", "higher", "The confidence of the beat detector in this lead.", 2),
    "frechet_distance": Metric(
        "Fréchet distance", "lower", "The distance between the means and covariances of the two sets' features.", 1
    ),
    "mmd": Metric("MMD²", "lower", "Squared maximum mean discrepancy: a kernel distance, near 0 for matching sets.", 4),
    "density": Metric("Density", "1", "The relative number of real neighborhoods that contain a generated ECG."),
    "coverage": Metric(
        "Coverage", "higher", "The fraction of real ECGs with a generated one among their nearest neighbors."
    ),
    "spread": Metric(
        "Spread", "1", "The nearest-neighbor distance among generated ECGs, divided by that among real ones."
    ),
    "einthoven": Metric(
        "Einthoven residual", "lower", "How far III, aVR, aVL and aVF are from what I and II imply.", 4
    ),
    "lead_correlation_error": Metric(
        "Lead correlation error", "lower", "The mean difference from the inter-lead correlations of real ECGs."
    ),
    "no_heartbeat": Metric("Share with no heartbeat", "lower", "ECGs in which fewer than two beats are detected."),
    "reversed_share": Metric(
        "Share that look reversed",
        "lower",
        "ECGs with more activity before the QRS than after it, where the T wave belongs.",
    ),
    "weights_mb": Metric("Weights, MB", "lower", "The memory size of the weights.", 1),
    "trainable_parameters": Metric("Trainable parameters", "lower", "The number of weights that training updates.", 0),
    "interval_shift": Metric(
        "Interval shift",
        "lower",
        "The largest Kolmogorov distance between the distributions of any rate, interval or axis.",
    ),
    "rate_unmeasured": Metric(
        "Rate not measurable", "lower", "The fraction of ECGs whose requested rate could not be checked."
    ),
    "rate_error": Metric(
        "Heart-rate error, bpm", "lower", "The mean absolute difference from the requested heart rate.", 2
    ),
    "label_auroc": Metric("Label AUROC", "higher", "How well a classifier of real ECGs detects the requested labels."),
    "completion_error": Metric(
        "Completion error", "lower", "One minus the correlation of the completed leads with the true leads."
    ),
    "tstr": Metric("TSTR AUROC", "higher", "Trained on the generated ECGs and tested on real ones."),
    "augmented": Metric("Real plus generated AUROC", "higher", "Trained on both sets and tested on real ECGs."),
    "rmse_mv": Metric("RMSE, mV", "lower", "The root mean square error against the true leads."),
    "kappa": Metric(
        "Agreement, κ",
        "",
        "Fleiss's kappa between readers: 0 is chance and 1 is full agreement. It needs two readers.",
        2,
    ),
    "sensitivity": Metric(
        "Sensitivity", "higher", "The fraction of positives that are detected; in a reading study, of generated ECGs."
    ),
    "specificity": Metric(
        "Specificity", "higher", "The fraction of negatives that are rated negative; in a reading study, of real ECGs."
    ),
    "ppv": Metric("PPV", "higher", "Positive predictive value: the fraction of positive decisions that are correct."),
    "npv": Metric("NPV", "higher", "Negative predictive value: the fraction of negative decisions that are correct."),
    "auprc": Metric("AUPRC", "higher", "Average precision; chance level is the prevalence."),
    "threshold": Metric("Threshold", "", "A probability at or above it is a positive decision.", 4),
    "prevalence": Metric("Prevalence", "", "The fraction of positives at which PPV and NPV are computed."),
    "tp": Metric("TP", "", "The number of true positives.", 0),
    "fp": Metric("FP", "", "The number of false positives.", 0),
    "tn": Metric("TN", "", "The number of true negatives.", 0),
    "fn": Metric("FN", "", "The number of false negatives.", 0),
    "low": Metric("95% from", "", "The lower end of the interval."),
    "high": Metric("95% to", "", "The upper end of the interval."),
    "above_floor": Metric(
        "Above the floor", "", "Whether the error exceeds what a calibrated model shows 95% of the time."
    ),
    "total_parameters": Metric("Parameters", "lower", "The number of weights.", 0),
    "inference_time_ms": Metric("Latency, ms", "lower", "The time for one batch.", 1),
    "throughput_samples_per_sec": Metric("ECGs per second", "higher", "The number of ECGs processed per second.", 0),
    "memory_allocated_mb": Metric("Memory, MB", "lower", "The memory size of weights and activations.", 1),
}
_UNIT_RANGE_METRICS = (
    *("ece", "adaptive_ece", "positive_class_ece", "smooth_ece", "mce", "auroc", "auprc", "accuracy"),
    *("balanced_accuracy", "precision", "recall", "f1", "sensitivity", "specificity", "ppv", "npv"),
)
_VALUE_RANGES = dict.fromkeys(_UNIT_RANGE_METRICS, (0.0, 1.0)) | {
    "brier": (0.0, 2.0),
    "mcc": (-1.0, 1.0),
    "log_loss": (0.0, math.inf),
    "loss": (0.0, math.inf),
    "mae": (0.0, math.inf),
    "temperature": (0.0, math.inf),
    "brier_skill": (-math.inf, 1.0),
    "r2": (-math.inf, 1.0),
}
_SYNONYMS = {
    "auroc_macro": "auroc",
    "macro_auroc": "auroc",
    "auc": "auroc",
    "f1_macro": "f1",
    "fid": "frechet_distance",
}
_LOWER_IS_BETTER_SUBSTRINGS = (
    "error",
    "loss",
    "distance",
    "time",
    "latency",
    "memory",
    "mae",
    "mse",
    "residual",
    "param",
    "fid",
)


def get_metric_info(key: str) -> Metric:
    """Look up the display properties of a metric.

    Parameters
    ----------
    key : str
        Metric key or synonym, in any letter case. The suffix ``_temp`` denotes the value after temperature scaling.

    Returns
    -------
    Metric
        The registered entry. An unregistered metric has `key` as its label, and a direction inferred from `key`.

    Examples
    --------
    >>> get_metric_info("ece_temp").label
    'ECE, scaled'
    >>> get_metric_info("validation_loss").better
    'lower'
    """
    if key.endswith(_TEMPERATURE_SCALED_SUFFIX):
        unscaled = get_metric_info(key.removesuffix(_TEMPERATURE_SCALED_SUFFIX))
        return replace(
            unscaled, label=f"{unscaled.label}, scaled", meaning=f"{unscaled.meaning} After temperature scaling."
        )

    lowercase_key = key.lower()
    canonical_key = _SYNONYMS.get(lowercase_key, lowercase_key)
    if canonical_key in METRICS:
        return METRICS[canonical_key]
    is_lower_better = any(substring in lowercase_key for substring in _LOWER_IS_BETTER_SUBSTRINGS)
    return Metric(key, "lower" if is_lower_better else "higher")


def get_metric_range(key: str) -> tuple[float, float]:
    """Return the lowest and highest possible value of a classifier's metric, or infinite limits if it is unknown.

    A prefix or suffix, as in ``test_auroc`` or ``f1_weighted``, is ignored.
    """
    padded_key = f"_{key.lower()}_"
    names = [name for name in (*_VALUE_RANGES, *_SYNONYMS) if f"_{name}_" in padded_key]
    name = max(names, key=len, default="")
    return _VALUE_RANGES.get(_SYNONYMS.get(name, name), (-math.inf, math.inf))


def format_with_interval(key: str, value: float, low: float, high: float) -> str:
    """Format a metric's value with its confidence interval.

    Parameters
    ----------
    key : str
        Metric key, which determines the number of decimal places.
    value : float
        Point estimate.
    low, high : float
        Bounds of the interval. The interval is omitted if `low` is NaN.

    Returns
    -------
    str
        The value, followed by the interval in parentheses.

    Examples
    --------
    >>> format_with_interval("auroc", 0.9, 0.85, 0.95)
    '0.900 (0.850 to 0.950)'
    """
    metric = get_metric_info(key)
    if 0 < max(abs(low), abs(high)) < _MIN_PRINTED_UNITS * 10**-metric.digits:
        metric = replace(metric, digits=metric.digits + 1)
    if math.isnan(low):
        return metric.format(value)
    return f"{metric.format(value)} ({metric.format_range(low, high)})"
