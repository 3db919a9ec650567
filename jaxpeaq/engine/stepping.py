"""The step function, `state, chunk -> state`, and the loop that scans it over chunks."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.analysis import Analysis, ChunkParameters, SignalAnalysis, SignalFeatures, create_analysis
from jaxpeaq.constants import FRAME_MULTIPLE, HOP_SAMPLES
from jaxpeaq.listening import Listening
from jaxpeaq.ops.backends import ACCELERATOR, select_by_backend, use_backend
from jaxpeaq.ops.framing import WindowReader
from jaxpeaq.ops.layout import stack_pair
from jaxpeaq.state import StateStore
from jaxpeaq.warps import NO_WARPS, Warps


class StepState(NamedTuple):
    frame_count: Array  # frames analysed so far
    filter_states: dict[str, Array]
    totals: dict[str, Array]  # outputs for the audio so far


EMPTY_STATE = StepState(cast(Array, np.int32(0)), {}, {})  # the initial state of a pair that is a single chunk


class StepOutputs(NamedTuple):
    totals: dict[str, Array]  # outputs for the audio so far
    per_frame: dict[str, Array]  # outputs for each frame, or each timeline window, of this chunk


class OutputFunction(Hashable, Protocol):
    """Computes named outputs from a chunk's analysis. It must be hashable, since it is a static argument of jit."""

    @property
    def requires_16_bit_samples(self) -> bool:
        """Whether the samples must be rounded to 16 bits before the analysis."""

    def __call__(self, analysis: Analysis) -> StepOutputs: ...


def get_chunk_frame_count() -> int:
    """Returns the frames per chunk: few on a CPU, so that spectra stay in cache, and many to occupy an accelerator."""
    return select_by_backend(cpu=48, accelerator=960)


