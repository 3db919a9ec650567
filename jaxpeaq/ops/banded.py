"""Multiplication by banded matrices, which are zero away from their diagonal."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import CPU, dispatch_by_backend, use_backend
from jaxpeaq.ops.hints import materialize_array, materialize_on_cpu
from jaxpeaq.ops.numerics import contract_tensors, multiply_matrices

type BandSumGetter = Callable[[int, int], Array]  # (weighting index, component index) -> [bands, n]
type _Spans = tuple[tuple[int, int], ...]  # (start, stop) of each block's non-zero rows
_MAX_SMALL_WEIGHTING_COUNT = 2


def _multiply_banded_matrix_on_cpu(
    x: Array, matrix: np.ndarray, splits: Sequence[int], transform: Callable[[Array], Array] = lambda x: x
) -> Array:
    blocks, spans = _split_into_blocks(matrix, splits)
    operands = zip(_slice_spans(x, spans, x.shape[-1]), blocks, spans, strict=True)
    products = [multiply_matrices(transform(rows), block[start:stop]) for rows, block, (start, stop) in operands]
    return jnp.concatenate(products, axis=-1)


def _multiply_banded_matrix_on_accelerator(
    x: Array, matrix: np.ndarray, splits: Sequence[int], transform: Callable[[Array], Array] = lambda x: x
) -> Array:
    products = [
        _multiply_by_diagonals(transform(x[..., start:stop]), block[start:stop])
        for block, (start, stop) in zip(*_split_into_blocks(matrix, splits), strict=True)
    ]
    return jnp.concatenate(products, axis=-1)


@dispatch_by_backend(cpu=_multiply_banded_matrix_on_cpu, accelerator=_multiply_banded_matrix_on_accelerator)
def multiply_banded_matrix(
    x: Array, matrix: np.ndarray, splits: Sequence[int], transform: Callable[[Array], Array] = lambda x: x
) -> Array:
    """Multiplies by a banded matrix, in blocks of columns that skip its zeros.

    Args:
        x: [frames, signal, channels, bins], or with fewer leading axes.
        matrix: [bins, bands].
        splits: the column indices at which `matrix` is divided into blocks.
        transform: a function that treats each bin independently. It is applied to one block's bins at a time, which
            avoids copying them out of its result.

    Returns:
        `transform(x) @ matrix`, [..., bands].
    """
    return multiply_matrices(transform(x), matrix)


def _multiply_by_diagonals(x: Array, matrix: np.ndarray) -> Array:
    """Gathers only the rows that each column needs. That can be fused, whereas a library call needs a copy of `x`."""
    if x.ndim == 4:  # Each signal's product has the shape of the product of their difference, and is fused with it.
        return jnp.stack([_multiply_by_diagonals(signal, matrix) for signal in jnp.unstack(x, axis=1)], axis=1)
    multiply = jax.custom_vjp(lambda x: _sum_gathered_rows(x, matrix))  # The automatic gradient is a scatter.
    multiply.defvjp(lambda x: (multiply(x), None), lambda _, cotangent: (_sum_gathered_rows(cotangent, matrix.T),))
    return materialize_array(multiply(x))


def _sum_gathered_rows(x: Array, matrix: np.ndarray) -> Array:
    nonzero_mask = matrix != 0
    start_rows, stop_rows = nonzero_mask.argmax(axis=0), len(matrix) - nonzero_mask[::-1].argmax(axis=0)
    bandwidth = (stop_rows - start_rows)[nonzero_mask.any(axis=0)].max()
    row_indices = np.minimum(start_rows, len(matrix) - bandwidth)[:, None] + np.arange(bandwidth)
    weights = np.take_along_axis(matrix.T, row_indices, axis=1).reshape(*[1] * (x.ndim - 1), -1)
    terms = jnp.take(x, row_indices.astype(np.int32).ravel(), axis=-1, mode="clip") * weights
    # With a reshape and a sum, XLA would transpose the terms, and adjacent threads would read different frames.
    window = (*[1] * (x.ndim - 1), int(bandwidth))
    return lax.reduce_window(terms, 0.0, lax.add, window, window, "VALID")


def _compute_banded_sums_on_cpu(x: Array, weights: np.ndarray, splits: Sequence[int]) -> BandSumGetter:
    """Keeps the bins on the leading axis."""
    columns = x.reshape(len(x), -1)
    # The cost of a small matrix multiplication is nearly all overhead.
    splits = splits if weights.shape[2] > _MAX_SMALL_WEIGHTING_COUNT else splits[3::4]
    products = [
        contract_tensors("kl,ln->kn", block[start:stop].reshape(stop - start, -1).T, columns[start:stop])
        for block, (start, stop) in zip(*_split_into_blocks(weights, splits), strict=True)
    ]
    sums = materialize_on_cpu(jnp.concatenate(products)).reshape(*weights.shape[1:], *x.shape[1:])
    return lambda weighting, component: sums[:, weighting][:, component]


def _compute_banded_sums_on_accelerator(x: Array, weights: np.ndarray, splits: Sequence[int]) -> BandSumGetter:
    """Keeps the bins on the last axis, as in the spectra that `x` comes from, so that nothing is transposed."""
    (bin_count, component_count, n), weighting_count = x.shape, weights.shape[2]
    # For few weightings, multiplying the zeros costs less than copying each block's bins.
    is_small = weighting_count <= _MAX_SMALL_WEIGHTING_COUNT
    blocks, spans = ([weights], ((0, bin_count),)) if is_small else _split_into_blocks(weights, splits)
    rows = materialize_array(x.T.reshape(n * component_count, bin_count))
    products = [
        contract_tensors("nl,lkb->nkb", rows[:, start:stop], block[start:stop].swapaxes(1, 2))
        for block, (start, stop) in zip(blocks, spans, strict=True)
    ]
    # Slices of a matrix are fused with their consumers. Slices of an array with more axes are each copied.
    matrix = materialize_array(jnp.concatenate(products, axis=-1).reshape(n, -1))
    sums = jnp.split(matrix, component_count * weighting_count, axis=1)
    return lambda weighting, component: sums[component * weighting_count + weighting].T


@dispatch_by_backend(cpu=_compute_banded_sums_on_cpu, accelerator=_compute_banded_sums_on_accelerator)
def compute_banded_sums(x: Array, weights: np.ndarray, splits: Sequence[int]) -> BandSumGetter:
    """Sums each component of `x` over the bins of each band, under each of several weightings.

    Args:
        x: [bins, components, n].
        weights: [bins, bands, weightings], banded in its bin and band axes.
        splits: the band indices at which `weights` is divided into blocks.

    Returns:
        A function from the indices of a weighting and a component to their sums, [bands, n].
    """
    return lambda weighting, component: multiply_matrices(weights[..., weighting].T, x[:, component])


def _split_into_blocks(matrix: np.ndarray, splits: Sequence[int]) -> tuple[list[np.ndarray], _Spans]:
    """Returns blocks of columns, and the span of rows outside which each block is zero."""
    blocks = np.split(matrix, splits, axis=1)
    return blocks, tuple((int(rows[0]), int(rows[-1]) + 1) for rows in (np.nonzero(block)[0] for block in blocks))


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _slice_spans(x: Array, spans: _Spans, bin_count: int) -> list[Array]:
    return [x[..., start:stop] for start, stop in spans]


@use_backend(CPU)
def _slice_spans_backward(spans: _Spans, bin_count: int, _: None, cotangents: list[Array]) -> tuple[Array]:
    """Concatenates the cotangents. The automatic gradient is a sum of padded slices, which a CPU does not vectorise."""
    intervals = []
    for low, high in pairwise(sorted({0, bin_count, *chain(*spans)})):
        overlaps = (
            cotangent[..., low - start : high - start]
            for cotangent, (start, stop) in zip(cotangents, spans, strict=True)
            if start <= low < stop
        )
        intervals.append(sum(overlaps, jnp.zeros_like(cotangents[0], shape=(*cotangents[0].shape[:-1], high - low))))
    return (materialize_on_cpu(jnp.concatenate(intervals, axis=-1)),)


_slice_spans.defvjp(lambda x, spans, bin_count: (_slice_spans(x, spans, bin_count), None), _slice_spans_backward)
