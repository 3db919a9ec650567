"""Temporal averaging and frame selection (§5.2). A mask has one boolean for each frame."""

import math

import numpy as np

from tests.numpy_peaq import fft_ear
from tests.numpy_peaq.ear_common import SAMPLE_RATE
from tests.numpy_peaq.patterns import compute_total_loudness


def Avg(X, W=None):
    """Linear average, eq. 89 and 90.

    Args:
        X: Values, [n].
        W: Optional weights, [n].

    Returns:
        A scalar.
    """
    return np.average(X, weights=W)


def Rms(X, W=None, Z=None):
    """Squared average, eq. 91 and 92.

    Args:
        X: Values, [n].
        W: Optional weights, [n].
        Z: The number of bands, required with `W`.

    Returns:
        A scalar.
    """
    return np.sqrt(np.mean(X**2)) if W is None else np.sqrt(Z) * np.sqrt(np.sum(W**2 * X**2) / np.sum(W**2))


def Win(X, L=4):
    """Windowed average, eq. 93.

    Args:
        X: Values, [n].
        L: The window length, in frames.

    Returns:
        A scalar.
    """
    return np.sqrt(np.mean([np.mean(np.sqrt(X[n - L + 1 : n + 1])) ** 4 for n in range(L - 1, len(X))]))


def compute_delayed_averaging_mask(ear):
    """Excludes the first 0.5 s of the file (§5.2.4.1).

    Args:
        ear: Any channel's `EarOutput`.

    Returns:
        A mask, [n].
    """
    return np.arange(len(ear.E)) >= math.ceil(0.5 * SAMPLE_RATE / ear.step_size)


def compute_loudness_threshold_mask(refs, tests):
    """Excludes the frames until 50 ms after both signals exceed 0.1 sone (§5.2.4.2).

    Args:
        refs: The reference's `EarOutput` for each channel.
        tests: The same for the test signal.

    Returns:
        A mask, [n].
    """
    loud_masks = [
        (compute_total_loudness(ref) > 0.1) & (compute_total_loudness(test) > 0.1)
        for ref, test in zip(refs, tests, strict=True)
    ]
    start_frame = np.flatnonzero(np.any(loud_masks, axis=0))[0]
    return np.arange(len(refs[0].E)) >= start_frame + math.ceil(0.05 * SAMPLE_RATE / refs[0].step_size)


def compute_energy_threshold_mask(reference, test):
    """Excludes the FFT frames whose second half has low energy in every channel (§5.2.4.3).

    Args:
        reference: [channels, samples], in 16-bit steps.
        test: The same shape and unit.

    Returns:
        A mask, [n].
    """
    return np.any([(fft_ear.split_frames(t)[:, 1024:] ** 2).sum(axis=1) >= 8000 for t in (*reference, *test)], axis=0)


def compute_data_boundary_mask(reference, ear, frame_size):
    """Excludes the frames outside the reference's data boundaries (§5.2.4.4).

    Args:
        reference: [channels, samples], in 16-bit steps.
        ear: Any channel's `EarOutput`.
        frame_size: In samples.

    Returns:
        A mask, [n].
    """
    sums = np.array([np.convolve(np.abs(t), np.ones(5))[4:] for t in reference])  # Five samples from each index.
    active_indices = np.flatnonzero((sums > 200).any(axis=0))
    frame_starts = np.arange(len(ear.E)) * ear.step_size
    return (frame_starts + frame_size > active_indices[0]) & (frame_starts <= active_indices[-1])
