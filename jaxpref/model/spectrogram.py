"""PANNs' front end, the log-mel spectrogram of 32 kHz mono audio, and its augmentation in training."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq import InputError
from jaxpeaq.ops.framing import extract_frames
from jaxpeaq.ops.numerics import compute_squared_magnitude, convert_to_db, make_constant, multiply_matrices
from jaxpeaq.ops.samples import validate_length

SAMPLE_RATE = 32_000
HOP_SAMPLES = 320
MEL_BIN_COUNT = 64
_WINDOW_SAMPLES = 1024


def _build_mel_filters() -> np.ndarray:
    """Returns [FFT bins, mel bins]: Slaney's area-normalised triangular filters from 50 Hz to 14 kHz.

    They equal librosa's, which takes over a second to provide them.
    """
    log_step = np.log(6.4) / 27  # per mel. The scale is linear up to 15 mel at 1 kHz, and logarithmic above.
    edges_mel = np.linspace(50 * 15 / 1000, 15 + np.log(14) / log_step, MEL_BIN_COUNT + 2)
    edges_hz = np.where(edges_mel < 15, edges_mel * 1000 / 15, 1000 * np.exp(log_step * (edges_mel - 15)))
    bin_frequencies = np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / SAMPLE_RATE)
    triangles = [np.interp(bin_frequencies, edges_hz[i : i + 3], [0, 1, 0]) for i in range(MEL_BIN_COUNT)]
    return make_constant(np.transpose(triangles) * 2 / (edges_hz[2:] - edges_hz[:-2]))


def log_mel(audio: ArrayLike, length: ArrayLike | None = None) -> tuple[Array, Array]:
    """Computes PANNs' log-mel spectrogram. The level is never normalised.

    Args:
        audio: float [samples], mono at 32 kHz.
        length: the valid sample count, if the rest is padding.

    Returns:
        The spectrogram [frames, 64] in dB, and the valid frame count.
    """
    audio = jnp.asarray(audio)
    if audio.ndim != 1 or not jnp.issubdtype(audio.dtype, jnp.floating):
        raise InputError(f"audio must be float [samples] at 32 kHz, not {audio.dtype} {audio.shape}")
    audio = audio.astype(jnp.promote_types(audio.dtype, np.float32))
    last_index = validate_length(length, len(audio)) - 1
    # The reflection is about the last valid sample, so padding is never read.
    indices = jnp.abs(jnp.arange(-_WINDOW_SAMPLES // 2, len(audio) + _WINDOW_SAMPLES // 2, dtype=np.int32))
    padded = audio[jnp.maximum(last_index - jnp.abs(last_index - indices), 0)]
    window = make_constant(np.hanning(_WINDOW_SAMPLES + 1)[None, :-1])
    power = compute_squared_magnitude(jnp.fft.rfft(extract_frames(padded, _WINDOW_SAMPLES, HOP_SAMPLES) * window))
    mel = convert_to_db(jnp.maximum(multiply_matrices(power, _build_mel_filters()), 1e-10))
    return mel, (last_index + 1) // HOP_SAMPLES + 1


class LogMel(nn.Module):
    """`log_mel` as a Flax module."""

    def __call__(self, audio: ArrayLike, length: ArrayLike | None = None) -> tuple[Array, Array]:
        return log_mel(audio, length)


class SpecAugment(nn.Module):
    """SpecAugment (Park et al., 2019), which sets random stripes of time and of frequency to zero."""

    stripe_count: int = 2
    max_time_width: int = 64  # frames
    max_frequency_width: int = 4  # mel bins

    def __call__(self, spectrogram: Array, frame_counts: Array, keys: Array) -> Array:
        """Masks a batch of spectrograms.

        Args:
            spectrogram: [clips, frames, bins].
            frame_counts: [clips], of valid frames.
            keys: [clips], PRNG keys.

        Returns:
            An array with the shape of `spectrogram`.
        """
        uniforms = jax.vmap(lambda key: jax.random.uniform(key, (2, 2, self.stripe_count, 1)), out_axes=2)(keys)
        _, padded_frame_count, bin_count = spectrogram.shape
        # The paper's clips last 10 s or more. Its widest stripes would erase a short clip.
        time_mask = _compute_keep_mask(
            uniforms[0], padded_frame_count, frame_counts, jnp.minimum(self.max_time_width, frame_counts // 5)
        )
        frequency_mask = _compute_keep_mask(
            uniforms[1],
            bin_count,
            jnp.full_like(frame_counts, bin_count),
            jnp.full_like(frame_counts, self.max_frequency_width),
        )
        return jnp.where(time_mask[:, :, None] & frequency_mask[:, None, :], spectrogram, 0)


def _compute_keep_mask(uniforms: Array, axis_length: int, valid_lengths: Array, max_widths: Array) -> Array:
    """Returns [clips, axis_length], False inside stripes. `uniforms` is [width and position, clips, stripes, 1]."""
    width = jnp.floor(uniforms[0] * max_widths[:, None, None])
    offset = jnp.arange(axis_length)[None, None] - jnp.floor(uniforms[1] * (valid_lengths[:, None, None] - width))
    return ((offset < 0) | (offset >= width)).all(axis=1)
