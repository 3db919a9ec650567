"""Evaluation of untraced arrays from a Python loop over fixed-size blocks.

Audio of any length then needs one compiled step, and bounded memory. A block is one or more chunks.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.constants import HOP_SAMPLES, LEVEL_ERROR_KEY
from jaxpeaq.engine.level_passes import PASS_COUNT, compute_test_mix, has_level_error
from jaxpeaq.engine.stepping import OutputFunction, StepState, create_initial_state, get_chunk_frame_count, scan_chunks
from jaxpeaq.listening import Listening
from jaxpeaq.ops.backends import CPU, get_backend, get_default_device, use_backend
from jaxpeaq.ops.framing import make_window_reader

_CPU_BLOCK_FRAMES = 240  # several chunks, since a call from Python costs as much as several frames
_ALIGNMENT_BYTES = 64  # A CPU device uses an array with this alignment without copying it.

# The reference and the test, each [channels, stride + HOP_SAMPLES], and the number of valid samples.
type PairBlock = tuple[Any, Any, Any]


class LevelPass(NamedTuple):
    is_needed: Any
    test_mix: Any


def get_block_stride(backend: str) -> int:
    """Returns the samples between the starts of consecutive blocks for `backend`. Blocks overlap by one hop."""
    with use_backend(backend):
        return HOP_SAMPLES * max(_CPU_BLOCK_FRAMES, get_chunk_frame_count())


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    byte_count = math.prod(shape) * dtype.itemsize
    buffer = np.empty(byte_count + _ALIGNMENT_BYTES, np.uint8)
    return buffer[-buffer.ctypes.data % _ALIGNMENT_BYTES :][:byte_count].view(dtype).reshape(shape)


def process_pair(
    output_function: OutputFunction,
    reference: Any,
    test: Any,
    length: Any,
    listening: Listening,
    *,
    with_level_passes: bool = False,
) -> dict[str, Array]:
    """Evaluates `output_function` over a pair, on the device of its JAX arrays or else on the default device.

    Args:
        output_function: computes the outputs from each chunk's analysis.
        reference: a NumPy or JAX array of [channels, samples] at 48 kHz.
        test: the same shape as `reference`.
        length: the number of valid samples.
        listening: the listening conditions.
        with_level_passes: whether to run the passes of `level_passes`.

    Returns:
        The totals. With `with_level_passes`, each has a leading axis for the passes.
    """
    input_devices = [min(x.devices(), key=lambda device: device.id) for x in (reference, test) if isinstance(x, Array)]
    device = input_devices[0] if input_devices else get_default_device()
    stride = get_block_stride(get_backend(device))
    is_on_host = not input_devices or get_backend(device) == CPU
    if is_on_host:
        reference, test = (np.asarray(x)[:, : int(length)] for x in (reference, test))
        iterate_blocks = partial(_iterate_host_blocks, reference, test, stride)
    else:
        reference, test, length, listening = jax.device_put((reference, test, length, listening), device)
        iterate_blocks = partial(_iterate_device_blocks, reference, test, length, stride)

    def run_pass(level_pass: LevelPass | None) -> StepState:
        return deque(process_blocks(output_function, iterate_blocks(), listening, device, level_pass), maxlen=1)[0][0]

    base_state = run_pass(None)
    if not with_level_passes:
        return base_state.totals
    # For arrays on an accelerator the compiled step skips the passes, since reading the level error here would block.
    if is_on_host and not abs(float(base_state.totals[LEVEL_ERROR_KEY])) > 0:
        return _stack_totals([base_state.totals] * PASS_COUNT)
    states = [run_pass(_plan_pass(index, base_state)) for index in range(1, PASS_COUNT)]
    return _stack_totals([state.totals for state in (base_state, *states)])


@partial(jax.jit, static_argnums=0)
def _plan_pass(index: int, base_state: StepState) -> LevelPass:
    return LevelPass(has_level_error(base_state), compute_test_mix(index, base_state.totals[LEVEL_ERROR_KEY]))


@jax.jit
def _stack_totals(totals: list[dict[str, Array]]) -> dict[str, Array]:
    """A skipped pass still has its initial totals, so they are replaced with those of pass 0."""
    is_run = jnp.abs(totals[0][LEVEL_ERROR_KEY]) > 0
    return jax.tree.map(lambda *values: jnp.where(is_run, jnp.stack(values), values[0]), *totals)


def process_blocks(
    output_function: OutputFunction,
    blocks: Iterable[PairBlock],
    listening: Listening,
    device: Any,
    level_pass: LevelPass | None = None,
) -> Iterator[tuple[StepState, dict[str, Array]]]:
    """Evaluates `output_function` over the consecutive blocks of one pair.

    Args:
        output_function: computes the outputs from each chunk's analysis.
        blocks: from `make_block`, with the stride that `get_block_stride` returns for `device`.
        listening: the listening conditions.
        device: the JAX device to run on.
        level_pass: a pass of the level guard. By default, pass 0.

    Yields:
        The state after each block, and the block's per-frame outputs.
    """
    state = None
    for reference, test, valid_sample_count in blocks:
        if not state:
            state, base_pass = _get_initial_arrays(
                output_function, len(reference), reference.dtype, device, jax.enable_x64.value
            )
        with use_backend(get_backend(device)):
            state, per_frame = _process_block(
                output_function, state, reference, test, valid_sample_count, listening, level_pass or base_pass
            )
        yield state, per_frame


@cache
def _get_initial_arrays(
    output_function: OutputFunction, channel_count: int, dtype: np.dtype, device: Any, _is_x64_enabled: bool
) -> tuple[StepState, LevelPass]:
    """Returns the initial state and pass 0, on `device`. x64 is in the cache key because it widens the counters."""
    base_pass = LevelPass(np.True_, np.array([0, 1], dtype))
    return jax.device_put((create_initial_state(output_function, channel_count, dtype), base_pass), device)


@partial(jax.jit, static_argnums=0)
def _process_block(
    output_function: OutputFunction,
    state: StepState,
    reference: Array,
    test: Array,
    valid_sample_count: Array,
    listening: Listening,
    level_pass: LevelPass,
) -> tuple[StepState, dict[str, Array]]:
    """Scans the chunks of a block that contain valid samples."""
    stride = reference.shape[1] - HOP_SAMPLES
    chunk_stride = min(HOP_SAMPLES * get_chunk_frame_count(), stride)
    readers = [
        partial(lax.dynamic_slice_in_dim, x, slice_size=chunk_stride + HOP_SAMPLES, axis=1) for x in (reference, test)
    ]
    start_samples = range(0, stride, chunk_stride)
    stop_sample = jnp.where(level_pass.is_needed, jnp.maximum(valid_sample_count, 1), 0)
    return scan_chunks(
        output_function, state, readers, start_samples, valid_sample_count, listening, stop_sample, level_pass.test_mix
    )


def make_block(reference: np.ndarray, test: np.ndarray, stride: int) -> PairBlock:
    """Copies samples into a block in host memory.

    Args:
        reference: [channels, samples], with at most `stride + HOP_SAMPLES` samples.
        test: the same shape as `reference`.
        stride: from `get_block_stride`.

    Returns:
        The block. Its padding is uninitialised, since the step ignores it.
    """
    channel_count, valid_sample_count = reference.shape
    block = _allocate_aligned((2, channel_count, stride + HOP_SAMPLES), reference.dtype)
    block[0, :, :valid_sample_count], block[1, :, :valid_sample_count] = reference, test
    return block[0], block[1], np.int32(valid_sample_count)


def _iterate_host_blocks(reference: np.ndarray, test: np.ndarray, stride: int) -> Iterator[PairBlock]:
    for start_sample in range(0, max(reference.shape[1], 1), stride):
        sample_range = slice(start_sample, start_sample + stride + HOP_SAMPLES)
        yield make_block(reference[:, sample_range], test[:, sample_range], stride)


def _iterate_device_blocks(reference: Array, test: Array, length: Array, stride: int) -> Iterator[PairBlock]:
    """A new length recompiles only `_slice_block`, which is small."""
    for start_sample in range(0, max(reference.shape[1], 1), stride):
        yield _slice_block(reference, test, length, jax.device_put(np.int32(start_sample), length.sharding), stride)


@partial(jax.jit, static_argnums=4)
def _slice_block(reference: Array, test: Array, length: Array, start_sample: Array, stride: int) -> PairBlock:
    max_start = max(reference.shape[1] - 1, 0) // stride * stride
    reference, test = (make_window_reader(x, stride + HOP_SAMPLES, max_start)(start_sample) for x in (reference, test))
    return reference, test, length - start_sample
