"""Definitions common to both ear models."""

from dataclasses import dataclass

import numpy as np

SAMPLE_RATE = 48_000
FULL_SCALE = 32_768  # The standard's thresholds are in 16-bit steps.


@dataclass
class EarOutput:
    """The output of either ear model for one channel of one signal."""

    fc: np.ndarray  # centre frequencies, Hz
    step_size: int  # samples from one frame to the next
    E2: np.ndarray  # unsmeared excitation patterns
    E: np.ndarray  # excitation patterns
    M: int  # the number of bands that pattern adaptation averages over, §3.1.2
    const: float  # the scale of loudness, §3.3


def convert_to_bark(f):
    """Returns the pitch in Bark of the frequencies `f`, in Hz (eq. 10 and 30)."""
    return 7 * np.arcsinh(f / 650)


def compute_ear_weighting(f):
    """Returns W of eq. 7 and 32, the outer and middle ear's amplitude gain at the frequencies `f`, in Hz."""
    khz = f / 1000
    with np.errstate(divide="ignore"):  # 0 Hz has no weight.
        W = -0.6 * 3.64 * khz**-0.8 + 6.5 * np.exp(-0.6 * (khz - 3.3) ** 2) - 1e-3 * khz**3.6
    return 10 ** (W / 20)


def compute_internal_noise(fc):
    """Returns PThres of eq. 13 and EThres of eq. 36, as energies at the frequencies `fc`, in Hz."""
    return 10 ** (0.4 * 0.364 * (fc / 1000) ** -0.8)


def compute_decay_coefficient(fc, step_size, tau_100, tau_min):
    """Computes the coefficient a of eq. 24, 40 and 44, for the time constants of eq. 21, 38, 41 and 56.

    Args:
        fc: Centre frequencies in Hz, [k].
        step_size: The hop, in samples.
        tau_100: The time constant at 100 Hz, in seconds.
        tau_min: Its lower limit, in seconds.

    Returns:
        [k].
    """
    tau = tau_min + 100 / fc * (tau_100 - tau_min)
    return np.exp(-step_size / (SAMPLE_RATE * tau))


def apply_low_pass(x, a):
    """Computes y[n] = a y[n - 1] + (1 - a) x[n], starting from 0 (§3).

    Args:
        x: [n, ...].
        a: The coefficient, broadcast against one frame.

    Returns:
        y, of the shape of `x`.
    """
    y, previous = np.empty_like(x), 0
    for n in range(len(x)):
        y[n] = previous = a * previous + (1 - a) * x[n]
    return y
