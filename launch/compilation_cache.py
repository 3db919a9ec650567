"""JAX's persistent compilation cache for the commands, in the user's cache directory."""

import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from jaxpeaq.io.files import get_cache_directory

_MAX_CACHE_BYTES = 512 << 20
_READ_ERROR_PREFIX = "Error reading persistent compilation cache entry for "


def use_compilation_cache() -> None:
    """Enables the cache, unless the user has configured one or other users can access its directory.

    Anyone who can write to the cache can run code as this user.
    """
    directory = get_cache_directory() / "compiled"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory_stat = directory.stat()
    except OSError:
        return  # With a read-only home directory, the command only compiles again.
    is_private = not hasattr(os, "getuid") or (
        directory_stat.st_uid == os.getuid() and not directory_stat.st_mode & 0o077
    )
    if is_private and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        _discard_unreadable_entries(directory)


def _discard_unreadable_entries(directory: Path) -> None:
    """Installs a warning handler that deletes the cache entries in `directory` that JAX cannot read.

    A full disk or process termination can truncate an entry. JAX warns and recompiles, but never replaces the entry.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if match := re.match(f"{_READ_ERROR_PREFIX}'([^']+)'", str(message)):
            for entry in directory.glob(f"{glob.escape(match[1])}-*"):  # The warning omits the key's hash.
                entry.unlink(missing_ok=True)
        else:
            show_warning(message, *arguments, **options)

    warnings.filterwarnings("always", _READ_ERROR_PREFIX)
    warnings.showwarning = handle_warning
