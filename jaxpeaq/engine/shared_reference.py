"""The step for one reference and several tests, which computes the reference's `SignalFeatures` only once.

One loop body computes the features of the reference and then of each test, so equal signals give bit-identical
features, and a pair's scores do not depend on the other tests. All signals finish a chunk before the next one starts,
so that the reference's features stay in cache. The totals are computed once, at the end of the block.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.analysis import ChunkParameters, SignalAnalysis, SignalFeatures, create_analysis
from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.engine.stepping import (
    OutputFunction,
    StepState,
    get_chunk_frame_count,
    process_features,
    use_standard_promotion,
)
from jaxpeaq.listening import Listening
from jaxpeaq.ops.layout import take_row
from jaxpeaq.state import ReadOnlyStateStore, StateStore
from jaxpeaq.warps import NO_WARPS, Warps

_FLOAT32 = np.dtype(np.float32)


class RowStates(NamedTuple):
    """The states of one row, which is the reference or a test."""

    signal: dict[str, Array]  # the filter states of `SignalAnalysis`
    pair: StepState  # unused in the reference's row


class StateSerializer(Protocol):
    """Converts a row's states, without their totals, to and from one vector."""

    def unpack_row(self, vector: Array, conditions: Array) -> tuple[RowStates, Listening, Warps]: ...

    def pack_states(self, states: RowStates) -> Array: ...


class BlockOutputs(NamedTuple):
    """The results of one block. Axis 0 of each array is the row."""

    state_vectors: Array
    totals: dict[str, Array]
    per_frame: dict[str, Array]


class _StepShapes(NamedTuple):
    """The abstract values of one chunk."""

    features: SignalFeatures  # of one signal: only those that the output function uses
    states: RowStates
    per_frame: dict[str, Any]


class _FeatureRecorder:
    """A proxy for `SignalFeatures` that records which features are read. Both of its signals are `signal`."""

    def __init__(self, signal: SignalAnalysis):
        self._signal = signal
        self.features: dict[str, Any] = {}

    @property
    def samples(self) -> Array:
        return self.expanded_samples[0]

    def __getattr__(self, name: str) -> Any:
        self.features[name] = getattr(self._signal, name)
        return jax.tree.map(_duplicate_signal, self.features[name])


