"""The pipeline of launch.compare, from score tables and optional ratings to a `ComparisonReport`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpeaq.comparison import diagnostics, score_columns
from jaxpeaq.comparison.conclusion import format_conclusion
from jaxpeaq.comparison.curves import BdRate, RateQualityLadder, build_ladder, compute_bd_rate, estimate_rate_at_target
from jaxpeaq.comparison.differences import apply_holm_correction, list_index_pairs
from jaxpeaq.comparison.disagreement import find_disagreements
from jaxpeaq.comparison.families import compare_in_families
from jaxpeaq.comparison.grid import ScoreGrid, build_score_grid
from jaxpeaq.comparison.joining import assign_keys, join_tables
from jaxpeaq.comparison.measures import Measure, load_measure, load_other_measures
from jaxpeaq.comparison.records import ComparisonReport, ConditionSummary, CurvePoint, RateQualityCurve, RegressionCheck
from jaxpeaq.comparison.regression import check_regression, format_regression_verdict
from jaxpeaq.comparison.score_columns import ScoreColumn
from jaxpeaq.comparison.score_table import ScoreTable, read_score_table
from jaxpeaq.corpus.thresholds import MAX_ODG
from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names
from jaxpeaq.io.ratings.rating_options import DEFAULT_RATING_OPTIONS, RatingOptions
from jaxpeaq.io.ratings.reading import Rating
from jaxpeaq.io.tables.text import normalize_name, replace_unprintable
from jaxpeaq.report.intervals import MAX_JACKKNIFE_GROUP_COUNT, compute_mean_and_interval
from jaxpeaq.report.saturation import SATURATION_ADVICE

MAX_PAIRED_CODEC_COUNT = 10  # With more, each codec is compared with one baseline instead of with every other.
# The replicates are divided among all pairs of codecs, so more pairs get fewer jackknife groups each.
_TOTAL_JACKKNIFE_REPLICATE_COUNT, _MIN_JACKKNIFE_GROUP_COUNT = 900, 10


@dataclass(frozen=True)
class ComparisonOptions:
    """The flags of launch.compare. None means that the value is inferred from the table."""

    column: str | None = None
    lower_is_better: bool | None = None
    target: float | None = None
    baseline: str | None = None
    nominal_rates: bool = False
    screen: bool = False
    config_path: Path | None = None  # This and `rating_options` apply if the table is a webMUSHRA results file.
    rating_options: RatingOptions = DEFAULT_RATING_OPTIONS
    directions: Mapping[str, bool] = field(default_factory=dict)  # from `parse_directions`
    max_regression: float | None = None


class ComparisonInput(NamedTuple):
    """The joined tables, with the measure to compare by."""

    name: str  # the tables' file names
    table: ScoreTable
    measure: Measure
    other_measures: list[Measure]
    directions: Mapping[str, bool]  # including that of --lower_is_better
    regression: RegressionCheck | None
    selection_reason: str  # why `measure` replaced the first one, or empty

    def load_measures(self, column_names: Sequence[str]) -> list[Measure]:
        """Returns the measures named `column_names`, or else all. Raises an `InputError` for an unknown direction."""
        names = column_names or score_columns.find_measures(self.table) or [self.measure.column.name]
        columns = score_columns.resolve_columns(self.table, names, self.directions)
        return [load_measure(self.table, self.measure.grid, column) for column in columns]


def load_input(table_paths: Sequence[Path], options: ComparisonOptions) -> ComparisonInput:
    """Reads and joins score tables, checks them for regressions, and selects a measure that can rank.

    Args:
        table_paths: one or more score tables. For `options.max_regression`, the first is the baseline.
        options: the column and directions to use.

    Returns:
        The input of `build_comparison`.
    """
    _validate_options(options, len(table_paths))
    tables = [read_score_table(path, options.config_path, options.rating_options) for path in table_paths]
    as_runs = options.max_regression is not None
    keyed_tables = assign_keys(tables, as_runs=as_runs) if len(tables) > 1 else []
    table = join_tables(keyed_tables, as_runs=as_runs) if keyed_tables else tables[0]
    score_columns.check_columns_exist(table, list(options.directions))
    column_name, directions = score_columns.select_column_name(table, options.column), dict(options.directions)
    if options.lower_is_better is not None:
        directions[column_name] = options.lower_is_better
    (column,) = score_columns.resolve_columns(table, [column_name], directions)
    regression = None
    if options.max_regression is not None:
        checked_names = [column_name, *([] if options.column else score_columns.find_grade_columns(table))]
        checked_columns = score_columns.resolve_columns(table, checked_names, directions)
        regression = check_regression(keyed_tables, checked_columns, options.max_regression)

    def build_measure(column: ScoreColumn) -> Measure:
        grid = build_score_grid(table, column, nominal_rates=options.nominal_rates)
        return Measure(column, grid, score_columns.get_saturation_threshold(table, column))

    measure, selection_reason = build_measure(column), ""
    other_measures = load_other_measures(table, measure, directions)
    if not (options.column or measure.can_rank) and (
        replacement := _find_replacement(table, other_measures, options.target)
    ):
        selection_reason = f"The comparison is by {replacement.name}, since {measure.saturation_message}"
        measure = build_measure(replacement)
        other_measures = load_other_measures(table, measure, directions)
    name = replace_unprintable(", ".join(path.name for path in table_paths))
    return ComparisonInput(name, table, measure, other_measures, directions, regression, selection_reason)


def _validate_options(options: ComparisonOptions, table_count: int) -> None:
    if options.target is not None and not np.isfinite(options.target):
        raise InputError(f"--target must be a finite grade, got {options.target}")
    if options.max_regression is not None and not 0 <= options.max_regression < np.inf:
        raise InputError(f"--max_regression must be finite and at least 0, got {options.max_regression}")
    if options.max_regression is not None and table_count < 2:
        raise InputError("--max_regression needs two tables: --scores=BASELINE --scores=NEW")


def _find_replacement(table: ScoreTable, measures: list[Measure], target: float | None) -> ScoreColumn | None:
    """Returns the first of `measures` that can rank. With a `target`, it must have a column on the target's scale."""
    for column in (measure.column for measure in measures if measure.can_rank):
        if target is None or column.scale == ("odg" if target <= MAX_ODG else "mushra"):
            return column
        if column.scale == "mushra" and (name := column.name.removesuffix("mushra") + "odg") in table.columns:
            return column._replace(name=name)
    return None


