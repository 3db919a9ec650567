"""Audio whose first 40 s are buffered in memory and whose remainder is streamed, at its native rate or at 48 kHz."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, count, islice
from os import PathLike, stat
from pathlib import Path
from typing import Self

import numpy as np

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio import surround
from jaxpeaq.io.audio.decoding.part import Blocks
from jaxpeaq.io.audio.reading import (
    InMemoryFile,
    Track,
    decode_audio,
    decode_without_resampling,
    read_channel_names,
    resample_blocks,
)
from jaxpeaq.sample_format import convert_to_float

HEAD_SAMPLES = 40 * SAMPLE_RATE
MAX_HISTORY_SAMPLES = 4096  # retained behind a cursor: enough for a resampler's period and filter
_SHARED_BLOCK_SAMPLES, _CACHED_BLOCK_COUNT = 1 << 18, 6  # enough for one segment at 48 kHz


class SampleRateChangeError(InputError):
    """The sample rate changes in a recording that is read at its native rate. It can still be read at 48 kHz."""


class Cursor:
    """Reads any number of samples at a time from a stream of [samples, channels] blocks."""

    def __init__(self, blocks: Iterator[np.ndarray]):
        self._blocks = blocks
        self._buffer, self._offset = next(blocks), 0

    def peek_samples(self, sample_count: int, history_count: int = 0) -> np.ndarray:
        """Reads without advancing.

        Args:
            sample_count: the number of samples to read from the current position.
            history_count: the maximum number of preceding samples to prepend, up to `MAX_HISTORY_SAMPLES`.

        Returns:
            [samples, channels], which is shorter at either end of the stream.
        """
        new_blocks, available_count = [], len(self._buffer) - self._offset
        while available_count < sample_count and (block := next(self._blocks, None)) is not None:
            new_blocks.append(block)
            available_count += len(block)
        if new_blocks:
            retained_count = min(self._offset, MAX_HISTORY_SAMPLES)
            self._buffer = np.concatenate([self._buffer[self._offset - retained_count :], *new_blocks])
            self._offset = retained_count
        return self._buffer[max(self._offset - history_count, 0) : self._offset + sample_count]

    def read_samples(self, sample_count: int) -> np.ndarray:
        """Reads and advances.

        Args:
            sample_count: the number of samples to read.

        Returns:
            [sample_count, channels], or fewer samples at the end of the stream.
        """
        samples = self.peek_samples(sample_count)
        self._offset += len(samples)
        return samples

    def append_silence(self, sample_count: int) -> None:
        """Extends the end of the stream with zeros.

        Args:
            sample_count: the number of samples to add.
        """
        silence = np.broadcast_to(np.zeros((), self._buffer.dtype), (sample_count, self._buffer.shape[1]))
        self._blocks = chain(self._blocks, [silence])

    def read_blocks(self, sample_count: int) -> Iterator[np.ndarray]:
        """As `read_samples`, with bounded memory.

        Args:
            sample_count: the total number of samples to read.

        Yields:
            Blocks of [samples, channels], of at most `HEAD_SAMPLES`.
        """
        while sample_count and len(block := self.read_samples(min(sample_count, HEAD_SAMPLES))):
            sample_count -= len(block)
            yield block

    def skip_samples(self, sample_count: int) -> int:
        """Advances the position.

        Args:
            sample_count: the number of samples to skip.

        Returns:
            The number that were skipped, which is smaller at the end of the stream.
        """
        return sum(map(len, self.read_blocks(sample_count)))

    def read_remaining_blocks(self) -> Iterator[np.ndarray]:
        """Returns the unread blocks of [samples, channels]. Iterating over them invalidates the cursor."""
        return chain([self._buffer[self._offset :]], self._blocks)


def read_mono(path: Path, sample_rate: int, max_sample_count: int, *, track: Track = None) -> np.ndarray:
    """Decodes the start of a file, and averages its channels.

    Args:
        path: an audio or video file.
        sample_rate: the output sample rate, in Hz.
        max_sample_count: the maximum output length.
        track: as for `decode_audio`.

    Returns:
        float32 [samples].
    """
    return convert_to_float(Cursor(decode_audio(path, sample_rate, track=track)).read_samples(max_sample_count)).mean(
        axis=1
    )


def get_file_fingerprint(path: str | PathLike[str]) -> tuple[int, int, int] | None:
    """Returns metadata that changes when a file does, even by a copy that preserves the modification time.

    Args:
        path: the file.

    Returns:
        Its size in bytes, and its mtime and ctime in nanoseconds. None if it cannot be accessed.
    """
    try:
        status = stat(path)  # noqa: PTH116  A corpus calls this for every file, and `Path` would triple the cost.
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class AudioSource:
    """Mono or stereo [samples, channels] in memory. `FileSource` has the same interface for a file."""

    layout: surround.ChannelLayout | None = None  # of a surround file, which is rendered binaurally

    def __init__(self, name: str, samples: np.ndarray, sample_rate: int = SAMPLE_RATE):
        self.name, self._head_blocks = name, [(sample_rate, samples)]
        self.sample_rate = sample_rate
        self.warnings: set[str] = set()  # codes from decoding the audio that has been read so far

    def read_blocks(self) -> Blocks:
        """Returns the blocks from the start, each with its sample rate."""
        return iter(self._head_blocks)

    def check_unchanged(self) -> None:
        """Raises an `InputError` if two reads may have returned different audio."""


class FileSource(AudioSource):
    """A file whose first 40 s are decoded once. A longer one is decoded again for each read after the first."""

    def __init__(self, path: Path | InMemoryFile, *, track: Track = None):
        self.name, self._path, self._track = str(path), path, track
        self.warnings = set()
        self._head_blocks, seconds, blocks = [], 0.0, self._decode_blocks()
        while seconds * SAMPLE_RATE < HEAD_SAMPLES and (block := next(blocks, None)):
            self._head_blocks.append(block)
            seconds += len(block[1]) / block[0]
        sample_rates = {sample_rate for sample_rate, _ in self._head_blocks}
        self.sample_rate = sample_rates.pop() if len(sample_rates) == 1 else SAMPLE_RATE
        self._is_streamed = seconds * SAMPLE_RATE >= HEAD_SAMPLES
        self._unread_blocks = [blocks]
        self._fingerprint = self._get_fingerprint() if self._is_streamed else None

    def _get_fingerprint(self) -> tuple[int, int, int] | None:
        return None if isinstance(self._path, InMemoryFile) else get_file_fingerprint(self._path)

    def _decode_blocks(self) -> Blocks:
        blocks = decode_without_resampling(self._path, track=self._track, surround=True, warnings=self.warnings)
        initial_block = next(blocks)
        blocks = chain([initial_block], blocks)
        if initial_block[1].shape[1] <= 2:
            return blocks
        self.layout = self.layout or surround.get_layout(self.name, read_channel_names(self._path, track=self._track))
        binaural_blocks = surround.render_binaural(resample_blocks(blocks, SAMPLE_RATE), self.layout)
        return ((SAMPLE_RATE, block) for block in binaural_blocks)

    def read_blocks(self) -> Blocks:
        yield from self._head_blocks
        if self._is_streamed and self._unread_blocks:
            yield from self._unread_blocks.pop()
        elif self._is_streamed:  # Decoding is deterministic, so the blocks have the same boundaries as before.
            yield from islice(self._decode_blocks(), len(self._head_blocks), None)

    def check_unchanged(self) -> None:
        if self._fingerprint and self._get_fingerprint() != self._fingerprint:
            raise InputError(f"{self.name}: it changed while it was being read")


class Recording:
    """An `AudioSource` at one sample rate, which is 48 kHz or its native rate. `head_samples` is its first 40 s."""

    def __init__(self, source: AudioSource, sample_rate: int = SAMPLE_RATE):
        self.source, self.name, self.layout, self.sample_rate = source, source.name, source.layout, sample_rate
        self.identity = object()  # a dict key that does not keep the samples alive
        head_sample_count = HEAD_SAMPLES * sample_rate // SAMPLE_RATE
        cursor = Cursor(self._read_blocks())
        self.head_samples = cursor.read_samples(head_sample_count)
        self.channel_count = int(self.head_samples.shape[1])
        # whether `head_samples` is the entire recording
        self.is_fully_buffered = len(self.head_samples) < head_sample_count
        self._unread_cursors = [] if self.is_fully_buffered else [cursor]

    def _read_blocks(self) -> Iterator[np.ndarray]:
        if self.sample_rate == SAMPLE_RATE:
            yield from resample_blocks(self.source.read_blocks(), SAMPLE_RATE)
            return
        for sample_rate, block in self.source.read_blocks():
            if sample_rate != self.sample_rate:
                raise SampleRateChangeError(f"{self.name}: its sample rate changes to {sample_rate} Hz")
            yield block

    @property
    def resampled_48_khz(self) -> Self:
        return self if self.sample_rate == SAMPLE_RATE else self._resampled

    @cached_property
    def _resampled(self) -> Self:
        return type(self)(self.source)

    def open_cursor(self) -> Cursor:
        """Returns a cursor at the first sample."""
        if self.is_fully_buffered:
            return Cursor(iter([self.head_samples]))
        if self._unread_cursors:
            return Cursor(chain([self.head_samples], self._unread_cursors.pop().read_remaining_blocks()))
        return Cursor(self._read_blocks())


class SharedDecoder:
    """Cursors over one recording that decode it only once while their positions stay close. Not thread-safe.

    A cursor that lags behind the cached blocks decodes the recording separately, so memory stays bounded.
    """

    def __init__(self, recording: Recording):
        self.recording = recording
        self._block_sample_count = _SHARED_BLOCK_SAMPLES * -(-recording.sample_rate // SAMPLE_RATE)
        self._shared_cursor: Cursor | None = None
        self._cached_blocks: dict[int, np.ndarray] = {}
        self._next_index: int | None = 0

    def open_cursor(self) -> Cursor:
        """Returns a cursor at the first sample."""
        return Cursor(self._read_blocks())

    def _read_blocks(self) -> Iterator[np.ndarray]:
        for index in count():
            if index == self._next_index:
                self._next_index = None  # If this read raises, each other cursor must decode separately and raise too.
                self._shared_cursor = self._shared_cursor or self.recording.open_cursor()
                self._cached_blocks[index] = self._shared_cursor.read_samples(self._block_sample_count)
                self._cached_blocks.pop(index - _CACHED_BLOCK_COUNT, None)
                self._next_index = index + 1
            if (block := self._cached_blocks.get(index)) is None:
                private_cursor = self.recording.open_cursor()
                private_cursor.skip_samples(index * self._block_sample_count)
                yield from private_cursor.read_remaining_blocks()
                return
            yield block
            if len(block) < self._block_sample_count:
                return
