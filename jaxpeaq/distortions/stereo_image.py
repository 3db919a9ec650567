"""The displacement of the stereo image in each frame and band.

A band's image is a point in the unit ball, whose axes are the level balance and the real and imaginary parts of the
normalised cross spectrum. A single source lies on the surface, and diffuse sound at the centre. So a moved source, a
downmix to mono and an inverted channel are all distances, and no search for a delay is needed.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ear.bands import compute_grouping_matrix, compute_outer_ear_gain, convert_bark_to_hz
from jaxpeaq.ear.patterns import compress_excitation
from jaxpeaq.ear.spectrum import BIN_FREQUENCIES_HZ, LOW_BIN_COUNT
from jaxpeaq.ops.numerics import (
    compute_safe_sqrt,
    compute_squared_magnitude,
    make_constant,
    multiply_matrices,
    reduce_short_axis,
)
from jaxpeaq.state import StateStore

_BAND_EDGES_HZ = convert_bark_to_hz(np.linspace(0.8, 23.2, 21))
_BAND_WEIGHTS = make_constant(
    compute_grouping_matrix(_BAND_EDGES_HZ[:-1], _BAND_EDGES_HZ[1:])
    * compute_outer_ear_gain(BIN_FREQUENCIES_HZ)[:, None] ** 2
)[1 : LOW_BIN_COUNT + 1]
_PHASE_SENSITIVE_MASK = make_constant(_BAND_EDGES_HZ[1:] < 1600)
_DECAY_PER_FRAME = 0.8  # a time constant of 0.1 s, which is the temporal resolution of directional hearing
_ENERGY_FLOOR = 100  # 20 dB SPL. Quieter sound is treated as a frontal source.


def compute_image_movement(low_bins: Array, state_store: StateStore) -> tuple[Array, Array]:
    """Computes the distance between the images of the reference and the test.

    Args:
        low_bins: complex [frames, signal, 2, LOW_BIN_COUNT], from bin 1.
        state_store: the filter states.

    Returns:
        The distance, from 0 to 2, and its weight, which is the loudness of the quieter signal. Each is [frames, bands].
    """
    left, right = low_bins[:, :, 0], low_bins[:, :, 1]
    cross = left * right.conj()
    bin_values = compute_squared_magnitude(left), compute_squared_magnitude(right), cross.real, cross.imag
    band_values = jnp.stack([multiply_matrices(x, _BAND_WEIGHTS) for x in bin_values], axis=1)
    left, right, real, imaginary = state_store.apply_lowpass("image", band_values, _DECAY_PER_FRAME).swapaxes(0, 1)
    energy = left + right + _ENERGY_FLOOR
    coordinates = [left - right, 2 * real + _ENERGY_FLOOR, 2 * imaginary * _PHASE_SENSITIVE_MASK[None, None]]
    image = jnp.stack(coordinates) / energy[None]
    distance = compute_safe_sqrt(((image[:, :, 1] - image[:, :, 0]) ** 2).sum(axis=0))
    return distance, compress_excitation(reduce_short_axis(jnp.minimum, energy, 1) / _ENERGY_FLOOR) - 1