def compare_conditions(
    table_path: Path, options: ComparisonOptions, ratings: list[Rating] | None = None
) -> ComparisonReport:
    """Returns the result of `build_comparison`, with `options` and `ratings`, for the one table at `table_path`."""
    return build_comparison(load_input([table_path], options), options, ratings)


def build_comparison(
    inputs: ComparisonInput, options: ComparisonOptions, ratings: list[Rating] | None = None
) -> ComparisonReport:
    """Compares conditions and codecs.

    Args:
        inputs: from `load_input`.
        options: the target and baseline to use.
        ratings: listeners' ratings of the same stimuli, to correlate each score column with.

    Returns:
        The statistics, curves, diagnostics and conclusion.
    """
    table, measure, grid, column = inputs.table, inputs.measure, inputs.measure.grid, inputs.measure.column
    column_names, notes = score_columns.find_score_columns(table), list(grid.notes)
    if options.column is None and column.default_target is None and len(column_names) > 1:
        notes.append(f"The comparison is by `{column.name}`. --column chooses among {format_names(column_names)}.")

    conditions, indices_by_codec = _summarise_conditions(measure), _group_conditions_by_codec(grid, notes)
    ladders = [_build_ladder(grid, column, codec, indices, notes) for codec, indices in indices_by_codec.items()]
    differences = compare_in_families(grid, options.baseline, next(iter(measure.ranking), 0), notes)
    bd_rates = _compute_bd_rates(ladders, column, options.baseline, notes)
    target = column.default_target if options.target is None else options.target
    if options.target is not None and not ladders:
        notes.append("--target is not used: curves need `codec` and `kbps`, with two rates or more.")
    ratings_summary = None
    if ratings:
        from jaxpeaq.comparison.agreement import compare_with_ratings  # scipy.stats takes 0.5 s to import.

        ratings_summary = compare_with_ratings(
            table, grid, [*dict.fromkeys([column.name, *column_names])], ratings, screen=options.screen
        )
        if ratings_summary.unmatched:
            notes.append(f"{ratings_summary.unmatched:,} rated stimuli have no row in the score table.")
    comparison = ComparisonReport(
        verdict="",
        table=inputs.name,
        column=replace_unprintable(column.name),
        lower_is_better=column.lower_is_better,
        rows=len(table.line_numbers),
        failed=sum(condition.failed for condition in conditions),
        items=len(grid.items.names),
        conditions=conditions,
        differences=differences,
        curves=[_build_curve(grid, column, ladder, indices_by_codec[ladder.codec]) for ladder in ladders],
        bd_rate=bd_rates,
        target=target if ladders else None,
        rate_at_target=[] if target is None else [estimate_rate_at_target(x, column.sign * target) for x in ladders],
        ratings=ratings_summary,
        worst=diagnostics.describe_worst_pairs(table, grid, diagnostics.find_worst_rows(grid, column)),
        warnings=diagnostics.summarise_warnings(table, grid),
        failures=diagnostics.list_failures(table, grid),
        notes=[*notes, *_list_caveats(conditions, measure)],
        disagreements=find_disagreements(measure, inputs.other_measures, bd_rates, indices_by_codec),
        regression=inputs.regression,
        by_item=diagnostics.list_item_scores(grid, column),
        encoders=diagnostics.list_encoders(table),
    )
    return comparison._replace(verdict=replace_unprintable(_format_verdict(comparison, inputs)))


