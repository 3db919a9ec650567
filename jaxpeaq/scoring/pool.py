"""The parent's handle on one worker, which runs in a process or in a thread, and on that worker's staging buffers.

Buffers are anonymous memory files. They do not count against /dev/shm, and the kernel frees them when the last
process that maps them ends, however it ends.
"""

import ctypes
import io
import mmap
import os
import signal
import sys
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from jaxpeaq.scoring.messages import BufferPolicy, BufferReport, PreparationOptions, Request
from jaxpeaq.scoring.worker import Worker

BUFFER_COUNT = 2  # The worker fills one while the executor reads the other.
_MFD_CLOEXEC = 1
_PARENT_POLL_SECONDS = 0.1
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would otherwise return each file's samples to the kernel, and fault the pages in again for the next.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    # loky would restart a worker whose resident memory grows, which loses its open pairs.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",
}
_process_worker: Worker  # set in a worker process


class ThreadWorker:
    """Starts at once, and accepts audio that is in this process's memory."""

    def __init__(self, buffer_bytes: int, policy: BufferPolicy, options: PreparationOptions):
        # mmap, since malloc fragments the buffers that finished workers free, so that each new one grows the heap.
        self.buffers = _split_buffers(mmap.mmap(-1, BUFFER_COUNT * buffer_bytes, access=mmap.ACCESS_COPY))
        self._worker = Worker(self.buffers, policy, options)
        self._executor: Executor = ThreadPoolExecutor(1)

    def fill_buffer(self, buffer_index: int, requests: list[Request]) -> Future[BufferReport]:
        return self._executor.submit(self._worker.fill_buffer, buffer_index, requests)

    def close(self) -> None:
        self._executor.shutdown()


class ProcessWorker:
    """Has an executor of its own, since one worker's death breaks a whole loky executor.

    Raises an `OSError` if the shared memory cannot be created: outside Linux, or under a limit on file sizes.
    """

    def __init__(self, buffer_bytes: int, policy: BufferPolicy, options: PreparationOptions):
        self._file = _create_memory_file()
        try:
            self._file.truncate(BUFFER_COUNT * buffer_bytes)
        except OSError:
            self._file.close()
            raise
        self.buffers = _split_buffers(mmap.mmap(self._file.fileno(), 0))
        self._arguments = _InheritedFile(self._file.fileno()), policy, options, os.getpid()
        self._executor: Any = None

    def fill_buffer(self, buffer_index: int, requests: list[Request]) -> Future[BufferReport]:
        """The future raises `BrokenProcessPool` if the process dies. Call `stop_process`, and then this again."""
        if not self._executor:
            from loky import ProcessPoolExecutor  # Jobs that are too small for processes need not import it.

            self._executor = ProcessPoolExecutor(
                1, initializer=_initialize_process, initargs=self._arguments, env=_WORKER_ENVIRONMENT
            )
            # The process inherits this thread's mask, so Ctrl-C reaches only the parent, even during start-up.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        return self._executor.submit(_fill_buffer_in_process, buffer_index, requests)

    def stop_process(self) -> None:
        if executor := self._executor:
            self._executor = None
            executor.shutdown(kill_workers=True)

    def close(self) -> None:
        self.stop_process()
        self._file.close()


def _create_memory_file() -> io.FileIO:
    """Calls libc, since portable builds of Python lack `os.memfd_create`."""
    create = getattr(ctypes.CDLL(None), "memfd_create", None) if sys.platform == "linux" else None
    if not create or (descriptor := create(b"jaxpeaq-staging", _MFD_CLOEXEC)) < 0:
        raise OSError("memfd_create is not available")
    return io.FileIO(descriptor, "r+")


class _InheritedFile:
    """A descriptor that a process inherits when it is spawned with this object."""

    def __init__(self, descriptor: int):
        self.descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _detach_descriptor, (DupFd(self.descriptor),)


def _detach_descriptor(duplicate: Any) -> int:
    return duplicate.detach()


def _split_buffers(memory: mmap.mmap) -> list[np.ndarray]:
    return list(np.frombuffer(memory, np.uint8).reshape(BUFFER_COUNT, -1))


def _initialize_process(descriptor: int, policy: BufferPolicy, options: PreparationOptions, parent_id: int) -> None:
    global _process_worker
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()
    _process_worker = Worker(_split_buffers(mmap.mmap(descriptor, 0)), policy, options)


def _exit_with_parent(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _fill_buffer_in_process(buffer_index: int, requests: list[Request]) -> BufferReport:
    return _process_worker.fill_buffer(buffer_index, requests)
