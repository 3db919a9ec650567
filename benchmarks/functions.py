"""Timing of `jaxpeaq.odg` for every model and input size, on the cores in this process's affinity mask.

python -m benchmarks.functions SOURCES PEAQ PEER_PYTHON [MODEL ...]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxpeaq
from benchmarks import pair_generation
from benchmarks.measurement import measure_working_megabytes, print_table, time_cold_and_warm
from benchmarks.peers import ZIMTOHRLI_MAX_SECONDS, PeerPrograms

_HEADER = ["model", "first call s", "jit ms", "eager ms", "vmap ms a pair", "working MB", "GstPEAQ ms", "ratio"]


def _time_model(
    model: str, batch: list[jax.Array], files: list[tuple[Path, Path]], peers: PeerPrograms, repetition_count: int
) -> list[object]:
    """Returns one table row of best times. The peer's start-up, its time on the short `files[1]`, is subtracted."""
    odg, pair = partial(jaxpeaq.odg, model=model), [signals[0] for signals in batch]
    compiled, jaxpeaq_times, peer_times = jax.jit(odg), [], []
    for _ in range(repetition_count):
        jaxpeaq_times.append(time_cold_and_warm(compiled, *pair, min_seconds=0.2))
        peer_times.append([peers.run_gstpeaq(*file_pair, model).wall_seconds for file_pair in files])
    warm, (peer_total, peer_start_up) = min(warm for _, warm in jaxpeaq_times), np.min(peer_times, axis=0).tolist()
    eager = time_cold_and_warm(odg, *pair, min_seconds=0.2)[1]
    batched = time_cold_and_warm(jax.jit(jax.vmap(odg)), *batch, min_seconds=0.2)[1] / len(batch[0])
    times = [1e3 * seconds for seconds in (warm, eager, batched)]
    peer_seconds = peer_total - peer_start_up
    return [
        model,
        jaxpeaq_times[0][0],
        *times,
        measure_working_megabytes(compiled, *pair),
        1e3 * peer_seconds,
        peer_seconds / warm,
    ]


def main(sources: list[np.ndarray], peers: PeerPrograms, models: list[str]) -> None:
    for seconds, channel_count in pair_generation.INPUT_SIZES:
        with tempfile.TemporaryDirectory() as directory:
            files = [
                pair_generation.write_corpus(
                    Path(directory) / str(length), sources, 1, length, channel_count=channel_count
                )[0]
                for length in (seconds, 0.05)
            ]
            is_short = seconds <= ZIMTOHRLI_MAX_SECONDS
            batch = pair_generation.make_device_batch(sources, 4 if is_short else 2, seconds, channel_count)
            rows = [_time_model(model, batch, files, peers, 5 if is_short else 1) for model in models]
            if is_short:
                rows.append(["Zimtohrli", "", 1e3 * float(peers.run_zimtohrli(files[:1]).stdout.split()[1]), *[""] * 5])
        print_table(f"jaxpeaq.odg, {pair_generation.format_input_size(seconds, channel_count)}", _HEADER, rows)


if __name__ == "__main__":
    main(pair_generation.load_sources(Path(sys.argv[1])), PeerPrograms(Path(sys.argv[2]), sys.argv[3]), sys.argv[4:])
