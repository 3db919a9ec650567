"""The probability of detecting each frame's difference, and its size in steps above the threshold (§4.7)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpeaq.ops.elementary import compute_decibels, compute_fused_exp, compute_fused_log
from jaxpeaq.ops.mapping import apply_flattened
from jaxpeaq.ops.numerics import reduce_short_axis


class Detection(NamedTuple):
    """Binaural totals, each [frames]."""

    probability: Array  # equation 81
    steps: Array  # above threshold, equation 82


def _compute_steps_per_db(level: Array) -> Array:
    """Returns 1 / s of equation 74: the reciprocal of the just-noticeable difference at `level` in dB."""
    x = jnp.maximum(level, 1e-6)
    polynomial = (((9.01033e-11 * x + 5.05622e-6) * x - 0.00102438) * x + 0.0550197) * x - 0.198719
    return (level > 0) / (5.95072 * 6.39468**1.71332 * compute_fused_exp(-1.71332 * compute_fused_log(x)) + polynomial)


def compute_detection(excitation: Array) -> Detection:
    """Computes the detection probability and the steps above threshold.

    Args:
        excitation: [frames, signal, channels, bands].

    Returns:
        The totals over bands and channels.
    """
    level = compute_decibels(excitation)
    reference, test = level[:, 0], level[:, 1]
    steps_per_db = apply_flattened(_compute_steps_per_db, 0.3 * jnp.maximum(reference, test) + 0.7 * test)
    error = reference - test
    # Equations 76 and 77 reduce to 1 - p = 2 ** -((e / s) ** b), so the product over bands is a sum.
    squared_steps = (error * steps_per_db) ** 2
    exponent = squared_steps * squared_steps * jnp.where(error > 0, 1, squared_steps)
    steps = jnp.floor(jnp.abs(error)) * steps_per_db
    total_exponent, total_steps = (reduce_short_axis(jnp.maximum, x, 1).sum(axis=-1) for x in (exponent, steps))
    return Detection(1 - jnp.exp2(-total_exponent), total_steps)
