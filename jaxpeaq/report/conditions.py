"""Strip plots of each condition's scores, with their means and confidence intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxpeaq.io.ratings.reading import Rating
from jaxpeaq.report.figures import create_figure, escape_mathtext, save_figure
from jaxpeaq.report.intervals import compute_crossed_mean_and_interval, compute_mean_and_interval

_MAX_CONDITION_COUNT, _MAX_POINT_COUNT = 80, 300

type _Strip = tuple[str, Sequence[float], tuple[float, float]]  # condition, scores, (mean, half-width)


def plot_conditions(scores: Mapping[str, Sequence[float]], label: str, path: Path) -> None:
    """Plots each condition's scores, with their mean and its 95% interval over items.

    Args:
        scores: for each condition, one score per item.
        label: the name of the score. The axis has the ODG's range if it ends in `odg`, and otherwise 0 to 100.
        path: the PNG, SVG or PDF file to write.
    """
    strips = [(name, values, compute_mean_and_interval(values)) for name, values in scores.items() if len(values)]
    _plot_strips(strips, label, "items", path)


def plot_ratings(ratings: Mapping[str, Sequence[Rating]], path: Path) -> None:
    """Plots each condition's ratings, with their mean and its 95% interval over listeners and items.

    Args:
        ratings: the ratings of each condition, from 0 to 100.
        path: the PNG, SVG or PDF file to write.
    """
    strips = []
    for name, condition_ratings in ratings.items():
        scores, listeners, items = zip(*((r.score, r.listener, r.item) for r in condition_ratings), strict=True)
        strips.append((name, scores, compute_crossed_mean_and_interval(scores, listeners, items)))
    _plot_strips(strips, "listeners' rating", "listeners and items", path)


def _plot_strips(strips: Sequence[_Strip], label: str, sampling_units: str, path: Path) -> None:
    visible_strips = strips[:_MAX_CONDITION_COUNT]
    strip_count = len(visible_strips)
    figure = create_figure(7, 1.4 + 0.28 * strip_count)
    axes, rng = figure.subplots(), np.random.default_rng(0)
    for index, (_, values, (mean, half_width)) in enumerate(visible_strips):
        points = rng.permutation(values)[:_MAX_POINT_COUNT]
        axes.plot(points, index + rng.uniform(-0.2, 0.2, len(points)), ".", color="C0", alpha=0.4)
        axes.errorbar(mean, index, xerr=np.nan_to_num(half_width), fmt="o", color="black", capsize=3)
    axes.set_yticks(range(strip_count), [escape_mathtext(name[:40]) or "all" for name, *_ in visible_strips])
    truncation_note = f"\n(the first {_MAX_CONDITION_COUNT} conditions)" * (len(strips) > _MAX_CONDITION_COUNT)
    title = f"Mean and 95% interval over {sampling_units}{truncation_note}"
    axes.set(xlabel=label, title=title, ylim=(strip_count - 0.4, -0.6))
    axes.set_xlim((-4.1, 0.3) if label.endswith("odg") else (-2, 102))
    axes.grid(axis="x", alpha=0.3)
    save_figure(figure, path)
