"""The one compiled program of a variant: an epoch's training steps, followed by an evaluation.

It has three stages, and each is a loop whose step count is an argument. The program therefore serves every fold, and
with no training steps it also evaluates the test answers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpref.model.preference import PreferenceNetwork
from jaxpref.study.batches import BatchIndices
from jaxpref.training import step
from jaxpref.training.batch_assembly import ClipTable, FoldTables, assemble_batch, gather_clips


class Stages[Value](NamedTuple):
    """One value for each stage, in the order of execution, or None for a stage that is absent."""

    training: Value | None = None  # updates the state
    encoding: Value | None = None  # computes each evaluated clip's embedding once
    scoring: Value | None = None  # scores answers


class StageLayout(NamedTuple):
    """The static parameters of a stage."""

    lengths: tuple[int, ...]  # ascending: the padded frame counts that it is compiled for
    is_grouped: bool
    runs_encoder: bool


class StageSteps(NamedTuple):
    """The steps of one stage in one dispatch."""

    batches: BatchIndices  # each [step capacity, ...]; for the training of several runs, [step capacity, runs, ...]
    length_indices: Any  # [step capacity], into `StageLayout.lengths`
    step_count: Any  # a scalar


class RunArrays(NamedTuple):
    """The program's inputs that differ between seeds."""

    state: step.TrainState
    frozen_params: step.VariableTree
    embeddings: Any  # [clips, 512], or None for A+S-E
    seed: Any = None  # a uint32 scalar
    learning_rate: Any = None  # a float32 scalar


class EpochOutputs(NamedTuple):
    """The program's results. With one run, the arrays have no run axis."""

    states: list[step.TrainState]
    embeddings: list[Any]
    losses: Any  # [step capacity, runs]: of each training batch, before its update
    scores: Any  # [step capacity, runs, 2, pairs]


def run_epoch(
    network: PreferenceNetwork,
    layouts: Stages[StageLayout],
    runs: Sequence[RunArrays],
    clips: ClipTable,
    tables: FoldTables,
    steps: Stages[StageSteps],
) -> EpochOutputs:
    """Runs the steps of every stage.

    Args:
        network: in evaluation mode.
        layouts: of the stages to compile.
        runs: one for each seed. Several are trained together under `vmap`.
        clips: includes every clip that `steps` read.
        tables: the fold's.
        steps: of the same stages as `layouts`.

    Returns:
        Each run's new state and embeddings, and the results of the steps. Those past a stage's `step_count` are 0.
    """
    is_mapped = len(runs) > 1
    run = jax.tree.map(lambda *leaves: jnp.stack(leaves), *runs) if is_mapped else runs[0]
    loops = _StageLoops(network, clips, tables, (len(runs),) * is_mapped)
    losses = scores = None
    if layouts.training and steps.training:
        state, losses = loops.train_batches(run, layouts.training, steps.training)
        run = run._replace(state=state)
    if layouts.encoding and steps.encoding:
        run = run._replace(embeddings=loops.encode_batches(run, layouts.encoding, steps.encoding))
    if layouts.scoring and steps.scoring:
        scores = loops.score_batches(run, layouts.scoring, steps.scoring)
    results = [_select_row(run, index) for index in range(len(runs))] if is_mapped else [run]
    return EpochOutputs([result.state for result in results], [result.embeddings for result in results], losses, scores)


def _select_row(arrays: Any, index: int | Array) -> Any:
    return jax.tree.map(lambda x: x[index], arrays)