@dataclass(frozen=True)
class SharedReferenceStep:
    output_function: OutputFunction
    channel_count: int
    block_stride: int  # samples per block, excluding the hop that overlaps the next block

    @cached_property
    def chunk_stride(self) -> int:
        """Samples per chunk, excluding the hop that overlaps the next chunk."""
        return min(HOP_SAMPLES * get_chunk_frame_count(), self.block_stride)

    @property
    def _hop_count(self) -> int:
        return self.chunk_stride // HOP_SAMPLES + 1

    @cached_property
    def _shapes(self) -> _StepShapes:
        def trace_chunk(samples: Array, zero: Array) -> tuple[SignalFeatures, RowStates, dict[str, Array]]:
            chunk = ChunkParameters(self._hop_count, _FLOAT32, zero, zero, Listening())
            signal_store, pair_store = StateStore({}), StateStore({})
            signal = SignalAnalysis(samples, chunk, signal_store, self.output_function.requires_16_bit_samples)
            recorder = _FeatureRecorder(signal)
            analysis = create_analysis(cast(SignalFeatures, recorder), chunk, pair_store, NO_WARPS)
            with use_standard_promotion():
                outputs = self.output_function(analysis)
            states = RowStates(signal_store.next_states, StepState(zero, pair_store.next_states, outputs.totals))
            return SignalFeatures(**recorder.features), states, outputs.per_frame

        samples = jax.ShapeDtypeStruct((1, self.channel_count, self.chunk_stride + HOP_SAMPLES), _FLOAT32)
        return _StepShapes(*jax.eval_shape(trace_chunk, samples, jax.ShapeDtypeStruct((), np.int32)))

    def create_initial_states(self) -> RowStates:
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self._shapes.states)

    def process_block(
        self,
        serializer: StateSerializer,
        state_vectors: Array,
        read_chunk: Callable[[Array, Array], Array],
        row_count: Array,
        valid_sample_count: Array,
        conditions: Array,
    ) -> BlockOutputs:
        """Advances the states of the reference, which is row 0, and of each test by one block.

        Args:
            serializer: unpacks and packs the rows of `state_vectors`.
            state_vectors: [rows, state size].
            read_chunk: maps a row index and a chunk's start sample to float32 [channels, chunk_stride + HOP_SAMPLES].
            row_count: the number of rows in use.
            valid_sample_count: samples from this index on are ignored in every row.
            conditions: [rows, ...], each row's listening conditions and warps, as `serializer` reads them.

        Returns:
            The next state vectors, and the outputs. Only the outputs of the tests' rows are meaningful.
        """
        shapes, round_to_16_bits = self._shapes, self.output_function.requires_16_bit_samples
        chunk_count, max_row_count = self.block_stride // self.chunk_stride, len(state_vectors)
        feature_names = tuple(name for name, shape in shapes.features._asdict().items() if shape is not None)
        compute_features = partial(_compute_signal_features, feature_names, round_to_16_bits)

        def run_iteration(iteration: Array, carry: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
            vectors, pair_features, block_outputs = carry
            chunk_index, row = lax.div(iteration, row_count), lax.rem(iteration, row_count)
            start_sample, vector = chunk_index * self.chunk_stride, take_row(vectors, row)
            states, listening, _ = serializer.unpack_row(vector, conditions[row])
            samples = read_chunk(row, start_sample)[None]
            signal_states, features = compute_features(
                states.pair.frame_count, states.signal, samples, valid_sample_count - start_sample, listening
            )
            pair_features = _update_slices(pair_features, features, jnp.minimum(row, 1), axis=1)

            def compute_next_vector(is_test: bool) -> tuple[Array, Any]:
                # Unpack again inside the branch, since XLA copies each array that a branch captures.
                (_, state), listening, warps = serializer.unpack_row(vector, conditions[row])
                per_frame = _make_zeros(shapes.per_frame)
                if is_test:
                    state, per_frame = process_features(
                        self.output_function, state, valid_sample_count - start_sample, listening, pair_features, warps
                    )
                return serializer.pack_states(RowStates(signal_states, state)), per_frame

            branches = partial(compute_next_vector, True), partial(compute_next_vector, False)
            vector, per_frame = lax.cond(row > 0, *branches)
            vectors = _update_slices(vectors, vector, row)
            return vectors, pair_features, _update_slices(block_outputs, per_frame, row * chunk_count + chunk_index)

        def compute_totals(vector: Array, row_conditions: Array) -> dict[str, Array]:
            (_, state), listening, warps = serializer.unpack_row(vector, row_conditions)
            chunk = ChunkParameters(self._hop_count, _FLOAT32, state.frame_count, valid_sample_count, listening)
            analysis = create_analysis(zero_features, chunk, ReadOnlyStateStore(state.filter_states), warps)
            with use_standard_promotion():
                return self.output_function(analysis).totals

        zero_features = jax.tree.map(_duplicate_signal, _make_zeros(shapes.features))
        iteration_count = row_count * jnp.clip(-(-valid_sample_count // self.chunk_stride), 1, chunk_count)
        initial_carry = state_vectors, zero_features, _make_zeros(shapes.per_frame, max_row_count * chunk_count)
        state_vectors, _, block_outputs = lax.fori_loop(0, iteration_count, run_iteration, initial_carry)
        per_frame = {name: x.reshape(max_row_count, -1, *x.shape[2:]) for name, x in block_outputs.items()}
        return BlockOutputs(state_vectors, jax.vmap(compute_totals)(state_vectors, conditions), per_frame)


@partial(jax.jit, static_argnums=(0, 1))
def _compute_signal_features(
    feature_names: tuple[str, ...],
    round_to_16_bits: bool,
    start_frame: Array,
    filter_states: dict[str, Array],
    samples: Array,
    valid_sample_count: Array,
    listening: Listening,
) -> tuple[dict[str, Array], SignalFeatures]:
    """Returns the next filter states and the named features of one signal's [1, channels, samples]."""
    chunk = ChunkParameters(samples.shape[-1] // HOP_SAMPLES, samples.dtype, start_frame, valid_sample_count, listening)
    signal = SignalAnalysis(samples, chunk, StateStore(filter_states), round_to_16_bits)
    with use_standard_promotion():
        features = SignalFeatures(**{name: getattr(signal, name) for name in feature_names})
    return signal.state_store.next_states, features


def _duplicate_signal(feature: Array) -> Array:
    return jnp.concatenate([feature, feature], axis=1)


def _make_zeros(shapes: Any, *leading_shape: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros((*leading_shape, *leaf.shape), leaf.dtype), shapes)


def _update_slices(buffers: Any, updates: Any, index: Array, axis: int = 0) -> Any:
    return jax.tree.map(partial(lax.dynamic_update_index_in_dim, index=index, axis=axis), buffers, updates)
