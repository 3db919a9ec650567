"""The siamese preference network in the paper's four variants (Wang et al., figure 1).

Both clips of every pair go through as one batch, and share their weights and batch statistics. Each distinct encoder
input (a clip; in A+S-E a clip and a listener) is encoded once, however many head inputs refer to it.

Flax derives variable paths and initialiser seeds from the submodules' attribute names and from the class name
`ListenerMLP`, so those names are part of the checkpoint format.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpref.model.cnn6 import CNN6
from jaxpref.model.convolution import convolve_per_clip
from jaxpref.model.layers import (
    BatchNorm,
    ClipMetadata,
    apply_average_pooling,
    apply_dropout_and_mask,
    apply_global_pooling,
    gather_rows,
)
from jaxpref.model.spectrogram import MEL_BIN_COUNT, SpecAugment

VARIANTS = {"ao": "AO", "as_l": "A+S-L", "as_e": "A+S-E", "as_p": "A+S-P"}
_PARALLEL_CHANNEL_COUNTS = (1, 2, 4, 8)
_LISTENER_HIDDEN_UNIT_COUNT = 64
# Beside 512 audio features, a few listener features of unit variance would barely affect the head's ReLUs.
_LISTENER_GAIN = 4.0

type _BatchArray = Any  # a NumPy or JAX array


class EncoderInputs(NamedTuple):
    """The distinct inputs of the encoder in one batch."""

    mel: _BatchArray  # [inputs, frames, 64]
    frame_counts: _BatchArray  # [inputs]
    listener: _BatchArray  # [inputs, 6], standardised; only A+S-E reads it
    noise_ids: _BatchArray  # [inputs]: inputs with the same ID get the same SpecAugment and dropout masks
    embeddings: _BatchArray = None  # [inputs, 512]: the encoder's output, if it is cached
    reference_features: _BatchArray = None  # [inputs, 1 + measures], from `compute_reference_features`


class HeadInputs(NamedTuple):
    """The rows that the head scores: one for each clip of each pair."""

    encoder_index: _BatchArray  # [rows]: an index into the `EncoderInputs`
    listener: _BatchArray  # [rows, 6], standardised
    weight: _BatchArray  # [rows]: 0 for padding


def compute_log_probabilities(scores: Array) -> Array:
    """Applies the log-softmax to each pair.

    Args:
        scores: [2, pairs], of clips A and B.

    Returns:
        [2, pairs]: the log-probability that each clip is preferred.
    """
    return nn.log_softmax(scores, axis=0)


class PreferenceNetwork(nn.Module):
    """A network that scores each row of the `HeadInputs`. The clip of a pair with the higher score is preferred.

    Under `axis_name`, every device receives the full batch and convolves one shard of it.
    """

    variant: str
    train: bool = False
    frozen: bool = False  # If True, the encoder runs in evaluation mode.
    axis_name: str | None = None
    dtype: Any = None

    def setup(self) -> None:
        self.trains_encoder = self.train and not self.frozen
        self.input_norm = BatchNorm(self.trains_encoder)
        self.augment = SpecAugment()
        self.encoder = CNN6(self.trains_encoder, self.axis_name, self.dtype)
        self.gains = ListenerMLP(MEL_BIN_COUNT)
        self.parallel = ParallelPath(self.train, self.axis_name)
        self.head = ScoreHead(self.train)

    def __call__(self, inputs: EncoderInputs, head_inputs: HeadInputs) -> Array:
        """Returns the scores [rows], in log-odds."""
        indices, listener, weight = head_inputs
        use_counts = (nn.one_hot(indices, len(inputs.frame_counts), dtype=weight.dtype) * weight[:, None]).sum(axis=0)
        spectrogram = self._preprocess_spectrogram(inputs, use_counts)
        embeddings = inputs.embeddings
        if embeddings is None:
            embeddings = self._run_encoder(spectrogram, inputs, use_counts)
        features = [gather_rows(embeddings, indices)]
        if self.variant == "as_l":
            features.append(_LISTENER_GAIN * listener)
        if self.variant == "as_p":
            local_indices, local_listener = self._select_shard((indices, listener))
            metadata = self._select_shard(
                ClipMetadata(
                    inputs.frame_counts[indices], weight, self._make_keys(inputs.noise_ids[indices], self.train)
                )
            )
            local_features = self.parallel(gather_rows(spectrogram, local_indices), local_listener, metadata)
            features.append(_LISTENER_GAIN * self._gather_shards(local_features))
        if inputs.reference_features is None:
            return self.head(jnp.concatenate(features, axis=1), weight)
        base_scores, measures = inputs.reference_features[indices, 0], inputs.reference_features[indices, 1:]
        features.append(measures)
        return base_scores + self.head(jnp.concatenate(features, axis=1), weight, zero_init=True)

    def compute_embeddings(self, inputs: EncoderInputs) -> Array:
        """Returns the encoder's output [inputs, 512] for `inputs`."""
        use_counts = jnp.ones(len(inputs.frame_counts), inputs.mel.dtype)
        return self._run_encoder(self._preprocess_spectrogram(inputs, use_counts), inputs, use_counts)

    def _preprocess_spectrogram(self, inputs: EncoderInputs, use_counts: Array) -> Array:
        metadata = ClipMetadata(inputs.frame_counts, use_counts, None)
        mel = jnp.where(metadata.get_frame_mask(inputs.mel)[..., 0], inputs.mel, 0)
        normalised = self.input_norm(mel, metadata.get_frame_weights(mel)[..., 0])
        keys = self._make_keys(inputs.noise_ids, self.trains_encoder)
        return normalised if keys is None else self.augment(normalised, inputs.frame_counts, keys)

    def _run_encoder(self, spectrogram: Array, inputs: EncoderInputs, use_counts: Array) -> Array:
        if self.variant == "as_e":
            spectrogram *= 1 + self.gains(inputs.listener)[:, None]
        metadata = ClipMetadata(inputs.frame_counts, use_counts, self._make_keys(inputs.noise_ids, self.trains_encoder))
        return self._gather_shards(self.encoder(*self._select_shard((spectrogram, metadata))))

    def _make_keys(self, noise_ids: Array, is_training: bool) -> Array | None:
        return jax.vmap(jax.random.fold_in, (None, 0))(self.make_rng("dropout"), noise_ids) if is_training else None

    def _select_shard(self, arrays: Any) -> Any:
        if not self.axis_name:
            return arrays
        device_count, device_index = lax.axis_size(self.axis_name), lax.axis_index(self.axis_name)
        return jax.tree.map(lambda x: x.reshape(device_count, -1, *x.shape[1:])[device_index], arrays)

    def _gather_shards(self, x: Array) -> Array:
        return lax.all_gather(x, self.axis_name, tiled=True) if self.axis_name else x


