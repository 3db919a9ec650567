"""The elementwise relative accuracy of spreading, over the dynamic range of the ear models."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from jaxpeaq.ops import spreading
from jaxpeaq.ops.backends import TUNED_OPERATIONS

pytestmark = pytest.mark.usefixtures("active_backend")


@pytest.mark.parametrize("ratio", [0.08, 0.29, 0.54])
def test_downward_spreading_matches_lfilter(ratio):
    source = 10 ** np.random.default_rng(0).uniform(0, 5, (2, 109, 5)).astype(np.float32)
    expected = lfilter([1], [1, -ratio], source[:, ::-1].astype(float), axis=1)[:, ::-1]
    assert_allclose(jax.jit(spreading.spread_downward, static_argnums=1)(source, ratio), expected, rtol=2e-6)


@pytest.mark.parametrize("band_count", [40, 109])
def test_upward_spreading_matches_the_direct_sum(band_count):
    """A ratio exceeds 1 for the loudest sounds."""
    generator = np.random.default_rng(0)
    source = 10 ** generator.uniform(0, 5, (band_count, 4)).astype(np.float32)
    ratio = generator.uniform(0.05, [[0.1, 0.5, 0.9, 1.1]], (band_count, 4)).astype(np.float32)
    expected = jax.jit(TUNED_OPERATIONS[spreading.spread_upward].reference)(source, ratio)
    assert_allclose(jax.jit(spreading.spread_upward)(source, ratio), expected, rtol=1e-5)
