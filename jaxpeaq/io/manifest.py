"""Ownership of output files: only a file that this project wrote, and that is unmodified, is replaced or deleted.

A manifest is an append-only JSON Lines file with the digest of every version of its outputs that was written. An
entry is appended before its file is renamed to its final path, so a terminated process leaves no unrecorded output.
"""

import hashlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jaxpeaq.errors import InputError
from jaxpeaq.io.files import open_atomically
from jaxpeaq.io.messages import print_note

_VERSION = 1
type ManifestEntry = dict[str, Any]  # `file`, the relative path; `content`, the digest; and the caller's fields


def compute_digest(path: Path) -> str:
    """Hashes a file.

    Args:
        path: a regular file.

    Returns:
        The first 32 hexadecimal digits of the SHA-256 of its content.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class Manifest:
    """A record of output files. Each `file` argument is a POSIX path relative to the manifest's directory. Thread-safe.

    Raises an `InputError` if `path` exists and its header does not name `format_name` and this version.
    """

    def __init__(self, path: Path, format_name: str):
        self.directory, self._path = path.parent, path
        self._header = json.dumps({"format": format_name, "version": _VERSION}).encode()
        self._lock = threading.Lock()
        self.entries: dict[str, list[ManifestEntry]] = defaultdict(
            list
        )  # for each file, every version that was written
        header, *lines = (self._path.read_bytes() if self._path.exists() else b"").splitlines() or [self._header]
        if header != self._header:
            raise InputError(f"{self._path} is damaged, or from a later version: move it, or use another directory")
        for line in lines:
            with suppress(ValueError, TypeError, KeyError):  # Process termination can truncate a line.
                entry = json.loads(line)
                self.entries[entry["file"]].append(entry)

    def find_entry(self, file: str, **fields: Any) -> ManifestEntry | None:
        """Looks up the current content of a file.

        Args:
            file: the file to hash.
            **fields: values that the entry must have.

        Returns:
            The latest matching entry with the file's digest, or None if the file is missing, foreign or modified.
        """
        path = self.directory / file
        candidates = [entry for entry in self.entries.get(file, ()) if fields.items() <= entry.items()]
        digest = compute_digest(path) if candidates and path.is_file() else None
        return next((entry for entry in reversed(candidates) if digest and entry.get("content") == digest), None)

    def is_replaceable(self, file: str) -> bool:
        """Tests whether replacing a file would lose nothing of the user's.

        Args:
            file: the output file.

        Returns:
            True if it is missing, empty, or an unmodified output.
        """
        return _is_missing_or_empty(self.directory / file) or bool(self.find_entry(file))

    def commit(self, temporary_path: Path, file: str, **fields: Any) -> None:
        """Records a complete output and renames it. Other content that is not replaceable first becomes a backup.

        Args:
            temporary_path: the new content, on the same file system.
            file: the final path.
            **fields: JSON values to store in the entry.
        """
        path, entry = self.directory / file, {"file": file, "content": compute_digest(temporary_path), **fields}
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, self._path.open("ab") as manifest:
            # The leading newline ends any truncated line.
            manifest.write(self._header * (manifest.tell() == 0) + b"\n" + json.dumps(entry).encode())
            self.entries[file].append(entry)
        if not self.is_replaceable(file):
            _move_to_backup(path)
        temporary_path.replace(path)

    def write_file(self, file: str, content: bytes) -> None:
        """Writes an output atomically, through `commit`.

        Args:
            file: the final path.
            content: the file's complete content.
        """
        with open_atomically(self.directory / file, partial(self.commit, file=file)) as output:
            output.write(content)

    def remove_file(self, file: str) -> None:
        """Deletes an obsolete output, and leaves a foreign or modified file untouched.

        Args:
            file: the output file, which may be missing.
        """
        if self.find_entry(file):
            (self.directory / file).unlink()


def load_manifest(path: Path) -> Manifest:
    """Reads the manifest of one output. Each has its own, because several users may write to one directory.

    Args:
        path: an output file, or a directory of output files.

    Returns:
        The manifest `.NAME.manifest` beside it, which is empty if that file does not exist.
    """
    return Manifest(path.parent / f".{path.name}.manifest", "jax-audio-quality outputs")


def write_output(path: Path, content: bytes) -> None:
    """Calls `Manifest.write_file` with the file's own manifest.

    Args:
        path: the output file.
        content: the file's complete content.
    """
    load_manifest(path).write_file(path.name, content)


def check_output(path: Path, has_signature: Callable[[Path], bool], *, origin: str, advice: str) -> None:
    """Raises an `InputError` if a file is foreign, of another kind, or modified. Call it before producing the output.

    Args:
        path: the output file.
        has_signature: tests whether a regular file is of this kind of output. Such a file that the manifest does not
            list, such as an output of version 0.3.0, passes, and `write_output` then keeps a backup of it.
        origin: for the error message, where such files come from, as in "written by launch.crossval".
        advice: the end of the error message.
    """
    manifest = load_manifest(path)
    if _is_missing_or_empty(path):
        return
    if not (path.is_file() and has_signature(path)):
        raise InputError(f"{path} exists and was not {origin}: {advice}")
    if manifest.entries.get(path.name) and not manifest.find_entry(path.name):
        raise InputError(f"{path} was modified after it was {origin}: {advice}")


def _is_missing_or_empty(path: Path) -> bool:
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def _move_to_backup(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} exists and is not a regular file: move it")
    backup_path = path.with_name(f".{path.name}.{compute_digest(path)[:16]}.backup")
    path.replace(backup_path)
    print_note(f"{path} could not be verified as an unmodified output, so its content was kept as {backup_path.name}")
