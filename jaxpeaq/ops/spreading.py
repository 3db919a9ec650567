"""Spreading across bands: each band's sum of the contributions from all bands. Arrays are [..., bands, n]."""

from functools import partial, reduce
from itertools import accumulate, repeat

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import ACCELERATOR, CPU, dispatch_by_backend, get_active_backend, use_backend
from jaxpeaq.ops.elementary import LOG_OF_1_DB, compute_fused_exp, compute_fused_log
from jaxpeaq.ops.hints import materialize_on_cpu, prevent_fusion, sum_in_one_loop
from jaxpeaq.ops.numerics import make_constant

_BANDS_PER_PASS = 6  # More would need higher powers, and fewer would need more passes.
_GRADIENT_STAGE_COUNT = 4  # Early stages omit the bands that they cannot affect.
# XLA assigns a longer sum to 32 GPU threads, which then spend nearly all their time exchanging partial results.
_MAX_SUM_TERM_COUNT = 31
_MAX_UNROLLED_BAND_COUNT = 40  # An unrolled kernel's compilation time grows with the square of the band count.
_UNROLLED_BLOCK_LENGTH = 4
_NEGLIGIBLE_FRACTION = 1e-11  # Even of a band at 130 dB, this fraction is far below the internal noise.


def _compute_band_distances(band_count: int) -> np.ndarray:
    """Returns the destination band minus the source band, [destination, source, 1]."""
    return np.arange(band_count)[:, None, None] - np.arange(band_count)[:, None]


def _spread_triangles_by_direction(level: Array, lower_slope: float, upper_slope: Array, exponent: float) -> Array:
    band_count = level.shape[-2]
    index, lower_ratio = np.arange(band_count)[:, None], 10 ** (lower_slope / 10)
    log_upper_ratio = LOG_OF_1_DB * upper_slope
    lower_area = make_constant(lower_ratio * (1 - lower_ratio**index) / (1 - lower_ratio))
    area = lower_area + materialize_on_cpu(_sum_geometric_series(log_upper_ratio, make_constant(band_count - index)))
    peak = materialize_on_cpu(compute_fused_exp(exponent * (LOG_OF_1_DB * level - compute_fused_log(area))))
    upward = spread_upward(peak, compute_fused_exp(exponent * log_upper_ratio))
    return upward + spread_downward(peak, lower_ratio**exponent) - peak


@dispatch_by_backend(cpu=_spread_triangles_by_direction, accelerator=_spread_triangles_by_direction)
def spread_triangles(level: Array, lower_slope: float, upper_slope: Array, exponent: float) -> Array:
    """Distributes each band's energy under a spreading function that is triangular in dB and has unit area.

    Args:
        level: [..., bands, n], in dB.
        lower_slope: the change for each band below the peak, in dB.
        upper_slope: [..., bands, n], the change for each band above the peak, in dB.
        exponent: the power to which each contribution is raised.

    Returns:
        The sum of the contributions to each band, [..., bands, n].
    """
    distance = _compute_band_distances(level.shape[-2])
    weights = 10 ** (np.abs(distance) * jnp.where(distance < 0, lower_slope, upper_slope[..., None, :, :]) / 10)
    contributions = 10 ** (level[..., None, :, :] / 10) * weights / weights.sum(axis=-3, keepdims=True)
    return (contributions**exponent).sum(axis=-2)


def _sum_geometric_series(log_ratio: Array, term_count: np.ndarray) -> Array:
    # The slope passes through 0 near 120 dB SPL, where the closed-form expression is 0 / 0.
    log_ratio = jnp.where(jnp.abs(log_ratio) < 1e-4, 1e-4, log_ratio)
    return (compute_fused_exp(term_count * log_ratio) - 1) / (compute_fused_exp(log_ratio) - 1)


def _pad_bands(x: Array, lower_count: int, upper_count: int) -> Array:
    return materialize_on_cpu(jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(lower_count, upper_count), (0, 0)]))


def _spread_downward_truncated(source: Array, ratio: float) -> Array:
    return _spread_downward_with_backend(source, ratio, get_active_backend())


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _spread_downward_with_backend(source: Array, ratio: float, backend: str) -> Array:
    return use_backend(backend)(_spread_with_constant_ratio)(source, ratio, downward=True)


