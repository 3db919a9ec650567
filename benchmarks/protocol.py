"""Timing of the paper's training protocol: two steps, one command, and both tables projected from one seed.

python -m benchmarks.protocol [--only=steps,command,tables] [--max_seconds=330] [--peer_python=PYTHON_WITH_TORCH]

The study is simulated and the weights are random, so it needs no network. Each result is printed when it is measured.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from absl import flags

from benchmarks.measurement import print_table, time_cold_and_warm
from jaxpref.crossval.arms import Arm, list_arms
from jaxpref.crossval.scheduling import TrainingJob, run_jobs
from jaxpref.model.preference import VARIANTS
from jaxpref.runs.run import RunOptions, train_seeds
from jaxpref.study.folds import FOLD_COUNT
from jaxpref.study.simulation import simulate_study
from jaxpref.study.study import Study
from jaxpref.training.settings import Settings, get_default_precision, get_default_step_seconds
from jaxpref.training.trainer import Trainer
from jaxpref.weights.encoder_init import EncoderInit
from launch import command

_ONLY = flags.DEFINE_list("only", ["steps", "command", "tables"], "The sections to run.")
_MAX_SECONDS = flags.DEFINE_float("max_seconds", 330, "No further fold is started if it would end after this time.")
_PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "A Python interpreter with torch.")
_VARIANTS = flags.DEFINE_list("variants", list(VARIANTS), "The variants to compile and to time.")
_REHEARSE = flags.DEFINE_bool("rehearse", False, "Use a tiny study, one epoch and a frozen encoder, to test on a CPU.")
_PAPER_SEED_COUNT, _PAPER_CLIP_SECONDS = 21, 10


def _run_python(*arguments: object, python_path: str = sys.executable) -> tuple[float, str]:
    """Returns the wall time in seconds and the standard output. Unlike `run_process`, it does not need GNU time."""
    start_time = time.perf_counter()
    stdout = subprocess.check_output([python_path, *map(str, arguments)], text=True)
    return time.perf_counter() - start_time, stdout


def _time_command(run_directory: Path) -> float:
    size_flags = (
        ("--epochs=1", "--variant=ao", "--freeze_encoder") if _REHEARSE.value else ("--epochs=8", "--variant=as_p")
    )
    return _run_python("-m", "launch.train", "--fold=5", "--panns=none", *size_flags, f"--workdir={run_directory}")[0]


def _time_first_epoch(trainer: Trainer) -> float:
    start_time = time.perf_counter()
    trainer.train_epoch([0], trainer.plan_batches([0]))
    return time.perf_counter() - start_time


def _time_steps(trainers: dict[str, Trainer]) -> None:
    """A step's time is an epoch's, including the host's work, divided by its step count."""
    study, batch_size = next((trainer.study, trainer.settings.batch_size) for trainer in trainers.values())
    peer_arguments = Path(__file__).with_name("pytorch_peer.py"), 2 * batch_size, study.frame_counts.max(), "full"
    peer_milliseconds = 1e3 * float(_run_python(*peer_arguments, python_path=_PEER_PYTHON.value)[1])
    rows: list[list[object]] = [["PyTorch's AO", 2 * batch_size, peer_milliseconds, 1.0, ""]]
    for variant, trainer in trainers.items():
        plans = trainer.plan_batches([0])
        training_seconds, epoch_seconds = (
            time_cold_and_warm(partial(trainer.train_epoch, validate=validate), [0], plans, min_seconds=0.5)[1]
            for validate in (False, True)
        )
        milliseconds = 1e3 * training_seconds / len(plans[0])
        clip_count = trainer.batcher.input_slot_count
        rows.append(
            [VARIANTS[variant], clip_count, milliseconds, peer_milliseconds / milliseconds, 1e3 * epoch_seconds]
        )
    header = ["", "clips encoded", "step, ms", "times PyTorch's speed", "epoch with validation, ms"]
    print_table(f"A training step on {batch_size} pairs", header, rows)


def _time_tables(study: Study, settings: Settings, root: Path, deadline: float) -> None:
    """Trains every arm as `launch.crossval` does, fold by fold, until the `time.perf_counter` value `deadline`."""
    arms, encoder_init = list_arms(study, _VARIANTS.value, include_subsets=True), EncoderInit()
    epoch_counts: list[int] = []
    fold_seconds: list[float] = []

    def train_arm(arm: Arm, fold: int, options: RunOptions) -> None:
        run_settings = replace(settings, variant=arm.variant, listener_fields=arm.fields, fold=fold)
        directories = {0: root / f"{arm.variant}-{arm.fields}-{fold}"}
        (result,) = train_seeds(study, run_settings, encoder_init, directories, options)
        epoch_counts.append(len(result["curves"]["training_loss"]))

    for fold in range(1, FOLD_COUNT + 1):
        start_time = time.perf_counter()
        if fold_seconds and start_time + max(fold_seconds) > deadline:
            break
        run_jobs([TrainingJob(partial(train_arm, arm, fold), 1) for arm in arms], draw_figure=False)
        fold_seconds.append(time.perf_counter() - start_time)
        print(f"fold {fold}: {len(arms)} runs in {fold_seconds[-1]:.1f} s", flush=True)
    projected_hours = float(np.mean(fold_seconds)) * FOLD_COUNT * _PAPER_SEED_COUNT / 3600
    header = ["folds run", "runs", "mean epochs", "s", f"projected hours for {_PAPER_SEED_COUNT} seeds"]
    rows = [[len(fold_seconds), len(epoch_counts), float(np.mean(epoch_counts)), sum(fold_seconds), projected_hours]]
    print_table(f"{len(arms)} arms with one seed, on a simulated study, without compilation", header, rows)


def main(_: list[str]) -> None:
    deadline, sections = time.perf_counter() + _MAX_SECONDS.value, _ONLY.value
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, XLA_FLAGS={os.environ['XLA_FLAGS']}", flush=True)
    settings = Settings(precision=get_default_precision(), step_seconds=get_default_step_seconds())
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(len(VARIANTS) + 1) as pool:
        cold_command = pool.submit(_time_command, Path(directory, "cold")) if "command" in sections else None
        study = simulate_study(seconds=0.2 if _REHEARSE.value else _PAPER_CLIP_SECONDS)
        if _REHEARSE.value:
            study = replace(study, pairs=study.pairs[::10], listener_indices=study.listener_indices[::10])
            settings = replace(settings, epochs=1, batch_size=8, freeze_encoder=True)
        trainers = {
            variant: Trainer(study, replace(settings, variant=variant), None, devices=(jax.local_devices()[0],))
            for variant in _VARIANTS.value
            if {"steps", "tables"} & set(sections)
        }
        first_epoch_seconds = list(pool.map(_time_first_epoch, trainers.values()))
        print_table("The first epoch with its compilation, all concurrently: s", list(trainers), [first_epoch_seconds])
        if cold_command:
            rows = [[cold_command.result(), _time_command(Path(directory, "warm"))]]
            print_table("launch.train", ["first run, beside the other compilations, s", "warm, s"], rows)
        if "steps" in sections:
            _time_steps(trainers)
        if "tables" in sections:
            _time_tables(study, settings, Path(directory), deadline)


if __name__ == "__main__":
    command.prepare_for_training()
    command.run_main(main)
