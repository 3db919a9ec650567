"""A differentiable perceptual distortion, for use as a training loss.

The grade is a poor loss: counts and thresholds have no gradient, and the network saturates and is not monotone.
A decoder also exploits whatever the ear model ignores. So the loss uses the model's bands and threshold of hearing,
and adds terms for finer time resolution, phase and the full bandwidth. No term is minimised by an attenuated test.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.analysis import Analysis, SignalAnalysis, check_input_ranges
from jaxpeaq.constants import HOP_SAMPLES, SAMPLE_RATE
from jaxpeaq.distortions.short_frames import (
    SHORT_HOP_SAMPLES,
    compute_high_frequency_energies,
    compute_short_band_energies,
)
from jaxpeaq.ear.bands import FINE_BANDS
from jaxpeaq.ear.fft_model import compute_band_energies
from jaxpeaq.ops.elementary import raise_to_power
from jaxpeaq.ops.fourier import compute_power_spectra, take_bins
from jaxpeaq.ops.numerics import compute_safe_sqrt, divide_or_zero

# Between the logarithm, which trained a better codec for music, and loudness's 0.23, which did for speech.
_COMPRESSION_EXPONENT = 0.1
_LEVEL_WEIGHT, _SHORT_LEVEL_WEIGHT, _WAVEFORM_WEIGHT = 4, 12, 0.5
_LOSS_SCALE = 0.7  # so that clearly audible distortion gives a loss of about 1
_ENERGY_FLOOR = 400  # 26 dB SPL. Differences are relative to the signals' total energy plus this floor.
_RESAMPLER_PASSBAND_FRACTION = 0.92  # of the Nyquist frequency


def _compute_smooth_sqrt(square: Array, knee: float) -> Array:
    """A square root that is smoothed below `knee`, so that the gradient of a distance is continuous and 0 at 0."""
    return square / (jnp.sqrt(square + knee * knee) + knee)


def _compute_level_distance(reference: Array, test: Array, reference_level: Array) -> Array:
    """The distance of compressed energies. Their ratio makes it exactly 0 for identical signals under any fusion."""
    difference = reference_level * jnp.expm1(_COMPRESSION_EXPONENT * jnp.log(test / reference))
    return _compute_smooth_sqrt(difference * difference, 0.02)


def _compute_magnitude_error(reference: Array, test: Array) -> Array:
    """The squared difference of the magnitudes that correspond to the energies `reference` and `test`."""
    return ((reference - test) / (compute_safe_sqrt(reference) + compute_safe_sqrt(test) + 1e-3)) ** 2


def _compute_relative_error(squared_error: Array, energy: Array) -> Array:
    return _compute_smooth_sqrt(divide_or_zero(squared_error, energy), 1e-3)


def _accumulate_frame_means(analysis: Analysis, name: str, frame_mask: Array | np.ndarray, *terms: Array) -> Array:
    """Returns [terms]: the sum, over the masked frames so far, of each [frames, ...] term's per-frame mean."""
    means = jnp.stack([term.reshape(len(term), -1).mean(axis=1) for term in terms], axis=1)
    return analysis.state_store.accumulate_sum(name, means, frame_mask)


def _compute_long_frame_loss(analysis: Analysis, signals: list[SignalAnalysis]) -> Array:
    bins = [take_bins(signal.complex_spectrum) for signal in signals]
    spectra = [compute_power_spectra(x) for x in bins]
    reference, test = (compute_band_energies(x, FINE_BANDS) + FINE_BANDS.internal_noise for x in spectra)
    level = raise_to_power(reference, _COMPRESSION_EXPONENT)
    # Only the error spectrum depends on phase, so only it has a gradient at a silent test. Its terms are bounded,
    # since a decoder may validly synthesise different noise from the reference's. They are relative to both signals,
    # or else silence would minimise their expected value.
    error = compute_power_spectra(bins[0] - bins[1])
    error_ratio = 2 * (compute_band_energies(error, FINE_BANDS) - 1e-12) / (reference + test)
    waveform_term = level * _compute_smooth_sqrt(error_ratio, 0.03)
    band_term = _LEVEL_WEIGHT * _compute_level_distance(reference, test, level) + waveform_term
    # All bins have equal weight, audible or not. The window leaks 0 Hz and 24 kHz into the adjacent bins.
    bin_sums = (x.sum(axis=-1) for x in (_compute_magnitude_error(*spectra), error, (spectra[0] + spectra[1]) / 2))
    # Unlike in the MOVs, every frame is included: training crops are short, and noise during silence is distortion.
    frame_mask = np.arange(len(level), dtype=np.int32) * HOP_SAMPLES < analysis.chunk.valid_sample_count
    band_sum, level_sum, magnitude_error, waveform_error, energy, floor = _accumulate_frame_means(
        analysis, "long frames", frame_mask, band_term, level, *bin_sums, jnp.full_like(level, _ENERGY_FLOOR)
    )
    unweighted_loss = _compute_relative_error(magnitude_error, energy + floor)
    unweighted_loss += _WAVEFORM_WEIGHT * _compute_relative_error(waveform_error, energy + floor)
    return divide_or_zero(band_sum, level_sum) + unweighted_loss


