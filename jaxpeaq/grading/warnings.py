"""The warning codes, their messages, and the detection of those that depend on the analysis."""

import jax.numpy as jnp
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import HOP_SAMPLES, SILENCE_AMPLITUDE
from jaxpeaq.distortions.waveforms import LEFT, MIDDLE, REFERENCE, RIGHT, SIDE, TEST
from jaxpeaq.ops.numerics import divide_or_zero, reduce_short_axis

ANALYSIS_WARNINGS = {
    "guarded": "This pair is outside the model's range of distortions, and a guard changed its grade. "
    "--movs shows the unguarded grade.",
    "level": "The test's level differs from the reference's by over 1 dB. That counts as damage, and never raises "
    "the grade. --match_gain removes it.",
    "swapped": "The test's channels are swapped.",
    "inverted": "One of the test's channels is inverted.",
    "dropouts": "The test drops out where the reference is loud.",
    "saturated": "PEAQ is at the bottom of its scale, where it cannot rank. Any model that outputs `mushra` covers "
    "this range: mushra, attention, two_f or mobile.",
}
WARNINGS = {
    "no_match": "The test does not contain the reference, in order and at the same speed, so the grade is the minimum.",
    "drift": "The test's clock rate differs from the reference's. The drift was removed before scoring.",
    "jumps": "The test's delay jumps. Each segment was aligned separately, and each jump was scored as distortion.",
    "gaps": "A file's timestamps skip audio that was not stored. The gaps were filled with silence.",
    "surround": "Both files were rendered binaurally from loudspeakers at the ITU's angles before scoring.",
    **ANALYSIS_WARNINGS,
}
MIN_GUARD_SHIFT_ODG = 0.1
_MIN_CLAMP_SHIFT_ODG = 0.5  # Clamping the MOVs to the network's range changes even a codec's grade by a few tenths.
SATURATION_ODG = -3.5
_MIN_LEVEL_DB = 1
_MIN_LEVEL_ENERGY_RATIO = 10 ** (_MIN_LEVEL_DB / 10)
_MIN_BAND_ENERGY_FRACTION = 0.01  # of the strongest band's energy
_MIN_CORRELATION = 0.5  # between waveforms; too high to occur by chance
_MIN_SIDE_ENERGY_FRACTION = 0.003  # With less energy in the difference of the channels, a swap is inaudible.
_MAX_DROPOUT_POWER_RATIO = 1e-4  # relative to the reference in one hop. A low-passed sibilant retains more.
_MAX_DROPOUT_ENERGY_RATIO = 0.1  # the test's energy including DC, relative to the reference's
_MIN_LOST_POWER_RATIO = 0.25  # relative to the reference's mean power, so that noise gating is not a dropout


def compute_grade_warnings(
    odg: Array, clamped_odg: Array, unguarded_odg: Array, *, can_saturate: bool
) -> dict[str, Array]:
    """Detects the warnings that depend on one model's grades.

    Args:
        odg: the reported grade.
        clamped_odg: the grade with the MOVs clamped to the network's range, and no other guard.
        unguarded_odg: the grade with no guard.
        can_saturate: whether the model's scale is for small impairments.

    Returns:
        Boolean scalars for `guarded` and `saturated`.
    """
    is_guarded = jnp.abs(odg - clamped_odg) > MIN_GUARD_SHIFT_ODG
    is_guarded |= jnp.abs(odg - unguarded_odg) > _MIN_CLAMP_SHIFT_ODG
    return {"guarded": is_guarded, "saturated": can_saturate & (odg < SATURATION_ODG)}


def compute_signal_warnings(analysis: Analysis, level_difference_db: Array) -> dict[str, Array]:
    """Detects the warnings that do not depend on a model, over all the audio so far.

    Args:
        analysis: the chunk's analysis.
        level_difference_db: from `estimate_level_difference`.

    Returns:
        Boolean scalars for `level`, `swapped`, `inverted` and `dropouts`.
    """
    statistics = analysis.pair.waveform_statistics
    left, right, middle, side = (
        statistics.compute_correlation((REFERENCE, mix), (TEST, mix)) for mix in (LEFT, RIGHT, MIDDLE, SIDE)
    )
    side_energy = statistics.compute_inner_product((REFERENCE, SIDE), (REFERENCE, SIDE))
    is_wide = side_energy > 2 * _MIN_SIDE_ENERGY_FRACTION * statistics.compute_energy(REFERENCE)
    return {
        "level": _detect_broadband_gain(analysis) & (jnp.abs(level_difference_db) > _MIN_LEVEL_DB),
        "swapped": is_wide & _have_opposite_signs(middle, side),
        "inverted": _have_opposite_signs(left, right),
        "dropouts": _detect_dropouts(analysis),
    }


def _detect_broadband_gain(analysis: Analysis) -> Array:
    """Returns whether every strong band differs in one direction. A low pass or a downmix leaves some unchanged."""
    patterns = analysis.pair.fft_patterns
    energies = patterns.unsmeared - patterns.bands.internal_noise
    sums = analysis.state_store.accumulate_sum("band energies", energies, analysis.pair.valid_frame_mask)
    reference, test = reduce_short_axis(jnp.add, sums, 1)
    is_weak = reference < _MIN_BAND_ENERGY_FRACTION * reference.max()
    is_louder = (is_weak | (test > _MIN_LEVEL_ENERGY_RATIO * reference)).all()
    return is_louder | (is_weak | (reference > _MIN_LEVEL_ENERGY_RATIO * test)).all()


def _have_opposite_signs(x: Array, y: Array) -> Array:
    """Returns whether the correlations `x` and `y` have opposite signs, and both exceed `_MIN_CORRELATION` in size."""
    return (jnp.minimum(x, y) < -_MIN_CORRELATION) & (jnp.maximum(x, y) > _MIN_CORRELATION)


def _detect_dropouts(analysis: Analysis) -> Array:
    """Returns False for a test whose total energy is 20 dB or more below the reference's."""
    statistics, state_store = analysis.pair.waveform_statistics, analysis.state_store
    reference, test = statistics.powers
    # These powers exclude each hop's mean. A fully clipped hop is also constant, but its energy is high.
    is_quiet = _MAX_DROPOUT_ENERGY_RATIO * HOP_SAMPLES * reference > analysis.signals.hop_energies[:-1, TEST].T
    is_lost = (test < _MAX_DROPOUT_POWER_RATIO * reference) & is_quiet
    max_lost_power = state_store.accumulate_maximum("loudest lost hop", jnp.where(is_lost, reference, 0).max())
    active_powers = jnp.where(reference > SILENCE_AMPLITUDE**2, reference, 0)
    terms = jnp.stack([active_powers, active_powers > 0], axis=-1).reshape(-1, 2)
    power_sum, active_hop_count = state_store.accumulate_sum("sounding hops", terms)
    return (
        (max_lost_power > SILENCE_AMPLITUDE**2)
        & (max_lost_power > _MIN_LOST_POWER_RATIO * divide_or_zero(power_sum, active_hop_count))
        & (statistics.compute_energy(TEST) > 0.01 * statistics.compute_energy(REFERENCE))
    )
