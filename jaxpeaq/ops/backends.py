"""Backend selection, dispatch of tuned operations, and device and process queries.

A backend is the set of implementations that a program is traced with: `CPU` or `ACCELERATOR`. Either backend gives the
same results on any device. Code that knows its device traces under `use_backend`. Code that runs inside a user's `jit`
is wrapped in `dispatch_by_platform`, which defers the selection until compilation.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple, cast

import jax
from jax import lax

CPU, ACCELERATOR = "cpu", "accelerator"
_active_backend = jax.make_user_context(None)  # Unlike a global variable, it is part of jit's cache key.


class Implementations(NamedTuple):
    """The interchangeable implementations of one tuned operation."""

    reference: Callable[..., Any]
    cpu: Callable[..., Any]
    accelerator: Callable[..., Any]


# Maps each tuned operation to its implementations, which tests/ops/test_implementations.py compares.
TUNED_OPERATIONS: dict[Callable[..., Any], Implementations] = {}


def dispatch_by_backend[Function: Callable[..., Any]](
    *, cpu: Callable[..., Any] | None = None, accelerator: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Defines a tuned operation. The body of the decorated function is its reference implementation.

    Args:
        cpu: the implementation for the `CPU` backend, or None to use the reference implementation.
        accelerator: the same for the `ACCELERATOR` backend.

    Returns:
        A decorator. The function that it returns calls the implementation for the active backend.
    """

    def register_operation(reference: Function) -> Function:
        implementations = Implementations(reference, cpu or reference, accelerator or reference)

        @wraps(reference)
        def run_operation(*arguments: Any, **options: Any) -> Any:
            implementation = select_by_backend(cpu=implementations.cpu, accelerator=implementations.accelerator)
            return implementation(*arguments, **options)

        TUNED_OPERATIONS[run_operation] = implementations
        return cast(Function, run_operation)

    return register_operation


def select_by_backend[Value](*, cpu: Value, accelerator: Value) -> Value:
    """Returns the argument that is named after the active backend, such as a tuning parameter or a function."""
    return cpu if get_active_backend() == CPU else accelerator


def get_active_backend() -> str:
    """Returns the backend of the innermost `use_backend` context, and raises RuntimeError outside one."""
    if _active_backend.value is None:
        raise RuntimeError("no backend is active: trace under `use_backend` or `dispatch_by_platform`")
    return _active_backend.value


@contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Activates a backend for everything that this thread traces in the context. It is also a decorator.

    JAX traces the rules of a custom gradient later than its function, so the rules must activate their backend again.

    Args:
        backend: `CPU` or `ACCELERATOR`.
    """
    with _active_backend(backend):
        yield


def dispatch_by_platform[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Defers the selection of a backend until compilation, unless one is already active.

    Args:
        function: takes positional pytrees of arrays.

    Returns:
        `function`, traced with the active backend, or else with that of the platform that it is compiled for.
    """

    def run_function(*arguments: Any) -> Result:
        if _active_backend.value is not None:
            return function(*arguments)
        cpu, accelerator = use_backend(CPU)(function), use_backend(ACCELERATOR)(function)
        return lax.platform_dependent(*arguments, cpu=cpu, default=accelerator)

    return run_function


def get_backend(device: Any) -> str:
    """Returns the backend that is tuned for the JAX device `device`: `CPU` or `ACCELERATOR`."""
    return CPU if device.platform == "cpu" else ACCELERATOR


def get_default_device() -> Any:
    """Returns the device on which JAX allocates an array that has no explicit sharding."""
    setting = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=setting)[0] if setting is None or isinstance(setting, str) else setting


def is_traced(*values: Any) -> bool:
    """Returns whether any of `values` is a tracer of jit, vmap, grad or another transformation."""
    return any(isinstance(value, jax.core.Tracer) for value in values)


def wait_for_all_processes() -> None:
    """Blocks until every process of the cluster has called it. This is the only collective outside a compiled step."""
    from jax.experimental import multihost_utils  # Imported lazily, since most runs have one process.

    multihost_utils.sync_global_devices("all here")
