"""Learning curves, as TensorBoard scalars and as a figure."""

import tempfile
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

from jaxpeaq.io.manifest import load_manifest
from jaxpeaq.report.figures import create_figure, save_figure

CURVE_NAMES = ("training_loss", "validation_loss", "validation_accuracy")
FIGURE_NAME = "curves.png"


def write_curves(run_directory: Path, curves: np.ndarray, simulated: bool, *, draw_figure: bool) -> None:
    """Writes the learning curves. The event file is replaced each time, so that a resumed run duplicates no epoch.

    Args:
        run_directory: the run's directory.
        curves: [epochs, 3], with the columns `CURVE_NAMES`.
        simulated: whether the figure's title says that the data is simulated.
        draw_figure: whether to write `FIGURE_NAME` as well as the event file.
    """
    manifest = load_manifest(run_directory / "tensorboard")
    for file in manifest.entries:
        manifest.remove_file(file)
    with tempfile.TemporaryDirectory() as temporary_directory:
        with SummaryWriter(temporary_directory) as writer:
            for (epoch, column), value in np.ndenumerate(curves):
                writer.add_scalar(CURVE_NAMES[column], value, epoch + 1)
        for event_path in Path(temporary_directory).iterdir():
            manifest.write_file(f"tensorboard/{event_path.name}", event_path.read_bytes())
    if draw_figure:
        plot_curves(run_directory, curves, simulated)


def plot_curves(run_directory: Path, curves: np.ndarray, simulated: bool) -> None:
    """Draws `FIGURE_NAME`. The arguments are as in `write_curves`."""
    figure = create_figure(9, 3.5)
    loss_axes, accuracy_axes = figure.subplots(1, 2)
    epochs = np.arange(1, len(curves) + 1)
    loss_axes.plot(epochs, curves[:, :2], marker=".", label=["training", "validation"])
    loss_axes.set(xlabel="epoch", ylabel="negative log-likelihood")
    loss_axes.legend()
    accuracy_axes.plot(epochs, curves[:, 2], marker=".", color="C1")
    accuracy_axes.set(xlabel="epoch", ylabel="validation accuracy")
    figure.suptitle("Learning curves" + " (simulated data)" * simulated)
    save_figure(figure, run_directory / FIGURE_NAME)
