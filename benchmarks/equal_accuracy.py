"""Training time to the best validation loss of the paper's unoptimised training in PyTorch.

python -m benchmarks.equal_accuracy --ratings=TEST/ratings.csv --peer_python=PYTHON [--seconds=0.5] [--curve=FILE]
"""

import csv
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import soundfile
from absl import app, flags

from benchmarks.measurement import print_table, run_process
from jaxpeaq.io.audio.reading import read_audio
from jaxpref.model.spectrogram import SAMPLE_RATE
from jaxpref.runs.epochs import compute_mean_loss
from jaxpref.study.folds import split_answers
from jaxpref.study.loading import load_study
from jaxpref.study.study import Study
from jaxpref.training.settings import Settings
from jaxpref.training.trainer import Trainer
from launch.command import prepare_for_training

_RATINGS = flags.DEFINE_string("ratings", None, "A listening test's table of ratings.", required=True)
_PEER_PYTHON = flags.DEFINE_string("peer_python", "python3", "A Python interpreter with torch and NumPy.")
_CLIP_SECONDS = flags.DEFINE_float(
    "seconds", 0.5, "The length of each clip's centre crop. The peer takes hours on full clips."
)
_CURVE_PATH = flags.DEFINE_string(
    "curve", None, "A cache file for the peer's learning curve. If it exists, only one epoch is timed."
)
_SEED_COUNT = flags.DEFINE_integer("seeds", 3, "The number of jaxpref training runs.")


class LearningCurve(NamedTuple):
    """The cumulative time and the validation loss at the end of each epoch."""

    seconds: list[float]
    losses: list[float]

    def get_time_to_loss(self, target_loss: float) -> float | str:
        return next((seconds for seconds, loss in zip(*self, strict=True) if loss <= target_loss), "not reached")


def crop_study(ratings_path: Path, seconds: float, directory: Path) -> Study:
    with ratings_path.open() as table:
        names = {row[column] for row in csv.DictReader(table) for column in ("reference", "test")}
    for name in names:
        audio, sample_count = read_audio(ratings_path.parent / name, SAMPLE_RATE), round(seconds * SAMPLE_RATE)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(
            directory / name,
            audio[(len(audio) - sample_count) // 2 :][:sample_count],
            SAMPLE_RATE,
            "FLOAT",
            format="WAV",
        )
    return load_study(Path(shutil.copy(ratings_path, directory)))


def save_peer_inputs(study: Study, path: Path) -> None:
    split = split_answers(study, Settings().fold)
    np.savez(path, clips=study.clips, train=study.pairs[split.train], validation=study.pairs[split.validation])


def _train_pytorch(study_path: Path, curve_path: Path | None) -> LearningCurve:
    cached_output = curve_path.read_text() if curve_path and curve_path.exists() else ""
    script = Path(__file__).with_name("pytorch_recipe.py")
    output = run_process([_PEER_PYTHON.value, script, study_path, 1 if cached_output else Settings().epochs]).stdout
    if curve_path and not cached_output:
        curve_path.write_text(output)
    measured_epochs, curve = (
        np.array(list(map(json.loads, text.splitlines()))) for text in (output, cached_output or output)
    )
    return LearningCurve(np.cumsum(np.resize(measured_epochs[:, 0], len(curve))).tolist(), curve[:, 1].tolist())


def _train_jaxpref(study: Study, seed: int, target_loss: float) -> LearningCurve:
    """Trains until `target_loss` or early stopping. The times include compilation."""
    jax.clear_caches()
    start_time, settings = time.perf_counter(), Settings("ao", seed=seed)
    trainer, (seconds, losses) = Trainer(study, settings, None), LearningCurve([], [])
    for epoch in range(settings.epochs):
        losses.append(compute_mean_loss(trainer.train_epoch([epoch], trainer.plan_batches([epoch]))[1][0]))
        seconds.append(time.perf_counter() - start_time)
        if losses[-1] <= target_loss or epoch - np.argmin(losses) >= settings.patience:
            break
    return LearningCurve(seconds, losses)


def main(_arguments: list[str]) -> None:
    prepare_for_training()
    with tempfile.TemporaryDirectory() as scratch_directory:
        study = crop_study(Path(_RATINGS.value), _CLIP_SECONDS.value, Path(scratch_directory))
        save_peer_inputs(study, study_path := Path(scratch_directory) / "study.npz")
        peer = _train_pytorch(study_path, Path(_CURVE_PATH.value) if _CURVE_PATH.value else None)
        # The minimum loss is noisy, so the median of the last epochs is a second target.
        best_loss, plateau_loss = min(peer.losses), float(np.median(peer.losses[-Settings().patience :]))
        runs = {"PyTorch": peer} | {
            f"jaxpref, seed {seed}": _train_jaxpref(study, seed, best_loss) for seed in range(_SEED_COUNT.value)
        }
    rows = [
        [
            name,
            len(run.losses),
            run.seconds[-1],
            f"{min(run.losses):.4f}",
            run.get_time_to_loss(best_loss),
            run.get_time_to_loss(plateau_loss),
        ]
        for name, run in runs.items()
    ]
    header = ["", "epochs", "total s", "best validation loss", f"s to {best_loss:.4f}", f"s to {plateau_loss:.4f}"]
    print_table("AO, from random weights", header, rows)


if __name__ == "__main__":
    app.run(main)
