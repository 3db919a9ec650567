"""The standard training losses for neural codecs, as baselines for `jaxpeaq.loss`."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ops.numerics import compute_squared_magnitude


def _compute_stft_magnitudes(audio: Array, fft_size: int) -> Array:
    """Returns [frames, bins] magnitudes, with a Hann window and 75% overlap."""
    hop_size = fft_size // 4
    hops = jnp.pad(audio, (fft_size // 2, fft_size // 2 + -len(audio) % hop_size), "reflect").reshape(-1, hop_size)
    frames = jnp.concatenate([hops[offset : len(hops) - 3 + offset] for offset in range(4)], axis=1)
    return jnp.sqrt(compute_squared_magnitude(jnp.fft.rfft(frames * np.hanning(fft_size + 1)[:-1])) + 1e-7)


def compute_waveform_loss(reference: Array, test: Array) -> Array:
    """Returns the mean absolute error (L1) between two [samples] signals."""
    return jnp.abs(test - reference).mean()


def compute_stft_loss(reference: Array, test: Array, sample_rate: int) -> Array:
    """Computes spectral convergence plus log-magnitude distance at 8, 32 and 64 ms, as in Parallel WaveGAN.

    Args:
        reference: [samples].
        test: [samples].
        sample_rate: In Hz.

    Returns:
        The scalar mean over the three resolutions.
    """
    total = jnp.zeros(())
    for milliseconds in (8, 32, 64):
        reference_spectrum, test_spectrum = (
            _compute_stft_magnitudes(audio, milliseconds * sample_rate // 1000) for audio in (reference, test)
        )
        total += (
            jnp.linalg.norm(test_spectrum - reference_spectrum) / jnp.linalg.norm(reference_spectrum)
            + jnp.abs(jnp.log(test_spectrum / reference_spectrum)).mean()
        )
    return total / 3


def _build_mel_filters(fft_size: int, band_count: int, sample_rate: int) -> np.ndarray:
    """Returns [bins, bands] triangular filters on Slaney's mel scale, which is linear up to 1 kHz."""
    frequencies_hz = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    mel = np.minimum(frequencies_hz, 1000) * 0.015 + 27 * np.log(np.maximum(frequencies_hz, 1000) / 1000) / np.log(6.4)
    return np.maximum(1 - np.abs(mel[:, None] / mel[-1] * (band_count + 1) - np.arange(1, band_count + 1)), 0)


def compute_mel_loss(reference: Array, test: Array, sample_rate: int) -> Array:
    """Computes the log-mel distance of the Descript codec: windows of 32 to 2,048 samples, with 5 to 320 bands.

    Args:
        reference: [samples].
        test: [samples].
        sample_rate: In Hz.

    Returns:
        The scalar mean over the seven resolutions.
    """
    total = jnp.zeros(())
    for fft_size in (32 << octave for octave in range(7)):
        filters = _build_mel_filters(fft_size, fft_size * 5 // 32, sample_rate)
        reference_spectrum, test_spectrum = (
            _compute_stft_magnitudes(audio, fft_size) @ filters + 1e-5 for audio in (reference, test)
        )
        total += jnp.abs(jnp.log(test_spectrum / reference_spectrum)).mean()
    return total / 7