def _spread_with_constant_ratio(source: Array, ratio: float, *, downward: bool) -> Array:
    """Omits negligible terms, and sums the others in at most two passes: adjacent bands, then strided bands."""
    term_count = int(np.log(_NEGLIGIBLE_FRACTION) / np.log(ratio)) + 1
    adjacent_count = term_count if term_count <= 2 * _BANDS_PER_PASS else _BANDS_PER_PASS
    strided_distances = range(0, term_count, adjacent_count)
    padding = strided_distances[-1] + adjacent_count - 1

    def sum_shifted_bands(x: Array, distances: range) -> Array:
        band_count = x.shape[-2] - distances[-1]
        shifts = zip(distances, distances if downward else distances[::-1], strict=True)
        return reduce(jnp.add, (ratio**distance * x[..., start : start + band_count, :] for distance, start in shifts))

    padded = _pad_bands(source, 0, padding) if downward else _pad_bands(source, padding, 0)
    sums = sum_shifted_bands(padded, range(adjacent_count))
    return sum_shifted_bands(materialize_on_cpu(sums), strided_distances) if len(strided_distances) > 1 else sums


_spread_downward_with_backend.defvjp(
    lambda source, ratio, backend: (_spread_downward_with_backend(source, ratio, backend), None),
    lambda ratio, backend, _, cotangent: (
        use_backend(backend)(_spread_with_constant_ratio)(cotangent, ratio, downward=False),
    ),
)


@dispatch_by_backend(cpu=_spread_downward_truncated, accelerator=_spread_downward_truncated)
def spread_downward(source: Array, ratio: float) -> Array:
    """Computes out[k] = sum over j >= k of source[j] ratio ** (j - k).

    Args:
        source: [..., bands, n].
        ratio: a constant between 0 and 1.

    Returns:
        [..., bands, n].
    """
    distance = _compute_band_distances(source.shape[-2])
    return jnp.where(distance <= 0, source[..., None, :, :] * ratio ** np.abs(distance), 0).sum(axis=-2)


def _spread_upward_on_accelerator(source: Array, ratio: Array) -> Array:
    """Works in equal blocks of bands. One thread computes the outputs at the same offset in every block."""
    is_small = source.shape[-2] <= _MAX_UNROLLED_BAND_COUNT
    return (_spread_upward_unrolled if is_small else _spread_upward_in_loop)(source, ratio)


def _join_blocks(blocks: list[Array], band_count: int) -> Array:
    """Is a separate kernel: sums that were fused with the concatenation would each recompute their common terms."""
    return jnp.concatenate(prevent_fusion(blocks), axis=-2)[..., :band_count, :]


@jax.custom_vjp
@use_backend(ACCELERATOR)
def _spread_upward_unrolled(source: Array, ratio: Array) -> Array:
    """Uses running products alone: XLA would write any power of a broadcast `ratio` to memory."""
    band_count, length = source.shape[-2], _UNROLLED_BLOCK_LENGTH
    padding = -band_count % length
    padded = [_pad_bands(x, length - 1, padding) for x in (source, jnp.broadcast_to(ratio, source.shape))]
    terms_by_block: list[list[Array]] = [[] for _ in range(0, band_count, length)]
    for start in range(band_count + padding):
        term, factor = (lax.slice_in_dim(x, start, start + length, axis=-2) for x in padded)
        terms = list(accumulate(repeat(factor, band_count + padding - 1 - start), lax.mul, initial=term))
        for block_terms, term in zip(terms_by_block[::-1], terms[::-length], strict=False):
            block_terms.append(term)
    return _join_blocks([reduce(lax.add, terms) for terms in terms_by_block], band_count)