class _StageLoops(NamedTuple):
    """The stages. `vmap` is applied inside the loops, where it turns no update of their results into a scatter."""

    network: PreferenceNetwork
    clips: ClipTable
    tables: FoldTables
    run_shape: tuple[int, ...]  # (runs,), or () for one run

    def _map_runs(self, function: Callable[..., Any], in_axes: Any = 0) -> Callable[..., Any]:
        return jax.vmap(function, in_axes) if self.run_shape else function

    def _apply_to_batch(
        self,
        function: Callable[[int, RunArrays, BatchIndices], Any],
        run: RunArrays,
        layout: StageLayout,
        steps: StageSteps,
        index: Array,
        batch_axis: int | None = None,
    ) -> Any:
        """Calls `function(length, run, batch)` for each run, with the batch and the padded length of step `index`."""
        branches = [self._map_runs(partial(function, length), (0, batch_axis)) for length in layout.lengths]
        return lax.switch(steps.length_indices[index], branches, run, _select_row(steps.batches, index))

    def train_batches(self, run: RunArrays, layout: StageLayout, steps: StageSteps) -> tuple[step.TrainState, Array]:
        def differentiate_batch(length: int, run: RunArrays, indices: BatchIndices) -> Any:
            step_key = step.make_step_key(run.state, run.seed)
            inputs = gather_clips(self.clips, indices.clip_indices, length, jax.random.fold_in(step_key, 0))
            # Few distinct clips would make a noisy gradient, unless the clips of one group get the same random masks.
            if not layout.is_grouped:
                inputs = inputs._replace(noise_ids=jnp.arange(len(inputs.noise_ids)))
            batch = assemble_batch(inputs, indices, self.tables, None if layout.runs_encoder else run.embeddings)
            return step.compute_gradients(self.network.clone(train=True), run.state, run.frozen_params, batch, step_key)

        def train_batch(index: Array, carry: tuple[step.TrainState, Array]) -> tuple[step.TrainState, Array]:
            state, losses = carry
            loss, gradient, batch_stats = self._apply_to_batch(
                differentiate_batch, run._replace(state=state), layout, steps, index, batch_axis=0
            )
            state = self._map_runs(step.update_state)(state, gradient, batch_stats, run.learning_rate)
            return state, lax.dynamic_update_index_in_dim(losses, loss, index, 0)

        losses = jnp.zeros((len(steps.length_indices), *self.run_shape), np.float32)
        return lax.fori_loop(0, steps.step_count, train_batch, (run.state, losses))

    def encode_batches(self, run: RunArrays, layout: StageLayout, steps: StageSteps) -> Array:
        def update_embeddings(length: int, run: RunArrays, indices: BatchIndices) -> Array:
            inputs = gather_clips(self.clips, indices.clip_indices, length)
            embeddings = step.encode_clips(self.network, step.merge_variables(run.state, run.frozen_params), inputs)
            match_mask = jnp.arange(len(run.embeddings), dtype=np.int32)[:, None] == indices.clip_indices[None]
            return jnp.where(match_mask.any(1, keepdims=True), embeddings[match_mask.argmax(1)], run.embeddings)

        def encode_batch(index: Array, embeddings: Array) -> Array:
            return self._apply_to_batch(update_embeddings, run._replace(embeddings=embeddings), layout, steps, index)

        return lax.fori_loop(0, steps.step_count, encode_batch, run.embeddings)

    def score_batches(self, run: RunArrays, layout: StageLayout, steps: StageSteps) -> Array:
        def compute_scores(length: int, run: RunArrays, indices: BatchIndices) -> Array:
            inputs = gather_clips(self.clips, indices.clip_indices, length)
            batch = assemble_batch(inputs, indices, self.tables, run.embeddings)
            return step.score_batch(self.network, step.merge_variables(run.state, run.frozen_params), batch)

        def store_scores(index: Array, scores: Array) -> Array:
            batch_scores = self._apply_to_batch(compute_scores, run, layout, steps, index)
            return lax.dynamic_update_index_in_dim(scores, batch_scores, index, 0)

        step_capacity, *pair_shape = steps.batches.encoder_indices.shape
        scores = jnp.zeros((step_capacity, *self.run_shape, *pair_shape), np.float32)
        return lax.fori_loop(0, steps.step_count, store_scores, scores)