class ScoreHead(nn.Module):
    """The MLP from features [rows, features] to scores [rows]."""

    train: bool

    @nn.compact
    def __call__(self, features: Array, weight: Array, *, zero_init: bool = False) -> Array:
        # Neither layer has a bias: BatchNorm cancels the hidden layer's, and the softmax the output layer's.
        hidden = nn.Dense(512, use_bias=False, name="hidden")(features)
        hidden = nn.relu(BatchNorm(self.train, name="norm")(hidden, weight[:, None]))
        kernel_init = nn.initializers.zeros if zero_init else nn.initializers.lecun_normal()
        return nn.Dense(1, use_bias=False, kernel_init=kernel_init, name="output")(hidden)[:, 0]


class ListenerMLP(nn.Module):
    """The MLP from standardised listener features [rows, 6] to [rows, output_count]."""

    output_count: int

    @nn.compact
    def __call__(self, listener: Array) -> Array:
        return 0.25 * nn.Dense(self.output_count)(nn.relu(nn.Dense(_LISTENER_HIDDEN_UNIT_COUNT)(listener)))


class ParallelPath(nn.Module):
    """A small CNN6 whose kernels are generated from the listener features."""

    train: bool
    axis_name: str | None

    @nn.compact
    def __call__(self, spectrogram: Array, listener: Array, metadata: ClipMetadata) -> Array:
        x = jnp.where(metadata.get_frame_mask(spectrogram), spectrogram[..., None], 0)
        for channel_count in _PARALLEL_CHANNEL_COUNTS:
            shape = (1, 5, 5, x.shape[-1], channel_count)
            base_kernel = self.param(f"kernel{channel_count}", nn.initializers.normal(0.1), shape, np.float32)
            kernels = base_kernel + ListenerMLP(base_kernel.size)(listener).reshape(-1, *shape[1:])
            x = BatchNorm(self.train, self.axis_name)(convolve_per_clip(x, kernels), metadata.get_frame_weights(x))
            metadata = metadata.downsample_frames()
            x = apply_dropout_and_mask(apply_average_pooling(nn.relu(x)), metadata)
        return apply_global_pooling(x, metadata)
