"""A no-reference detector of clipping, additive noise and low-pass filtering.

A small MLP reads cues that depend on neither the clip's level nor its duration. tools/fit_damage.py fits it.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ops.numerics import convert_to_db, multiply_matrices

DETECTOR_PATH = Path(__file__).parent / "damage.json"
FORMAT, VERSION = "jaxpref-damage", 1
DAMAGE_KINDS = ("clipped", "noisy", "muffled")
_BAND_COUNT = 16
_DYNAMIC_RANGE_DB = 80  # A band that is further below the clip's level counts as empty.
_NORM_ORDERS = (1, 4, 8, 16, 64)
_EPSILON = 1e-20
type DetectorLayers = list[dict[str, np.ndarray]]


def compute_damage_cues(audio: Array, length: Array, mel: Array, frame_count: Array) -> Array:
    """Computes the detector's input features for one clip.

    Args:
        audio: [samples] at 32 kHz.
        length: the valid sample count.
        mel: [frames, 64], the log-mel spectrogram of `audio` in dB.
        frame_count: the valid frame count.

    Returns:
        [87], in units of 10 dB.
    """
    return jnp.concatenate([_compute_spectral_cues(mel, frame_count), _compute_waveform_cues(audio, length)]) / 10


def _compute_spectral_cues(mel: Array, frame_count: Array) -> Array:
    """Returns each band's mean power, mean level, power-weighted level, noise floor and valley depth, in dB."""
    frame_mask = (jnp.arange(len(mel), dtype=np.int32) < frame_count)[:, None]
    power = jnp.where(frame_mask, 10 ** (mel / 10), 0)
    power_weights = power.sum(axis=1, keepdims=True) / power.sum()
    uniform_weights = frame_mask / frame_count.astype(mel.dtype)
    power = power / (uniform_weights * power).sum() + 10 ** (-_DYNAMIC_RANGE_DB / 10)
    power = power.reshape(len(mel), _BAND_COUNT, -1)
    band_power = power.mean(axis=2)
    level = convert_to_db(band_power)
    valley_depth = level - convert_to_db(power).mean(axis=2)
    mean_power, mean_level, weighted_level, mean_inverse_amplitude, mean_valley_depth = (
        (weights * x).sum(axis=0)
        for weights, x in (
            (uniform_weights, band_power),
            (uniform_weights, level),
            (power_weights, level),
            (uniform_weights, band_power**-0.5),
            (power_weights, valley_depth),
        )
    )
    return jnp.concatenate(
        [
            convert_to_db(mean_power),
            mean_level,
            weighted_level,
            -2 * convert_to_db(mean_inverse_amplitude),
            4 * mean_valley_depth,
        ]
    )


def _compute_waveform_cues(audio: Array, length: Array) -> Array:
    """Returns generalised crest factors, and the slope near the peaks relative to the overall slope, in dB."""
    audio = jnp.where(jnp.arange(len(audio), dtype=np.int32) < length, audio, 0)
    magnitude = jnp.abs(audio) / (jnp.abs(audio).max() + _EPSILON)

    def compute_norm_db(order: int) -> Array:
        return 2 * convert_to_db(jnp.sum(magnitude**order) / length.astype(magnitude.dtype) + _EPSILON) / order

    def compute_slope_db(exponent: int) -> Array:
        weights = jnp.minimum(magnitude[1:], magnitude[:-1]) ** exponent
        return convert_to_db(jnp.sum(weights * jnp.diff(magnitude) ** 2) / (weights.sum() + _EPSILON) + 1e-8)

    crest_factors = [4 * (compute_norm_db(order) - compute_norm_db(2)) for order in _NORM_ORDERS]
    peak_slopes = [compute_slope_db(exponent) - compute_slope_db(1) for exponent in (4, 16)]
    return jnp.stack([*crest_factors, *peak_slopes])


def compute_raw_damage(layers: DetectorLayers, cues: Array) -> Array:
    """Evaluates the detector, without clamping its output.

    Args:
        layers: the MLP's kernels and biases.
        cues: [clips, cues], from `compute_damage_cues`.

    Returns:
        [clips, kinds], in the order of `DAMAGE_KINDS`: near or below 0 for clean audio, and near 5 for severe damage.
    """
    x = cues
    for layer in layers[:-1]:
        x = jax.nn.relu(multiply_matrices(x, layer["kernel"]) + layer["bias"][None])
    return multiply_matrices(x, layers[-1]["kernel"]) + layers[-1]["bias"][None]


def load_detector_layers() -> DetectorLayers:
    """Returns the float32 parameters in `DETECTOR_PATH`."""
    layers = json.loads(DETECTOR_PATH.read_bytes())["layers"]
    return [{name: np.array(values, np.float32) for name, values in layer.items()} for layer in layers]
