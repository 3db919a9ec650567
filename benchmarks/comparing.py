"""Timing of launch.compare on simulated score tables, and of launch.encode on excerpts of the sources.

python -m benchmarks.comparing [AUDIO_DIRECTORY]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import pair_generation
from benchmarks.measurement import print_table, run_module
from jaxpeaq.io.tables.table import encode_csv_row

# (item count, codec count, bit rate count). All but the first have 100,000 rows.
_TABLE_SHAPES = ((10, 2, 5), (5000, 4, 5), (1000, 10, 10), (500, 40, 5), (100, 200, 5))
_MASTER_COUNT, _MASTER_SECONDS, _CODECS, _KBPS = 12, 20, ("mp3", "opus", "aac"), (64, 128)


def write_score_table(
    path: Path, item_count: int, codec_count: int, bit_rate_count: int, failure_rate: float = 0.001
) -> None:
    """Writes CSV or JSON with the columns of launch.encode and launch.score. `failure_rate` of the rows fail."""
    rng, rows = np.random.default_rng(0), []
    for item, codec, bit_rate_index in np.ndindex(item_count, codec_count, bit_rate_count):
        kbps, is_failed = 16 * (bit_rate_index + 2), rng.random() < failure_rate
        odg = -4 / (1 + (kbps / (50 + 20 * codec / codec_count + item % 17)) ** 2) + rng.normal(0, 0.1)
        condition = f"codec{codec}-{kbps}"
        rows.append(
            {"item": f"item{item}", "condition": condition, "codec": f"codec{codec}", "kbps": kbps}
            | {"actual_kbps": round(kbps * rng.uniform(0.9, 1.1), 2), "sample_rate": 48_000}
            | {"reference": f"../masters/item{item}.wav", "test": f"{condition}/item{item}.mka"}
            | {"odg": None if is_failed else round(odg, 5), "di": round(odg + 2, 5), "delay": 0, "drift_ppm": 0}
            | {"worst_at": item % 20, "warnings": "saturated" * (odg < -3.3), "error": "too short" * is_failed}
        )
    if path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        cells = (["" if value is None else str(value) for value in row.values()] for row in rows)
        path.write_bytes(b"".join(map(encode_csv_row, [list(rows[0]), *cells])))


def time_compare_and_encode(scratch_directory: Path, sources: list[np.ndarray]) -> None:
    rows: list[list[object]] = []
    for shape, suffix in [*((shape, "csv") for shape in _TABLE_SHAPES), (_TABLE_SHAPES[1], "json")]:
        write_score_table(table := scratch_directory / f"scores.{suffix}", *shape)
        usage = run_module(
            "launch.compare",
            f"--scores={table}",
            f"--output={scratch_directory}/c.json",
            f"--report={scratch_directory}/c.html",
        )
        rows.append(
            [
                "{:,} x {} x {}, ".format(*shape) + suffix,
                usage.wall_seconds,
                usage.cpu_seconds,
                round(usage.peak_megabytes),
            ]
        )
    baseline, candidate = (scratch_directory / f"{name}.csv" for name in ("baseline", "candidate"))
    for table in (baseline, candidate):
        write_score_table(table, *_TABLE_SHAPES[1], failure_rate=0)
    for case, case_flags in (
        ("gate of two tables of 100,000 rows, text only", [f"--scores={candidate}", "--max_regression=0.1"]),
        ("100,000 rows, LaTeX only", [f"--output={scratch_directory}/c.tex"]),
    ):
        usage = run_module("launch.compare", f"--scores={baseline}", *case_flags)
        rows.append([case, usage.wall_seconds, usage.cpu_seconds, round(usage.peak_megabytes)])
    print_table("launch.compare, with JSON and report", ["items x codecs x rates", "s", "CPU s", "peak MB"], rows)

    (scratch_directory / "masters").mkdir()
    for index, (master, _) in enumerate(pair_generation.generate_pairs(sources, _MASTER_COUNT, _MASTER_SECONDS)):
        soundfile.write(scratch_directory / f"masters/{index}.wav", master, pair_generation.SAMPLE_RATE)
    flags = (
        f"--masters={scratch_directory}/masters",
        f"--codecs={','.join(_CODECS)}",
        f"--kbps={','.join(map(str, _KBPS))}",
    )
    rows, encoded_seconds, core_count = (
        [],
        _MASTER_COUNT * _MASTER_SECONDS * len(_CODECS) * len(_KBPS),
        len(os.sched_getaffinity(0)),
    )
    for case, worker_count, output in (
        ("1 worker", 1, "one"),
        (f"{core_count} workers", core_count, "all"),
        ("again", core_count, "all"),
    ):
        usage = run_module(
            "launch.encode", *flags, f"--workers={worker_count}", f"--output={scratch_directory / output}"
        )
        rows.append([case, usage.wall_seconds, encoded_seconds / usage.wall_seconds, round(usage.peak_megabytes)])
    title = f"launch.encode: {_MASTER_COUNT} stereo masters of {_MASTER_SECONDS} s, {' '.join(flags[1:])}"
    print_table(title, ["run", "s", "times real time", "peak MB"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        time_compare_and_encode(
            Path(directory),
            pair_generation.load_sources(Path(sys.argv[1])) if sys.argv[1:] else pair_generation.synthesise_sources(),
        )
