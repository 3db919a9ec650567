"""Accuracy of the preference models on held-out audio.

python -m benchmarks.preference --ratings=TABLE[,TABLE...] --held_out=DIR --sources=AUDIO_DIRECTORY --output=DIR

`--held_out` is the output of benchmarks.listeners. Finished training runs in `--output` are reused.
"""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile
from absl import app, flags, logging
from scipy import signal
from scipy.special import expit

import jaxpref
from benchmarks import pair_generation
from benchmarks.measurement import print_table, run_module
from jaxpeaq.io.tables.table import Table
from jaxpref import measures
from jaxpref.crossval.arms import Arm, load_arm_result
from jaxpref.crossval.report import compute_calibration
from jaxpref.model.preference_curve import fit_curve
from jaxpref.prediction_table import predict_table
from jaxpref.study.answers import read_answers
from jaxpref.study.folds import compute_correctness

_RATINGS = flags.DEFINE_list(
    "ratings", None, "Ratings tables, each in a directory named after its test.", required=True
)
_FOLD_MODEL_DIRECTORY = flags.DEFINE_string("held_out", None, "The directory of without-TEST.json.", required=True)
_SOURCES = flags.DEFINE_string("sources", None, "Clean recordings that are in none of the tests.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "The output directory for the training runs.", required=True)
_TRAINING_FLAGS = flags.DEFINE_list("training", ["--freeze_encoder"], "Further flags for launch.crossval.")
_ONLY = flags.DEFINE_list("only", ["ready_made", "unheard", "damage"], "The sections to run.")
_MODEL_FLAGS = {"the paper's": ["--nodamage_guard"], "default": [], "with reference": ["--with_reference"]}
_EXCERPTS_PER_SOURCE, _EXCERPT_SECONDS = 4, 3


def _get_fold_model_path(table: Path) -> Path:
    return Path(_FOLD_MODEL_DIRECTORY.value) / f"without-{table.parent.name}.json"


def _score_answers(table: Path) -> np.ndarray:
    """Returns [2, answers] scores of the preferred and the other clip, from a `mushra` fitted without this test."""
    pairs = [(answer.reference, clip) for answer in read_answers(table) for clip in (answer.preferred, answer.other)]
    distinct = sorted(set(pairs))
    scores = dict(zip(distinct, measures.compute_model_scores(distinct, _get_fold_model_path(table)), strict=True))
    return np.reshape([scores[pair] for pair in pairs], (-1, 2)).T


def evaluate_ready_made(tables: list[Path]) -> None:
    tests = {table.parent.name: scores for table in tables if (scores := _score_answers(table)).size}
    predicted = {
        name: fit_curve([other_scores for other, other_scores in tests.items() if other != name]).compute_log_odds(
            *scores
        )
        for name, scores in tests.items()
    }
    rows = []
    for name, log_odds in (predicted | {"all together": np.concatenate(list(predicted.values()))}).items():
        statistics = (
            compute_correctness(log_odds).mean(),
            compute_calibration(log_odds).expected_error,
            np.mean(expit(-log_odds) ** 2),
        )
        rows.append([name, len(log_odds), *map(float, statistics)])
    title = f"The ready-made model, with each test left out. On all of them: {fit_curve(list(tests.values()))}"
    print_table(title, ["test", "answers", "accuracy", "calibration error", "Brier score"], rows)


def _run_crossval(table: Path, model: str) -> Path:
    workdir = Path(_OUTPUT.value) / table.parent.name / model.replace(" ", "-")
    if not (workdir / "report.md").exists():
        common_flags = "--variants=ao", "--folds_by=item", "--panns=none", f"--mushra={_get_fold_model_path(table)}"
        run_module(
            "launch.crossval",
            f"--data={table}",
            f"--workdir={workdir}",
            *common_flags,
            *_TRAINING_FLAGS.value,
            *_MODEL_FLAGS[model],
        )
    return workdir


def evaluate_unseen_items(tables: list[Path]) -> None:
    accuracies, models = {}, ("default", "with reference")  # The damage guard changes no accuracy.
    for table in tables:
        trained = [load_arm_result(_run_crossval(table, model), Arm("ao"), 1).log_odds for model in models]
        margins = np.subtract(*_score_answers(table)), *trained
        accuracies[table.parent.name] = [float(compute_correctness(margin).mean()) for margin in margins]
    accuracies["mean"] = np.mean(list(accuracies.values()), axis=0).tolist()
    rows = [[name, *(f"{accuracy:.4f}" for accuracy in row)] for name, row in accuracies.items()]
    print_table("Accuracy of AO on held-out items", ["test", "comparing mushra", *models], rows)


def _generate_degradations(clean: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    for peak_fraction in (0.1, 0.25):
        yield "clipped", np.clip(clean, *peak_fraction * np.abs(clean).max() * np.array([-1, 1]))
    for snr in (10, 20):
        yield "noisy", clean + rng.normal(0, clean.std() * 10 ** (-snr / 20), clean.shape)
    for cutoff_hz in (2000, 3500):
        yield (
            "muffled",
            signal.sosfilt(signal.butter(8, cutoff_hz, fs=pair_generation.SAMPLE_RATE, output="sos"), clean, axis=0),
        )


def _write_degraded_pairs(table: Path) -> list[str]:
    """Writes pairs of a clean and a degraded clip, and returns the kind of each pair's degradation."""
    table.parent.mkdir(parents=True, exist_ok=True)
    rng, sample_count, kinds = np.random.default_rng(1), _EXCERPT_SECONDS * pair_generation.SAMPLE_RATE, list[str]()
    lines = ["reference,audio_a,audio_b"]
    for index, source in enumerate(pair_generation.load_sources(Path(_SOURCES.value)) * _EXCERPTS_PER_SOURCE):
        clean = source[rng.integers(len(source) - sample_count) :][:sample_count, 0] * rng.uniform(0.2, 0.8)
        soundfile.write(table.with_name(f"{index}.wav"), clean, pair_generation.SAMPLE_RATE)
        for kind, audio in _generate_degradations(clean, rng):
            soundfile.write(table.with_name(name := f"{index}-{len(kinds)}.wav"), audio, pair_generation.SAMPLE_RATE)
            kinds.append(kind)
            lines.append(f"{index}.wav,{index}.wav,{name}")
    table.write_text("\n".join(lines))
    return kinds


def evaluate_damage_guard(tables: list[Path]) -> None:
    pairs, rows = Path(_OUTPUT.value) / "damage" / "pairs.csv", []
    kinds = np.array(_write_degraded_pairs(pairs))
    run_directories = {
        (t.parent.name, m): _run_crossval(t, m) / "runs/ao-all-fold1-seed0" for t in tables for m in _MODEL_FLAGS
    }
    for name, model in {
        **{n: jaxpref.load(f) for n, f in run_directories.items()},
        ("", "ready-made"): jaxpref.load(),
    }.items():
        predict_table(model, Table(pairs, ("audio_a",)), jaxpref.describe(), None, output := io.BytesIO())
        predicted = csv.DictReader(output.getvalue().decode().splitlines())
        prefers_clean = np.array([float(row["probability_a"]) > 0.5 for row in predicted])
        rows.append([*name, *(float(prefers_clean[kinds == kind].mean()) for kind in np.unique(kinds))])
    title = f"The fraction of {len(kinds)} pairs in which the clean clip is preferred to a simulated degradation"
    print_table(title, ["trained on", "model", *np.unique(kinds)], rows)


def main(_: list[str]) -> None:
    sections: dict[str, Callable[[list[Path]], None]] = {
        "ready_made": evaluate_ready_made,
        "unheard": evaluate_unseen_items,
        "damage": evaluate_damage_guard,
    }
    logging.set_verbosity(logging.WARNING)
    for name in _ONLY.value:
        sections[name]([Path(table).resolve() for table in _RATINGS.value])


if __name__ == "__main__":
    app.run(main)
