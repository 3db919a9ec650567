"""The host-side cost of `launch.score` on an accelerator, with the device replaced by a stub that counts calls.

python -m benchmarks.host [--output=FILE.json] [--scale=1]

It needs no GPU. Each corpus runs through the command's full pipeline, journal included, with one worker and with two.
The audio is synthesised, in the formats and lengths of `pair_generation.CORPORA`. For each corpus, per pair:

- `parent_cpu_ms`: the CPU time of all the parent's threads, less that of the same run on a few pairs.
- `device_calls`: launches of a program. Each batch launches two: the conversion and the model.
- `transfer_bytes`: as a multiple of the decoded samples at the files' sample rate and dtype.
- `two_worker_speedup`: the ratio of the wall times, likewise without start-up.
"""

import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from absl import app, flags

import launch.score
from benchmarks import pair_generation
from benchmarks.measurement import print_table
from jaxpeaq.constants import LEVEL_ERROR_KEY
from jaxpeaq.corpus import listing
from jaxpeaq.corpus.score_table import score_corpus
from jaxpeaq.grading.registry import load_model
from jaxpeaq.io.audio.reading import decode_without_resampling
from jaxpeaq.io.files import write_json
from jaxpeaq.scoring import accelerator_executor
from jaxpeaq.scoring.batching import PAGE_BYTES, Batch, BatchShape
from jaxpeaq.scoring.pipeline import score_in_batches
from jaxpeaq.scoring.records import Options

_SCALE = flags.DEFINE_float("scale", 1, "Multiplies the number of pairs.")
_PAIR_COUNTS = {"short": 10_000, "wav": 2000, "mp3": 400}
_START_UP_PAIR_COUNT = 10
_REPEAT_COUNT = 3
_LAUNCHES_PER_BATCH = 2


class _HostUsage(NamedTuple):
    wall_seconds: float
    parent_cpu_seconds: float
    call_count: float
    transferred_bytes: float


def _run_without_device(table: Path, worker_count: int) -> _HostUsage:
    counts: Counter[str] = Counter()

    class CountingStep:
        def __init__(self, options: Options, shape: BatchShape, *_: Any):
            self.shape, self._results = shape, np.random.default_rng(0).random((shape.batch_size, 64), np.float32)
            # A real device also reports no level error for these corpora.
            self._results[:, options.model_set.output_names.index(LEVEL_ERROR_KEY)] = 0

        def launch(self, batch: Batch) -> np.ndarray:
            counts.update(calls=_LAUNCHES_PER_BATCH, bytes=batch.rows.nbytes + batch.warps.nbytes)
            return self._results

    def count_pages(buffer: np.ndarray, _: Any) -> list[None]:
        counts.update(bytes=buffer.nbytes)
        return [None] * (buffer.nbytes // PAGE_BYTES)

    score = partial(score_in_batches, executor_factories=[partial(accelerator_executor.AcceleratorExecutor, None)])
    with (
        mock.patch.multiple(accelerator_executor, DeviceStep=CountingStep, transfer_pages=count_pages),
        tempfile.TemporaryDirectory(dir=table.parent) as directory,
    ):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        options = Options(load_model("basic"), worker_count=worker_count)
        summary = score_corpus(
            listing.read_corpus_table(table), Path(directory) / "out.csv", options, quiet=True, score=score
        )
        str(summary)
        seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    if summary.failures:
        raise RuntimeError(f"{summary.failures.total()} pairs of {table} failed")
    return _HostUsage(*seconds, counts["calls"], counts["bytes"])


def _measure_corpus(directory: Path, name: str, pair_count: int) -> dict[str, float]:
    files = pair_generation.write_linked_corpus(
        directory, pair_generation.synthesise_sources(), pair_generation.CORPORA[name], pair_count
    )
    tables = [
        pair_generation.write_table(directory / f"{n}.csv", files[:n]) for n in (pair_count, _START_UP_PAIR_COUNT)
    ]
    runs = [[[_run_without_device(t, n) for t in tables] for n in (1, 2)] for _ in range(_REPEAT_COUNT)]
    usages = np.median(runs, axis=0)  # [worker counts, tables, _HostUsage]
    one_worker, two_workers = (
        _HostUsage(*(full_run - start_up) / (pair_count - _START_UP_PAIR_COUNT)) for full_run, start_up in usages
    )
    per_pair = _HostUsage(*usages[1, 0] / pair_count)
    decoded_bytes = sum(block.nbytes for path in files[0] for _, block in decode_without_resampling(path))
    return {
        "parent_cpu_ms": 1e3 * two_workers.parent_cpu_seconds,
        "device_calls": per_pair.call_count,
        "transfer_bytes": per_pair.transferred_bytes / decoded_bytes,
        "two_worker_speedup": one_worker.wall_seconds / two_workers.wall_seconds,
        "one_worker_ms": 1e3 * one_worker.wall_seconds,
    }


def main(_: list[str]) -> None:
    measurements = {}
    for name, pair_count in _PAIR_COUNTS.items():
        with tempfile.TemporaryDirectory() as directory:
            measurements[name] = _measure_corpus(Path(directory), name, int(pair_count * _SCALE.value))
    print_table(
        "The host alone, per pair",
        ["corpus", *measurements["wav"]],
        [[n, *row.values()] for n, row in measurements.items()],
    )
    if output := flags.FLAGS.output:  # `launch.score` defines the flag.
        write_json(Path(output), measurements)


if __name__ == "__main__":
    launch.score.configure_process()
    app.run(main)
