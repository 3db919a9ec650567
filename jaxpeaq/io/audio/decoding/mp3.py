"""Frame parsing of MP3 and MP2 streams, to separate concatenated recordings and to exclude tags and padding.

The format has no container. Each frame's header determines its size, and an encoder with a seekable output writes a
first frame, the VBR header (Xing, Info or VBRI), with the count of the other frames.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from jaxpeaq.io.audio.decoding.byte_reader import NONZERO_BYTE, ByteReader
from jaxpeaq.io.audio.decoding.part import Part, check_decoded_duration, check_duration
from jaxpeaq.io.audio.decoding.tags import ID3V1_BYTES, ID3V2_HEADER, check_partial_header, skip_tags

_HEADER = re.compile(rb"\xff[\xe2-\xe5\xf2-\xf5\xfa-\xfd][\x10-\xef].", re.DOTALL)
_HEADER_OR_TAG = re.compile(_HEADER.pattern + b"|" + ID3V2_HEADER.pattern, re.DOTALL)
_KBPS_MPEG1_LAYER2 = (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384)
_KBPS_MPEG1_LAYER3 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KBPS_MPEG2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MIN_CONSECUTIVE_FRAMES = 4  # Other data often contains one valid header by chance, and sometimes two.
_MAX_SEARCH_BYTES = 1 << 24  # limits the search for frames, so that a large file in another format is rejected quickly
_VBRI_OFFSET = 36


class _FrameFormat(NamedTuple):
    sample_rate: int
    samples_per_frame: int
    is_layer3: bool
    is_mono: bool
    xing_offset: int


def split_recordings(reader: ByteReader, start: int, end: int) -> Iterator[Part]:
    """Locates the recordings in a byte range, or raises a ValueError if frames are missing or truncated.

    Args:
        reader: the file.
        start: the start offset of the range.
        end: its exclusive end offset.

    Yields:
        A part for each recording.
    """
    offset = _find_next_frames(reader, start, end)
    while offset is not None:
        part, offset = _parse_recording(reader, offset, end)
        yield part


def has_consecutive_frames(reader: ByteReader, offset: int, end: int) -> bool:
    """Detects an MP3 or MP2 stream.

    Args:
        reader: the file.
        offset: the byte offset to test.
        end: the byte offset at which the stream must end.

    Returns:
        Whether frames of one format start at `offset`, and either number `_MIN_CONSECUTIVE_FRAMES` or end at `end`.
    """
    frame_format = _parse_frame_header(reader.read_at(offset, 4))[0]
    for _ in range(_MIN_CONSECUTIVE_FRAMES):
        actual_format, byte_count = _parse_frame_header(reader.read_at(offset, 4))
        if not actual_format or actual_format != frame_format:
            return False
        if (offset := offset + byte_count) == end:
            break
    return True


@lru_cache(1024)
def _parse_frame_header(header: bytes) -> tuple[_FrameFormat | None, int]:
    """Returns the frame's format and size in bytes, or (None, 0) if it is invalid (ISO 11172-3 and 13818-3)."""
    if not _HEADER.match(header) or header[2] & 12 == 12:
        return None, 0
    version, is_layer3, is_mono = header[1] >> 3 & 3, bool(header[1] & 2), header[3] >> 6 == 3
    is_mpeg1 = version == 3
    sample_rate = (44_100, 48_000, 32_000)[header[2] >> 2 & 3] // (4, 0, 2, 1)[version]
    kbps_table = (_KBPS_MPEG1_LAYER3 if is_layer3 else _KBPS_MPEG1_LAYER2) if is_mpeg1 else _KBPS_MPEG2
    kbps = kbps_table[(header[2] >> 4) - 1]
    samples_per_frame = 576 if is_layer3 and not is_mpeg1 else 1152
    side_information_bytes = (17 if is_mono else 32) if is_mpeg1 else (9 if is_mono else 17)
    byte_count = 125 * kbps * samples_per_frame // sample_rate + (header[2] >> 1 & 1)
    return _FrameFormat(sample_rate, samples_per_frame, is_layer3, is_mono, 4 + side_information_bytes), byte_count


def _find_next_frames(reader: ByteReader, offset: int, end: int) -> int | None:
    offset = skip_tags(reader, offset)
    search_end = min(end, offset + _MAX_SEARCH_BYTES)
    while (match_offset := reader.find_pattern(_HEADER_OR_TAG, offset, search_end)) is not None:
        if has_consecutive_frames(reader, match_offset, end):
            return match_offset
        offset = max(match_offset + 1, skip_tags(reader, match_offset))
        search_end = min(end, search_end + offset - match_offset - 1)
    return None


