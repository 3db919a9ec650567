"""The interface between the pipeline and a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxpeaq.scoring.messages import BufferPolicy, Segment, StreamId
from jaxpeaq.scoring.records import Options


class StreamOutputs(NamedTuple):
    totals: list[float]  # in the order of `ModelSet.output_names`
    timeline_blocks: list[np.ndarray]  # each call's [grades * windows], if a timeline was requested


@dataclass(frozen=True)
class Job:
    """What an executor is told about a run."""

    options: Options
    worker_count: int  # that feed this executor
    pair_count: int | None  # if it is known and small
    on_outputs: Callable[[dict[StreamId, StreamOutputs]], None]  # called from any thread
    on_error: Callable[[BaseException], None]  # for an exception in a thread of the executor's own


class Executor(ABC):
    """Scores streams of segments on one device. Several feeder threads call it at the same time."""

    buffer_bytes: int  # the size of a staging buffer
    policy: BufferPolicy

    def __init__(self, device: Any, job: Job):
        self.device, self.job = device, job

    @abstractmethod
    def submit_segments(self, buffer: np.ndarray, byte_count: int, segments: list[Segment]) -> None:
        """Takes the next segments of some streams, and returns once `buffer` may be overwritten.

        Args:
            buffer: a staging buffer, as bytes.
            byte_count: how much of it is in use.
            segments: in the order in which they were written.
        """

    @abstractmethod
    def abandon_streams(self, stream_ids: set[StreamId]) -> None:
        """Frees the state of streams whose last segment will not be submitted."""

    @contextmanager
    def register_producer(self) -> Iterator[None]:
        """Marks the time in which the calling thread may submit more segments without new input."""
        yield

    def close(self) -> None:  # noqa: B027
        """Drops any unfinished work, and unblocks `submit_segments`."""
