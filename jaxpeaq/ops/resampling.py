"""Traceable resampling to 48 kHz, with the same pass band as the resampler for files."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.errors import InputError
from jaxpeaq.ops.framing import extract_frames
from jaxpeaq.ops.numerics import make_constant, multiply_matrices

_CUTOFF_FRACTION = 0.953  # of the lower Nyquist frequency
_ZERO_CROSSING_COUNT = 92
_KAISER_BETA = 12.8
_MAX_PHASE_COUNT = 1280
MIN_BLOCK_OUTPUTS = 128  # so that resampling is one efficient matrix multiplication


@partial(jax.jit, static_argnums=2)
def resample_to_48_khz(signal: Array, length: Array, sample_rate: int) -> tuple[Array, Array]:
    """Resamples a padded signal.

    Args:
        signal: [channels, samples].
        length: the number of samples that are not padding.
        sample_rate: of `signal`, in Hz.

    Returns:
        `signal` and `length` at 48 kHz.

    Raises:
        InputError: if the ratio of the sample rates needs too many filter phases, which no standard rate does.
    """
    divisor = math.gcd(SAMPLE_RATE, sample_rate)
    up, down = SAMPLE_RATE // divisor, sample_rate // divisor
    if max(up, down) > _MAX_PHASE_COUNT:
        raise InputError(f"cannot resample from {sample_rate} Hz in the graph; use a standard rate")
    up, down = (math.ceil(MIN_BLOCK_OUTPUTS / up) * factor for factor in (up, down))
    cutoff = _CUTOFF_FRACTION * min(1, up / down)
    half_width = math.ceil(_ZERO_CROSSING_COUNT / cutoff)
    time = np.arange(-half_width, down + half_width)[:, None] - np.arange(up) * down / up
    window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(1 - (time / half_width) ** 2, 0))) / np.i0(_KAISER_BETA)
    kernel = make_constant(cutoff * np.sinc(cutoff * time) * window)

    sample_count = signal.shape[-1]
    signal = jnp.where(lax.broadcasted_iota(np.int32, signal.shape, 1) < length, signal, 0)
    padded = jnp.pad(signal, ((0, 0), (half_width, half_width + down)))
    resampled = apply_polyphase_kernel(padded, kernel, down)[:, : sample_count * up // down]
    return resampled, length // down * up + length % down * up // down


def apply_polyphase_kernel(signal: Array, kernel: np.ndarray, stride: int) -> Array:
    """Resamples blocks of input that start `stride` samples apart.

    Args:
        signal: [channels, samples], already padded with the filter's context.
        kernel: [inputs of one block, outputs of one block].
        stride: in input samples.

    Returns:
        [channels, blocks * outputs], for every complete block.
    """
    blocks = extract_frames(signal, len(kernel), stride)
    return multiply_matrices(blocks, kernel).swapaxes(0, 1).reshape(len(signal), -1)
