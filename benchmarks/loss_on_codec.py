"""`jaxpeaq.loss` against the baseline losses: a small codec is trained with each, and scored by third-party metrics.

python -m benchmarks.loss_on_codec --speech=DIR --music=DIR --peer_python=PYTHON

Each directory has `train`, `validation` and `test` subdirectories of recordings, which must be disjoint.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from absl import app, flags

import jaxpeaq
from benchmarks import baseline_losses, codec
from benchmarks.codec import LossFunction, TrainingRecipe
from benchmarks.measurement import print_table, run_process
from jaxpeaq.io.audio import AUDIO_SUFFIXES
from jaxpeaq.io.audio.reading import read_audio

_SPEECH = flags.DEFINE_string("speech", None, "The speech directory, which is encoded at 16 kHz.")
_MUSIC = flags.DEFINE_string("music", None, "The music directory, which is encoded at 32 kHz.")
_PEER_PYTHON = flags.DEFINE_string("peer_python", "python3", "A Python interpreter that can run metrics_peer.py.")
_STEP_COUNT = flags.DEFINE_integer("steps", 600, "The number of steps in each training run.", 1)
_SEED_COUNT = flags.DEFINE_integer("seeds", 3, "The number of training runs for each tuned recipe.", 2)
flags.register_multi_flags_validator([_SPEECH, _MUSIC], lambda values: any(values.values()), "pass --speech or --music")

_TARGET_RMS = 0.05
_WAVEFORM_WEIGHTS, _PERCEPTUAL_WEIGHTS, _LEARNING_RATES = (1, 5, 20), (0.3, 1, 3), (3e-3, 1.5e-3)


@dataclass
class CodecTask:
    directory: Path
    sample_rate: int
    metric_names: tuple[str, str]

    def load_clips(self, split: str) -> list[np.ndarray]:
        """Returns the split's clips as mono, normalised to `_TARGET_RMS`."""
        paths = sorted(path for path in (self.directory / split).iterdir() if path.suffix in AUDIO_SUFFIXES)
        return [
            _TARGET_RMS * clip / clip.std()
            for clip in (read_audio(path, self.sample_rate).mean(axis=1) for path in paths)
        ]

    def train_and_evaluate(self, recipe: TrainingRecipe, seed: int, split: str) -> list[float]:
        """Returns each metric's mean score on `split`, followed by the output's relative level in dB."""
        params = codec.train_codec(recipe, self.load_clips("train"), self.sample_rate, _STEP_COUNT.value, seed)
        clips = self.load_clips(split)
        decoded_clips = codec.apply_codec(params, clips, self.sample_rate)
        pairs = [np.stack(pair) for pair in zip(clips, decoded_clips, strict=True)]
        if not all(np.isfinite(pair).all() for pair in pairs):
            raise FloatingPointError(f"training diverged with {recipe}")
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, *pairs)
            script = Path(__file__).with_name("metrics_peer.py")
            scores = run_process(
                [_PEER_PYTHON.value, script, file.name, self.sample_rate, *self.metric_names]
            ).stdout.split()
        return [
            *map(float, scores),
            float(np.mean([20 * np.log10(decoded.std() / _TARGET_RMS) for _, decoded in pairs])),
        ]


def _tune_recipe(
    task: CodecTask,
    name: str,
    fixed_terms: dict[LossFunction, float],
    tuned_term: LossFunction,
    weights: tuple[float, ...],
) -> tuple[float, TrainingRecipe]:
    """Returns the best of four trials by mean score: three weights of `tuned_term`, then a second learning rate."""

    def run_trial(weight: float, learning_rate: float) -> tuple[float, float, float]:
        scores = task.train_and_evaluate(
            TrainingRecipe({**fixed_terms, tuned_term: weight}, learning_rate), 0, "validation"
        )
        print(f"{name}, weight {weight}, learning rate {learning_rate}: {np.round(scores, 3)}", flush=True)
        return float(np.mean(scores[:2])), weight, learning_rate

    best = max(run_trial(weight, _LEARNING_RATES[0]) for weight in weights)
    score, weight, learning_rate = max(best, run_trial(best[1], _LEARNING_RATES[1]))
    return score, TrainingRecipe({**fixed_terms, tuned_term: weight}, learning_rate)


def compare_losses(title: str, task: CodecTask) -> None:
    losses: dict[str, LossFunction] = {
        "STFT": partial(baseline_losses.compute_stft_loss, sample_rate=task.sample_rate),
        "mel": partial(baseline_losses.compute_mel_loss, sample_rate=task.sample_rate),
        "jaxpeaq": partial(jaxpeaq.loss, sample_rate=task.sample_rate),
    }
    names = {baseline_losses.compute_waveform_loss: "L1", **{loss: name for name, loss in losses.items()}}
    tuned = {
        name: _tune_recipe(task, name, {loss: 1}, baseline_losses.compute_waveform_loss, _WAVEFORM_WEIGHTS)
        for name, loss in losses.items()
    }
    best_baseline = max("STFT", "mel", key=lambda name: tuned[name][0])
    tuned["both"] = _tune_recipe(
        task, f"{best_baseline} and jaxpeaq", tuned[best_baseline][1].weights, losses["jaxpeaq"], _PERCEPTUAL_WEIGHTS
    )

    rows = []
    for score, recipe in tuned.values():
        scores = np.array([task.train_and_evaluate(recipe, seed + 1, "test") for seed in range(_SEED_COUNT.value)])
        terms = " + ".join(f"{weight:g} {names[loss]}" for loss, weight in recipe.weights.items())
        ranges = [
            f"{seed_scores.mean():.2f} ({seed_scores.min():.2f} to {seed_scores.max():.2f})" for seed_scores in scores.T
        ]
        rows.append([terms, recipe.learning_rate, score, *ranges])
        print(terms, np.round(scores, 3).tolist(), flush=True)
    header = ["loss", "learning rate", "validation", *task.metric_names, "level, dB"]
    print_table(f"{title}: the mean and the range of {_SEED_COUNT.value} seeds, on the test recordings", header, rows)


def main(_: list[str]) -> None:
    if _SPEECH.value:
        compare_losses("Speech", CodecTask(Path(_SPEECH.value), 16_000, ("Zimtohrli", "PESQ")))
    if _MUSIC.value:
        compare_losses("Music", CodecTask(Path(_MUSIC.value), 32_000, ("Zimtohrli", "ViSQOL")))


if __name__ == "__main__":
    app.run(main)
