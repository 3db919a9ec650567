"""The functions that executors compile, each of which advances the states of several streams.

A state is one vector, and is initially all zeros. Each function returns the next states and the results. A row of
results is the model set's `output_names` for the audio so far, followed by its `timeline_names` for this call as
[grades * windows]. A row of conditions is the fields of `Listening`, followed by those of `Warps`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.engine.shared_reference import RowStates, SharedReferenceStep
from jaxpeaq.engine.stepping import StepState, create_initial_state, process_chunk
from jaxpeaq.grading.model_set import ModelSet
from jaxpeaq.listening import Listening
from jaxpeaq.ops.framing import make_interleaved_window_reader
from jaxpeaq.ops.layout import gather_rows, join_arrays, join_independent_arrays, scatter_rows
from jaxpeaq.scoring.batching import ROW_SIZE, SLOT_COUNT, BatchShape, RowFields
from jaxpeaq.scoring.messages import SEGMENT_STRIDE
from jaxpeaq.warps import Warps

type Traceable = tuple[Callable[..., Any], tuple[jax.ShapeDtypeStruct, ...]]  # a function and its abstract arguments

MAX_TESTS_PER_CALL = 12
CPU_BUFFER_BYTES = 104 << 20  # one segment of stereo float32 for a reference and for `MAX_TESTS_PER_CALL` tests
CPU_BUFFER_MARGIN_BYTES = 1 << 20  # The program reads a full chunk even at the end of a signal.
_CONDITION_COUNT = len(Listening._fields) + len(Warps._fields)


class _VectorSerializer(NamedTuple):
    """The `StateSerializer` for the vector layouts in the module docstring."""

    model_set: ModelSet
    initial_states: RowStates

    def _flatten_states(self, states: RowStates) -> tuple[Array, Any]:
        """Returns the vector of `states` without their totals, and the inverse function."""
        tree = states.pair.frame_count, states.pair.filter_states, states.signal
        # One complex state would otherwise make the entire vector complex.
        vector, unravel = ravel_pytree(jax.tree.map(lambda x: (x.real, x.imag) if jnp.iscomplexobj(x) else x, tree))
        return vector, lambda vector: jax.tree.map(
            lambda x, parts: lax.complex(*parts) if jnp.iscomplexobj(x) else parts, tree, unravel(vector)
        )

    def unpack_row(self, vector: Array, conditions: Array) -> tuple[RowStates, Listening, Warps]:
        frame_count, filter_states, signal_states = self._flatten_states(self.initial_states)[1](vector)
        states = RowStates(signal_states, StepState(frame_count, filter_states, self.initial_states.pair.totals))
        listening, warps = conditions[: len(Listening._fields)], conditions[len(Listening._fields) :]
        return states, Listening(*listening), Warps(*warps)

    def pack_states(self, states: RowStates) -> Array:
        without_totals = states._replace(pair=states.pair._replace(totals={}))
        return join_independent_arrays(lambda tree: self._flatten_states(tree)[0], without_totals)

    def pack_results(self, totals: dict[str, Array], windows: dict[str, Array]) -> Array:
        outputs = join_arrays(partial(jnp.stack, axis=-1), [totals[name] for name in self.model_set.output_names])
        return jnp.concatenate([outputs, *(windows[name] for name in self.model_set.timeline_names)], axis=-1)

    def describe_states(self, row_count: int) -> jax.ShapeDtypeStruct:
        vector = jax.eval_shape(self.pack_states, self.initial_states)
        return jax.ShapeDtypeStruct((row_count, vector.size), vector.dtype)


def build_batched_step(model_set: ModelSet, shape: BatchShape, channel_count: int) -> Traceable:
    """Builds the accelerator's step, which advances a batch of independent pairs by one chunk each.

    Args:
        model_set: the models to evaluate.
        shape: the batch size and the frames per chunk.
        channel_count: 1 or 2.

    Returns:
        `advance_batch(state_table, samples, rows, conditions)` and its abstract arguments. `samples` is the output
        of `build_conversion`, and each row of `rows` starts with the fields of `RowFields`.
    """
    initial_state = create_initial_state(model_set, channel_count, np.dtype(np.float32), shape.frame_count)
    serializer = _VectorSerializer(model_set, RowStates({}, initial_state))

    def advance_row(vector: Array, samples: Array, valid_count: Array, conditions: Array) -> tuple[Array, Array]:
        states, listening, warps = serializer.unpack_row(vector, conditions)
        state, windows = process_chunk(model_set, states.pair, samples, valid_count, listening, warps)
        return serializer.pack_states(RowStates({}, state)), serializer.pack_results(state.totals, windows)

    def advance_batch(state_table: Array, samples: Array, rows: Array, conditions: Array) -> tuple[Array, Array]:
        fields = RowFields(*rows.T[: len(RowFields._fields)])
        vectors = gather_rows(state_table, fields.read_slot)
        vectors, results = jax.vmap(advance_row)(vectors, samples, fields.valid_count, conditions)
        return scatter_rows(state_table, fields.write_slot, vectors), results

    return advance_batch, (
        serializer.describe_states(SLOT_COUNT + 1),
        jax.ShapeDtypeStruct((shape.batch_size, 2, channel_count, (shape.frame_count + 1) * HOP_SAMPLES), np.float32),
        jax.ShapeDtypeStruct((shape.batch_size, ROW_SIZE), np.int32),
        jax.ShapeDtypeStruct((shape.batch_size, _CONDITION_COUNT), np.float32),
    )


def build_shared_reference_step(model_set: ModelSet, channel_count: int, dtype: np.dtype) -> Traceable:
    """Builds the CPU's step, which advances one reference and several tests by one segment.

    Args:
        model_set: the models to evaluate.
        channel_count: 1 or 2.
        dtype: of the samples in `buffer`.

    Returns:
        `advance_rows(states, buffer, offsets, row_count, valid_count, conditions)` and its abstract arguments. Row 0
        is the reference, and `row_count` rows are in use. `offsets` locate their interleaved samples in `buffer`.
    """
    step = SharedReferenceStep(model_set, channel_count, SEGMENT_STRIDE)
    serializer = _VectorSerializer(model_set, step.create_initial_states())

    def advance_rows(
        states: Array, buffer: Array, offsets: Array, row_count: Array, valid_count: Array, conditions: Array
    ) -> tuple[Array, Array]:
        read_window = make_interleaved_window_reader(buffer, channel_count, step.chunk_stride + HOP_SAMPLES)

        def read_chunk(row: Array, start_sample: Array) -> Array:
            return read_window(offsets[row] // channel_count + start_sample)

        states, totals, windows = step.process_block(serializer, states, read_chunk, row_count, valid_count, conditions)
        return states, serializer.pack_results(totals, windows)

    row_count, integer = 1 + MAX_TESTS_PER_CALL, jax.ShapeDtypeStruct((), np.int32)
    return advance_rows, (
        serializer.describe_states(row_count),
        jax.ShapeDtypeStruct((CPU_BUFFER_BYTES // dtype.itemsize,), dtype),
        jax.ShapeDtypeStruct((row_count,), np.int32),
        integer,
        integer,
        jax.ShapeDtypeStruct((row_count, _CONDITION_COUNT), np.float32),
    )
