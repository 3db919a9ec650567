"""Incremental scoring of aligned audio at 48 kHz, with the same result as scoring it in one call.

Only the level guard differs: it corrects each second by the level error so far, since it cannot read the audio again.
A stream is a pytree of fixed shape, so it can be a scan's carry.

>>> stream = jaxpeaq.stream.start(channels=2)
>>> for offset in range(0, 96_000, 1000):
...     block = slice(offset, offset + 1000)
...     stream = jaxpeaq.stream.update(stream, reference[:, block], test[:, block])
>>> print(f"{jaxpeaq.stream.read(stream)['odg']:.2f}")
-0.21
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxpeaq.constants import FRAME_MULTIPLE, HOP_SAMPLES
from jaxpeaq.engine.inputs import coerce_pair
from jaxpeaq.engine.level_passes import advance_passes, replicate_state, select_lowest_grades
from jaxpeaq.engine.stepping import (
    StepState,
    create_initial_state,
    get_chunk_frame_count,
    mix_pair,
    process_chunk,
    scan_chunks,
)
from jaxpeaq.errors import InputError
from jaxpeaq.grading.model import Model
from jaxpeaq.grading.registry import ModelLike, load_model
from jaxpeaq.listening import DEFAULT_LISTENING, Listening
from jaxpeaq.ops.backends import dispatch_by_platform, get_backend, get_default_device, use_backend

__all__ = ["start", "update", "read"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ScoringStream:
    model: Model = field(metadata={"static": True})
    listening: Listening
    states: StepState  # stacked, one for each pass of the level guard
    buffer: Array  # [signal, channels, samples of one chunk]: samples that do not yet fill a chunk
    buffered_sample_count: Array


def start(
    channels: int,
    *,
    model: ModelLike = "basic",
    listening: Listening = DEFAULT_LISTENING,
    dtype: DTypeLike = np.float32,
) -> ScoringStream:
    """An empty stream, whose arithmetic is in `dtype`. `model` and `listening` are as in `odg`.

    Raises an `InputError` unless `channels` is 1 or 2.
    """
    if channels not in (1, 2):
        raise InputError(f"a stream has 1 or 2 channels, not {channels}")
    model = load_model(model)
    listening.validate_ranges()
    with use_backend(get_backend(get_default_device())):
        buffer = jnp.zeros((2, channels, (get_chunk_frame_count() + 1) * HOP_SAMPLES), dtype)
    listening = Listening(*(jnp.asarray(value, dtype) for value in listening))
    states = replicate_state(create_initial_state(model, channels, buffer.dtype))
    return ScoringStream(model, listening, states, buffer, jnp.zeros((), np.int32))


@jax.jit
def update(stream: ScoringStream, reference: ArrayLike, test: ArrayLike) -> ScoringStream:
    """The stream after one more block of each signal: float [channels, samples] or [samples], of one length.

    Blocks may be of any size, and each size compiles once. A stereo block in a mono stream raises an `InputError`.
    """
    block = jnp.stack(coerce_pair(reference, test)).astype(stream.buffer.dtype)
    channel_count = stream.buffer.shape[1]
    if block.shape[1] > channel_count:
        raise InputError("this stream was started with one channel, but the block has two")
    return _append_block(stream, jnp.broadcast_to(block, (2, channel_count, block.shape[-1])))


@dispatch_by_platform
def _append_block(stream: ScoringStream, block: Array) -> ScoringStream:
    """Processes every chunk that the [signal, channels, samples] `block` completes, and buffers the remainder."""
    chunk_length = stream.buffer.shape[-1]
    chunk_stride = chunk_length - HOP_SAMPLES
    samples = jnp.pad(stream.buffer, ((0, 0), (0, 0), (0, block.shape[-1] + chunk_stride)))
    samples = lax.dynamic_update_slice_in_dim(samples, block, stream.buffered_sample_count, axis=2)
    sample_count = stream.buffered_sample_count + block.shape[-1]
    consumed_count = jnp.maximum(sample_count - HOP_SAMPLES, 0) // chunk_stride * chunk_stride
    starts = range(0, block.shape[-1], chunk_stride)

    def advance_state(state: StepState, test_mix: Array, operands: tuple[Any, ...]) -> StepState:
        signals, valid_sample_count, stop_sample, listening = operands
        readers = [partial(lax.dynamic_slice_in_dim, signal, slice_size=chunk_length, axis=1) for signal in signals]
        return scan_chunks(stream.model, state, readers, starts, valid_sample_count, listening, stop_sample, test_mix)[
            0
        ]

    states = advance_passes(advance_state, stream.states, (samples, sample_count, consumed_count, stream.listening))
    buffer = lax.dynamic_slice_in_dim(samples, consumed_count, chunk_length, 2)
    return replace(stream, states=states, buffer=buffer, buffered_sample_count=sample_count - consumed_count)


@jax.jit
def read(stream: ScoringStream) -> dict[str, Array]:
    """The result of `scores` for all the audio so far, which is NaN before 0.6 s. The stream can still be updated."""
    samples = jnp.pad(stream.buffer, ((0, 0), (0, 0), (0, FRAME_MULTIPLE * HOP_SAMPLES)))

    def advance_state(state: StepState, test_mix: Array, operands: tuple[Any, ...]) -> StepState:
        signals, valid_sample_count, listening = operands
        pair = mix_pair(signals[0], signals[1], test_mix)
        return process_chunk(stream.model, state, pair, valid_sample_count, listening)[0]

    operands = samples, stream.buffered_sample_count, stream.listening
    states = dispatch_by_platform(partial(advance_passes, advance_state))(stream.states, operands)
    return select_lowest_grades(states.totals, stream.model.grade_names)
