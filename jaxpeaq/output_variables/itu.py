"""The 15 MOVs of BS.1387 (table 9), named as in the standard. The package's docstring gives their signature."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.distortions import loudness
from jaxpeaq.distortions.bandwidth import MIN_WIDEBAND_BIN_COUNT
from jaxpeaq.distortions.harmonics import ENERGY_THRESHOLD
from jaxpeaq.distortions.modulation import (
    compute_modulation_difference,
    compute_modulation_difference_2,
    compute_temporal_weight,
)
from jaxpeaq.distortions.waveforms import REFERENCE, TEST
from jaxpeaq.ear.bands import FILTER_BANK_BANDS
from jaxpeaq.ops.numerics import convert_to_db, divide_or_zero, reduce_short_axis
from jaxpeaq.output_variables.averaging import average_modulation_difference


def compute_bandwidth(analysis: Analysis, name: str, *, signal_index: int) -> Array:
    """The mean bandwidth in FFT bins, over the frames in which the reference is wideband (§4.4.2).

    With no such frame the standard's value is undefined, so the mean is over the narrowband frames. The pseudocode
    gives digital silence the full bandwidth. That is followed unless wideband frames are so rare that pauses dominate.
    """
    bin_counts, is_silent = analysis.pair.bandwidths
    bandwidth = bin_counts[:, signal_index]
    is_wideband = (bin_counts[:, REFERENCE] > MIN_WIDEBAND_BIN_COUNT) & ~is_silent
    is_narrowband = ~is_wideband & ~is_silent
    masks = is_wideband, is_narrowband, is_silent
    sums = analysis.fft_pool.compute_sums(name, *(x * mask for mask in masks for x in (bandwidth, 1)))
    wideband_sums, narrowband_sums, silent_sums = jnp.split(sums, 3)  # each: sum of bandwidths, and frame count
    included_sums = wideband_sums + jnp.where(10 * wideband_sums[1] > narrowband_sums[1], silent_sums, 0)
    return divide_or_zero(*jnp.where(wideband_sums[1] > 0, included_sums, narrowband_sums))


def compute_total_nmr(analysis: Analysis, name: str) -> Array:
    """The mean noise-to-mask ratio, converted to dB."""
    return convert_to_db(analysis.fft_pool.compute_mean(name, analysis.pair.noise_to_mask.mean(axis=-1)) + 1e-20)


def compute_segmental_nmr(analysis: Analysis, name: str) -> Array:
    """The mean of each frame's noise-to-mask ratio in dB."""
    return analysis.fft_pool.compute_mean(name, convert_to_db(analysis.pair.coarse_noise_to_mask.mean(axis=-1)))


def compute_rel_dist_frames(analysis: Analysis, name: str) -> Array:
    """The fraction of frames in which some band's noise-to-mask ratio is at least 1.5 dB."""
    max_ratio = analysis.pair.noise_to_mask.max(axis=-1)
    return analysis.fft_pool.compute_mean(name, (max_ratio >= 10**0.15).astype(max_ratio.dtype))


def compute_win_mod_diff_1(analysis: Analysis, name: str) -> Array:
    """The windowed mean of the modulation difference, in percent."""
    pool = analysis.fft_pool
    difference = compute_modulation_difference(analysis.pair.fft_patterns).mean(axis=-1)
    return pool.compute_windowed_mean(name, difference, pool.delayed_mask)


def compute_avg_mod_diff_1(analysis: Analysis, name: str) -> Array:
    """The mean modulation difference, in percent."""
    return average_modulation_difference(analysis, name, compute_modulation_difference(analysis.pair.fft_patterns))


def compute_avg_mod_diff_2(analysis: Analysis, name: str) -> Array:
    """The mean modulation difference with more weight on added modulation, in percent."""
    return average_modulation_difference(analysis, name, compute_modulation_difference_2(analysis.pair.fft_patterns))


def compute_rms_mod_diff(analysis: Analysis, name: str) -> Array:
    """The RMS modulation difference in the filter bank."""
    patterns = analysis.pair.bank_patterns
    weight = compute_temporal_weight(patterns, level_weight=1).sum(axis=-1) * analysis.bank_pool.delayed_mask
    difference = compute_modulation_difference(patterns).mean(axis=-1)
    return len(FILTER_BANK_BANDS) ** 0.5 * analysis.bank_pool.compute_rms(name, difference, weight)


