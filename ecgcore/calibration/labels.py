"""Labels that state which class, or which average over classes, a calibration metric is for."""

from collections.abc import Sequence

from ecgcore.core.metric_registry import get_metric_info


def describe_class_mean(classes: Sequence[str]) -> str:
    """Name the unweighted mean over `classes`, or the class if there is only one."""
    return f"class {classes[0]}" if len(classes) == 1 else f"mean of {len(classes)} classes"


def describe_metric_scope(metric: str, task: str, classes: Sequence[str]) -> str:
    """Name the class or the average of `metric`, or return an empty string if the metric has no known one."""
    match metric, task:
        case "positive_class_ece", _:
            return describe_class_mean(classes[1:])
        case "mce", "multilabel":
            return "worst class"
        case "ece" | "adaptive_ece" | "brier" | "log_loss", "multilabel":
            return describe_class_mean(classes)
        case "ece" | "adaptive_ece" | "mce", _:
            return "top label"
        case "brier", _:
            return f"sum of {len(classes)} classes"
        case "log_loss", _:
            return "true class"
        case _:
            return ""


def format_metric_label(metric: str, task: str, classes: Sequence[str]) -> str:
    """Return the label of `metric` with its scope, such as ``"ECE, top label"``."""
    label = get_metric_info("ece" if metric == "positive_class_ece" else metric).label
    scope = describe_metric_scope(metric, task, classes)
    return f"{label}, {scope}" if scope else label


def describe_task_scopes(task: str, classes: Sequence[str], class_metrics: str = "AUROC and F1") -> str:
    """State the scope of each metric, for a table whose labels do not. `class_metrics` are computed per class."""
    evaluated_scope = describe_class_mean(classes[1:] if task == "binary" else classes)
    ece_scope = describe_metric_scope("ece", task, classes)
    brier_scope = describe_metric_scope("brier", task, classes)
    return f"{class_metrics}: {evaluated_scope}. ECE: {ece_scope}. Brier score: {brier_scope}."
