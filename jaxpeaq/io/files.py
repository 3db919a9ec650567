"""Atomic file output, and the location of the cache directory."""

import errno
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs


def get_cache_directory() -> Path:
    """Returns the project's directory in the user's cache, which may not exist yet."""
    return platformdirs.user_cache_path("jax-audio-quality")


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file through `open_atomically`.

    Args:
        path: the final path. An existing file is replaced.
        content: the file's complete content.
    """
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path, commit_file: Callable[[Path], object] | None = None) -> Iterator[BinaryIO]:
    """Writes a file atomically.

    Args:
        path: the final path. Its directory is created.
        commit_file: renames the complete temporary file, its argument, to `path`. The default replaces any file.

    Yields:
        The open temporary file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.unfinished")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # Otherwise a power failure can leave an empty file at the final path.
        if commit_file:
            commit_file(temporary_path)
        else:
            temporary_path.replace(path)
    except OSError as error:
        if error.filename not in (None, str(temporary_path)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # ENOSPC has no file name.
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Writes a JSON object atomically.

    Args:
        path: the final path. An existing file is replaced.
        content: JSON values by key.
    """
    write_atomically(path, encode_json(content))


def encode_json(content: dict[str, Any]) -> bytes:
    """Serialises a record.

    Args:
        content: JSON values by key.

    Returns:
        Indented ASCII JSON with a final newline.
    """
    return (json.dumps(content, indent=1) + "\n").encode()


def convert_to_json_value(value: Any) -> Any:
    """Converts a result for `encode_json`.

    Args:
        value: any nesting of named tuples, dicts, lists, tuples and JSON scalars.

    Returns:
        The same data, with a dict for each named tuple and None for each non-finite number.
    """
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: convert_to_json_value(entry) for key, entry in value.items()}
    return list(map(convert_to_json_value, value)) if isinstance(value, list | tuple) else value


def check_absent(path: Path) -> None:
    """Raises a `FileExistsError` if there is a file, a directory or even a dangling symbolic link.

    Args:
        path: a path that is about to be created.
    """
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "it already exists, and was not replaced", str(path))


def write_new_file(path: Path, content: bytes) -> None:
    """Writes a file atomically, or raises a `FileExistsError`.

    Args:
        path: the final path, which must not exist when the content is complete.
        content: the file's complete content.
    """

    def commit_file(temporary_path: Path) -> None:
        check_absent(path)
        temporary_path.rename(path)

    with open_atomically(path, commit_file) as file:
        file.write(content)
