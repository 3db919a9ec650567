"""A small Flax MDCT codec, and its training from random weights with an arbitrary loss.

Each MDCT frame is encoded as a gain and a few quantised latents. The decoder reconstructs the coefficients from those,
and adds noise with a learned spectral envelope. The codec has no perceptual model, so the loss allocates its bits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

_FRAME_SECONDS, _LATENT_COUNT, _QUANTISER_LEVEL_COUNT, _HIDDEN_SIZE, _BAND_COUNT = 0.016, 64, 15, 96, 32
_LOG_GAIN_STEP = np.log(10 ** (1.5 / 20))
_CROP_FRAME_COUNT, _BATCH_SIZE = 31, 4
_SMALL_INIT = nn.initializers.normal(0.005)

type LossFunction = Callable[[Array, Array], Array]  # (reference [samples], test [samples]) -> scalar


def _round_straight_through(x: Array) -> Array:
    return x + lax.stop_gradient(jnp.round(x) - x)


def _build_mdct_basis(bin_count: int) -> np.ndarray:
    """Returns the sine-windowed [2 * bin_count, bin_count] basis. Its transpose is the inverse transform."""
    sample_centres, bin_centres = np.arange(2 * bin_count)[:, None] + 0.5, np.arange(bin_count) + 0.5
    basis = np.sin(np.pi * sample_centres / (2 * bin_count)) * np.cos(
        np.pi / bin_count * (sample_centres + bin_count / 2) * bin_centres
    )
    return (basis * np.sqrt(2 / bin_count)).astype(np.float32)


def _concatenate_neighbours(frames: Array) -> Array:
    padded = jnp.pad(frames, ((0, 0), (1, 1), (0, 0)), "edge")
    return jnp.concatenate([padded[:, :-2], frames, padded[:, 2:]], axis=-1)


class MdctCodec(nn.Module):
    bin_count: int

    @nn.compact
    def __call__(self, audio: Array, key: Array) -> Array:
        """Encodes and decodes `audio` of shape [clips, frames * bin_count]. `key` seeds the decoder's noise."""
        basis = _build_mdct_basis(self.bin_count)
        hops = jnp.pad(audio.reshape(len(audio), -1, self.bin_count), ((0, 0), (1, 1), (0, 0)))
        coefficients = jnp.concatenate([hops[:, :-1], hops[:, 1:]], axis=-1) @ basis
        power = jnp.mean(coefficients**2, axis=-1, keepdims=True)
        log_gain = _LOG_GAIN_STEP * jnp.round(jnp.log(power + 1e-12) / 2 / _LOG_GAIN_STEP)
        spectrum = coefficients / jnp.exp(log_gain)

        band_powers = jnp.mean(spectrum.reshape(*spectrum.shape[:2], 2 * _BAND_COUNT, -1) ** 2, axis=-1)
        hidden = nn.gelu(nn.Dense(_HIDDEN_SIZE)(jnp.log(band_powers + 1e-5) / 4 + 1))
        latents = nn.Dense(_LATENT_COUNT, kernel_init=_SMALL_INIT)(spectrum) + nn.Dense(_LATENT_COUNT)(hidden) / 4
        max_level = _QUANTISER_LEVEL_COUNT // 2
        latents = _round_straight_through(jnp.tanh(latents) * max_level) / max_level

        decoder_inputs = jnp.concatenate([latents, jnp.abs(latents), log_gain / 2 + 2], axis=-1)
        hidden = nn.gelu(nn.Dense(_HIDDEN_SIZE)(decoder_inputs))
        hidden = nn.gelu(nn.Dense(_HIDDEN_SIZE)(_concatenate_neighbours(hidden)))
        gains = jnp.exp(4 * jnp.tanh(nn.Dense(2 * _BAND_COUNT, kernel_init=nn.initializers.zeros)(hidden) / 2))
        signal_gains, noise_gains = jnp.split(jnp.repeat(gains, self.bin_count // _BAND_COUNT, axis=-1), 2, axis=-1)
        noise = jax.random.uniform(key, spectrum.shape, minval=-0.1, maxval=0.1)
        signal = nn.Dense(self.bin_count, use_bias=False, kernel_init=_SMALL_INIT)(latents)
        spectrum = signal_gains * signal + noise_gains * noise

        frames = spectrum * jnp.exp(log_gain) @ basis.T
        return (frames[:, 1:, : self.bin_count] + frames[:, :-1, self.bin_count :]).reshape(audio.shape)


def _build_codec(sample_rate: int) -> MdctCodec:
    return MdctCodec(round(_FRAME_SECONDS * sample_rate))


class TrainingRecipe(NamedTuple):
    """The weight of each term of the loss, and the peak learning rate."""

    weights: dict[LossFunction, float]
    learning_rate: float


_OPTIMISER = optax.chain(optax.clip_by_global_norm(1e-3), optax.scale_by_adam(0.8, 0.99))


@cache
def _compile_loss_gradient(loss: LossFunction) -> Callable[[Array, Array], Array]:
    """Compiled separately from the codec, so that all weighted sums of losses reuse the same programs."""
    return jax.jit(jax.grad(lambda crops, decoded: jax.vmap(loss)(crops, decoded).mean(), 1))


@jax.jit(static_argnums=0)
def _run_forward(codec: MdctCodec, params: Any, crops: Any, step: int) -> tuple[Array, Any]:
    def apply_params(params: Any) -> Any:
        return codec.apply(params, crops, jax.random.key(step))

    return jax.vjp(apply_params, params)


@jax.jit
def _update_params(
    params: Any, optimiser_state: Any, pullback: Any, audio_gradient: Array, learning_rate: float
) -> tuple[Any, Any]:
    updates, optimiser_state = _OPTIMISER.update(pullback(audio_gradient)[0], optimiser_state)
    return jax.tree.map(lambda weight, update: weight - learning_rate * update, params, updates), optimiser_state


def train_codec(recipe: TrainingRecipe, clips: list[np.ndarray], sample_rate: int, step_count: int, seed: int) -> Any:
    """Trains a codec from random weights.

    Args:
        recipe: The loss terms and the learning rate.
        clips: Mono training audio, each [samples].
        sample_rate: In Hz.
        step_count: The number of optimiser steps.
        seed: Seeds the initial weights and the crops.

    Returns:
        The codec's Flax variables.
    """
    codec, rng, audio = _build_codec(sample_rate), np.random.default_rng(seed), np.concatenate(clips)
    crop_length = _CROP_FRAME_COUNT * codec.bin_count
    params = jax.jit(codec.init)(jax.random.key(seed), np.zeros((1, crop_length), np.float32), jax.random.key(0))
    optimiser_state = _OPTIMISER.init(params)
    for step in range(step_count):
        start_samples = rng.integers(len(audio) - crop_length, size=_BATCH_SIZE)
        crops = np.stack([audio[start : start + crop_length] for start in start_samples])
        decoded, pullback = _run_forward(codec, params, crops, step)
        audio_gradient = sum(
            weight * np.asarray(_compile_loss_gradient(loss)(jnp.asarray(crops), decoded))
            for loss, weight in recipe.weights.items()
        )
        learning_rate = recipe.learning_rate * min((step + 1) / 20, 1, 2 * (1 - step / step_count))
        params, optimiser_state = _update_params(params, optimiser_state, pullback, audio_gradient, learning_rate)
    return params


def apply_codec(params: Any, clips: list[np.ndarray], sample_rate: int) -> list[np.ndarray]:
    """Encodes and decodes clips.

    Args:
        params: A result of `train_codec`.
        clips: Mono audio, each [samples].
        sample_rate: In Hz, as in training.

    Returns:
        The decoded clips, with the same shapes.
    """
    codec = _build_codec(sample_rate)
    padded_length = -(-max(map(len, clips)) // codec.bin_count) * codec.bin_count
    batch = np.stack([np.pad(clip, (0, padded_length - len(clip))) for clip in clips])
    decoded = _run_forward(codec, params, batch, 0)[0]
    return [row[: len(clip)] for row, clip in zip(np.asarray(decoded), clips, strict=True)]
