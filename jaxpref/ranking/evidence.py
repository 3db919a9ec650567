"""The runs behind a personal ranking, and the evidence that listener features improved their held-out accuracy."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.report.intervals import estimate_clustered_mean
from jaxpref.runs.workdir import read_settings
from jaxpref.study.folds import compute_correctness

_VARIANT_PRECEDENCE = ("as_l", "as_p", "as_e", "ao")  # by the paper's accuracies, with the audio-only model last
_PER_RUN_SETTINGS = ("version", "variant", "listener_fields", "fold", "seed")


class DescriptionEffect(NamedTuple):
    """The accuracy of a variant minus that of the audio-only model, with its 95% interval over held-out listeners."""

    gain: float
    low: float
    high: float
    listener_count: int


def _iterate_finished_runs(directory: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in sorted(directory.glob("*/result.json")):
        with suppress(InputError):  # not a run's directory
            yield path.parent, read_settings(path.parent)


def select_runs(workdir: Path) -> list[Path]:
    """Selects the runs whose models rank for a listener.

    Args:
        workdir: of launch.train or launch.crossval.

    Returns:
        `workdir`, or a cross-validation's finished runs of its first variant among A+S-L, A+S-P, A+S-E and AO.
    """
    if read_settings(workdir)["fold"] != "all":
        return [workdir]
    runs = list(_iterate_finished_runs(workdir / "runs"))
    for variant in _VARIANT_PRECEDENCE:
        if paths := [path for path, s in runs if (s["variant"], s["listener_fields"]) == (variant, "all")]:
            return paths
    raise InputError(f"{workdir} has no finished model: run the same launch.crossval command to complete it")


def _read_predictions(run_directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the listener index and the correctness of each test answer."""
    path = run_directory / "predictions.json"
    try:
        record = json.loads(path.read_bytes())
        return np.array(record["listener"]), compute_correctness(np.array(record["log_odds"]))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged: run its training command again to restore it") from None


def estimate_description_effect(run_directory: Path) -> DescriptionEffect | None:
    """Compares a run's variant with `ao`, on every fold and seed that has both beside `run_directory`.

    Args:
        run_directory: a run. The others must have its data and settings, as those of one cross-validation do.

    Returns:
        The effect, or None unless such runs hold out at least two listeners.
    """
    settings = read_settings(run_directory)
    if settings["variant"] == "ao" or settings["folds_by"] != "listener":
        return None
    common_settings = {name: value for name, value in settings.items() if name not in _PER_RUN_SETTINGS}
    runs = {
        (s["variant"], s["listener_fields"], s["fold"], s["seed"]): path
        for path, s in _iterate_finished_runs(run_directory.resolve().parent)
        if common_settings == {name: value for name, value in s.items() if name not in _PER_RUN_SETTINGS}
        and (path / "predictions.json").exists()
    }
    listeners, differences = [], []
    for (variant, fields, fold, seed), path in runs.items():
        control_path = runs.get(("ao", "all", fold, seed))
        if control_path and (variant, fields) == (settings["variant"], settings["listener_fields"]):
            (listener_indices, correctness), (_, control_correctness) = map(_read_predictions, (path, control_path))
            listeners += listener_indices.tolist()
            differences += (correctness - control_correctness).tolist()
    if len(set(listeners)) < 2:
        return None
    return DescriptionEffect(*estimate_clustered_mean(np.array(differences), np.array(listeners)), len(set(listeners)))


def format_description_effect(effect: DescriptionEffect | None) -> str:
    """Returns a sentence that says whether listener features helped. `effect` is None if that is not known."""
    if effect is None:
        return (
            "Whether the description helps on held-out listeners is not known: "
            "launch.crossval --variants=ao,as_l measures it, and its directory can be the --workdir."
        )
    conclusion = "helped" if effect.low > 0 else "lowered the accuracy" if effect.high < 0 else "did not clearly help"
    return (
        f"On {effect.listener_count} held-out listeners the description {conclusion}: {effect.gain:+.3f} in accuracy "
        f"over the audio-only model (95% interval {effect.low:+.3f} to {effect.high:+.3f})."
    )
