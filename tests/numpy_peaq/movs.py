"""The model output variables (§4), or their values in each frame where only averaging remains."""

import numpy as np

from tests.numpy_peaq.ear_common import apply_low_pass, compute_internal_noise


def ModDiff(Mod_ref, Mod_test, negWt, offset):
    """The modulation difference (§4.2).

    Args:
        Mod_ref: The reference's modulation, [n, k].
        Mod_test: The same for the test signal.
        negWt, offset: Constants from Table 10.

    Returns:
        [n].
    """
    w = np.where(Mod_test > Mod_ref, 1.0, negWt)
    return 100 * (w * np.abs(Mod_test - Mod_ref) / (offset + Mod_ref)).mean(axis=1)  # eq. 63 and 64


def TempWt(E_bar_ref, fc, levWt):
    """The temporal weight of the modulation difference (§4.2).

    Args:
        E_bar_ref: The reference's Ē, [n, k].
        fc: Centre frequencies in Hz, [k].
        levWt: A constant from Table 10.

    Returns:
        [n].
    """
    return (E_bar_ref / (E_bar_ref + levWt * compute_internal_noise(fc) ** 0.3)).sum(axis=1)  # eq. 65


def NL(E_ref, E_test, Mod_ref, Mod_test, fc, alpha, ThresFac0, S0, NLmin):
    """The momentary noise loudness (§4.3).

    Args:
        E_ref, E_test: Excitation patterns, [n, k].
        Mod_ref, Mod_test: Modulation patterns, [n, k].
        fc: Centre frequencies in Hz, [k].
        alpha, ThresFac0, S0, NLmin: Constants from Table 11.

    Returns:
        [n], in sone.
    """
    EThres = compute_internal_noise(fc)
    s_ref, s_test = ThresFac0 * Mod_ref + S0, ThresFac0 * Mod_test + S0  # eq. 67
    beta = np.exp(-alpha * (E_test - E_ref) / E_ref)  # eq. 68
    excess = np.maximum(s_test * E_test - s_ref * E_ref, 0) / (EThres + s_ref * E_ref * beta)
    momentary = 24 * ((EThres / s_test) ** 0.23 * ((1 + excess) ** 0.23 - 1)).mean(axis=1)  # eq. 66
    return np.where(momentary < NLmin, 0, momentary)


def compute_bandwidths(F_ref, F_test):
    """Computes BandwidthRefB and BandwidthTestB (§4.4). It compares energies, since silence has no finite level.

    Args:
        F_ref, F_test: Magnitude spectra, [n, 1024].

    Returns:
        Two scalars, in FFT bins.
    """
    BwRef, BwTest = np.zeros((2, len(F_ref)), int)
    for n, (ref, test) in enumerate(zip(F_ref**2, F_test**2, strict=True)):
        ZeroThreshold = test[921:1024].max()
        BwRef[n] = max((k + 1 for k in range(921) if ref[k] >= 10 ** (10 / 10) * ZeroThreshold), default=0)
        BwTest[n] = max((k + 1 for k in range(BwRef[n]) if test[k] >= 10 ** (5 / 10) * ZeroThreshold), default=0)
    wideband_mask, nonzero_mask = BwRef > 346, F_test.any(axis=1)
    frame_mask = (
        wideband_mask if (wideband_mask & nonzero_mask).any() else nonzero_mask
    )  # The fall-back is that of docs/scoring.md.
    return BwRef[frame_mask].mean(), BwTest[frame_mask].mean()


def compute_detection(E_ref, E_test):
    """Computes the detection probability and the steps above the threshold (§4.7).

    Args:
        E_ref, E_test: Excitation patterns, [channel, n, k].

    Returns:
        Pbin and Qbin, each [n].
    """
    E_ref, E_test = 10 * np.log10(E_ref), 10 * np.log10(E_test)  # eq. 72
    L = 0.3 * np.maximum(E_ref, E_test) + 0.7 * E_test  # eq. 73
    polynomial = 9.01033e-11 * L**4 + 5.05622e-6 * L**3 - 0.00102438 * L**2 + 0.0550197 * L - 0.198719
    s = np.where(L > 0, 5.95072 * (6.39468 / np.abs(L)) ** 1.71332 + polynomial, 1e30)  # eq. 74
    e = E_ref - E_test  # eq. 75
    b = np.where(E_ref > E_test, 4, 6)
    a = 10 ** (np.log10(np.log10(2)) / b) / s  # eq. 76
    p = 1 - 10 ** -((a * e) ** b)  # eq. 77
    q = np.abs(np.trunc(e)) / s  # eq. 78
    p_bin, q_bin = p.max(axis=0), q.max(axis=0)  # eq. 79 and 80
    return 1 - np.prod(1 - p_bin, axis=1), q_bin.sum(axis=1)  # eq. 81 and 82


def MFPD(P):
    """Returns the maximum of the filtered detection probability `P`, [n] (eq. 83 to 85, with c1 = 1)."""
    return apply_low_pass(P, 0.9).max()


def ADB(P, Q):
    """Returns the average distorted block (§4.7.2), from Pbin and Qbin, each [n]."""
    n_distorted, Qsum = np.sum(P > 0.5), Q.sum()
    if n_distorted == 0:
        return 0.0
    return np.log10(Qsum / n_distorted) if Qsum > 0 else -0.5


def compute_harmonic_structure(F_ref, F_test):
    """Computes the peak of §4.8.1 for one frame.

    Args:
        F_ref, F_test: Magnitude spectra, [1024].

    Returns:
        A scalar.
    """
    error = np.log((F_test[:512] ** 2 + 1e-10) / (F_ref[:512] ** 2 + 1e-10))  # The floor avoids log(0).
    error[0] = 0  # The outer ear's weight removes 0 Hz, and cancels in every other bin.
    if not error.any():
        return 0.0
    F0, Ft = error[:256], np.array([error[lag : lag + 256] for lag in range(256)])
    C = Ft @ F0 / (np.linalg.norm(F0) * np.linalg.norm(Ft, axis=1))  # eq. 87
    power = np.abs(np.fft.rfft(np.sqrt(8 / 3) * np.hanning(256) * (C - C.mean())) / 256) ** 2
    rising_indices = np.flatnonzero(np.diff(power) > 0)  # The first is the first local minimum.
    return power[rising_indices[0] :].max() if rising_indices.size else 0.0
