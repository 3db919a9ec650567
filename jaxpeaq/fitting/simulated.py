"""Simulated degradations of a listening test's references, which constrain a fit outside the rated stimuli.

A listening test covers a narrow range of quality. These stimuli fix the ends of the scale, the order within each
series of increasing degradation, and a penalty for artefacts that the tests lack.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import ShortTimeFFT
from tqdm import tqdm

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.fitting.stimuli import build_measurement_model
from jaxpeaq.io.audio.recording import FileSource, Recording
from jaxpeaq.measures import movs as measure_movs
from jaxpeaq.output_variables import SPATIAL_MOV_NAMES
from jaxpeaq.sample_format import convert_to_float
from jaxpeaq.scenes.rendering import apply_low_pass

type Bounds = tuple[int, int]  # the lowest and highest rating assumed to be plausible. They are deliberately wide.

_EXCERPT_SECONDS = 4
# Before clipping, the scale extends to 105.5.
_IDENTICAL_BOUNDS, _UNRELATED_BOUNDS, _FULL_SCALE_BOUNDS = (101, 106), (0, 12), (0, 106)
# Each step has an SNR in dB or a cutoff in Hz, and its bounds. The cutoffs include those of BS.1534's two anchors.
_WHITE_NOISE_STEPS = ((45, (50, 100)), (27, _FULL_SCALE_BOUNDS), (10, (0, 50)))
_SHAPED_NOISE_STEPS = ((40, (85, 101)), (30, (65, 95)), (20, (40, 80)), (12, (20, 55)), (5, (5, 35)))
_LOW_PASS_STEPS = ((11_000, _FULL_SCALE_BOUNDS), (7000, (30, 70)), (3500, (10, 35)), (1500, (0, 25)))
_BURST_BOUNDS, _PRE_ECHO_BOUNDS, _SPATIAL_ERROR_BOUNDS = (30, 80), (20, 65), (30, 80)
_BURST_SECONDS, _BURST_SNR_DB, _EXCERPT_REPEAT_COUNT = 0.5, 10, 15
_BEAT_PERIOD_SAMPLES, _BEAT_DECAY_SAMPLES = SAMPLE_RATE // 4, SAMPLE_RATE // 50
# The steps of the coding artefacts' ladders, from mild to severe. They have an order and no bounds.
_LADDER_CUTOFFS_HZ = (14_000, 10_000, 7000, 5000)
_HIGH_BAND_START_HZ, _HIGH_BAND_SNRS_DB = 4000, (18, 11, 4, -3)
_SUBSTITUTION_START_FREQUENCIES_HZ = (10_000, 7000, 4500, 2500)
_PRE_ECHO_SNRS_DB = (27, 20, 13, 6)


class _OrderConstraint(NamedTuple):
    margin_points: float  # by which a stimulus should score below the previous one
    loss_weight: float


_NO_ORDER, _SERIES_ORDER, _LADDER_ORDER = _OrderConstraint(0, 0), _OrderConstraint(3, 1), _OrderConstraint(8, 10)


class SimulatedStimuli(NamedTuple):
    movs: np.ndarray  # [stimuli, MOVs]
    bounds: np.ndarray  # [stimuli, 2], the lowest and highest plausible rating
    order_constraints: np.ndarray  # [stimuli, 2], the fields of `_OrderConstraint`
    reference_indices: np.ndarray  # [stimuli]


class _SimulatedPair(NamedTuple):
    reference: np.ndarray  # [samples, channels]
    test: np.ndarray
    bounds: Bounds
    order_constraint: _OrderConstraint = _NO_ORDER


def _scale_to_snr(noise: np.ndarray, audio: np.ndarray, snr_db: float) -> np.ndarray:
    return (noise * audio.std() / (noise.std() + 1e-12) * 10 ** (-snr_db / 20)).astype(np.float32)


def _generate_degradation_series(
    audio: np.ndarray, unrelated_audio: np.ndarray, noise: np.ndarray
) -> Iterator[_SimulatedPair]:
    yield _SimulatedPair(audio, audio, _IDENTICAL_BOUNDS)
    for snr_db, bounds in _WHITE_NOISE_STEPS:
        yield _SimulatedPair(audio, audio + _scale_to_snr(noise, audio, snr_db), bounds, _SERIES_ORDER)
    shaped_noise = _shape_noise(noise, audio, 1024)
    for step, (snr_db, bounds) in enumerate(_SHAPED_NOISE_STEPS):
        test = audio + _scale_to_snr(shaped_noise, audio, snr_db)
        yield _SimulatedPair(audio, test, bounds, _SERIES_ORDER if step else _NO_ORDER)
    for step, (cutoff_hz, bounds) in enumerate(_LOW_PASS_STEPS):
        yield _SimulatedPair(audio, apply_low_pass(audio, cutoff_hz), bounds, _SERIES_ORDER if step else _NO_ORDER)
    yield _SimulatedPair(audio, np.roll(audio[::-1], len(audio) // 3, axis=0), _UNRELATED_BOUNDS)
    replacement = np.resize(unrelated_audio.mean(axis=1), audio.T.shape).T
    yield _SimulatedPair(audio, _scale_to_snr(replacement, audio, 0), _UNRELATED_BOUNDS)


def _generate_temporal_artefacts(audio: np.ndarray, noise: np.ndarray) -> Iterator[_SimulatedPair]:
    """Yields one noise burst in a minute of audio, and pre-echo before drum beats."""
    reference = np.tile(audio, (_EXCERPT_REPEAT_COUNT, 1))
    burst, test = _scale_to_snr(noise, audio, _BURST_SNR_DB)[: int(_BURST_SECONDS * SAMPLE_RATE)], reference.copy()
    test[len(reference) // 2 :][: len(burst)] += burst
    yield _SimulatedPair(reference, test, _BURST_BOUNDS)
    drums, (test,) = _simulate_pre_echo(audio, noise, [12])
    yield _SimulatedPair(drums, test, _PRE_ECHO_BOUNDS)


def _simulate_pre_echo(
    audio: np.ndarray, noise: np.ndarray, snrs_db: Sequence[float]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns `audio` with drum beats, and for each of `snrs_db` a copy with noise spread over 85 ms around them."""
    envelope = np.exp(-(np.arange(len(audio)) % _BEAT_PERIOD_SAMPLES) / _BEAT_DECAY_SAMPLES)
    beats = _scale_to_snr(noise[::-1] * envelope[:, None], audio, 6)
    drums, spread_noise = beats + audio / 4, _shape_noise(noise, beats, 4096)
    return drums, [drums + _scale_to_snr(spread_noise, beats, snr_db) for snr_db in snrs_db]


