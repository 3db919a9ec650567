"""Short-time spectra of frames that are two hops long.

Complex spectra omit the bins at 0 Hz and 24 kHz, which no stage needs and which would prevent vectorisation.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.constants import FRAME_SAMPLES, HOP_SAMPLES
from jaxpeaq.ops.backends import dispatch_by_backend, get_active_backend, use_backend
from jaxpeaq.ops.framing import extract_frames
from jaxpeaq.ops.hints import materialize_array, materialize_on_cpu
from jaxpeaq.ops.numerics import compute_squared_magnitude, make_constant


def _compute_offset_compensated_fft(samples: Array, window: np.ndarray, gain: Array) -> Array:
    # At high frequencies, silence with a DC offset has only the window's leakage, far below float32's rounding error,
    # and the bandwidth threshold is measured there. So one sample's value is subtracted, and its exact spectrum added.
    # With a strided slice in place of the gather, XLA would transpose all the samples for an accelerator.
    offset = extract_frames(lax.stop_gradient(samples[..., HOP_SAMPLES:]), 1, HOP_SAMPLES)
    leakage = np.fft.rfft(window)[1:-1]
    # Under shard_map, a custom gradient needs its inputs to vary across the same devices.
    scaled_window = make_constant(window) * gain + jnp.zeros_like(samples, shape=())
    bins, offset = _transform_frames(get_active_backend(), samples, offset, scaled_window), offset * gain
    return lax.complex(
        bins.real + offset * make_constant(leakage.real), bins.imag + offset * make_constant(leakage.imag)
    )


@dispatch_by_backend(cpu=_compute_offset_compensated_fft, accelerator=_compute_offset_compensated_fft)
def compute_windowed_fft(samples: Array, window: np.ndarray, gain: Array) -> Array:
    """Computes the spectrum of each frame.

    Args:
        samples: [signal, channels, (frames + 1) * HOP_SAMPLES].
        window: [FRAME_SAMPLES].
        gain: a scalar amplitude factor.

    Returns:
        Complex [frames, signal, channels, 1023], from bin 1.
    """
    frames = extract_frames(samples, FRAME_SAMPLES, HOP_SAMPLES)
    return jnp.fft.rfft(frames * make_constant(window)[None, None, None] * gain)[..., 1:-1]


def compute_power_spectra(spectra: Array) -> Array:
    """Computes power spectra in which an index is a bin's number.

    Args:
        spectra: complex [..., 1023], from bin 1.

    Returns:
        [..., 1025], with zeros at 0 Hz and 24 kHz.
    """
    return jnp.pad(materialize_array(compute_squared_magnitude(spectra)), [(0, 0)] * (spectra.ndim - 1) + [(1, 1)])


def take_bins(spectra: Array, bin_count: int | None = None) -> Array:
    """Selects the lowest bins of spectra that have several consumers, so that a CPU computes them once.

    Args:
        spectra: [..., bins].
        bin_count: the number of bins, or None for all.

    Returns:
        `spectra[..., :bin_count]`.
    """
    return materialize_on_cpu(spectra if bin_count is None else spectra[..., :bin_count])


def _compute_real_fft(frames: Array) -> Array:
    """Uses a complex transform of the even and odd samples, which on a CPU takes three quarters of the time.

    Both backends use it: an H100 gained only 3% from the real transform, whose rounding errors change the bandwidths.
    """
    even, odd = (lax.slice_in_dim(frames, start, None, 2, axis=-1) for start in (0, 1))
    return _unpack_real_spectrum(jnp.fft.fft(lax.complex(even, odd))[..., 1:])


def _unpack_real_spectrum(packed: Array) -> Array:
    """Combines each bin with its mirror image. The gradient applies the same step, before its FFT."""
    mirrored, angle = packed[..., ::-1], 2 * np.pi * np.arange(1, HOP_SAMPLES)[None, None, None] / FRAME_SAMPLES
    cos, sin = np.cos(angle).astype(packed.real.dtype), np.sin(angle).astype(packed.real.dtype)
    odd_real, odd_imag = packed.imag + mirrored.imag, mirrored.real - packed.real
    real = packed.real + mirrored.real + cos * odd_real + sin * odd_imag
    return lax.complex(real / 2, (packed.imag - mirrored.imag + cos * odd_imag - sin * odd_real) / 2)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _transform_frames(backend: str, samples: Array, offset: Array, window: Array) -> Array:
    return _compute_real_fft((extract_frames(samples, FRAME_SAMPLES, HOP_SAMPLES) - offset) * window[None, None, None])


def _transform_frames_backward(inputs: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, None, Array]:
    """Uses overlap-add. The automatic gradient has a scatter and a full-length complex FFT."""
    samples, offset, window = inputs
    packed = jnp.fft.fft(jnp.pad(materialize_on_cpu(_unpack_real_spectrum(cotangent)), [(0, 0)] * 3 + [(1, 0)]))
    frames = materialize_on_cpu(jnp.stack([packed.real, -packed.imag], axis=-1))
    frames = frames.reshape(*packed.shape[:-1], FRAME_SAMPLES)
    halves = slice(HOP_SAMPLES), slice(HOP_SAMPLES, None)
    heads, tails = (frames[..., half] * window[None, None, None, half] for half in halves)
    hops = jnp.concatenate([heads[:1], heads[1:] + tails[:-1], tails[-1:]])
    window_cotangent = jnp.sum(frames * (extract_frames(samples, FRAME_SAMPLES, HOP_SAMPLES) - offset), axis=(0, 1, 2))
    return jnp.moveaxis(materialize_on_cpu(hops), 0, 2).reshape(samples.shape), None, window_cotangent


_transform_frames.defvjp(
    lambda backend, *inputs: (_transform_frames(backend, *inputs), inputs),
    lambda backend, *arguments: use_backend(backend)(_transform_frames_backward)(*arguments),
)
