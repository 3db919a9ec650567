"""Training runs: resumable training with early stopping, followed by the evaluation on the test fold."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxpeaq.io.files import encode_json
from jaxpeaq.io.manifest import write_output
from jaxpeaq.io.messages import print_note
from jaxpeaq.report.figures import check_figure_path
from jaxpref.runs import workdir
from jaxpref.runs.curves import CURVE_NAMES, FIGURE_NAME, plot_curves, write_curves
from jaxpref.runs.epochs import RunProgress, compute_mean_loss, run_epochs
from jaxpref.runs.migration import apply_legacy_settings
from jaxpref.runs.writer import BackgroundWriter
from jaxpref.study.folds import compute_correctness, evaluate_majority_vote, split_answers
from jaxpref.study.study import Study
from jaxpref.training import memory_budget
from jaxpref.training.devices import Devices, is_primary
from jaxpref.training.settings import Settings
from jaxpref.training.trainer import Trainer
from jaxpref.weights.encoder_init import EncoderInit


@dataclass(frozen=True)
class RunOptions:
    """The options that are not part of a run's identity."""

    devices: Devices = ()  # by default, all devices of all processes
    draw_figure: bool = True
    # It is held while `devices` compute, and not while the results are written.
    device_lock: Any = field(default_factory=threading.Lock)
    stop_event: threading.Event = field(default_factory=threading.Event)  # See `run_epochs`.


def build_run_identity(study: Study, settings: Settings, encoder_init: EncoderInit) -> dict[str, Any]:
    """Collects everything that determines a run's result.

    Args:
        study: is identified by its digests.
        settings: are included field by field.
        encoder_init: is identified by its name and digest.

    Returns:
        The entries of settings.json, other than the format and its version.
    """
    inputs = {"data": study.digest, "simulated": study.simulated, "encoder_init": encoder_init.name}
    references = {"references": study.reference_digest} if settings.with_reference else {}
    return {**asdict(settings), **inputs, "encoder_digest": encoder_init.digest, **references}


def validate_run(study: Study, settings: Settings) -> None:
    """Raises an `InputError` if `study` is too small or a step of `settings` is too large. It creates no file."""
    split_answers(study, settings.fold, settings.folds_by)
    memory_budget.build_batchers(study, settings, 1)


def train_model(study: Study, settings: Settings, encoder_init: EncoderInit, run_directory: Path) -> dict[str, Any]:
    """Trains and tests one model. An interrupted run is resumed, and a finished run is not repeated.

    Args:
        study: the answers and clips.
        settings: the run's settings.
        encoder_init: the encoder's initial weights.
        run_directory: must be new, or belong to a run with the same identity.

    Returns:
        The content of result.json.
    """
    study, settings = apply_legacy_settings(run_directory, study, settings)
    validate_run(study, settings)
    return train_seeds(study, settings, encoder_init, {settings.seed: run_directory}, RunOptions())[0]


