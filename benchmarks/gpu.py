"""GPU checks and benchmarks: agreement with the CPU's scores, and the speed of scoring, the loss and training.

python -m benchmarks.gpu [--only=PATTERN] [--pairs=TABLE] [--peer_python=PYTHON_WITH_TORCH] [--rehearse]
python -m benchmarks.gpu --compile_only [--only=PATTERN]

It needs no recordings and no GstPEAQ. The exit status is 1 if a score exceeds its tolerance or a section fails.
"""

import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
from absl import app, flags

import jaxpeaq
import launch  # noqa: F401  Disables GPU preallocation, since the commands and PyTorch need GPU memory too.
from benchmarks import pair_generation
from benchmarks.compile_for_h100 import compile_programs
from benchmarks.loss import time_loss
from benchmarks.measurement import ProcessUsage, measure_working_megabytes, print_table, run_module, time_cold_and_warm
from jaxpeaq.grading.registry import load_model
from jaxpeaq.io.tables.table import Table
from jaxpeaq.ops.backends import ACCELERATOR, CPU, get_backend, get_default_device, use_backend
from jaxpeaq.scoring.accelerator_executor import AcceleratorExecutor
from jaxpeaq.scoring.cpu_executor import CpuExecutor
from jaxpeaq.scoring.pipeline import ExecutorFactory, score_pairs
from jaxpeaq.scoring.programs import COMPILER_OPTIONS
from jaxpeaq.scoring.records import Options, expect_scored

_COMPILE_ONLY = flags.DEFINE_bool("compile_only", False, "Compile the commands' programs for an H100. Needs no GPU.")
_ONLY = flags.DEFINE_string("only", "", "A regular expression for the names of the sections or programs to run.")
_PAIRS = flags.DEFINE_string("pairs", None, "A table of pairs to compare with the CPU on. By default, simulated ones.")
_PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "A Python interpreter with torch for CUDA.")
_REHEARSE = flags.DEFINE_bool("rehearse", False, "Run on a CPU, with the accelerator backend and small inputs.")
_TOLERANCES = {"di": 0.005, "mushra": 0.1}
_MODELS = ("basic", "advanced", "attention", "mushra")  # Together these cover all the MOVs.
_PAIR_SECONDS = 20
_PAIR_COUNTS = {"wav": 20_000, "short": 60_000, "mp3": 3000}
_START_UP_PAIR_COUNT = 128  # enough to select the worker processes and batch shapes of a large run

type _Files = list[tuple[Path, Path]]


def _score_files(files: _Files, model: str, factory: ExecutorFactory, name: str) -> np.ndarray:
    return np.array(
        [expect_scored(result).scores[name] for result in score_pairs(files, Options(load_model(model)), [factory])]
    )


def _check_cpu_agreement(get_files: Callable[[], _Files], model: str) -> None:
    grade = next(name for name in load_model(model).grade_names if name in _TOLERANCES)
    factories = partial(CpuExecutor, jax.devices("cpu")[0]), partial(AcceleratorExecutor, get_default_device())
    expected, actual = (_score_files(get_files(), model, factory, grade) for factory in factories)
    error = np.abs(actual - expected).max()
    print(
        f"{model}, {len(actual)} pairs: {grade} is within {error:.2g} of the CPU's; the limit is {_TOLERANCES[grade]}"
    )
    if not error <= _TOLERANCES[grade]:
        raise ArithmeticError(f"{model}: {grade} differs from the CPU's by {error:.2g}, over {_TOLERANCES[grade]}")


def _time_eager_call(sources: list[np.ndarray]) -> None:
    pair = [signals[0] for signals in pair_generation.make_device_batch(sources, 1, 25)]
    with jax.transfer_guard_device_to_host("disallow_explicit"):
        cold, warm = time_cold_and_warm(jaxpeaq.odg, *pair)
    print_table("basic, one eager call on 25 s of device-resident audio", ["first call s", "ms"], [[cold, 1e3 * warm]])


