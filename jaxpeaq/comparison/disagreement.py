"""Detection of other measures that contradict a comparison's conclusion."""

from collections.abc import Sequence

import numpy as np

from jaxpeaq.comparison.conclusion import list_best_savings
from jaxpeaq.comparison.curves import BdRate, build_ladder, compute_bd_rate
from jaxpeaq.comparison.measures import Measure
from jaxpeaq.comparison.records import Disagreement
from jaxpeaq.io.tables.text import replace_unprintable

_MIN_DIFFERENCE_PERCENT, _MIN_OPPOSITE_DIFFERENCE_PERCENT = 5, 1


def find_disagreements(
    measure: Measure, other_measures: Sequence[Measure], bd_rates: list[BdRate], indices_by_codec: dict[str, list[int]]
) -> list[Disagreement]:
    """Repeats the conclusion's estimates with other measures.

    Args:
        measure: the measure that is compared.
        other_measures: from `load_other_measures`.
        bd_rates: those of `measure`.
        indices_by_codec: the conditions of each codec's curve.

    Returns:
        Each BD-rate of the conclusion that differs by 5 percentage points or in sign. If the conclusion has none, each
        measure that ranks another condition above the best.
    """
    savings, ranking, names, disagreements = (
        list_best_savings(bd_rates),
        measure.ranking,
        measure.grid.conditions.names,
        [],
    )
    for other in (other for other in other_measures if other.can_identify_best and ranking):
        column_name, quality = replace_unprintable(other.column.name), other.column.sign * other.grid.scores
        for bd in savings:
            a, b = (build_ladder(codec, quality, other.grid.kbps, indices_by_codec[codec]) for codec in (bd.a, bd.b))
            percent = compute_bd_rate(a, b, max_group_count=2).percent  # Only the estimate is used.
            if abs(percent - bd.percent) >= (
                _MIN_OPPOSITE_DIFFERENCE_PERCENT if percent > 0 else _MIN_DIFFERENCE_PERCENT
            ):
                disagreements.append(Disagreement(column_name, bd.a, bd.b, percent))
        if not savings and other.ranking:
            best_quality, other_best_quality = other.quality[[ranking[0], other.ranking[0]]]
            if other_best_quality > best_quality and not np.isclose(other_best_quality, best_quality):
                disagreements.append(Disagreement(column_name, names[ranking[0]], names[other.ranking[0]], np.nan))
    return disagreements
