"""The Basic and Advanced versions (§6.2 and §6.3)."""

import numpy as np

from tests.numpy_peaq import averaging, fft_ear, filter_bank_ear, movs, networks
from tests.numpy_peaq.averaging import Avg, Rms, Win
from tests.numpy_peaq.ear_common import FULL_SCALE
from tests.numpy_peaq.patterns import adapt_patterns, compute_modulation


def compute_basic(reference, test, level=92.0):
    """Computes the Basic version (§6.2).

    Args:
        reference, test: Float [channels, samples] at 48 kHz, with full scale 1.
        level: The level of a full-scale sine, in dB SPL.

    Returns:
        A dict of the MOVs, `di` and `odg`.
    """
    reference, test = _quantise_to_16_bit_steps(reference), _quantise_to_16_bit_steps(test)
    F_refs, F_tests = ([fft_ear.compute_spectrum(t, level) for t in signal] for signal in (reference, test))
    refs, tests = ([fft_ear.run_ear_model(F, res=0.25) for F in signal] for signal in (F_refs, F_tests))
    valid_mask = _compute_valid_fft_frame_mask(reference, test, refs[0])
    delayed_mask = valid_mask & averaging.compute_delayed_averaging_mask(refs[0])
    loud_mask = delayed_mask & averaging.compute_loudness_threshold_mask(refs, tests)
    energy_mask = valid_mask & averaging.compute_energy_threshold_mask(reference, test)

    channel_movs = []
    for F_ref, F_test, ref, tst in zip(F_refs, F_tests, refs, tests, strict=True):
        (Mod_ref, E_bar_ref), (Mod_test, _) = compute_modulation(ref), compute_modulation(tst)
        ModDiff1 = movs.ModDiff(Mod_ref, Mod_test, negWt=1, offset=1)[delayed_mask]  # Table 10
        ModDiff2 = movs.ModDiff(Mod_ref, Mod_test, negWt=0.1, offset=0.01)[delayed_mask]
        TempWt = movs.TempWt(E_bar_ref, ref.fc, levWt=100)[delayed_mask]
        NL = movs.NL(*adapt_patterns(ref, tst), Mod_ref, Mod_test, ref.fc, alpha=1.5, ThresFac0=0.15, S0=0.5, NLmin=0)
        BandwidthRef, BandwidthTest = movs.compute_bandwidths(F_ref[valid_mask], F_test[valid_mask])
        NMR = (fft_ear.compute_noise(F_ref, F_test, res=0.25) / fft_ear.compute_mask(ref.E, res=0.25))[valid_mask]
        channel_movs.append(
            {
                "WinModDiff1B": Win(ModDiff1),  # §4.2.2
                "AvgModDiff1B": Avg(ModDiff1, TempWt),  # §4.2.3
                "AvgModDiff2B": Avg(ModDiff2, TempWt),
                "RmsNoiseLoudB": Rms(NL[loud_mask]),  # §4.3.5
                "BandwidthRefB": BandwidthRef,
                "BandwidthTestB": BandwidthTest,
                "TotalNMRB": 10 * np.log10(NMR.mean()),  # eq. 71
                "RelDistFramesB": Avg(10 * np.log10(NMR.max(axis=1)) >= 1.5),  # §4.6
                "EHSB": _EHS(F_ref[energy_mask], F_test[energy_mask]),
            }
        )
    P, Q = movs.compute_detection([ref.E[valid_mask] for ref in refs], [tst.E[valid_mask] for tst in tests])
    x = _average_channels(channel_movs) | {"MFPDB": movs.MFPD(P), "ADBB": movs.ADB(P, Q)}
    return x | networks.compute_grades(networks.BASIC, x)


def compute_advanced(reference, test, level=92.0):
    """Computes the Advanced version (§6.3), with the arguments and result of `compute_basic`."""
    reference, test = _quantise_to_16_bit_steps(reference), _quantise_to_16_bit_steps(test)
    x = _compute_advanced_from_fft(reference, test, level) | _compute_advanced_from_filter_bank(reference, test, level)
    return x | networks.compute_grades(networks.ADVANCED, x)


