"""Checks on four devices that a sharded batch is not gathered, and that a metric accumulates across devices."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxpeaq.metrics import MeanGrades
from jaxpeaq.ops.backends import CPU, use_backend
from jaxpeaq.ops.sharding import map_over_batch
from tests.support import add_noise, make_music

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit


def run_without_gather(function, *arguments):
    compiled = jax.jit(function).lower(*arguments).compile()
    # Only a result of shape [batch] may move between devices.
    assert not re.search(r"\[\d+,.* (all-gather|all-to-all|collective-permute)\(", compiled.as_text())
    return compiled(*arguments)


def compute_peak(gain, row, offset):
    return gain * jnp.abs(jnp.fft.rfft(row)).max() + offset


rows, offsets = np.random.default_rng(0).standard_normal((8, 64), np.float32), np.arange(8, dtype=np.float32)
expected = 2 * np.abs(np.fft.rfft(rows)).max(axis=1) + offsets
compute_peaks = partial(map_over_batch, compute_peak, 2.0)
for shape, axis_types, batch_size in [
    ((4, 1), (AUTO, AUTO), 8),
    ((2, 2), (AUTO, AUTO), 8),
    ((2, 2), (AUTO, AUTO), 6),
    ((2, 2), (EXPLICIT, EXPLICIT), 8),
    ((2, 2), (EXPLICIT, AUTO), 8),
]:
    mesh = jax.make_mesh(shape, ("data", "model"), axis_types)
    arguments = jax.device_put(rows[:batch_size], NamedSharding(mesh, P("data"))), offsets[:batch_size]
    actual = run_without_gather(compute_peaks, *arguments)
    assert not actual.sharding.is_fully_replicated
    np.testing.assert_allclose(actual, expected[:batch_size], rtol=1e-5)
    with jax.set_mesh(mesh):
        np.testing.assert_allclose(run_without_gather(compute_peaks, *arguments), actual, rtol=1e-5)
mesh = jax.make_mesh((4,), ("data",), (AUTO,))
manual_function = jax.shard_map(compute_peaks, mesh=mesh, in_specs=P("data"), out_specs=P("data"))
np.testing.assert_allclose(run_without_gather(manual_function, rows, offsets), expected, rtol=1e-5)


@use_backend(CPU)
def update_metric(metric, references, tests, lengths):
    return metric.update(references, tests, lengths=lengths)


# The fourth pair is too short, and each test is late by one more sample. Only aligned identical pairs grade 0.
references = np.stack([add_noise(make_music(1.0)[0], 30)] * 4)
tests = np.stack([np.roll(reference, delay) for delay, reference in enumerate(references)])
batch = references, tests, np.array([48_000, 40_000, 44_000, 9_600])
batch = jax.device_put(batch, NamedSharding(jax.make_mesh((4,), ("data",), (EXPLICIT,)), P("data")))
result = run_without_gather(update_metric, MeanGrades("two_f", max_delay=8), *batch).compute()
assert (result["measured_count"], result["unmeasurable_count"]) == (3, 1) and result["mushra"] > 99.9, result
