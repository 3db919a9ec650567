"""The difference between the modulation patterns of the reference and the test (§4.2)."""

from jax import Array

from jaxpeaq.ear.patterns import Patterns
from jaxpeaq.ops.numerics import compute_percent_difference


def compute_modulation_difference(patterns: Patterns, *, negative_weight: float = 1, offset: float = 1) -> Array:
    """Computes equation 63. The defaults are those of ModDiff1B and ModDiffA.

    Args:
        patterns: an ear model's output.
        negative_weight: the factor for a decrease in modulation.
        offset: added to the reference's modulation in the denominator.

    Returns:
        [frames, channels, bands], in percent.
    """
    reference, test = patterns.modulation[:, 0], patterns.modulation[:, 1]
    return compute_percent_difference(reference, test, negative_weight=negative_weight, offset=offset)


def compute_modulation_difference_2(patterns: Patterns) -> Array:
    """Returns `compute_modulation_difference` of `patterns`, with the constants of ModDiff2B."""
    return compute_modulation_difference(patterns, negative_weight=0.1, offset=0.01)


def compute_temporal_weight(patterns: Patterns, *, level_weight: float) -> Array:
    """Computes how far each band of the reference is above the threshold of hearing (equation 65).

    Args:
        patterns: an ear model's output.
        level_weight: the factor for the loudness of the internal noise.

    Returns:
        [frames, channels, bands], from 0 to 1.
    """
    envelope = patterns.envelope[:, 0]
    return envelope / (envelope + level_weight * patterns.bands.internal_noise**0.3)
