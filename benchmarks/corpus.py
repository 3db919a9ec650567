"""End-to-end timing of launch.score, against the peer programs on the same files.

Each public function prints one table. `scratch_directory` is an empty directory for inputs and outputs, `sources` are
clips of shape [samples, 2] at 48 kHz, and `models` are the names of the models to time.
"""

import os
import sys
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import pair_generation
from benchmarks.measurement import ProcessUsage, print_table, run_module, run_process
from benchmarks.peers import ZIMTOHRLI_MAX_SECONDS, PeerPrograms
from jaxpeaq import MODEL_NAMES


def _score_corpus(directory: Path, *flags: str) -> ProcessUsage:
    return run_module(
        "launch.score", f"--pairs={directory}/pairs.csv", f"--output={directory}/{uuid.uuid4()}.csv", *flags
    )


def _time_corpus(name: str, model: str, files: list[tuple[Path, Path]], peers: PeerPrograms) -> list[object]:
    """Returns one table row. Runs are interleaved with the peer's, to cancel drift in machine speed."""
    directory, jaxpeaq_usages, peer_cpu_seconds = files[0][0].parent, [], 0.0
    os.sync()
    run_module("launch.score", *files[0], f"--model={model}")  # fills the compilation cache
    for repetition in range(3):
        jaxpeaq_usages.append(_score_corpus(directory, f"--model={model}"))
        peer_cpu_seconds += sum(peers.run_gstpeaq(*pair, model).cpu_seconds for pair in files[repetition::3])
    wall_seconds, cpu_seconds, peak_megabytes = np.median([usage[:3] for usage in jaxpeaq_usages], axis=0).tolist()
    return [
        name,
        model,
        wall_seconds,
        cpu_seconds,
        round(peak_megabytes),
        peer_cpu_seconds,
        peer_cpu_seconds / cpu_seconds,
    ]


def time_corpora(scratch_directory: Path, sources: list[np.ndarray], peers: PeerPrograms, models: list[str]) -> None:
    """Prints the CPU time of each corpus and model, and GstPEAQ's."""
    write_corpus = partial(pair_generation.write_corpus, scratch_directory, sources)
    rows = [
        _time_corpus("150 x 20 s", "basic", write_corpus(150, 20), peers),
        _time_corpus(
            "150 x 20 s, ten tests of each reference", "basic", write_corpus(150, 20, tests_per_reference=10), peers
        ),
        _time_corpus(
            "150 x 20 s, each test 1,105 samples late", "basic", write_corpus(150, 20, delay_samples=1105), peers
        ),
        _time_corpus("150 x 20 s mono", "basic", write_corpus(150, 20, channel_count=1), peers),
        _time_corpus("600 x 1 s", "basic", write_corpus(600, 1), peers),
        _time_corpus("3 x 10 min", "basic", write_corpus(3, 600), peers),
    ]
    files = write_corpus(60, 20)
    rows += [_time_corpus("60 x 20 s", model, files, peers) for model in models if model != "basic"]
    header = ["corpus", "model", "wall s", "CPU s", "peak MB", "GstPEAQ CPU s", "ratio"]
    print_table("Corpora of stereo WAV files unless stated, with a warm cache", header, rows)


def time_formats(scratch_directory: Path, sources: list[np.ndarray]) -> None:
    """Prints the CPU time of WAV files and of files that need decoding and resampling, in interleaved runs."""
    rows = []
    for tests_per_reference in (1, 10):
        write_corpus = partial(
            pair_generation.write_corpus,
            sources=sources,
            pair_count=60,
            seconds=20,
            tests_per_reference=tests_per_reference,
        )
        corpora = (
            write_corpus(scratch_directory / "wav"),
            write_corpus(scratch_directory / "compressed", sample_rate=44_100, suffixes=("flac", "mp3")),
        )
        for files in corpora:
            run_module("launch.score", *files[0])  # fills the compilation cache
        wav_seconds, compressed_seconds = np.median(
            [[_score_corpus(files[0][0].parent).cpu_seconds for files in corpora] for _ in range(3)], axis=0
        )
        rows.append(
            [
                tests_per_reference,
                float(wav_seconds),
                float(compressed_seconds),
                float(compressed_seconds / wav_seconds),
            ]
        )
    header = ["tests of each reference", "48 kHz WAV", "44.1 kHz FLAC against MP3", "ratio"]
    print_table("60 x 20 s, Basic: CPU seconds", header, rows)


def time_models_and_timeline(scratch_directory: Path, sources: list[np.ndarray]) -> None:
    """Prints the CPU time of multiple models and of a timeline, interleaved to cancel drift in machine speed."""

    def compare_runs(pair_count: int, runs: dict[str, list[str]]) -> list[list[object]]:
        files = pair_generation.write_corpus(scratch_directory, sources, pair_count, 20)
        for flags in runs.values():
            run_module("launch.score", *files[0], *flags)  # fills the compilation cache
        usages = [[_score_corpus(scratch_directory, *flags).cpu_seconds for flags in runs.values()] for _ in range(5)]
        return [[f"{pair_count} x 20 s", *row] for row in zip(runs, np.median(usages, axis=0).tolist(), strict=True)]

    rows = compare_runs(150, {"basic": [], "basic, with a timeline": [f"--timeline={scratch_directory}/timeline.csv"]})
    models = {"advanced": "advanced", "attention": "attention", "all six": ",".join(MODEL_NAMES)}
    rows += compare_runs(30, {name: [f"--model={model}"] for name, model in models.items()})
    print_table("Several models, and quality over time", ["corpus", "run", "CPU s"], rows)


