"""Distribution of a cross-validation's runs over processes and devices."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any, NamedTuple

import jax
from tqdm import tqdm

from jaxpeaq.ops.backends import wait_for_all_processes
from jaxpref.runs.run import RunOptions
from jaxpref.training.devices import is_primary

_THREADS_PER_DEVICE = 2  # One run computes while the previous run's results are written.


class TrainingJob(NamedTuple):
    """Runs that train together on one device."""

    train: Callable[[RunOptions], Any]
    run_count: int


def run_jobs(jobs: list[TrainingJob], *, draw_figure: bool) -> None:
    """Runs this process's jobs, each on the next free local device. An error or an interrupt stops all of them.

    Args:
        jobs: the same list in every process. They are divided among the processes round-robin, and start in order.
        draw_figure: whether to draw each run's learning curves.
    """
    if jax.process_count() > 1:  # The primary process must claim the root directory before any run is created in it.
        wait_for_all_processes()
    local_jobs = jobs[jax.process_index() :: jax.process_count()]
    pending_jobs, stop_event = iter(local_jobs), threading.Event()
    device_options = [RunOptions((device,), draw_figure, stop_event=stop_event) for device in jax.local_devices()]
    thread_options = device_options * _THREADS_PER_DEVICE

    def consume_jobs(options: RunOptions) -> None:
        while True:
            # Waiting for the device leaves the next job to any other device that becomes free first.
            with options.device_lock:
                job = None if stop_event.is_set() else next(pending_jobs, None)
            if not job:
                return
            with suppress(CancelledError):
                job.train(options)
                progress_bar.update(job.run_count)

    with (
        tqdm(total=sum(job.run_count for job in local_jobs), unit="run", disable=not is_primary()) as progress_bar,
        ThreadPoolExecutor(len(thread_options)) as pool,
    ):
        try:
            for future in as_completed([pool.submit(consume_jobs, options) for options in thread_options]):
                future.result()
        finally:
            stop_event.set()
