"""Distortions of the binaural cues, and the attention mask (Yang et al., §2.1).

Each distortion function takes the `Cues` of a pair. It returns the distortion and the weights under which that is
averaged, each [frames, bands].
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.ear.bands import FINE_BANDS
from jaxpeaq.ear.binaural import MAX_ITD_SECONDS, Cues
from jaxpeaq.ops.elementary import compute_fused_sine
from jaxpeaq.ops.numerics import make_constant

# The paper's band weights are not published. The ITD localises a source below 1.5 kHz, and the ILD above.
_ITD_WEIGHTS = make_constant(1 / (1 + (FINE_BANDS.centre_hz / 1500) ** 4))


def _detect_audible_cells(cues: Cues) -> Array:
    return cues.energy[:, 0] > 1


def compute_attention_mask(cues: Cues, max_ild: ArrayLike, max_itd: ArrayLike) -> Array:
    """Selects the cells in which the reference is audible and frontal.

    Args:
        cues: the binaural cues, with the reference as signal 0.
        max_ild: the largest level difference of a frontal source, in dB.
        max_itd: the largest time difference of a frontal source, in seconds.

    Returns:
        Boolean [frames, bands].
    """
    return _detect_audible_cells(cues) & (jnp.abs(cues.ild[:, 0]) <= max_ild) & (jnp.abs(cues.itd[:, 0]) <= max_itd)


def compute_itd_distortion(cues: Cues) -> tuple[Array, Array]:
    """Returns equation 4 and its weights: the chord between two directions, which is 2 from far left to far right."""
    chord = 2 * jnp.abs(compute_fused_sine(np.pi / 2 * (cues.itd[:, 1] - cues.itd[:, 0]) / (2 * MAX_ITD_SECONDS)))
    return chord, _detect_audible_cells(cues) * _ITD_WEIGHTS


def compute_ild_distortion(cues: Cues) -> tuple[Array, Array]:
    """Returns equation 7 and its weights. The difference is outside the logarithm: as printed, it diverges at 0."""
    distortion = jnp.log10(1 + cues.energy[:, 0]) * jnp.abs(cues.ild[:, 1] - cues.ild[:, 0])
    return distortion, _detect_audible_cells(cues) * (1 - _ITD_WEIGHTS)


def compute_iacc_distortion(cues: Cues) -> tuple[Array, Array]:
    """Returns the absolute difference in IACC, and its weights."""
    return jnp.abs(cues.iacc[:, 1] - cues.iacc[:, 0]), _detect_audible_cells(cues).astype(cues.iacc.dtype)
