"""Small array operations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxpeaq.ops import numerics
from tests.ops.support import draw_normal

pytestmark = pytest.mark.usefixtures("active_backend")


def test_safe_sqrt_and_division_have_finite_gradients_at_zero():
    x = np.float32([0, 4])
    assert_array_equal(jax.jit(jax.grad(lambda x: numerics.compute_safe_sqrt(x).sum()))(x), [0, 0.25])
    assert_array_equal(jax.jit(jax.grad(lambda x: numerics.divide_or_zero(16, x).sum()))(x), [0, -1])


def test_maximum_indices_match_argmax():
    x = draw_normal(7, 30)
    assert_array_equal(jax.jit(numerics.find_max_index, static_argnums=1)(x, 1), x.argmax(axis=1))
    assert_array_equal(jax.jit(numerics.find_max_array_index)(list(x)), x.argmax(axis=0))


def test_interpolation_recovers_the_peak_of_a_parabola():
    values = 5 - (np.arange(-1, 2) - 0.3) ** 2
    assert_allclose(jax.jit(numerics.interpolate_parabolic_peak)(*values), (0.3, 5), rtol=1e-5)


def test_percent_difference_weights_decreases_and_excess_fraction_ignores_them():
    baseline, x = jnp.array([3.0, 3.0]), jnp.array([4.0, 1.0])
    assert_allclose(numerics.compute_percent_difference(baseline, x, negative_weight=0.1, offset=1), [25, 5], rtol=1e-6)
    assert_allclose(numerics.compute_excess_fraction(baseline, x, offset=4), [0.125, 0], rtol=1e-6)
