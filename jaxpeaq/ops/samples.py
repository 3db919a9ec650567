"""Validation of signal lengths, and masking of the padding that follows a signal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpeaq.constants import INT16_FULL_SCALE
from jaxpeaq.errors import InputError
from jaxpeaq.ops.hints import materialize_output


def validate_length(length: ArrayLike | None, sample_count: int) -> Any:
    """Validates a caller's `length` argument.

    Args:
        length: the number of samples that are not padding, or None for all.
        sample_count: the number of samples, including padding.

    Returns:
        An int32 scalar, clipped to [0, sample_count]. It is a JAX array only if `length` is.

    Raises:
        InputError: if `length` is not an integer scalar.
    """
    length = length if isinstance(length, Array) else np.asarray(sample_count if length is None else length)
    if length.ndim or not jnp.issubdtype(length.dtype, jnp.integer):
        raise InputError(f"length must be one integer, not {length.dtype} of shape {length.shape}")
    if isinstance(length, Array):
        return _clip_length(length, sample_count)
    return np.int32(np.clip(length, 0, sample_count))


@jax.jit(static_argnums=1)
def _clip_length(length: Array, sample_count: int) -> Array:
    return jnp.clip(length.astype(np.int32), 0, sample_count)


@materialize_output
def mask_padding(padded: Array, valid_sample_count: Array, *, round_to_16_bits: bool) -> Array:
    """Sets the padding to zero.

    Args:
        padded: [..., samples].
        valid_sample_count: the number of leading samples that are not padding.
        round_to_16_bits: whether to round the samples to 16-bit steps, without clipping them.

    Returns:
        An array with the shape of `padded`.
    """
    samples = jnp.where(lax.iota(np.int32, padded.shape[-1]) < valid_sample_count, padded, 0)
    return _quantize_samples(samples) if round_to_16_bits else samples


@jax.custom_jvp
def _quantize_samples(samples: Array) -> Array:
    return jnp.round(samples * INT16_FULL_SCALE) / INT16_FULL_SCALE


# A straight-through estimator, since the true gradient of rounding is zero everywhere.
_quantize_samples.defjvps(lambda tangent, *_: tangent)
