"""Layers that ignore padding, and whose results do not depend on how clips are sharded across devices."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.numerics import contract_tensors

# A dropout rate of 51 / 256 = 0.2. One random byte per value is four times as fast as a random float.
_DROPOUT_BYTE_THRESHOLD = 51
_MOMENTUM, _EPSILON = 0.9, 1e-5


class ClipMetadata(NamedTuple):
    """The per-clip values that accompany a batch of feature maps. Each is [clips]."""

    frame_counts: Array  # of valid frames
    weights: Array  # in batch statistics: 0 for padding, 2 for a clip that is used twice
    dropout_keys: Array | None  # None outside training

    def get_frame_mask(self, x: Array) -> Array:
        """Returns [clips, frames, 1, 1], which is True at the valid frames of `x` [clips, frames, ...]."""
        return (jnp.arange(x.shape[1], dtype=np.int32)[None] < self.frame_counts[:, None])[..., None, None]

    def get_frame_weights(self, x: Array) -> Array:
        """Returns [clips, frames, 1, 1], the batch statistics' weight for each frame of `x` [clips, frames, ...]."""
        return self.get_frame_mask(x) * self.weights[:, None, None, None]

    def downsample_frames(self) -> "ClipMetadata":
        """Returns the metadata after 2 x 2 pooling, with new dropout keys."""
        keys = None if self.dropout_keys is None else jax.vmap(jax.random.fold_in, (0, None))(self.dropout_keys, 1)
        return ClipMetadata(self.frame_counts // 2, self.weights, keys)


@jax.custom_jvp
def gather_rows(x: Array, indices: Array) -> Array:
    """Computes `x[indices]`, with a matrix multiplication as its derivative.

    The gradient of indexing is a scatter, which a GPU can make deterministic only by sorting.

    Args:
        x: [inputs, ...].
        indices: [rows], from 0 to `inputs - 1`.

    Returns:
        [rows, ...].
    """
    return x[indices]


@gather_rows.defjvp
def _differentiate_gather(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x, indices = primals
    selection = nn.one_hot(indices, len(x), dtype=x.dtype)
    return gather_rows(x, indices), contract_tensors("ri,i...->r...", selection, tangents[0])


def sum_over_clips(x: Array, axis_name: str | None) -> Array:
    """Sums over the clips of all devices, in an order that does not depend on the device count.

    Statistics that differed in the last bit would switch a few ReLUs, and so change a gradient by a percent.

    Args:
        x: [clips on this device, ...].
        axis_name: the `pmap` axis, or None outside `pmap`.

    Returns:
        The sum, without axis 0.
    """
    x = lax.all_gather(x, axis_name, tiled=True) if axis_name else x
    x = jnp.pad(x, [(0, (1 << (len(x) - 1).bit_length()) - len(x))] + [(0, 0)] * (x.ndim - 1))
    while len(x) > 1:
        pairs = x.reshape(-1, 2, *x.shape[1:])
        x = pairs[:, 0] + pairs[:, 1]
    return x[0]


class BatchNorm(nn.Module):
    """Batch normalisation over all axes but the last, with a weight for each position. Statistics are float32.

    Flax derives variable paths from the class name, so it is part of the checkpoint format.
    """

    train: bool
    axis_name: str | None = None

    def __call__(self, x: Array, weights: Array) -> Array:
        moments = None
        if self.train:
            inner_axes = tuple(range(1, x.ndim - 1))
            clip_weights = jnp.broadcast_to(weights, (*x.shape[:-1], 1)).sum(inner_axes)[:, 0]
            fractions = weights / sum_over_clips(clip_weights, self.axis_name)
            mean = sum_over_clips(jnp.sum(fractions * x, inner_axes, keepdims=True), self.axis_name)
            moments = (
                mean.ravel(),
                sum_over_clips(jnp.sum(fractions * (x - mean[None]) ** 2, inner_axes), self.axis_name),
            )
        affine_parameters = self.compute_affine_parameters(x.shape[-1], moments)
        scale, shift = (lax.expand_dims(parameter, range(x.ndim - 1)) for parameter in affine_parameters)
        return (x * scale + shift).astype(x.dtype)

    @nn.compact
    def compute_affine_parameters(self, feature_count: int, moments: tuple[Array, Array] | None) -> tuple[Array, Array]:
        """Expresses the normalisation as an affine map, and updates the running statistics in training.

        Args:
            feature_count: the size of the last axis.
            moments: the batch's mean and variance, each [features], or None to use the running statistics.

        Returns:
            The scale and the shift, each [features].
        """
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, feature_count, np.float32)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, feature_count, np.float32)
        if moments and not self.is_initializing():
            for running_moment, batch_moment in zip((running_mean, running_variance), moments, strict=True):
                running_moment.value = _MOMENTUM * running_moment.value + (1 - _MOMENTUM) * batch_moment
        mean, variance = moments or (running_mean.value, running_variance.value)
        scale = self.param("scale", nn.initializers.ones, feature_count, np.float32) * lax.rsqrt(variance + _EPSILON)
        return scale, self.param("bias", nn.initializers.zeros, feature_count, np.float32) - mean * scale


def apply_average_pooling(x: Array) -> Array:
    """Averages 2 x 2 windows.

    Args:
        x: [clips, frames, bins, channels]. An odd last frame is discarded.

    Returns:
        [clips, frames // 2, bins // 2, channels].
    """
    x = x[:, : x.shape[1] // 2 * 2]
    windows = x.reshape(len(x), -1, 2, x.shape[2] // 2, 2, x.shape[3])
    return (windows[:, :, 0, :, 0] + windows[:, :, 0, :, 1] + windows[:, :, 1, :, 0] + windows[:, :, 1, :, 1]) / 4


def apply_dropout_and_mask(x: Array, metadata: ClipMetadata) -> Array:
    """Applies dropout, and zeroes the frames past each clip's end so that the next convolution reads zero padding.

    Args:
        x: [clips, frames, bins, channels].
        metadata: without `dropout_keys`, only the mask is applied.

    Returns:
        An array with the shape of `x`.
    """
    if metadata.dropout_keys is None:
        return jnp.where(metadata.get_frame_mask(x), x, 0)
    words = jax.vmap(lambda key: jax.random.bits(key, (x[0].size // 4,), np.uint32))(metadata.dropout_keys)
    keep_mask = lax.bitcast_convert_type(words, np.uint8).reshape(x.shape) >= _DROPOUT_BYTE_THRESHOLD
    return jnp.where(metadata.get_frame_mask(x) & keep_mask, x * (256 / (256 - _DROPOUT_BYTE_THRESHOLD)), 0)


def apply_global_pooling(x: Array, metadata: ClipMetadata) -> Array:
    """Takes the mean over frequency, then the maximum plus the mean over time.

    Args:
        x: [clips, frames, bins, channels], non-negative, and 0 in padding frames.
        metadata: the clips' valid frame counts.

    Returns:
        [clips, channels], in at least float32.
    """
    x = x.astype(jnp.promote_types(x.dtype, np.float32)).mean(axis=2)
    return x.max(axis=1) + x.sum(axis=1) / jnp.maximum(metadata.frame_counts, 1)[:, None].astype(x.dtype)