def _compute_short_frame_loss(analysis: Analysis, signals: list[SignalAnalysis]) -> Array:
    chunk = analysis.chunk
    reference, test = (
        compute_short_band_energies(signal.samples[0, :, : SHORT_HOP_SAMPLES - HOP_SAMPLES], chunk.gain) + 1
        for signal in signals
    )
    level = raise_to_power(reference, _COMPRESSION_EXPONENT)
    # The frame that starts before the chunk covers the clip's first samples, which the other windows attenuate.
    starts = np.arange(-1, len(level) - 1, dtype=np.int32) * SHORT_HOP_SAMPLES
    frame_mask = (jnp.maximum(starts, 0) < chunk.valid_sample_count) & ((starts >= 0) | (chunk.start_frame == 0))
    distance = _compute_level_distance(reference, test, level)
    distance_sum, level_sum = _accumulate_frame_means(analysis, "short frames", frame_mask, distance, level)
    return _SHORT_LEVEL_WEIGHT * divide_or_zero(distance_sum, level_sum)


def compute_perceptual_loss(analysis: Analysis) -> Array:
    """Computes the loss over all the audio so far.

    Args:
        analysis: the chunk's analysis. Its signals must be a `SignalAnalysis`, not precomputed features.

    Returns:
        A scalar, which is NaN if the reference or the listening conditions are out of range.
    """
    stacked = analysis.signals
    assert isinstance(stacked, SignalAnalysis)
    # The signals are analysed independently, so that the compiler can eliminate an unused gradient of the reference.
    signals = [
        replace(stacked, padded_samples=samples, chunk=replace(analysis.chunk))
        for samples in jnp.split(stacked.padded_samples, 2)
    ]
    loss = _compute_long_frame_loss(analysis, signals) + _compute_short_frame_loss(analysis, signals)
    # The test is not checked: a network's output may have any amplitude during training.
    is_input_valid = check_input_ranges(signals[0].hop_energies, analysis.chunk.listening, analysis.state_store)
    return jnp.where(is_input_valid[0], _LOSS_SCALE * loss, jnp.nan)


@partial(jax.jit, static_argnums=3)
def compute_out_of_band_loss(reference: Array, test: Array, length: Array, sample_rate: int, level: Array) -> Array:
    """Computes the loss in the frequencies that resampling to 48 kHz removes, where upsampling layers produce tones.

    Args:
        reference: [channels, samples], before resampling.
        test: the same shape as `reference`.
        length: the number of valid samples.
        sample_rate: in Hz.
        level: the playback level, in dB SPL.

    Returns:
        A scalar, to add to the result of `compute_perceptual_loss`.
    """
    is_valid = lax.broadcasted_iota(np.int32, reference.shape, 1) < length
    pair = [jnp.where(is_valid, audio, 0) * 10 ** (jnp.asarray(level, audio.dtype) / 20) for audio in (reference, test)]
    cutoff_fraction = min(SAMPLE_RATE / sample_rate, 1) * _RESAMPLER_PASSBAND_FRACTION
    stopband_energies = (compute_high_frequency_energies(audio, cutoff_fraction) for audio in pair)
    energy = sum(jnp.sum(audio * audio) for audio in pair) / 2 + _ENERGY_FLOOR / 3 * len(reference) * length
    return _LOSS_SCALE * _compute_relative_error(_compute_magnitude_error(*stopband_energies).sum(), energy)
