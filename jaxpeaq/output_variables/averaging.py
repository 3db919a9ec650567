"""Averages over bands and time that several MOVs use. A cell is one band of one frame."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.analysis import Analysis
from jaxpeaq.distortions.modulation import compute_temporal_weight
from jaxpeaq.ops.numerics import divide_or_zero


def average_bands(values: Array, cell_mask: Array | None = None) -> Array:
    """Averages each frame over bands.

    Args:
        values: [frames, channels, bands].
        cell_mask: boolean [frames, bands], the cells to include. By default, all.

    Returns:
        [frames, channels], which is 0 for a frame with no included cell.
    """
    if cell_mask is None:
        return values.mean(axis=-1)
    weights = cell_mask[:, None].astype(values.dtype)
    return divide_or_zero((values * weights).sum(axis=-1), weights.sum(axis=-1))


def average_cells(analysis: Analysis, name: str, values: Array, weights: Array, cell_mask: ArrayLike = 1.0) -> Array:
    """Computes a weighted mean over bands and over all frames so far.

    Args:
        analysis: the chunk's analysis.
        name: the state's key.
        values: [frames, ..., bands].
        weights: broadcast against `values`.
        cell_mask: the cells to include, broadcast against `values`. By default, all.

    Returns:
        [...], which is 0 if no cell has weight.
    """
    weighted_sums, weight_sums = jnp.sum(values * weights * cell_mask, -1), jnp.sum(weights * cell_mask, -1)
    return divide_or_zero(*analysis.fft_pool.compute_sums(name, weighted_sums, weight_sums))


def average_modulation_difference(
    analysis: Analysis, name: str, difference: Array, cell_mask: Array | None = None
) -> Array:
    """Averages a modulation difference over bands and over all frames so far (§4.2.1).

    Each frame is weighted by the reference's level above the threshold of hearing (equations 64 and 65).

    Args:
        analysis: the chunk's analysis.
        name: the state's key.
        difference: [frames, channels, bands], in percent.
        cell_mask: as in `average_bands`.

    Returns:
        [channels], in percent.
    """
    weight = compute_temporal_weight(analysis.pair.fft_patterns, level_weight=100)
    weight = weight if cell_mask is None else weight * cell_mask[:, None]
    pool = analysis.fft_pool
    return pool.compute_mean(name, average_bands(difference, cell_mask), weight.sum(axis=-1) * pool.delayed_mask)