def _time_device_resident(sources: list[np.ndarray], model: str, pair_count: int) -> None:
    pairs = [
        jax.numpy.repeat(signals, pair_count // 2, axis=0)
        for signals in pair_generation.make_device_batch(sources, 2, _PAIR_SECONDS)
    ]
    function = jax.jit(jax.vmap(partial(jaxpeaq.odg, model=model)), compiler_options=COMPILER_OPTIONS["cuda"])
    with jax.transfer_guard("disallow"):
        cold, warm = time_cold_and_warm(function, *pairs)
    rows = [
        [cold, 1e3 * warm, pair_count * _PAIR_SECONDS / warm, measure_working_megabytes(function, *pairs) // pair_count]
    ]
    header = ["first call s", "ms", "x real time", "working MB a pair"]
    print_table(f"{model}, {pair_count} stereo pairs of {_PAIR_SECONDS} s on the device", header, rows)


def _time_command(scratch_directory: Path, sources: list[np.ndarray], name: str, pair_count: int) -> None:
    """Start-up is the time of the same command on a few pairs, with a warm compilation cache."""
    corpus = pair_generation.CORPORA[name]
    files = pair_generation.write_linked_corpus(
        scratch_directory / name, sources, corpus, pair_count + _START_UP_PAIR_COUNT
    )

    def run_command(label: str, row_count: int) -> ProcessUsage:
        table = pair_generation.write_table(scratch_directory / name / f"{label}.csv", files[:row_count])
        return run_module(
            "launch.score", f"--pairs={table}", f"--output={table}.out.csv", cache_directory=scratch_directory / "cache"
        )

    cold, start_up = (run_command(label, _START_UP_PAIR_COUNT) for label in ("cold", "start-up"))
    full_run = run_command("full", len(files))
    speeds = (
        len(files) * corpus.seconds / full_run.wall_seconds,
        pair_count * corpus.seconds / (full_run.wall_seconds - start_up.wall_seconds),
    )
    header = ["cold start-up s", "warm start-up s", "full run s", "x real time", "after start-up", "parent's MB"]
    rows = [[cold.wall_seconds, start_up.wall_seconds, full_run.wall_seconds, *speeds, round(full_run.peak_megabytes)]]
    print_table(f"launch.score, basic, {len(files)} pairs of the corpus `{name}`", header, rows)


def _run_in_subprocess(name: str, *arguments: object) -> None:
    """Runs a benchmark module in a new process, which it configures as the commands do."""
    print(run_module(f"benchmarks.{name}", *arguments).stdout)


def _build_sections(scratch_directory: Path, is_rehearsal: bool) -> dict[str, Callable[[], None]]:
    sources = pair_generation.synthesise_sources()

    @cache
    def get_files() -> _Files:
        if not _PAIRS.value:
            return pair_generation.write_corpus(scratch_directory / "few", sources, 4 if is_rehearsal else 32, 5)
        rows = Table(Path(_PAIRS.value), ("reference", "test"))
        return sorted({(row.get_path("reference"), row.get_path("test")) for row in rows})

    return {
        **{f"agreement {model}": partial(_check_cpu_agreement, get_files, model) for model in _MODELS},
        **{
            f"resident {model}": partial(_time_device_resident, sources, model, 2 if is_rehearsal else 64)
            for model in _MODELS
        },
        "eager": partial(_time_eager_call, sources),
        **{
            f"files {name}": partial(_time_command, scratch_directory, sources, name, 2 if is_rehearsal else pair_count)
            for name, pair_count in _PAIR_COUNTS.items()
        },
        "loss": partial(time_loss, sources, [(2, 0.5)] if is_rehearsal else [(64, 0.5), (16, _PAIR_SECONDS)]),
        "training": partial(_run_in_subprocess, "training", _PEER_PYTHON.value, 0.2 if is_rehearsal else 10),
    }


def main(_: list[str]) -> int:
    if _COMPILE_ONLY.value:
        return compile_programs(_ONLY.value)
    is_rehearsal = _REHEARSE.value
    if get_backend(get_default_device()) == CPU and not is_rehearsal:
        sys.exit("error: JAX sees no accelerator; install the `cuda` extra, or pass --rehearse or --compile_only")
    print(
        f"{jax.devices()[0].device_kind}, JAX {jax.__version__}" + ": a rehearsal, so ignore the timings" * is_rehearsal
    )
    start_time, failure_count = time.monotonic(), 0
    with tempfile.TemporaryDirectory() as directory:
        sections = [
            section
            for name, section in _build_sections(Path(directory), is_rehearsal).items()
            if re.search(_ONLY.value, name)
        ]
        for section in sections:
            try:
                (use_backend(ACCELERATOR)(section) if is_rehearsal else section)()
            except Exception:  # GPU time is scarce, so the other sections still run.
                traceback.print_exc()
                failure_count += 1
    elapsed_seconds = time.monotonic() - start_time
    print(f"\n{len(sections) - failure_count} of {len(sections)} sections passed, in {elapsed_seconds:.0f} s")
    return int(bool(failure_count or not sections))


if __name__ == "__main__":
    app.run(main)
