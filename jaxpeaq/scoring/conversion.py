"""The device program that turns a batch's pages of raw samples into float32 at 48 kHz."""

import math
from functools import cache, partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import soxr
from jax import Array, lax

from jaxpeaq.constants import HOP_SAMPLES, INT16_FULL_SCALE, SAMPLE_RATE
from jaxpeaq.ops.resampling import MIN_BLOCK_OUTPUTS, apply_polyphase_kernel
from jaxpeaq.scoring.batching import PAGE_BYTES, ROW_SIZE, BatchShape, RowFields
from jaxpeaq.scoring.messages import Signal
from jaxpeaq.scoring.rate_ratio import RateRatio, get_rate_ratio
from jaxpeaq.scoring.tracing import Traceable


def build_conversion(shape: BatchShape, sample_rate: int, channel_count: int) -> Traceable:
    """Builds the conversion for one batch shape and input format.

    Args:
        shape: of one call.
        sample_rate: of the input, in Hz.
        channel_count: of the output. A mono input is duplicated.

    Returns:
        `convert_batch(rows, *pages)` and the shapes of its arguments. It returns float32
        [batch, reference and test, channels, (frames + 1) * HOP_SAMPLES].
    """
    output_count = (shape.frame_count + 1) * HOP_SAMPLES

    def convert_signal(words: Array, position: Array, fields: Array) -> Array:
        signal = Signal(*cast(Any, fields))
        if sample_rate == SAMPLE_RATE:
            return _gather_samples(words, signal, position, output_count, channel_count)
        ratio, kernel = _measure_soxr_kernel(sample_rate)
        block_index, phase = jnp.divmod(signal.phase + position, ratio.up)
        input_count = (math.ceil(output_count / ratio.up) + 1) * ratio.down + 2 * ratio.radius
        start = signal.origin + block_index * ratio.down - ratio.radius
        resampled = apply_polyphase_kernel(
            _gather_samples(words, signal, start, input_count, channel_count), kernel, ratio.down
        )
        return lax.dynamic_slice_in_dim(resampled, phase, output_count, axis=1)

    def convert_batch(rows: Array, *pages: Array) -> Array:
        # Fused into the gather, the concatenation would search the pages for every sample.
        words = lax.optimization_barrier(jnp.concatenate(pages))
        signals = rows[:, len(RowFields._fields) :].reshape(-1, len(Signal._fields))
        samples = jax.vmap(partial(convert_signal, words))(rows[:, 0].repeat(2), signals)
        return samples.reshape(len(rows), 2, channel_count, output_count)

    rows = jax.ShapeDtypeStruct((shape.batch_size, ROW_SIZE), np.int32)
    return convert_batch, (rows, *[jax.ShapeDtypeStruct((PAGE_BYTES // 2,), np.int16)] * shape.page_count)


def _gather_samples(words: Array, signal: Signal, start: Array, sample_count: int, channel_count: int) -> Array:
    """Returns float32 [channel_count, sample_count] from index `start`, with zeros outside the signal."""
    index, word_count = start + lax.broadcasted_iota(np.int32, (1, sample_count), 1), signal.item_size >> 1
    channel = jnp.minimum(np.arange(channel_count, dtype=np.int32)[:, None], signal.channel_count - 1)
    word_index = (signal.byte_offset >> 1) + (index * signal.channel_count + channel) * word_count
    low, high = (words.at[word_index + extra].get(mode="clip").astype(np.int32) for extra in (0, word_count - 1))
    as_float32 = lax.bitcast_convert_type(high << 16 | low & 0xFFFF, np.float32)
    samples = jnp.where(word_count == 2, as_float32, low.astype(np.float32) / INT16_FULL_SCALE)
    return jnp.where((index >= 0) & (index < signal.sample_count), samples, 0)


@cache
def _measure_soxr_kernel(sample_rate: int) -> tuple[RateRatio, np.ndarray]:
    """Returns the ratio of one block, and soxr's impulse responses as [down + 2 radius, up].

    With soxr's own filter, a pair scores the same whether the host or the device resamples it.
    """
    up, down, radius = get_rate_ratio(sample_rate)
    period_count = math.ceil(MIN_BLOCK_OUTPUTS / up)
    ratio = RateRatio(period_count * up, period_count * down, radius)
    lead_block_count, input_count = math.ceil(radius / ratio.down), ratio.down + 2 * radius
    impulses = np.zeros((input_count, (2 * lead_block_count + 1) * ratio.down), np.float32)
    impulses[np.arange(input_count), lead_block_count * ratio.down - radius + np.arange(input_count)] = 1
    responses = soxr.resample(impulses.ravel(), sample_rate, SAMPLE_RATE).reshape(input_count, -1, ratio.up)
    return ratio, responses[:, lead_block_count]
