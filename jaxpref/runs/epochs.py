"""The loop over epochs, with early stopping, checkpoints and a progress bar."""

import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxpeaq import InputError
from jaxpref.runs import workdir
from jaxpref.runs.curves import CURVE_NAMES, write_curves
from jaxpref.runs.writer import BackgroundWriter
from jaxpref.study.folds import compute_correctness
from jaxpref.training.devices import is_primary, replicate_tree
from jaxpref.training.settings import Settings
from jaxpref.training.trainer import Trainer

_VALIDATION_LOSS_COLUMN = CURVE_NAMES.index("validation_loss")


@dataclass
class RunProgress:
    """An unfinished run's learning curves, and the variables of its best epoch."""

    directory: Path
    curves: np.ndarray = field(default_factory=lambda: np.zeros((0, len(CURVE_NAMES))))  # [epochs, `CURVE_NAMES`]
    best_variables: dict[str, Any] = field(default_factory=dict)  # without the frozen parameters

    @property
    def best_epoch(self) -> int:
        """The epoch with the lowest validation loss, from 1."""
        return int(np.argmin(self.curves[:, _VALIDATION_LOSS_COLUMN])) + 1

    def needs_epoch(self, settings: Settings) -> bool:
        """Returns whether neither `settings.epochs` nor early stopping has ended the training."""
        epoch_count = len(self.curves)
        return epoch_count < settings.epochs and (not epoch_count or epoch_count - self.best_epoch < settings.patience)


def compute_mean_loss(margins: np.ndarray) -> float:
    """Returns the mean negative log-likelihood of answers whose predicted log-odds are `margins` [answers]."""
    return float(np.logaddexp(0, -margins).mean())


def _save_checkpoints(checkpoints: dict[Path, dict[str, Any]], simulated: bool) -> None:
    for directory, checkpoint in checkpoints.items():
        workdir.save_progress(directory, len(checkpoint["curves"]), checkpoint)
        write_curves(directory, checkpoint["curves"], simulated, draw_figure=False)


def run_epochs(
    trainer: Trainer, runs: dict[int, RunProgress], writer: BackgroundWriter, stop_event: threading.Event
) -> None:
    """Resumes each run from its checkpoint, and trains until all have stopped.

    Args:
        trainer: its runs that have stopped, or are not in `runs`, are still computed, and their results are ignored.
        runs: by index into `trainer.seeds`. They are updated.
        writer: for the checkpoints.
        stop_event: once it is set, a `CancelledError` is raised before the next dispatch.
    """

    def check_cancellation() -> None:
        if stop_event.is_set():
            raise CancelledError

    check_cancellation()
    settings = trainer.settings
    for index, run in runs.items():
        if checkpoint := workdir.load_progress(run.directory):
            state = jax.tree.unflatten(jax.tree.structure(trainer.states[index]), checkpoint["state"])
            trainer.states[index] = replicate_tree(state, trainer.devices)
            run.best_variables, run.curves = checkpoint["best"], checkpoint["curves"]

    def report_progress(step_count: int) -> None:
        check_cancellation()
        progress_bar.update(step_count)

    trainer.on_progress = report_progress
    with tqdm(unit="step", leave=False, disable=not is_primary()) as progress_bar:
        while active_runs := {index: run for index, run in runs.items() if run.needs_epoch(settings)}:
            epochs = [len(runs[index].curves) if index in runs else 0 for index in range(len(trainer.seeds))]
            plans, displayed_run = trainer.plan_batches(epochs), next(iter(active_runs.values()))
            description = f"{settings.variant} fold {settings.fold} epoch {len(displayed_run.curves) + 1}"
            progress_bar.set_description(description, refresh=False)
            progress_bar.reset(len(plans[0]))
            training_losses, margins = trainer.train_epoch(epochs, plans)
            checkpoints = {}
            for index, run in active_runs.items():
                if not np.isfinite(margins[index]).all():
                    raise InputError(f"training diverged in epoch {epochs[index] + 1}: try a lower --learning_rate")
                accuracy, state = compute_correctness(margins[index]).mean(), trainer.states[index]
                run.curves = np.vstack(
                    [run.curves, (training_losses[index], compute_mean_loss(margins[index]), accuracy)]
                )
                if run.best_epoch == len(run.curves):
                    run.best_variables = {"params": state.params, "batch_stats": state.batch_stats}
                checkpoints[run.directory] = {
                    "state": jax.tree.leaves(state),
                    "best": run.best_variables,
                    "curves": run.curves,
                }
            progress_bar.set_postfix(dict(zip(CURVE_NAMES, displayed_run.curves[-1], strict=True)))
            if is_primary(trainer.devices):
                writer.submit_checkpoint(partial(_save_checkpoints, checkpoints, trainer.study.simulated))
