"""Row-level details of a score table: the worst pairs, scores by item, encoders, warnings and failures."""

from collections import defaultdict

import numpy as np

from jaxpeaq.comparison.grid import ScoreGrid
from jaxpeaq.comparison.records import EncoderVersion, FailedRow, ItemScores, WarningSummary, WorstPair
from jaxpeaq.comparison.score_columns import ScoreColumn
from jaxpeaq.comparison.score_table import ScoreTable
from jaxpeaq.grading.warnings import WARNINGS
from jaxpeaq.io.tables.text import replace_unprintable

NO_SCORE_MESSAGE = "it has no finite score"
_MAX_LISTED_ITEM_COUNT, _MAX_LISTED_CONDITION_COUNT = 200, 30
_MIN_WORST_PAIR_COUNT, _MAX_WORST_PAIR_COUNT = 10, 40
_MAX_FAILURE_COUNT = 100


def _get_item_and_condition(grid: ScoreGrid, row_index: int) -> tuple[str, str]:
    return grid.items.names[grid.items.indices[row_index]], grid.conditions.names[grid.conditions.indices[row_index]]


def find_worst_rows(grid: ScoreGrid, column: ScoreColumn) -> list[int]:
    """Selects the worst pair of each condition before any second one, or the lowest bit rate would fill the list.

    Args:
        grid: the scores by item and condition.
        column: the score to rank by.

    Returns:
        Up to 40 row indices, worst first.
    """
    order = np.argsort(column.sign * grid.row_scores, kind="stable")[: np.isfinite(grid.row_scores).sum()]
    order = order[~grid.is_reference[grid.conditions.indices[order]]]
    cell_keys = grid.items.indices[order] * len(grid.conditions.names) + grid.conditions.indices[order]
    order = order[np.sort(np.unique(cell_keys, return_index=True)[1])]
    primary_ranks = np.sort(np.unique(grid.conditions.indices[order], return_index=True)[1])[:_MAX_WORST_PAIR_COUNT]
    extra_count = max(_MIN_WORST_PAIR_COUNT - len(primary_ranks), 0)
    extra_ranks = np.setdiff1d(np.arange(min(len(order), _MIN_WORST_PAIR_COUNT)), primary_ranks)[:extra_count]
    return order[np.union1d(primary_ranks, extra_ranks)].tolist()


def describe_worst_pairs(table: ScoreTable, grid: ScoreGrid, row_indices: list[int]) -> list[WorstPair]:
    """Reads the worst pairs.

    Args:
        table: the score table.
        grid: its scores by item and condition.
        row_indices: from `find_worst_rows`.

    Returns:
        One record for each of `row_indices`.
    """
    times, codes = table.parse_numbers("worst_at"), table.get_cells("warnings")
    return [
        WorstPair(
            *_get_item_and_condition(grid, index),
            float(grid.row_scores[index]),
            float(times[index]),
            replace_unprintable(codes[index]),
        )
        for index in row_indices
    ]


def list_item_scores(grid: ScoreGrid, column: ScoreColumn) -> ItemScores:
    """Selects the scores for the table by item.

    Args:
        grid: the scores by item and condition.
        column: their direction.

    Returns:
        The 200 items with the worst mean, worst first, under the first 30 conditions.
    """
    scores = grid.scores[:, :_MAX_LISTED_CONDITION_COUNT]
    score_counts = np.isfinite(scores).sum(axis=1)
    quality = np.where(score_counts, column.sign * np.nansum(scores, axis=1) / np.maximum(score_counts, 1), np.inf)
    order = np.argsort(quality, kind="stable")[:_MAX_LISTED_ITEM_COUNT]
    item_names = [grid.items.names[index] for index in order]
    return ItemScores(grid.conditions.names[:_MAX_LISTED_CONDITION_COUNT], item_names, scores[order].tolist())


def list_encoders(table: ScoreTable) -> list[EncoderVersion]:
    """Returns the distinct values of `codec` and `encoder` in `table`, which launch.encode writes."""
    pairs = dict.fromkeys(zip(table.get_cells("codec"), table.get_cells("encoder"), strict=True))
    return [EncoderVersion(*map(replace_unprintable, pair)) for pair in pairs if pair[1]]


def summarise_warnings(table: ScoreTable, grid: ScoreGrid) -> list[WarningSummary]:
    """Counts the rows with each warning code. A cell with no known code, from another tool, is one warning.

    Args:
        table: the score table.
        grid: its scores by item and condition.

    Returns:
        One summary for each code, in descending order of frequency.
    """
    conditions_by_code = defaultdict(list)
    for cell, condition_index in zip(table.get_cells("warnings"), grid.conditions.indices.tolist(), strict=True):
        codes = cell.split()
        for code in codes if any(code in WARNINGS for code in codes) else [cell] * bool(codes):
            conditions_by_code[code].append(grid.conditions.names[condition_index])
    summaries = [
        WarningSummary(replace_unprintable(code), WARNINGS.get(code, ""), len(conditions), [*dict.fromkeys(conditions)])
        for code, conditions in conditions_by_code.items()
    ]
    return sorted(summaries, key=lambda summary: -summary.rows)


def list_failures(table: ScoreTable, grid: ScoreGrid) -> list[FailedRow]:
    """Lists the rows that have no finite score.

    Args:
        table: the score table.
        grid: its scores by item and condition.

    Returns:
        Up to 100 rows, in table order.
    """
    errors = table.get_cells("error")
    return [
        FailedRow(*_get_item_and_condition(grid, index), replace_unprintable(errors[index]) or NO_SCORE_MESSAGE)
        for index in np.flatnonzero(np.isnan(grid.row_scores))[:_MAX_FAILURE_COUNT]
    ]
