"""The scoring pipeline, from pairs of files to results.

    this thread -> RequestQueue -> Feeder <-> Worker (decode, align; a process or a thread)
         ^                           |
         +---- ResultBuilder <--- Executor (one for each device)

Only the calling thread reads the input and builds results, so an input iterator need not be thread-safe.
"""

import math
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any

import jax

from jaxpeaq.errors import FailedResult
from jaxpeaq.io.audio.recording import get_file_fingerprint
from jaxpeaq.ops.backends import CPU, get_backend, get_default_device
from jaxpeaq.scoring.accelerator_executor import AcceleratorExecutor
from jaxpeaq.scoring.cpu_executor import CpuExecutor
from jaxpeaq.scoring.executor import Executor, Job, StreamOutputs
from jaxpeaq.scoring.feeder import Feeder
from jaxpeaq.scoring.messages import Pair, PreparationOptions, PreparedPair, Request, StreamId
from jaxpeaq.scoring.pool import ProcessWorker, ThreadWorker
from jaxpeaq.scoring.records import Options, Result, Scored
from jaxpeaq.scoring.request_queue import RequestQueue
from jaxpeaq.scoring.results import ResultBuilder, Trial, list_measurable_trials

type ExecutorFactory = Callable[[Job], Executor]
type ResultBatch = list[tuple[int, Result]]  # each with its index in the input

MAX_LOOKAHEAD_ROWS = 65_536  # of the first unfinished row. Rows within it that share a reference are scored together.
_FIRST_READ_COUNT, _READ_COUNT = 2048, 512  # rows read before workers start, and between checks for results
_MAX_QUEUED_ARRAY_PAIRS = 8  # All of their samples are in memory.
_MAX_DEFAULT_WORKERS = 32
# Below both of these, starting processes costs more than the GIL does. With fewer workers the GIL costs less, and the
# thresholds rise in proportion.
_MIN_PAIRS_FOR_PROCESSES, _MIN_BYTES_FOR_PROCESSES, _GIL_BOUND_WORKER_COUNT = 128, 1 << 30, 8


def list_executor_factories() -> list[ExecutorFactory]:
    """Returns one for each of this process's devices of the default kind."""
    devices = jax.local_devices(backend=get_default_device().platform)
    return [partial(CpuExecutor if get_backend(device) == CPU else AcceleratorExecutor, device) for device in devices]


def score_pairs(
    pairs: Iterable[Pair | Result], options: Options, executor_factories: Sequence[ExecutorFactory] = ()
) -> Generator[Result, None, None]:
    """As `score_in_batches`, but yields one result at a time, in the order of `pairs`.

    Args:
        pairs: each reference and test, read lazily.
        options, executor_factories: as in `score_in_batches`.

    Yields:
        The result of each pair.
    """
    finished: dict[int, Result] = {}
    next_index = 0
    with closing(score_in_batches(pairs, options, executor_factories)) as batches:
        for batch in batches:
            finished.update(batch)
            while next_index in finished:
                yield finished.pop(next_index)
                next_index += 1


def score_in_batches(
    items: Iterable[Pair | Result], options: Options, executor_factories: Sequence[ExecutorFactory] = ()
) -> Generator[ResultBatch, None, None]:
    """Scores pairs, with memory that does not grow with their number or length.

    Args:
        items: read lazily. An item that is already a result is passed through.
        options: the models and the user's choices.
        executor_factories: one for each device. By default, those of `list_executor_factories`.

    Yields:
        The results that have finished since the last batch, in any order.
    """
    with ExitStack() as stack:
        yield from _Pipeline(iter(items), options, executor_factories, stack).run()


@dataclass
class _PendingPair:
    pair: Pair
    prepared: PreparedPair | None = None
    outputs: dict[StreamId, StreamOutputs] = field(default_factory=dict)
    first_pass: tuple[list[Trial], tuple[str, ...]] | None = None  # with its warnings, while the level guard runs


