"""Plots of a fit's predictions and MOV importances, in the style of the auditory-attention paper."""

from pathlib import Path

import numpy as np

from jaxpeaq.report.figures import create_figure, escape_mathtext, save_figure


def plot_scatter(ratings: np.ndarray, predicted: np.ndarray, test_names: list[str], title: str, path: Path) -> None:
    """Plots predictions against ratings, with one colour for each listening test.

    Args:
        ratings: [stimuli], the mean ratings from 0 to 100.
        predicted: [stimuli], the cross-validated scores.
        test_names: the listening test of each stimulus.
        title: of the plot.
        path: the image file to write.
    """
    figure = create_figure(5.5, 5.5)
    axes = figure.subplots()
    axes.plot((0, 100), (0, 100), color="0.7")
    for name in dict.fromkeys(test_names):
        test_mask = np.array(test_names) == name
        axes.plot(ratings[test_mask], predicted[test_mask], ".", label=escape_mathtext(name).lstrip("_"))
    axes.set(xlabel="listeners' mean rating", ylabel="predicted, with the item held out", title=title)
    axes.legend()
    save_figure(figure, path)


def plot_importance(importance: dict[str, float], path: Path) -> None:
    """Plots the permutation importance of each MOV as a bar chart.

    Args:
        importance: the RMS change in the score, by MOV name.
        path: the image file to write.
    """
    mov_names = sorted(importance, key=importance.__getitem__)
    figure = create_figure(7, 1.2 + 0.25 * len(mov_names))
    axes = figure.subplots()
    axes.barh(mov_names, [importance[name] for name in mov_names])
    axes.set(xlabel="RMS change in the score when the MOV is shuffled", title="Importance of each MOV")
    save_figure(figure, path)
