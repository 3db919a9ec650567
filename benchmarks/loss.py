"""Timing of the loss and its gradient, on the default device.

python -m benchmarks.loss SOURCES
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

import jaxpeaq
from benchmarks import pair_generation
from benchmarks.measurement import measure_working_megabytes, print_table, time_cold_and_warm


def time_loss(sources: list[np.ndarray], batch_shapes: Iterable[tuple[int, float]]) -> None:
    """Prints the forward and backward times and the working memory of the loss.

    Args:
        sources: Source clips, each [samples, 2] at 48 kHz.
        batch_shapes: The number of stereo pairs and their duration in seconds, for each batch to time.
    """
    functions = [jax.jit(jax.vmap(function)) for function in (jaxpeaq.loss, jax.value_and_grad(jaxpeaq.loss, 1))]
    rows = []
    for pair_count, seconds in batch_shapes:
        batch = pair_generation.make_device_batch(sources, pair_count, seconds)
        (_, forward), (cold, backward) = (time_cold_and_warm(function, *batch) for function in functions)
        working_megabytes = measure_working_megabytes(functions[1], *batch)
        rows.append(
            [f"{pair_count} x {seconds} s", 1e3 * forward, 1e3 * backward, backward / forward, cold, working_megabytes]
        )
    header = ["input", "forward ms", "with gradient ms", "ratio", "its first call s", "working MB"]
    print_table("jaxpeaq.loss, stereo", header, rows)


if __name__ == "__main__":
    time_loss(pair_generation.load_sources(Path(sys.argv[1])), [(8, 0.5), (1, 20), (1, 600)])
