"""Joining, gathering and scattering, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

from jaxpeaq.ops.layout import gather_rows, join_arrays, scatter_rows
from tests.ops.support import draw_normal

ROWS = draw_normal(4, 3)


def test_joined_arrays_match_numpy():
    assert_array_equal(jax.jit(lambda arrays: join_arrays(jnp.stack, arrays))(list(ROWS)), ROWS)


def test_gathered_rows_match_numpy():
    assert_array_equal(jax.jit(gather_rows)(ROWS, np.int32([2, 0, 2])), ROWS[[2, 0, 2]])


def test_scatter_drops_out_of_bounds_indices():
    updates, expected = draw_normal(2, 3, seed=2), ROWS.copy()
    expected[1] = updates[0]
    assert_array_equal(jax.jit(scatter_rows)(ROWS, np.int32([1, 4]), updates), expected)
