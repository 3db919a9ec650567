"""The five MOVs that the mobile model adds to the Basic version's (Yang et al., §2.2)."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.distortions import spatial
from jaxpeaq.distortions.jitter import estimate_local_delay
from jaxpeaq.ear.binaural import Cues
from jaxpeaq.ear.spectrum import BIN_FREQUENCIES_HZ
from jaxpeaq.ops.framing import sum_below_thresholds
from jaxpeaq.ops.numerics import compute_safe_sqrt, divide_or_zero, make_constant
from jaxpeaq.output_variables.averaging import average_cells
from jaxpeaq.warps import convert_to_jitter_ms

_EE_BINS = slice(*np.searchsorted(BIN_FREQUENCIES_HZ, (2200, 4300)))
_EE_THRESHOLD_AMPLITUDES = make_constant(np.append(0, 10 ** (np.arange(-30, 131, 3) / 20)))  # 3 dB apart


def compute_energy_equalisation(analysis: Analysis, name: str) -> Array:
    """EE: the threshold such that zeroing the reference's bins below it leaves the test's energy.

    It is relative to the reference's RMS bin amplitude (after Vanam and Creusere, 2005).
    """
    spectra = analysis.signals.spectra
    reference, test = spectra[:, 0, :, _EE_BINS], spectra[:, 1, :, _EE_BINS]
    pool = analysis.fft_pool
    removed = pool.compute_sums(f"{name} removed", sum_below_thresholds(reference, _EE_THRESHOLD_AMPLITUDES**2))[0]
    lost_energy, bin_energy, frame_count = pool.compute_sums(name, (reference - test).sum(-1), reference.mean(-1), 1)
    # Interpolate linearly: each interval between thresholds contributes the fraction of it that the loss exceeds.
    excess, steps = lost_energy[:, None] - removed[:, :-1], jnp.diff(removed)
    fractions = jnp.where(excess >= steps, excess > 0, divide_or_zero(jnp.clip(excess, 0, steps), steps))
    fractions *= removed[:, :-1] < removed[:, -1:]  # A threshold above the largest bin removes no more energy.
    threshold = jnp.sum(fractions * np.diff(_EE_THRESHOLD_AMPLITUDES), axis=-1)
    return divide_or_zero(threshold, compute_safe_sqrt(divide_or_zero(bin_energy, frame_count)))


def compute_jitter_distortion(analysis: Analysis, name: str) -> Array:
    """JDM: the mean change of the local delay between consecutive frames, in milliseconds."""
    estimates = jnp.stack(estimate_local_delay(analysis.signals.low_bins), axis=1)
    delay, confidence = analysis.state_store.prepend_history(f"{name} before", estimates, 1).T
    residual_jitter_ms = analysis.fft_pool.compute_mean(
        name, convert_to_jitter_ms(jnp.diff(delay)), (confidence[1:] * confidence[:-1]) ** 2
    )
    return residual_jitter_ms + analysis.warps.jitter_ms


def _average_cue_distortion(
    compute_distortion: Callable[[Cues], tuple[Array, Array]], analysis: Analysis, name: str
) -> Array:
    return average_cells(analysis, name, *compute_distortion(analysis.signals.cues))


MOBILE_MOVS: dict[str, Callable[[Analysis, str], Array]] = {
    "EE": compute_energy_equalisation,
    "JDM": compute_jitter_distortion,
    "ITDDist": partial(_average_cue_distortion, spatial.compute_itd_distortion),
    "ILDDist": partial(_average_cue_distortion, spatial.compute_ild_distortion),
    "IACCDist": partial(_average_cue_distortion, spatial.compute_iacc_distortion),
}
