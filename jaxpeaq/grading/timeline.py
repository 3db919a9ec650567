"""Time-resolved outputs: the most distorted frame, and the results of each window of about one second."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import HOP_SAMPLES, SILENCE_AMPLITUDE
from jaxpeaq.ear.bands import FILTER_BANK_BANDS
from jaxpeaq.ops.numerics import reduce_short_axis
from jaxpeaq.state import WindowedStateStore

WINDOW_FRAMES = 48  # 1.024 s. It must divide the frame count of a chunk.


def find_worst_frame(analysis: Analysis) -> Array:
    """Finds the frame with the largest loudness change so far. As in the guards, loud frames have more weight.

    Args:
        analysis: the chunk's analysis.

    Returns:
        The frame's index in the clip, as a float scalar.
    """
    fraction, loudness, added_loudness = analysis.pair.loudness_change
    severity = reduce_short_axis(jnp.maximum, fraction * fraction * (loudness + added_loudness), 1)
    severity = jnp.where(analysis.pair.valid_frame_mask, severity, 0)
    # Each is (severity, frame index).
    current = jnp.stack([severity.max(), (analysis.chunk.start_frame + jnp.argmax(severity)).astype(severity.dtype)])
    previous = analysis.state_store.get_state("worst frame", current)
    return analysis.state_store.set_state("worst frame", jnp.where(current[0] > previous[0], current, previous))[1]


def evaluate_windows(analysis: Analysis, compute_results: Callable[[Analysis], dict[str, Array]]) -> dict[str, Array]:
    """Evaluates results with averages over each window alone. The ear model's filter states carry across windows.

    Args:
        analysis: the chunk's analysis.
        compute_results: returns scalars by name. Its MOVs and guards must already have been evaluated on `analysis`.

    Returns:
        Each result as [windows]. It is NaN for a window in which both signals are silent.
    """
    valid_frame_mask = analysis.pair.valid_frame_mask
    frame_count = len(valid_frame_mask)
    window_count = max(frame_count // WINDOW_FRAMES, 1)

    def reduce_windows(values: Array, operation: np.ufunc) -> Array:
        is_valid = valid_frame_mask[np.arange(len(values)) * frame_count // len(values)]
        values = jnp.where(is_valid.reshape(-1, *[1] * (values.ndim - 1)), values, 0)
        return operation.reduce(values.reshape(window_count, -1, *values.shape[1:]), axis=1)

    def evaluate_window(window_results: dict[str, Array]) -> dict[str, Array]:
        return compute_results(replace(analysis, state_store=WindowedStateStore(analysis.state_store, window_results)))

    # Only reductions over the frames of one of the two ear models are windowed.
    frame_counts = frame_count, frame_count * HOP_SAMPLES // FILTER_BANK_BANDS.step_size
    window_results = {
        name: reduce_windows(*reduction)
        for name, reduction in analysis.state_store.reductions.items()
        if len(reduction.values) in frame_counts
    }
    max_energies = analysis.signals.hop_energies[:-1].reshape(window_count, -1).max(axis=1)
    has_sound = max_energies > HOP_SAMPLES * (SILENCE_AMPLITUDE / 2) ** 2
    results = jax.vmap(evaluate_window)(window_results)
    return {name: jnp.where(has_sound, values, jnp.nan) for name, values in results.items()}
