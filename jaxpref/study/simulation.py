"""A simulated study with the dimensions of the paper's. Its audio, listeners and answers are all synthetic."""

from itertools import combinations
from typing import Any

import numpy as np

from jaxpeaq.scenes.synthesis import song
from jaxpref.clips import compute_clip_features
from jaxpref.model.spectrogram import SAMPLE_RATE
from jaxpref.study.study import Study

SONG_COUNT, LISTENER_COUNT = 7, 23
DEFAULT_CLIP_SECONDS, MIN_MEASURABLE_SECONDS = 0.5, 1.0  # PEAQ excludes the first 0.5 s.
_VOLUMES = (0.35, 1.0)
# Each phone's bass cut-off (Hz), treble tilt (dB per octave) and gain into its amplifier's limiter.
_PHONES = np.array([(120, -3.0, 1.0), (200, 3.0, 2.0), (350, 0.0, 1.0), (550, -5.0, 5.0), (800, 5.0, 3.0)])
_ANSWERED_FRACTION = 0.7  # of the 140 questions, for each listener
_MAX_TIE_MARGIN = 0.25


def _simulate_playback(audio: np.ndarray, phone: np.ndarray, volume: float) -> np.ndarray:
    cutoff, tilt, limiter_gain = phone
    frequency = np.fft.rfftfreq(len(audio), 1 / SAMPLE_RATE) + 1
    response = 10 ** (tilt * np.log2(1 + frequency / 2000) / 20) / np.hypot(1, (cutoff / frequency) ** 2)
    limited = np.tanh(limiter_gain * volume * audio) / limiter_gain
    return np.fft.irfft(np.fft.rfft(limited) * response, len(audio)).astype(np.float32)


def _sample_listeners(rng: np.random.Generator) -> np.ndarray:
    values_by_field: list[Any] = [
        np.arange(21, 62),
        (0, 1),
        (16, 32, 80, 250),
        (5, 10, 20, 40),
        (18e3, 20e3, 28e3),
        range(95, 112),
    ]
    return np.stack([rng.choice(values, LISTENER_COUNT) for values in values_by_field], axis=1).astype(np.float32)


def _compute_z_scores(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / x.std()


def simulate_study(*, seconds: float = DEFAULT_CLIP_SECONDS, listener_effect: float = 0.4, seed: int = 0) -> Study:
    """Simulates a study in which every listener prefers more bass and less distortion.

    Args:
        seconds: the duration of each clip. Below `MIN_MEASURABLE_SECONDS`, the study has no `reference_pairs`.
        listener_effect: the weight of two individual effects. Older listeners prefer more treble, and listeners whose
            headphones have a lower `freq_low` weight bass more.
        seed: for the songs, the listeners and the answers.

    Returns:
        A study of 70 clips and `LISTENER_COUNT` listeners.
    """
    rng = np.random.default_rng(seed)
    songs = [song(seed * SONG_COUNT + index, seconds, SAMPLE_RATE) for index in range(SONG_COUNT)]
    reference_pairs = [
        (volume * audio, _simulate_playback(audio, phone, volume))
        for audio in songs
        for volume in _VOLUMES
        for phone in _PHONES
    ]
    clips, cues = zip(*(compute_clip_features(audio) for _, audio in reference_pairs), strict=True)
    listeners = _sample_listeners(rng)

    group_count = SONG_COUNT * len(_VOLUMES)
    bass, treble, limiter_gain = (
        np.tile(_compute_z_scores(x), group_count) for x in (-np.log(_PHONES[:, 0]), *_PHONES.T[1:])
    )
    volume = np.tile(np.repeat(_VOLUMES, len(_PHONES)), SONG_COUNT)
    common_utility = 0.6 * bass - 0.5 * limiter_gain * volume + 0.3 * rng.standard_normal(len(clips))
    age, freq_low = _compute_z_scores(listeners[:, 0]), _compute_z_scores(np.log(listeners[:, 3]))
    utility = common_utility + listener_effect * (np.outer(age, treble) - np.outer(freq_low, bass))

    questions = [5 * group + np.array(pair) for group in range(group_count) for pair in combinations(range(5), 2)]
    listener_indices, question_indices = np.nonzero(rng.random((LISTENER_COUNT, len(questions))) < _ANSWERED_FRACTION)
    pairs = np.array(questions, np.int32)[question_indices]
    noise = rng.normal(0, 0.9, len(pairs))
    margin = utility[listener_indices, pairs[:, 0]] - utility[listener_indices, pairs[:, 1]] + noise
    pairs, keep_mask = np.where(margin[:, None] > 0, pairs, pairs[:, ::-1]), np.abs(margin) > _MAX_TIE_MARGIN
    return Study(
        "simulated",
        list(clips),
        np.array(cues),
        f"{seconds} s, seed {seed}",
        listeners,
        pairs[keep_mask],
        listener_indices[keep_mask],
        simulated=True,
        items=np.repeat(np.arange(SONG_COUNT), len(_VOLUMES) * len(_PHONES)),
        conditions=tuple(f"phone {index}" for index in range(len(_PHONES))) * group_count,
        reference_pairs=tuple(reference_pairs) if seconds >= MIN_MEASURABLE_SECONDS else (),
    )
