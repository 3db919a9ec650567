"""The CPU and accelerator implementations of every tuned operation, against its reference implementation."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpeaq import ops
from jaxpeaq.ops import (
    banded,
    correlation,
    elementary,
    filtering,
    fourier,
    framing,
    hints,
    layout,
    mapping,
    numerics,
    recurrences,
    spreading,
)
from jaxpeaq.ops.backends import TUNED_OPERATIONS
from tests.ops.support import assert_equivalent, draw_complex_normal, draw_normal


class OperationCase(NamedTuple):
    operation: Callable
    arrays: tuple  # the differentiable inputs
    call: Callable = lambda operation, *arrays: operation(*arrays)  # supplies other arguments, and returns one array
    tolerance: float = 1e-5


def bind_arguments(*arguments, **options):
    """Returns a `call` that passes `arguments` and `options` after the differentiable inputs."""
    return lambda operation, *arrays: operation(*arrays, *arguments, **options)


def make_banded_matrix():
    """Returns [42, 10], with a zero inside each band, and a last bin that is in no band."""
    offset = np.arange(42)[:, None] - 4 * np.arange(10)
    return draw_normal(42, 10) * (np.abs(offset) < 5) * (offset != 1)


def make_banded_sums_case(weighting_count):
    weights = make_banded_matrix()[..., None] * draw_normal(42, 1, weighting_count, seed=2)

    def stack_sums(operation, x):
        get_sums = operation(x, weights, [3, 7])
        return jnp.array([[get_sums(index, component) for component in range(2)] for index in range(weighting_count)])

    return OperationCase(banded.compute_banded_sums, (draw_normal(42, 2, 5),), stack_sums)


def make_filtering_case():
    taps = draw_complex_normal(filtering.TAP_COUNT, 3) * (np.arange(filtering.TAP_COUNT) < 1500)[:, None]
    call = bind_arguments(lambda: taps, lambda overlaps: jnp.concatenate([jnp.ones_like(overlaps[:1]), overlaps]))
    return OperationCase(filtering.filter_and_subsample, (draw_normal(2, 2 * 3072),), call)


def make_upward_spreading_case(band_count):
    """Covers the ear models' range: a ratio exceeds 1 for the loudest sounds."""
    generator = np.random.default_rng(0)
    source = 10 ** generator.uniform(0, 5, (band_count, 4)).astype(np.float32)
    ratio = generator.uniform(0.05, [[0.1, 0.5, 0.9, 1.1]], (band_count, 4)).astype(np.float32)
    return OperationCase(spreading.spread_upward, (source, ratio))