def _format_verdict(comparison: ComparisonReport, inputs: ComparisonInput) -> str:
    if comparison.regression:
        return format_regression_verdict(comparison.regression)
    if inputs.measure.can_rank:
        return f"{format_conclusion(comparison)} {inputs.selection_reason}".strip()
    alternatives = (f"--column={other.column.name} can." for other in inputs.other_measures if other.can_rank)
    conclusion = format_conclusion(comparison) if inputs.measure.can_identify_best else ""
    return f"{inputs.measure.saturation_message} {next(alternatives, SATURATION_ADVICE)} {conclusion}".strip()


def _estimate_mean(scores: np.ndarray) -> tuple[float, float, float]:
    """Returns the mean of the finite scores, and the bounds of its 95% interval."""
    mean, half_width = compute_mean_and_interval(scores[np.isfinite(scores)])
    return mean, mean - half_width, mean + half_width


def _summarise_conditions(measure: Measure) -> list[ConditionSummary]:
    grid, ranks = measure.grid, {index: rank for rank, index in enumerate(measure.ranking, 1)}
    failure_counts = Counter(grid.conditions.indices[np.isnan(grid.row_scores)].tolist())
    item_counts = np.isfinite(grid.scores).sum(0)
    measured_kbps = np.where(grid.has_measured_kbps & (item_counts > 0), np.nansum(grid.kbps, 0), np.nan)
    measured_kbps /= np.maximum(item_counts, 1)
    labels = zip(grid.conditions.names, grid.codecs, grid.nominal_kbps.tolist(), strict=True)
    return [
        ConditionSummary(
            name,
            codec or None,
            kbps,
            *_estimate_mean(grid.scores[:, index]),
            int(item_counts[index]),
            failure_counts[index],
            ranks.get(index),
            float(measured_kbps[index]),
            bool(measure.saturated_mask[index]),
        )
        for index, (name, codec, kbps) in enumerate(labels)
    ]


