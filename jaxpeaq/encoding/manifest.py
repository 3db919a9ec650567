"""The manifest of launch.encode's output directory, with the settings digest and measured bit rate of each file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from jaxpeaq.errors import InputError
from jaxpeaq.io.manifest import Manifest

MANIFEST_NAME = ".encoded.jsonl"


class EncodingManifest(Manifest):
    """Each entry also has `recipe`, the digest of the encoder's input and settings, and `kbps`, the measured rate."""

    def __init__(self, directory: Path):
        super().__init__(directory / MANIFEST_NAME, "jax-audio-quality encodings")
        self.temporary_directory = directory / ".encoded.unfinished"


@contextmanager
def open_manifest(directory: Path) -> Iterator[EncodingManifest]:
    """Creates and locks an output directory. Raises an `InputError` if another process holds the lock.

    Args:
        directory: the output directory.

    Yields:
        Its manifest, whose `temporary_directory` exists until the context exits.
    """
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".encoded.lock", blocking=False).acquire()
    except filelock.Timeout:
        raise InputError(f"{directory}: another launch.encode is writing there") from None
    with lock:
        manifest = EncodingManifest(directory)
        manifest.temporary_directory.mkdir(exist_ok=True)
        try:
            yield manifest
        finally:
            # This also removes files left by a terminated process.
            shutil.rmtree(manifest.temporary_directory, ignore_errors=True)