def generate_coding_ladders(audio: np.ndarray, noise: np.ndarray) -> Iterator[_SimulatedPair]:
    """Yields ladders of low-pass filtering, noise in high bands, noise substituted for tones, and pre-echo.

    Args:
        audio: [samples, channels].
        noise: white noise of the same shape.
    """
    shaped_noise = _shape_noise(noise, audio, 2048)

    def make_high_band_noise(start_hz: float, snr_db: float) -> np.ndarray:
        noise_band, audio_band = (x - apply_low_pass(x, start_hz) for x in (shaped_noise, audio))
        return _scale_to_snr(noise_band, audio_band, snr_db)

    ladders = [
        (audio, [apply_low_pass(audio, cutoff_hz) for cutoff_hz in _LADDER_CUTOFFS_HZ]),
        (audio, [audio + make_high_band_noise(_HIGH_BAND_START_HZ, snr_db) for snr_db in _HIGH_BAND_SNRS_DB]),
        (audio, [apply_low_pass(audio, hz) + make_high_band_noise(hz, 0) for hz in _SUBSTITUTION_START_FREQUENCIES_HZ]),
        _simulate_pre_echo(audio, noise, _PRE_ECHO_SNRS_DB),
    ]
    for reference, tests in ladders:
        for step, test in enumerate(tests):
            yield _SimulatedPair(reference, test, _FULL_SCALE_BOUNDS, _LADDER_ORDER if step else _NO_ORDER)