def _parse_recording(reader: ByteReader, start: int, end: int) -> tuple[Part, int | None]:
    """Returns the recording whose first frame is at `start`, and the offset of the next recording, if any."""
    frame_format, byte_count = _parse_frame_header(reader.read_at(start, 4))
    assert frame_format
    tag, declared_frame_count, declared_byte_count = _read_vbr_header(reader, start, frame_format)
    if tag == "Xing" and declared_frame_count and start + declared_byte_count in (end, end - ID3V1_BYTES):
        # In the common case the frames need no parsing, because the decoders check the frame count.
        part = Part([(start, start + declared_byte_count)], "mp3", has_declared_duration=True, use_libsndfile=True)
        return part, None

    byte_ranges = []
    frame_count = 0
    offset = start + byte_count if tag else start
    frame_seconds = frame_format.samples_per_frame / frame_format.sample_rate
    while True:
        offset, run_frame_count = _skip_frames(reader, offset, end, frame_format, declared_frame_count - frame_count)
        frame_count += run_frame_count
        byte_ranges.append((start, offset))
        check_duration(frame_count * frame_seconds)
        next_offset = _find_next_frames(reader, offset, end)
        if next_offset is None or _read_vbr_header(reader, next_offset, frame_format)[0]:
            break
        is_independent = _is_independent_frame(reader, next_offset)
        is_same_format = _parse_frame_header(reader.read_at(next_offset, 4))[0] == frame_format
        if not is_same_format or (
            0 < declared_frame_count <= frame_count + 1 and (is_independent or next_offset > offset)
        ):
            break
        is_padded = is_independent and reader.find_pattern(NONZERO_BYTE, offset, end) == next_offset
        is_padding_or_tag = is_padded or skip_tags(reader, offset) > offset
        if next_offset > offset and (not is_padding_or_tag or (is_independent and frame_count < declared_frame_count)):
            raise ValueError(f"damaged or truncated: frames are missing at {frame_count * frame_seconds:.2f} s")
        start = offset = next_offset
    # Some encoders include the VBR header in the count.
    check_decoded_duration(frame_count * frame_seconds, declared_frame_count * frame_seconds, 1.5 * frame_seconds)
    if offset > end:
        raise ValueError("truncated: its last frame is incomplete")
    check_partial_header(reader, offset, end, b"\xff", 4)
    # Drop the VBR header, or a decoder would trim the audio to its count.
    if tag and frame_count > declared_frame_count:
        byte_ranges[0] = byte_ranges[0][0] + byte_count, byte_ranges[0][1]
    if tag == "Xing" and frame_count <= declared_frame_count:
        return Part(byte_ranges, "mp3", use_libsndfile=len(byte_ranges) == 1), next_offset
    use_libsndfile = not tag and len(byte_ranges) == 1
    return Part(byte_ranges, "mp3", frame_count * frame_seconds, use_libsndfile=use_libsndfile), next_offset


def _read_vbr_header(reader: ByteReader, offset: int, frame_format: _FrameFormat) -> tuple[str, int, int]:
    """Returns the name, frame count and byte count of the VBR header at `offset`. Absent values are "" and 0."""
    if reader.read_at(offset + _VBRI_OFFSET, 4) == b"VBRI":
        return "VBRI", reader.read_uint(offset + _VBRI_OFFSET + 14, 4, big_endian=True), 0
    offset += frame_format.xing_offset
    if reader.read_at(offset, 7) not in (b"Xing\0\0\0", b"Info\0\0\0"):
        return "", 0, 0
    flags, frame_count, byte_count = (reader.read_uint(offset + index, 4, big_endian=True) for index in (4, 8, 12))
    return "Xing", frame_count if flags & 1 else 0, byte_count if flags & 3 == 3 else 0


def _skip_frames(
    reader: ByteReader, offset: int, end: int, frame_format: _FrameFormat, max_frame_count: int
) -> tuple[int, int]:
    """Returns the end offset and the count of consecutive frames. `max_frame_count` applies if it is positive."""
    frame_count, tag_slice = 0, slice(frame_format.xing_offset, frame_format.xing_offset + 7)
    while offset < end and not 0 < max_frame_count <= frame_count:
        head = reader.read_at(offset, tag_slice.stop)
        actual_format, byte_count = _parse_frame_header(head[:4])
        if actual_format != frame_format or head[tag_slice] in (b"Xing\0\0\0", b"Info\0\0\0"):
            break
        offset += byte_count
        frame_count += 1
    return offset, frame_count


def _is_independent_frame(reader: ByteReader, offset: int) -> bool:
    """Whether a Layer III frame uses no bit reservoir, as is true of a recording's first frame and of few others."""
    head = reader.read_at(offset, 8)
    frame_format = _parse_frame_header(head[:4])[0]
    side_information = int.from_bytes(head[4:6] if head[1] & 1 else head[6:8], "big")
    return bool(frame_format and frame_format.is_layer3) and not side_information >> (7 if head[1] & 8 else 8)
