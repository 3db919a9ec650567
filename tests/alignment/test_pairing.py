"""Constant delays, inverted polarity, and audio that is missing at the ends."""

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.alignment import pairing
from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.io.audio import reading, recording
from tests.support import (
    SAMPLE_RATE,
    add_noise,
    load_audio,
    make_music,
    parametrize_models,
    read_csv_rows,
    resample_audio,
)

MUSIC = make_music(4.0)
CODED = add_noise(MUSIC, 50)


@parametrize_models
def test_delay_and_inverted_polarity_are_removed(file_scorer, model):
    expected_odg = file_scorer(MUSIC, CODED, model)["odg"]
    for delay in (1, 1105, SAMPLE_RATE):
        late, early = (np.pad(audio, ((0, 0), (delay, 0))) for audio in (CODED, MUSIC))
        for result, expected in ((file_scorer(MUSIC, -late, model), delay), (file_scorer(early, CODED, model), -delay)):
            assert result["delay"] == expected
            assert result["odg"] == pytest.approx(expected_odg, abs=0.05)
    truncated = file_scorer(MUSIC, CODED[:, 1105:], model)
    assert truncated["delay"] == -1105 and truncated["odg"] == pytest.approx(expected_odg, abs=0.05)
    unaligned = file_scorer(MUSIC, np.roll(CODED, 1105, axis=1), model, align=False)
    assert unaligned["delay"] == 0 and unaligned["odg"] < expected_odg - 0.3


def test_delay_is_exact_for_antiphase_noisy_and_periodic_signals():
    antiphase = np.stack([MUSIC[0], -MUSIC[0]])
    loop = np.tile(MUSIC[:, :24_000], 8)
    for reference, test in (
        (antiphase, antiphase),
        (MUSIC, add_noise(MUSIC, -5)),
        (loop, loop),
        (MUSIC, MUSIC * np.float32([[1], [-1]])),
    ):
        assert jaxpeaq.align(reference, np.pad(test, ((0, 0), (30_000, 0)))).timing.delay == 30_000


def test_amr_wb_plus_delay_is_estimated_within_two_samples(third_party_data):
    directory = third_party_data / "amrwbplus-scenes"
    results = jaxpeaq.score_files(
        [(directory / row["reference"], directory / row["test"]) for row in read_csv_rows(directory / "pairs.csv")]
    )
    assert all(abs(result["delay"] - 3568) <= 2 for result in results)


@parametrize_models
def test_spurious_correlation_peak_does_not_lower_the_score(file_scorer, third_party_data, model):
    time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    tone = np.float32(0.3 * np.sin(2 * np.pi * 440 * time) + 0.1 * np.sin(2 * np.pi * 880 * time))
    pairs = [(tone, add_noise(tone, 30)), (tone, np.roll(tone, 30))]
    directory = third_party_data / "neural-speech"
    pairs += [
        (load_audio(directory / r["reference"]), load_audio(directory / r["test"]))
        for r in read_csv_rows(directory / "peers.csv")[::11]
    ]
    for pair in pairs:
        assert file_scorer(*pair, model)["odg"] >= file_scorer(*pair, model, align=False)["odg"] - 0.05


@parametrize_models
def test_codec_padding_is_ignored_and_truncation_is_rejected(file_scorer, model):
    expected_odg = file_scorer(MUSIC, CODED, model)["odg"]
    assert file_scorer(MUSIC, np.pad(CODED, ((0, 0), (0, 2000))), model)["odg"] == expected_odg
    assert file_scorer(MUSIC, CODED[:, :-1500], model)["odg"] == pytest.approx(expected_odg, abs=0.05)
    assert file_scorer(np.pad(MUSIC, ((0, 0), (0, SAMPLE_RATE))), CODED, model)["odg"] == expected_odg
    for truncated in (CODED[:, : 3 * SAMPLE_RATE], CODED[:, 2 * SAMPLE_RATE :]):
        assert "lacks" in file_scorer(MUSIC, truncated, model)["error"]
    assert file_scorer(MUSIC, CODED * (np.arange(4 * SAMPLE_RATE) < 3 * SAMPLE_RATE), model)["odg"] < -3


def test_streamed_file_scores_the_same_as_in_memory(file_scorer, monkeypatch):
    reference, test = (
        np.pad(audio, ((0, 0), (padding_count, 0))) for audio, padding_count in ((MUSIC, 200_000), (CODED, 200_700))
    )
    in_memory = file_scorer(reference, test)
    monkeypatch.setattr(recording, "HEAD_SAMPLES", 100_000)
    monkeypatch.setattr(reading, "_BLOCK_SAMPLES", 30_011)
    assert file_scorer(reference, test) == in_memory and in_memory["delay"] == 700


def test_missing_quiet_passage_is_rejected_and_missing_short_fade_is_accepted(file_scorer):
    assert "lacks" in file_scorer(np.hstack([MUSIC, 0.015 * MUSIC]), MUSIC)["error"]
    assert not file_scorer(np.hstack([MUSIC, 0.015 * MUSIC[:, : SAMPLE_RATE // 3]]), MUSIC)["error"]


def test_gain_matching_ignores_an_invalid_candidate_delay(file_scorer, monkeypatch):
    monkeypatch.setattr(pairing, "estimate_constant_delay", lambda *_: None)
    monkeypatch.setattr(pairing, "search_time_maps", lambda *_: [TimeMap(-3 * SAMPLE_RATE), TimeMap()])
    assert file_scorer(MUSIC, 0.5 * MUSIC, match_gain=True)["gain_db"] == pytest.approx(6.02, abs=0.01)


def test_alignment_does_not_change_the_score_of_an_itu_item_with_phase_distortion(third_party_data):
    pair = [tuple(third_party_data / "bs1387" / f"f{role}tr1.flac" for role in ("ref", "cod"))]
    aligned, unaligned = (jaxpeaq.score_files(pair, align=align)[0]["di"] for align in (True, False))
    assert aligned == pytest.approx(unaligned, abs=0.005)


@pytest.mark.parametrize("sample_rate", [48_000, 44_100])
@pytest.mark.parametrize("head_count", [recording.HEAD_SAMPLES, 100_000], ids=["in memory", "streamed"])
def test_audio_missing_at_either_end_scores_as_if_muted(monkeypatch, sample_rate, head_count):
    monkeypatch.setattr(recording, "HEAD_SAMPLES", head_count)
    reference, test = resample_audio(MUSIC, sample_rate), resample_audio(CODED, sample_rate)
    lost_count, index = int(0.8 * sample_rate), np.arange(reference.shape[1])
    tests = (
        *(test[:, lost_count:], test * (index >= lost_count)),
        *(np.pad(test, ((0, 0), (lost_count, 0)))[:, : len(index)], test * (index[::-1] >= lost_count)),
        *(np.pad(test, ((0, 0), (sample_rate // 10, 0)))[:, : len(index)], test),
    )
    rows = jaxpeaq.score_arrays([(reference, x) for x in tests], sample_rate=sample_rate)
    grades = [row["odg"] for row in rows]
    assert grades[::2] == pytest.approx(grades[1::2], abs=0.05) and max(grades[:4]) < grades[5] - 1


def test_aligned_test_array_is_zero_where_audio_is_missing():
    reference, test, timing = jaxpeaq.align(MUSIC, CODED[:, 24_000:])
    assert timing.start == 0 and np.array_equal(reference, MUSIC)
    assert np.array_equal(test, CODED * (np.arange(4 * SAMPLE_RATE) >= 24_000))
