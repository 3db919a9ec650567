"""Frame parsing of AAC (ADTS), AC-3 and E-AC-3 elementary streams, to exclude tags and padding.

FFmpeg conceals a truncated last frame, and fails on the frames adjacent to a tag.
"""

import re
from collections.abc import Callable

from jaxpeaq.io.audio.decoding.byte_reader import NONZERO_BYTE, ByteReader
from jaxpeaq.io.audio.decoding.part import Part, check_byte_count, check_duration
from jaxpeaq.io.audio.decoding.tags import check_partial_header, skip_tags

_ADTS_SYNC, _AC3_SYNC = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]"), re.compile(rb"\x0b\x77")
_ADTS_SAMPLE_RATES = (
    96_000,
    88_200,
    64_000,
    48_000,
    44_100,
    32_000,
    24_000,
    22_050,
    16_000,
    12_000,
    11_025,
    8000,
    7350,
)
_AC3_KBPS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512, 576, 640)
_HEADER_BYTES = 6  # the prefix of a header that determines the frame's size
_MIN_CONSECUTIVE_FRAMES = 3  # Other data often contains one valid header by chance.
_NO_FRAME = (0, 0.0)

# Maps a header to the frame's size in bytes and a lower bound on its duration in seconds.
type _HeaderParser = Callable[[bytes], tuple[int, float]]


def is_adts(reader: ByteReader, start: int) -> bool:
    """Detects an ADTS stream.

    Args:
        reader: the file.
        start: a byte offset.

    Returns:
        Whether consecutive valid frames start there.
    """
    return _has_consecutive_frames(reader, start, _ADTS_SYNC, _parse_adts_header)


def parse_adts(reader: ByteReader, start: int) -> list[Part]:
    """Locates the frames of an ADTS stream, or raises a ValueError if any are missing or truncated.

    Args:
        reader: the file.
        start: the byte offset from which to search for frames.

    Returns:
        One part, with a byte range for each sequence of consecutive frames.
    """
    return [Part(_find_frame_ranges(reader, start, _ADTS_SYNC, _parse_adts_header), "aac")]


def parse_ac3(reader: ByteReader, start: int) -> list[Part]:
    """As `parse_adts`, for AC-3 and E-AC-3."""
    return [Part(_find_frame_ranges(reader, start, _AC3_SYNC, _parse_ac3_header), "eac3")]


def _parse_adts_header(header: bytes) -> tuple[int, float]:
    frame_byte_count, rate_index = int.from_bytes(header[3:], "big") >> 5 & 8191, header[2] >> 2 & 15
    return (
        (frame_byte_count, 1024 / _ADTS_SAMPLE_RATES[rate_index])
        if frame_byte_count > _HEADER_BYTES and rate_index < len(_ADTS_SAMPLE_RATES)
        else _NO_FRAME
    )


def _parse_ac3_header(header: bytes) -> tuple[int, float]:
    """ATSC A/52. E-AC-3 substreams may overlap in time, so the duration of their frames is returned as 0."""
    if header[5] >> 3 > 10:
        return 2 * (int.from_bytes(header[2:4], "big") % 2048 + 1), 0
    sample_rate, frame_size_code = (48_000, 44_100, 32_000, 0)[header[4] >> 6], header[4] & 63
    if not sample_rate or frame_size_code // 2 >= len(_AC3_KBPS):
        return _NO_FRAME
    padding_word_count = frame_size_code % 2 if sample_rate == 44_100 else 0
    word_count = _AC3_KBPS[frame_size_code // 2] * 96_000 // sample_rate + padding_word_count
    return 2 * word_count, 1536 / sample_rate


def _read_frame_header(
    reader: ByteReader, offset: int, sync: re.Pattern[bytes], parse_header: _HeaderParser
) -> tuple[int, float]:
    header = reader.read_at(offset, _HEADER_BYTES)
    return parse_header(header) if len(header) == _HEADER_BYTES and sync.match(header) else _NO_FRAME


def _has_consecutive_frames(
    reader: ByteReader, offset: int, sync: re.Pattern[bytes], parse_header: _HeaderParser
) -> bool:
    for _ in range(_MIN_CONSECUTIVE_FRAMES):
        if not (frame_byte_count := _read_frame_header(reader, offset, sync, parse_header)[0]):
            return offset == reader.file_size
        offset += frame_byte_count
    return True


def _find_frame_ranges(
    reader: ByteReader, offset: int, sync: re.Pattern[bytes], parse_header: _HeaderParser
) -> list[tuple[int, int]]:
    byte_ranges: list[tuple[int, int]] = []
    full_range, seconds = (offset, reader.file_size), 0.0
    while (start := reader.find_pattern(sync, offset := skip_tags(reader, offset), reader.file_size)) is not None:
        if not _has_consecutive_frames(reader, start, sync, parse_header):
            offset = start + 1
            continue
        if byte_ranges and reader.find_pattern(NONZERO_BYTE, skip_tags(reader, byte_ranges[-1][1]), start) is not None:
            raise ValueError(f"damaged or truncated: frames are missing at byte {byte_ranges[-1][1]:,}")
        offset, seconds = _skip_frames(reader, start, sync, parse_header, seconds)
        byte_ranges.append((start, offset))
    if not byte_ranges:  # The file has fewer than _MIN_CONSECUTIVE_FRAMES complete frames.
        _skip_frames(reader, full_range[0], sync, parse_header, 0)
    return byte_ranges or [full_range]


def _skip_frames(
    reader: ByteReader, start: int, sync: re.Pattern[bytes], parse_header: _HeaderParser, seconds: float
) -> tuple[int, float]:
    """Returns the end offset of the consecutive frames at `start`, and `seconds` plus their duration."""
    offset = start
    while (frame := _read_frame_header(reader, offset, sync, parse_header))[0]:
        offset, seconds = offset + frame[0], seconds + frame[1]
        check_duration(seconds)
    check_byte_count(reader.file_size, offset)
    check_partial_header(reader, offset, reader.file_size, reader.read_at(start, 2), _HEADER_BYTES)
    return offset, seconds