def train_seeds(
    study: Study, settings: Settings, encoder_init: EncoderInit, directories: dict[int, Path], options: RunOptions
) -> list[dict[str, Any]]:
    """Trains and tests runs that differ only in their seed, together. Each is resumed as in `train_model`.

    Args:
        study: the answers and clips.
        settings: have passed `validate_run`. Their seed is ignored.
        encoder_init: the encoder's initial weights.
        directories: each run's, by seed. `memory_budget.get_seed_group_size` limits their number.
        options: the devices, and whether to draw the learning curves.

    Returns:
        The content of each run's result.json.
    """
    writes_files = is_primary(options.devices)
    results: dict[int, dict[str, Any]] = {}  # Like `runs`, by index into `directories`.
    runs: dict[int, RunProgress] = {}
    with ExitStack() as stack:
        for index, (seed, directory) in enumerate(directories.items()):
            identity = build_run_identity(study, replace(settings, seed=seed), encoder_init)
            stack.enter_context(workdir.claim_run_directory(directory, identity, devices=options.devices))
            if settings.with_reference and writes_files:
                write_output(directory / workdir.FITTED_MODEL_FILE_NAME, encode_json(study.get_measures().model))
            if saved_result := workdir.load_finished_result(directory):
                results[index] = saved_result
                continue
            if options.draw_figure:
                check_figure_path(directory / FIGURE_NAME, workdir.CONFLICT_ADVICE)
            runs[index] = RunProgress(directory)
        writer, outputs = stack.enter_context(BackgroundWriter()), {}
        if runs:
            array_cache = encoder_init.array_caches.setdefault(study.digest, {})
            trainer = Trainer(study, settings, encoder_init.variables, array_cache, options.devices, list(directories))
            with options.device_lock:
                outputs = _train_and_test(trainer, runs, writer, options.stop_event)
            results |= {
                index: _build_result(trainer, index, runs[index], margins, encoder_init)
                for index, (_, margins) in outputs.items()
            }

        def write_results() -> None:
            for index, directory in enumerate(directories.values()):
                if index in outputs:
                    variables, margins = outputs[index]
                    write_curves(directory, runs[index].curves, study.simulated, draw_figure=options.draw_figure)
                    workdir.finish_run(directory, variables, _build_predictions(trainer, margins), results[index])
                elif options.draw_figure and "curves" in results[index] and not (directory / FIGURE_NAME).exists():
                    curves = np.transpose([results[index]["curves"][name] for name in CURVE_NAMES])
                    plot_curves(directory, curves, study.simulated)

        if writes_files:
            writer.submit_results(write_results)
    return [results[index] for index in range(len(directories))]


def _train_and_test(
    trainer: Trainer, runs: dict[int, RunProgress], writer: BackgroundWriter, stop_event: threading.Event
) -> dict[int, tuple[dict[str, Any], np.ndarray]]:
    """Returns each run's complete variables and its test margins [answers], with the keys of `runs`."""
    saved_models = {index: model for index, run in runs.items() if (model := workdir.load_model(run.directory))}
    if trainer.batcher.excerpt_frame_count and is_primary():
        seconds = trainer.batcher.excerpt_frame_count / memory_budget.FRAME_RATE
        print_note(
            f"training on excerpts of {seconds:g} s, to bound its memory (--step_seconds); testing on whole clips"
        )
    run_epochs(trainer, runs, writer, stop_event)
    # A saved model is never replaced, so it is the one to test.
    models = {index: trainer.add_frozen_params(index, run.best_variables) for index, run in runs.items()} | saved_models
    networks = [models.get(index, state._asdict()) for index, state in enumerate(trainer.states)]
    guards: Sequence[Any] = trainer.fit_guards(networks) if trainer.settings.damage_guard else ()
    margins = trainer.compute_margins(networks, trainer.split.test)
    return {
        index: (model | trainer.fitted_variables | ({"guard": guards[index]} if guards else {}), margins[index])
        for index, model in models.items()
    }


def _build_result(
    trainer: Trainer, run_index: int, run: RunProgress, margins: np.ndarray, encoder_init: EncoderInit
) -> dict[str, Any]:
    return {
        "version": workdir.VERSION,
        "data": trainer.study.name,
        "simulated": trainer.study.simulated,
        **asdict(replace(trainer.settings, seed=trainer.seeds[run_index])),
        "encoder_init": encoder_init.name,
        "test_accuracy": float(compute_correctness(margins).mean()),
        "majority_vote_accuracy": float(evaluate_majority_vote(trainer.study, trainer.split).mean()),
        "test_loss": compute_mean_loss(margins),
        "test_pairs": len(margins),
        "train_pairs": len(trainer.split.train),
        "best_epoch": run.best_epoch,
        "curves": dict(zip(CURVE_NAMES, run.curves.T.tolist(), strict=True)),
    }


def _build_predictions(trainer: Trainer, margins: np.ndarray) -> dict[str, Any]:
    return {
        "listener": trainer.study.listener_indices[trainer.split.test].tolist(),
        "log_odds": margins.tolist(),
        "majority_vote": evaluate_majority_vote(trainer.study, trainer.split).tolist(),
    }
