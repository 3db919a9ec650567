"""Conversion of the signals that callers pass, such as bytes, open files and dicts, to the pipeline's input.

A signal is read or copied before the caller's iterator advances, which may close its file or reuse its buffer.
"""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

from jaxpeaq.engine.inputs import coerce_sample_rate
from jaxpeaq.errors import FailedResult, InputError
from jaxpeaq.io.audio.reading import InMemoryFile, Track
from jaxpeaq.io.audio.recording import FileSource
from jaxpeaq.scoring.arrays import create_source, fetch_samples
from jaxpeaq.scoring.messages import Audio, Pair


@dataclass(frozen=True)
class _FileSourceFactory:
    """Unlike a `partial`, it compares by value, so queued pairs with equal references share one decoding."""

    file: InMemoryFile
    track: Track

    def __call__(self) -> FileSource:
        return FileSource(self.file, track=self.track)


def attach_sample_rates(pairs: Iterable[Any], sample_rate: Any) -> Iterable[tuple[Any, ...]]:
    """Converts the input of `score_arrays` to that of `score_files`.

    Args:
        pairs: each reference and test, read lazily.
        sample_rate: in Hz, of both signals, or as (reference's, test's).

    Returns:
        The pairs, with `(array, sample_rate)` in place of each array.
    """
    has_two_rates = isinstance(sample_rate, tuple | list) and len(sample_rate) == 2
    sample_rates = [coerce_sample_rate(value) for value in (sample_rate if has_two_rates else [sample_rate] * 2)]

    def attach_sample_rate(signal: Any, sample_rate: int) -> Any:
        return (signal, sample_rate) if _is_array(signal) else signal

    converted_pairs = (tuple(map(attach_sample_rate, _unpack_pair(pair), sample_rates)) for pair in pairs)
    return converted_pairs if _may_reuse_buffers(pairs) else list(converted_pairs)


def convert_pairs(pairs: Iterable[Any], track: Track) -> Iterator[Pair | FailedResult]:
    """Converts the input of `score_files` to that of `score_pairs`.

    Args:
        pairs: each reference and test, read lazily.
        track: as for `decode_audio`.

    Yields:
        Each pair, or its failure if a signal has an unsupported type or cannot be read.
    """
    convert_signal = partial(_convert_signal, track=track, copy=_may_reuse_buffers(pairs))
    for reference, test in map(_unpack_pair, pairs):
        try:
            yield convert_signal("reference", reference), convert_signal("test", test)
        except InputError as error:
            yield FailedResult(str(error))


def _may_reuse_buffers(pairs: Iterable[Any]) -> bool:
    return not isinstance(pairs, list | tuple)


def _unpack_pair(pair: Any) -> tuple[Any, Any]:
    if isinstance(pair, Iterable) and not isinstance(pair, str | bytes | Mapping | io.IOBase):
        with suppress(ValueError):
            reference, test = pair
            return reference, test
    raise InputError(f"each element of pairs must be (reference, test), not this {type(pair).__name__}")


def _has_sample_rate(signal: Any) -> bool:
    return isinstance(signal, tuple | list) and len(signal) == 2 and isinstance(signal[1], Real)


def _is_array(signal: Any) -> bool:
    is_array_like = isinstance(signal, tuple | list) or hasattr(signal, "__array__")
    return is_array_like and not isinstance(signal, str) and not _has_sample_rate(signal)


def _convert_signal(name: str, signal: Any, track: Track, copy: bool) -> Audio:
    match signal:
        case str() | os.PathLike():
            return signal
        case bytes() | bytearray() | memoryview():
            return _FileSourceFactory(InMemoryFile(name, bytes(signal)), track)
        case {"array": samples, "sampling_rate": sample_rate}:
            return partial(
                create_source, name, fetch_samples(name, samples, copy=copy), coerce_sample_rate(sample_rate)
            )
        case {"bytes": bytes(content)}:
            return _convert_signal(str(signal.get("path") or name), content, track, copy)
        case {"path": str(path), **other_fields} if "array" not in other_fields:
            return path
        case Mapping():
            raise InputError(f'{name} must have the keys "array" and "sampling_rate", or "bytes"; got {list(signal)}')
    if _has_sample_rate(signal):
        return _convert_signal(name, {"array": signal[0], "sampling_rate": signal[1]}, track, copy)
    if hasattr(signal, "read"):
        return _FileSourceFactory(_read_file(name, signal), track)
    if _is_array(signal):
        raise InputError(f"{name} is an array without a sample rate: use score_arrays")
    raise InputError(f"{name} must be a path, bytes, a binary file, a dict or an array, not {type(signal).__name__}")


def _read_file(default_name: str, file: Any) -> InMemoryFile:
    """Reads `file` from its start if it is seekable, so that several pairs can use it. It stays open."""
    name = file.name if isinstance(getattr(file, "name", None), str) and file.name else default_name
    if isinstance(file, io.TextIOBase):
        raise InputError(f'{name}: it is open in text mode: open it with "rb"')
    try:
        with suppress(OSError, AttributeError):  # A pipe raises the first, and a streamed tar member the second.
            file.seek(0)
        return InMemoryFile(name, bytes(memoryview(file.read())))
    except Exception as error:  # Each archive and network library has its own exception types.
        raise InputError(f"{name}: it cannot be read: {error}") from error
