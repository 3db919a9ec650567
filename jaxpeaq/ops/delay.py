"""Traceable estimation and removal of a constant integer delay.

The waveforms give the exact delay of a codec that preserves phase. A generative one does not, and its waveform
correlates best at an arbitrary pitch period, so its delay is taken from the envelopes of frequency bands.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import dispatch_by_platform
from jaxpeaq.ops.framing import extract_frames
from jaxpeaq.ops.mapping import vmap_sequentially
from jaxpeaq.ops.numerics import divide_or_zero, interpolate_parabolic_peak

_WHITENING_EXPONENT = 0.75  # At 1, the phase transform, bins that hold only noise would have full weight.
_MIN_WAVEFORM_CORRELATION = 0.7  # Below it, the envelopes must confirm the waveforms' delay.
_HOP_SECONDS, _HOPS_PER_FRAME = 0.005, 4  # The hop is rounded to a power of 2 samples.
_BINS_PER_BAND, _MAX_BAND_COUNT = 8, 20  # up to about 8 kHz
_ENVELOPE_EXPONENT = 0.15  # of a band's energy


@jax.jit(static_argnums=(3, 4))
def estimate_integer_delay(reference: Array, test: Array, length: Array, max_delay: int, sample_rate: int) -> Array:
    """Estimates a test's delay, whatever its gain and polarity.

    Args:
        reference, test: [channels, samples].
        length: the number of samples that are not padding.
        max_delay: the largest magnitude of the result, in samples.
        sample_rate: in Hz.

    Returns:
        An int32 scalar, positive if the test is late. It is 0 if either signal is silent or not finite.
    """
    hop_length = 1 << round(math.log2(_HOP_SECONDS * sample_rate))
    estimate = partial(_estimate_delay, min(max_delay, reference.shape[1] - 1), hop_length)
    estimate_on_platform = dispatch_by_platform(lambda *arrays: vmap_sequentially(estimate)(*arrays))
    return estimate_on_platform(lax.stop_gradient(reference), lax.stop_gradient(test), length)


def _estimate_delay(max_delay: int, hop_length: int, reference: Array, test: Array, length: Array) -> Array:
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        # Both signals are cut at the same indices. Without a fade, those edges would correlate at lag 0.
        indices = lax.iota(np.int32, reference.shape[1])
        fade = jnp.minimum(jnp.minimum(indices + 1, length - indices) / hop_length, 1).astype(reference.dtype)
        signals = jnp.where(indices < length, jnp.stack([reference, test]) * fade, 0)
        waveform_delay, correlation = _correlate_waveforms(signals, max_delay)
        envelope_delay = _correlate_envelopes(signals, length, max_delay, hop_length)
        is_confirmed = jnp.abs(waveform_delay - envelope_delay) <= hop_length // 2
        delay = jnp.where(is_confirmed | (correlation >= _MIN_WAVEFORM_CORRELATION), waveform_delay, envelope_delay)
        return jnp.where(correlation > 0, delay, 0).astype(np.int32)


def _cross_correlate(signals: Array, max_lag: int, whitening_exponent: float = 0) -> Array:
    """Maps [reference and test, rows, time] to [rows, 2 * max_lag + 1], from the lag -`max_lag`."""
    fft_length = 1 << (signals.shape[-1] + max_lag).bit_length()
    spectra = jnp.fft.rfft(signals, fft_length)
    cross_spectra = spectra[0].conj() * spectra[1]
    if whitening_exponent:
        cross_spectra *= jnp.maximum(jnp.abs(cross_spectra), np.finfo(np.float32).tiny) ** -whitening_exponent
    return jnp.roll(jnp.fft.irfft(cross_spectra, fft_length), max_lag, axis=1)[:, : 2 * max_lag + 1]


def _correlate_waveforms(signals: Array, max_delay: int) -> tuple[Array, Array]:
    """Returns the lag of the whitened correlation's peak, and the unwhitened correlation there, from 0 to 1."""
    index = jnp.abs(_cross_correlate(signals, max_delay, _WHITENING_EXPONENT)).sum(axis=0).argmax()
    product = jnp.abs(_cross_correlate(signals, max_delay)).sum(axis=0)[index]
    return index - max_delay, divide_or_zero(product, jnp.sqrt((signals * signals).sum(axis=(1, 2))).prod())


def _correlate_envelopes(signals: Array, length: Array, max_delay: int, hop_length: int) -> Array:
    """Returns the lag, in samples, at which the changes of the bands' compressed energies correlate best."""
    frame_length = _HOPS_PER_FRAME * hop_length
    padding = (0, 0), (0, 0), (0, max(2 * frame_length - signals.shape[-1], 0))
    frames = extract_frames(jnp.pad(signals, padding), frame_length, hop_length)
    band_count = min(_MAX_BAND_COUNT, frame_length // 2 // _BINS_PER_BAND)
    bins = jnp.fft.rfft(frames * np.hanning(frame_length).astype(np.float32))[..., 1 : 1 + band_count * _BINS_PER_BAND]
    energies = (jnp.abs(bins) ** 2).reshape(*frames.shape[:3], band_count, _BINS_PER_BAND).sum(axis=(2, 4))
    changes = jnp.diff(energies**_ENVELOPE_EXPONENT, axis=0).transpose(1, 2, 0)
    is_complete = hop_length * jnp.arange(1, len(frames)) + frame_length <= length
    max_lag = -(-max_delay // hop_length) + 1  # The outermost lags are only the neighbours of a peak.
    correlation = _cross_correlate(jnp.where(is_complete, changes, 0), max_lag).sum(axis=0)
    index = correlation[1:-1].argmax()
    offset = interpolate_parabolic_peak(*lax.dynamic_slice_in_dim(correlation, index, 3))[0]
    return jnp.clip(jnp.round((index + 1 - max_lag + offset) * hop_length), -max_delay, max_delay).astype(np.int32)


def remove_integer_delay(reference: Array, test: Array, length: Array, delay: Array) -> tuple[Array, Array, Array]:
    """Shifts a pair so that both signals start where they overlap.

    Args:
        reference, test: [channels, samples].
        length: the number of samples that are not padding.
        delay: from `estimate_integer_delay`.

    Returns:
        The reference and the test in their original shapes, and the length of the overlap.
    """
    reference, test = jnp.roll(reference, jnp.minimum(delay, 0), axis=1), jnp.roll(test, -jnp.maximum(delay, 0), axis=1)
    return reference, test, jnp.maximum(length - jnp.abs(delay), 0)
