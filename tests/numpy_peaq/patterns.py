"""Pre-processing of excitation patterns (§3), for either ear model."""

import numpy as np

from tests.numpy_peaq.ear_common import SAMPLE_RATE, apply_low_pass, compute_decay_coefficient


def adapt_patterns(ref, test):
    """Applies level and pattern adaptation (§3.1).

    Args:
        ref, test: The `EarOutput` of each signal.

    Returns:
        The spectrally adapted patterns EP,Ref and EP,Test, each [n, k].
    """
    a = compute_decay_coefficient(ref.fc, ref.step_size, tau_100=0.050, tau_min=0.008)  # eq. 41 and 44
    P_ref, P_test = apply_low_pass(ref.E, a), apply_low_pass(test.E, a)  # eq. 42 and 43
    LevCorr = (np.sqrt(P_test * P_ref).sum(axis=1, keepdims=True) / P_test.sum(axis=1, keepdims=True)) ** 2  # eq. 45
    EL_ref = np.where(LevCorr > 1, ref.E / LevCorr, ref.E)  # eq. 46
    EL_test = np.where(LevCorr > 1, test.E, test.E * LevCorr)  # eq. 47

    # Eq. 48. The filters' factor 1 - a cancels, and the internal noise keeps the denominator above 0.
    R = apply_low_pass(EL_test * EL_ref, a) / apply_low_pass(EL_ref * EL_ref, a)
    R_ref, R_test = np.where(R >= 1, 1, R), np.where(R >= 1, 1 / R, 1)  # eq. 49
    return EL_ref * _PattCorr(R_ref, a, ref.M), EL_test * _PattCorr(R_test, a, ref.M)  # eq. 52 and 53


def _PattCorr(R, a, M):
    """Eq. 50 and 51."""
    M1, M2 = (M - 1) // 2, M // 2
    averaged = [R[:, max(k - M1, 0) : k + M2 + 1].mean(axis=1) for k in range(R.shape[1])]
    return apply_low_pass(np.transpose(averaged), a)


def compute_modulation(ear):
    """Returns Mod and Ē (§3.2) of an `EarOutput`, each [n, k]."""
    a = compute_decay_coefficient(ear.fc, ear.step_size, tau_100=0.050, tau_min=0.008)  # eq. 56
    change = np.abs(np.diff(ear.E2**0.3, axis=0, prepend=0))
    E_der = apply_low_pass(SAMPLE_RATE / ear.step_size * change, a)  # eq. 54
    E_bar = apply_low_pass(ear.E2**0.3, a)  # eq. 55
    return E_der / (1 + E_bar / 0.3), E_bar  # eq. 57


def compute_specific_loudness(ear):
    """Returns N of eq. 58 for an `EarOutput`, [n, k]."""
    EThres = 10 ** (0.364 * (ear.fc / 1000) ** -0.8)  # eq. 60
    s = 10 ** ((-2 - 2.05 * np.arctan(ear.fc / 4000) - 0.75 * np.arctan((ear.fc / 1600) ** 2)) / 10)  # eq. 61
    return ear.const * (EThres / (s * 1e4)) ** 0.23 * ((1 - s + s * ear.E / EThres) ** 0.23 - 1)


def compute_total_loudness(ear):
    """Returns Ntotal of eq. 59 for an `EarOutput`, [n], in sone."""
    return 24 * np.maximum(compute_specific_loudness(ear), 0).mean(axis=1)