def _group_conditions_by_codec(grid: ScoreGrid, notes: list[str]) -> dict[str, list[int]]:
    """Returns each codec's condition indices, or an empty dict unless some codec has at least two."""
    item_counts, indices_by_codec = np.isfinite(grid.scores + grid.kbps).sum(axis=0), defaultdict(list)
    for index, codec in enumerate(grid.codecs):
        # A table with a single codec may omit its name.
        if item_counts[index] and (codec or (codec == "" and not any(grid.codecs))):
            indices_by_codec[codec or "all"].append(index)
    for codec, indices in indices_by_codec.items():
        min_item_count = item_counts[indices].max() / 2
        if sparse_names := [grid.conditions.names[i] for i in indices if item_counts[i] < min_item_count]:
            notes.append(f"The curve of {codec} leaves out {format_names(sparse_names)}, with under half of its items.")
        indices_by_codec[codec] = [index for index in indices if item_counts[index] >= min_item_count]
    return dict(indices_by_codec) if any(len(indices) > 1 for indices in indices_by_codec.values()) else {}


def _build_ladder(
    grid: ScoreGrid, column: ScoreColumn, codec: str, condition_indices: list[int], notes: list[str]
) -> RateQualityLadder:
    ladder = build_ladder(codec, column.sign * grid.scores, grid.kbps, condition_indices)
    has_any_rate = np.isfinite(grid.scores[:, condition_indices] + grid.kbps[:, condition_indices]).any(axis=1)
    if incomplete_count := np.sum(has_any_rate & ~ladder.complete_item_mask):
        notes.append(f"The curve of {codec} leaves out {incomplete_count:,} item(s) that lack one of its rates.")
    return ladder


def _build_curve(
    grid: ScoreGrid, column: ScoreColumn, full_ladder: RateQualityLadder, condition_indices: list[int]
) -> RateQualityCurve:
    ladder = full_ladder.select_items(full_ladder.complete_item_mask)
    points = [
        CurvePoint(grid.conditions.names[index], float(kbps.mean()), *_estimate_mean(column.sign * quality))
        for index, quality, kbps in zip(condition_indices, ladder.quality.T, ladder.kbps.T, strict=True)
        if len(kbps)
    ]
    is_measured = bool(grid.has_measured_kbps[condition_indices].all())
    return RateQualityCurve(ladder.codec, is_measured, len(ladder.quality), sorted(points, key=lambda x: x.kbps))


def _compute_bd_rates(
    ladders: Sequence[RateQualityLadder], column: ScoreColumn, baseline: str | None, notes: list[str]
) -> list[BdRate]:
    baseline_key = baseline and normalize_name(baseline)
    baseline_index = next((i for i, ladder in enumerate(ladders) if normalize_name(ladder.codec) == baseline_key), None)
    if baseline_index is None and len(ladders) > MAX_PAIRED_CODEC_COUNT:
        baseline_index = 0
        notes.append(
            f"With over {MAX_PAIRED_CODEC_COUNT} codecs, each BD-rate is against the first, {ladders[0].codec}. "
            "--baseline chooses another."
        )
    pairs = list_index_pairs(len(ladders), baseline_index)
    replicates_per_pair = _TOTAL_JACKKNIFE_REPLICATE_COUNT // max(len(pairs), 1)
    group_count = int(np.clip(replicates_per_pair, _MIN_JACKKNIFE_GROUP_COUNT, MAX_JACKKNIFE_GROUP_COUNT))
    bd_rates = [compute_bd_rate(ladders[a], ladders[b], group_count) for a, b in pairs]
    if column.lower_is_better:
        bd_rates = [bd._replace(overlap=bd.overlap and (-bd.overlap[1], -bd.overlap[0])) for bd in bd_rates]
    p_values = apply_holm_correction(np.array([bd.p for bd in bd_rates])).tolist()
    return [bd._replace(p=p) for bd, p in zip(bd_rates, p_values, strict=True)]


def _list_caveats(conditions: list[ConditionSummary], measure: Measure) -> list[str]:
    grid, notes = measure.grid, []
    if np.isnan(grid.scores[np.isfinite(grid.scores).any(axis=1)][:, [c.items > 0 for c in conditions]]).any():
        notes.append(
            "Not every condition has every item, so go by the paired differences and not by the means. "
            "An item that failed counts for neither side."
        )
    if saturated_names := [c.name for c in conditions if c.saturated]:
        notes.append(
            f"The {score_columns.format_column_label(measure.column.name)} of {format_names(saturated_names)} is at "
            "the bottom of the scale, where it hides differences."
        )
    return notes
