import os
import shutil
import tempfile
from collections import Counter
from itertools import combinations

import jax
import numpy as np
import pytest
from hypothesis import settings

import jaxpeaq
from jaxpeaq.ops.backends import ACCELERATOR, CPU, use_backend
from jaxpeaq.scenes.synthesis import song
from tests.support import (
    NO_OPTIMISATION_FLAG,
    THIRD_PARTY_DATA_DIRECTORY,
    add_noise,
    list_project_modules,
    write_audio_file,
)

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Most programs here run once on short audio, so compilation dominates. The programs that score files stay optimised.
os.environ["XLA_FLAGS"] = f"{NO_OPTIMISATION_FLAG} {os.environ.get('XLA_FLAGS', '')}"
# A deprecated call from this project's code also fails the subprocesses that tests start.
os.environ["PYTHONWARNINGS"] = ",".join(f"error::DeprecationWarning:{module}" for module in list_project_modules())
# Commands and workers use one temporary compilation cache, never the user's.
os.environ["XDG_CACHE_HOME"] = os.environ["TEST_CACHE"] = os.environ.get("TEST_CACHE") or tempfile.mkdtemp(
    prefix="jaq-tests-"
)
jax.config.update("jax_compilation_cache_dir", os.environ["TEST_CACHE"] + "/jax-audio-quality/compiled")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
os.makedirs(jax.config.jax_compilation_cache_dir, mode=0o700, exist_ok=True)  # noqa: PTH103


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Orders files as xdist does, by descending test count, but with no slow file last, where a core would be idle."""
    slow_names = "test_step.py", "test_examples.py", "test_walk_through.py", "test_references.py", "test_cluster.py"
    test_counts = Counter(item.path for item in items)
    items.sort(key=lambda item: (-20 if item.path.name in slow_names else -test_counts[item.path], item.path))


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):
        shutil.rmtree(os.environ["TEST_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session")
def third_party_data():
    if not THIRD_PARTY_DATA_DIRECTORY.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"needs the third-party data in {THIRD_PARTY_DATA_DIRECTORY}"
        )
    return THIRD_PARTY_DATA_DIRECTORY


@pytest.fixture(params=[CPU, ACCELERATOR])
def active_backend(request):
    """Runs the test once with the CPU backend and once with the accelerator backend."""
    with use_backend(request.param):
        yield request.param


@pytest.fixture
def cpu_backend():
    """Traces only the CPU backend, where `jit` would trace both."""
    with use_backend(CPU):
        yield


@pytest.fixture
def file_scorer(tmp_path):
    """A function that scores one pair of paths or arrays with `score_files`, and returns the row.

    Arrays are written as stereo float WAV, so that each model compiles for one shape.
    """

    def ensure_file(audio, name):
        if isinstance(audio, np.ndarray):
            return write_audio_file(tmp_path / name, np.broadcast_to(audio, (2, audio.shape[-1])))
        return audio

    def score_pair(reference, test, model="basic", **options):
        pair = ensure_file(reference, "reference.wav"), ensure_file(test, "test.wav")
        return jaxpeaq.score_files([pair], model=model, **options)[0]

    return score_pair


@pytest.fixture(scope="session")
def study_directory(tmp_path_factory):
    """A study of three items at three SNRs, in which every simulated listener prefers less noise."""
    directory, lines = tmp_path_factory.mktemp("study"), ["listener,audio_a,audio_b,score"]
    for item in range(3):
        for snr in (0, 15, 60):
            write_audio_file(
                directory / f"{item}-{snr}.wav", add_noise(song(item, 0.2 + 0.02 * item, 32_000), snr), 32_000
            )
        lines += [
            f"p{n},{item}-{a}.wav,{item}-{b}.wav,{4 + n % 2}" for n in range(7) for a, b in combinations((0, 15, 60), 2)
        ]
    (directory / "answers.csv").write_text("\n".join(lines))
    (directory / "listeners.csv").write_text("listener,age\n" + "\n".join(f"p{n},{20 + 5 * n}" for n in range(7)))
    return directory
