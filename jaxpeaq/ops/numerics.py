"""Small array operations that are accurate in float32 and have finite gradients."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpeaq.ops.backends import dispatch_by_backend
from jaxpeaq.ops.hints import materialize_on_cpu, materialize_output, sum_in_one_loop


def make_constant(values: np.typing.ArrayLike) -> np.ndarray:
    """Returns `values` as a float32 NumPy array, which never promotes a signal when x64 is enabled."""
    return np.asarray(values, np.float32)


def contract_tensors(subscripts: str, *operands: ArrayLike) -> Array:
    """Returns `jnp.einsum(subscripts, *operands)` at full precision.

    A GPU's default precision, TF32, limits a filter to an SNR of 76 dB.
    """
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def multiply_matrices(x: ArrayLike, matrix: ArrayLike) -> Array:
    """Returns the product, [..., j], of `x`, [..., i], and `matrix`, [i, j], at full precision."""
    return contract_tensors("...i,ij->...j", x, matrix)


def _multiply_small_matrix_on_cpu(x: Array, matrix: np.ndarray) -> Array:
    """Isolates the library call, which would otherwise run the adjacent operations in its slow interpreter."""
    return materialize_on_cpu(multiply_matrices(materialize_on_cpu(x), matrix))


def _multiply_small_matrix_on_accelerator(x: Array, matrix: np.ndarray) -> Array:
    """Uses a sum, which unlike a library call is fused with the adjacent operations."""
    return jnp.sum(x[..., None] * matrix[(None,) * (x.ndim - 1)], axis=-2)


@dispatch_by_backend(cpu=_multiply_small_matrix_on_cpu, accelerator=_multiply_small_matrix_on_accelerator)
def multiply_small_matrix(x: Array, matrix: np.ndarray) -> Array:
    """Returns the product, [..., j], of `x`, [..., i], and a small constant `matrix`, [i, j]."""
    return multiply_matrices(x, matrix)


def _sum_frames_together(arrays: Sequence[Array]) -> list[Array]:
    """Takes one kernel. A CPU would otherwise compile three for each sum."""
    return sum_in_one_loop(list(arrays), 0)


def _sum_frames_on_accelerator(arrays: Sequence[Array]) -> list[Array]:
    """Sums one array as two halves. For a single sum, XLA would transpose all its producers to put frames last."""
    if len(arrays) > 1:
        return _sum_frames_together(arrays)
    (x,) = arrays
    halves = jnp.split(jnp.pad(x, [(0, len(x) % 2)] + [(0, 0)] * (x.ndim - 1)), 2)
    return [jnp.add(*_sum_frames_together(halves))]


@dispatch_by_backend(cpu=_sum_frames_together, accelerator=_sum_frames_on_accelerator)
def sum_frames(arrays: Sequence[Array]) -> list[Array]:
    """Returns the sum, [...], of each of `arrays`, which are [frames, ...] with one shape and dtype."""
    return [x.sum(axis=0, dtype=x.dtype) for x in arrays]


def _reduce_short_axis_on_accelerator(operation: Any, x: Array, axis: int) -> Array:
    """Is elementwise. A reduction would be a separate kernel, for which XLA transposes all its producers."""
    return reduce(operation, jnp.unstack(x, axis=axis))


@dispatch_by_backend(accelerator=_reduce_short_axis_on_accelerator)
def reduce_short_axis(operation: Any, x: Array, axis: int) -> Array:
    """Returns the reduction of `x` by the `jnp` ufunc `operation` along `axis`, which is of signals or channels."""
    return operation.reduce(x, axis=axis).astype(x.dtype)


def find_max_index(x: Array, axis: int) -> Array:
    """Computes `argmax` as two `max` reductions, which a CPU vectorises, unlike `jnp.argmax`.

    Args:
        x: any shape.
        axis: the non-negative index of the axis to reduce.

    Returns:
        The int32 index of the maximum along `axis`; of the last one if there are several.
    """
    index = lax.broadcasted_iota(np.float32, x.shape, axis)
    return jnp.where(x == x.max(axis, keepdims=True), index, 0).max(axis).astype(np.int32)


@materialize_output
def find_max_array_index(arrays: Sequence[Array]) -> Array:
    """Computes `argmax` across separate arrays, in one kernel with their producers, so that none is materialised.

    Args:
        arrays: arrays of one shape.

    Returns:
        For each element, the int32 index of the last array that has the maximum.
    """
    maximum, max_index = arrays[0], jnp.zeros_like(arrays[0], np.int32)
    for index, x in enumerate(arrays[1:], 1):
        maximum, max_index = jnp.where(x >= maximum, x, maximum), jnp.where(x >= maximum, index, max_index)
    return max_index


def compute_squared_magnitude(z: Array) -> Array:
    """Returns `abs(z) ** 2` for the complex array `z`."""
    return z.real**2 + z.imag**2


def divide_or_zero(numerator: ArrayLike, denominator: Array) -> Array:
    """Returns `numerator / denominator`, or 0 with a zero gradient where `denominator` is 0, as in an empty average."""
    is_zero = denominator == 0
    return jnp.where(is_zero, 0, numerator / jnp.where(is_zero, 1, denominator))


@jax.custom_jvp
def compute_safe_sqrt(x: Array) -> Array:
    """Returns the square root of `x`, with gradient 0 at 0, where identical or silent signals would give NaN."""
    return jnp.sqrt(x)


@compute_safe_sqrt.defjvp
def _compute_safe_sqrt_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = compute_safe_sqrt(*primals)
    return root, divide_or_zero(0.5, root) * tangents[0]


@materialize_output
def compute_percent_difference(baseline: Array, x: Array, *, negative_weight: float, offset: float) -> Array:
    """Computes an asymmetric relative difference, as a separate kernel on a CPU.

    Args:
        baseline: non-negative values.
        x: the shape of `baseline`.
        negative_weight: the factor for the elements in which `x` is below `baseline`.
        offset: added to the denominator.

    Returns:
        `100 * abs(x - baseline) / (offset + baseline)`, times `negative_weight` where it applies.
    """
    difference = x - baseline
    return 100 * jnp.maximum(difference, -negative_weight * difference) / (offset + baseline)


@materialize_output
def compute_excess_fraction(baseline: Array, x: Array, *, offset: float) -> Array:
    """Computes the fraction of `x` that exceeds `baseline`, as a separate kernel on a CPU.

    Args:
        baseline: non-negative values.
        x: non-negative values, with the shape of `baseline`.
        offset: added to the denominator.

    Returns:
        `max(x - baseline, 0) / (x + offset)`.
    """
    return jnp.maximum(x - baseline, 0) / (x + offset)


def interpolate_parabolic_peak(left: Array, centre: Array, right: Array) -> tuple[Array, Array]:
    """Fits a parabola to three equally spaced values.

    Args:
        left: the value one step before `centre`.
        centre: the value nearest to the peak.
        right: the value one step after `centre`.

    Returns:
        The peak's offset from `centre`, from -0.5 to 0.5 steps, and its height.
    """
    curvature = jnp.maximum(2 * centre - left - right, jnp.abs(right - left)) + 1e-12
    offset = (right - left) / (2 * curvature)
    return offset, centre + (right - left) * offset / 4


def convert_to_db(energy: Array) -> Array:
    """Returns `10 * log10(energy)`."""
    return 10 * jnp.log10(energy)