X, Y = draw_normal(16, 3, 5), draw_normal(16, 3, 5, seed=2)
SOURCE, RATIO = np.random.default_rng(0).uniform(0.2, 1, (2, 2, 13, 5)).astype(np.float32)
BAND_ARGUMENTS = np.repeat(np.eye(5), 6, axis=0), [2], np.arange(30) / 20, np.arange(-12, 13, 6)
CASES = [
    *(
        OperationCase(
            banded.multiply_banded_matrix,
            (draw_normal(*shape),),
            bind_arguments(make_banded_matrix(), [3, 7], jnp.square),
        )
        for shape in [(6, 42), (3, 2, 2, 42)]
    ),
    *map(make_banded_sums_case, [1, 3]),
    OperationCase(correlation.compute_normalised_autocorrelation, (draw_normal(2, 512),)),
    OperationCase(correlation._sum_last_axis, (draw_normal(3, 256),)),
    OperationCase(
        correlation.compute_whitened_correlation,
        (30 * draw_complex_normal(3, 2, 2, 50),),
        bind_arguments(np.abs(draw_normal(40)), 9),
    ),
    *(
        OperationCase(
            correlation.compute_smoothed_spectra,
            (draw_complex_normal(3, channel_count, 80),),
            lambda operation, x: jnp.concatenate(operation(x, 0.25, 30), axis=1),
        )
        for channel_count in (1, 2)
    ),
    OperationCase(
        correlation.compute_band_correlations,
        (draw_normal(30, 2, 3),),
        lambda operation, x: jnp.array(operation(x, *BAND_ARGUMENTS)),
    ),
    OperationCase(elementary.compute_fused_log, (np.exp(X),)),
    OperationCase(elementary.compute_fused_exp, (X,)),
    OperationCase(elementary.compute_fused_angle, (Y, X), tolerance=1e-4),
    OperationCase(elementary.compute_fused_sine, (np.tanh(X) * np.float32(np.pi / 2),)),
    make_filtering_case(),
    OperationCase(
        fourier.compute_windowed_fft,
        (draw_normal(2, 2, 4096) + 0.3, np.float32(1.5)),
        lambda operation, x, gain: operation(x, np.hanning(2048), gain),
        tolerance=1e-4,
    ),
    OperationCase(framing.compute_block_energies, (draw_normal(2, 96),), bind_arguments(16)),
    OperationCase(framing.sum_below_thresholds, (draw_normal(2, 96),), bind_arguments(np.float32([0.5, 2]))),
    *(
        OperationCase(
            framing.detect_loud_runs,
            (draw_normal(2, 2, 51 * 16),),
            bind_arguments(5, 6.5, 50, 16, overlapping=overlapping),
        )
        for overlapping in (False, True)
    ),
    OperationCase(hints.materialize_on_cpu, (X,), lambda operation, x: jnp.sin(operation(x))),
    OperationCase(hints.materialize_array, (X,), lambda operation, x: jnp.sin(operation(x))),
    OperationCase(hints.fuse_outputs, (X, Y), lambda operation, x, y: jnp.divide(*operation(x, y))),
    OperationCase(layout.transpose_array, (X,)),
    OperationCase(layout.stack_pair, (X, Y)),
    OperationCase(layout.stack_pair, (X, Y), bind_arguments(axis=1)),
    OperationCase(layout.join_independent_arrays, (X, Y), lambda operation, x, y: operation(jnp.concatenate, [x, y])),
    OperationCase(layout.take_row, (X,), lambda operation, x: operation(x, jnp.int32(7))),
    OperationCase(mapping.apply_flattened, (X, Y[0]), lambda operation, x, y: operation(jnp.multiply, x, y)),
    OperationCase(mapping.apply_band_major, (X,), lambda operation, x: operation(partial(jnp.cumsum, axis=-2), x)),
    OperationCase(mapping.apply_in_tiles, (X, Y), lambda operation, x, y: operation(jnp.multiply, x, y)),
    OperationCase(mapping.evaluate_unless, (X,), lambda operation, x: operation(jnp.bool(False), lambda y: y > 0, x)),
    OperationCase(mapping.vmap_sequentially, (X, Y), lambda operation, x, y: jax.vmap(operation(jnp.multiply))(x, y)),
    OperationCase(numerics.sum_frames, (X[:15],), lambda operation, x: operation([x])[0]),
    OperationCase(numerics.sum_frames, (X, Y), lambda operation, x, y: jnp.divide(*operation([x, y * y]))),
    *(
        OperationCase(numerics.reduce_short_axis, (X,), lambda operation, x, ufunc=ufunc: operation(ufunc, x, 1))
        for ufunc in (jnp.add, jnp.maximum)
    ),
    OperationCase(numerics.multiply_small_matrix, (draw_normal(2, 3, 4),), bind_arguments(draw_normal(4, 5, seed=2))),
    *(
        OperationCase(
            recurrences.solve_recurrence,
            (draw_normal(frame_count, 3), draw_normal(3, seed=2)),
            lambda operation, x, initial, decay=decay: operation(x, decay, initial),
        )
        # The last two have more block boundaries than taps: one response is finite in float32, and one is not.
        for frame_count, decay in [(47, 0.9), (300, np.float32([0.1, 0.5, 0.65])), (300, 0.99)]
    ),
    OperationCase(spreading.spread_upward, (SOURCE, RATIO[:1])),
    *map(make_upward_spreading_case, [40, 55, 109]),
    *(OperationCase(spreading.spread_downward, (SOURCE,), bind_arguments(ratio)) for ratio in (0.08, 0.54)),
    OperationCase(
        spreading.spread_triangles,
        (50 + 10 * draw_normal(20, 4), -3 + 0.5 * draw_normal(20, 4, seed=2)),
        lambda operation, level, upper_slope: operation(level, -6, upper_slope, 0.4),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.operation.__name__)
def test_values_and_gradients_match_the_reference_implementation(case, active_backend):
    tuned, reference = (partial(case.call, f) for f in (case.operation, TUNED_OPERATIONS[case.operation].reference))
    assert_equivalent(tuned, reference, *case.arrays, tolerance=case.tolerance)


def test_every_tuned_operation_has_a_case():
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    assert set(TUNED_OPERATIONS) == {case.operation for case in CASES}
