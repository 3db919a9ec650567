"""The figures of a cross-validation: the head's weights and the calibration."""

from pathlib import Path

import numpy as np

from jaxpeaq.report.figures import create_figure, save_figure
from jaxpref.crossval.arms import ArmResult
from jaxpref.crossval.report import compute_calibration
from jaxpref.runs import checkpoints

_AUDIO_FEATURE_COUNT = 512
_LISTENER_FEATURE_COUNTS = {"A+S-L": 6, "A+S-P": 8}


def _load_head_weights(run_directory: Path) -> np.ndarray:
    """Returns [inputs], the absolute value of the product of the head's two kernels."""
    head = checkpoints.load_checkpoint(run_directory / "model")["params"]["head"]
    return np.abs(head["hidden"]["kernel"] @ head["output"]["kernel"])[:, 0]


def has_listener_inputs(variant_label: str) -> bool:
    """Tests whether the paper's figure 2, which compares listener inputs with audio inputs, applies to a variant.

    Args:
        variant_label: a value of `VARIANTS`, such as "A+S-L".

    Returns:
        True if the variant's head has both.
    """
    return variant_label in _LISTENER_FEATURE_COUNTS


def plot_head_weights(results: dict[str, ArmResult], title_suffix: str, path: Path) -> None:
    """Draws the paper's figure 2: all inputs on the left, and those from index 500 on the right.

    Args:
        results: by variant label. At least one label must satisfy `has_listener_inputs`.
        title_suffix: is appended to the figure's title.
        path: the file to write.
    """
    labels = list(filter(has_listener_inputs, results))
    figure = create_figure(10, 0.6 + 2.4 * len(labels))
    for name, row in zip(labels, figure.subplots(len(labels), 2, squeeze=False), strict=True):
        weights = np.mean([_load_head_weights(directory) for directory in results[name].run_directories], axis=0)
        weights = weights[: _AUDIO_FEATURE_COUNT + _LISTENER_FEATURE_COUNTS[name]]
        for axes, start_index in zip(row, (0, 500), strict=True):
            indices = np.arange(start_index, len(weights))
            colors = ["C0" if index < _AUDIO_FEATURE_COUNT else "C1" for index in indices]
            axes.bar(indices, weights[start_index:], width=1, color=colors)
            axes.set(title=name, xlabel="input (audio in blue, listener in orange)", ylabel="mean |weight|")
            axes.locator_params(axis="x", integer=True)
    figure.suptitle(f"The head's multiplied weights{title_suffix}")
    save_figure(figure, path)


def plot_calibration(results: dict[str, ArmResult], title_suffix: str, path: Path) -> None:
    """Draws a reliability diagram with one curve for each variant.

    Args:
        results: by variant label.
        title_suffix: is appended to the figure's title.
        path: the file to write.
    """
    figure = create_figure(5, 5)
    axes = figure.subplots()
    axes.plot((0.5, 1), (0.5, 1), color="0.7")
    for name, result in results.items():
        axes.plot(*compute_calibration(result.log_odds)[:2], marker="o", label=name)
    axes.set(xlabel="predicted probability", ylabel="share of listeners who agreed", title=f"Calibration{title_suffix}")
    axes.legend()
    save_figure(figure, path)
