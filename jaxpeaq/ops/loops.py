"""A loop with a data-dependent number of iterations that supports reverse-mode differentiation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import get_active_backend, use_backend

type _Body = Callable[[Array, Any, Any], tuple[Any, Array]]


def run_bounded_loop[Carry](body: _Body, carry: Carry, operands: Any, max_iteration_count: int) -> Carry:
    """Runs `body` at least once. Unlike a conditional under `vmap`, an iteration that no row needs costs nothing.

    Args:
        body: maps the iteration's index, the carry and the operands to the next carry and whether to continue. It is
            traced once, and must not close over traced values.
        carry: a pytree of arrays.
        operands: a pytree of arrays that every iteration reads.
        max_iteration_count: the maximum number of iterations.

    Returns:
        The last carry.
    """
    # Under shard_map, a loop's carry must vary across devices from the start, as the operands do.
    zero = sum(jnp.zeros_like(leaf, np.int32, shape=()) for leaf in jax.tree.leaves((carry, operands)))
    carry, operands = jax.tree.map(lambda leaf: leaf + jnp.zeros_like(zero, jnp.result_type(leaf)), (carry, operands))
    return _run_loop(use_backend(get_active_backend())(body), max_iteration_count, carry, operands, zero)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _run_loop(body: _Body, max_iteration_count: int, carry: Any, operands: Any, zero: Array) -> Any:
    return _run_forward(body, max_iteration_count, carry, operands, zero)[0]


def _run_forward(body: _Body, max_iteration_count: int, carry: Any, operands: Any, zero: Array) -> tuple[Any, Any]:
    def run_iteration(state: tuple[Array, Array, Any, Any]) -> tuple[Array, Array, Any, Any]:
        index, _, carry, history = state
        history = jax.tree.map(lambda rows, leaf: rows.at[index].set(leaf), history, carry)
        carry, should_continue = body(index, carry, operands)
        return index + 1, should_continue & (index + 1 < max_iteration_count), carry, history

    history = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (max_iteration_count, *leaf.shape)), carry)
    iteration_count, _, carry, history = lax.while_loop(
        lambda state: state[1], run_iteration, (zero, zero == 0, carry, history)
    )
    return carry, (iteration_count, history, operands)


def _run_backward(body: _Body, _: int, residuals: Any, cotangent: Any) -> tuple[Any, Any, None]:
    """Recomputes each iteration from its saved carry, in reverse order. Integer leaves have the cotangent None."""
    iteration_count, history, operands = residuals

    def run_iteration(state: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        index, carry_cotangent, operand_cotangent = state
        inputs = jax.tree.map(lambda rows: rows[index], history), operands

        def run_body(float_inputs: Any) -> Any:
            merged = jax.tree.map(lambda leaf, new: leaf if new is None else new, inputs, float_inputs)
            return _select_floats(body(index, *merged)[0])

        ((carry_cotangent, increment),) = jax.vjp(run_body, _select_floats(inputs))[1](carry_cotangent)
        return index - 1, carry_cotangent, jax.tree.map(jnp.add, operand_cotangent, increment)

    initial = iteration_count - 1, _select_floats(cotangent), jax.tree.map(jnp.zeros_like, _select_floats(operands))
    return *lax.while_loop(lambda state: state[0] >= 0, run_iteration, initial)[1:], None


def _select_floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if jnp.issubdtype(leaf.dtype, jnp.inexact) else None, tree)


_run_loop.defvjp(_run_forward, _run_backward)
