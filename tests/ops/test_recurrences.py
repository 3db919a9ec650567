"""The first-order recurrence, against SciPy and its closed-form solution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from jaxpeaq.ops.recurrences import solve_recurrence
from tests.ops.support import assert_equivalent, draw_complex_normal, draw_normal

pytestmark = pytest.mark.usefixtures("active_backend")


@pytest.mark.parametrize("frame_count", [1, 2, 47, 300])
def test_recurrence_matches_lfilter(frame_count):
    x = np.abs(draw_normal(frame_count, 3))
    expected, _ = lfilter([1], [1, -0.9], x, axis=0, zi=np.full((1, 3), 0.9 * 2))
    assert_allclose(jax.jit(lambda x: solve_recurrence(x, 0.9, jnp.full(3, 2.0)))(x), expected, rtol=1e-5)


def test_values_and_gradients_with_complex_decays_match_convolution():
    decay, lag = np.complex64([0.9j, 0.99]), np.arange(30)[:, None, None] - np.arange(30)[:, None]
    weights = np.where(lag >= 0, decay[None, None] ** np.abs(lag), 0).astype(np.complex64)
    assert_equivalent(
        lambda x: solve_recurrence(x, decay, jnp.zeros_like(x[0])),
        lambda x: (weights * x[None]).sum(axis=1),
        draw_complex_normal(30, 2),
    )


def test_nan_does_not_propagate_to_earlier_frames():
    x = np.where(np.arange(200) == 100, np.nan, draw_normal(200))
    assert_array_equal(np.isnan(jax.jit(lambda x: solve_recurrence(x, 0.9, jnp.zeros(())))(x)), np.arange(200) >= 100)