def _compute_advanced_from_fft(reference, test, level):
    F_refs, F_tests = ([fft_ear.compute_spectrum(t, level) for t in signal] for signal in (reference, test))
    refs = [fft_ear.run_ear_model(F, res=0.5) for F in F_refs]
    valid_mask = _compute_valid_fft_frame_mask(reference, test, refs[0])
    energy_mask = valid_mask & averaging.compute_energy_threshold_mask(reference, test)

    channel_movs = []
    for F_ref, F_test, ref in zip(F_refs, F_tests, refs, strict=True):
        NMR = fft_ear.compute_noise(F_ref, F_test, res=0.5) / fft_ear.compute_mask(ref.E, res=0.5)
        NMR_local = 10 * np.log10(NMR.mean(axis=1))  # eq. 70
        channel_movs.append(
            {"SegmentalNMRB": Avg(NMR_local[valid_mask]), "EHSB": _EHS(F_ref[energy_mask], F_test[energy_mask])}
        )
    return _average_channels(channel_movs)


def _compute_advanced_from_filter_bank(reference, test, level):
    refs, tests = ([filter_bank_ear.run_ear_model(x, level) for x in signal] for signal in (reference, test))
    valid_mask = averaging.compute_data_boundary_mask(reference, refs[0], filter_bank_ear.STEP_SIZE)
    delayed_mask = valid_mask & averaging.compute_delayed_averaging_mask(refs[0])
    loud_mask = delayed_mask & averaging.compute_loudness_threshold_mask(refs, tests)

    channel_movs = []
    for ref, tst in zip(refs, tests, strict=True):
        (Mod_ref, E_bar_ref), (Mod_test, _) = compute_modulation(ref), compute_modulation(tst)
        EP_ref, EP_test = adapt_patterns(ref, tst)
        ModDiff = movs.ModDiff(Mod_ref, Mod_test, negWt=1, offset=1)  # Table 10
        TempWt = movs.TempWt(E_bar_ref, ref.fc, levWt=1)
        # Table 11. The modulations are swapped with the excitations, and LinDist uses the test's.
        NoiseLoud = movs.NL(EP_ref, EP_test, Mod_ref, Mod_test, ref.fc, alpha=2.5, ThresFac0=0.3, S0=1, NLmin=0.1)
        Missing = movs.NL(EP_test, EP_ref, Mod_test, Mod_ref, ref.fc, alpha=1.5, ThresFac0=0.15, S0=1, NLmin=0)
        LinDist = movs.NL(EP_ref, ref.E, Mod_ref, Mod_test, ref.fc, alpha=1.5, ThresFac0=0.15, S0=1, NLmin=0)
        channel_movs.append(
            {
                "RmsModDiffA": Rms(ModDiff[delayed_mask], TempWt[delayed_mask], Z=40),  # §4.2.1
                "RmsNoiseLoudAsymA": Rms(NoiseLoud[loud_mask]) + 0.5 * Rms(Missing[loud_mask]),  # eq. 69
                "AvgLinDistA": Avg(LinDist[loud_mask]),  # §4.3.4
            }
        )
    return _average_channels(channel_movs)


def _compute_valid_fft_frame_mask(reference, test, ear):
    """The last frame is padded, and is excluded if the signals end on different values: see docs/conformance.md."""
    valid_mask = averaging.compute_data_boundary_mask(reference, ear, fft_ear.N)
    valid_mask[-1] &= np.abs(test[:, -1] - reference[:, -1]).max() <= 100
    return valid_mask


def _EHS(F_ref, F_test):
    """§4.8.1."""
    return 1000 * Avg([movs.compute_harmonic_structure(*frame) for frame in zip(F_ref, F_test, strict=True)])


def _average_channels(channel_movs):
    """§5.3."""
    return {name: np.mean([channel[name] for channel in channel_movs]) for name in channel_movs[0]}


def _quantise_to_16_bit_steps(audio):
    """Without clipping: see docs/scoring.md."""
    return np.round(np.asarray(audio, np.float64) * FULL_SCALE)
