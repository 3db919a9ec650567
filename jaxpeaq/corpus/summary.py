"""The text summary of a corpus: pair counts, means and confidence intervals by condition, and warning counts."""

import math
from array import array
from collections import Counter, defaultdict

import numpy as np

from jaxpeaq.errors import FailedResult
from jaxpeaq.grading.model_set import ModelSet
from jaxpeaq.grading.warnings import WARNINGS
from jaxpeaq.io.tables.text import get_item_key, replace_unprintable
from jaxpeaq.report.intervals import compute_group_means, compute_mean_and_interval
from jaxpeaq.report.saturation import (
    SATURATION_ADVICE,
    SATURATION_THRESHOLDS,
    can_rank,
    describe_saturation,
    is_saturated,
)
from jaxpeaq.scoring.records import Result

_TOTAL_ROW_LABEL = "all"


class Summary:
    """An accumulator of results. `str` formats it.

    `failing_grades` lists every grade that is under its threshold in `min_grades`, which is keyed by grade name.
    """

    def __init__(self, model_set: ModelSet, min_grades: dict[str, float] | None = None):
        self._min_grades = min_grades or {}
        self.failing_grades: list[tuple[float, str, str]] = []  # value, grade name, location
        self.grade_names = model_set.main_grade_names
        self._grades: dict[str, array[float]] = defaultdict(lambda: array("f"))  # by condition: [pairs * grades]
        self._pair_items: dict[str, array[int]] = defaultdict(lambda: array("i"))  # by condition: [pairs] item indices
        self._item_indices: dict[str, int] = {}
        self.minima = dict.fromkeys(model_set.grade_names, (math.inf, ""))  # each grade's value and location
        self.failures: Counter[str] = Counter()  # by condition
        self.warnings: Counter[str] = Counter()  # by code

    def add_result(self, cells: dict[str, str], result: Result) -> None:
        """Accumulates one pair.

        Args:
            cells: its row by column name: `reference`, `test`, and optionally `condition` and `item`.
            result: its scores or its failure.
        """
        condition = cells.get("condition", "")
        grades, pair_items = self._grades[condition], self._pair_items[condition]
        if isinstance(result, FailedResult):
            self.failures[condition] += 1
            return
        grades.extend(result.scores[name] for name in self.grade_names)
        item_key = get_item_key(cells.get("item", ""), cells["reference"])
        pair_items.append(self._item_indices.setdefault(item_key, len(self._item_indices)))
        self.warnings.update(result.warnings)
        location = f"{replace_unprintable(cells['test'])}, worst at {result.worst_at} s"
        for name, (minimum, _) in self.minima.items():
            if result.scores[name] < minimum:
                self.minima[name] = result.scores[name], location
            if result.scores[name] < self._min_grades.get(name, -math.inf):
                self.failing_grades.append((result.scores[name], name, location))

    def _get_grades(self, condition: str, grade_index: int) -> np.ndarray:
        return np.reshape(self._grades[condition], (-1, len(self.grade_names)))[:, grade_index]

    def compute_item_means(self, grade_index: int = 0) -> dict[str, list[float]]:
        """Averages within items, which are the independent units: two pairs of one item are correlated.

        Args:
            grade_index: into `grade_names`.

        Returns:
            For each condition, the mean grade of each of its items.
        """
        return {
            condition: compute_group_means(self._get_grades(condition, grade_index), pair_items).tolist()
            for condition, pair_items in self._pair_items.items()
        }

    def _format_table(self, grade_index: int) -> tuple[bool, list[str]]:
        """Returns whether the grade can rank the conditions, and its lines. If not, saturated means are omitted."""
        grade_name, item_means = self.grade_names[grade_index], self.compute_item_means(grade_index)
        threshold = SATURATION_THRESHOLDS[grade_name.split("_")[-1]]
        saturation_flags = [is_saturated(means, threshold) for means in item_means.values() if means]
        is_rankable = can_rank(saturation_flags)
        rows = [
            (condition or "(none)", means, len(self._pair_items[condition]), self.failures[condition])
            for condition, means in item_means.items()
        ]
        all_grades = np.concatenate([[], *(self._get_grades(condition, grade_index) for condition in self._pair_items)])
        all_means = compute_group_means(all_grades, np.concatenate([[], *self._pair_items.values()])).tolist()
        total_row = _TOTAL_ROW_LABEL, all_means, len(all_grades), self.failures.total()
        rows = [*(rows if any(self._pair_items) else []), total_row]
        width, title = max(len("condition"), *(len(label) for label, *_ in rows)), f"{'mean ' + grade_name:>11}"
        lines = [describe_saturation(grade_name, saturation_flags)] * (not is_rankable)
        lines += [f"{'condition':{width}}   pairs  failed  {title}  95% interval"]
        for label, means, scored_count, failed_count in rows:
            mean, half_width = compute_mean_and_interval(means)
            mean_text = f"{mean:.3f}" if means else "-"
            interval = f"{mean - half_width:.3f} to {mean + half_width:.3f}" if len(means) > 1 else "-"
            if not is_rankable and means is not all_means and is_saturated(means, threshold):
                mean_text, interval = "saturated", "-"
            pair_count = scored_count + failed_count
            lines.append(f"{label:{width}}  {pair_count:6}  {failed_count:6}  {mean_text:>{len(title)}}  {interval}")
        minimum, location = self.minima[grade_name]
        return is_rankable, lines + [f"The lowest {grade_name} is {minimum:.3f}: {location}"] * bool(location)

    def __str__(self) -> str:
        tables = sorted(map(self._format_table, range(len(self.grade_names))), key=lambda table: not table[0])
        is_rankable, first_lines = tables[0]
        if not is_rankable:
            first_lines[0] += f" {SATURATION_ADVICE}"
        lines = ["\n\n".join("\n".join(table_lines) for _, table_lines in tables)]
        scored_count = sum(map(len, self._pair_items.values()))
        if len(self._item_indices) < scored_count:
            lines.append(f"Means and intervals are over the {len(self._item_indices)} item(s), and each counts once.")
        for code, pair_count in self.warnings.most_common():
            lines.append(f"{code} ({pair_count} of {scored_count}): {WARNINGS[code]}")
        return "\n".join(lines)