def _generate_spatial_errors(audio: np.ndarray, unrelated_audio: np.ndarray) -> Iterator[_SimulatedPair]:
    """Yields a source displaced by a level difference, then by a time difference, and a stereo mix reduced to mono."""
    mono = audio.mean(axis=1)
    diotic = np.stack([mono, mono], axis=1)
    yield _SimulatedPair(diotic, diotic * np.array([1.3, 0.5], np.float32), _SPATIAL_ERROR_BOUNDS)
    yield _SimulatedPair(diotic, np.stack([mono, np.roll(mono, SAMPLE_RATE // 2000)], axis=1), _SPATIAL_ERROR_BOUNDS)
    side = _scale_to_snr(np.resize(unrelated_audio.mean(axis=1), len(mono)), mono, 3)
    yield _SimulatedPair(np.stack([mono + side, mono - side], axis=1), diotic, (0, _SPATIAL_ERROR_BOUNDS[1]))


def _shape_noise(noise: np.ndarray, audio: np.ndarray, window_length: int) -> np.ndarray:
    """Gives `noise` the time-frequency envelope of `audio`, like a transform codec's quantisation noise."""
    transform = ShortTimeFFT.from_window("hann", SAMPLE_RATE, window_length, window_length // 2)
    envelope = np.sqrt(np.abs(uniform_filter1d(np.abs(transform.stft(audio.T)) ** 2, 7, axis=1)))
    return transform.istft(envelope * transform.stft(noise.T), k1=len(audio)).T


def _read_loudest_excerpt(path: Path) -> np.ndarray:
    audio, sample_count = convert_to_float(Recording(FileSource(path)).head_samples), _EXCERPT_SECONDS * SAMPLE_RATE
    offsets = range(0, max(len(audio) - sample_count, 1), SAMPLE_RATE)
    return max((audio[offset : offset + sample_count] for offset in offsets), key=np.std).copy()


def simulate_stimuli(reference_paths: Sequence[Path], mov_names: Sequence[str]) -> SimulatedStimuli:
    """Degrades an excerpt of each reference and measures the MOVs.

    A type of artefact is omitted if no MOV detects it, because the other MOVs' weights would be biased to compensate.

    Args:
        reference_paths: the audio files.
        mov_names: the MOVs to measure.

    Returns:
        The stimuli whose MOVs are all finite.
    """
    model, rng, records = build_measurement_model(mov_names), np.random.default_rng(0), []
    excerpts = list(map(_read_loudest_excerpt, reference_paths))
    for reference_index, audio in enumerate(tqdm(excerpts, "simulated damage", unit="reference")):
        # Reversed, so that it is unrelated even if two items have the same reference.
        unrelated_audio = excerpts[reference_index - 1][::-1]
        noise = rng.standard_normal(audio.shape, np.float32)
        pairs = [*_generate_degradation_series(audio, unrelated_audio, noise)]
        if {"BriefDamage", "PreEcho"} <= set(mov_names):
            pairs += [*_generate_temporal_artefacts(audio, noise), *generate_coding_ladders(audio, noise)]
        pairs += () if SPATIAL_MOV_NAMES.isdisjoint(mov_names) else _generate_spatial_errors(audio, unrelated_audio)
        for reference, test, bounds, order_constraint in pairs:
            movs = measure_movs(reference.T, test.T, model=model)
            records.append(([movs[name] for name in mov_names], bounds, order_constraint, reference_index))
    stimuli = SimulatedStimuli(*map(np.array, zip(*records, strict=True)))
    return SimulatedStimuli(*(field[np.isfinite(stimuli.movs).all(axis=1)] for field in stimuli))
