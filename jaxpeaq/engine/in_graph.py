"""Evaluation of a pair of traced arrays as part of the caller's program."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxpeaq.constants import FRAME_MULTIPLE, HOP_SAMPLES
from jaxpeaq.engine.level_passes import advance_passes, replicate_state
from jaxpeaq.engine.stepping import (
    EMPTY_STATE,
    OutputFunction,
    StepOutputs,
    StepState,
    create_initial_state,
    get_chunk_frame_count,
    scan_chunks,
)
from jaxpeaq.listening import Listening
from jaxpeaq.ops.backends import ACCELERATOR, dispatch_by_platform, get_active_backend, use_backend
from jaxpeaq.ops.framing import make_window_reader
from jaxpeaq.ops.mapping import vmap_sequentially


@jax.jit(static_argnums=(0, 5), static_argnames="with_level_passes")
def scan_pair(
    output_function: OutputFunction,
    reference: Array,
    test: Array,
    length: Array,
    listening: Listening,
    max_chunk_frames: int | None = None,
    *,
    with_level_passes: bool = False,
) -> StepOutputs:
    """Evaluates `output_function` over every chunk of a pair.

    Args:
        output_function: computes the outputs from each chunk's analysis.
        reference: [channels, samples] at 48 kHz.
        test: the same shape as `reference`.
        length: the number of valid samples.
        listening: the listening conditions.
        max_chunk_frames: the maximum number of frames per chunk. The default depends on the backend.
        with_level_passes: whether to run the passes of `level_passes`.

    Returns:
        The outputs for the entire pair. With `with_level_passes`, each total has a leading axis for the passes, and
        there are no per-frame outputs.
    """

    @dispatch_by_platform
    def run_scan(*arrays: Array) -> StepOutputs:
        return vmap_sequentially(partial(_scan_arrays, output_function, max_chunk_frames, with_level_passes))(*arrays)

    return run_scan(reference, test, length, *(jnp.asarray(value, reference.dtype) for value in listening))


def _plan_chunks(sample_count: int, max_chunk_frames: int | None) -> range:
    """Returns the start samples of equal chunks that cover a pair, for the active backend."""
    frame_count = max(-(-sample_count // HOP_SAMPLES), 1)
    chunk_count = -(-frame_count // (max_chunk_frames or get_chunk_frame_count()))
    chunk_stride = HOP_SAMPLES * FRAME_MULTIPLE * -(-frame_count // (chunk_count * FRAME_MULTIPLE))
    return range(0, chunk_count * chunk_stride, chunk_stride)


def _scan_arrays(
    output_function: OutputFunction, max_chunk_frames: int | None, with_level_passes: bool, *arrays: Array
) -> StepOutputs:
    """`arrays` are the reference, the test, the length and the fields of `Listening`."""
    channel_count, sample_count = arrays[0].shape
    start_samples = _plan_chunks(sample_count, max_chunk_frames)
    # For a pair that is a single chunk on an accelerator, one trace finds the states and serves as that backend's step.
    traced_stride = use_backend(ACCELERATOR)(_plan_chunks)(sample_count, max_chunk_frames).step
    initial_state = create_initial_state(output_function, channel_count, arrays[0].dtype, traced_stride // HOP_SAMPLES)
    # Under shard_map, the CPU's inner loops need states that vary across devices, which only the scan provides.
    is_single_step = len(start_samples) == 1 and get_active_backend() == ACCELERATOR
    first_state = EMPTY_STATE if is_single_step else initial_state

    def run_pass(test_mix: Array | None, arrays: tuple[Array, ...]) -> tuple[StepState, dict[str, Array]]:
        reference, test, length, *conditions = arrays
        readers = [
            make_window_reader(x, start_samples.step + HOP_SAMPLES, start_samples[-1]) for x in (reference, test)
        ]
        valid_sample_count, listening = jnp.minimum(length, sample_count), Listening(*conditions)
        return scan_chunks(
            output_function, first_state, readers, start_samples, valid_sample_count, listening, test_mix=test_mix
        )

    if not with_level_passes:
        state, per_frame = run_pass(None, arrays)
        trimmed = {name: x[: sample_count * len(x) // start_samples.stop] for name, x in per_frame.items()}
        return StepOutputs(state.totals, trimmed)

    def compute_totals(_: StepState, test_mix: Array, arrays: tuple[Array, ...]) -> StepState:
        """Every pass starts from constant zeros, which the compiler folds, so only the totals are carried."""
        return run_pass(test_mix, arrays)[0]._replace(filter_states={})

    initial_states = replicate_state(initial_state._replace(filter_states={}))
    return StepOutputs(advance_passes(compute_totals, initial_states, arrays).totals, {})
