"""Continuous batching for an accelerator: each call advances many streams by the same number of frames.

A stream that needs several calls keeps its state in a slot of a table on the device. Nothing here uses JAX.
"""

import time
from collections import deque
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.scoring.messages import SEGMENT_STRIDE, Segment, Signal, StreamId

PAGE_BYTES = 8 << 20  # the unit of a transfer. A fixed size lets one program read any amount of audio.
SLOT_COUNT = 2048  # Slot `SLOT_COUNT` holds the initial state, and a write to the slot after it is dropped.


class BatchShape(NamedTuple):
    batch_size: int
    frame_count: int  # divides `SEGMENT_FRAMES`, and is a multiple of the timeline's window
    page_count: int  # the most that one call reads


class RowFields(NamedTuple):
    """The first int32 columns of a batch's row. The fields of the reference's and the test's `Signal` follow.

    Their byte offsets count from the start of the batch's first page.
    """

    position: Any  # samples at 48 kHz from the segment's start to this call's
    valid_count: Any  # samples at 48 kHz from this call's start
    read_slot: Any
    write_slot: Any


_UNUSED_ROW = (*RowFields(0, 0, SLOT_COUNT, SLOT_COUNT + 1), *Signal(0, 1, 2, 0, 0, 0) * 2)
ROW_SIZE = len(_UNUSED_ROW)


@dataclass(eq=False)
class DeviceBuffer:
    """A staging buffer's copy on the device."""

    pages: list[Any]
    segment_count: int  # that still have frames to score
    arrival_time: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class BatchedStream:
    stream_id: StreamId
    segments: deque[tuple[Segment, DeviceBuffer]] = field(default_factory=deque)
    position: int = 0  # samples at 48 kHz of the first segment that earlier calls took
    slot: int | None = None
    timeline_blocks: list[np.ndarray] = field(default_factory=list)


class Batch(NamedTuple):
    pages: list[Any]
    rows: np.ndarray  # [batch_size, ROW_SIZE]
    warps: np.ndarray  # [streams, Warps]
    streams: list[BatchedStream]
    finished_rows: list[int]
    released_page_count: int  # that no later batch needs


class StreamQueue:
    """The streams of one sample rate and channel count. It is not thread-safe.

    Streams that hold a slot are scheduled first. So the slots in use never exceed the batch size plus the streams
    that are waiting for a worker.
    """

    def __init__(self) -> None:
        self._open_streams: dict[StreamId, BatchedStream] = {}  # whose last segment has not arrived
        self._started_streams: dict[BatchedStream, None] = {}  # that have a slot and a segment, in order
        self._new_streams: dict[BatchedStream, None] = {}
        self._free_slots = list(range(SLOT_COUNT))

    def __len__(self) -> int:
        """The number of streams that could join a batch now."""
        return len(self._started_streams) + len(self._new_streams)

    @property
    def oldest_arrival_time(self) -> float:
        heads = (next(iter(streams)) for streams in (self._started_streams, self._new_streams) if streams)
        return min(stream.segments[0][1].arrival_time for stream in heads)

    def add_segment(self, segment: Segment, buffer: DeviceBuffer) -> None:
        stream = self._open_streams.pop(segment.stream_id, None)
        if stream is None:
            stream = BatchedStream(segment.stream_id)
        stream.segments.append((segment, buffer))
        (self._new_streams if stream.slot is None else self._started_streams)[stream] = None
        if not segment.is_last:
            self._open_streams[segment.stream_id] = stream

    def abandon_stream(self, stream_id: StreamId) -> int:
        """Returns the number of pages that this releases."""
        if (stream := self._open_streams.pop(stream_id, None)) is None:
            return 0
        self._remove_stream(stream)
        return sum(_release_segment(buffer) for _, buffer in stream.segments)

    def _remove_stream(self, stream: BatchedStream) -> None:
        self._new_streams.pop(stream, None)
        self._started_streams.pop(stream, None)
        if stream.slot is not None:
            self._free_slots.append(stream.slot)

    def take_batch(self, shape: BatchShape) -> Batch:
        """Removes the next frames of as many streams as fit one call.

        Args:
            shape: of the program that will score the batch.

        Returns:
            The batch, padded with unused rows to `shape.batch_size`.
        """
        stride, pages, rows, warps = shape.frame_count * HOP_SAMPLES, list[Any](), list[tuple[int, ...]](), []
        base_offsets: dict[DeviceBuffer, int] = {}
        streams, finished_rows, released_page_count = list[BatchedStream](), [], 0
        for stream in list(islice(chain(self._started_streams, self._new_streams), shape.batch_size)):
            segment, buffer = stream.segments[0]
            if (base := base_offsets.get(buffer)) is None:
                if len(pages) + len(buffer.pages) > shape.page_count:
                    break
                base = base_offsets[buffer] = len(pages) * PAGE_BYTES
                pages += buffer.pages
            position, read_slot = stream.position, SLOT_COUNT if stream.slot is None else stream.slot
            stream.position += stride
            if stream.position >= min(segment.valid_count, SEGMENT_STRIDE):
                stream.position = 0
                released_page_count += _release_segment(stream.segments.popleft()[1])
            if segment.is_last and not stream.position:
                finished_rows.append(len(rows))
                write_slot = SLOT_COUNT + 1
                self._remove_stream(stream)
            else:
                write_slot = self._keep_stream(stream)
            reference, test, fields = segment.reference, segment.test, (position, segment.valid_count - position)
            rows.append(
                (*fields, read_slot, write_slot, base + reference[0], *reference[1:], base + test[0], *test[1:])
            )
            warps.append(segment.warps)
            streams.append(stream)
        table = np.array(rows + [_UNUSED_ROW] * (shape.batch_size - len(rows)), np.int32)
        return Batch(pages, table, np.array(warps, np.float32), streams, finished_rows, released_page_count)

    def _keep_stream(self, stream: BatchedStream) -> int:
        """Returns the slot of a stream that needs another call."""
        if stream.slot is None:
            stream.slot = self._free_slots.pop()
            del self._new_streams[stream]
            self._started_streams[stream] = None
        if not stream.segments:
            del self._started_streams[stream]
        return stream.slot


def _release_segment(buffer: DeviceBuffer) -> int:
    """Returns the buffer's page count if this was its last segment, and otherwise 0."""
    buffer.segment_count -= 1
    return 0 if buffer.segment_count else len(buffer.pages)
