"""The filter bank-based ear model (§2.2)."""

import numpy as np
from scipy.signal import lfilter, upfirdn

from tests.numpy_peaq.ear_common import (
    FULL_SCALE,
    SAMPLE_RATE,
    EarOutput,
    apply_low_pass,
    compute_decay_coefficient,
    compute_ear_weighting,
    compute_internal_noise,
    convert_to_bark,
)

STEP_SIZE = 192

# Table 8
# fmt: off
FC = np.array([
    50.00, 116.19, 183.57, 252.82, 324.64, 399.79, 479.01, 563.11, 652.97, 749.48,
    853.65, 966.52, 1089.25, 1223.10, 1369.43, 1529.73, 1705.64, 1898.95, 2111.64, 2345.88,
    2604.05, 2888.79, 3203.01, 3549.90, 3933.02, 4356.27, 4823.97, 5340.88, 5912.30, 6544.03,
    7242.54, 8014.95, 8869.13, 9813.82, 10858.63, 12014.24, 13292.44, 14706.26, 16270.13, 18000.02,
])
N = [
    1456, 1438, 1406, 1362, 1308, 1244, 1176, 1104, 1030, 956, 884, 814, 748, 686, 626, 570, 520, 472, 430, 390,
    354, 320, 290, 262, 238, 214, 194, 176, 158, 144, 130, 118, 106, 96, 86, 78, 70, 64, 58, 52,
]
# fmt: on

# Three interpretations in which GstPEAQ differs.
SLOPE_DECAY = np.exp(-32 / (SAMPLE_RATE * 0.1))  # 100 ms, as in the text. §2.2.7.1 applies it to the new value.
FRAME_END = 0  # Frame n ends at output 6n, as eq. 35 has it.
TAU_100 = 0.050  # Eq. 38 has 0.020.


def reject_dc(x):
    """Eq. 28."""
    for b1, b2 in (1.99517, -0.995174), (1.99799, -0.997998):
        x = lfilter([1, -2, 1], [1, -b1, -b2], x)
    return x


def apply_filter_bank(x):
    """out_re + j out_im of §2.2.5, at every 32nd sample."""
    out = np.empty((len(x) // 32, 40), complex)
    for k in range(40):
        n = np.arange(N[k])
        envelope = 4 / N[k] * np.sin(np.pi * n / N[k]) ** 2
        phase = 2 * np.pi * FC[k] * (n - N[k] / 2) / SAMPLE_RATE
        h_re, h_im = envelope * np.cos(phase), envelope * np.sin(phase)  # eq. 29
        delayed = np.pad(x, (1 + (N[0] - N[k]) // 2, 0))  # eq. 31
        out[:, k] = (upfirdn(h_re, delayed, down=32) + 1j * upfirdn(h_im, delayed, down=32))[: len(out)]
    return out


def spread_bands(out):
    """A_re + j A_im of §2.2.7.1."""
    dist = 0.1 ** ((convert_to_bark(FC[39]) - convert_to_bark(FC[0])) / (39 * 20))
    with np.errstate(divide="ignore"):  # Silence has an infinite slope.
        L = 10 * np.log10(np.abs(out) ** 2)
    s = np.maximum(4, 24 + 230 / FC - 0.2 * L)  # eq. 33
    cu, cl = apply_low_pass(dist**s, SLOPE_DECAY), dist**31
    A = out.copy()
    for k in range(40):
        d = out[:, k]
        for j in range(k + 1, 40):
            d = d * cu[:, k]
            A[:, j] += d
    for k in reversed(range(39)):
        A[:, k] += cl * A[:, k + 1]
    return A


def apply_backward_masking(E0):
    """E1 of eq. 35."""
    i = np.arange(12)
    return 0.9761 / 6 * lfilter(np.cos(np.pi * (i - 5) / 12) ** 2, 1, E0, axis=0)[FRAME_END::6]


def run_ear_model(x, Lmax):
    """Computes the excitation patterns of one channel.

    Args:
        x: [samples], in 16-bit steps.
        Lmax: The level of a full-scale sine, in dB SPL.

    Returns:
        An `EarOutput` with 40 bands.
    """
    x = reject_dc(x * 10 ** (Lmax / 20) / FULL_SCALE)  # eq. 27, whose full scale is one step less
    A = spread_bands(apply_filter_bank(x) * compute_ear_weighting(FC))  # §2.2.6
    E0 = A.real**2 + A.imag**2  # eq. 34
    E2 = apply_backward_masking(E0) + compute_internal_noise(FC)  # eq. 37
    E = apply_low_pass(E2, compute_decay_coefficient(FC, STEP_SIZE, TAU_100, tau_min=0.004))  # eq. 38 to 40
    return EarOutput(FC, STEP_SIZE, E2, E, M=3, const=1.26539)
