"""The FFT-based ear model (§2.1). `res` is the width of a band: 0.25 Bark in Basic and 0.5 in Advanced."""

import numpy as np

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

N, STEP_SIZE = 2048, 1024
FRES = SAMPLE_RATE / N
BIN_INDICES = np.arange(1024)


def split_frames(t):
    """Splits a signal into overlapping frames (eq. 1). The last frame is at least half full.

    Args:
        t: [samples].

    Returns:
        [n, 2048].
    """
    padded = np.pad(t, (0, N))
    return np.array([padded[STEP_SIZE * n : STEP_SIZE * n + N] for n in range(len(t) // STEP_SIZE)])


def _compute_fft_magnitudes(t):
    hw = 0.5 * np.sqrt(8 / 3) * (1 - np.cos(2 * np.pi * np.arange(N) / (N - 1)))  # eq. 2
    return np.abs(np.fft.fft(hw * split_frames(t))[:, BIN_INDICES]) / N  # eq. 3 and 4


def compute_spectrum(t, Lp):
    """Computes the magnitude of F in eq. 6.

    Args:
        t: [samples], in 16-bit steps.
        Lp: The level of a full-scale sine, in dB SPL.

    Returns:
        [n, 1024].
    """
    sine = FULL_SCALE * np.sin(2 * np.pi * 1019.5 * np.arange(11 * STEP_SIZE) / SAMPLE_RATE)
    Norm = _compute_fft_magnitudes(sine)[:10].max()
    return 10 ** (Lp / 20) / Norm * _compute_fft_magnitudes(t)  # eq. 5


def apply_ear_weighting(F):
    """Fe of eq. 9."""
    return F * compute_ear_weighting(BIN_INDICES * FRES)


def compute_bands(res):
    """fl, fc and fu of Tables 6 and 7, from the rule in §2.1.5."""
    zl = np.arange(convert_to_bark(80), convert_to_bark(18_000), res)
    zu = np.minimum(zl + res, convert_to_bark(18_000))
    return [650 * np.sinh(z / 7) for z in (zl, (zl + zu) / 2, zu)]


def group_into_bands(Fsp, res):
    """Pe of §2.1.5.1. Its four cases all add the fraction of each FFT bin that overlaps the band."""
    fl, _, fu = compute_bands(res)
    Pe = np.empty((len(Fsp), len(fl)))
    for i in range(len(fl)):
        overlap_hz = np.minimum(fu[i], (BIN_INDICES + 0.5) * FRES) - np.maximum(fl[i], (BIN_INDICES - 0.5) * FRES)
        Pe[:, i] = Fsp @ np.maximum(overlap_hz, 0) / FRES
    return np.maximum(Pe, 1e-12)


def _spread_frame(Pp, fc, res):
    """Eq. 17 for one frame, before the division by NormSP. Band j spreads into band k."""
    j, k = np.ogrid[: len(fc), : len(fc)]
    L = 10 * np.log10(Pp)
    Su = -24 - 230 / fc + 0.2 * L  # eq. 15
    Sl = 27  # eq. 16
    shape = 10 ** (np.where(k < j, -res * (j - k) * Sl, res * (k - j) * Su[j]) / 10)
    Eline = Pp[j] * shape / shape.sum(axis=1, keepdims=True)  # eq. 18
    return (Eline**0.4).sum(axis=0) ** (1 / 0.4)


def run_ear_model(F, res):
    """Computes the excitation patterns of one channel.

    Args:
        F: Magnitude spectra, [n, 1024].
        res: The band width, in Bark.

    Returns:
        An `EarOutput`.
    """
    _, fc, _ = compute_bands(res)
    Pp = group_into_bands(apply_ear_weighting(F) ** 2, res) + compute_internal_noise(fc)  # eq. 11 and 14
    NormSP = _spread_frame(np.ones_like(fc), fc, res)  # eq. 19 and 20
    E2 = np.array([_spread_frame(frame, fc, res) for frame in Pp]) / NormSP  # eq. 17
    Ef = apply_low_pass(E2, compute_decay_coefficient(fc, STEP_SIZE, tau_100=0.030, tau_min=0.008))  # eq. 21, 22 and 24
    E = np.maximum(Ef, E2)  # eq. 23
    return EarOutput(fc, STEP_SIZE, E2, E, M={0.25: 8, 0.5: 4}[res], const=1.07664)


def compute_mask(E, res):
    """Computes M of eq. 26.

    Args:
        E: Excitation patterns, [n, k].
        res: The band width, in Bark.

    Returns:
        [n, k].
    """
    k = np.arange(E.shape[1])
    m = np.where(k * res <= 12, 3.0, 0.25 * k * res)  # eq. 25
    return E / 10 ** (m / 10)


def compute_noise(F_ref, F_test, res):
    """Computes Pnoise of §3.4.

    Args:
        F_ref: The reference's magnitude spectra, [n, 1024].
        F_test: The same for the test signal.
        res: The band width, in Bark.

    Returns:
        [n, k].
    """
    Fnoise = apply_ear_weighting(F_ref) - apply_ear_weighting(F_test)  # eq. 62
    return group_into_bands(Fnoise**2, res)  # eq. 12
