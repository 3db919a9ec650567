"""Noise shaping for a transform coder, learned with `jaxpeaq.loss`.

A small Flax network maps each frame's band levels to each band's quantiser step size. The noise power is fixed, so
mean squared error is the same for all step sizes. The baseline therefore minimises the bit rate for that error, as
coders trained on it do, which makes the noise white.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.signal import istft, stft

import jaxpeaq
from jaxpeaq.scenes.synthesis import song

SAMPLE_RATE, FFT_SIZE, BAND_COUNT, CROP_LENGTH = 48_000, 1024, 32, 24_064
_BIN_PITCHES = np.arcsinh(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE) / 650)
_BAND_INDICES = np.minimum(_BIN_PITCHES / _BIN_PITCHES[-1] * BAND_COUNT, BAND_COUNT - 1).astype(int)
_BAND_WEIGHTS = np.eye(BAND_COUNT, dtype=np.float32)[_BAND_INDICES] / np.bincount(_BAND_INDICES).astype(np.float32)


class StepSizes(nn.Module):
    @nn.compact
    def __call__(self, levels: Array) -> Array:
        """Maps [frames, bands] log amplitudes to log step sizes."""
        hidden = nn.gelu(nn.Dense(64)(levels / 4))
        level_slope = self.param("level_slope", nn.initializers.zeros, BAND_COUNT)
        return nn.Dense(BAND_COUNT, kernel_init=nn.initializers.zeros)(hidden) + level_slope * levels


def compute_step_sizes(params: Any, audio: Array) -> tuple[Array, Array]:
    spectrum = stft(audio, nperseg=FFT_SIZE)[2].T
    power = jnp.abs(spectrum) ** 2
    levels = 0.5 * jnp.log(power @ _BAND_WEIGHTS / power.mean() + 1e-8)
    return spectrum, jnp.exp(jnp.asarray(StepSizes().apply(params, levels)))[:, _BAND_INDICES]


def simulate_coding(params: Any, audio: Array, key: Array, snr_db: float) -> Array:
    """Adds the error of a quantiser with subtractive dither: uniform noise, one step wide, scaled to `snr_db`."""
    spectrum, step_sizes = compute_step_sizes(params, audio)
    error = jax.random.uniform(key, (2, *spectrum.shape)) - 0.5
    noise = istft((step_sizes * (error[0] + 1j * error[1])).T, nperseg=FFT_SIZE)[1][: len(audio)]
    return audio + noise * audio.std() / noise.std() * 10 ** (-snr_db / 20)


def compute_perceptual_loss(params: Any, audio: Array, key: Array, snr_db: float) -> Array:
    return jaxpeaq.loss(audio, simulate_coding(params, audio, key, snr_db))


def compute_squared_error(params: Any, audio: Array, key: Array, snr_db: float) -> Array:
    """Returns the error at a fixed bit rate (a fixed mean log step size), for a signal of unit power."""
    _, step_sizes = compute_step_sizes(params, audio)
    return jnp.mean((step_sizes / jnp.exp(jnp.log(step_sizes).mean())) ** 2)


def train_network(objective: Callable[..., Array], clips: list[np.ndarray], snr_db: float, step_count: int) -> Any:
    params = StepSizes().init(jax.random.key(0), jnp.zeros((1, BAND_COUNT)))
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, step_count))

    @jax.jit
    def train_step(params: Any, optimiser_state: Any, crops: Array, key: Array) -> tuple[Any, Any]:
        batch_objective = jax.vmap(partial(objective, snr_db=snr_db), (None, 0, 0))
        gradients = jax.grad(lambda p: batch_objective(p, crops, jax.random.split(key, len(crops))).mean())(params)
        updates, optimiser_state = optimiser.update(gradients, optimiser_state)
        return optax.apply_updates(params, updates), optimiser_state

    rng, optimiser_state = np.random.default_rng(0), optimiser.init(params)
    for step in range(step_count):
        batch_clips = [clips[index] for index in rng.integers(len(clips), size=4)]
        crops = np.stack([clip[rng.integers(len(clip) - CROP_LENGTH) :][:CROP_LENGTH] for clip in batch_clips])
        params, optimiser_state = train_step(params, optimiser_state, crops, jax.random.key(step))
    return params


if __name__ == "__main__":
    songs, validation_clip = [song(seed, 3, SAMPLE_RATE) for seed in range(6)], jnp.asarray(song(6, 3, SAMPLE_RATE))
    for name, objective in (("mean squared error", compute_squared_error), ("jaxpeaq.loss", compute_perceptual_loss)):
        params = train_network(objective, songs, snr_db=25, step_count=100)
        decoded = simulate_coding(params, validation_clip, jax.random.key(1), snr_db=25)
        print(f"trained with {name}: ODG {jaxpeaq.odg(validation_clip, decoded):.2f}")
