"""Pairs of files, under every model."""

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.encoding.codecs import apply_codec
from tests.support import (
    SAMPLE_RATE,
    add_noise,
    load_audio,
    make_music,
    parametrize_models,
    resample_audio,
    run_command,
    write_audio_file,
)

MUSIC = make_music(4.0)
CODED = add_noise(MUSIC, 50)


@parametrize_models
def test_bit_depth_and_sample_rate_have_little_effect_on_the_grade(file_scorer, third_party_data, tmp_path, model):
    reference = load_audio(third_party_data / "clean" / "music_a.flac", 4) * np.float32(0.7)
    pair = [
        resample_audio(x, 44_100) for x in (reference, apply_codec(reference.T, "mp3", 128).T[:, : 4 * SAMPLE_RATE])
    ]
    grades = []
    for sample_rate in (44_100, SAMPLE_RATE):
        # Unresampled 16-bit files use a separate program, which is compiled for one model only.
        for subtype in ("FLOAT", "PCM_24", "PCM_16")[: 2 if sample_rate == SAMPLE_RATE and model != "basic" else 3]:
            names = "r.wav", "t.wav"
            files = [
                write_audio_file(tmp_path / n, resample_audio(x, sample_rate, 44_100), sample_rate, subtype)
                for n, x in zip(names, pair, strict=True)
            ]
            grades.append(file_scorer(*files, model)["odg"])
    assert np.ptp(grades) < 0.15


@parametrize_models
@pytest.mark.parametrize("sample_rate", [8000, 16_000])
def test_narrowband_speech_grade_increases_with_snr(file_scorer, third_party_data, tmp_path, model, sample_rate):
    speech = resample_audio(load_audio(third_party_data / "clean" / "speech.flac", 4)[[0, 0]], sample_rate)
    tests = [add_noise(speech, snr) for snr in (15, 35, 55)] + [speech]
    reference = write_audio_file(tmp_path / "r.wav", speech, sample_rate)
    native_rate_grades = [
        file_scorer(reference, write_audio_file(tmp_path / "t.wav", test, sample_rate), model)["odg"] for test in tests
    ]
    upsampled_grades = [
        file_scorer(
            resample_audio(speech, SAMPLE_RATE, sample_rate), resample_audio(test, SAMPLE_RATE, sample_rate), model
        )["odg"]
        for test in tests
    ]
    assert (np.diff(native_rate_grades) >= 0).all() and native_rate_grades[0] < native_rate_grades[-1] - 2
    assert native_rate_grades[-1] >= 0 or model == "basic"  # The ITU's network penalises narrow bandwidth.
    np.testing.assert_allclose(native_rate_grades, upsampled_grades, atol=0.15)


@parametrize_models
def test_identical_and_severely_degraded_pairs_span_the_grade_scale(file_scorer, third_party_data, model):
    clips = [MUSIC] + [
        load_audio(third_party_data / "clean" / name, 4) for name in ("jazz.ogg", "speech.flac", "city.ogg")
    ]
    for index, clip in enumerate(clips):
        assert file_scorer(clip, clip, model)["odg"] >= 0
        for degraded in (0 * clip, add_noise(clip, 10), add_noise(clip, -10), clips[index - 1]):
            assert -4 <= file_scorer(clip, degraded, model)["odg"] < -3


@parametrize_models
def test_mono_file_is_broadcast_to_both_channels(file_scorer, tmp_path, model):
    mono = write_audio_file(tmp_path / "mono.wav", CODED[:1])
    assert file_scorer(MUSIC, mono, model) == file_scorer(MUSIC, CODED[0], model)
    assert file_scorer(mono, MUSIC, model) == file_scorer(CODED[0], MUSIC, model)


def test_gain_error_lowers_the_grade_unless_match_gain_is_set(file_scorer):
    matched = file_scorer(MUSIC, 0.5 * MUSIC, match_gain=True)
    assert matched["gain_db"] == pytest.approx(6.02, abs=0.01)
    assert matched["odg"] > 0 > file_scorer(MUSIC, 0.5 * MUSIC)["odg"]


def test_tests_with_a_common_long_reference_match_individual_scoring(tmp_path):
    reference = np.tile(make_music(), 21)
    files = [write_audio_file(tmp_path / f"{snr}.wav", add_noise(reference, snr)) for snr in (200, 55, 45, 35)]
    pairs = [(files[0], test) for test in files[1:]]
    assert jaxpeaq.score_files(pairs) == [jaxpeaq.score_files([pair])[0] for pair in pairs]


def test_track_selection_and_gap_warnings_on_real_containers(third_party_data):
    directory = third_party_data.parent / "cases" / "decoding"
    stdout, _ = run_command("score", directory / "music-short.flac", directory / "two-mono-tracks.mov", "--track=1,2")
    assert stdout.startswith("odg: 0.2")
    pairs = [(directory / "speech.flac", directory / name) for name in ("opus-short-gap.webm", "opus-dtx-control.opus")]
    assert ["gaps" in row["warnings"] for row in jaxpeaq.score_files(pairs)] == [True, False]
