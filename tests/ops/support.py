"""Random inputs and comparisons for the tests of array operations."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def draw_complex_normal(*shape):
    return (draw_normal(*shape) + 1j * draw_normal(*shape, seed=2)).astype(np.complex64)


def assert_equivalent(actual_function, expected_function, *arrays, tolerance=1e-5):
    """Compares the outputs of two functions, and their vector-Jacobian products for a random cotangent.

    `tolerance` is relative to the largest expected magnitude. Boolean outputs must be equal, and have no gradient.
    """

    @jax.jit(static_argnums=0)
    def compute_value_and_gradients(function, *arrays):
        value, pullback = jax.vjp(function, *arrays)
        if value.dtype == bool:
            return (value,)
        cotangent = draw_normal(*value.shape, seed=1) * (1 + 0.5j if jnp.iscomplexobj(value) else 1)
        return value, *pullback(cotangent.astype(value.dtype))

    results = (compute_value_and_gradients(function, *arrays) for function in (actual_function, expected_function))
    for actual, expected in zip(*results, strict=True):
        assert actual.shape == expected.shape
        if expected.dtype == bool:
            assert_array_equal(actual, expected)
        else:
            assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())
