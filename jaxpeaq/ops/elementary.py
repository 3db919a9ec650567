"""Logarithms, exponentials, powers and angles. On a CPU they are polynomial approximations, at twice XLA's speed.

Use these for a value in every band or bin of the ear model, where each use saves 1 to 3% of a model's time. Use
jax.numpy for anything smaller. The `fused` functions are for use inside a larger expression that is materialised.

The approximations have a relative error below 5e-7 and omit the special cases: a logarithm's argument and an
exponential's result must be positive normal numbers. NaN is propagated.
"""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import dispatch_by_backend
from jaxpeaq.ops.mapping import apply_flattened

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_SQRT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))
LOG_OF_1_DB = float(np.log(10) / 10)  # the natural logarithm of an energy ratio of 1 dB
_LOG_2 = float(np.log(2))


def _fit_polynomial(function: Callable, low: float, high: float, term_count: int) -> Callable[[Array], Array]:
    """Returns an approximation of `function` on [low, high] that, like `function`, is exactly 0 at 0."""
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(100) + 0.5) / 100)
    coefficients = np.polyfit(nodes, function(nodes) / nodes, term_count - 1).tolist()
    return lambda x: x * reduce(lambda value, coefficient: value * x + coefficient, coefficients)


_log_1_plus = _fit_polynomial(np.log1p, 0.5**0.5 - 1, 2**0.5 - 1, 8)
_exp2_minus_1 = _fit_polynomial(lambda x: 2**x - 1, -0.5, 0.5, 5)
_arctan_ratio_minus_1 = _fit_polynomial(lambda square: np.arctan(square**0.5) / square**0.5 - 1, 0, 1, 7)
_sine_ratio_minus_1 = _fit_polynomial(lambda square: np.sinc(square**0.5 / np.pi) - 1, 0, (np.pi / 2) ** 2, 4)


@jax.custom_jvp
def _approximate_log(x: Array) -> Array:
    bits = lax.bitcast_convert_type(x, np.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), np.float32)
    return _LOG_2 * exponent.astype(np.float32) + _log_1_plus(mantissa - 1) + 0 * x


@jax.custom_jvp
def _approximate_exp(x: Array) -> Array:
    exponent = x * (1 / _LOG_2)
    integer_exponent = jnp.round(exponent)
    # Above 2 ** 23, a float's low bits are an integer, which is shifted into the exponent field.
    biased = jnp.clip(integer_exponent, -_EXPONENT_BIAS, _EXPONENT_BIAS + 1) + (2**_MANTISSA_BITS + _EXPONENT_BIAS)
    scale = lax.bitcast_convert_type(lax.bitcast_convert_type(biased, np.int32) << _MANTISSA_BITS, np.float32)
    return scale * (1 + _exp2_minus_1(exponent - integer_exponent))


_approximate_log.defjvps(lambda tangent, _, x: tangent / x)
_approximate_exp.defjvps(lambda tangent, result, _: tangent * result)


def _compute_log_on_cpu(x: Array) -> Array:
    return _approximate_log(x) if x.dtype == np.float32 else jnp.log(x)


@dispatch_by_backend(cpu=_compute_log_on_cpu)
def compute_fused_log(x: Array) -> Array:
    """Returns the natural logarithm of each element of the positive array `x`."""
    return jnp.log(x)


def _compute_exp_on_cpu(x: Array) -> Array:
    return _approximate_exp(x) if x.dtype == np.float32 else jnp.exp(x)


@dispatch_by_backend(cpu=_compute_exp_on_cpu)
def compute_fused_exp(x: Array) -> Array:
    """Returns the exponential of each element of `x`."""
    return jnp.exp(x)


def _compute_angle_on_cpu(y: Array, x: Array) -> Array:
    """Avoids XLA's `atan2`, which prevents the vectorisation of the entire kernel."""
    if x.dtype != np.float32:
        return jnp.arctan2(y, x)
    is_steep = jnp.abs(y) > jnp.abs(x)
    ratio = jnp.where(is_steep, -x, y) / jnp.where(is_steep, y, x)
    right_angle = jnp.where(y < 0, np.float32(-np.pi / 2), np.float32(np.pi / 2))
    axis_angle = jnp.where(is_steep, right_angle, jnp.where(x < 0, 2 * right_angle, 0))
    return axis_angle + ratio * (1 + _arctan_ratio_minus_1(ratio * ratio))


@dispatch_by_backend(cpu=_compute_angle_on_cpu)
def compute_fused_angle(y: Array, x: Array) -> Array:
    """Returns `arctan2(y, x)` in radians, for elements of `y` and `x` that are not both 0."""
    return jnp.arctan2(y, x)


def _compute_sine_on_cpu(x: Array) -> Array:
    return x * (1 + _sine_ratio_minus_1(x * x)) if x.dtype == np.float32 else jnp.sin(x)


@dispatch_by_backend(cpu=_compute_sine_on_cpu)
def compute_fused_sine(x: Array) -> Array:
    """Returns the sine of each element of `x`, which is in radians from -pi / 2 to pi / 2."""
    return jnp.sin(x)


def compute_log(x: Array) -> Array:
    """Returns the natural logarithm of the positive array `x`, as a separate kernel on a CPU."""
    return apply_flattened(compute_fused_log, x)


def raise_to_power(x: Array, exponent: float) -> Array:
    """Returns `x ** exponent` for the positive array `x`, as a separate kernel on a CPU."""
    return apply_flattened(lambda x: compute_fused_exp(exponent * compute_fused_log(x)), x)


def compute_decibels(energy: Array) -> Array:
    """Returns the positive array `energy` in dB, as a separate kernel on a CPU."""
    return apply_flattened(lambda x: compute_fused_log(x) * (1 / LOG_OF_1_DB), energy)
