"""The damage guard, on synthetic scores and simulated damage."""

from functools import cache

import jax
import numpy as np
import pytest
from scipy.signal import butter, sosfilt

from jaxpeaq.scenes.synthesis import song, synthesise_rumble
from jaxpref.clips import compute_clip_features
from jaxpref.model.guard import apply_guard, build_guard
from tests.support import add_noise

LEARNED_SCORES = np.float32([-1, 1])


def compute_version_cues(audio):
    """Returns the cues of the clean, clipped, noisy and muffled versions."""
    limit, low_pass = 0.2 * np.abs(audio).max(), butter(6, 2000, fs=32_000, output="sos")
    versions = audio, np.clip(audio, -limit, limit), add_noise(audio, 15), np.float32(sosfilt(low_pass, audio))
    return np.array([compute_clip_features(version)[1] for version in versions])


@cache
def compute_song_cues(seed):
    return compute_version_cues(song(seed, 0.5, 32_000))


def compute_guarded_scores(guard, scores, cues):
    return apply_guard(guard, np.float32(scores), np.zeros(len(cues), np.float32), cues)


def test_damage_absent_from_the_study_ranks_last_for_any_network_score():
    cues = compute_song_cues(0)
    scores, excess_damage = compute_guarded_scores(build_guard(LEARNED_SCORES, cues[:1]), [-1, 1e4, 1e4, 1e4], cues)
    assert scores[0] == -1 and (scores[1:] < -1).all()
    np.testing.assert_array_equal(excess_damage[1:].argmax(axis=1), [0, 1, 2])


@pytest.mark.parametrize("score", [-30, 0, 30])
@pytest.mark.parametrize("song_seed", [0, 7, 8], ids=["study_song", "new_song", "other_new_song"])
def test_scores_of_clips_like_the_studys_are_unchanged(score, song_seed):
    """Equal scores for all versions stand for an untrained network, and ±30 for a listener unlike the study's."""
    guard = build_guard(LEARNED_SCORES, np.concatenate([compute_song_cues(seed) for seed in range(4)]))
    scores, excess_damage = compute_guarded_scores(guard, [score] * 4, compute_song_cues(song_seed))
    assert (scores == score).all() and not excess_damage.any()


def test_the_studys_damage_is_not_tolerated_in_dissimilar_audio():
    cues = compute_version_cues(4 * np.diff(synthesise_rumble(0, 0.5, 32_000), prepend=np.float32(0)))[:2]
    scores, _ = compute_guarded_scores(build_guard(LEARNED_SCORES, compute_song_cues(0)[:2]), [-1e4, 1e4], cues)
    assert scores[0] > scores[1]


def test_the_gradient_is_zero_at_a_study_clip():
    cues = compute_song_cues(0)
    guard = build_guard(LEARNED_SCORES, cues)
    assert not jax.grad(lambda x: compute_guarded_scores(guard, [0] * 4, x).scores.sum())(cues).any()