def time_recordings(scratch_directory: Path, sources: list[np.ndarray]) -> None:
    """Prints the cost of aligning and scoring long recordings with delay, drift and jumps."""
    rows = []
    for minute_count in (1, 6, 60):
        files = pair_generation.write_recording(scratch_directory, sources, minute_count)
        usage = [run_module("launch.score", *files) for _ in range(1 + (minute_count == 1))][-1]
        fields = dict(line.split(": ", 1) for line in usage.stdout.splitlines())
        rows.append(
            [
                minute_count,
                usage.wall_seconds,
                usage.cpu_seconds,
                round(usage.peak_megabytes),
                fields["delay"],
                fields["drift_ppm"],
            ]
        )
    title = f"Simulated recordings: 5 s late, with {pair_generation.DRIFT_PPM} ppm of drift and a jump every minute"
    print_table(title, ["minutes", "wall s", "CPU s", "MB", "delay", "drift_ppm"], rows)


def time_single_pair(
    scratch_directory: Path, sources: list[np.ndarray], peers: PeerPrograms, models: list[str]
) -> None:
    """Prints the wall time and peak memory of scoring one pair of each size, and the peers'."""
    pairs = {
        input_size: pair_generation.write_corpus(
            scratch_directory / str(input_size), sources, 1, input_size[0], channel_count=input_size[1]
        )[0]
        for input_size in pair_generation.INPUT_SIZES
    }

    def format_usage(usages: list[ProcessUsage]) -> str:
        return f"{min(usage.wall_seconds for usage in usages):.2f} ({usages[0].peak_megabytes:.0f})"

    rows: list[list[object]] = []
    for model in models:
        score = partial(run_module, "launch.score", f"--model={model}", cache_directory=scratch_directory / "cache")
        cold = [score(*pairs[20, channel_count]) for channel_count in (1, 2)][1:]
        rows.append(
            [model, format_usage(cold), *(format_usage([score(*pair) for _ in range(2)]) for pair in pairs.values())]
        )
    for version in ("basic", "advanced"):
        rows.append(
            [f"GstPEAQ {version}", "", *(format_usage([peers.run_gstpeaq(*pair, version)]) for pair in pairs.values())]
        )
    zimtohrli_cells = [
        format_usage([peers.run_zimtohrli([pair])]) if input_size[0] <= ZIMTOHRLI_MAX_SECONDS else ""
        for input_size, pair in pairs.items()
    ]
    jax_start_up = format_usage([run_process([sys.executable, "-c", "import jax; jax.devices()"]) for _ in range(3)])
    header = ["", "cold, 20 s stereo", *(pair_generation.format_input_size(*input_size) for input_size in pairs)]
    print_table(
        f"One pair by the command: wall s (peak MB). Starting JAX: {jax_start_up}",
        header,
        [*rows, ["Zimtohrli", "", *zimtohrli_cells]],
    )


def time_large_inputs(scratch_directory: Path, sources: list[np.ndarray]) -> None:
    """Prints the wall time and peak memory for very long files and for very long tables."""
    rows = []
    (minute_pair,) = pair_generation.generate_pairs(sources, 1, 60)
    for minute_count in (6, 60):
        files = scratch_directory / "long-reference.wav", scratch_directory / "long-test.wav"
        for path, audio in zip(files, minute_pair, strict=True):
            with soundfile.SoundFile(path, "w", pair_generation.SAMPLE_RATE, 2) as file:
                for _ in range(minute_count):
                    file.write(audio)
        usage = [run_module("launch.score", *files) for _ in range(2)][1]
        rows.append([f"one stereo pair of {minute_count} min", usage.wall_seconds, round(usage.peak_megabytes)])
    (pair,) = pair_generation.write_corpus(scratch_directory / "many", sources, 1, 0.7)
    for pair_count in (10_000, 100_000):
        # Each row is a distinct pair of files, because a repeated pair's score would come from the journal.
        names = [f"{index}.wav" for index in range(int(pair_count**0.5) + 1)]
        for prefix, path in zip("rt", pair, strict=True):
            for copy in (scratch_directory / "many" / f"{prefix}{name}" for name in names):
                copy.write_bytes(path.read_bytes())
        lines = [f"r{a},t{b}" for a in names for b in names][:pair_count]
        (scratch_directory / "many/pairs.csv").write_text("\n".join(["reference,test", *lines]))
        usage = _score_corpus(scratch_directory / "many")
        rows.append([f"{pair_count:,} pairs of 0.7 s", usage.wall_seconds, round(usage.peak_megabytes)])
    print_table("Large inputs, Basic", ["input", "wall s", "MB"], rows)
