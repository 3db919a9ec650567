"""Benchmark inputs: distinct pairs made of random excerpts and mixes of source audio, with simulated degradation."""

import csv
from collections.abc import Iterator
from itertools import chain, cycle
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import soundfile
import soxr

from jaxpeaq.io.audio import AUDIO_SUFFIXES
from jaxpeaq.io.audio.reading import read_audio
from jaxpeaq.scenes.synthesis import song

SAMPLE_RATE = 48_000
DRIFT_PPM = 80
INPUT_SIZES = [(seconds, channel_count) for seconds in (1, 20, 600) for channel_count in (1, 2)]
_DISTINCT_PAIR_COUNT = 48


class CorpusFormat(NamedTuple):
    seconds: float
    channel_count: int
    sample_rate: int
    suffixes: tuple[str, str]  # of the references and of the tests


CORPORA = {
    "wav": CorpusFormat(20, 2, 48_000, ("wav", "wav")),
    "short": CorpusFormat(3, 1, 24_000, ("wav", "wav")),
    "mp3": CorpusFormat(20, 2, 44_100, ("flac", "mp3")),
}


def format_input_size(seconds: float, channel_count: int) -> str:
    """Returns a label such as "20 s stereo"."""
    return f"{seconds} s {'mono' if channel_count == 1 else 'stereo'}"


def synthesise_sources() -> list[np.ndarray]:
    """Returns four synthesised stereo clips of 4 s, each [samples, 2] at `SAMPLE_RATE`."""
    return [np.stack([song(seed, 4, SAMPLE_RATE), song(seed + 1, 4, SAMPLE_RATE)], axis=1) for seed in range(0, 8, 2)]


def load_sources(directory: Path) -> list[np.ndarray]:
    """Reads source audio.

    Args:
        directory: A directory of mono or stereo audio files.

    Returns:
        Peak-normalised clips, each [samples, 2] at `SAMPLE_RATE`.
    """
    clips = [read_audio(path, SAMPLE_RATE) for path in sorted(directory.iterdir()) if path.suffix in AUDIO_SUFFIXES]
    return [np.broadcast_to(clip / np.abs(clip).max(), (len(clip), 2)) for clip in clips]


