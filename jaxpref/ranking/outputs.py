"""The text, JSON and plot of a ranking."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxpeaq.io.files import convert_to_json_value, encode_json
from jaxpeaq.io.manifest import check_output, write_output
from jaxpeaq.io.tables.text import replace_unprintable
from jaxpeaq.report.figures import create_figure, escape_mathtext, save_figure
from jaxpref.ranking.estimation import Ranking
from jaxpref.ranking.pipeline import RankingReport

_FORMAT, _VERSION = "jax-audio-quality ranking", 1
_MAX_PRINTED_MATRIX_SIZE, _MAX_PLOTTED_COUNT, _MAX_LABEL_LENGTH = 12, 30, 40


def _get_sampling_units(report: RankingReport) -> str:
    return "listeners and items" if report.listener is None else "items"


def _format_interval(low: float, high: float) -> str:
    return f"{low:+.2f} to {high:+.2f}" if math.isfinite(low) else "unknown"


def _format_table(ranking: Ranking) -> list[str]:
    """Returns the lines of a table of scores and, for up to `_MAX_PRINTED_MATRIX_SIZE` conditions, win rates."""
    column_count = len(ranking.ranking) * (len(ranking.ranking) <= _MAX_PRINTED_MATRIX_SIZE)
    labels = [
        f"{f'{group_number}.' * (len(ranking.groups) > 1)}{rank}"
        for group_number, group in enumerate(ranking.groups, 1)
        for rank in range(1, len(group) + 1)
    ]
    rows = [["rank", "condition", "score", "95% interval", *(f"vs {label}" for label in labels[:column_count])]]
    for label, entry, win_rates in zip(labels, ranking.ranking, ranking.win_rates, strict=True):
        rate_cells = ["-" if math.isnan(rate) else f"{rate:.2f}" for rate in win_rates[:column_count]]
        rows.append([label, entry.condition, f"{entry.score:+.2f}", _format_interval(*entry[2:]), *rate_cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _format_conclusion(ranking: Ranking) -> str:
    lead = ranking.differences[0]
    conclusion = "leads" if lead.low > 0 else "does not clearly lead"
    interval = _format_interval(lead.low, lead.high)
    return f"{lead.better} {conclusion} {lead.worse}: {lead.difference:+.2f} (95% interval {interval})."


def format_ranking(report: RankingReport) -> str:
    """Returns `report` as text for a terminal."""
    overall = report.overall
    source = f"{np.sum(overall.comparison_counts) // 2:,} comparisons by {overall.listener_count} listener(s)"
    if report.listener is not None:
        fields = ", ".join(f"{field} {value:g}" for field, value in report.listener.items())
        source = f"Predicted for a listener with {fields or 'no description'}"
    lines = [
        f"{source}, on {overall.item_count} item(s).",
        f"Scores are log-odds, with intervals over {_get_sampling_units(report)}. `vs` is the win rate against a rank.",
        *report.model_notes,
    ]
    for title, ranking in (("Overall", overall), *((f"Volume {name}", x) for name, x in report.volumes.items())):
        lines += ["", title, *_format_table(ranking), _format_conclusion(ranking), *ranking.notes]
    return "\n".join(map(replace_unprintable, lines))


def check_ranking_path(path: Path) -> None:
    """Raises an `InputError` if writing a ranking to `path` would replace a foreign or modified file."""

    def has_signature(existing_path: Path) -> bool:
        with existing_path.open("rb") as file:
            return f'"format": "{_FORMAT}"'.encode() in file.read(200)

    check_output(path, has_signature, origin="written by launch.rank", advice="move it, or choose another --output")


def write_ranking(report: RankingReport, path: Path) -> None:
    """Writes `report` to `path` as JSON, with null for a number that is unknown."""
    content: dict[str, Any] = {"format": _FORMAT, "version": _VERSION} | report.overall._asdict() | report._asdict()
    del content["overall"]
    write_output(path, encode_json(convert_to_json_value(content)))


def plot_ranking(report: RankingReport, path: Path) -> None:
    """Plots the scores and their intervals, overall and for each volume, beside the overall win rates.

    Args:
        report: only its first `_MAX_PLOTTED_COUNT` conditions are drawn.
        path: the PNG, SVG or PDF file to write.
    """
    overall = report.overall
    indices = {entry.condition: index for index, entry in enumerate(overall.ranking[:_MAX_PLOTTED_COUNT])}
    condition_count, series = len(indices), [("overall", overall), *report.volumes.items()]
    figure = create_figure(max(10, 0.9 * condition_count), 2.2 + 0.45 * condition_count)
    score_axes, matrix_axes = figure.subplots(1, 2, sharey=True)

    def format_label(name: str) -> str:
        return escape_mathtext(replace_unprintable(name[:_MAX_LABEL_LENGTH]))

    handles = []
    for series_index, (_, ranking) in enumerate(series):
        rows = [(indices[entry.condition], *entry[1:3]) for entry in ranking.ranking if entry.condition in indices]
        positions, scores, lows = np.reshape(rows, (-1, 3)).T
        positions = positions + 0.6 * (series_index + 0.5) / len(series) - 0.3
        color = f"C{series_index - 1}" if series_index else "black"
        handles.append(score_axes.errorbar(scores, positions, xerr=np.nan_to_num(scores - lows), fmt="o", color=color))
    if report.volumes:
        figure.legend(handles, [format_label(name) for name, _ in series], loc="outside lower left", ncols=len(series))
    for boundary in np.cumsum([len(group) for group in overall.groups])[:-1]:
        score_axes.axhline(boundary - 0.5, color="black", linestyle="--")
    score_axes.set(xlabel="score (log-odds)", title=f"Score and 95% interval over {_get_sampling_units(report)}")
    score_axes.grid(axis="x", alpha=0.3)
    win_rates = np.array(overall.win_rates)[:condition_count, :condition_count]
    matrix_axes.imshow(win_rates, cmap="RdBu", vmin=-0.4, vmax=1.4, aspect="auto")
    for row, column in np.argwhere(np.isfinite(win_rates)):
        matrix_axes.text(column, row, f"{win_rates[row, column]:.2f}", ha="center", va="center")
    labels = list(map(format_label, indices))
    matrix_axes.set_xticks(range(condition_count), labels, rotation=30, ha="right")
    matrix_axes.set_title("Win rate of the row over the column")
    score_axes.set_yticks(range(condition_count), labels)
    remarks = ["A model's prediction for one listener."] * (report.listener is not None)
    remarks += ["Scores are not comparable across a dashed line."] * (len(overall.groups) > 1)
    remarks += [f"The first {condition_count} conditions."] * (len(overall.ranking) > condition_count)
    if remarks:
        figure.suptitle(" ".join(remarks))
    save_figure(figure, path)
