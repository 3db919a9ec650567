"""Timing and memory measurement of subprocesses and compiled functions."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpeaq.report.markdown import format_markdown_table


class ProcessUsage(NamedTuple):
    """The resource usage and standard output of a finished subprocess."""

    wall_seconds: float
    cpu_seconds: float  # user + system
    peak_megabytes: float  # resident set size
    stdout: str


def run_process(
    command: Sequence[object],
    *,
    single_core: bool = False,
    environment: dict[str, str] | None = None,
    expected_status: int = 0,
    timeout_seconds: float = 3600,
) -> ProcessUsage:
    """Runs `command` to completion and measures it.

    Args:
        command: The argv; each element is converted with `str`.
        single_core: Restricts the process's CPU affinity to one core.
        environment: Variables to add to the current environment.
        expected_status: Any other exit status raises `RuntimeError`.
        timeout_seconds: A longer run raises `subprocess.TimeoutExpired`.

    Returns:
        The process's resource usage and standard output.
    """
    # GNU time reports the child's peak resident set size; wait4 would include this process's at the fork.
    affinity_prefix = ["taskset", "-c", min(os.sched_getaffinity(0))] if single_core else []
    with tempfile.NamedTemporaryFile("r") as peak_file:
        start_times, start_time = os.times(), time.perf_counter()
        argv = map(str, ["time", "-f", "%M", "-o", peak_file.name, *affinity_prefix, *command])
        result = subprocess.run(
            list(argv), capture_output=True, text=True, timeout=timeout_seconds, env=os.environ | (environment or {})
        )
        wall_seconds, end_times = time.perf_counter() - start_time, os.times()
        if result.returncode != expected_status:
            raise RuntimeError(
                f"{command} exited with {result.returncode}, expected {expected_status}: {result.stderr[-2000:]}"
            )
        cpu_seconds = (
            end_times.children_user
            + end_times.children_system
            - start_times.children_user
            - start_times.children_system
        )
        return ProcessUsage(wall_seconds, cpu_seconds, int(peak_file.read().split()[-1]) / 1024, result.stdout)


def run_module(name: str, *arguments: object, cache_directory: Path | None = None, **options: Any) -> ProcessUsage:
    """Runs `python -m name` and measures it.

    Args:
        name: The module's dotted name.
        *arguments: Its command-line arguments.
        cache_directory: The root of its compilation cache; None for the user's cache directory.
        **options: Keyword arguments of `run_process`.

    Returns:
        The process's resource usage and standard output.
    """
    if cache_directory:
        options["environment"] = {"XDG_CACHE_HOME": str(cache_directory)}
    return run_process([sys.executable, "-m", name, *arguments], **options)


def time_cold_and_warm(function: Callable[..., Any], *arguments: Any, min_seconds: float = 1) -> tuple[float, float]:
    """Times repeated calls of a JAX function, blocking on each result.

    Args:
        function: The function, which is called at least three times.
        *arguments: Its arguments.
        min_seconds: The minimum total duration of the warm calls.

    Returns:
        The duration of the first call and the median duration of the later calls, in seconds.
    """
    durations: list[float] = []
    while len(durations) < 3 or sum(durations[1:]) < min_seconds:
        start_time = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        durations.append(time.perf_counter() - start_time)
    return durations[0], float(np.median(durations[1:]))


def measure_working_megabytes(jitted_function: Any, *arguments: Any) -> int:
    """Compiles a function and reads its temporary memory requirement.

    Args:
        jitted_function: A result of `jax.jit`.
        *arguments: The arguments to compile for.

    Returns:
        The peak size of its temporary buffers in MB, excluding arguments and results.
    """
    return round(jitted_function.lower(*arguments).compile().memory_analysis().temp_size_in_bytes / 2**20)


def print_table(title: str, header: list[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints a Markdown table.

    Args:
        title: The line above the table.
        header: The column names.
        rows: The cells. Floats get three significant digits, or from 999 are rounded to integers.
    """

    def format_cell(cell: object) -> str:
        return (f"{cell:.3g}" if cell < 999 else f"{cell:,.0f}") if isinstance(cell, float) else str(cell)

    print(f"\n{title}\n\n{format_markdown_table(header, [list(map(format_cell, row)) for row in rows])}", flush=True)
