"""The epoch program: its dispatches, its compilations, streaming, and seeds under `vmap`."""

from dataclasses import replace
from functools import partial
from itertools import product

import jax
import numpy as np
import pytest

from jaxpref.model.listener_features import FIELD_SUBSETS
from jaxpref.model.preference import VARIANTS
from jaxpref.study.folds import FOLD_COUNT
from jaxpref.study.loading import load_study
from jaxpref.study.simulation import simulate_study
from jaxpref.training import memory_budget
from jaxpref.training.devices import DataParallelProgram
from jaxpref.training.settings import Settings
from jaxpref.training.trainer import Trainer

FROZEN_SETTINGS = Settings("as_l", batch_size=12, freeze_encoder=True)


@pytest.fixture(scope="module")
def study(study_directory):
    return load_study(study_directory)


@pytest.fixture
def dispatches(monkeypatch):
    """A list that receives the program and the arguments of each dispatch."""
    calls, call_program = [], DataParallelProgram.__call__

    def record_call(program, *arguments):
        calls.append((program, arguments))
        return call_program(program, *arguments)

    monkeypatch.setattr(DataParallelProgram, "__call__", record_call)
    return calls


def train_first_epoch(trainer):
    epochs = [0] * len(trainer.seeds)
    return trainer.train_epoch(epochs, trainer.plan_batches(epochs))


def test_an_epoch_with_its_validation_is_one_dispatch_of_indices(study, dispatches):
    trainer = Trainer(study, FROZEN_SETTINGS, None)
    train_first_epoch(trainer)
    dispatches.clear()
    _, margins = train_first_epoch(trainer)
    ((_, arguments),) = dispatches
    host_arrays = [leaf for leaf in jax.tree.leaves(arguments) if not isinstance(leaf, jax.Array)]
    assert all(array.dtype == np.int32 for array in host_arrays if array.ndim)
    assert sum(array.nbytes for array in host_arrays) < 64_000
    np.testing.assert_array_equal(
        margins, trainer.compute_margins([trainer.states[0]._asdict()], trainer.split.validation)
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_fold_seed_and_subset_has_one_program_and_small_arguments(variant):
    """The clips have the paper's 10 s, apart from one song's, so that the program has two padded lengths."""
    study = simulate_study(seconds=0.2)
    study = replace(study, clips=[np.broadcast_to(np.float32(0), (1001 if n < 60 else 300, 64)) for n in range(70)])
    signatures = set()
    for (seed, fields), fold in zip(product((0, 1), FIELD_SUBSETS), [*range(1, FOLD_COUNT + 1)] * 2, strict=False):
        executor = Trainer(
            study, Settings(variant, fold, seed=seed, listener_fields=fields, step_seconds=300), None
        )._executor
        steps = executor._pack_steps({})
        signatures.add((executor._program, tuple(leaf.shape for leaf in jax.tree.leaves(steps))))
        assert sum(leaf.nbytes for leaf in jax.tree.leaves(steps)) < 64_000 * len(steps.training.length_indices)
    assert len(signatures) == 1


def test_seeds_under_vmap_match_separate_runs(study):
    array_cache = {}
    losses, margins = train_first_epoch(Trainer(study, FROZEN_SETTINGS, None, array_cache, seeds=[0, 1]))
    assert abs(losses[0] - losses[1]) > 1e-3
    for seed in (0, 1):
        expected_losses, expected_margins = train_first_epoch(
            Trainer(study, replace(FROZEN_SETTINGS, seed=seed), None, array_cache)
        )
        np.testing.assert_allclose(losses[seed], expected_losses[0], atol=1e-3)
        np.testing.assert_allclose(margins[seed], expected_margins[0], atol=1e-2)


def test_a_streamed_study_gives_the_same_result_as_a_resident_one(study, monkeypatch, dispatches):
    expected = train_first_epoch(Trainer(study, FROZEN_SETTINGS, None))
    dispatches.clear()
    monkeypatch.setattr(memory_budget, "get_resident_frame_limit", lambda _: 100)
    actual = train_first_epoch(Trainer(study, FROZEN_SETTINGS, None))
    assert all(len(clips.mel) < study.frame_counts.sum() for _, (_, clips, _, _) in dispatches)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), actual, expected)


@pytest.mark.parametrize(
    ("settings", "seed_count", "expected_size"),
    [
        (Settings("ao"), 21, 1),
        (Settings("as_e", freeze_encoder=True), 21, 1),
        (Settings("as_l", freeze_encoder=True), 21, 21),
        (Settings("as_l", freeze_encoder=True), 50, 25),
        (Settings("as_p", freeze_encoder=True, step_seconds=10), 21, 7),
    ],
)
def test_seed_groups_are_equal_and_fit_the_memory_budget(study, settings, seed_count, expected_size):
    assert memory_budget.get_seed_group_size(study, settings, seed_count, jax.devices()[0]) == expected_size
