"""Mapping of a function over a batch that may be sharded across devices."""

from collections.abc import Callable
from math import prod
from typing import Any

import jax
from jax import Array
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec


def map_over_batch[Result](function: Callable[..., Result], constants: Any, *arrays: Array) -> Result:
    """Applies `vmap` on each device's shard. Under `vmap` alone, XLA would gather the operand of every FFT.

    Args:
        function: maps `constants` and one row of each array to a pytree of arrays.
        constants: a pytree of arrays that every row uses.
        *arrays: each [batch, ...], traced by `jit`.

    Returns:
        The results, each [batch, ...].
    """
    batched_function = jax.vmap(function, (None, *[0] * len(arrays)))
    shardings = [jax.typeof(array).sharding for array in arrays]
    mesh = next((sharding.mesh for sharding in shardings if not sharding.mesh.empty), jax.sharding.get_abstract_mesh())
    if mesh.empty or mesh.are_all_axes_manual:
        return batched_function(constants, *arrays)

    explicit_entry = next((sharding.spec[0] for sharding in shardings if sharding.spec[0]), ())
    explicit_axes = (explicit_entry,) if isinstance(explicit_entry, str) else explicit_entry
    if mesh.explicit_axes:
        arrays = jax.reshard(arrays, NamedSharding(mesh, PartitionSpec(explicit_axes)))
    spec = PartitionSpec(_add_auto_axes(mesh, explicit_axes, len(arrays[0])))
    in_specs, axis_names = (PartitionSpec(), *[spec] * len(arrays)), {*mesh.explicit_axes, *mesh.auto_axes}
    sharded_function = jax.shard_map(
        batched_function, mesh=mesh, in_specs=in_specs, out_specs=spec, axis_names=axis_names
    )
    return sharded_function(constants, *arrays)


def _add_auto_axes(mesh: AbstractMesh, axis_names: tuple[str, ...], batch_size: int) -> tuple[str, ...]:
    """A tracer's type omits its sharding along `Auto` axes, so each one that divides `batch_size` is appended."""
    for name in mesh.auto_axes:
        if batch_size % prod(mesh.shape[axis] for axis in (*axis_names, name)) == 0:
            axis_names += (name,)
    return axis_names
