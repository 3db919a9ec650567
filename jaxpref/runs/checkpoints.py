"""Orbax checkpoints of pytrees. Arrays are saved from host memory, so they load on any devices."""

import logging
import os
import re
import shutil
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import jax
import loky
import orbax.checkpoint as ocp

from jaxpeaq import InputError

_IDLE_TIMEOUT_SECONDS = 60
_ORBAX_LOCK = threading.Lock()  # Orbax and `_suppress_secondary_errors` have process-wide state.


def _create_checkpointer() -> ocp.Checkpointer:
    # The processes do not synchronise: one writes each checkpoint, and any may read it.
    process_index = jax.process_index()
    options = ocp.options.MultiprocessingOptions(
        process_index, {process_index} if jax.process_count() > 1 else None, f"process{process_index}"
    )
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(multiprocessing_options=options), multiprocessing_options=options
    )


@contextmanager
def _suppress_secondary_errors() -> Iterator[None]:
    """Suppresses the tracebacks of the operations that Orbax abandons when one read or write fails.

    The failure itself is raised. Some tracebacks appear much later, so the filters stay installed after an exception.
    """
    logger, previous_hook = logging.getLogger("absl"), sys.unraisablehook

    def should_log(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "orbax" in record.pathname)

    logger.addFilter(should_log)
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else previous_hook(event)
    yield
    logger.removeFilter(should_log)
    sys.unraisablehook = previous_hook


@cache
def _get_standalone_process() -> loky.ProcessPoolExecutor:
    """Returns a pool of one process that is outside the cluster. It exits when idle, even if this one is terminated."""
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_TIMEOUT_SECONDS, env={"JAX_PLATFORMS": "cpu"})


def save_checkpoint(path: Path, arrays: dict[str, Any]) -> None:
    """Saves a checkpoint atomically, and raises an `OSError` if it cannot.

    Args:
        path: the directory to create.
        arrays: a pytree of arrays.
    """
    arrays = jax.device_get(arrays)
    if jax.process_index():  # Orbax silently writes no NumPy array in any process of a cluster but process 0.
        _get_standalone_process().submit(save_checkpoint, path.resolve(), arrays).result()
        return
    _remove_temporary_directories(path)
    try:
        with _ORBAX_LOCK, _suppress_secondary_errors():
            _create_checkpointer().save(path.resolve(), args=ocp.args.PyTreeSave(arrays))
    except (OSError, ValueError) as error:
        _remove_temporary_directories(path)
        errno_match = re.search(r"os_error_code='(\d+)'", str(error))  # TensorStore's encoding of an OSError
        error_number = int(errno_match[1]) if errno_match else getattr(error, "errno", None)
        raise OSError(
            error_number, os.strerror(error_number) if error_number else _summarise_error(error), str(path)
        ) from error


def _remove_temporary_directories(path: Path) -> None:
    for temporary_directory in path.parent.glob(f"{path.name}.orbax-checkpoint-tmp*"):
        shutil.rmtree(temporary_directory, ignore_errors=True)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Returns the pytree that was saved in the directory `path`, or raises an `InputError` if it is damaged."""
    try:
        with _ORBAX_LOCK, _suppress_secondary_errors():
            return _create_checkpointer().restore(path.resolve(), args=ocp.args.PyTreeRestore())
    except Exception as error:  # Orbax and TensorStore raise many kinds, including Exception itself.
        raise InputError(
            f"{path}: the checkpoint is damaged ({_summarise_error(error)}). Restore it from a copy, "
            "or delete that directory and run the same training command, which then restarts"
        ) from error


def _summarise_error(error: Exception) -> str:
    return textwrap.shorten(str(error).partition("\n")[0], 120)
