"""The experimental arms of a cross-validation: their training runs, one per fold and seed, and their predictions."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, product
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxpref.crossval.scheduling import TrainingJob, run_jobs
from jaxpref.model.listener_features import FIELD_SUBSETS, FIELDS
from jaxpref.runs.run import train_seeds
from jaxpref.study.folds import FOLD_COUNT
from jaxpref.study.study import Study
from jaxpref.training.memory_budget import get_seed_group_size
from jaxpref.training.settings import Settings
from jaxpref.weights.encoder_init import EncoderInit


class Arm(NamedTuple):
    """One model configuration under comparison, which is one column of the paper's tables."""

    variant: str
    fields: str = "all"  # a key of `FIELD_SUBSETS`


class ArmResult(NamedTuple):
    """An arm's predictions for the test answers of all folds. Each answer is tested once per seed."""

    log_odds: np.ndarray  # [seeds, answers], of the observed answer
    run_directories: list[Path]


def list_arms(study: Study, variants: Sequence[str], *, include_subsets: bool) -> list[Arm]:
    """Lists the arms to train.

    Args:
        study: determines which listener fields have values.
        variants: keys of `VARIANTS`. Duplicates are ignored.
        include_subsets: whether to add A+S-L, if it is among `variants`, on each field subset that has any value.

    Returns:
        The arms that use all fields, then those that use a subset.
    """
    has_values = ~np.isnan(study.listeners).all(axis=0)
    subset_names = [
        name for name, fields in FIELD_SUBSETS.items() if name != "all" and has_values[np.isin(FIELDS, fields)].any()
    ]
    subset_arms = [Arm("as_l", name) for name in subset_names if include_subsets and "as_l" in variants]
    return [*map(Arm, dict.fromkeys(variants)), *subset_arms]


def _get_run_directory(root: Path, arm: Arm, fold: int, seed: int) -> Path:
    return root / "runs" / f"{arm.variant}-{arm.fields}-fold{fold}-seed{seed}"


def train_arms(
    study: Study,
    base_settings: Settings,
    encoder_init: EncoderInit,
    root: Path,
    arms: list[Arm],
    seed_count: int,
    *,
    draw_curves: bool = False,
) -> None:
    """Trains every arm on every fold with every seed, on one device each. Finished runs are not repeated.

    Args:
        study: the answers and clips.
        base_settings: each run overrides their variant, listener fields, fold and seed.
        encoder_init: the encoder's initial weights.
        root: the cross-validation's directory.
        arms: from `list_arms`.
        seed_count: the seeds are 0 to `seed_count - 1`.
        draw_curves: whether to draw each run's learning curves.
    """
    jobs_by_seed: list[list[TrainingJob]] = [[] for _ in range(seed_count)]  # A job is listed under its lowest seed.
    for arm in arms:
        arm_settings = replace(base_settings, variant=arm.variant, listener_fields=arm.fields)
        group_size = get_seed_group_size(study, arm_settings, seed_count, jax.local_devices()[0])
        for seeds, fold in product(batched(range(seed_count), group_size), range(1, FOLD_COUNT + 1)):
            directories = {seed: _get_run_directory(root, arm, fold, seed) for seed in seeds}
            train = partial(train_seeds, study, replace(arm_settings, fold=fold), encoder_init, directories)
            jobs_by_seed[seeds[0]].append(TrainingJob(train, len(seeds)))
    run_jobs([job for jobs in jobs_by_seed for job in jobs], draw_figure=draw_curves)


def load_arm_result(root: Path, arm: Arm, seed_count: int) -> ArmResult:
    """Reads the predictions that `train_arms` saved.

    Args:
        root: the cross-validation's directory.
        arm: the arm to read.
        seed_count: the number of seeds to read.

    Returns:
        The predictions, with the folds concatenated in order.
    """
    directories = [
        [_get_run_directory(root, arm, fold, seed) for fold in range(1, FOLD_COUNT + 1)] for seed in range(seed_count)
    ]
    runs = [[json.loads((directory / "predictions.json").read_bytes()) for directory in row] for row in directories]
    log_odds = np.array([np.concatenate([run["log_odds"] for run in row]) for row in runs])
    return ArmResult(log_odds, [directory for row in directories for directory in row])
