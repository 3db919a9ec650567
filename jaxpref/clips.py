"""Decoding of clips, and their features on the host: the log-mel spectrogram and the damage cues."""

from pathlib import Path

import jax
import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.tables.table import Row, is_blank
from jaxpref.model.cnn6 import MIN_FRAME_COUNT
from jaxpref.model.damage import compute_damage_cues
from jaxpref.model.spectrogram import HOP_SAMPLES, SAMPLE_RATE, log_mel

MAX_CLIP_SECONDS = 60


def read_clip(path: Path) -> np.ndarray:
    """Decodes a clip, and raises an `InputError` if it is too short for CNN6 or longer than `MAX_CLIP_SECONDS`.

    Args:
        path: an audio file, with any sample rate and channel count.

    Returns:
        [samples], mono at 32 kHz.
    """
    from jaxpeaq.io.audio.recording import read_mono  # Imported here so that `import jaxpref` loads no decoder.

    min_sample_count, max_sample_count = MIN_FRAME_COUNT * HOP_SAMPLES, MAX_CLIP_SECONDS * SAMPLE_RATE
    audio = read_mono(path, SAMPLE_RATE, max_sample_count + 1)
    if not min_sample_count <= len(audio) <= max_sample_count:
        raise InputError(f"{path}: a clip must last from {min_sample_count / SAMPLE_RATE} to {MAX_CLIP_SECONDS} s")
    return audio


def get_reference_path(row: Row) -> Path | None:
    """Returns the path in the `reference` column of `row`, or None if that column is absent or blank."""
    return None if is_blank(row.cells.get("reference", "")) else row.get_path("reference")


def pad_clip(audio: np.ndarray) -> np.ndarray:
    """Zero-pads `audio` [samples] to a power of two, so that clips of many lengths compile few shapes."""
    return np.pad(audio, (0, (1 << (len(audio) - 1).bit_length()) - len(audio)))


@jax.jit
def _compute_padded_features(audio: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    mel, frame_count = log_mel(audio, length)
    return mel, frame_count, compute_damage_cues(audio, length, mel, frame_count)


def compute_clip_features(audio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes the features that training needs.

    Args:
        audio: float [samples], mono at 32 kHz.

    Returns:
        The log-mel spectrogram [frames, 64] in dB, and the damage cues [87].
    """
    mel, frame_count, cues = jax.device_get(_compute_padded_features(pad_clip(audio), np.int32(len(audio))))
    return mel[:frame_count].copy(), cues
