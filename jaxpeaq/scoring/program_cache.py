"""Traced programs on disk, so that a second run need not trace them. They are trusted as far as JAX's cache is."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import jax
from jax import export

_MAX_CACHED_PROGRAM_COUNT = 64


def load_or_trace(name: str, trace: Callable[[], export.Exported]) -> export.Exported:
    """Loads a traced program from a subdirectory of JAX's compilation cache, if one is set, or traces and stores it.

    Args:
        name: the cache key, which must change whenever the program does.
        trace: called on a cache miss.

    Returns:
        The traced program.
    """
    cache_directory = jax.config.values["jax_compilation_cache_dir"]
    if not cache_directory or not os.access(cache_directory, os.W_OK):
        return trace()
    key = f"{name}{jax.__version__}{jax.config.values['jax_enable_x64']}"
    path = Path(cache_directory) / "jaxpeaq-traced" / hashlib.sha256(key.encode()).hexdigest()
    try:
        digest, _, content = path.read_bytes().partition(b"\n")
        if digest.decode(errors="replace") == hashlib.sha256(content).hexdigest():
            return export.deserialize(bytearray(content))
    except OSError:
        pass
    traced = trace()
    content = bytes(traced.serialize())
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)
        cached_paths = sorted(path.parent.glob("[0-9a-f]" * len(path.name)), key=lambda file: file.stat().st_mtime)
        for old_path in cached_paths[:-_MAX_CACHED_PROGRAM_COUNT]:
            old_path.unlink()
    except OSError:
        pass  # A full disk, or a race with another run, only costs the next run some time.
    return traced
