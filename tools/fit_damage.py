"""Training of the damage guard's no-reference detector, on clean recordings with simulated degradations.

python -m tools.fit_damage --ratings=TABLE[,TABLE...]

It uses only the tables' references, and no rating or rated stimulus. It overwrites jaxpref/model/damage.json.
"""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import soxr
from absl import app, flags
from numpy.random import Generator
from scipy import signal
from tqdm import trange

from jaxpeaq.io.audio.reading import read_audio
from jaxpeaq.io.files import write_atomically
from jaxpeaq.io.ratings.reading import read_ratings
from jaxpeaq.sample_format import convert_to_float
from jaxpeaq.scenes.synthesis import song, synthesise_rumble
from jaxpref.clips import compute_clip_features
from jaxpref.model import damage
from jaxpref.model.spectrogram import SAMPLE_RATE

_RATINGS = flags.DEFINE_list("ratings", None, "Listening tests, whose references are the recordings.", required=True)
_SOURCE_SAMPLE_RATE, _EXCERPT_COUNT, _STEP_COUNT, _HIDDEN_SIZES = 48_000, 3000, 12_000, (48, 24)
# The minimum increase in predicted damage over the clean version. `_ZERO_TARGET` requires no change.
_SEVERE_TARGET, _MILD_TARGET, _ZERO_TARGET = 1.5, 0.3, 0.0
_TARGET_KIND_MASK = np.vstack([np.zeros((3, 3)), np.eye(3), np.eye(3)]) > 0  # [versions, damage kinds]
type LabelledAudio = tuple[np.ndarray, float]  # [samples, channels] audio and its target


def _draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _apply_frequency_response(audio: np.ndarray, sample_rate: int, frequencies_hz: Any, gains_db: Any) -> np.ndarray:
    gain = 10 ** (np.interp(np.fft.rfftfreq(len(audio), 1 / sample_rate), frequencies_hz, gains_db) / 20)
    return np.fft.irfft(np.fft.rfft(audio, axis=0) * gain[:, None].astype(np.float32), len(audio), axis=0)


def _equalise_randomly(audio: np.ndarray, sample_rate: int, rng: Generator, gain_std_db: float) -> np.ndarray:
    return _apply_frequency_response(audio, sample_rate, np.geomspace(60, 16_000, 7), rng.normal(0, gain_std_db, 7))


