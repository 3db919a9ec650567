"""One score column on the grid of items and conditions, and the choice of a column that can rank."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxpeaq.comparison.differences import compute_adjusted_means
from jaxpeaq.comparison.grid import ScoreGrid, replace_scores
from jaxpeaq.comparison.score_columns import ScoreColumn, find_measures, get_saturation_threshold, infer_direction
from jaxpeaq.comparison.score_table import ScoreTable
from jaxpeaq.errors import InputError
from jaxpeaq.report.saturation import can_rank, describe_saturation, is_saturated

_MAX_OTHER_MEASURE_COUNT = 5
_MIN_HEADROOM_GRADES = 0.5  # between the saturation threshold and the best mean


@dataclass(frozen=True)
class Measure:
    column: ScoreColumn
    grid: ScoreGrid
    saturation_threshold: float

    @cached_property
    def saturated_mask(self) -> np.ndarray:
        """bool [conditions]"""
        return np.array([is_saturated(scores, self.saturation_threshold) for scores in self.grid.scores.T])

    @cached_property
    def quality(self) -> np.ndarray:
        """[conditions]: the adjusted mean, negated if lower is better. NaN for the reference, or with no score."""
        return np.where(self.grid.is_reference, np.nan, self.column.sign * compute_adjusted_means(self.grid.scores))

    @property
    def _saturation_flags(self) -> list[bool]:
        return self.saturated_mask[np.isfinite(self.quality)].tolist()

    @property
    def can_rank(self) -> bool:
        return can_rank(self._saturation_flags)

    @property
    def saturation_message(self) -> str:
        """The reason why it cannot rank, or an empty string."""
        return "" if self.can_rank else describe_saturation(self.column.name, self._saturation_flags)

    @property
    def can_identify_best(self) -> bool:
        """Whether it can rank, or else the best condition is well above the saturated ones, as on a wide ladder."""
        min_quality = self.saturation_threshold + _MIN_HEADROOM_GRADES * self.column.units_per_grade
        return self.can_rank or bool(np.any(self.quality > min_quality))

    @property
    def ranking(self) -> list[int]:
        """The indices of the ranked conditions, best first."""
        ranked_count = np.isfinite(self.quality).sum() * self.can_identify_best
        return np.argsort(-self.quality, kind="stable")[:ranked_count].tolist()


def load_measure(table: ScoreTable, grid: ScoreGrid, column: ScoreColumn) -> Measure:
    """Parses a column.

    Args:
        table: the score table.
        grid: its items and conditions, with the scores of any column.
        column: the column to parse.

    Returns:
        The measure.
    """
    return Measure(
        column, replace_scores(grid, table.parse_numbers(column.name)), get_saturation_threshold(table, column)
    )


def load_other_measures(table: ScoreTable, measure: Measure, directions: Mapping[str, bool]) -> list[Measure]:
    """Parses the columns that can replace or contradict a measure.

    Args:
        table: the score table.
        measure: the column that is compared.
        directions: from `parse_directions`.

    Returns:
        Up to five other measures with a known direction and scores that vary, in the order of `find_measures`.
    """
    same_model_name = measure.column.name.removesuffix("odg") + "mushra"
    excluded_names = measure.column.name, same_model_name
    columns = [
        ScoreColumn(name, is_lower)
        for name in find_measures(table)
        if name not in excluded_names and (is_lower := infer_direction(name, directions)) is not None
    ]
    measures = []
    for column in columns[:_MAX_OTHER_MEASURE_COUNT]:
        with suppress(InputError):  # A malformed cell is an error only in a column that the user asked for.
            measures.append(load_measure(table, measure.grid, column))
    return [x for x in measures if len(np.unique(x.grid.row_scores[np.isfinite(x.grid.row_scores)])) > 1]
