"""The `mushra` model's own MOVs: distortions that remain informative when the waveform is not preserved.

Each is 0 for identical signals and increases with the distortion. Most are compressed by a root or a logarithm.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.distortions import loudness
from jaxpeaq.distortions.modulation import compute_modulation_difference
from jaxpeaq.distortions.structure import compute_structure_mismatch
from jaxpeaq.ear.bands import FINE_BANDS
from jaxpeaq.ear.fft_model import compute_band_energies
from jaxpeaq.ear.patterns import LOUDNESS_EXPONENT
from jaxpeaq.ops.elementary import compute_decibels, raise_to_power
from jaxpeaq.ops.numerics import compute_safe_sqrt, convert_to_db, divide_or_zero
from jaxpeaq.output_variables.artifacts import ARTIFACT_MOVS
from jaxpeaq.output_variables.averaging import average_modulation_difference
from jaxpeaq.output_variables.excess import EXCESS_MOVS

# Fitted models depend on every one of these values. A decay is that of a running mean, per frame of 21 ms.
_FAST_DECAY, _SLOW_DECAY = 0.5, 0.93  # 30 ms and 0.3 s: the durations of a syllable's onset and of a syllable
_SPECTRAL_DECAY = 0.8  # 0.1 s
# Patterns with less variance than the floor count as equal, so that the rounding noise of steady sound is ignored.
_ENVELOPE_VARIANCE_FLOOR, _SHAPE_VARIANCE_FLOOR = 1e-2, 1e-3
_PATCH_VARIANCE_FLOOR, _FINE_PATCH_VARIANCE_FLOOR = 1, 3  # dB squared
_ENERGY_FLOOR_RATIO = 30  # relative to the ear's internal noise; differences below it are ignored
_HARMONIC_BINS = slice(2, 176)  # to 4 kHz, above which the ear does not resolve partials
_HARMONIC_EXPONENT = 0.15  # compresses enough that spectral valleys contribute as well as peaks
_SPECIFIC_LOUDNESS_FLOOR = 0.01  # sone per Bark; a quieter band has no direction
# A knee is where log1p goes from linear to logarithmic: about where that distortion becomes clearly audible.
_MODULATION_KNEE_PERCENT, DETECTION_KNEE_STEPS, _NOISE_KNEE_SONE = 5, 20, 1 / 3


def _get_frame_weight(analysis: Analysis) -> Array:
    """Returns [frames, channels]: the reference's loudness."""
    return analysis.pair.fft_patterns.loudness[:, 0]


def _compute_dissimilarity(products: Array, variance_floor: float) -> Array:
    """Returns 1 minus the regularised correlation, from sums of (x y, x x, y y): 0 if equal, and 1 if uncorrelated."""
    return 1 - (products[0] + variance_floor) / jnp.sqrt(
        (products[1] + variance_floor) * (products[2] + variance_floor)
    )


def _compute_products(pattern: Array) -> tuple[Array, Array, Array]:
    """Returns (x y, x x, y y), where x and y are the two signals of a [frames, signal, ...] pattern."""
    return pattern[:, 0] * pattern[:, 1], pattern[:, 0] ** 2, pattern[:, 1] ** 2


def compute_envelope_mismatch(analysis: Analysis, name: str, *, decay: float) -> Array:
    """The dissimilarity over time of each band's loudness, after subtracting a running mean with `decay` per frame."""
    level = raise_to_power(analysis.pair.fft_patterns.unsmeared, LOUDNESS_EXPONENT)
    deviation = level - analysis.state_store.apply_lowpass(f"{name} mean", level, decay)
    pool = analysis.fft_pool
    sums = pool.compute_sums(name, *(x * pool.delayed_mask[..., None] for x in _compute_products(deviation)))
    weight = compute_safe_sqrt(compute_safe_sqrt(sums[1]))
    weighted_sum = (weight * _compute_dissimilarity(sums, _ENVELOPE_VARIANCE_FLOOR)).sum(-1)
    return compute_safe_sqrt(jnp.maximum(divide_or_zero(weighted_sum, weight.sum(-1)), 0))


def _compute_shape_mismatch(analysis: Analysis, name: str, pattern: Array) -> Array:
    means = jnp.stack([product.mean(axis=-1) for product in _compute_products(pattern)])
    mismatch = analysis.fft_pool.compute_mean(
        name, _compute_dissimilarity(means, _SHAPE_VARIANCE_FLOOR), _get_frame_weight(analysis)
    )
    return compute_safe_sqrt(jnp.maximum(mismatch, 0))


def compute_spectral_mismatch(analysis: Analysis, name: str) -> Array:
    """The dissimilarity over bands of each frame's log excitation, after subtracting its running mean."""
    level = jnp.log(analysis.pair.fft_patterns.excitation)
    deviation = level - analysis.state_store.apply_lowpass(f"{name} mean", level, _SPECTRAL_DECAY)
    return _compute_shape_mismatch(analysis, name, deviation - deviation.mean(axis=-1, keepdims=True))


def compute_harmonic_mismatch(analysis: Analysis, name: str) -> Array:
    """The dissimilarity of the spectral peaks and valleys of the partials, up to 4 kHz."""
    level = raise_to_power(analysis.signals.spectra[..., _HARMONIC_BINS] + 1, _HARMONIC_EXPONENT)
    return _compute_shape_mismatch(analysis, name, level[..., 2:-2] - (level[..., :-4] + level[..., 4:]) / 2)


