"""The accuracy of the elementary functions, against float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxpeaq.ops import elementary, numerics
from tests.ops.support import assert_equivalent, draw_normal

pytestmark = pytest.mark.usefixtures("active_backend")


def test_logarithms_and_powers_match_float64():
    x = np.exp(np.random.default_rng(0).uniform(-80, 80, 100_000)).astype(np.float32)
    assert_allclose(jax.jit(elementary.compute_log)(x), np.log(x.astype(float)), rtol=4e-7)
    x = np.linspace(-2, 2, 100_001, dtype=np.float32)
    assert_allclose(jax.jit(elementary.compute_fused_exp)(x), np.exp(x.astype(float)), rtol=5e-7)
    assert_array_equal(jax.jit(elementary.compute_log)(np.float32([1, np.nan])), [0, np.nan])
    special_values = np.float32([0, -500, 500, np.nan])
    assert_array_equal(jax.jit(elementary.compute_fused_exp)(special_values), [1, 0, np.inf, np.nan])
    assert_equivalent(lambda x: elementary.raise_to_power(x, 0.3), lambda x: x**0.3, x + 3)
    assert_equivalent(elementary.compute_decibels, numerics.convert_to_db, x + 3)


def test_angles_and_sines_match_numpy():
    y, x = np.hstack([draw_normal(2, 10_000), np.float32([[0, 0, 1, -1, 1], [1, -1, 0, 0, 1]])])
    assert_allclose(jax.jit(elementary.compute_fused_angle)(y, x), np.arctan2(y, x), rtol=1e-6)
    x = np.linspace(-np.pi / 2, np.pi / 2, 10_001, dtype=np.float32)
    assert_allclose(jax.jit(elementary.compute_fused_sine)(x), np.sin(x.astype(float)), rtol=5e-7)