class _Pipeline:
    def __init__(
        self, items: Iterator[Pair | Result], options: Options, factories: Sequence[ExecutorFactory], stack: ExitStack
    ):
        self._items, self._options, self._factories, self._stack = enumerate(items), options, factories, stack
        self._queue, self._builder = RequestQueue(), ResultBuilder(options)
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()  # that other threads ask this one to handle
        self._pending: dict[int, _PendingPair] = {}  # in the order of their indices
        self._finished: ResultBatch = []
        self._first_unfinished_index = self._read_count = 0
        self._is_exhausted = self._has_arrays = self._has_workers = False

    def run(self) -> Iterator[ResultBatch]:
        while self._pending or not self._is_exhausted:
            if self._can_read_rows():
                self._read_rows(_READ_COUNT if self._has_workers else _FIRST_READ_COUNT)
            elif self._pending:
                self._events.get()()
            for _ in range(self._events.qsize()):
                self._events.get()()
            if self._finished:
                yield self._finished
                self._finished = []

    def _can_read_rows(self) -> bool:
        while self._first_unfinished_index < self._read_count and self._first_unfinished_index not in self._pending:
            self._first_unfinished_index += 1
        has_room = self._read_count - self._first_unfinished_index < MAX_LOOKAHEAD_ROWS
        return has_room and not self._is_exhausted and not self._has_enough_arrays(self._queue.request_count)

    def _has_enough_arrays(self, queued_count: int) -> bool:
        return self._has_arrays and queued_count >= max(_MAX_QUEUED_ARRAY_PAIRS, self._count_workers()) + 1

    def _read_rows(self, row_count: int) -> None:
        requests = []
        for _ in range(min(row_count, MAX_LOOKAHEAD_ROWS)):
            if (row := next(self._items, None)) is None:
                self._is_exhausted = True
                break
            index, item = row
            self._read_count += 1
            if isinstance(item, Scored | FailedResult):
                self._finished.append((index, item))
                continue
            reference, test = (audio if callable(audio) else os.fspath(audio) for audio in item)
            self._has_arrays |= callable(reference) or callable(test)
            self._pending[index] = _PendingPair((reference, test))
            requests.append(Request(index, (reference, test)))
            if self._has_enough_arrays(self._queue.request_count + len(requests)):
                break
        self._queue.put_requests(requests)
        if requests and not self._has_workers:
            self._start_workers(requests)

    def _count_workers(self) -> int:
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return self._options.worker_count or min(core_count, _MAX_DEFAULT_WORKERS)

    def _needs_processes(self, requests: list[Request]) -> bool:
        if self._has_arrays or (self._is_exhausted and len(requests) == 1):
            return False
        scale = max(_GIL_BOUND_WORKER_COUNT / self._count_workers(), 1)
        if self._options.worker_count or not self._is_exhausted or len(requests) >= scale * _MIN_PAIRS_FOR_PROCESSES:
            return True
        paths: set[Any] = {path for request in requests for path in request.pair}
        return (
            sum(fingerprint[0] for fingerprint in map(get_file_fingerprint, paths) if fingerprint)
            >= scale * _MIN_BYTES_FOR_PROCESSES
        )

    def _start_workers(self, requests: list[Request]) -> None:
        options, pair_count = self._options, len(requests) if self._is_exhausted else None
        worker_count = min(self._count_workers(), pair_count or self._count_workers())
        factories = (self._factories or list_executor_factories())[:worker_count]
        on_outputs, on_prepared = self._defer(self._add_outputs), self._defer(self._add_prepared_pairs)
        job = Job(options, math.ceil(worker_count / len(factories)), pair_count, on_outputs, self._defer(_raise_error))
        preparation = PreparationOptions(options.align, options.match_gain, options.match_response, options.track)
        needs_processes, self._has_workers = self._needs_processes(requests), True
        threads = self._stack.enter_context(ExitStack())  # Joined last, once the queue and the executors are closed.
        executors = [self._stack.enter_context(closing(factory(job))) for factory in factories]
        self._stack.callback(self._queue.close)

        def feed_executor(executor: Executor) -> None:
            try:
                with closing(_create_worker(executor, preparation, needs_processes)) as worker:
                    Feeder(worker, worker_count, self._queue, executor, on_prepared).run()
            except BaseException as error:
                job.on_error(error)

        for index in range(worker_count):
            thread = threading.Thread(target=feed_executor, args=(executors[index % len(executors)],), daemon=True)
            thread.start()
            threads.callback(thread.join)

    def _defer[Argument](self, handler: Callable[[Argument], None]) -> Callable[[Argument], None]:
        """Returns a function that any thread may call, to have this pipeline's thread run `handler`."""
        return lambda argument: self._events.put(partial(handler, argument))

    def _add_prepared_pairs(self, pairs: dict[int, PreparedPair | FailedResult]) -> None:
        for index, prepared in pairs.items():
            if isinstance(prepared, FailedResult):
                self._finish_pair(index, prepared)
            else:
                self._pending[index].prepared = prepared
                self._finish_if_complete(index)

    def _add_outputs(self, outputs: dict[StreamId, StreamOutputs]) -> None:
        for stream_id, stream_outputs in outputs.items():
            if pending := self._pending.get(stream_id[0]):  # A pair can fail after one of its streams was sent.
                pending.outputs[stream_id] = stream_outputs
                self._finish_if_complete(stream_id[0])

    def _finish_if_complete(self, index: int) -> None:
        pending = self._pending[index]
        if not (prepared := pending.prepared):
            return
        try:
            outputs = [pending.outputs[candidate.stream_id] for candidate in prepared.candidates]
        except KeyError:
            return
        if pending.first_pass:
            self._finish_pair(index, self._builder.build_result(*pending.first_pass, outputs))
        elif not (trials := list_measurable_trials(prepared, outputs)):
            if prepared.failure:
                self._finish_pair(index, prepared.failure)
            else:
                self._request_again(Request(index, pending.pair, is_diagnosis=True))
        elif level_trials := self._builder.list_level_trials(trials):
            pending.first_pass = trials, prepared.warnings
            self._request_again(Request(index, pending.pair, level_trials=level_trials))
        else:
            self._finish_pair(index, self._builder.build_result(trials, prepared.warnings, []))

    def _request_again(self, request: Request) -> None:
        self._pending[request.pair_index].prepared = None
        self._queue.put_requests([request], is_urgent=True)

    def _finish_pair(self, index: int, result: Result) -> None:
        del self._pending[index]
        self._finished.append((index, result))


def _create_worker(executor: Executor, options: PreparationOptions, as_process: bool) -> ProcessWorker | ThreadWorker:
    if as_process:
        with suppress(OSError):
            return ProcessWorker(executor.buffer_bytes, executor.policy, options)
    return ThreadWorker(executor.buffer_bytes, executor.policy, options)


def _raise_error(error: BaseException) -> None:
    raise error
