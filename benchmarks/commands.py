"""Timing of the commands other than launch.score, on simulated input, with a cold and then a warm compilation cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from benchmarks import pair_generation
from benchmarks.measurement import print_table, run_module
from jaxpeaq.conformance import ITU_INDEX
from jaxpeaq.io.ratings.reading import COLUMNS
from jaxpeaq.io.tables.table import encode_csv_row
from jaxpref.weights.panns import iterate_tensor_specs


def _write_inputs(directory: Path, sources: list[np.ndarray]) -> list[tuple[Path, Path]]:
    files = pair_generation.write_corpus(directory, sources, 16, 10)
    scores = np.random.default_rng(0).integers(0, 100, len(files))
    ratings = [["simulated", str(n // 4), str(n % 4), *map(str, (*pair, scores[n]))] for n, pair in enumerate(files)]
    (directory / "ratings.csv").write_bytes(b"".join(map(encode_csv_row, [COLUMNS, *ratings])))
    for item, pair in zip(ITU_INDEX, files, strict=True):  # The ITU's file names, with generated audio.
        for name, file in zip((item.replace("cod", "ref"), item), pair, strict=True):
            (directory / f"{name}.wav").hardlink_to(file)
    weights = {name: np.ones(shape, np.float32) for name, shape, _ in iterate_tensor_specs()}
    safetensors.numpy.save_file(weights, directory / "weights.safetensors")
    return files


def measure_training_memory(scratch_directory: Path, sources: list[np.ndarray]) -> None:
    """Prints the peak memory of training on 30 items in five versions, with simulated answers.

    Args:
        scratch_directory: An empty directory for the inputs and outputs.
        sources: Source clips, each [samples, 2] at 48 kHz.
    """
    files = pair_generation.write_corpus(scratch_directory, sources, 150, 60, channel_count=1, tests_per_reference=5)
    answers = [
        [
            f"simulated {listener}",
            files[index][1].name,
            files[index - index % 5 + (index + 1) % 5][1].name,
            "1",
            files[index][0].name,
        ]
        for listener in range(7)
        for index in range(listener % 2, len(files), 2)
    ]
    header = ["listener", "audio_a", "audio_b", "score", "reference"]
    (scratch_directory / "answers.csv").write_bytes(b"".join(map(encode_csv_row, [header, *answers])))
    flags = (
        f"--data={scratch_directory}/answers.csv",
        f"--workdir={scratch_directory}/run",
        "--panns=none",
        "--with_reference",
    )
    usage = run_module("launch.train", *flags, "--scale=1..5", "--epochs=1")
    print_table(
        "A+S-P with references: an epoch on 150 clips of 60 s",
        ["wall s", "MB"],
        [[usage.wall_seconds, usage.peak_megabytes]],
    )


def time_commands(scratch_directory: Path, sources: list[np.ndarray]) -> None:
    """Prints each command's cold and warm wall time, and its peak memory.

    Args:
        scratch_directory: An empty directory for the inputs and outputs.
        sources: Source clips, each [samples, 2] at 48 kHz.
    """
    files, no_panns_flag = _write_inputs(scratch_directory, sources), "--panns=none"
    cases: dict[str, Callable[[Path], list[object]]] = {
        "scenes: 3 scenes, 10 conditions each": lambda output: [f"--output={output}/scenes"],
        "fit: 16 pairs of 10 s": lambda output: [
            f"--ratings={scratch_directory}/ratings.csv",
            f"--output={output}/model.json",
        ],
        "conformance: 16 pairs of 10 s": lambda _: [scratch_directory],
        "port_panns": lambda output: [scratch_directory / "weights.safetensors", f"--output={output}/cnn6.safetensors"],
        "train: A+S-P, 2 epochs": lambda output: [no_panns_flag, "--epochs=2", f"--workdir={output}/run"],
        "predict: two clips of 10 s": lambda output: [f"--workdir={output}/run", *files[0]],
        "predict: the ready-made model": lambda _: [f"--reference={files[0][0]}", *files[0]],
        "train: the same, with references": lambda output: [
            no_panns_flag,
            "--epochs=2",
            "--with_reference",
            f"--workdir={output}/r",
        ],
        "predict: from that run": lambda output: [f"--workdir={output}/r", f"--reference={files[0][0]}", *files[0]],
        "crossval: AO, frozen": lambda output: [
            no_panns_flag,
            "--variants=ao",
            "--freeze_encoder",
            f"--workdir={output}/all",
        ],
    }
    rows: list[list[object]] = []
    for case, build_arguments in cases.items():
        name = case.partition(":")[0]
        options: dict[str, Any] = {
            "cache_directory": scratch_directory / f"cache-{len(rows)}",
            "expected_status": int(name == "conformance"),
        }
        cold, warm = (
            run_module(f"launch.{name}", *build_arguments(scratch_directory / run_name), **options)
            for run_name in ("cold", "warm")
        )
        rows.append([case, cold.wall_seconds, warm.wall_seconds, round(max(cold.peak_megabytes, warm.peak_megabytes))])
    print_table("The other commands", ["command", "cold s", "warm s", "peak MB"], rows)