def _generate_excerpt(collections: list[list[np.ndarray]], rng: Generator) -> tuple[np.ndarray, int]:
    """Returns a [samples, channels] excerpt and its sample rate, augmented by mixing, speed change and equalisation.

    Some excerpts get extreme augmentation, since clean audio is not always speech or music.
    """
    is_extreme = rng.random() < 0.3
    sample_rate = int(rng.choice([16_000, 24_000, 32_000, 48_000], p=[0.1, 0.15, 0.35, 0.4]))
    sample_count = int(sample_rate * rng.choice([0.5, 1, 2, 4], p=[0.2, 0.3, 0.3, 0.2]))
    mix = np.zeros((sample_count, rng.choice([1, 2])), np.float32)
    for source_index in range(rng.choice([1, 2, 3], p=[0.6, 0.25, 0.15])):
        collection = collections[rng.integers(len(collections))]
        source = collection[rng.integers(len(collection))]
        playback_rate = _SOURCE_SAMPLE_RATE * (
            _draw_log_uniform(rng, 0.6, 5) if is_extreme else _draw_log_uniform(rng, 0.8, 1.25)
        )
        source = np.tile(source, (int(sample_count * playback_rate / sample_rate) // len(source) + 1, 1))
        source_sample_count = int(sample_count * playback_rate / sample_rate) + 1
        candidates = (
            source[offset : offset + source_sample_count]
            for offset in rng.integers(max(len(source) - source_sample_count, 1), size=2)
        )
        audio = soxr.resample(max(candidates, key=np.std), playback_rate, sample_rate)[:sample_count, : mix.shape[1]]
        pan = rng.uniform(0.5, 1, mix.shape[1]) * (_draw_log_uniform(rng, 0.2, 1) if source_index else 1)
        mix[: len(audio)] += audio / (audio.std() + 1e-9) * pan
    if not mix.any():
        return _generate_excerpt(collections, rng)
    mix = _equalise_randomly(mix, sample_rate, rng, rng.uniform(0, 9 if is_extreme else 5))
    if is_extreme and rng.random() < 0.6:
        cutoff_hz = _draw_log_uniform(rng, 200, 3000)
        mix = _apply_frequency_response(mix, sample_rate, [cutoff_hz / 2, cutoff_hz], [-rng.uniform(20, 90), 0])
    return mix / np.abs(mix).max() * _draw_log_uniform(rng, 0.05, 1), sample_rate


def _clip_randomly(audio: np.ndarray, rng: Generator) -> LabelledAudio:
    clipped_fraction = _draw_log_uniform(rng, 0.003, 0.7)
    limit = max(np.quantile(np.abs(audio[::7]), 1 - clipped_fraction), 0.01 * np.abs(audio).max())
    if clipped_fraction > 0.1 and rng.random() < 0.25:
        return limit * np.tanh(audio / limit), _SEVERE_TARGET if limit < 0.2 * np.abs(audio).max() else _MILD_TARGET
    is_severe = clipped_fraction > 0.01 and limit < 0.6 * np.abs(audio).max()
    return np.clip(audio, -limit, limit), _SEVERE_TARGET if is_severe else _MILD_TARGET


def _add_noise(audio: np.ndarray, sample_rate: int, rng: Generator) -> LabelledAudio:
    frequencies_hz, snr_db = np.geomspace(30, 24_000, 11), rng.uniform(-3, 36)
    tilt_db = rng.choice([0, 0, rng.uniform(-3.5, 1), -3]) * np.log2(frequencies_hz)
    noise = _apply_frequency_response(
        rng.standard_normal(audio.shape, np.float32), sample_rate, frequencies_hz, tilt_db
    )
    return audio + noise * audio.std() / noise.std() * 10 ** (
        -snr_db / 20
    ), _SEVERE_TARGET if snr_db < 26 else _MILD_TARGET


def _apply_low_pass(audio: np.ndarray, sample_rate: int, rng: Generator, cutoff_hz: float) -> np.ndarray:
    if rng.random() < 0.3:
        return _apply_frequency_response(
            audio, sample_rate, [cutoff_hz, cutoff_hz * rng.uniform(1.001, 1.2)], [0, -rng.uniform(50, 140)]
        )
    sections = signal.butter(rng.choice([2, 4, 4, 6, 8, 10]), cutoff_hz, fs=sample_rate, output="sos")
    return (signal.sosfiltfilt if rng.random() < 0.4 else signal.sosfilt)(sections, audio, axis=0)


def _low_pass_randomly(audio: np.ndarray, sample_rate: int, rng: Generator) -> LabelledAudio:
    cutoff_hz = rng.choice([_draw_log_uniform(rng, 500, 4500), rng.uniform(2500, 6500)])
    return _apply_low_pass(
        audio, sample_rate, rng, float(cutoff_hz)
    ), _SEVERE_TARGET if cutoff_hz < 5000 else _MILD_TARGET


def _simulate_codec(audio: np.ndarray, sample_rate: int, rng: Generator) -> np.ndarray:
    """Applies multiplicative noise, spectral holes and a band limit: artefacts that the guard leaves to the ratings."""
    spectrum = signal.stft(audio.T, nperseg=512)[2]
    spectrum *= 1 + _draw_log_uniform(rng, 0.05, 0.6) * rng.standard_normal(spectrum.shape, np.float32)
    spectrum *= rng.random(spectrum.shape) > rng.uniform(-0.3, 0.3)
    decoded = signal.istft(spectrum, nperseg=512)[1].T[: len(audio)]
    return _apply_frequency_response(decoded, sample_rate, rng.uniform(7200, 16_000) + np.array([0, 300]), [0, -90])


def _generate_versions(audio: np.ndarray, sample_rate: int, rng: Generator) -> Iterator[LabelledAudio]:
    yield audio, _ZERO_TARGET
    yield _equalise_randomly(audio, sample_rate, rng, 3), _ZERO_TARGET
    yield _simulate_codec(audio, sample_rate, rng), _ZERO_TARGET
    for _ in range(2):
        yield from (
            _clip_randomly(audio, rng),
            _add_noise(audio, sample_rate, rng),
            _low_pass_randomly(audio, sample_rate, rng),
        )


def generate_examples(collections: list[list[np.ndarray]], excerpt_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns cues [excerpts, versions, cues] and targets [excerpts, versions]. Version 0 is the clean excerpt."""
    rng, all_cues, all_targets = np.random.default_rng(0), [], []
    for _ in trange(excerpt_count, unit="excerpt"):
        audio, sample_rate = _generate_excerpt(collections, rng)
        quantisation_step = rng.choice([2.0**-15, 2.0**-23])
        versions, targets = zip(*_generate_versions(audio, sample_rate, rng), strict=True)
        quantised = (
            (np.round(x / quantisation_step) * quantisation_step).mean(axis=1).astype(np.float32) for x in versions
        )
        all_cues.append([compute_clip_features(soxr.resample(x, sample_rate, SAMPLE_RATE))[1] for x in quantised])
        all_targets.append(targets)
    return np.array(all_cues), np.array(all_targets, np.float32)


def _compute_loss(layers: damage.DetectorLayers, cues: jax.Array, targets: jax.Array) -> jax.Array:
    """Requires a degradation to raise its kind's output and the sum, and other outputs to stay unchanged and near 0."""
    raw_damage = damage.compute_raw_damage(layers, cues.reshape(-1, cues.shape[-1])).reshape(*targets.shape, -1)
    increase = jax.nn.relu(raw_damage) - jax.nn.relu(raw_damage[:, :1])
    shortfall = jax.nn.relu(targets[..., None] - (raw_damage - jax.nn.relu(raw_damage[:, :1])))
    change_penalty = jnp.abs(increase) + 0.3 * jax.nn.relu(raw_damage + 0.2)
    loss_by_kind = jnp.where(_TARGET_KIND_MASK, shortfall, change_penalty * jnp.where(targets > 0, 0.1, 1)[..., None])
    return loss_by_kind.sum(axis=-1).mean() + jnp.mean((targets > 0) * jax.nn.relu(targets - increase.sum(axis=-1)))


def fit_detector(cues: np.ndarray, targets: np.ndarray) -> damage.DetectorLayers:
    rng, mean, std = np.random.default_rng(0), cues.mean((0, 1)), cues.std((0, 1))
    layers: Any = [
        {"kernel": rng.normal(0, input_size**-0.5, (input_size, output_size)), "bias": np.zeros(output_size)}
        for input_size, output_size in pairwise((len(mean), *_HIDDEN_SIZES, len(damage.DAMAGE_KINDS)))
    ]
    optimiser = optax.adamw(optax.cosine_decay_schedule(5e-3, _STEP_COUNT), weight_decay=0.1)

    @jax.jit
    def train_step(layers: Any, optimiser_state: Any, *batch: jax.Array) -> tuple[Any, Any]:
        updates, optimiser_state = optimiser.update(jax.grad(_compute_loss)(layers, *batch), optimiser_state, layers)
        return optax.apply_updates(layers, updates), optimiser_state

    optimiser_state, standardised_cues = optimiser.init(layers), (cues - mean) / std
    for batch_indices in rng.integers(len(cues), size=(_STEP_COUNT, 64)):
        layers, optimiser_state = train_step(
            layers, optimiser_state, standardised_cues[batch_indices], targets[batch_indices]
        )
    input_layer, *other_layers = jax.device_get(layers)
    kernel = input_layer["kernel"] / std[:, None]
    return [{"kernel": kernel, "bias": input_layer["bias"] - mean @ kernel}, *other_layers]


def load_recordings(tables: list[str]) -> list[list[np.ndarray]]:
    """Returns one collection of references for each listening test, followed by one of synthesised audio."""
    references = [sorted({rating.reference for rating in read_ratings(Path(table))})[:100] for table in tables]
    synthesised = [
        (song if seed % 4 else synthesise_rumble)(1000 + seed, 4, _SOURCE_SAMPLE_RATE)[:, None] for seed in range(16)
    ]
    return [
        *([convert_to_float(read_audio(path, _SOURCE_SAMPLE_RATE)) for path in paths] for paths in references),
        synthesised,
    ]


def save_detector(layers: damage.DetectorLayers) -> None:
    rounded = [{name: x.astype(float).round(4).tolist() for name, x in layer.items()} for layer in layers]
    record = {"format": damage.FORMAT, "version": damage.VERSION, "layers": rounded}
    write_atomically(damage.DETECTOR_PATH, json.dumps(record, separators=(",", ":")).encode() + b"\n")


def main(_: list[str]) -> None:
    save_detector(fit_detector(*generate_examples(load_recordings(_RATINGS.value), _EXCERPT_COUNT)))


if __name__ == "__main__":
    app.run(main)
