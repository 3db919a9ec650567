"""The MOV that each kind of fault increases, and its effect on `mushra`.

The audio is synthesised, and always stereo so that only one program is compiled.
"""

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.fitting.simulated import generate_coding_ladders
from jaxpeaq.grading.registry import load_model
from jaxpeaq.scenes.rendering import apply_low_pass
from tests.support import SAMPLE_RATE, add_noise, make_music

CLIP = add_noise(make_music(3.0), 55, seed=9)
TIME_SECONDS = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE


def compute_scores(reference, test):
    return {name: float(x) for name, x in jaxpeaq.scores(*np.float32([reference, test]), model="mushra").items()}


def test_identical_signals_have_zero_distortion():
    result = compute_scores(CLIP, CLIP)
    distortion_names = set(load_model("mushra").mov_names) - {"BandwidthRefB", "BandwidthTestB"}
    assert result["mushra"] == 100 and max(result[name] for name in distortion_names) < 0.01
    assert result["BandwidthRefB"] == result["BandwidthTestB"]


def test_score_decreases_along_each_simulated_coding_ladder():
    reference = add_noise(CLIP, 25, seed=4).T
    pairs = list(generate_coding_ladders(reference, np.random.default_rng(0).standard_normal(reference.shape)))
    scores = np.reshape([compute_scores(pair.reference.T, pair.test.T)["mushra"] for pair in pairs], (4, 4))
    assert (np.diff(scores) < 0).all() and (scores[:, -1] < scores[:, 0] - 15).all(), scores
    assert [pair.order_constraint.loss_weight > 0 for pair in pairs] == [False, True, True, True] * 4


def test_one_second_noise_burst_lowers_the_score_of_long_or_noisy_audio():
    def score_with_burst(test, repeat_count):
        reference, test = np.tile(CLIP, repeat_count), np.tile(test, repeat_count)
        test[:, 30 * SAMPLE_RATE : 31 * SAMPLE_RATE] += (add_noise(CLIP, 10) - CLIP)[:, :SAMPLE_RATE]
        return jaxpeaq.score_arrays([(reference, test)], model="mushra", align=False)[0]

    long_result = score_with_burst(CLIP, 200)
    assert long_result["mushra"] < 85 and long_result["unguarded_mushra"] < 95 and long_result["BriefDamage"] > 0.01
    noisy_clip = add_noise(CLIP, 45, seed=3)
    combined_score, burst_score, noise_score = (
        x["unguarded_mushra"]
        for x in (score_with_burst(noisy_clip, 11), score_with_burst(CLIP, 11), compute_scores(CLIP, noisy_clip))
    )
    assert combined_score < min(burst_score + 2, noise_score - 2)


def test_pre_echo_responds_to_noise_before_an_attack_but_not_after():
    seconds_since_attack, noise = TIME_SECONDS % 0.25, add_noise(CLIP, 0, seed=1) - CLIP
    drums = CLIP / 20 + (add_noise(CLIP, -3, seed=2) - CLIP) * np.exp(-seconds_since_attack / 0.02)
    before_attack, after_attack = (
        compute_scores(drums, drums + 0.2 * noise * mask)
        for mask in (seconds_since_attack > 0.235, seconds_since_attack < 0.015)
    )
    assert (
        before_attack["PreEcho"] > 0.05 > 10 * after_attack["PreEcho"]
        and before_attack["mushra"] < after_attack["mushra"] - 10
    )


def test_background_mov_is_higher_for_noise_in_pauses():
    active_mask, noise = TIME_SECONDS % 1 < 0.5, add_noise(CLIP, 25) - CLIP
    paused = CLIP * np.where(active_mask, 1, 0.01)
    active_value, pause_value = (
        compute_scores(paused, paused + noise * mask)["Background"] for mask in (active_mask, ~active_mask)
    )
    assert pause_value > 1.3 * active_value > 0


def test_image_change_follows_the_distance_between_direction_vectors():
    """A source at 2 to 1 in amplitude lies at (0.6, 0.8), and a centred one at (0, 1)."""
    centred = add_noise(CLIP[:1], 0)[[0, 0]]
    for gains, distance in (((1, 0.5), 0.4**0.5), ((1, -1), 2), ((0.5, 0.5), 0)):
        result = compute_scores(centred, centred * np.array(gains)[:, None])
        assert result["ImageChange"] == pytest.approx(distance**2 / (distance**2 + 0.35**2), abs=0.01)


def test_mono_downmix_and_interaural_delay_are_detected():
    wide, centred = np.stack([CLIP[0], make_music(3.0, 1)[0]]), CLIP[[0, 0]]
    assert compute_scores(wide, wide.mean(axis=0)[None][[0, 0]])["ImageChange"] > 0.7
    assert compute_scores(centred, np.stack([centred[0], np.roll(centred[1], 24)]))["mushra"] < 85


def test_lost_bands_increases_with_lower_cutoff_but_not_with_attenuation():
    wideband = add_noise(CLIP, 15)
    results = [
        compute_scores(wideband, apply_low_pass(wideband.T, cutoff_hz).T)
        for cutoff_hz in (14_000, 11_000, 7000, 3500, 1500)
    ]
    assert (np.diff([result["LostBands"] for result in results]) > 0.02).all()
    assert (np.diff([result["unguarded_mushra"] for result in results]) < -3).all()
    assert compute_scores(wideband, wideband / 2)["LostBands"] < results[0]["LostBands"]


def test_deleted_samples_are_a_time_warp_and_a_constant_delay_is_not(file_scorer):
    shortened = np.delete(CLIP, slice(SAMPLE_RATE, SAMPLE_RATE + 2400), axis=1)
    delayed = np.pad(CLIP, ((0, 0), (2400, 0)))
    assert file_scorer(CLIP, shortened, "mushra")["TimeWarps"] == pytest.approx((0.05 / 3) ** 0.5, rel=0.05)
    assert file_scorer(CLIP, delayed, "mushra")["TimeWarps"] == 0


def test_guard_limits_near_silence_but_not_moderate_clipping():
    clipped = compute_scores(CLIP, np.clip(CLIP, -2 * CLIP.std(), 2 * CLIP.std()))
    assert clipped["mushra"] >= min(clipped["unguarded_mushra"], 59) and compute_scores(CLIP, CLIP / 300)["mushra"] < 15