def _average_structure_mismatch(analysis: Analysis, name: str, energies: Array, variance_floor: float) -> Array:
    mismatch = compute_structure_mismatch(compute_decibels(energies), variance_floor, analysis.state_store, name)
    pool = analysis.fft_pool
    return compute_safe_sqrt(
        pool.compute_mean(name, mismatch.mean(axis=-1), _get_frame_weight(analysis) * pool.delayed_mask)
    )


def compute_patch_mismatch(analysis: Analysis, name: str) -> Array:
    """The structural dissimilarity of time-frequency patches of the unsmeared excitation."""
    return _average_structure_mismatch(analysis, name, analysis.pair.fft_patterns.unsmeared, _PATCH_VARIANCE_FLOOR)


def compute_fine_patch_mismatch(analysis: Analysis, name: str) -> Array:
    """The patch mismatch before spreading, which would fill a codec's spectral holes."""
    energies = compute_band_energies(analysis.signals.spectra, FINE_BANDS)
    energies += _ENERGY_FLOOR_RATIO * FINE_BANDS.internal_noise
    return _average_structure_mismatch(analysis, name, energies, _FINE_PATCH_VARIANCE_FLOOR)


def compute_colouration(analysis: Analysis, name: str) -> Array:
    """The square root of the total variation distance between the normalised long-term loudness patterns."""
    pattern = analysis.fft_pool.compute_sums(name, analysis.pair.fft_patterns.specific_loudness)[0]
    fractions = divide_or_zero(pattern, pattern.sum(axis=-1, keepdims=True))
    return compute_safe_sqrt(jnp.abs(fractions[0] - fractions[1]).sum(axis=-1) / 2)


def compute_modulation_change(analysis: Analysis, name: str) -> Array:
    """AvgModDiff1B, compressed."""
    difference = compute_modulation_difference(analysis.pair.fft_patterns)
    return jnp.log1p(average_modulation_difference(analysis, name, difference) / _MODULATION_KNEE_PERCENT)


def compute_level_steps(analysis: Analysis, name: str) -> Array:
    """The mean number of steps above the detection threshold, compressed."""
    pool, steps = analysis.fft_pool, analysis.pair.detection.steps
    return jnp.log1p(pool.compute_mean(name, steps, _get_frame_weight(analysis).mean(axis=-1)) / DETECTION_KNEE_STEPS)


def compute_unmasked_noise(analysis: Analysis, name: str) -> Array:
    """The mean of 1 plus the noise-to-mask ratio in dB, compressed."""
    pool, noise_db = analysis.fft_pool, convert_to_db(1 + analysis.pair.noise_to_mask).mean(axis=-1)
    return jnp.log1p(pool.compute_mean(name, noise_db, _get_frame_weight(analysis)))


def compute_mean_noise_loudness(analysis: Analysis, name: str) -> Array:
    """The mean noise loudness, compressed."""
    noise = loudness.compute_basic_noise_loudness(analysis.pair.fft_patterns).mean(axis=-1)
    return jnp.log1p(analysis.fft_pool.compute_mean(name, noise, analysis.fft_pool.delayed_mask) / _NOISE_KNEE_SONE)


def compute_image_shift(analysis: Analysis, name: str) -> Array:
    """The square root of the mean change in each band's left-right loudness balance."""
    specific_loudness = analysis.pair.fft_patterns.specific_loudness
    left, right = specific_loudness[:, :, 0], specific_loudness[:, :, -1]
    balance, weight = (left - right) / (left + right + _SPECIFIC_LOUDNESS_FLOOR), left[:, 0] + right[:, 0]
    weighted_shift = jnp.abs(balance[:, 1] - balance[:, 0]) * weight
    sums = analysis.fft_pool.compute_sums(name, weighted_shift.sum(axis=-1), weight.sum(axis=-1))
    return compute_safe_sqrt(divide_or_zero(*sums))


MUSHRA_MOVS: dict[str, Callable[[Analysis, str], Array]] = {
    **EXCESS_MOVS,
    **ARTIFACT_MOVS,
    "FastEnvelopeMismatch": partial(compute_envelope_mismatch, decay=_FAST_DECAY),
    "SlowEnvelopeMismatch": partial(compute_envelope_mismatch, decay=_SLOW_DECAY),
    "SpectralMismatch": compute_spectral_mismatch,
    "HarmonicMismatch": compute_harmonic_mismatch,
    "PatchMismatch": compute_patch_mismatch,
    "FinePatchMismatch": compute_fine_patch_mismatch,
    "Colouration": compute_colouration,
    "ModulationChange": compute_modulation_change,
    "LevelSteps": compute_level_steps,
    "UnmaskedNoise": compute_unmasked_noise,
    "NoiseLoudness": compute_mean_noise_loudness,
    "ImageShift": compute_image_shift,
}
# The other MOVs remain available because users' fitted models may name them.
SHIPPED_MUSHRA_MOV_NAMES = (
    *("MissingDetail", "AddedDetail", "MissingLowDetail", "AddedPeakDetail", "AddedSwing", "MissingWander"),
    *("AddedWander", "MissingShape", "AddedShape", "AddedModulation", "SlowEnvelopeMismatch", "SpectralMismatch"),
    *("PatchMismatch", "FinePatchMismatch", "ModulationChange", "LevelSteps", "UnmaskedNoise", "NoiseLoudness"),
    *ARTIFACT_MOVS,
)
