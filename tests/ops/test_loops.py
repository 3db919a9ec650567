"""The bounded loop against the same loop in Python."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxpeaq.ops.loops import run_bounded_loop


def run_iteration(index, carry, operands):
    (value, iteration_count), (factor, limit) = carry, operands
    value = jnp.sin(value) + factor * value * (index + 1)
    return (value, iteration_count + 1), value < limit


def run_in_python(value, factor):
    carry = value, 0
    for index in range(3):
        carry, should_continue = run_iteration(index, carry, (factor, 4))
        if not should_continue:
            break
    return carry


def test_values_and_gradients_match_python_for_every_iteration_count(active_backend):
    def run_in_graph(value, factor):
        return run_bounded_loop(run_iteration, (value, np.int32(0)), (factor, np.int32(4)), 3)

    arguments = np.float32([[0.1, 1.0, 5.0], [0.5, 1.5, 2.0]])
    actual = jax.vmap(jax.value_and_grad(run_in_graph, (0, 1), has_aux=True))(*arguments)
    expected = [jax.value_and_grad(run_in_python, (0, 1), has_aux=True)(*column) for column in arguments.T]
    assert actual[0][1].tolist() == [3, 2, 1]
    np.testing.assert_allclose(np.transpose(jax.tree.leaves(actual)), [jax.tree.leaves(x) for x in expected], rtol=1e-5)
