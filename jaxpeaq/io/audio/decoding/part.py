"""Metadata of a recording before it is decoded, and the length checks that all formats use."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MAX_HOURS = 6
# Formats that are sequences of self-contained frames. A capture may start inside a frame, and may change its sample
# rate or channel count at any frame boundary.
BROADCAST_DEMUXERS = ("aac", "loas", "ac3", "eac3", "dts", "mp3", "mpegts", "mpeg")

type Blocks = Iterator[tuple[int, np.ndarray]]  # [samples, channels], each with its sample rate
type Track = int | tuple[int, int] | None  # an audio track's number from 1, or those of a left and a right mono track


class PcmFormat(NamedTuple):
    """The format of uncompressed little-endian samples."""

    sample_rate: int
    channel_count: int
    bytes_per_sample: int
    is_float: bool


class Part(NamedTuple):
    """One recording. A concatenation of files has several."""

    byte_ranges: list[tuple[int, int]]  # start and end offsets in the file
    demuxer: str | None = None  # FFmpeg's name for the format
    duration_seconds: float | None = None  # None unless it is known exactly
    has_declared_duration: bool = False  # FFmpeg reports the header's duration, not an estimate or a placeholder.
    use_libsndfile: bool = False  # whether libsndfile may decode it
    header: bytes = b""  # prepended to `byte_ranges` in FFmpeg's input
    pcm: PcmFormat | None = None  # If set, the byte range contains only samples.
    final_granules: tuple[int, ...] = ()  # In Ogg, the granule position of each stream's last page.


def check_duration(seconds: float) -> None:
    """Raises a ValueError if a recording is longer than `MAX_HOURS`.

    Args:
        seconds: its duration.
    """
    if seconds > MAX_HOURS * 3600:
        raise ValueError(f"longer than the limit of {MAX_HOURS} hours")


def check_decoded_duration(actual_seconds: float, declared_seconds: float, tolerance_seconds: float) -> None:
    """Raises a ValueError if a recording is shorter than its header declares.

    Args:
        actual_seconds: the duration of its frames.
        declared_seconds: the duration in its header.
        tolerance_seconds: the largest accepted shortfall.
    """
    if actual_seconds < declared_seconds - tolerance_seconds:
        raise ValueError(f"truncated: it declares {declared_seconds:.2f} s but contains {actual_seconds:.2f} s")


def check_byte_count(actual_byte_count: int, declared_byte_count: int) -> None:
    """Raises a ValueError if a file is shorter than a size field declares.

    Args:
        actual_byte_count: the bytes that are available.
        declared_byte_count: the bytes that are required.
    """
    if actual_byte_count < declared_byte_count:
        raise ValueError(f"truncated: it declares {declared_byte_count:,} bytes but contains {actual_byte_count:,}")


def is_placeholder_size(byte_count: int) -> bool:
    """Tests whether a size field was never filled in.

    A writer to a pipe cannot seek back to the field, so it writes a value near the field's maximum.

    Args:
        byte_count: the field's value.

    Returns:
        True if it is near the maximum of a signed or unsigned integer of 32 or 64 bits.
    """
    return 0x7E00_0000 <= byte_count <= 0x8000_1000 or 0xFFFF_0000 <= byte_count <= 0xFFFF_FFFF or byte_count >= 1 << 62
