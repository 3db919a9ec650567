"""Scoring on an accelerator, with transfers, calls and fetches overlapped.

Feeder threads copy staging buffers to the device. One dispatcher thread forms batches from all of them and launches
the calls, and one thread fetches the results. Programs are compiled in further threads while workers decode.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxpeaq.scoring.batching import PAGE_BYTES, SLOT_COUNT, Batch, BatchShape, DeviceBuffer, StreamQueue
from jaxpeaq.scoring.device_step import DeviceStep, transfer_pages
from jaxpeaq.scoring.executor import Executor, Job, StreamOutputs
from jaxpeaq.scoring.messages import SEGMENT_FRAMES, SEGMENT_STRIDE, BufferPolicy, Segment, StreamId

_BUFFER_PAGE_COUNT = 8
# A run compiles one of these for each channel count, so no later pair waits for a compilation of the model.
LONG_SHAPE = BatchShape(64, SEGMENT_FRAMES, 96)
WIDE_SHAPE = BatchShape(256, SEGMENT_FRAMES // 5, 96)
SMALL_JOB_SHAPE = BatchShape(4, SEGMENT_FRAMES, 2 * _BUFFER_PAGE_COUNT)
_MAX_SMALL_JOB_PAIRS = 8
_MIN_LONG_FRACTION = 0.6  # of `LONG_SHAPE`'s frames that the first pairs must fill
_MAX_OPEN_PAIRS = 16  # in one worker
_MAX_CANDIDATES = 16  # streams of one pair at most, which the level guard doubles
_QUEUED_BATCH_COUNT = 3  # whose audio may wait on the device
_MAX_CALLS_IN_FLIGHT = 2
_MAX_WAIT_SECONDS = 2.0  # of a stream for its batch to fill

type _QueueKey = tuple[int, int]  # the sample rate and the channel count


class AcceleratorExecutor(Executor):
    buffer_bytes = _BUFFER_PAGE_COUNT * PAGE_BYTES

    def __init__(self, device: Any, job: Job):
        super().__init__(device, job)
        slots_per_worker = (SLOT_COUNT - WIDE_SHAPE.batch_size) // job.worker_count
        max_open_pairs = min(max(slots_per_worker // _MAX_CANDIDATES, 1), _MAX_OPEN_PAIRS)
        self.policy = BufferPolicy(False, self.buffer_bytes, self.buffer_bytes, max_open_pairs)
        self._condition = threading.Condition()  # guards everything below
        self._queues: dict[_QueueKey, tuple[StreamQueue, Future[DeviceStep]]] = {}
        self._shape: BatchShape | None = None
        self._page_limit = _QUEUED_BATCH_COUNT * SMALL_JOB_SHAPE.page_count  # until a program is known to fit
        self._page_count = self._producer_count = self._call_count = 0
        self._is_closed = False
        self._compiler, self._fetcher = ThreadPoolExecutor(), ThreadPoolExecutor(1)
        self._dispatcher = threading.Thread(target=self._report_errors, args=(self._dispatch_batches,), daemon=True)
        self._dispatcher.start()

    def submit_segments(self, buffer: np.ndarray, byte_count: int, segments: list[Segment]) -> None:
        page_count = max(-(-byte_count // PAGE_BYTES), 1)
        keys = [(s.sample_rate, max(s.reference.channel_count, s.test.channel_count)) for s in segments]
        with self._condition:
            if self._is_closed:
                return
            self._shape = self._shape or self._select_shape(segments)
            for key in set(keys) - self._queues.keys():
                step = self._compiler.submit(DeviceStep, self.job.options, self._shape, *key, self.device)
                step.add_done_callback(self._note_compilation)
                self._queues[key] = StreamQueue(), step
            self._condition.wait_for(lambda: self._page_count < self._page_limit or self._is_closed)
            self._page_count += page_count
        pages = transfer_pages(buffer[: page_count * PAGE_BYTES], self.device)
        device_buffer = DeviceBuffer(pages, len(segments))
        with self._condition:
            for key, segment in zip(keys, segments, strict=True):
                self._queues[key][0].add_segment(segment, device_buffer)
            if self._find_ready_queue():  # Otherwise waking the dispatcher would only cost a context switch.
                self._condition.notify_all()

    def _select_shape(self, segments: list[Segment]) -> BatchShape:
        if self.job.pair_count is not None and self.job.pair_count <= _MAX_SMALL_JOB_PAIRS:
            return SMALL_JOB_SHAPE
        mean_count = np.mean([segment.valid_count for segment in segments])
        return LONG_SHAPE if mean_count >= _MIN_LONG_FRACTION * SEGMENT_STRIDE else WIDE_SHAPE

    def _note_compilation(self, step: Future[DeviceStep]) -> None:
        with self._condition:
            if not step.cancelled() and not step.exception():
                self._page_limit = max(self._page_limit, _QUEUED_BATCH_COUNT * step.result().shape.page_count)
            self._condition.notify_all()

    def abandon_streams(self, stream_ids: set[StreamId]) -> None:
        with self._condition:
            for queue, _ in self._queues.values():
                self._page_count -= sum(map(queue.abandon_stream, stream_ids))
            self._condition.notify_all()

    @contextmanager
    def register_producer(self) -> Iterator[None]:
        with self._condition:
            self._producer_count += 1
        yield
        with self._condition:
            self._producer_count -= 1
            self._condition.notify_all()

    def _find_ready_queue(self) -> tuple[StreamQueue, DeviceStep] | None:
        """Returns the queue with the oldest stream, of those whose batch is full or must not wait any longer."""
        if self._call_count >= _MAX_CALLS_IN_FLIGHT:
            return None
        queues = [(queue, step.result()) for queue, step in self._queues.values() if queue and step.done()]
        overdue_time = time.monotonic() - _MAX_WAIT_SECONDS
        ready = [
            (q, step) for q, step in queues if len(q) >= step.shape.batch_size or q.oldest_arrival_time < overdue_time
        ]
        if not ready and (not self._producer_count or self._page_count >= self._page_limit):
            ready = queues
        return min(ready, key=lambda item: item[0].oldest_arrival_time, default=None)

    def _dispatch_batches(self) -> None:
        while True:
            with self._condition:
                while not self._is_closed and not (ready := self._find_ready_queue()):
                    self._condition.wait(_MAX_WAIT_SECONDS / 4)
                if self._is_closed:
                    return
                assert ready
                queue, step = ready
                batch = queue.take_batch(step.shape)
                self._call_count += 1
            results = step.launch(batch)
            self._fetcher.submit(self._report_errors, self._fetch_results, batch._replace(pages=[]), results)

    def _fetch_results(self, batch: Batch, device_results: Any) -> None:
        results, total_count = np.asarray(device_results), len(self.job.options.model_set.output_names)
        with self._condition:
            self._call_count -= 1
            self._page_count -= batch.released_page_count
            self._condition.notify_all()
        if self.job.options.timeline:
            for stream, row in zip(batch.streams, results, strict=False):
                stream.timeline_blocks.append(row[total_count:].copy())
        streams, totals = (
            (batch.streams[row] for row in batch.finished_rows),
            results[batch.finished_rows, :total_count],
        )
        rows = zip(streams, totals.tolist(), strict=True)
        self.job.on_outputs({stream.stream_id: StreamOutputs(row, stream.timeline_blocks) for stream, row in rows})

    def _report_errors(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            function(*arguments)
        except BaseException as error:
            self.job.on_error(error)

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._dispatcher.join()
        self._compiler.shutdown(cancel_futures=True)
        self._fetcher.shutdown(cancel_futures=True)
