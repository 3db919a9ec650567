"""Compiler hints as identity functions."""

import jax.numpy as jnp

from jaxpeaq.ops.hints import materialize_on_cpu, materialize_output, prevent_fusion
from tests.ops.support import assert_equivalent, draw_normal


def test_hints_preserve_values_and_gradients(active_backend):
    def compute_sine(x):
        return prevent_fusion(materialize_output(jnp.sin)(materialize_on_cpu(x)))

    assert_equivalent(compute_sine, jnp.sin, draw_normal(16, 3, 5))
