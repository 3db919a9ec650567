"""The power of each hop, and the running inner products of the four waveforms of a stereo pair."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.ops.framing import decimate_blocks
from jaxpeaq.ops.numerics import compute_safe_sqrt, contract_tensors, divide_or_zero, reduce_short_axis
from jaxpeaq.state import StateStore

type ChannelMix = tuple[int, int]  # the weights of the left and the right channel
type MixedSignal = tuple[int, ChannelMix]  # a signal's index, and a mix of its channels
LEFT, RIGHT, MIDDLE, SIDE = (1, 0), (0, 1), (1, 1), (1, -1)
REFERENCE, TEST = 0, 1
_STRIDE_SAMPLES, _SAMPLES_PER_HOP = 31, 32  # A few samples of each hop suffice.


class WaveformStatistics(NamedTuple):
    """Second-order statistics of the decimated waveforms."""

    powers: Array  # [signal, channels, frames], for this chunk
    inner_products: Array  # [signal, channel, signal, channel], up to the end of this chunk

    def compute_inner_product(self, x: MixedSignal, y: MixedSignal) -> Array:
        """Returns the scalar inner product of the waveforms that `x` and `y` specify."""
        terms = self.inner_products[x[0], :, y[0]] * np.outer(x[1], y[1]).astype(np.float32)
        return reduce_short_axis(jnp.add, terms.ravel(), 0)

    def compute_correlation(self, x: MixedSignal, y: MixedSignal) -> Array:
        """Returns the correlation, from -1 to 1, of the waveforms that `x` and `y` specify; 0 if either is silent."""
        norm_product = compute_safe_sqrt(jnp.abs(self.compute_inner_product(x, x) * self.compute_inner_product(y, y)))
        return divide_or_zero(self.compute_inner_product(x, y), norm_product)

    def compute_energy(self, signal: int) -> Array:
        """Returns the sum of squares over both channels of `signal`, which is `REFERENCE` or `TEST`."""
        return self.inner_products[signal, 0, signal, 0] + self.inner_products[signal, 1, signal, 1]


def decimate_hops(samples: Array) -> Array:
    """Selects a few samples of each hop.

    Args:
        samples: [signal, channels, (frames + 1) * HOP_SAMPLES]. No gradient flows to it.

    Returns:
        [signal, channels, frames, 32].
    """
    hops = lax.stop_gradient(samples[..., :-HOP_SAMPLES])
    return decimate_blocks(hops, HOP_SAMPLES, _STRIDE_SAMPLES, _SAMPLES_PER_HOP)


def compute_waveform_statistics(hops: Array, valid_frame_mask: Array, state_store: StateStore) -> WaveformStatistics:
    """Updates the statistics with one chunk. Each hop's mean is removed, since DC is inaudible.

    Args:
        hops: the result of `decimate_hops`. Mono is treated as two equal channels.
        valid_frame_mask: boolean [frames], False for padding.
        state_store: the filter states.

    Returns:
        The statistics.
    """
    hops = jnp.where(valid_frame_mask[:, None], hops - hops.mean(axis=-1, keepdims=True), 0)
    waveforms = jnp.broadcast_to(hops, (2, 2, *hops.shape[2:])).reshape(4, -1)
    chunk_products = contract_tensors("it,jt->ij", waveforms, waveforms)
    inner_products = state_store.accumulate_sum("waveform products", chunk_products[None])
    return WaveformStatistics((hops * hops).mean(axis=-1), inner_products.reshape(2, 2, 2, 2))
