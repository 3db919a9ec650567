"""Conversion of 16-bit samples to floats, for NumPy and JAX arrays. This module does not import JAX."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jax import Array


def convert_to_float[Samples: (np.ndarray, "Array")](samples: Samples) -> Samples:
    """Converts int16 samples to floats.

    Args:
        samples: an array of any shape and dtype.

    Returns:
        float32 with a full scale of 1 if `samples` is int16, and otherwise `samples` unchanged.
    """
    return samples * np.float32(2**-15) if samples.dtype == np.int16 else samples  # type: ignore[return-value]
