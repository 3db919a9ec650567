"""The filter bank-based ear model (§2.2): excitations in 40 bands, every 4 ms.

Until backward masking, time is split across two axes: an array is [time within a segment, ..., segments * signals].
The filter bank's matrix multiplications produce this layout, and it is never transposed.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.ear.bands import FILTER_BANK_BANDS
from jaxpeaq.ear.filter_bank import compute_impulse_responses, reject_dc
from jaxpeaq.ops.elementary import LOG_OF_1_DB, compute_fused_exp, compute_fused_log
from jaxpeaq.ops.filtering import SUBSAMPLING_FACTOR, filter_and_subsample
from jaxpeaq.ops.mapping import apply_in_tiles
from jaxpeaq.ops.numerics import contract_tensors, make_constant
from jaxpeaq.ops.recurrences import solve_recurrence
from jaxpeaq.ops.spreading import spread_downward, spread_upward
from jaxpeaq.state import StateStore

_LOG_DIST = float(-FILTER_BANK_BANDS.resolution * np.log(10) / 20)  # the logarithm of `dist` in §2.2.7.1
_OUTPUTS_PER_FRAME = FILTER_BANK_BANDS.step_size // SUBSAMPLING_FACTOR


def compute_unsmeared_excitation(samples: Array, gain: Array, state_store: StateStore) -> Array:
    """Applies the model from DC rejection to internal noise.

    Args:
        samples: [signal, channels, samples], where the sample count is a multiple of 3,072.
        gain: the amplitude factor from full scale to playback level.
        state_store: the filter states.

    Returns:
        Energies, [frames, signal, channels, bands].
    """
    signals = samples.reshape(-1, samples.shape[-1])
    outputs = filter_and_subsample(
        reject_dc(signals * gain, state_store),
        compute_impulse_responses,
        lambda overlaps: state_store.prepend_history("filter bank", overlaps, 1),
    )
    energy = apply_in_tiles(_compute_spread_energy, outputs, _compute_upper_ratio(outputs, len(signals), state_store))
    energy = _apply_backward_masking(energy, len(signals), state_store)
    return energy.reshape(-1, *samples.shape[:2], len(FILTER_BANK_BANDS)) + FILTER_BANK_BANDS.internal_noise


def _split_segment_axis(x: Array, signal_count: int) -> Array:
    """Converts [..., segments * signals] to [segments, ..., signals]."""
    return jnp.moveaxis(x.reshape(*x.shape[:-1], -1, signal_count), -2, 0)


def _merge_segment_axis(x: Array) -> Array:
    """Converts [segments, ..., signals] to [..., segments * signals]."""
    return jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)


def _compute_upper_ratio(outputs: Array, signal_count: int, state_store: StateStore) -> Array:
    """Returns the fraction of each band's output that spreads to the band above: `cu` of §2.2.7.1.

    It is smoothed with the time constant of 100 ms in the standard's text; the pseudocode swaps a and b.
    """
    level = compute_fused_log(outputs[:, 0] ** 2 + outputs[:, 1] ** 2 + 1e-20) * (1 / LOG_OF_1_DB)
    slope = jnp.maximum(4, make_constant(24 + 230 / FILTER_BANK_BANDS.centre_hz)[:, None] - 0.2 * level)
    a = float(np.exp(-SUBSAMPLING_FACTOR / (SAMPLE_RATE * 0.1)))
    zero_state_response = solve_recurrence((1 - a) * compute_fused_exp(_LOG_DIST * slope), a, jnp.zeros_like(slope[0]))
    segment_length = len(zero_state_response)
    final_values = state_store.apply_leaky_integrator(
        "bank slopes", _split_segment_axis(zero_state_response[-1], signal_count), a**segment_length
    )
    initial_values = _merge_segment_axis(state_store.prepend_history("bank slopes before", final_values, 1)[:-1])
    return zero_state_response + make_constant(a ** np.arange(1, segment_length + 1))[:, None, None] * initial_values


def _compute_spread_energy(outputs: Array, upper_ratio: Array) -> Array:
    """Returns the energies of the filters' outputs after spreading across bands (§2.2.7 and §2.2.8)."""
    spread = spread_downward(spread_upward(outputs, upper_ratio[:, None]), float(np.exp(31 * _LOG_DIST)))
    return spread[:, 0] ** 2 + spread[:, 1] ** 2


def _apply_backward_masking(energy: Array, signal_count: int, state_store: StateStore) -> Array:
    """Applies equation 35 to [time, bands, segments * signals], and returns [segments, frames, signals, bands]."""
    frame_count = len(energy) // _OUTPUTS_PER_FRAME
    # The two extra rows are this segment's contributions to frames 0 and 1 of the next segment.
    lag = _OUTPUTS_PER_FRAME * np.arange(frame_count + 2)[:, None] - np.arange(len(energy))
    weights = make_constant(np.where((lag >= 0) & (lag < 12), 0.9761 / 6 * np.cos(np.pi * (lag - 5) / 12) ** 2, 0))
    smeared = _split_segment_axis(contract_tensors("ft,tkr->fkr", weights, energy), signal_count).swapaxes(2, 3)
    overlap = state_store.prepend_history("backward masking", smeared[:, frame_count:], 1)[:-1]
    return jnp.concatenate([smeared[:, :2] + overlap, smeared[:, 2:frame_count]], axis=1)


def compute_excitation(unsmeared: Array, state_store: StateStore) -> Array:
    """Applies forward masking (§2.2.11). docs/conformance.md explains its 50 ms at 100 Hz, instead of 20 ms.

    Args:
        unsmeared: the unsmeared excitation, [frames, signal, channels, bands].
        state_store: the filter states.

    Returns:
        The excitation, with the shape of `unsmeared`.
    """
    coefficients = FILTER_BANK_BANDS.compute_smoothing_coefficients(0.050, 0.004)
    return state_store.apply_lowpass("bank forward masking", unsmeared, coefficients)
