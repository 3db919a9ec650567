"""Writing of runs' files in a background thread, so that the devices do not wait for the disk."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

_MAX_PENDING_CHECKPOINTS = 2
# One thread for the process: neither Orbax nor Matplotlib is thread-safe, and a run's files are written in order.
_WRITER_THREAD = ThreadPoolExecutor(1, "writer")


class BackgroundWriter:
    """A context that writes checkpoints and results. On exit it waits for them, and raises the error of any."""

    def __init__(self) -> None:
        self._futures: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        wait(self._futures)
        if not error_type:
            self._collect_results()

    def _collect_results(self) -> None:
        for future in [future for future in self._futures if future.done()]:
            self._futures.remove(future)
            future.result()

    def submit_checkpoint(self, save_checkpoint: Callable[[], None]) -> None:
        """Queues `save_checkpoint`, or skips it if epochs finish faster than the disk stores them. It never blocks."""
        self._collect_results()
        if len(self._futures) < _MAX_PENDING_CHECKPOINTS:
            self._futures.append(_WRITER_THREAD.submit(save_checkpoint))

    def submit_results(self, write_results: Callable[[], None]) -> None:
        """Queues `write_results`, and cancels the checkpoints that have not started, which it would delete."""
        self._futures = [future for future in self._futures if not future.cancel()]
        self._futures.append(_WRITER_THREAD.submit(write_results))
