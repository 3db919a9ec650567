"""Statistics of the delay jumps that alignment removes from a test, which the MOVs must still count as distortion."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpeaq.constants import HOP_SAMPLES, SAMPLE_RATE

_DELAY_NOISE_SAMPLES = 0.5  # A smaller delay change is within the noise of the estimator.
_MAX_JUMP_SAMPLES = 96  # Clipping stops a few false correlation peaks from outweighing real jitter.


class Warps(NamedTuple):
    """Scalar statistics over the entire pair. A jump is audible unless it is in a pause."""

    jitter_ms: Any  # as JDM defines it
    jumps_per_second: Any
    warped_fraction: Any  # duration of dropped or inserted audio, relative to the reference's duration
    audible_jumps_per_second: Any
    audible_warped_fraction: Any


NO_WARPS = Warps(0.0, 0.0, 0.0, 0.0, 0.0)  # for arrays that the caller has aligned


def convert_to_jitter_ms(delay_changes: Any) -> Any:
    """Converts delay changes to their contributions to JDM.

    Args:
        delay_changes: a NumPy or JAX array, in samples.

    Returns:
        Their magnitudes in milliseconds, reduced by the estimator's noise and clipped.
    """
    return (abs(delay_changes) - _DELAY_NOISE_SAMPLES).clip(0, _MAX_JUMP_SAMPLES) * 1000 / SAMPLE_RATE


def summarize_warps(jump_sizes: Sequence[float], is_in_pause: Sequence[bool], sample_count: int) -> Warps:
    """Computes the statistics of a pair's delay jumps.

    Args:
        jump_sizes: the signed size of each jump, in samples at 48 kHz.
        is_in_pause: whether each jump is in a pause.
        sample_count: the length of the reference.

    Returns:
        The statistics, as NumPy scalars.
    """
    durations, is_audible = np.abs(jump_sizes) / SAMPLE_RATE, ~np.array(is_in_pause, bool)
    jitter_ms = convert_to_jitter_ms(np.array(jump_sizes)).sum() * HOP_SAMPLES / sample_count
    sums = np.array([len(jump_sizes), durations.sum(), is_audible.sum(), durations[is_audible].sum()])
    return Warps(jitter_ms, *sums / (sample_count / SAMPLE_RATE))
