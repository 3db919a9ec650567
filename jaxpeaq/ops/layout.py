"""Data movement that compiles to efficient kernels: transposition, stacking, joining and row indexing."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import dispatch_by_backend
from jaxpeaq.ops.hints import materialize_on_cpu, prevent_fusion


def _transpose_array_on_cpu(x: Array) -> Array:
    """Transposes in a separate kernel: fusion with arithmetic would prevent the vectorisation of that arithmetic."""
    return materialize_on_cpu(materialize_on_cpu(x).T)


@dispatch_by_backend(cpu=_transpose_array_on_cpu)
def transpose_array(x: Array) -> Array:
    """Returns `x` with the order of its axes reversed."""
    return x.T


def _stack_pair_on_cpu(x: Array, y: Array, *, axis: int = 0) -> Array:
    """Stacks by selection, since a concatenation of computed values is often not vectorised."""
    # Under shard_map, a custom gradient needs its inputs to vary across the same devices.
    return _stack_by_selection(x + jnp.zeros_like(y, shape=()), y + jnp.zeros_like(x, shape=()), axis)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _stack_by_selection(x: Array, y: Array, axis: int) -> Array:
    index = lax.broadcasted_iota(np.int32, (*x.shape[:axis], 2, *x.shape[axis:]), axis)
    return jnp.where(index == 0, jnp.expand_dims(x, axis), jnp.expand_dims(y, axis))


_stack_by_selection.defvjp(
    lambda *inputs: (_stack_by_selection(*inputs), None), lambda axis, _, cotangent: jnp.unstack(cotangent, axis=axis)
)


@dispatch_by_backend(cpu=_stack_pair_on_cpu)
def stack_pair(x: Array, y: Array, *, axis: int = 0) -> Array:
    """Stacks two arrays.

    Args:
        x: any shape.
        y: the shape of `x`.
        axis: the non-negative index of the new axis.

    Returns:
        `x` and `y`, along a new axis of length 2.
    """
    return jnp.stack([x, y], axis)


def join_arrays[Tree](join: Callable[[Tree], Array], arrays: Tree) -> Array:
    """Joins many computed arrays in a separate kernel.

    Producers that are fused with a concatenation have no common subexpressions, and many take minutes to compile.

    Args:
        join: a function that stacks or concatenates the leaves of a pytree.
        arrays: a pytree of arrays.

    Returns:
        `join(arrays)`.
    """
    return join(prevent_fusion(arrays))


@dispatch_by_backend(cpu=join_arrays)
def join_independent_arrays[Tree](join: Callable[[Tree], Array], arrays: Tree) -> Array:
    """As `join_arrays`, for arrays with few common subexpressions, which an accelerator computes in one kernel."""
    return join(arrays)


def _take_row_on_cpu(rows: Array, index: Array) -> Array:
    """Copies the row once, instead of indexing in every consumer."""
    return materialize_on_cpu(rows[index])


@dispatch_by_backend(cpu=_take_row_on_cpu)
def take_row(rows: Array, index: Array) -> Array:
    """Returns `rows[index]`, for `rows` of shape [rows, ...] and a scalar integer `index`."""
    return rows[index]


def gather_rows(rows: Array, indices: Array) -> Array:
    """Gathers rows in a separate kernel.

    Args:
        rows: [rows, ...].
        indices: integer [n].

    Returns:
        `rows[indices]`, [n, ...].
    """
    return prevent_fusion(rows[indices])


def scatter_rows(rows: Array, indices: Array, updates: Array) -> Array:
    """Replaces rows in a separate kernel.

    Args:
        rows: [rows, ...].
        indices: integer [n]. An update whose index is out of bounds is dropped.
        updates: [n, ...].

    Returns:
        `rows`, with `updates` at `indices`.
    """
    return rows.at[indices].set(prevent_fusion(updates), mode="drop")
