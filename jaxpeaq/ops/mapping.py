"""Higher-order array operations, which apply a function in the layout or loop order that suits the backend."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.interpreters import ad

from jaxpeaq.ops.backends import CPU, dispatch_by_backend, use_backend
from jaxpeaq.ops.hints import materialize_on_cpu

_TILE_COUNT = 8


def _apply_flattened_on_cpu(function: Callable[..., Array], *arrays: Array) -> Array:
    """Flattens the arrays, since every row would otherwise end in an unvectorised remainder loop."""
    arrays = tuple(jnp.broadcast_arrays(*arrays))
    flattened = (materialize_on_cpu(materialize_on_cpu(x).ravel()) for x in arrays)
    return materialize_on_cpu(function(*flattened)).reshape(arrays[0].shape)


@dispatch_by_backend(cpu=_apply_flattened_on_cpu)
def apply_flattened(function: Callable[..., Array], *arrays: Array | np.ndarray) -> Array:
    """Applies an expensive elementwise function.

    Args:
        function: elementwise in all its arguments. It may receive them broadcast and flattened.
        *arrays: arrays that broadcast together.

    Returns:
        `function(*arrays)`.
    """
    return function(*arrays)


def _apply_band_major_on_cpu(function: Callable[[Array], Array], pattern: Array) -> Array:
    """Merges all leading axes into n, which is vectorised."""
    # A transpose that was fused with the arithmetic would prevent vectorisation.
    result = function(materialize_on_cpu(pattern.reshape(-1, pattern.shape[-1]).T))
    return materialize_on_cpu(materialize_on_cpu(result).T.reshape(pattern.shape))


@dispatch_by_backend(cpu=_apply_band_major_on_cpu)
def apply_band_major(function: Callable[[Array], Array], pattern: Array) -> Array:
    """Applies a function that operates across bands.

    Args:
        function: maps [..., bands, n] to the same shape, independently along every axis but the bands.
        pattern: [..., bands].

    Returns:
        The result of `function`, [..., bands].
    """
    return function(pattern[..., None])[..., 0]


def _apply_in_tiles_on_cpu(function: Callable[..., Array], *arrays: Array) -> Array:
    """Processes a few rows at a time, so that intermediate arrays stay in cache."""
    tiles = lax.map(lambda tile: function(*tile), [x.reshape(_TILE_COUNT, -1, *x.shape[1:]) for x in arrays])
    return tiles.reshape(-1, *tiles.shape[2:])


@dispatch_by_backend(cpu=_apply_in_tiles_on_cpu)
def apply_in_tiles(function: Callable[..., Array], *arrays: Array) -> Array:
    """Applies a function whose output rows each depend on one input row.

    Args:
        function: maps arrays of [rows, ...] to [rows, ...], for any row count.
        *arrays: each [rows, ...], where the row count is a multiple of 8.

    Returns:
        `function(*arrays)`.
    """
    return function(*arrays)


def _evaluate_unless_on_cpu(skip: Array, predicate: Callable[[Array], Array], x: Array) -> Array:
    x = lax.stop_gradient(x)

    def run_iteration(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # Without the barrier, XLA would hoist the loop-invariant predicate out of the loop.
        operand, (is_done, mask) = lax.optimization_barrier((x, carry))
        return ~is_done, mask | predicate(operand)

    # A loop of at most one iteration. Unlike a conditional, it can be batched inside shard_map.
    initial_mask = jnp.broadcast_to(skip, jax.eval_shape(predicate, x).shape)
    return lax.while_loop(lambda carry: ~carry[0], run_iteration, (skip, initial_mask))[1]


@dispatch_by_backend(cpu=_evaluate_unless_on_cpu)
def evaluate_unless(skip: Array, predicate: Callable[[Array], Array], x: Array) -> Array:
    """Evaluates a predicate, which a CPU omits when its result is not needed.

    Args:
        skip: a boolean scalar. Set it only if an all-True mask gives the same final result: accelerators always
            evaluate `predicate`.
        predicate: maps `x` to a boolean mask.
        x: any array. No gradient flows to it.

    Returns:
        `predicate(x)`, or an all-True mask on a CPU when `skip` is True.
    """
    return predicate(lax.stop_gradient(x))


def _vmap_sequentially_on_cpu[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    if jax.device_count() > 1:  # A loop would gather a batch that is sharded across devices.
        return function
    function = use_backend(CPU)(function)

    def run_forward(*arguments: CustomVJPPrimal) -> tuple[Result, Any]:
        values = {index: argument.value for index, argument in enumerate(arguments)}
        perturbed = {index: values[index] for index, argument in enumerate(arguments) if argument.perturbed}
        result, pullback = jax.vjp(lambda primals: function(*(values | primals).values()), perturbed)
        return result, (pullback, dict.fromkeys(values))

    def run_backward(residuals: Any, cotangents: Any) -> tuple[Array | None, ...]:
        pullback, default_gradients = residuals
        (gradients,) = pullback(jax.tree.map(_instantiate_zero, cotangents))
        return tuple((default_gradients | gradients).values())

    sequential_function = jax.custom_vjp(sequential_vmap(lambda *arguments: function(*arguments)))
    sequential_function.defvjp(run_forward, run_backward, symbolic_zeros=True)
    return sequential_function


def _instantiate_zero(cotangent: Any) -> Any:
    return ad.instantiate_zeros(ad.Zero(cotangent.aval)) if isinstance(cotangent, SymbolicZero) else cotangent


@dispatch_by_backend(cpu=_vmap_sequentially_on_cpu)
def vmap_sequentially[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Makes an enclosing `vmap` a loop on a CPU, since a full batch does not fit the cache.

    Args:
        function: takes positional arrays.

    Returns:
        The equivalent function. Its gradient is batched as usual.
    """
    return function
