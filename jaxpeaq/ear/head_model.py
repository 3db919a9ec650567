"""The head-related impulse responses of a rigid sphere (Brown and Duda, 1998)."""

import numpy as np

from jaxpeaq.constants import SAMPLE_RATE

_RADIUS_SECONDS = 0.0875 / 343  # the radius divided by the speed of sound
_TAP_COUNT = 256


def compute_sphere_responses(azimuth: float) -> np.ndarray:
    """Computes each ear's response: a delay and a first-order head-shadow filter.

    Args:
        azimuth: the source's direction in degrees, positive to the left.

    Returns:
        [taps, ears], at 48 kHz.
    """
    incidence = np.arccos(np.sin(np.radians(azimuth)) * np.array([1, -1]))
    shadow = 1.05 + 0.95 * np.cos(incidence * 180 / 150)
    path_length = np.where(incidence < np.pi / 2, -np.cos(incidence), incidence - np.pi / 2)
    phase = 2j * np.pi * np.fft.rfftfreq(_TAP_COUNT, 1 / SAMPLE_RATE)[:, None] * _RADIUS_SECONDS
    return np.fft.irfft((2 + shadow * phase) / (2 + phase) * np.exp(-phase * (path_length + 5)), axis=0)
