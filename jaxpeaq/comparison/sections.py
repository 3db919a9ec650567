"""The tables of a comparison, formatted as text for both the terminal and the HTML page."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxpeaq.comparison.conclusion import SIGNIFICANCE_LEVEL, format_number
from jaxpeaq.comparison.differences import PairedDifference
from jaxpeaq.comparison.families import SAME_RATE_FAMILY
from jaxpeaq.comparison.records import ComparisonReport, Correlation, RatingsSummary, RegressionCheck
from jaxpeaq.io.messages import format_names
from jaxpeaq.io.tables.text import replace_unprintable

_MAX_PRINTED_ROW_COUNT = 20


class ReportSection(NamedTuple):
    title: str
    description: str
    header: list[str]
    alignment: str  # for each column, < for text or > for numbers
    rows: list[list[str]]
    is_printed: bool = True  # Whether the terminal shows it, as well as the page.
    kind: Literal["summary", "offenders", "worst", "matrix"] = "summary"  # Offenders are never truncated.


def build_sections(comparison: ComparisonReport, format_column: Callable[[str], str] = str) -> list[ReportSection]:
    """Formats the tables of a comparison.

    Args:
        comparison: the result of `build_comparison`.
        format_column: returns the label of a score column.

    Returns:
        The non-empty tables, without their empty columns, in display order.
    """
    comparison = comparison._replace(column=format_column(comparison.column))
    sections = [
        *_build_curve_sections(comparison),
        *_build_condition_sections(comparison),
        *(_build_rating_sections(comparison.ratings, format_column) if comparison.ratings else ()),
        _build_item_section(comparison),
        *_build_diagnostic_sections(comparison),
    ]
    if check := comparison.regression:
        sections = [
            *_build_regression_sections(check, format_column),
            *(x._replace(is_printed=False) for x in sections),
        ]
    return [_drop_empty_columns(section) for section in sections if section.rows]


def format_comparison(comparison: ComparisonReport) -> str:
    """Formats a comparison for the terminal.

    Args:
        comparison: the result of `build_comparison`.

    Returns:
        The conclusion, the scope, up to 20 rows of each printed table, every regression, and the notes.
    """
    check = comparison.regression
    parts = [comparison.verdict, "" if check else format_scope(comparison)]
    for section in (section for section in build_sections(comparison) if section.is_printed):
        rows = [section.header, *section.rows[: None if section.kind == "offenders" else _MAX_PRINTED_ROW_COUNT]]
        format_specs = [
            f"{alignment}{max(map(len, cells))}" for alignment, *cells in zip(section.alignment, *rows, strict=True)
        ]
        lines = ["  ".join(map(format, row, format_specs)).rstrip() for row in rows]
        omitted_count = len(section.rows) + 1 - len(rows)
        if omitted_count > 0:
            lines.append(f"and {omitted_count:,} more, in --output or --report")
        parts.append("\n".join([section.title, *lines]))
    notes = "\n".join(f"note: {replace_unprintable(note)}" for note in (check or comparison).notes)
    return "\n\n".join(filter(None, [*parts, notes]))


def format_scope(comparison: ComparisonReport) -> str:
    """Describes the input of a comparison.

    Args:
        comparison: the result of `build_comparison`.

    Returns:
        A line with the table's name, the item and condition counts, the score column and any failures.
    """
    return (
        f"{comparison.table}: {comparison.items:,} item(s) under {len(comparison.conditions):,} condition(s), "
        f"by {comparison.column}, where {'lower' if comparison.lower_is_better else 'higher'} is better."
    ) + f" {comparison.failed:,} of {comparison.rows:,} rows have no score." * bool(comparison.failed)


def _drop_empty_columns(section: ReportSection) -> ReportSection:
    column_indices = [index for index, cells in enumerate(zip(*section.rows, strict=True)) if set(cells) - {"", "-"}]
    header, alignment, *rows = (
        [row[index] for index in column_indices] for row in (section.header, section.alignment, *section.rows)
    )
    return section._replace(header=header, alignment="".join(alignment), rows=rows)


def _format_value(value: float, format_spec: str) -> str:
    return "-" if np.isnan(value) else format(value, format_spec)


def _format_interval(low: float, high: float, format_spec: str) -> str:
    bounds = ("?" if np.isnan(bound) else format(bound, format_spec) for bound in (low, high))
    return "-" if np.isnan([low, high]).all() else " to ".join(bounds)


def _get_number_format(means: Sequence[float]) -> str:
    """Returns a fixed-point format spec that gives the largest of `means` four significant digits."""
    max_abs_mean = np.nanmax(np.abs([0, *means])) or 1
    return f"z.{np.clip(3 - np.floor(np.log10(max_abs_mean)), 0, 12):.0f}f"


def _get_score_format(comparison: ComparisonReport) -> str:
    return _get_number_format([condition.mean for condition in comparison.conditions])


def _format_p_value(value: float) -> str:
    return "-" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def _build_regression_sections(check: RegressionCheck, format_column: Callable[[str], str]) -> Iterator[ReportSection]:
    format_specs = {
        column: _get_number_format([change.before for change in check.changes if change.column == column])
        for column in {None, *(change.column for change in check.changes)}
    }
    has_several_tables = len({x.table for x in check.changes} | {x.table for x in check.offenders}) > 1
    problems = {"mean": "mean is worse", "item": "item is worse", "missing": "missing", "failed": "failed"}
    yield ReportSection(
        "Regressions",
        f"Everything that fails the check against the baseline, {check.baseline}.",
        ["table", "condition", "item", "problem", "score", "before", "after", "change", "limit", "error"],
        "<<<<<>>>><",
        [
            [
                *(x.table * has_several_tables, x.condition, x.item or ""),
                *(problems[x.kind], format_column(x.column or "")),
                *(_format_value(value, format_spec) for value in (x.before, x.after)),
                *(_format_value(x.after - x.before, f"+{format_spec}"), _format_value(x.limit, ".4g"), x.error),
            ]
            for x in check.offenders
            for format_spec in [format_specs[x.column]]
        ],
        kind="offenders",
    )
    yield ReportSection(
        "Changes from the baseline",
        "Each condition's mean, over the items that both tables have.",
        ["table", "condition", "score", "before", "after", "change", "95% interval", "items", "note"],
        "<<<>>>>><",
        [
            [
                *(x.table * has_several_tables, x.condition, format_column(x.column)),
                *(format(x.before, format_spec), format(x.after, format_spec), format(x.change, f"+{format_spec}")),
                *(_format_interval(x.low, x.high, f"+{format_spec}"), f"{x.items:,}", "saturated" * x.saturated),
            ]
            for x in check.changes
            for format_spec in [format_specs[x.column]]
        ],
    )


def _build_item_section(comparison: ComparisonReport) -> ReportSection:
    (conditions, items, scores), format_spec = comparison.by_item, _get_score_format(comparison)
    return ReportSection(
        "Scores by item",
        f"The {comparison.column} of each item under each condition, with the worst item first."
        + f" These are the worst {len(items):,} of {comparison.items:,} items." * (len(items) < comparison.items)
        + f" These are the first {len(conditions)} conditions." * (len(conditions) < len(comparison.conditions)),
        ["item", *conditions],
        "<" + ">" * len(conditions),
        [[item, *(_format_value(x, format_spec) for x in row)] for item, row in zip(items, scores, strict=True)],
        is_printed=False,
        kind="matrix",
    )


def _build_curve_sections(comparison: ComparisonReport) -> Iterator[ReportSection]:
    nominal_codecs = [curve.codec for curve in comparison.curves if not curve.measured]
    bitrate_note = "Rates are those that were measured"
    if len(nominal_codecs) == len(comparison.curves):
        bitrate_note = "Rates are those that were asked for"
    elif nominal_codecs:
        bitrate_note += f", except for {format_names(nominal_codecs)}"
    yield ReportSection(
        "Bits for the same score (BD-rate)",
        "How many more bits the codec needs than the one that it is set against, on average over the scores that both "
        f"reach: -20% is a fifth fewer. {bitrate_note}.",
        ["codec", "against", "bits", "95% interval", "p-value", "items", f"over {comparison.column}", "note"],
        "<<>>>>><",
        [
            [
                *(bd.b, bd.a, _format_value(bd.percent, "+z.1f") + "%" * bool(bd.overlap)),
                *(_format_interval(bd.low, bd.high, "+z.1f"), _format_p_value(bd.p), f"{bd.items:,}"),
                *(_format_interval(*bd.overlap or (np.nan, np.nan), _get_score_format(comparison)), bd.note),
            ]
            for bd in comparison.bd_rate
        ],
    )
    yield ReportSection(
        f"Rate at which {comparison.column} reaches {format_number(comparison.target or 0)}",
        "Read from each curve, and never from beyond its ends.",
        ["codec", "kbit/s", "95% interval", "items", "note"],
        "<>>><",
        [
            [r.codec, _format_value(r.kbps, ".1f"), _format_interval(r.low, r.high, ".1f"), f"{r.items:,}", r.note]
            for r in comparison.rate_at_target
        ],
    )


def _build_condition_sections(comparison: ComparisonReport) -> Iterator[ReportSection]:
    by_name = {condition.name: condition for condition in comparison.conditions}
    format_spec = _get_score_format(comparison)

    is_ranked = any(condition.rank for condition in comparison.conditions)

    def name_better_condition(d: PairedDifference) -> str:
        a, b = by_name[d.a], by_name[d.b]
        if (a.saturated and b.saturated) or not (a.rank or b.rank):
            return "cannot rank"
        if not d.p < SIGNIFICANCE_LEVEL:
            return "unclear"
        return d.b if (d.difference < 0) == comparison.lower_is_better else d.a

    def format_measured_rates(d: PairedDifference) -> str:
        rates = by_name[d.b].actual_kbps, by_name[d.a].actual_kbps
        return "-" if np.isnan(rates).all() else " vs ".join(_format_value(kbps, ".1f") for kbps in rates)

    def build_difference_section(
        title: str, differences: Sequence[PairedDifference], *, is_printed: bool
    ) -> ReportSection:
        rows = [
            [
                d.b,
                d.a,
                name_better_condition(d),
                format_measured_rates(d),
                _format_value(d.difference, f"+{format_spec}"),
                _format_interval(d.low, d.high, f"+{format_spec}"),
                _format_p_value(d.p),
                f"{d.b_higher:,} / {d.items - d.a_higher - d.b_higher:,} / {d.a_higher:,}",
            ]
            for d in differences
        ]
        description = (
            f"The condition's {comparison.column} minus the other's, item by item. The p-value is corrected for the "
            "comparisons in this table by Holm's method, and the better one is named if it is under "
            f"{SIGNIFICANCE_LEVEL}. The intervals are not corrected, so one can leave out 0 while the result is "
            "unclear."
        )
        header = ["condition", "against", "better", "measured kbit/s", "difference", "95% interval", "p-value"]
        return ReportSection(title, description, [*header, "items higher / same / lower"], "<<<>>>>>", rows, is_printed)

    def get_ranks(difference: PairedDifference) -> list[float]:
        return sorted(by_name[name].rank or np.inf for name in (difference.a, difference.b))

    equal_bitrate_differences = [d for d in comparison.differences if d.family == SAME_RATE_FAMILY]
    other_differences = [d for d in comparison.differences if d.family != SAME_RATE_FAMILY]
    yield build_difference_section(
        "Differences at the same rate",
        sorted(equal_bitrate_differences, key=lambda d: by_name[d.a].kbps),
        is_printed=True,
    )
    yield ReportSection(
        "Conditions",
        f"{'The best first. ' * is_ranked}These intervals hold the spread between items, so two can overlap although "
        "one condition wins on every item. The paired differences decide.",
        ["condition", f"mean {comparison.column}", "95% interval", "items", "failed"],
        "<>>>>",
        [
            [
                c.name,
                _format_value(c.mean, format_spec),
                _format_interval(c.low, c.high, format_spec),
                f"{c.items:,}",
                f"{c.failed:,}" * bool(c.failed),
            ]
            for c in sorted(comparison.conditions, key=lambda condition: condition.rank or np.inf)
        ],
    )
    yield build_difference_section(
        "Other differences" if equal_bitrate_differences else "Differences",
        sorted(other_differences, key=get_ranks),
        is_printed=is_ranked and not equal_bitrate_differences,
    )


def _build_rating_sections(summary: RatingsSummary, format_column: Callable[[str], str]) -> Iterator[ReportSection]:
    def format_correlation(r: Correlation) -> str:
        return (
            "-"
            if np.isnan(r.value)
            else f"{r.value:z.2f}" + f" ({r.low:z.2f} to {r.high:z.2f})" * bool(np.isfinite(r.low))
        )

    yield ReportSection(
        "Agreement with the listeners",
        "Correlations with each stimulus's mean rating, with 95% intervals that allow for other items and other "
        "listeners. Within items, only the differences between conditions on the same item count. The hidden reference "
        "and the anchors are left out.",
        ["column", "Pearson, within items", "Pearson, across items", "Spearman, across items", "stimuli"],
        "<>>>>",
        [
            [
                format_column(replace_unprintable(a.column)),
                *map(format_correlation, (a.within_items, a.pearson, a.spearman)),
                f"{a.stimuli:,}",
            ]
            for a in sorted(summary.agreement, key=lambda a: -np.nan_to_num(abs(a.within_items.value)))
        ],
    )
    rejection_status = "left out" if summary.rejected_left_out else "kept, since --screen was not given"
    unscreenable_reason = "" if summary.screenable else "there is no hidden reference or anchor to screen by"
    yield ReportSection(
        f"Screening rejects {len(summary.rejected)} of {summary.listeners} listeners"
        + f" ({rejection_status})" * bool(summary.rejected),
        "BS.1534 rejects a listener who misses in over 15% of the trials.",
        ["listener", "reason"],
        "<<",
        [[rejection.listener, " and ".join(rejection.reasons)] for rejection in summary.rejected]
        or [["", unscreenable_reason or "nobody missed often enough"]],
    )


def _format_timestamp(seconds: float) -> str:
    return "-" if np.isnan(seconds) else "{:.0f}:{:04.1f}".format(*divmod(round(seconds, 1), 60))


def _build_diagnostic_sections(comparison: ComparisonReport) -> Iterator[ReportSection]:
    has_timestamps = any(np.isfinite(pair.worst_at) for pair in comparison.worst)
    format_spec = _get_score_format(comparison)
    yield ReportSection(
        "Worst moments" if has_timestamps else "Worst pairs",
        "The item on which each condition does worst"
        + ", and where to listen, in minutes and seconds of the reference" * has_timestamps
        + ". The score is that of the whole pair.",
        ["item", "condition", "at", comparison.column, "warnings"],
        "<<>><",
        [
            [
                pair.item,
                pair.condition,
                _format_timestamp(pair.worst_at),
                format(pair.score, format_spec),
                pair.warnings,
            ]
            for pair in comparison.worst
        ],
        is_printed=False,
        kind="worst",
    )
    yield ReportSection(
        "Warnings",
        "What the scoring noticed about the pairs.",
        ["warning", "rows", "meaning", "conditions"],
        "<><<",
        [[w.code, f"{w.rows:,}", w.meaning, format_names(w.conditions, 4)] for w in comparison.warnings],
    )
    yield ReportSection(
        "Rows without a score",
        f"{comparison.failed:,} in all, which are left out of every figure.",
        ["item", "condition", "error"],
        "<<<",
        [list(failure) for failure in comparison.failures],
        is_printed=False,
    )
