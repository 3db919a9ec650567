"""The partial loudness of added or missing sound (§4.3).

Each `compute_` function takes one ear model's `Patterns`, and returns [frames, channels, bands], in sone.
"""

import jax.numpy as jnp
from jax import Array

from jaxpeaq.ear.patterns import Patterns, compress_excitation
from jaxpeaq.ops.elementary import compute_fused_exp
from jaxpeaq.ops.mapping import apply_flattened
from jaxpeaq.ops.numerics import reduce_short_axis


def _compute_partial_loudness(
    patterns: Patterns,
    masker: Array,
    maskee: Array,
    *,
    masker_signal: int = 0,
    alpha: float = 1.5,
    threshold_factor: float = 0.15,
    s0: float = 1,
) -> Array:
    """Returns equations 66 to 68: the loudness of the excess of the excitation `maskee` over `masker`."""

    def compute_loudness(masker: Array, maskee: Array, threshold: Array, *modulations: Array) -> Array:
        s_masker, s_maskee = (threshold_factor * modulation + s0 for modulation in modulations)
        beta = compute_fused_exp(-alpha * (maskee - masker) / masker)
        excess = jnp.maximum(s_maskee * maskee - s_masker * masker, 0) / (threshold + s_masker * masker * beta)
        return 24 * compress_excitation(threshold / s_maskee) * (compress_excitation(1 + excess) - 1)

    modulations = (patterns.modulation[:, signal] for signal in (masker_signal, 1 - masker_signal))
    return apply_flattened(compute_loudness, masker, maskee, patterns.bands.internal_noise, *modulations)


def compute_basic_noise_loudness(patterns: Patterns) -> Array:
    """Returns the loudness of added sound in `patterns`, with the constants of the Basic version."""
    adapted = patterns.adapted_excitation
    return _compute_partial_loudness(patterns, adapted[:, 0], adapted[:, 1], s0=0.5)


def compute_advanced_noise_loudness(patterns: Patterns) -> Array:
    """Returns the loudness of added sound in `patterns`, with the constants of the Advanced version."""
    adapted = patterns.adapted_excitation
    return _compute_partial_loudness(patterns, adapted[:, 0], adapted[:, 1], alpha=2.5, threshold_factor=0.3)


def compute_missing_components(patterns: Patterns) -> Array:
    """Returns the loudness of missing sound in `patterns` (§4.3.2). Excitations and modulations are both swapped."""
    adapted = patterns.adapted_excitation
    return _compute_partial_loudness(patterns, adapted[:, 1], adapted[:, 0], masker_signal=1)


def compute_linear_distortion(patterns: Patterns) -> Array:
    """Returns the loudness that adaptation removed from the reference in `patterns` (§4.3.4).

    Only the excitations are replaced: the modulation patterns remain those of the reference and the test.
    """
    return _compute_partial_loudness(patterns, patterns.adapted_excitation[:, 0], patterns.excitation[:, 0])


def detect_audible_frames(patterns: Patterns) -> Array:
    """Returns boolean [frames]: whether both signals of `patterns` exceed 0.1 sone in some channel (§5.2.4.2)."""
    return reduce_short_axis(jnp.logical_or, reduce_short_axis(jnp.logical_and, patterns.loudness > 0.1, 1), 1)
