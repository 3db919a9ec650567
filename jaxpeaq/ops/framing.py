"""Extraction of frames and windows from signals, and reductions over frames and blocks."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import dispatch_by_backend
from jaxpeaq.ops.hints import materialize_array, materialize_on_cpu, materialize_output
from jaxpeaq.ops.layout import stack_pair
from jaxpeaq.ops.numerics import reduce_short_axis
from jaxpeaq.sample_format import convert_to_float

type WindowReader = Callable[[Any], Array]  # start sample -> [channels, window samples]


def extract_frames(samples: Array, frame_length: int, hop_length: int) -> Array:
    """Extracts every complete frame.

    Args:
        samples: [..., samples].
        frame_length: in samples.
        hop_length: the distance between the starts of consecutive frames, in samples.

    Returns:
        [frames, ..., frame_length].
    """
    start_samples = np.arange(0, samples.shape[-1] - frame_length + 1, hop_length, dtype=np.int32)
    return jax.vmap(lambda start: lax.dynamic_slice_in_dim(samples, start, frame_length, axis=-1))(start_samples)


def make_window_reader(signal: Array, window_length: int, max_start_sample: int) -> WindowReader:
    """Prepares to read windows that may extend past the end of a signal, without copying the entire signal.

    Args:
        signal: [channels, samples].
        window_length: in samples.
        max_start_sample: the largest start sample that will be read.

    Returns:
        A function from `start` to `signal[:, start : start + window_length]`, padded with zeros.
    """
    signal = jnp.pad(signal, ((0, 0), (0, max(window_length - signal.shape[-1], 0))))
    tail_start = signal.shape[-1] - window_length  # the start of the last window that needs no padding
    padded_tail = jnp.pad(signal[:, tail_start:], ((0, 0), (0, max(max_start_sample - tail_start, 0))))

    def read_window(start_sample: Array) -> Array:
        interior_window, tail_window = (
            lax.dynamic_slice_in_dim(x, offset, window_length, axis=1, allow_negative_indices=False)
            for x, offset in ((signal, start_sample), (padded_tail, start_sample - tail_start))
        )
        return jnp.where(start_sample <= tail_start, interior_window, tail_window)

    return read_window


def make_interleaved_window_reader(signal: Array, channel_count: int, window_length: int) -> WindowReader:
    """Prepares to read windows of interleaved samples.

    Args:
        signal: [samples * channel_count], integer or float. Every window that is read must lie inside it.
        channel_count: 1 or 2.
        window_length: in samples of each channel.

    Returns:
        A function from a start sample to float [channel_count, window_length].
    """

    def read_window(start_sample: Array) -> Array:
        # A CPU vectorises strided slices of a flat array, but not the transpose of [samples, 2].
        window = lax.dynamic_slice_in_dim(signal, start_sample * channel_count, window_length * channel_count)
        window = materialize_on_cpu(window)
        channels = [
            convert_to_float(lax.slice_in_dim(window, index, None, channel_count)) for index in range(channel_count)
        ]
        return stack_pair(*channels) if channel_count == 2 else channels[0][None]

    return read_window


def _compute_block_energies_on_cpu(samples: Array, block_length: int) -> Array:
    """Adds eight slices of each block elementwise, so that few squares are written to memory."""
    slices = samples.reshape(*samples.shape[:-1], -1, 8, block_length // 8)
    squares = reduce(jnp.add, (slices[..., index, :] ** 2 for index in range(8)))
    return jnp.moveaxis(materialize_on_cpu(squares).sum(axis=-1), -1, 0)


@dispatch_by_backend(cpu=_compute_block_energies_on_cpu)
def compute_block_energies(samples: Array, block_length: int) -> Array:
    """Computes the sum of squares in each block.

    Args:
        samples: [..., blocks * block_length].
        block_length: in samples; a multiple of 8.

    Returns:
        [blocks, ...].
    """
    return jnp.moveaxis(jnp.sum(samples.reshape(*samples.shape[:-1], -1, block_length) ** 2, axis=-1), -1, 0)


def _sum_below_thresholds_in_slices(x: Array, thresholds: np.ndarray) -> Array:
    """Adds slices of `x` elementwise, so that few masked values are written to memory."""
    slices = (values[..., None] for values in jnp.split(x, np.gcd(x.shape[-1], 15), axis=-1))
    partial_sums = reduce(jnp.add, (jnp.where(values < thresholds, values, 0) for values in slices))
    return materialize_on_cpu(partial_sums).sum(axis=-2)


@dispatch_by_backend(cpu=_sum_below_thresholds_in_slices, accelerator=_sum_below_thresholds_in_slices)
def sum_below_thresholds(x: Array, thresholds: np.ndarray) -> Array:
    """Sums the values that are below each threshold.

    Args:
        x: [..., values].
        thresholds: [thresholds].

    Returns:
        [..., thresholds].
    """
    return jnp.where(x[..., None] < thresholds, x[..., None], 0).sum(axis=-2)


def _shift_magnitudes(samples: Array, run_length: int, run_count: int) -> list[Array]:
    """Returns the terms of the runs' sums: `run_length` arrays of [..., run_count]."""
    magnitudes = jnp.pad(jnp.abs(samples), [(0, 0)] * (samples.ndim - 1) + [(0, run_length - 1)])
    return [magnitudes[..., offset : offset + run_count] for offset in range(run_length)]


