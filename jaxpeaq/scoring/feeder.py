"""The parent's thread for one worker. It sends the worker requests, and hands each full buffer to an executor."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from itertools import cycle

from jaxpeaq.errors import FailedResult
from jaxpeaq.scoring.executor import Executor
from jaxpeaq.scoring.messages import BufferReport, PreparedPair, Request, StreamId
from jaxpeaq.scoring.pool import BUFFER_COUNT, ProcessWorker, ThreadWorker
from jaxpeaq.scoring.request_queue import RequestQueue

_INITIAL_QUOTA, _MAX_QUOTA, _QUOTA_GROWTH = 4, 256, 4  # requests in a worker's backlog
_MAX_ATTEMPT_COUNT = 2  # of a pair alone in a worker. The first such death may have another cause.


class Feeder:
    """If the worker's process dies, its pairs are retried one at a time, so that only a pair that kills it fails."""

    def __init__(
        self,
        worker: ProcessWorker | ThreadWorker,
        worker_count: int,
        queue: RequestQueue,
        executor: Executor,
        on_prepared: Callable[[dict[int, PreparedPair | FailedResult]], None],
    ):
        self._worker, self._worker_count, self._queue = worker, worker_count, queue
        self._executor, self._on_prepared = executor, on_prepared
        self._unfinished_requests: dict[int, Request] = {}  # that the worker has received
        self._open_streams: set[StreamId] = set()
        self._retries: deque[Request] = deque()
        self._attempt_count = 0  # of the first of the retries
        self._quota, self._min_request_count = _INITIAL_QUOTA, 1

    def run(self) -> None:
        """Returns once the queue is closed."""
        while not self._queue.is_closed:
            self._queue.wait_for_requests()
            with self._executor.register_producer():
                self._feed_until_idle()

    def _feed_until_idle(self) -> None:
        previous: tuple[int, BufferReport] | None = None
        for buffer_index in cycle(range(BUFFER_COUNT)):
            if self._queue.is_closed:
                return
            requests = self._take_requests()
            if not (self._unfinished_requests or previous):
                return
            try:
                try:
                    future = self._worker.fill_buffer(buffer_index, requests) if self._unfinished_requests else None
                finally:
                    if previous:
                        self._deliver_buffer(*previous)
                    previous = None
                if future:
                    previous = buffer_index, self._note_report(future.result())
            except BrokenExecutor:
                self._recover_worker()

    def _take_requests(self) -> list[Request]:
        if not self._retries:
            requests = self._queue.take_requests(
                self._quota, self._worker_count, min_request_count=self._min_request_count
            )
        else:
            requests = [] if self._unfinished_requests else [self._retries[0]]
        self._unfinished_requests |= {request.pair_index: request for request in requests}
        return requests

    def _note_report(self, report: BufferReport) -> BufferReport:
        for pair_index in report.finished_pairs:
            del self._unfinished_requests[pair_index]
        if self._retries and not self._unfinished_requests:
            self._finish_retry()
        # The backlog grows until it outlasts a buffer, and then stays a little larger than what a buffer takes.
        started_count = report.started_count
        backlog_target = started_count * 5 // 4 + 1 if report.backlog_count else _QUOTA_GROWTH * max(started_count, 1)
        self._quota = min(backlog_target, _MAX_QUOTA) - report.backlog_count
        self._min_request_count = started_count // _QUOTA_GROWTH
        return report

    def _deliver_buffer(self, buffer_index: int, report: BufferReport) -> None:
        for segment in report.segments:
            (self._open_streams.discard if segment.is_last else self._open_streams.add)(segment.stream_id)
        self._on_prepared(report.finished_pairs)
        if report.segments:
            self._executor.submit_segments(self._worker.buffers[buffer_index], report.byte_count, report.segments)
        self._abandon_streams(self._open_streams.intersection(report.abandoned_streams))

    def _abandon_streams(self, stream_ids: set[StreamId]) -> None:
        if stream_ids:
            self._executor.abandon_streams(stream_ids)
            self._open_streams = self._open_streams - stream_ids

    def _recover_worker(self) -> None:
        assert isinstance(self._worker, ProcessWorker)
        self._worker.stop_process()
        self._abandon_streams(self._open_streams)
        if not self._retries:
            self._retries.extend(self._unfinished_requests.values())
        elif (attempt_count := self._attempt_count + 1) < _MAX_ATTEMPT_COUNT:
            self._attempt_count = attempt_count
        else:
            pair_index, (reference, test), *_ = self._finish_retry()
            failure = FailedResult(
                f"{test}: the worker process crashed or was killed while it read this file or {reference}"
            )
            self._on_prepared({pair_index: failure})
        self._unfinished_requests.clear()
        self._quota = _INITIAL_QUOTA

    def _finish_retry(self) -> Request:
        self._attempt_count = 0
        return self._retries.popleft()
