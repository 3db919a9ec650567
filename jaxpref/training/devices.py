"""Data-parallel execution of a per-device function. This is the only module that uses `pmap`."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxpeaq.ops.backends import get_backend, use_backend
from jaxpref.model.preference import PreferenceNetwork

AXIS_NAME = "devices"
type Devices = tuple[Any, ...]


class DataParallelProgram:
    """A function whose arguments and results are replicated on every device, so that neither has a device axis."""

    def __init__(
        self, function: Callable[..., Any], network: PreferenceNetwork, static_argument: Hashable, devices: Devices
    ) -> None:
        network = network.clone(axis_name=AXIS_NAME if len(devices) > 1 else None)

        def run_on_device(arguments: tuple[Any, ...], _: jax.Array) -> Any:
            with use_backend(get_backend(devices[0])):
                return function(network, static_argument, *arguments)

        self._mapped_function: Any = jax.pmap(
            run_on_device, AXIS_NAME, in_axes=(None, 0), out_axes=None, devices=devices
        )
        self._dummy_input = np.zeros(len(_select_local(devices)), np.int32)  # pmap requires one mapped argument.

    def __call__(self, *arguments: Any) -> Any:
        return self._mapped_function(arguments, self._dummy_input)

    def lower(self, *arguments: Any) -> jax.stages.Lowered:
        """Lowers the function for these arguments, as `jax.jit(...).lower` does."""
        return self._mapped_function.lower(arguments, self._dummy_input)


@cache
def get_parallel_program(
    function: Callable[..., Any], network: PreferenceNetwork, static_argument: Hashable, devices: Devices
) -> DataParallelProgram:
    """Maps a function over devices. The result is cached, so runs with the same network reuse its compiled program.

    Args:
        function: the per-device `function(network, static_argument, *arguments)`.
        network: is passed to `function`, with its `axis_name` set if there are several devices.
        static_argument: is passed to `function` untraced.
        devices: of this process, or of all processes.

    Returns:
        A callable that takes `*arguments`.
    """
    return DataParallelProgram(function, network, static_argument, devices)


def list_all_devices() -> Devices:
    """Returns the devices of every process, in pmap's default order."""
    return tuple(device for process in range(jax.process_count()) for device in jax.local_devices(process))


def _select_local(devices: Devices) -> list[Any]:
    return [device for device in devices if device.process_index == jax.process_index()]


def replicate_tree(arrays: Any, devices: Devices) -> Any:
    """Gives arrays the sharding of a program's results. With any other sharding, its second call would compile again.

    Args:
        arrays: a pytree of arrays.
        devices: the program's.

    Returns:
        The same values, replicated on those of `devices` that belong to this process.
    """
    return jax.device_put(arrays, NamedSharding(Mesh(_select_local(devices), AXIS_NAME), PartitionSpec()))


def is_primary(devices: Devices = ()) -> bool:
    """Returns whether this process writes the files of a run on `devices`. For all devices, that is process 0."""
    return jax.process_index() == (devices[0].process_index if devices else 0)