def _detect_loud_runs_on_cpu(
    samples: Array, run_length: int, threshold: float, frame_count: int, step_size: int, *, overlapping: bool
) -> Array:
    sums = reduce(jnp.add, _shift_magnitudes(samples[0], run_length, (frame_count + overlapping) * step_size))
    sums = materialize_on_cpu(jnp.maximum(sums[0], sums[-1])).reshape(-1, step_size)
    if not overlapping:
        return sums.max(axis=1) > threshold
    return jnp.maximum(sums[:-1].max(axis=1), sums[1:, : step_size - run_length + 1].max(axis=1)) > threshold


def _detect_loud_runs_on_accelerator(
    samples: Array, run_length: int, threshold: float, frame_count: int, step_size: int, *, overlapping: bool
) -> Array:
    """Uses one reduction, which writes no sums to memory. Over all signals, it fuses with `compute_block_energies`."""
    signals = samples if overlapping else samples[:1]
    terms = _shift_magnitudes(signals, run_length, (frame_count + overlapping) * step_size)
    sums = reduce(jnp.add, (x.reshape(*x.shape[:2], -1, step_size) for x in terms))
    offsets = jnp.where(sums > threshold, lax.broadcasted_iota(np.float32, sums.shape, 3), step_size)
    min_offsets = reduce_short_axis(jnp.minimum, materialize_array(offsets.min(axis=3))[0], 0)
    if not overlapping:
        return min_offsets < step_size
    return (min_offsets[:-1] < step_size) | (min_offsets[1:] < step_size - run_length + 1)


@dispatch_by_backend(cpu=_detect_loud_runs_on_cpu, accelerator=_detect_loud_runs_on_accelerator)
def detect_loud_runs(
    samples: Array, run_length: int, threshold: float, frame_count: int, step_size: int, *, overlapping: bool
) -> Array:
    """Detects the frames in which consecutive magnitudes in a channel of signal 0 sum to more than a threshold.

    Args:
        samples: [signal, channels, samples], with one or two channels.
        run_length: the number of consecutive samples.
        threshold: for the sum of their magnitudes.
        frame_count: the number of frames.
        step_size: the distance between the starts of consecutive frames, in samples.
        overlapping: if False, a frame is one step long and has the runs that start in it. If True, it is two steps
            long and has the runs that lie inside it.

    Returns:
        Boolean [frame_count].
    """
    sums = reduce(jnp.add, _shift_magnitudes(samples[0], run_length, (frame_count + overlapping) * step_size))
    runs_per_frame = 2 * step_size - run_length + 1 if overlapping else step_size
    return extract_frames(sums > threshold, runs_per_frame, step_size).any(axis=(1, 2))


@materialize_output
def decimate_blocks(samples: Array, block_length: int, stride: int, output_count: int) -> Array:
    """Selects every `stride`-th sample from the start of each block, with no filter.

    Args:
        samples: [..., blocks * block_length].
        block_length: in samples.
        stride: in samples.
        output_count: the number of samples selected from each block.

    Returns:
        [..., blocks, output_count].
    """
    blocks = samples.reshape(*samples.shape[:-1], -1, block_length)
    return lax.slice_in_dim(blocks, 0, stride * output_count, stride, axis=-1)
