"""Higher-order operations."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

from jaxpeaq.ops.backends import CPU
from jaxpeaq.ops.mapping import apply_band_major, evaluate_unless
from tests.ops.support import assert_equivalent, draw_normal


def test_predicate_is_skipped_only_on_a_cpu(active_backend):
    x, skip = draw_normal(2, 9), np.array([True, False])
    actual = jax.jit(jax.vmap(lambda skip, x: evaluate_unless(skip, lambda x: x > 0, x)))(skip, x)
    assert_array_equal(actual, (skip[:, None] & (active_backend == CPU)) | (x > 0))


def test_band_major_function_receives_bands_on_the_penultimate_axis(active_backend):
    assert_equivalent(
        lambda x: apply_band_major(lambda y: jnp.cumsum(y, axis=-2), x),
        lambda x: jnp.cumsum(x, axis=-1),
        draw_normal(16, 3, 5),
    )
