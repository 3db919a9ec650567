"""PANNs' CNN6 (Kong et al., 2020): an encoder from a log-mel spectrogram to a 512-dimensional clip embedding."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq import InputError
from jaxpeaq.ops.backends import dispatch_by_platform, select_by_backend
from jaxpeaq.ops.numerics import contract_tensors
from jaxpref.model.convolution import convolve_batch, map_groups
from jaxpref.model.layers import (
    BatchNorm,
    ClipMetadata,
    apply_average_pooling,
    apply_dropout_and_mask,
    apply_global_pooling,
    sum_over_clips,
)
from jaxpref.model.spectrogram import HOP_SAMPLES, LogMel

BLOCK_CHANNEL_COUNTS = (64, 128, 256, 512)
MIN_FRAME_COUNT = 2 ** len(BLOCK_CHANNEL_COUNTS)
_KERNEL_INIT = nn.initializers.xavier_uniform()


class ConvBlock(nn.Module):
    """Convolution, BatchNorm, ReLU and average pooling."""

    channel_count: int
    train: bool
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Array, metadata: ClipMetadata) -> Array:
        kernel = self.param("kernel", _KERNEL_INIT, (5, 5, x.shape[-1], self.channel_count), np.float32)
        norm = BatchNorm(self.train, self.axis_name, name="norm")
        if x.shape[-1] == 1:
            return self._apply_to_single_channel(x, metadata, kernel.reshape(25, -1), norm)
        normalised = norm(convolve_batch(x, kernel.astype(x.dtype)), metadata.get_frame_weights(x))
        return apply_average_pooling(nn.relu(normalised))

    def _apply_to_single_channel(self, x: Array, metadata: ClipMetadata, kernel: Array, norm: BatchNorm) -> Array:
        """Applies the block without materialising the convolution's output, which is the network's largest array.

        The convolution is linear in the 25 values of a patch, so its batch statistics follow from the patches' mean
        and covariance, and the normalisation can be folded into `kernel`.
        """
        moments = None
        if self.train:
            patches = _extract_patches(x).swapaxes(0, 1)
            weights = metadata.get_frame_weights(x)[..., 0] / sum_over_clips(
                metadata.get_frame_weights(x).sum((1, 2, 3)) * x.shape[2], self.axis_name
            )
            mean = sum_over_clips(jnp.sum(patches * weights[:, None], (2, 3)), self.axis_name)
            centred = ((patches - mean[None, :, None, None]) * jnp.sqrt(weights[:, None])).reshape(len(x), 25, -1)
            covariance = sum_over_clips(contract_tensors("cin,cjn->cij", centred, centred), self.axis_name)
            variance = jnp.maximum(contract_tensors("ic,ij,jc->c", kernel, covariance, kernel), 0)
            moments = contract_tensors("i,ic->c", mean, kernel), variance
        scale, shift = norm.compute_affine_parameters(self.channel_count, moments)
        folded_kernel, shift = (kernel * scale[None]).astype(x.dtype), shift.astype(x.dtype)[None, None, None]

        def convolve_and_pool(group: Array) -> Array:
            convolved = jnp.einsum("intf,ic->ntfc", _extract_patches(group), folded_kernel)
            return apply_average_pooling(nn.relu(convolved + shift))

        def process_groups(x: Array) -> Array:
            return map_groups(convolve_and_pool, x, select_by_backend(cpu=1, accelerator=len(x)))

        return dispatch_by_platform(process_groups)(x)


def _extract_patches(x: Array) -> Array:
    """Returns the zero-padded 5 x 5 patches [25, clips, frames, bins] of `x` [clips, frames, bins, 1]."""
    _, frame_count, bin_count, _ = x.shape
    padded = jnp.pad(x[..., 0], ((0, 0), (2, 2), (2, 2)))
    columns = jnp.stack([padded[:, :, j : j + bin_count] for j in range(5)])
    return jnp.concatenate([columns[:, :, i : i + frame_count] for i in range(5)])


class CNN6(nn.Module):
    """The four convolution blocks, from normalised log-mel spectrograms [clips, frames, 64] to [clips, 512]."""

    train: bool = False
    axis_name: str | None = None
    dtype: Any = None  # of the convolutions; the parameters and statistics stay float32

    @nn.compact
    def __call__(self, spectrogram: Array, metadata: ClipMetadata) -> Array:
        x = spectrogram[..., None].astype(self.dtype or spectrogram.dtype)
        x = jnp.where(metadata.get_frame_mask(x), x, 0)
        for block_number, channel_count in enumerate(BLOCK_CHANNEL_COUNTS, 1):
            x = ConvBlock(channel_count, self.train, self.axis_name, name=f"block{block_number}")(x, metadata)
            metadata = metadata.downsample_frames()
            x = apply_dropout_and_mask(x, metadata)
        return apply_global_pooling(x, metadata)


class AudioTagger(nn.Module):
    """CNN6 as published, with its AudioSet head, for inference on one 32 kHz clip."""

    @nn.compact
    def __call__(self, audio: ArrayLike, length: ArrayLike | None = None) -> dict[str, Array]:
        mel, frame_count = LogMel()(audio, length)
        is_length_static = not isinstance(length, Array | None)
        static_frame_count = int(np.asarray(length)) // HOP_SAMPLES + 1 if is_length_static else len(mel)
        if min(static_frame_count, len(mel)) < MIN_FRAME_COUNT:
            min_sample_count = (MIN_FRAME_COUNT - 1) * HOP_SAMPLES
            raise InputError(f"the clip is too short: CNN6 needs {min_sample_count} samples at 32 kHz")
        normalised = BatchNorm(train=False, name="input_norm")(mel[None], jnp.ones(()))
        pooled = CNN6(name="encoder")(normalised, ClipMetadata(frame_count[None], jnp.ones(1), None))[0]
        pooled = jnp.where(frame_count >= MIN_FRAME_COUNT, pooled, jnp.nan)
        embedding = nn.relu(nn.Dense(512, name="fc1")(pooled))
        tags = nn.sigmoid(nn.Dense(527, name="fc_audioset")(embedding))
        return {"log_mel": mel, "pooled": pooled, "embedding": embedding, "clipwise_output": tags}
