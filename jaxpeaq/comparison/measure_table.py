"""The table of conditions by measures for a paper, as LaTeX, Markdown or CSV."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxpeaq.comparison.conclusion import SIGNIFICANCE_LEVEL
from jaxpeaq.comparison.families import compare_all_pairs
from jaxpeaq.comparison.measures import Measure
from jaxpeaq.comparison.score_columns import format_column_label
from jaxpeaq.io.tables.table import encode_csv_row
from jaxpeaq.report.intervals import compute_mean_and_interval
from jaxpeaq.report.latex import escape_latex
from jaxpeaq.report.markdown import escape_markdown, format_markdown_table

TABLE_FORMAT, _VERSION = "jax-audio-quality table of measures", 1
_BEST, _TIED, _SATURATED = "best", "tied", "saturated"


class MeasureCell(NamedTuple):
    mean: float
    half_width: float  # of the 95% interval
    item_count: int
    mark: str  # best, tied, saturated or empty


def compute_cells(measure: Measure) -> list[MeasureCell]:
    """Summarises one measure.

    Args:
        measure: the scores.

    Returns:
        One cell for each condition. A ranked condition is tied unless a paired t-test, corrected for all pairs of
        conditions, distinguishes it from the best.
    """
    grid, ranking = measure.grid, measure.ranking
    marks = [_SATURATED if is_saturated and not measure.can_rank else "" for is_saturated in measure.saturated_mask]
    if len(ranking) > 1:
        best_name = grid.conditions.names[ranking[0]]
        significant_pairs = [(d.a, d.b) for d in compare_all_pairs(grid, ranking[0], []) if d.p < SIGNIFICANCE_LEVEL]
        worse_names = {name for pair in significant_pairs if best_name in pair for name in pair}
        for index in ranking:
            if np.isclose(measure.quality[index], measure.quality[ranking[0]], rtol=1e-12, atol=0):
                marks[index] = _BEST
            elif grid.conditions.names[index] not in worse_names and not marks[index]:
                marks[index] = _TIED
    finite_scores = (scores[np.isfinite(scores)] for scores in grid.scores.T)
    return [
        MeasureCell(*compute_mean_and_interval(x), len(x), mark) for x, mark in zip(finite_scores, marks, strict=True)
    ]


def encode_measure_table(measures: Sequence[Measure], suffix: str, title: str | None) -> bytes:
    """Formats the table, with the conditions in the score table's order.

    Args:
        measures: the columns, not empty.
        suffix: .tex, .md or .csv.
        title: the start of the caption, which CSV does not have.

    Returns:
        The file's content.
    """
    names, columns = measures[0].grid.conditions.names, list(map(compute_cells, measures))
    if suffix == ".csv":
        return _encode_csv(measures, names, columns)
    syntax = _LATEX_SYNTAX if suffix == ".tex" else _MARKDOWN_SYNTAX
    item_counts = {cell.item_count for cells in columns for cell in cells if cell.item_count}
    header = [
        f"{syntax.escape(format_column_label(x.column.name))} {syntax.arrows[x.column.lower_is_better]}"
        for x in measures
    ]
    text_columns = [_format_cells(cells, syntax, with_item_count=len(item_counts) > 1) for cells in columns]
    rows = [[syntax.escape(name), *cells] for name, *cells in zip(names, *text_columns, strict=True)]
    caption = syntax.escape(_format_caption(measures, item_counts, syntax.tied_style, title))
    return syntax.format_table(["System", *header], rows, caption).encode(errors="replace")


class _TableSyntax(NamedTuple):
    escape: Callable[[str], str]
    format_table: Callable[[list[str], list[list[str]], str], str]  # of the header, the rows and the caption
    arrows: tuple[str, str]  # up, down
    interval_template: str
    mean_templates: dict[str, str]  # by mark
    tied_style: str


def _format_latex(header: list[str], rows: list[list[str]], caption: str) -> str:
    header_line, *row_lines = (" & ".join(cells) + r" \\" for cells in (header, *rows))
    lines = [
        *(f"% {TABLE_FORMAT} {_VERSION}", r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"),
        *(rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", header_line, r"\hline", *row_lines),
        *(r"\hline", r"\end{tabular}", r"\end{table}"),
    ]
    return "\n".join(lines) + "\n"


def _format_markdown(header: list[str], rows: list[list[str]], caption: str) -> str:
    return f"<!-- {TABLE_FORMAT} {_VERSION} -->\n\n{format_markdown_table(header, rows)}\n\n{caption}\n"


_LATEX_SYNTAX = _TableSyntax(
    escape_latex,
    _format_latex,
    (r"$\uparrow$", r"$\downarrow$"),
    r" $\pm$ {}",
    {"": "${}$", _BEST: r"$\mathbf{{{}}}$", _TIED: r"$\underline{{{}}}$"},
    "underlined",
)
_MARKDOWN_SYNTAX = _TableSyntax(
    escape_markdown, _format_markdown, ("↑", "↓"), " ± {}", {"": "{}", _BEST: "**{}**", _TIED: "*{}*"}, "in italics"
)


def _format_cells(cells: list[MeasureCell], syntax: _TableSyntax, *, with_item_count: bool) -> list[str]:
    """The largest mean gets three significant digits, and a mean of 100 one decimal."""
    max_abs_mean = max((abs(cell.mean) for cell in cells if cell.item_count), default=0) or 1
    format_spec = f"z.{np.clip(2 - np.floor(np.log10(max_abs_mean)), 1, 12):.0f}f"

    def format_cell(cell: MeasureCell) -> str:
        text = syntax.mean_templates.get(cell.mark, syntax.mean_templates[""]).format(format(cell.mean, format_spec))
        if cell.item_count > 1:
            text += syntax.interval_template.format(format(cell.half_width, format_spec))
        return text + f" ({cell.item_count})" * with_item_count

    return [format_cell(cell) if cell.item_count else "n/a" for cell in cells]


def _format_caption(measures: Sequence[Measure], item_counts: set[int], tied_style: str, title: str | None) -> str:
    scope = f"{min(item_counts, default=0):,} item(s)" if len(item_counts) < 2 else "the number of items in parentheses"
    sentences = [
        *([title if title.endswith((".", "?", "!")) else f"{title}."] if title else []),
        f"Means with 95% confidence intervals, over {scope}.",
        f"The best is in bold{', after adjusting for missing items' * (len(item_counts) > 1)}.",
        f"Those {tied_style} do not differ significantly from it (paired t-tests, Holm's correction for all pairs, "
        f"level {SIGNIFICANCE_LEVEL}).",
        *(
            f"{format_column_label(measure.column.name)} is saturated for most systems, and cannot rank those."
            for measure in measures
            if not measure.can_rank
        ),
    ]
    return " ".join(sentences)


def _encode_csv(measures: Sequence[Measure], names: list[str], columns: list[list[MeasureCell]]) -> bytes:
    fields = "mean", "low", "high", "items", "mark"
    rows = [["condition", *(f"{measure.column.name}_{field}" for measure in measures for field in fields)]]
    for name, *cells in zip(names, *columns, strict=True):
        rows.append(row := [name])
        for cell in cells:
            values = cell.mean, cell.mean - cell.half_width, cell.mean + cell.half_width
            row += [*("" if np.isnan(value) else f"{value:.6g}" for value in values), str(cell.item_count), cell.mark]
    return b"".join(map(encode_csv_row, rows))
