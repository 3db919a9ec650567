"""The filters of the filter bank-based ear model: DC rejection (§2.2.4), and the 40 filter pairs (§2.2.5, §2.2.6)."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.ear.bands import FILTER_BANK_BANDS, compute_outer_ear_gain
from jaxpeaq.ops.filtering import TAP_COUNT
from jaxpeaq.ops.numerics import make_constant, multiply_matrices
from jaxpeaq.state import StateStore

_DC_BLOCK_SAMPLES = 64
_DC_POLES = np.concatenate([np.roots([1, -1.99517, 0.995174]), np.roots([1, -1.99799, 0.997998])])
_DC_RESIDUES = np.array([(1 - 1 / pole) ** 4 / np.prod(1 - _DC_POLES[pole != _DC_POLES] / pole) for pole in _DC_POLES])
_FILTER_LENGTHS_SAMPLES = (  # table 8
    *(1456, 1438, 1406, 1362, 1308, 1244, 1176, 1104, 1030, 956, 884, 814, 748, 686, 626, 570, 520, 472),
    *(430, 390, 354, 320, 290, 262, 238, 214, 194, 176, 158, 144, 130, 118, 106, 96, 86, 78, 70, 64, 58, 52),
)


def reject_dc(samples: Array, state_store: StateStore) -> Array:
    """Applies the 20 Hz high-pass filter, a block of samples at a time.

    Its poles lie within 0.004 of 1, so the two biquads lose most of float32's precision when evaluated directly.
    As a sum of first-order modes, H(z) = direct + sum of residue / (1 - pole / z), it loses little.

    Args:
        samples: [..., samples], where the sample count is a multiple of 64.
        state_store: the filter states.

    Returns:
        The filtered samples, with the shape of `samples`.
    """
    time = np.arange(_DC_BLOCK_SAMPLES)
    impulse_response = (_DC_RESIDUES * _DC_POLES ** time[:, None]).sum(axis=1).real
    impulse_response[0] = 1
    convolution_matrix = np.triu(impulse_response[np.abs(time - time[:, None])])
    input_matrix = _DC_POLES ** time[::-1, None]
    output_matrix = _DC_RESIDUES[:, None] * _DC_POLES[:, None] ** (time + 1)

    blocks = samples.reshape(*samples.shape[:-1], -1, _DC_BLOCK_SAMPLES)
    mode_inputs = multiply_matrices(blocks, make_constant(np.hstack([input_matrix.real, input_matrix.imag])))
    mode_inputs = jnp.moveaxis(mode_inputs[..., :4] + 1j * mode_inputs[..., 4:], -2, 0)
    block_decay = (_DC_POLES**_DC_BLOCK_SAMPLES).astype(np.complex64)
    modes = state_store.apply_leaky_integrator("dc modes", mode_inputs, block_decay)
    modes = jnp.moveaxis(state_store.prepend_history("dc delay", modes, 1)[:-1], 0, -2)
    zero_input_response = multiply_matrices(
        jnp.concatenate([modes.real, modes.imag], axis=-1),
        make_constant(np.vstack([output_matrix.real, -output_matrix.imag])),
    )
    return (multiply_matrices(blocks, make_constant(convolution_matrix)) + zero_input_response).reshape(samples.shape)


def compute_impulse_responses() -> np.ndarray:
    """Returns complex [TAP_COUNT, bands]: equation 29, delayed by equation 31 and weighted by equation 32."""
    length = np.array(_FILTER_LENGTHS_SAMPLES)
    n = np.arange(TAP_COUNT)[:, None] - (1 + (length[0] - length) // 2)
    envelope = np.where((n >= 0) & (n < length), 4 / length * np.sin(np.pi * n / length) ** 2, 0)
    carrier = np.exp(2j * np.pi * FILTER_BANK_BANDS.centre_hz * (n - length / 2) / SAMPLE_RATE)
    return envelope * carrier * compute_outer_ear_gain(FILTER_BANK_BANDS.centre_hz)
