"""Synthetic audio, file helpers and subprocess runners for all tests."""

import csv
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import jaxpeaq
from jaxpeaq.io.audio.reading import read_audio
from jaxpeaq.scenes.synthesis import song

PROJECT_ROOT = Path(__file__).resolve().parent.parent
THIRD_PARTY_DATA_DIRECTORY = PROJECT_ROOT.parent / "shared" / "data"
SCRIPTS_DIRECTORY = PROJECT_ROOT / "tests" / "scripts"
SAMPLE_RATE = 48_000
NO_OPTIMISATION_FLAG = "--xla_backend_optimization_level=0"
PROCESS_LAG_SECONDS = 35  # Longer than Gloo's timeout for the first connection between two processes.


@cache
def make_music(seconds=2.0, seed=0):
    """Synthesises stereo music at 48 kHz.

    Args:
        seconds: The duration.
        seed: Selects the piece.

    Returns:
        [2, samples]. The array is cached: do not modify it.
    """
    main_song, second_song = song(seed, seconds, SAMPLE_RATE), song(seed + 100, seconds, SAMPLE_RATE)
    return np.stack([main_song + 0.3 * second_song, 0.8 * main_song + 0.5 * second_song])


def add_noise(audio, snr, seed=0):
    """Adds white Gaussian noise.

    Args:
        audio: Samples of any shape.
        snr: The signal-to-noise ratio, in dB.
        seed: The noise generator's seed.

    Returns:
        An array of the same shape.
    """
    noise = np.random.default_rng(seed).standard_normal(audio.shape, np.float32)
    return audio + noise * audio.std() * 10 ** (-snr / 20)


def list_project_modules():
    paths = (path for package in ("jaxpeaq", "jaxpref", "launch") for path in (PROJECT_ROOT / package).rglob("*.py"))
    return [
        "__main__",
        *(".".join(p.relative_to(PROJECT_ROOT).with_suffix("").parts).removesuffix(".__init__") for p in paths),
    ]


def approx_scalar(expected, **tolerance):
    """Returns `pytest.approx` of a scalar, which may be a JAX array."""
    return pytest.approx(float(expected), **tolerance)


def load_audio(path, seconds=None):
    """Reads an audio file at 48 kHz.

    Args:
        path: The file.
        seconds: The duration to keep from the start, or None for all.

    Returns:
        [channels, samples].
    """
    return read_audio(path, SAMPLE_RATE)[: seconds and int(seconds * SAMPLE_RATE)].T


def write_audio_file(path, audio, sample_rate=SAMPLE_RATE, subtype="FLOAT", **options):
    """Writes an audio file, and creates its directory.

    Args:
        path: The file, whose suffix selects the format.
        audio: [channels, samples] or [samples].
        sample_rate: In Hz.
        subtype: libsndfile's sample format.
        **options: Passed to `soundfile.write`.

    Returns:
        `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio.T, sample_rate, subtype, **options)
    return path


def read_csv_rows(path):
    """Returns the rows of the UTF-8 CSV file at `path`, as dicts of strings."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def start_python(*arguments, device_count=1, **options):
    """Starts a Python subprocess with piped text output.

    Args:
        *arguments: The interpreter's arguments.
        device_count: The number of JAX CPU devices.
        **options: Passed to `subprocess.Popen`.

    Returns:
        The process.
    """
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count), "PYTHONPATH": str(PROJECT_ROOT)}
    # Training takes longer to run than to compile, so its programs are optimised.
    if any(
        str(argument).endswith(("launch.train", "launch.crossval", "_training.py", "_step.py"))
        for argument in arguments
    ):
        environment["XLA_FLAGS"] = environment["XLA_FLAGS"].replace(NO_OPTIMISATION_FLAG, "").strip()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **pipes, **options)


def get_browser_env():
    """Returns the environment variables for Chromium, which has its own allocator, without the one that CI preloads."""
    return os.environ | {"LD_PRELOAD": ""}


def wait_for_exit(process, expected_status=0):
    """Waits for a subprocess, and asserts that it printed no traceback.

    Args:
        process: From `start_python`.
        expected_status: The exit status to assert.

    Returns:
        (stdout, stderr).
    """
    try:
        stdout, stderr = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == expected_status, stderr[-3000:]
    assert "Traceback" not in stderr, stderr[-3000:]
    return stdout, stderr


def run_command(command, *arguments, expected_status=0, **options):
    """Runs `python -m launch.<command>` to completion.

    Args:
        command: The module's name in `launch`.
        *arguments: Its flags and positional arguments.
        expected_status: The exit status to assert.
        **options: Passed to `start_python`.

    Returns:
        (stdout, stderr).
    """
    return wait_for_exit(start_python("-m", f"launch.{command}", *arguments, **options), expected_status)


def run_script(name, *arguments, **options):
    """Runs a script of tests/scripts, and asserts that it succeeds.

    Args:
        name: The file name without its suffix.
        *arguments: The script's arguments.
        **options: Passed to `start_python`.

    Returns:
        (stdout, stderr).
    """
    return wait_for_exit(start_python(SCRIPTS_DIRECTORY / f"{name}.py", *arguments, **options))


@contextmanager
def start_two_processes(command, *arguments, lags=(None, None)):
    """Starts a command as a two-process cluster on loopback, and yields the processes.

    Args:
        command: The module's name in `launch`.
        *arguments: The flags for both processes.
        lags: For each process, None or the first two arguments of scripts/delay_calls.py.
    """
    with socket.socket() as port_probe:
        port_probe.bind(("127.0.0.1", 0))
        cluster_flags = f"--coordinator=127.0.0.1:{port_probe.getsockname()[1]}", "--num_processes=2"
    runners = [(SCRIPTS_DIRECTORY / "delay_calls.py", *lag) if lag else ("-m",) for lag in lags]
    processes = [
        start_python(*runner, f"launch.{command}", *arguments, *cluster_flags, f"--process_id={index}")
        for index, runner in enumerate(runners)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()


def resample_audio(audio, output_sample_rate, input_sample_rate=SAMPLE_RATE):
    """Resamples with soxr.

    Args:
        audio: [channels, samples] or [samples].
        output_sample_rate: In Hz.
        input_sample_rate: In Hz.

    Returns:
        An array of the same rank.
    """
    return soxr.resample(audio.T, input_sample_rate, output_sample_rate).T


parametrize_models = pytest.mark.parametrize("model", jaxpeaq.MODEL_NAMES)