@contextmanager
def use_standard_promotion() -> Iterator[None]:
    """Overrides the caller's strict rank and dtype promotion settings, which the analysis does not satisfy."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@partial(jax.jit, static_argnums=0)
def process_chunk(
    output_function: OutputFunction,
    state: StepState,
    samples: Array,
    valid_sample_count: Array,
    listening: Listening,
    warps: Warps = NO_WARPS,
) -> tuple[StepState, dict[str, Array]]:
    """Analyses one chunk with the active backend.

    Args:
        output_function: computes the outputs from the chunk's analysis.
        state: from `create_initial_state`, or from the previous step.
        samples: [reference and test, channels, (frames + 1) * HOP_SAMPLES]. Chunks overlap by one hop.
        valid_sample_count: counted from the chunk's start. Later samples are ignored.
        listening: the listening conditions.
        warps: the statistics of the jumps that alignment removed.

    Returns:
        The next state, and the chunk's per-frame outputs.
    """
    hop_count, state_store = samples.shape[-1] // HOP_SAMPLES, StateStore(state.filter_states)
    chunk = ChunkParameters(hop_count, samples.dtype, state.frame_count, valid_sample_count, listening)
    signals = SignalAnalysis(samples, chunk, state_store, output_function.requires_16_bit_samples)
    return _compute_next_state(output_function, create_analysis(signals, chunk, state_store, warps))


@partial(jax.jit, static_argnums=0)
def process_features(
    output_function: OutputFunction,
    state: StepState,
    valid_sample_count: Array,
    listening: Listening,
    features: SignalFeatures,
    warps: Warps,
) -> tuple[StepState, dict[str, Array]]:
    """As `process_chunk`, from the precomputed `features` of both signals, which must include `hop_energies`."""
    energies, state_store = features.hop_energies, StateStore(state.filter_states)
    chunk = ChunkParameters(len(energies), energies.dtype, state.frame_count, valid_sample_count, listening)
    return _compute_next_state(output_function, create_analysis(features, chunk, state_store, warps))


def _compute_next_state(output_function: OutputFunction, analysis: Analysis) -> tuple[StepState, dict[str, Array]]:
    with use_standard_promotion():
        outputs = output_function(analysis)
    frame_count = analysis.chunk.start_frame + analysis.chunk.hop_count - 1
    return StepState(frame_count, analysis.state_store.next_states, outputs.totals), outputs.per_frame


def create_initial_state(
    output_function: OutputFunction, channel_count: int, dtype: np.dtype, frame_count: int = FRAME_MULTIPLE
) -> StepState:
    """Creates the state before any audio, which is the same for both backends.

    Args:
        output_function: determines which states exist.
        channel_count: 1 or 2.
        dtype: of the arithmetic.
        frame_count: of the chunk that is traced to find the states. It does not affect the result, but a later trace
            of the same size for an accelerator reuses this one.

    Returns:
        A state of NumPy zeros, so that nothing is compiled to create it.
    """
    samples = jax.ShapeDtypeStruct((2, channel_count, (frame_count + 1) * HOP_SAMPLES), dtype)
    listening = jax.tree.map(lambda _: jax.ShapeDtypeStruct((), dtype), Listening())
    with use_backend(ACCELERATOR):
        shapes = process_chunk.eval_shape(output_function, EMPTY_STATE, samples, np.int32(0), listening)[0]
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def mix_pair(reference: Array, test: Array, test_mix: Array | None) -> Array:
    """Stacks a pair for one pass of the level guard.

    Args:
        reference: [channels, samples].
        test: [channels, samples].
        test_mix: [2], the weights of `reference` and `test` in the sum that replaces `test`. None keeps `test`.

    Returns:
        [reference and test, channels, samples].
    """
    return stack_pair(reference, test if test_mix is None else test_mix[0] * reference + test_mix[1] * test)


def scan_chunks(
    output_function: OutputFunction,
    state: StepState,
    readers: Sequence[WindowReader],
    start_samples: range,
    valid_sample_count: Array,
    listening: Listening,
    stop_sample: Array | None = None,
    test_mix: Array | None = None,
) -> tuple[StepState, dict[str, Array]]:
    """Runs `process_chunk` over consecutive chunks.

    Args:
        output_function: computes the outputs from each chunk's analysis.
        state: the state before the first chunk. If there is only one, it may be `EMPTY_STATE`.
        readers: for the reference and the test. Each maps a chunk's start sample to its [channels, samples].
        start_samples: the start of each chunk.
        valid_sample_count: samples from this index on are ignored.
        listening: the listening conditions.
        stop_sample: chunks that start at or after this index are skipped, and their per-frame outputs are zeros.
        test_mix: as in `mix_pair`.

    Returns:
        The last state, and the per-frame outputs of all chunks, concatenated on axis 0.
    """

    def analyse_chunk(state: StepState, start_sample: Array) -> tuple[StepState, dict[str, Array]]:
        samples = mix_pair(readers[0](start_sample), readers[1](start_sample), test_mix)
        return process_chunk(output_function, state, samples, valid_sample_count - start_sample, listening)

    def skip_chunk(state: StepState, start_sample: Array) -> tuple[StepState, dict[str, Array]]:
        return state, jax.tree.map(jnp.zeros_like, jax.eval_shape(analyse_chunk, state, start_sample)[1])

    def advance_state(state: StepState, start_sample: Array) -> tuple[StepState, dict[str, Array]]:
        if stop_sample is None:
            return analyse_chunk(state, start_sample)
        return lax.cond(start_sample < stop_sample, analyse_chunk, skip_chunk, state, start_sample)

    if state is EMPTY_STATE:
        (start_sample,) = start_samples
        return analyse_chunk(state, jnp.int32(start_sample))
    starts = jnp.arange(start_samples.start, start_samples.stop, start_samples.step, dtype=np.int32)
    # Under shard_map, the initial carry must vary across the same devices as the samples.
    template = sum(read_window(starts[0])[0, 0] for read_window in readers) + valid_sample_count
    state = jax.tree.map(lambda leaf: leaf + jnp.zeros_like(template, leaf.dtype), state)
    # With checkpointing, the backward pass stores only the states between chunks.
    body = jax.checkpoint(advance_state, prevent_cse=False) if len(start_samples) > 1 else advance_state
    state, per_frame = lax.scan(body, state, starts)
    return state, {name: value.reshape(-1, *value.shape[2:]) for name, value in per_frame.items()}
