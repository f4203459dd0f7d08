"""The verdict of a transfer matrix, which accounts for every cell of a trained encoder."""

from collections import Counter
from collections.abc import Iterable

from ecgcore.core.metric_registry import get_metric_info
from ecgcore.io.omissions import describe_omissions
from ecgcore.transfer.cells import HANDCRAFTED, Cell, Cells, CorpusRelation, is_floor_row
from ecgcore.transfer.lift import MIN_LIFT, MIN_SEED_COUNT, MIN_TEST_SUBJECT_COUNT, LiftVerdict

_RELATION_PHRASES = {
    CorpusRelation.OWN: "on their own corpus",
    CorpusRelation.OTHER: "on another corpus",
    CorpusRelation.UNKNOWN: "whose training corpus is not recorded",
}
_COMPARED_VERDICTS = (LiftVerdict.ABOVE, LiftVerdict.NOT_ABOVE, LiftVerdict.INCONCLUSIVE)
_METRIC_NAMES = {"auroc_macro": "Macro AUROC", "f1_macro": "Macro F1"}


def get_metric_name(metric: str) -> str:
    """Return the label of `metric`, with its average over classes."""
    return _METRIC_NAMES.get(metric, get_metric_info(metric).label)


def get_comparison_phrase(metric: str) -> str:
    """Return the words for a better value of `metric`."""
    return "better than" if get_metric_info(metric).better == "lower" else "above"


def list_encoder_cells(cells: Cells) -> list[Cell]:
    """List the cells of the trained encoders."""
    return [cell for (source, _), cell in cells.items() if source != HANDCRAFTED and not is_floor_row(source)]


def format_test_sizes(cells: Iterable[Cell]) -> str:
    """Format the range of the test window counts of `cells`."""
    sizes = [cell.result.n_test for cell in cells]
    return " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))


def describe_cell_omissions(cells: Cells) -> list[str]:
    """State the records and windows that `cells` do not use."""
    return describe_omissions(omission for cell in cells.values() for omission in cell.omissions)


def _describe_gains(cells: list[Cell], metric: str) -> str:
    totals = Counter(cell.corpus_relation for cell in cells)
    gains = Counter(cell.corpus_relation for cell in cells if cell.exceeds_baseline(metric))
    counts = [
        f"{gains[relation]} of {totals[relation]} cells {phrase}"
        for relation, phrase in _RELATION_PHRASES.items()
        if totals[relation]
    ]
    return (
        f"The trained encoders are clearly {get_comparison_phrase(metric)} untrained ones in "
        f"{', and in '.join(counts)} ({get_metric_name(metric)}, on {format_test_sizes(cells)} test windows a cell)."
    )


def _describe_inconclusive_cells(cells: list[Cell], metric: str) -> str:
    if any(len(cell.floor[metric]) < MIN_SEED_COUNT for cell in cells):
        return f"a verdict needs floor_seeds (--floor-seeds) of at least {MIN_SEED_COUNT}"
    if all(cell.test_size < MIN_TEST_SUBJECT_COUNT for cell in cells):
        return f"a verdict needs at least {MIN_TEST_SUBJECT_COUNT} test subjects"
    min_lift = f"{MIN_LIFT:.0%}" if get_metric_info(metric).better == "lower" else f"{MIN_LIFT:g}"
    return f"a lift of {min_lift} is neither shown nor ruled out, or the floor leaves no room for it"


def summarize_cells(cells: Cells, metric: str) -> str:
    """Count the encoders' cells that are above their floor, that are inconclusive, and that have no verdict."""
    encoder_cells = list_encoder_cells(cells)
    groups = {
        verdict: [cell for cell in encoder_cells if cell.get_verdict(metric) == verdict] for verdict in LiftVerdict
    }
    compared_cells = [cell for verdict in _COMPARED_VERDICTS for cell in groups[verdict]]
    sentences = [_describe_gains(compared_cells, metric)] if compared_cells else ["There is no verdict."]
    if inconclusive_cells := groups[LiftVerdict.INCONCLUSIVE]:
        sentences.append(
            f"The result is inconclusive in {len(inconclusive_cells)} of {len(compared_cells)} cells: "
            f"{_describe_inconclusive_cells(inconclusive_cells, metric)}."
        )
    omissions = {
        LiftVerdict.NO_FLOOR: "a paired floor of untrained encoders with the same input",
        LiftVerdict.NO_SCORE: "a score",
    }
    sentences += [
        f"Left out for lack of {requirement}: {len(groups[verdict])} of {len(encoder_cells)} cells."
        for verdict, requirement in omissions.items()
        if groups[verdict]
    ]
    return " ".join(sentences + describe_cell_omissions(cells))
