"""Gaps in a track's timestamps: their detection, and the distinction from jitter and from lost bytes.

A frame's *offset* is its timestamp minus the duration of all frames before it, in seconds. Jitter changes the offset
briefly and clock drift slowly. A gap is a step that raises it and persists.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import av
import numpy as np
import numpy.typing as npt

from jaxpeaq.io.audio.decoding.part import Part, check_decoded_duration, check_duration

# The amount by which a lossy file's header or a recorder's clock may exceed the decoded duration with no bytes lost.
_TOLERANCE_SECONDS = 0.25
_TOLERANCE_SECONDS_BY_DEMUXER = {"flac": 0.001, "mpegts": 0.05}
# Other demuxers compute their timestamps or, as in ASF, store approximate ones.
_DEMUXERS_WITH_GAPS = ("ogg", "matroska", "mov", "flv", "mpegts")
_WINDOW_FRAME_COUNT = 25  # on each side of a step
_RESOLUTION_SECONDS = 0.001  # of Matroska and FLV timestamps
# A step is a gap if it exceeds either. Vorbis timestamps step by under half a long frame when the block size changes.
_MIN_GAP_FRAMES, _MIN_GAP_SECONDS = 0.75, 0.03
_SILENCE_BLOCK_SAMPLES = 1 << 16


class _TimedFrame(NamedTuple):
    frame: av.AudioFrame
    duration: float  # seconds
    offset: float  # seconds; NaN before the first timestamp


def find_gaps(
    frames: Iterator[av.AudioFrame], part: Part, declared_seconds: float, is_intact: Callable[[], bool]
) -> Iterator[tuple[int, av.AudioFrame]]:
    """Raises a ValueError if the timestamps or the total duration show that FFmpeg skipped bytes it cannot parse.

    Args:
        frames: one track's decoded frames.
        part: the recording that they are from.
        declared_seconds: the duration in the header, or 0.
        is_intact: checks the container for lost bytes. It is called at most once, and only for a long gap.

    Yields:
        The number of samples that are missing before a frame, and the frame.
    """
    tolerance = _TOLERANCE_SECONDS_BY_DEMUXER.get(part.demuxer or "", _TOLERANCE_SECONDS)
    is_intact = cache(is_intact)
    decoded_seconds = filled_seconds = max_offset = 0.0
    for gap, (frame, duration, offset) in _measure_gaps(_compute_offsets(frames), min(tolerance, _MIN_GAP_SECONDS)):
        if gap > tolerance and not is_intact():
            raise ValueError(f"damaged or truncated: {gap:.2f} s of audio is missing at {decoded_seconds:.2f} s")
        gap_sample_count = 0
        if gap and part.demuxer in _DEMUXERS_WITH_GAPS:
            filled_seconds += gap
            check_duration(decoded_seconds + filled_seconds)
            gap_sample_count = round(gap * frame.sample_rate)
        decoded_seconds, max_offset = decoded_seconds + duration, max(max_offset, offset)
        yield gap_sample_count, frame
    if part.demuxer == "flac":
        check_decoded_duration(decoded_seconds, declared_seconds, 1e-6)
    else:  # Some formats count their length from time 0, and some from the first sample.
        check_decoded_duration(decoded_seconds + max_offset, declared_seconds, _TOLERANCE_SECONDS)


def _compute_offsets(frames: Iterator[av.AudioFrame]) -> Iterator[_TimedFrame]:
    seconds, offset = 0.0, math.nan
    for frame in frames:
        duration, time = frame.samples / frame.sample_rate, frame.time
        offset = offset if time is None else time - seconds
        seconds += duration
        yield _TimedFrame(frame, duration, offset)


def _measure_gaps(frames: Iterator[_TimedFrame], min_gap_seconds: float) -> Iterator[tuple[float, _TimedFrame]]:
    """Yields the seconds of the gap before each frame, and the frame."""
    past_frames: deque[_TimedFrame] = deque(maxlen=_WINDOW_FRAME_COUNT)
    future_frames = deque(islice(frames, _WINDOW_FRAME_COUNT))
    while future_frames:
        gap = 0.0
        if past_frames and (step := future_frames[0].offset - past_frames[-1].offset) > _RESOLUTION_SECONDS:
            persistent_step = min(item.offset for item in future_frames) - max(item.offset for item in past_frames)
            max_duration = max(item.duration for item in (*past_frames, *future_frames))
            if persistent_step > min(_MIN_GAP_FRAMES * max_duration, min_gap_seconds):
                # Most gaps are a multiple of the frame duration, which is more precise than the rounded timestamps.
                rounded_step = round(step / max_duration) * max_duration
                gap = rounded_step if abs(step - rounded_step) <= _RESOLUTION_SECONDS else step
        past_frames.append(future_frames.popleft())
        yield gap, past_frames[-1]
        future_frames.extend(islice(frames, 1))


def correct_ogg_timestamps(packets: Iterator[av.Packet], end_pts: int) -> Iterator[av.Packet]:
    """Moves each gap to the start of the page whose granule position shows it.

    A granule position is the end time of its page's last packet (RFC 7845, section 4). FFmpeg counts forward from the
    previous page instead, so it reports a gap one page late, and none in the last page.

    Args:
        packets: those of an audio stream in Ogg, with the empty one that flushes the decoder.
        end_pts: the last granule position minus the encoder's delay, in samples.

    Yields:
        The same packets, with `pts` corrected.
    """
    page: list[av.Packet] = []
    for packet in packets:
        if page:
            next_pts, last_packet = packet.pts if packet.size else end_pts, page[-1]
            gap = 0
            if next_pts is not None and last_packet.pts is not None and last_packet.duration:
                gap = max(next_pts - last_packet.pts - last_packet.duration, 0)
            if gap or packet.pos != last_packet.pos:
                for page_packet in page:
                    if gap and page_packet.pts is not None:
                        page_packet.pts += gap
                    yield page_packet
                page = []
        page.append(packet)
    yield from page


def generate_silence(sample_count: int, channel_count: int, dtype: npt.DTypeLike) -> Iterator[np.ndarray]:
    """Generates zeros in blocks of bounded size.

    Args:
        sample_count: the total length.
        channel_count: the number of channels.
        dtype: the dtype of the blocks.

    Yields:
        Blocks of [samples, channel_count].
    """
    for start in range(0, sample_count, _SILENCE_BLOCK_SAMPLES):
        yield np.zeros((min(_SILENCE_BLOCK_SAMPLES, sample_count - start), channel_count), dtype)
