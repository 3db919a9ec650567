"""Frame selection, and running averages over the selected frames (§5.2)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.constants import HOP_SAMPLES, SILENCE_AMPLITUDE
from jaxpeaq.ear.bands import Bands
from jaxpeaq.ops.framing import detect_loud_runs
from jaxpeaq.ops.mapping import evaluate_unless
from jaxpeaq.ops.numerics import compute_safe_sqrt, divide_or_zero, sum_frames
from jaxpeaq.state import StateStore

_DATA_THRESHOLD = 5 * SILENCE_AMPLITUDE
_PROBE_STRIDE_SAMPLES = 16  # Samples this far apart suffice to show that a typical frame contains data.


def detect_data_frames(samples: Array, step_size: int) -> Array:
    """Detects the frames in which five consecutive 16-bit magnitudes in a reference channel sum to over 200 (§5.2.4.4).

    Only the first and the last such frame are data boundaries, so all frames between them may be reported as data.

    Args:
        samples: one chunk, [signal, channels, (FFT frames + 1) * HOP_SAMPLES].
        step_size: the distance between the ear model's frames, in samples.

    Returns:
        Boolean [frames].
    """
    sample_count = samples.shape[-1] - HOP_SAMPLES
    overlapping = step_size == HOP_SAMPLES  # The FFT model's frames are two steps long.

    def search_all_frames(samples: Array) -> Array:
        frame_count = sample_count // step_size
        return detect_loud_runs(samples, 5, _DATA_THRESHOLD, frame_count, step_size, overlapping=overlapping)

    starts_with_data, ends_with_data = (
        jnp.abs(samples[0, :, start : start + step_size : _PROBE_STRIDE_SAMPLES]).max() > _DATA_THRESHOLD
        for start in (0, sample_count - step_size)
    )
    return evaluate_unless(starts_with_data & ends_with_data, search_all_frames, samples)


@dataclass
class TemporalPool:
    """Reductions over the frames between the data boundaries, up to the end of this chunk.

    The last boundary is unknown until the audio ends. So each total is stored twice: its running value, and its value
    at the latest frame with data, which is the one returned. Axis 0 of every input is frames, and is reduced; the other
    axes are preserved. Every `name` is a key of the filter state.
    """

    bands: Bands
    start_frame: Array  # the index of the chunk's frame 0 in the signal
    data_mask: Array  # [frames]: the frame contains data
    state_store: StateStore

    @cached_property
    def delayed_mask(self) -> Array:
        """[frames, 1]: the frames after the initial 0.5 s (§5.2.4.1)."""
        index = self.start_frame + np.arange(len(self.data_mask), dtype=np.int32)
        return (index >= self.bands.count_frames(0.5))[:, None]

    def mask_frames_since(self, name: str, events: Array, delay_frames: int) -> Array:
        """Selects the frames that follow the signal's earliest event.

        Args:
            name: identifies the events.
            events: boolean [frames].
            delay_frames: the minimum distance from that event, in frames.

        Returns:
            Boolean [frames, 1].
        """
        key, index = f"{self.bands.step_size} since {name}", np.arange(len(events), dtype=np.int32)
        elapsed_frames = self.state_store.get_state(key, self.start_frame)
        event_index = jnp.where(elapsed_frames > 0, -elapsed_frames, jnp.where(events, index, len(events)).min())
        self.state_store.set_state(key, len(events) - event_index)
        return (event_index + delay_frames <= index)[:, None]

    def has_event_occurred(self, name: str) -> Array:
        """Returns whether an earlier chunk had any of the events passed to `mask_frames_since` under `name`."""
        return self.state_store.get_state(f"{self.bands.step_size} since {name}", self.start_frame) > 0

    @cached_property
    def started_mask(self) -> Array:
        """[frames]: the frames from the initial data boundary on."""
        return self.mask_frames_since("data", self.data_mask, 0)[:, 0]

    @cached_property
    def _last_data_index(self) -> Array:
        """The index of this chunk's last frame with data, or -1."""
        return jnp.max(jnp.where(self.data_mask, np.arange(len(self.data_mask), dtype=np.int32), -1))

    @cached_property
    def _bounded_mask(self) -> Array:
        """[frames]: `started_mask`, up to the latest frame with data."""
        return self.started_mask & (np.arange(len(self.data_mask), dtype=np.int32) <= self._last_data_index)

    def _reduce_frames(self, name: str, values: Array, operation: Any) -> Array:
        shape = -1, *[1] * (values.ndim - 1)
        masked = [jnp.where(mask.reshape(shape), values, 0) for mask in (self.started_mask, self._bounded_mask)]
        chunk_totals = sum_frames(masked) if operation is jnp.add else [operation.reduce(x) for x in masked]
        running_key, store = f"{name} running", self.state_store
        running_total, bounded_total = (operation(store.get_state(running_key, x), x) for x in chunk_totals)
        store.set_state(running_key, running_total)
        reported_total = jnp.where(self._last_data_index >= 0, bounded_total, store.get_state(name, bounded_total))
        return store.report_reduction(name, values, operation, store.set_state(name, reported_total))

    def compute_sums(self, name: str, *values: ArrayLike) -> Array:
        """Sums several quantities.

        Args:
            name: the state key.
            *values: arrays that broadcast to [frames, ...].

        Returns:
            [len(values), ...].
        """
        return self._reduce_frames(name, jnp.stack(jnp.broadcast_arrays(*values), axis=1), jnp.add)

    def compute_maximum(self, name: str, values: Array) -> Array:
        """Returns the maximum, [...], of the non-negative `values`, [frames, ...], under the state key `name`."""
        return self._reduce_frames(name, values, jnp.maximum)

    def compute_mean(self, name: str, values: Array, weights: ArrayLike = 1.0) -> Array:
        """Computes the weighted mean (equations 89 and 90).

        Args:
            name: the state key.
            values: [frames, ...].
            weights: broadcasts with `values`.

        Returns:
            [...], which is 0 where no frame has weight.
        """
        return divide_or_zero(*self.compute_sums(name, values * weights, weights))

    def compute_rms(self, name: str, values: Array, weights: ArrayLike = 1.0) -> Array:
        """Computes the weighted root mean square (equations 91 and 92, without the latter's sqrt(Z)).

        Args:
            name: the state key.
            values: [frames, ...].
            weights: broadcasts with `values`, and is squared with them.

        Returns:
            [...].
        """
        return compute_safe_sqrt(self.compute_mean(name, values * values, weights * weights))

    def compute_windowed_mean(self, name: str, values: Array, selection_mask: Array) -> Array:
        """Computes a mean that emphasises sustained peaks (equation 93).

        Args:
            name: the state key.
            values: non-negative [frames, channels].
            selection_mask: boolean, broadcasting to `values`. A window of four frames counts if all are selected.

        Returns:
            [channels].
        """
        selection_mask = jnp.broadcast_to(selection_mask & self.started_mask[:, None], values.shape)
        inputs = jnp.stack([compute_safe_sqrt(values), selection_mask], axis=1)
        history = self.state_store.prepend_history(f"{name} window", inputs, 3)
        window = (history[3:] + history[2:-1] + history[1:-2] + history[:-3]) / 4
        return compute_safe_sqrt(self.compute_mean(name, window[:, 0] ** 4, window[:, 1] == 1))
