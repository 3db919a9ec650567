"""Timing of `score_batch` beside `vmap`, Zimtohrli and ViSQOL, and of the PyTorch loss beside the JAX one, on a CPU.

python -m benchmarks.embedding [PEER_PYTHON]

The peer interpreter is that of benchmarks/metrics_peer.py. Without it, the peers are left out; ViSQOL takes
several minutes. Run it under `taskset -c 0` to give every program one core.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

import jaxpeaq
from benchmarks import pair_generation
from benchmarks.measurement import print_table, run_process
from jaxpeaq.torch import PerceptualLoss

_CLIP_COUNT, _LOSS_CLIP_COUNT, _CLIP_SECONDS = 256, 16, 1
_PEER_SCRIPT = Path(__file__).parent / "metrics_peer.py"


def _time_interleaved(functions: dict[str, Callable[[], Any]], repetition_count: int) -> dict[str, float]:
    """Returns each function's median duration in seconds, after a first call. Interleaving cancels a drifting load."""
    durations: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(1 + repetition_count):
        for name, function in functions.items():
            start_time = time.perf_counter()
            jax.block_until_ready(function())
            durations[name].append(time.perf_counter() - start_time)
    return {name: float(np.median(values[1:])) for name, values in durations.items()}


def _time_peer(python_path: str, name: str, pairs: np.ndarray) -> float:
    """Returns the seconds for [pairs, 2, samples]. The time of a run on one pair is subtracted as start-up."""
    durations = []
    for subset in (pairs[:1], np.concatenate([pairs[:1], pairs])):
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, *subset)
            command = [python_path, _PEER_SCRIPT, file.name, pair_generation.SAMPLE_RATE, name]
            durations.append(run_process(command).wall_seconds)
    return durations[1] - durations[0]


def _print_durations(title: str, durations: dict[str, float]) -> None:
    baseline = next(iter(durations.values()))
    rows = [[name, 1e3 * seconds, seconds / baseline] for name, seconds in durations.items()]
    print_table(title, ["program", "ms", "ratio to the first row"], rows)


def time_scoring(references: jax.Array, tests: jax.Array, peer_python: str | None) -> None:
    """Prints the time that each program takes for a batch, and the largest difference between the ODGs.

    Args:
        references, tests: [clips, 1, samples] at 48 kHz.
        peer_python: An interpreter with the peers, or None.
    """
    functions: dict[str, Callable[[], Any]] = {
        "jit(vmap(scores))": partial(jax.jit(jax.vmap(jaxpeaq.scores)), references, tests),
        "score_batch": partial(jaxpeaq.score_batch, references, tests),
        "score_batch, max_delay=2400": partial(jaxpeaq.score_batch, references, tests, max_delay=2400),
    }
    durations = _time_interleaved(functions, 3)
    if peer_python:
        pairs = np.concatenate([references, tests], axis=1)
        durations |= {name: _time_peer(peer_python, name, pairs) for name in ("Zimtohrli", "ViSQOL")}
    _print_durations(f"{len(references)} mono clips of {_CLIP_SECONDS} s", durations)
    single_grades = np.array([jaxpeaq.odg(*pair) for pair in zip(references, tests, strict=True)])
    print(f"\nLargest ODG difference from `odg`: {np.abs(functions['score_batch']()['odg'] - single_grades).max():.2g}")


def time_adapter(references: jax.Array, tests: jax.Array) -> None:
    """Prints the time of the loss with its gradient in both frameworks, and the gradients' relative difference.

    Args:
        references, tests: [clips, 1, samples] at 48 kHz.
    """
    target, prediction = torch.tensor(np.asarray(references)), torch.tensor(np.asarray(tests), requires_grad=True)
    jax_step = jax.jit(jax.value_and_grad(lambda *pair: jax.vmap(jaxpeaq.loss)(*pair).mean(), 1))
    compute_loss = PerceptualLoss()
    functions: dict[str, Callable[[], Any]] = {
        "JAX": lambda: jax_step(references, tests)[1],
        "PyTorch": lambda: torch.autograd.grad(compute_loss(prediction, target), prediction)[0],
    }
    title = f"The loss with its gradient, {len(references)} mono clips of {_CLIP_SECONDS} s"
    _print_durations(title, _time_interleaved(functions, 40))
    expected, actual = (np.asarray(function()) for function in functions.values())
    print(f"\nRelative difference of the gradients: {np.linalg.norm(actual - expected) / np.linalg.norm(expected):.2g}")


if __name__ == "__main__":
    batch = pair_generation.make_device_batch(pair_generation.synthesise_sources(), _CLIP_COUNT, _CLIP_SECONDS, 1)
    time_adapter(batch[0][:_LOSS_CLIP_COUNT], batch[1][:_LOSS_CLIP_COUNT])
    time_scoring(batch[0], batch[1], sys.argv[1] if sys.argv[1:] else None)
