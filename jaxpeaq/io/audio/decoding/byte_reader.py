"""Buffered random access to a file's bytes, with few system calls."""

import io
import re
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

_INITIAL_READ_BYTES = 1 << 13  # Most headers fit, and a WAV file's samples bypass the buffer.
_BUFFER_BYTES = 1 << 20
NONZERO_BYTE = re.compile(rb"[^\0]")
_MAX_MATCH_BYTES = 64  # the overlap of consecutive search windows


class ByteReader:
    """A read buffer over an unbuffered file of `file_size` bytes. All offsets are in bytes from its start."""

    def __init__(self, file: io.FileIO | io.BytesIO, file_size: int):
        self.file, self.file_size = file, file_size
        self._buffer_offset, self._buffer = 0, file.read(_INITIAL_READ_BYTES)

    def read_at(self, start: int, byte_count: int) -> bytes:
        """Reads a byte range.

        Args:
            start: its offset.
            byte_count: its length.

        Returns:
            The bytes, which are fewer at the end of the file.
        """
        self._fill_buffer(start, byte_count)
        return self._buffer[start - self._buffer_offset : start - self._buffer_offset + byte_count]

    def read_uint(self, start: int, byte_count: int, *, big_endian: bool = False) -> int:
        """Reads an unsigned integer.

        Args:
            start: its offset.
            byte_count: its width.
            big_endian: whether the most significant byte is first.

        Returns:
            The value, or 0 beyond the end of the file.
        """
        return int.from_bytes(self.read_at(start, byte_count), "big" if big_endian else "little")

    def find_pattern(self, pattern: bytes | re.Pattern[bytes], start: int, end: int) -> int | None:
        """Searches a byte range.

        Args:
            pattern: a literal or a regular expression that matches at most `_MAX_MATCH_BYTES`.
            start: the start offset of the range.
            end: its exclusive end offset.

        Returns:
            The offset of the first match, or None.
        """
        while start < end:
            self._fill_buffer(start, 2 * _MAX_MATCH_BYTES)
            start_index, end_index = start - self._buffer_offset, min(end - self._buffer_offset, len(self._buffer))
            if isinstance(pattern, bytes):
                match_index = self._buffer.find(pattern, start_index, end_index)
            else:
                match_index = match.start() if (match := pattern.search(self._buffer, start_index, end_index)) else -1
            if match_index >= 0:
                return self._buffer_offset + match_index
            if self._buffer_offset + end_index >= min(end, self.file_size):
                break
            start = self._buffer_offset + end_index - _MAX_MATCH_BYTES
        return None

    def find_rare_pattern(self, pattern: bytes, start: int) -> int | None:
        """Searches to the end of the file by comparing 16-bit words in NumPy, several times faster than `bytes.find`.

        Args:
            pattern: a literal of at least 3 bytes that seldom occurs.
            start: the offset at which the search starts.

        Returns:
            The offset of the first match, or None.
        """
        # A match may start at an odd offset.
        even_word, odd_word = np.frombuffer(pattern[:2] + pattern[1:3], np.uint16)
        word_buffer = np.empty(_BUFFER_BYTES // 2, np.uint16)
        for offset in range(start, self.file_size - 1, word_buffer.nbytes):
            self.read_into(words := word_buffer[: (self.file_size - offset) // 2], offset)
            candidate_indices = [2 * np.flatnonzero(words == even_word), 2 * np.flatnonzero(words == odd_word) - 1]
            content = words.data.cast("B")
            for index in sorted(np.concatenate(candidate_indices).tolist()):
                is_buffered = 0 <= index <= len(content) - len(pattern)
                if (
                    content[index : index + len(pattern)] if is_buffered else self.read_at(offset + index, len(pattern))
                ) == pattern:
                    return offset + index
        return None

    def read_into(self, array: np.ndarray, start: int) -> None:
        """Reads directly into an array, or raises a ValueError if the file ends first.

        Args:
            array: the contiguous destination, which is filled completely.
            start: the offset to read from.
        """
        self.file.seek(start)
        _check_read(self.file.readinto(array.data), array.nbytes)

    def _fill_buffer(self, start: int, byte_count: int) -> None:
        end = min(start + byte_count, self.file_size)
        if start < end and (start < self._buffer_offset or end > self._buffer_offset + len(self._buffer)):
            self.file.seek(start)
            self._buffer_offset, self._buffer = (
                start,
                self.file.read(min(max(byte_count, _BUFFER_BYTES), self.file_size - start)),
            )
            _check_read(len(self._buffer), end - start)


def _check_read(byte_count: int | None, expected_byte_count: int) -> None:
    if (byte_count or 0) < expected_byte_count:
        raise ValueError("truncated while it was being read")


class ByteRangeFile:
    """A file object over `header` followed by `byte_ranges`. It has no name, so FFmpeg probes only its content."""

    def __init__(self, reader: ByteReader, byte_ranges: Sequence[tuple[int, int]], header: bytes):
        self._reader, self._byte_ranges, self._header, self._position = reader, byte_ranges, header, 0
        self._end_positions = [
            len(header) + total_byte_count for total_byte_count in accumulate(end - start for start, end in byte_ranges)
        ]

    def read(self, byte_count: int) -> bytes:
        content = self._header[self._position : self._position + byte_count]
        if not content and (index := bisect(self._end_positions, self._position)) < len(self._byte_ranges):
            remaining_byte_count = self._end_positions[index] - self._position
            content = self._reader.read_at(
                self._byte_ranges[index][1] - remaining_byte_count, min(byte_count, remaining_byte_count)
            )
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._end_positions[-1])[whence]
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position