def compute_rms_noise_loud(analysis: Analysis, name: str) -> Array:
    """The RMS noise loudness, in sone."""
    noise = loudness.compute_basic_noise_loudness(analysis.pair.fft_patterns).mean(axis=-1)
    return analysis.fft_pool.compute_rms(name, noise, analysis.pair.fft_loudness_mask)


def compute_rms_noise_loud_asym(analysis: Analysis, name: str) -> Array:
    """The RMS loudness of added components, plus half that of missing components, in sone."""
    noise = loudness.compute_advanced_noise_loudness(analysis.pair.bank_patterns).mean(axis=-1)
    missing = loudness.compute_missing_components(analysis.pair.bank_patterns).mean(axis=-1)
    pool, frame_mask = analysis.bank_pool, analysis.pair.bank_loudness_mask
    added = pool.compute_rms(f"{name} added", jnp.where(noise < 0.1, 0, noise), frame_mask)
    return added + 0.5 * pool.compute_rms(f"{name} missing", missing, frame_mask)


def compute_avg_lin_dist(analysis: Analysis, name: str) -> Array:
    """The mean loudness of linear distortion, in sone."""
    distortion = loudness.compute_linear_distortion(analysis.pair.bank_patterns).mean(axis=-1)
    return analysis.bank_pool.compute_mean(name, distortion, analysis.pair.bank_loudness_mask)


def compute_mfpd(analysis: Analysis, name: str) -> Array:
    """The maximum filtered probability of detection."""
    probability = analysis.pair.detection.probability * analysis.fft_pool.started_mask
    filtered = analysis.state_store.apply_lowpass(f"{name} filter", probability, 0.9)
    return analysis.fft_pool.compute_maximum(name, filtered)


def compute_adb(analysis: Analysis, name: str, *, include_all_frames: bool = True) -> Array:
    """The average distorted block: log10 of the steps above threshold per distorted frame (§4.7.2).

    The standard sums the steps of all frames, so its value is very large when only one frame is distorted. Kabal sums
    only those of the distorted frames, which `include_all_frames=False` selects.
    """
    detection = analysis.pair.detection
    is_distorted = detection.probability > 0.5
    step_sum, distorted_frame_count = analysis.fft_pool.compute_sums(
        name, detection.steps * (include_all_frames | is_distorted), is_distorted
    )
    average = divide_or_zero(step_sum, distorted_frame_count)
    logarithm = jnp.log10(jnp.where(average > 0, average, 1))
    return jnp.where((distorted_frame_count > 0) & (step_sum == 0), -0.5, logarithm)


def compute_ehs(analysis: Analysis, name: str) -> Array:
    """The mean harmonic structure of the error, over the frames that reach the energy threshold (§5.2.4.3)."""
    energies = analysis.signals.hop_energies[1:]
    has_energy = reduce_short_axis(jnp.maximum, energies.reshape(len(energies), -1), 1) >= ENERGY_THRESHOLD
    return analysis.fft_pool.compute_mean(name, analysis.pair.harmonic_structure, has_energy[:, None])


BASIC_MOVS: dict[str, Callable[[Analysis, str], Array]] = {
    "BandwidthRefB": partial(compute_bandwidth, signal_index=REFERENCE),
    "BandwidthTestB": partial(compute_bandwidth, signal_index=TEST),
    "TotalNMRB": compute_total_nmr,
    "WinModDiff1B": compute_win_mod_diff_1,
    "ADBB": compute_adb,
    "EHSB": compute_ehs,
    "AvgModDiff1B": compute_avg_mod_diff_1,
    "AvgModDiff2B": compute_avg_mod_diff_2,
    "RmsNoiseLoudB": compute_rms_noise_loud,
    "MFPDB": compute_mfpd,
    "RelDistFramesB": compute_rel_dist_frames,
}
ADVANCED_MOVS: dict[str, Callable[[Analysis, str], Array]] = {
    "RmsModDiffA": compute_rms_mod_diff,
    "RmsNoiseLoudAsymA": compute_rms_noise_loud_asym,
    "SegmentalNMRB": compute_segmental_nmr,
    "EHSB": compute_ehs,
    "AvgLinDistA": compute_avg_lin_dist,
}