def _spread_upward_in_loop(source: Array, ratio: Array) -> Array:
    """Loops over the source's offset in its block. A contribution to the next block needs one more factor."""
    band_count = source.shape[-2]
    block_count = -(-band_count // _MAX_SUM_TERM_COUNT)
    block_length = -(-band_count // block_count)
    padded = (_pad_bands(x, 0, -band_count % block_length)[..., None, :, :] for x in (source, jnp.log(ratio)))
    shape = (*[1] * (source.ndim - 2), block_length, block_length, 1)
    output_offset, source_offset = (lax.broadcasted_iota(ratio.dtype, shape, len(shape) - axis) for axis in (3, 2))
    is_below = output_offset < source_offset  # The contributions to such an offset start in the next block.
    distance = jnp.where(is_below, output_offset - source_offset + block_length, output_offset - source_offset)
    terms_by_block: list[list[Array]] = [[] for _ in range(block_count)]
    blocks = zip(*(jnp.split(x, block_count, axis=-2) for x in padded), strict=True)
    for block_index, (source_block, log_ratio) in enumerate(blocks):
        term, factor = source_block * jnp.exp(distance * log_ratio), jnp.exp(block_length * log_ratio)
        terms_by_block[block_index].append(jnp.where(is_below, 0, term))
        term = jnp.where(is_below, term, term * factor)
        for terms in terms_by_block[block_index + 1 :]:
            terms.append(term)
            term *= factor
    sums = sum_in_one_loop([reduce(jnp.add, terms) for terms in terms_by_block], source.ndim - 1)
    return _join_blocks(sums, band_count)


@jax.custom_vjp
@use_backend(CPU)
def _spread_upward_on_cpu(source: Array, ratio: Array) -> Array:
    """Works in passes. Each adds the contributions from a few more bands below, and completes that many outputs.

    The last two axes are flattened, since XLA unrolls a short last axis and vectorises the preceding one with gathers.
    """
    shape, (band_count, n) = source.shape, source.shape[-2:]
    total, completed_outputs = jnp.zeros_like(source, shape=(*shape[:-2], band_count * n)), []
    source, ratio = (_pad_bands(x, _BANDS_PER_PASS - 1, 0).reshape(*x.shape[:-2], -1) for x in (source, ratio))
    for remaining_count in range(band_count * n, 0, -_BANDS_PER_PASS * n):
        total = total[..., -remaining_count:]
        for distance in range(_BANDS_PER_PASS):
            start = (_BANDS_PER_PASS - 1 - distance) * n
            stop = start + remaining_count
            total += source[..., start:stop] * ratio[..., start:stop] ** distance
        total = materialize_on_cpu(total)
        completed_outputs.append(total[..., : _BANDS_PER_PASS * n])
        stop = remaining_count - n
        source = materialize_on_cpu(source[..., :stop] * ratio[..., :stop] ** _BANDS_PER_PASS)
    return materialize_on_cpu(jnp.concatenate(completed_outputs, axis=-1)).reshape(shape)


def _spread_upward_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """The cotangents above each band are a polynomial in its ratio: Horner's rule gives it and its derivative.

    Differentiating the loops instead would store every band's intermediate array.
    """
    source, ratio = inputs
    band_count = source.shape[-2]
    coefficients = jnp.concatenate([cotangent, jnp.zeros_like(source)], axis=-2)

    def apply_horner_step(carry: tuple[Array, Array], distance: Array) -> tuple[tuple[Array, Array], None]:
        value, derivative = carry
        row_count = value.shape[-2]
        coefficient = lax.dynamic_slice_in_dim(coefficients, distance, row_count, -2)
        return (value * ratio[..., :row_count, :] + coefficient, derivative * ratio[..., :row_count, :] + value), None

    value = derivative = source[..., :0, :]
    for distances in np.array_split(np.arange(band_count, dtype=np.int32)[::-1], _GRADIENT_STAGE_COUNT):
        zeros = jnp.zeros_like(source[..., : len(distances), :])
        carry = jnp.concatenate([value, zeros], axis=-2), jnp.concatenate([derivative, zeros], axis=-2)
        (value, derivative), _ = lax.scan(apply_horner_step, carry, jnp.asarray(distances))
    broadcast_axes = tuple(axis for axis in range(ratio.ndim) if ratio.shape[axis] < source.shape[axis])
    return value, jnp.sum(source * derivative, broadcast_axes, keepdims=True)


_spread_upward_on_cpu.defvjp(lambda *inputs: (_spread_upward_on_cpu(*inputs), inputs), _spread_upward_backward)
_spread_upward_unrolled.defvjp(lambda *inputs: (_spread_upward_unrolled(*inputs), inputs), _spread_upward_backward)


@dispatch_by_backend(cpu=_spread_upward_on_cpu, accelerator=_spread_upward_on_accelerator)
def spread_upward(source: Array, ratio: Array) -> Array:
    """Computes out[k] = sum over j <= k of source[j] ratio[j] ** (k - j).

    Args:
        source: [..., bands, n].
        ratio: positive [..., bands, n], whose leading axes broadcast to those of `source`.

    Returns:
        [..., bands, n].
    """
    distance = _compute_band_distances(source.shape[-2])
    terms = source[..., None, :, :] * ratio[..., None, :, :] ** np.abs(distance)
    return jnp.where(distance >= 0, terms, 0).sum(axis=-2)
