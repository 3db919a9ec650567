"""The regression gate: the changes of each later table against a baseline table."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxpeaq.comparison.conclusion import format_number
from jaxpeaq.comparison.diagnostics import NO_SCORE_MESSAGE
from jaxpeaq.comparison.joining import KeyedTable, RowKey
from jaxpeaq.comparison.records import ConditionChange, Regression, RegressionCheck
from jaxpeaq.comparison.score_columns import ScoreColumn, check_columns_exist, get_saturation_threshold
from jaxpeaq.errors import InputError
from jaxpeaq.io.tables.text import replace_unprintable
from jaxpeaq.report.intervals import compute_mean_and_interval
from jaxpeaq.report.saturation import SATURATION_ADVICE, is_saturated

ITEM_LIMIT_FACTOR = 3
_RELATIVE_TOLERANCE = 1e-9  # of the baseline's score, so that a fall of exactly the limit passes despite rounding


def check_regression(
    tables: Sequence[KeyedTable], columns: Sequence[ScoreColumn], max_regression: float
) -> RegressionCheck:
    """Compares each later table with the first.

    Args:
        tables: from `assign_keys`.
        columns: the scores to check.
        max_regression: the largest allowed fall of a condition's mean, in units of the first column. An item may fall
            by three times that. Between `odg` and `mushra`, a grade is 25 points.

    Returns:
        Each condition's change, and every offender.
    """
    baseline, *candidates = tables
    for keyed in tables:
        check_columns_exist(keyed.table, [column.name for column in columns])
    baseline_scores = {column: baseline.average_by_key(column.name) for column in columns}
    if not all(baseline_scores.values()):
        raise InputError(f"{baseline.table.path}: the baseline has no scores")
    changes, offenders = [], []
    for candidate in candidates:
        names = _get_names(candidate) | _get_names(baseline)
        offenders += _list_unscored(candidate, columns, baseline_scores[columns[0]], names)
        for column in columns:
            limit = max_regression * column.units_per_grade / columns[0].units_per_grade
            threshold = get_saturation_threshold(baseline.table, column)
            column_changes, column_offenders = _compare_column(
                candidate, column, baseline_scores[column], names, limit, threshold
            )
            changes += column_changes
            offenders += column_offenders
    notes = [note for keyed in tables for note in keyed.table.notes]
    baseline_name = replace_unprintable(baseline.table.path.name)
    return RegressionCheck(baseline_name, max_regression, not offenders, changes, offenders, notes)


def _get_names(keyed: KeyedTable) -> dict[RowKey, tuple[str, str]]:
    labels = zip(keyed.table.columns["item"], keyed.table.columns["condition"], strict=True)
    return dict(zip(keyed.keys, labels, strict=True))


def _list_unscored(
    candidate: KeyedTable,
    columns: Sequence[ScoreColumn],
    baseline_scores: dict[RowKey, float],
    names: dict[RowKey, tuple[str, str]],
) -> list[Regression]:
    """Returns the rows of `candidate` that have failed, and the scored keys of the baseline that it lacks."""
    keys, errors = set(candidate.keys), candidate.table.get_cells("error")
    is_failed = np.isnan([candidate.table.parse_numbers(column.name) for column in columns]).any(axis=0)
    failures = {
        candidate.keys[index]: replace_unprintable(errors[index]) or NO_SCORE_MESSAGE
        for index in np.flatnonzero(is_failed).tolist()
    }
    return [
        *(Regression(candidate.label, "failed", *names[key], error=error) for key, error in failures.items()),
        *(Regression(candidate.label, "missing", *names[key]) for key in baseline_scores if key not in keys),
    ]


def _compare_column(
    candidate: KeyedTable,
    column: ScoreColumn,
    baseline_scores: dict[RowKey, float],
    names: dict[RowKey, tuple[str, str]],
    limit: float,
    saturation_threshold: float,
) -> tuple[list[ConditionChange], list[Regression]]:
    def exceeds_limit(before: float, after: float, max_fall: float) -> bool:
        return column.sign * (before - after) > max_fall + _RELATIVE_TOLERANCE * abs(before)

    scores, keys_by_condition = candidate.average_by_key(column.name), defaultdict(list)
    for key in filter(scores.__contains__, baseline_scores):
        keys_by_condition[key[1]].append(key)
    changes, mean_offenders, item_offenders = [], [], []
    label, column_name, item_limit = candidate.label, replace_unprintable(column.name), ITEM_LIMIT_FACTOR * limit
    for keys in keys_by_condition.values():
        condition = names[keys[0]][1]
        before, after = np.array([(baseline_scores[key], scores[key]) for key in keys]).T
        means, (change, half_width) = (
            (before.mean().item(), after.mean().item()),
            compute_mean_and_interval(after - before),
        )
        interval, saturated = (change - half_width, change + half_width), is_saturated(before, saturation_threshold)
        changes.append(ConditionChange(label, condition, column_name, *means, change, *interval, len(keys), saturated))
        if exceeds_limit(*means, limit):
            mean_offenders.append(Regression(label, "mean", None, condition, column_name, *means, limit))
        item_offenders += [
            Regression(label, "item", *names[key], column_name, baseline_scores[key], scores[key], item_limit)
            for key in keys
            if exceeds_limit(baseline_scores[key], scores[key], item_limit)
        ]
    return changes, mean_offenders + item_offenders


def format_regression_verdict(check: RegressionCheck) -> str:
    """States the result of the gate.

    Args:
        check: from `check_regression`.

    Returns:
        The result, after a warning if the baseline has conditions that are saturated in every column.
    """
    limit, item_limit = (format_number(check.max_regression * factor) for factor in (1, ITEM_LIMIT_FACTOR))
    if check.passed:
        result = (
            f"No regression against {check.baseline}: no condition's mean {check.changes[0].column} is worse by over "
            f"{limit}, no item is worse by over {item_limit}, and none is missing or has failed."
        )
    else:
        descriptions = {
            "mean": f"mean(s) worse by over {limit}",
            "item": f"item(s) worse by over {item_limit}",
            "missing": "item(s) missing",
            "failed": "item(s) failed",
        }
        offenders = {(x.kind, x.table, x.item, x.condition) for x in check.offenders}  # Each can be in several columns.
        counts = {text: sum(offender[0] == kind for offender in offenders) for kind, text in descriptions.items()}
        result = (
            f"Regression against {check.baseline}: {', '.join(f'{n:,} {text}' for text, n in counts.items() if n)}."
        )
    conditions = {change.condition for change in check.changes}
    if saturated_count := len(conditions - {change.condition for change in check.changes if not change.saturated}):
        warning = (
            f"The baseline is saturated in {saturated_count:,} of {len(conditions):,} condition(s), where the grade "
            f"cannot show a regression. {SATURATION_ADVICE}"
        )
        return f"{warning} {result}" if check.passed else f"{result} {warning}"
    return result
