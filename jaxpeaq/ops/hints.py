"""Compiler hints: identity functions that control XLA's fusion. Only modules of `jaxpeaq.ops` may import them."""

from collections.abc import Callable
from functools import partial, wraps

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxpeaq.ops.backends import dispatch_by_backend


@jax.custom_vjp
def _call_non_inlined_barrier(x: Array) -> Array:
    return set_xla_metadata(jax.jit(lax.optimization_barrier)(x), inlineable="false")


_call_non_inlined_barrier.defvjp(
    lambda x: (_call_non_inlined_barrier(x), None), lambda _, cotangent: (_call_non_inlined_barrier(cotangent),)
)


@dispatch_by_backend(cpu=_call_non_inlined_barrier)
def materialize_on_cpu(x: Array) -> Array:
    """Returns `x`. On a CPU, `x` and its cotangent are each computed once and written to memory.

    XLA otherwise duplicates cheap arithmetic in every kernel that consumes its result, and such a kernel often grows
    too large to be vectorised. An optimisation barrier alone does not prevent that.
    """
    return x


@dispatch_by_backend(cpu=_call_non_inlined_barrier, accelerator=lax.optimization_barrier)
def materialize_array(x: Array) -> Array:
    """Returns `x`, written to memory on both backends.

    Use it for the few arrays whose recomputation would make an accelerator read more memory.
    """
    return x


def materialize_output[**Parameters](function: Callable[Parameters, Array]) -> Callable[Parameters, Array]:
    """Returns `function` with `materialize_on_cpu` applied to its result, for a result that has several consumers."""
    return wraps(function)(lambda *arguments, **options: materialize_on_cpu(function(*arguments, **options)))


def _fuse_outputs_on_accelerator(x: Array, y: Array) -> tuple[Array, Array]:
    packed = lax.optimization_barrier(lax.complex(x, y))
    return packed.real, packed.imag


@dispatch_by_backend(accelerator=_fuse_outputs_on_accelerator)
def fuse_outputs(x: Array, y: Array) -> tuple[Array, Array]:
    """Returns `x` and `y`, two real outputs of one long expression, which an accelerator computes in one kernel.

    It would otherwise write all their common subexpressions to memory. `x` and `y` must have the same shape.
    """
    return x, y


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def sum_in_one_loop(arrays: list[Array], axis: int) -> list[Array]:
    """Returns the sum of each of `arrays`, which have one shape, along the non-negative `axis`.

    Separate sums would each have a loop of their own on an accelerator, and each recompute their common terms.
    """
    return lax.reduce(arrays, [np.zeros((), x.dtype) for x in arrays], partial(jax.tree.map, jnp.add), [axis])


sum_in_one_loop.defjvp(
    lambda axis, primals, tangents: (sum_in_one_loop(*primals, axis), [x.sum(axis) for x in tangents[0]])
)


def prevent_fusion[Tree](arrays: Tree) -> Tree:
    """Returns the pytree `arrays`, whose producers cannot be fused with their consumers, on either backend."""
    return lax.optimization_barrier(arrays)


def compile_as_single_kernel(function: Callable[..., Array]) -> Callable[..., Array]:
    """Makes a CPU compile a loop as one kernel. It otherwise dispatches every operation of every iteration.

    Args:
        function: a loop of elementwise arithmetic on its array arguments.

    Returns:
        The equivalent function.
    """
    compiled = jax.jit(function)
    return lambda *arrays: set_xla_metadata(compiled(*arrays), inlineable="false", xla_cpu_small_call="true")
