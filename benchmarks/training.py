"""Timing of CNN6 and of a training epoch, against PyTorch on the same CPU cores or GPU.

python -m benchmarks.training PYTHON_WITH_TORCH [CLIP_SECONDS]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.measurement import print_table, time_cold_and_warm
from benchmarks.peers import time_pytorch
from jaxpref.model.cnn6 import CNN6
from jaxpref.model.convolution import convolve_direct, convolve_winograd
from jaxpref.model.layers import ClipMetadata
from jaxpref.study.simulation import simulate_study
from jaxpref.training.settings import Settings, get_default_precision
from jaxpref.training.trainer import Trainer
from launch.command import prepare_for_training

_BATCH_SIZE = 8


def _time_encoder(frame_count: int) -> float:
    network = CNN6(train=True, dtype=get_default_precision())
    mel = jax.random.normal(jax.random.key(0), (_BATCH_SIZE, frame_count, 64))
    metadata = ClipMetadata(
        jnp.full(_BATCH_SIZE, frame_count), jnp.ones(_BATCH_SIZE), jax.random.split(jax.random.key(1), _BATCH_SIZE)
    )
    variables = jax.jit(network.init)(jax.random.key(2), mel, metadata)

    def compute_loss(params: Any, mel: jax.Array, metadata: ClipMetadata) -> jax.Array:
        pooled, _ = network.apply({**variables, "params": params}, mel, metadata, mutable="batch_stats")
        return (pooled**2).mean()

    return time_cold_and_warm(
        jax.jit(jax.value_and_grad(compute_loss, (0, 1))), variables["params"], mel, metadata, min_seconds=3
    )[1]


def _time_convolution(convolve: Callable[..., jax.Array], dtype: str, frame_count: int) -> float:
    """Returns the seconds for a forward and backward pass of the third block's convolution."""
    x, kernel = jnp.ones((_BATCH_SIZE, frame_count // 4, 16, 128), dtype), jnp.ones((5, 5, 128, 256), dtype)
    return time_cold_and_warm(jax.jit(jax.grad(lambda *inputs: (convolve(*inputs) ** 2).sum(), (0, 1))), x, kernel)[1]


def time_training(python_path: str, seconds: float = 10) -> None:
    frame_count = round(100 * seconds) + 1
    jaxpref_seconds, pytorch_seconds = (
        _time_encoder(frame_count) / _BATCH_SIZE,
        time_pytorch(python_path, _BATCH_SIZE, frame_count, full_step=False) / _BATCH_SIZE,
    )
    rows: list[list[object]] = [
        [
            f"CNN6 forward and backward, a {seconds} s clip",
            jaxpref_seconds,
            pytorch_seconds,
            pytorch_seconds / jaxpref_seconds,
        ]
    ]

    trainer = Trainer(simulate_study(seconds=seconds), Settings(precision=get_default_precision()), None)
    batches, pair_count = trainer.plan_batches([0])[0], len(trainer.split.train)
    trainer.train_epoch([0], [batches[:1]], validate=False)
    start_time = time.perf_counter()
    trainer.train_epoch([0], [batches], validate=False)
    jaxpref_seconds = time.perf_counter() - start_time
    # On a CPU the peer's 64 pairs of 10 s would need about 15 GB, so it is timed on fewer.
    clip_count = 32 if jax.default_backend() == "cpu" else 128
    pytorch_seconds = time_pytorch(python_path, clip_count, frame_count, full_step=True) * 2 * pair_count / clip_count
    name = f"an epoch of {pair_count} simulated pairs (jaxpref A+S-P; PyTorch AO, extrapolated)"
    rows.append([name, jaxpref_seconds, pytorch_seconds, pytorch_seconds / jaxpref_seconds])
    print_table("Training", ["", "jaxpref s", "PyTorch s", "ratio"], rows)

    methods = (convolve_direct, get_default_precision()), (convolve_winograd, "float32")
    times = [1e3 * _time_convolution(convolve, dtype, frame_count) / _BATCH_SIZE for convolve, dtype in methods]
    print_table("One convolution, forward and backward: ms a clip", ["direct", "Winograd"], [times])


if __name__ == "__main__":
    prepare_for_training()
    time_training(sys.argv[1], *map(float, sys.argv[2:]))
