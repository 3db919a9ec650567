"""The patterns that are derived from either ear model's excitations: adaptation, modulation and loudness (§3)."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.ear.bands import Bands
from jaxpeaq.ops.elementary import compute_fused_exp, compute_fused_log, raise_to_power
from jaxpeaq.ops.numerics import make_constant
from jaxpeaq.state import StateStore

LOUDNESS_EXPONENT = 0.23  # Loudness grows as this power of excitation.


@dataclass
class Patterns:
    """One ear model's output for a chunk, [frames, signal, channels, bands]. Derived patterns are computed lazily."""

    bands: Bands
    unsmeared: Array
    excitation: Array
    state_store: StateStore

    def _smooth_over_time(self, name: str, x: Array) -> Array:
        coefficients = self.bands.compute_smoothing_coefficients(0.050, 0.008)
        return self.state_store.apply_lowpass(f"{self.bands.name} {name}", x, coefficients)

    @cached_property
    def adapted_excitation(self) -> Array:
        """The excitations with level differences and linear distortion removed (§3.1)."""
        smoothed = self._smooth_over_time("level", self.excitation)
        cross_sum = jnp.sum(jnp.sqrt(smoothed[:, 0] * smoothed[:, 1]), axis=-1, keepdims=True)
        level_ratio = (jnp.sum(smoothed[:, 1], axis=-1, keepdims=True) / cross_sum) ** 2
        level_adapted = self.excitation * _compute_attenuations(level_ratio)

        products = self._smooth_over_time("envelope products", level_adapted * level_adapted[:, :1])
        factors = _compute_attenuations(products[:, 1] / products[:, 0])
        factors = _average_adjacent_bands(factors, self.bands.adaptation_window)
        return level_adapted * self._smooth_over_time("pattern correction", factors)

    @cached_property
    def simple_loudness(self) -> Array:
        """Each band's simplified loudness before forward masking, on which modulation is measured (§3.2)."""
        return raise_to_power(self.unsmeared, 0.3)

    @cached_property
    def envelope(self) -> Array:
        """Each band's low-pass filtered simplified loudness (equation 55)."""
        return self._smooth_over_time("envelope", self.simple_loudness)

    @cached_property
    def modulation(self) -> Array:
        """The rate of change of each band's loudness, relative to its envelope (equations 54 and 57)."""
        loudness = self.state_store.prepend_history(f"{self.bands.name} last loudness", self.simple_loudness, 1)
        derivative = SAMPLE_RATE / self.bands.step_size * jnp.abs(loudness[1:] - loudness[:-1])
        return self._smooth_over_time("envelope change", derivative) / (1 + self.envelope / 0.3)

    @cached_property
    def specific_loudness(self) -> Array:
        """Each band's loudness, in sone per Bark (equation 58)."""
        frequency = self.bands.centre_hz
        threshold = 10 ** (0.364 * (frequency / 1000) ** -0.8)
        s = 10 ** ((-2 - 2.05 * np.arctan(frequency / 4000) - 0.75 * np.arctan((frequency / 1600) ** 2)) / 10)
        scale = make_constant(self.bands.loudness_scale * (threshold / (s * 1e4)) ** LOUDNESS_EXPONENT)
        compressed = compress_excitation(make_constant(1 - s) + make_constant(s / threshold) * self.excitation)
        return jnp.maximum(scale * (compressed - 1), 0)

    @cached_property
    def loudness(self) -> Array:
        """The total loudness, [frames, signal, channels], in sone (equation 59)."""
        return 24 * self.specific_loudness.mean(axis=-1)


def compress_excitation(x: Array) -> Array:
    """Returns `x ** LOUDNESS_EXPONENT` for the positive array `x`."""
    return compute_fused_exp(LOUDNESS_EXPONENT * compute_fused_log(x))


def _compute_attenuations(test_to_reference_ratio: Array) -> Array:
    """Returns the gains that attenuate the stronger signal to the level of the weaker (equations 46, 47 and 49)."""
    return jnp.minimum(jnp.stack([test_to_reference_ratio, 1 / test_to_reference_ratio], axis=1), 1)


def _average_adjacent_bands(x: Array, window_length: int) -> Array:
    """Returns the moving average over bands of equations 50 and 51."""
    lower_count, upper_count, leading_axis_count = (window_length - 1) // 2, window_length // 2, x.ndim - 1
    padding = [*[(0, 0)] * leading_axis_count, (lower_count, upper_count)]
    sums = lax.reduce_window(x, 0.0, lax.add, (*[1] * leading_axis_count, window_length), [1] * x.ndim, padding)
    index = np.arange(x.shape[-1])
    return sums * make_constant(1 / (np.minimum(index, lower_count) + 1 + np.minimum(index[::-1], upper_count)))