def generate_pairs(
    sources: list[np.ndarray], pair_count: int, seconds: float, tests_per_reference: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Generates pairs whose test is the reference, low-pass filtered and with multiplicative noise.

    Args:
        sources: At least two clips, each [samples, 2] at `SAMPLE_RATE`.
        pair_count: The number of pairs.
        seconds: The duration of each pair.
        tests_per_reference: The number of consecutive pairs with the same reference.

    Yields:
        A reference and a test, each [samples, 2].
    """
    rng = np.random.default_rng(0)
    sample_indices = np.arange(int(seconds * SAMPLE_RATE))
    for index in range(pair_count):
        if not index % tests_per_reference:
            selected_sources = [sources[i] for i in rng.choice(len(sources), 2, replace=False)]
            foreground, background = (
                clip[(rng.integers(len(clip)) + sample_indices) % len(clip)] for clip in selected_sources
            )
            reference = 0.5 * foreground + 0.2 * background
        intermediate_rate = int(rng.choice([24_000, 32_000, 40_000]))
        test = np.resize(
            soxr.resample(soxr.resample(reference, SAMPLE_RATE, intermediate_rate), intermediate_rate, SAMPLE_RATE),
            reference.shape,
        )
        noise = rng.standard_normal(test.shape, np.float32) * 10 ** float(rng.uniform(-3, -1.5))
        yield reference, test * (1 + noise)


def make_device_batch(
    sources: list[np.ndarray], pair_count: int, seconds: float, channel_count: int = 2
) -> list[jax.Array]:
    """Generates a batch of pairs on the default device.

    Args:
        sources: As for `generate_pairs`.
        pair_count: The batch size.
        seconds: The duration of each pair.
        channel_count: 1 or 2.

    Returns:
        The references and the tests, each float32 [pair_count, channel_count, samples].
    """
    signals = np.array(list(generate_pairs(sources, pair_count, seconds)), np.float32).transpose(1, 0, 3, 2)
    return [jax.device_put(np.ascontiguousarray(signal[:, :channel_count])) for signal in signals]


def write_corpus(
    directory: Path,
    sources: list[np.ndarray],
    pair_count: int,
    seconds: float,
    *,
    channel_count: int = 2,
    delay_samples: int = 0,
    tests_per_reference: int = 1,
    sample_rate: int = SAMPLE_RATE,
    suffixes: tuple[str, str] = ("wav", "wav"),
) -> list[tuple[Path, Path]]:
    """Writes generated pairs as audio files, and lists them in `pairs.csv`.

    Args:
        directory: The output directory, which is created if necessary.
        sources: As for `generate_pairs`.
        pair_count: The number of pairs.
        seconds: The duration of each pair.
        channel_count: 1 or 2.
        delay_samples: The delay of each test, at `SAMPLE_RATE`.
        tests_per_reference: The number of consecutive pairs with the same reference file.
        sample_rate: The files' sample rate in Hz.
        suffixes: The file formats of the references and of the tests.

    Returns:
        The reference path and the test path of each pair.
    """
    directory.mkdir(parents=True, exist_ok=True)
    files = []
    for index, pair in enumerate(generate_pairs(sources, pair_count, seconds, tests_per_reference)):
        files.append(
            (
                directory / f"{index // tests_per_reference}-reference.{suffixes[0]}",
                directory / f"{index}-test.{suffixes[1]}",
            )
        )
        delayed_test = np.pad(pair[1], ((delay_samples, 0), (0, 0)))
        for path, audio in zip(files[-1], (pair[0], delayed_test), strict=True):
            soundfile.write(path, soxr.resample(audio[:, :channel_count], SAMPLE_RATE, sample_rate), sample_rate)
    write_table(directory / "pairs.csv", files)
    return files


def write_table(path: Path, files: list[tuple[Path, Path]]) -> Path:
    """Writes a pairs table.

    Args:
        path: The CSV file to write.
        files: The reference path and the test path of each pair, all in the directory of `path`.

    Returns:
        `path`.
    """
    with path.open("w", newline="") as table:
        csv.writer(table).writerows([("reference", "test"), *((a.name, b.name) for a, b in files)])
    return path


def write_linked_corpus(
    directory: Path, sources: list[np.ndarray], corpus: CorpusFormat, pair_count: int
) -> list[tuple[Path, Path]]:
    """Writes a large corpus as hard links to at most `_DISTINCT_PAIR_COUNT` distinct pairs.

    The files stay in the page cache, but every link is still read and scored.

    Args:
        directory: The output directory.
        sources: As for `generate_pairs`.
        corpus: The duration and format of the files.
        pair_count: The number of linked pairs.

    Returns:
        The reference path and the test path of each pair.
    """
    seconds, channel_count, sample_rate, suffixes = corpus
    distinct_count = min(pair_count, _DISTINCT_PAIR_COUNT)
    distinct_files = write_corpus(
        directory,
        sources,
        distinct_count,
        seconds,
        channel_count=channel_count,
        sample_rate=sample_rate,
        suffixes=suffixes,
    )
    files = [(directory / f"r{n}.{suffixes[0]}", directory / f"t{n}.{suffixes[1]}") for n in range(pair_count)]
    for link, target in zip(chain(*files), cycle(chain(*distinct_files))):
        link.hardlink_to(target)
    return files


def write_recording(directory: Path, sources: list[np.ndarray], minute_count: int) -> tuple[Path, Path]:
    """Writes a reference and a simulated recording with a 5 s delay, drift, and a 20 ms jump in each minute.

    Args:
        directory: The output directory.
        sources: As for `generate_pairs`.
        minute_count: The reference's duration in minutes.

    Returns:
        The reference path and the test path.
    """
    files = directory / "played.wav", directory / "recorded.wav"
    resampler = soxr.ResampleStream(SAMPLE_RATE, SAMPLE_RATE * (1 + DRIFT_PPM / 1e6), 2)
    with (
        soundfile.SoundFile(files[0], "w", SAMPLE_RATE, 2) as reference_file,
        soundfile.SoundFile(files[1], "w", SAMPLE_RATE, 2) as test_file,
    ):
        test_file.write(np.zeros((5 * SAMPLE_RATE, 2)))
        for minute, (reference, test) in enumerate(generate_pairs(sources, minute_count, 60)):
            spliced_test = np.vstack(
                [test[: 30 * SAMPLE_RATE], test[30 * SAMPLE_RATE + (960 if minute % 2 else -960) :]]
            )
            reference_file.write(reference)
            test_file.write(resampler.resample_chunk(spliced_test.astype(np.float32), last=minute == minute_count - 1))
    return files
