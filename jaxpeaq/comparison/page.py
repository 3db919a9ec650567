"""The HTML report of a comparison: one self-contained page, with no scripts or external resources."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from jaxpeaq import __version__
from jaxpeaq.comparison.excerpts import MAX_EMBEDDED_BYTES, ExcerptPair
from jaxpeaq.comparison.outputs import FORMAT, VERSION
from jaxpeaq.comparison.records import ComparisonReport
from jaxpeaq.comparison.score_columns import format_column_label
from jaxpeaq.comparison.sections import build_sections, format_scope
from jaxpeaq.io.manifest import write_output
from jaxpeaq.report.figures import create_figure, encode_data_url, escape_mathtext

_MAX_CURVE_COUNT, _MAX_CONDITION_COUNT, _MAX_LABEL_LENGTH = 10, 30, 28
_MAX_EXPANDED_ROW_COUNT, _MAX_ROW_COUNT = 40, 1000
_SCALE_DESCRIPTIONS = {
    "odg": "The objective difference grade (ODG) predicts how listeners would grade the damage: 0 is "
    "imperceptible, -1 perceptible but not annoying, -2 slightly annoying, -3 annoying and -4 very annoying.",
    "mushra": "MUSHRA runs from 0 to 100, and higher is better. The scale is relative: a listener's rating depends on "
    "the other stimuli in the test.",
}
_MARKERS = "osD^vP<>Xh"


def write_page(
    comparison: ComparisonReport, path: Path, *, title: str | None = None, excerpts: Sequence[ExcerptPair] = ()
) -> None:
    """Renders `page.html` with a comparison.

    Args:
        comparison: the result of `build_comparison`.
        path: the HTML file to write.
        title: the heading, or None for a default one.
        excerpts: the audio of each of `comparison.worst`, or none.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    has_curves = any(curve.points for curve in comparison.curves)
    labelled = comparison._replace(column=format_column_label(comparison.column))
    figure, caption = _plot_curves(labelled) if has_curves else _plot_means(labelled)
    page = environment.get_template("page.html").render(
        comparison=comparison,
        title=title or "Audio quality comparison",
        date=date.today().isoformat(),
        verdict=_label_verdict(comparison),
        excerpts=excerpts,
        max_embedded_megabytes=MAX_EMBEDDED_BYTES // 10**6,
        scope=format_scope(labelled),
        scale_description=_SCALE_DESCRIPTIONS.get(comparison.column.split("_")[-1], ""),
        sections=build_sections(comparison, format_column_label),
        image_url=encode_data_url(figure),
        caption=caption,
        generator=f"{FORMAT} {VERSION}",
        version=__version__,
        max_expanded_row_count=_MAX_EXPANDED_ROW_COUNT,
        max_row_count=_MAX_ROW_COUNT,
    )
    write_output(path, page.encode(errors="replace"))


def _label_verdict(comparison: ComparisonReport) -> str:
    """Returns the verdict with a label in place of each grade column that has a model's prefix, except in a flag."""
    pattern = r"(?<![\w=-])[\w-]+_(odg|mushra)\b"
    condition_names = {name for condition in comparison.conditions for name in (condition.name, condition.codec)}
    return re.sub(pattern, lambda x: x[0] if x[0] in condition_names else format_column_label(x[0]), comparison.verdict)


def _format_label(name: str) -> str:
    half_length = _MAX_LABEL_LENGTH // 2
    return escape_mathtext(
        name if len(name) <= _MAX_LABEL_LENGTH else f"{name[:half_length]}…{name[1 - half_length :]}"
    )


def _plot_curves(comparison: ComparisonReport) -> tuple[Figure, str]:
    """Returns the rate-quality plot and its caption."""
    all_curves = [curve for curve in comparison.curves if curve.points]
    curves, figure = all_curves[:_MAX_CURVE_COUNT], create_figure(5.6, 3.9)
    axes, handles = figure.subplots(), []
    for curve, marker in zip(curves, _MARKERS, strict=False):
        kbps, mean, low, high = np.array([point[1:] for point in curve.points]).T
        handles += axes.plot(kbps, mean, marker=marker, markersize=5)
        axes.fill_between(kbps, low, high, color=handles[-1].get_color(), alpha=0.13, linewidth=0)
    axes.set(xscale="log", xlabel="kbit/s", ylabel=_format_label(comparison.column))
    bitrates = [point.kbps for curve in curves for point in curve.points]
    ticks = _select_ticks(min(bitrates), max(bitrates))
    axes.set_xticks(ticks, [f"{tick:.4g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)
    caption = f"Mean {comparison.column} against bit rate, with 95% intervals over items."
    if comparison.target is not None and min(axes.get_ylim()) < comparison.target < max(axes.get_ylim()):
        axes.axhline(comparison.target, color="0.35", linestyle="--", linewidth=1)
        caption += " The dashed line is the target."
    axes.legend(handles, [_format_label(curve.codec) for curve in curves], ncols=1 + (len(curves) > 5))
    if len(curves) < len(all_curves):
        caption += f" These are the first {len(curves)} of {len(all_curves)} codecs."
    return figure, caption


def _select_ticks(min_kbps: float, max_kbps: float) -> np.ndarray:
    """Returns up to 9 of the conventional bit rates: 32, 48, 64, 96 and so on."""
    candidates = np.outer(2.0 ** np.arange(-4, 16), (1, 1.5)).ravel()
    ticks = candidates[(candidates > min_kbps / 1.15) & (candidates < max_kbps * 1.15)]
    return ticks[:: -(-len(ticks) // 9)] if len(ticks) > 1 else np.unique([min_kbps, max_kbps])


def _plot_means(comparison: ComparisonReport) -> tuple[Figure, str]:
    """Returns the plot of each condition's mean, and its caption."""
    all_conditions = sorted((c for c in comparison.conditions if c.items), key=lambda c: c.rank or np.inf)
    conditions = all_conditions[:_MAX_CONDITION_COUNT]
    figure = create_figure(5.6, 0.9 + 0.26 * len(conditions))
    axes, (mean, high) = figure.subplots(), np.array([(c.mean, c.high) for c in conditions]).T
    axes.errorbar(mean, range(len(conditions)), xerr=np.nan_to_num(high - mean), fmt="o", capsize=3)
    axes.set_yticks(range(len(conditions)), [_format_label(condition.name) for condition in conditions])
    axes.set(xlabel=_format_label(comparison.column), ylim=(len(conditions) - 0.4, -0.6))
    axes.grid(axis="x", alpha=0.25)
    caption = f"Mean {comparison.column} of each condition, with 95% intervals over items."
    if len(conditions) < len(all_conditions):
        caption += f" These are the best {len(conditions)} of {len(all_conditions):,}."
    return figure, caption
