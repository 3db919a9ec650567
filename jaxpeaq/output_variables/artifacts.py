"""MOVs that each detect one kind of artifact, which a mean over all bands and frames would hide."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.distortions.pre_echo import compute_pre_echo
from jaxpeaq.distortions.stereo_image import compute_image_movement
from jaxpeaq.ops.numerics import compute_safe_sqrt, divide_or_zero, reduce_short_axis
from jaxpeaq.output_variables.excess import ADDED, MISSING, compute_detail_pattern, compute_excess, delay_weight

# Fitted models depend on every one of these values. A decay is that of a running mean, per frame of 21 ms.
_EVENT_DECAY, _PHRASE_DECAY = 0.85, 0.98  # time constants of 0.13 s and 1 s
# A codec's peak distortion is under this multiple of its mean. With a larger multiple, adding steady distortion would
# reduce the penalty for a brief artifact.
_MAX_PEAK_TO_MEAN_RATIO = 1.5
_MIN_AUDIBLE_DISTORTION_PERCENT = 0.01
_SPECIFIC_LOUDNESS_FLOOR = 0.05  # sone per Bark
_LOUDNESS_FLOOR_SONE = 0.1
_BACKGROUND_KNEE = 0.1
_HALF_WEIGHT_ATTACK_FRACTION = 0.02  # the attacks' size relative to the total loudness at which PreEcho is halved
_HALF_SCALE_IMAGE_MOVEMENT = 0.35  # gives an ImageChange of 0.5: a source that is panned by 3 dB


def compute_brief_damage(analysis: Analysis, name: str) -> Array:
    """The excess of the peak distortion over the mean distortion, which is 0 if the distortion is uniform over time.

    The peak is an eighth-power mean, so one distorted second in ten minutes gives two thirds of its value in isolation.
    """
    pattern = compute_detail_pattern(analysis)
    missing, added = (compute_excess(analysis, f"{name} {index}", pattern, index) for index in (MISSING, ADDED))
    distortion = divide_or_zero((missing[0] + added[0]).sum(axis=-1), (missing[1] + added[1]).sum(axis=-1))
    weight = reduce_short_axis(jnp.maximum, analysis.pair.fft_patterns.loudness, 1) * analysis.fft_pool.delayed_mask
    weight = delay_weight(analysis, name, weight)
    terms = jnp.stack([100 * distortion * weight, weight], axis=1)  # in percent, whose eighth power fits in float32
    smoothed = analysis.state_store.apply_lowpass(f"{name} recent", terms, _EVENT_DECAY)
    sums, power_sums = analysis.fft_pool.compute_sums(name, terms, smoothed**8)
    power_mean = power_sums[0] / (power_sums[1] + _LOUDNESS_FLOOR_SONE**8)
    peak = (power_mean + (_MIN_AUDIBLE_DISTORTION_PERCENT / 2) ** 8) ** (1 / 8)
    excess = jnp.sqrt(peak) - _MAX_PEAK_TO_MEAN_RATIO * compute_safe_sqrt(divide_or_zero(*sums))
    return jnp.maximum(excess - _MIN_AUDIBLE_DISTORTION_PERCENT**0.5, 0) / 10


def compute_background(analysis: Analysis, name: str) -> Array:
    """Added loudness relative to the programme's: steady noise, a talker, echo or leakage. Pauses have most weight."""
    patterns = analysis.pair.fft_patterns
    added_loudness = 24 * compute_excess(analysis, name, patterns.specific_loudness, ADDED)[0].mean(axis=-1)
    loudness = delay_weight(analysis, name, patterns.loudness[:, 0])
    smoothed = analysis.state_store.apply_lowpass(f"{name} phrase", loudness, _PHRASE_DECAY) + _LOUDNESS_FLOOR_SONE
    pool = analysis.fft_pool
    background = pool.compute_mean(
        name, compute_safe_sqrt(added_loudness), pool.delayed_mask * smoothed / (smoothed + loudness)
    )
    programme_loudness = pool.compute_mean(f"{name} programme", loudness, loudness) + _LOUDNESS_FLOOR_SONE
    return jnp.log1p(background / jnp.sqrt(programme_loudness) / _BACKGROUND_KNEE)


def compute_lost_bands(analysis: Analysis, name: str) -> Array:
    """The fraction of the long-term spectrum that is missing, as after a low pass. A quiet test is amplified first."""
    reference, test = analysis.fft_pool.compute_mean(name, analysis.pair.fft_patterns.specific_loudness)
    gain = divide_or_zero(
        (reference * reference).sum(axis=-1, keepdims=True), (reference * test).sum(axis=-1, keepdims=True)
    )
    lost_fraction = jnp.maximum(reference - jnp.maximum(gain, 1) * test, 0) / (reference + _SPECIFIC_LOUDNESS_FLOOR)
    return compute_safe_sqrt((lost_fraction * lost_fraction).mean(axis=-1))


def compute_mean_pre_echo(analysis: Analysis, name: str) -> Array:
    """The fraction of each attack that the test reaches before the reference does, averaged over the attacks."""
    pre_echo, attacks, loudness = compute_pre_echo(analysis.pair.samples, analysis.chunk.gain, analysis.state_store)
    sums = analysis.fft_pool.compute_sums(name, pre_echo, attacks + _HALF_WEIGHT_ATTACK_FRACTION * loudness)
    return divide_or_zero(*sums)


def compute_image_change(analysis: Analysis, name: str) -> Array:
    """The stereo image's movement, through a sigmoid from 0 to 1: small ones are inaudible, and large ones saturate."""
    if analysis.pair.samples.shape[1] == 1:
        return jnp.zeros((), analysis.pair.samples.dtype)
    distance, weight = compute_image_movement(analysis.signals.low_bins, analysis.state_store)
    sums = analysis.fft_pool.compute_sums(name, (distance * weight).sum(axis=-1), weight.sum(axis=-1))
    movement = divide_or_zero(*sums)
    return movement**2 / (movement**2 + _HALF_SCALE_IMAGE_MOVEMENT**2)


def compute_time_warps(analysis: Analysis, _: str) -> Array:
    """The square root of the fraction of the audio that the test dropped or inserted, outside pauses."""
    return compute_safe_sqrt(jnp.asarray(analysis.warps.audible_warped_fraction, analysis.chunk.dtype))


ARTIFACT_MOVS: dict[str, Callable[[Analysis, str], Array]] = {
    "LostBands": compute_lost_bands,
    "Background": compute_background,
    "BriefDamage": compute_brief_damage,
    "PreEcho": compute_mean_pre_echo,
    "TimeWarps": compute_time_warps,
    "ImageChange": compute_image_change,
}
