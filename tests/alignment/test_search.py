"""The time map search, on simulated recordings with known delay, drift and jumps."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest
import soxr
from scipy import signal

import jaxpeaq
from jaxpeaq.alignment.pairing import align_pair
from jaxpeaq.io.audio import recording
from jaxpeaq.io.audio.recording import AudioSource, Recording
from tests.support import SAMPLE_RATE, add_noise, load_audio, make_music, run_command, write_audio_file

MUSIC, UNRELATED_MUSIC = make_music(6.0), make_music(3.0, seed=1)
CODED = add_noise(MUSIC, 50)


def make_silence(seconds):
    return np.zeros((2, int(seconds * SAMPLE_RATE)), np.float32)


def apply_drift(audio, ppm):
    return soxr.resample(audio.T, SAMPLE_RATE, SAMPLE_RATE * (1 + ppm / 1e6), "VHQ").T


def apply_jump(audio, seconds, delay_change):
    """Inserts `delay_change` samples of silence at `seconds`, or deletes samples if it is negative."""
    index = int(seconds * SAMPLE_RATE)
    return np.hstack(
        [audio[:, :index], make_silence(max(delay_change, 0) / SAMPLE_RATE), audio[:, index + max(-delay_change, 0) :]]
    )


def compute_snr(reference, test):
    return 10 * np.log10(np.sum(reference**2) / np.sum((test - reference) ** 2))


def test_reference_is_located_among_unrelated_audio(file_scorer):
    expected = file_scorer(MUSIC, CODED)
    late = file_scorer(MUSIC, np.hstack([UNRELATED_MUSIC, make_silence(45), CODED, UNRELATED_MUSIC]))
    assert late == expected | {"delay": 48 * SAMPLE_RATE}
    trimmed = file_scorer(np.hstack([make_silence(45), MUSIC, make_silence(3)]), CODED)
    assert trimmed == expected | {"delay": -45 * SAMPLE_RATE, "worst_at": pytest.approx(45 + expected["worst_at"])}
    assert "lacks 1.00 s" in file_scorer(MUSIC, np.hstack([make_silence(5), CODED[:, :-SAMPLE_RATE]]))["error"]


@pytest.mark.parametrize("period", [0.25, 1.0037])
def test_loop_is_aligned_to_the_correct_repetition(period):
    loop = np.tile(MUSIC[:, SAMPLE_RATE:][:, : int(period * SAMPLE_RATE)], int(6 / period))
    for prefix in (make_silence(period), UNRELATED_MUSIC[:, : int(period * SAMPLE_RATE)], make_silence(3.3)):
        assert (
            jaxpeaq.align(loop, np.hstack([prefix, add_noise(loop, 20), make_silence(1)])).timing.delay
            == prefix.shape[1]
        )


@pytest.mark.parametrize("ppm", [-500, 3, 120])
def test_drift_is_measured_and_removed(third_party_data, ppm):
    audio = load_audio(third_party_data / "clean/jazz.ogg", 30)
    reference, test, timing = jaxpeaq.align(
        audio, np.hstack([make_silence(1.2), apply_drift(audio, ppm), make_silence(0.1)])
    )
    assert timing.drift_ppm == pytest.approx(ppm, abs=0.2) and timing.warnings == ("drift",)
    assert timing.delay == pytest.approx(1.2 * SAMPLE_RATE, abs=0.3) and compute_snr(reference, test) > 35


def test_drift_is_measured_despite_reverberation():
    random = np.random.default_rng(0)
    impulse_response = np.append(1, 0.03 * random.standard_normal(6000) * np.exp(-np.arange(6000) / 1500))
    audio = make_music(20.0)
    recorded = add_noise(signal.oaconvolve(apply_drift(audio, 80), impulse_response[None], axes=1), 15)
    assert jaxpeaq.align(audio, recorded).timing.drift_ppm == pytest.approx(80, abs=1)


def test_clock_wander_is_tracked_without_jumps():
    audio = np.hstack([make_music(20.0), make_music(20.0)[::-1, ::-1], 0.5 * make_music(20.0)[::-1]])
    recorded = np.hstack(
        [apply_drift(third, ppm) for third, ppm in zip(np.split(audio, 3, 1), (25, 28.125, 31.25), strict=True)]
    )
    reference, test, timing = jaxpeaq.align(audio, recorded)
    assert not timing.jumps and timing.drift_ppm == pytest.approx(28, abs=1) and compute_snr(reference, test) > 30


def test_fractional_delay_is_removed():
    delayed = signal.resample(MUSIC, 4 * MUSIC.shape[1], axis=1)[:, 399::4]
    reference, test, timing = jaxpeaq.align(MUSIC[:, 200:], delayed)
    assert timing.delay == pytest.approx(100.25, abs=0.03) and compute_snr(reference, test) > 40


def test_jump_scores_as_a_gap_unless_it_is_in_a_pause(file_scorer):
    paused = np.hstack([MUSIC[:, : 2 * SAMPLE_RATE], make_silence(0.3), MUSIC[:, 2 * SAMPLE_RATE :]])
    for delay_change in (960, SAMPLE_RATE, -9600):
        result = file_scorer(paused, apply_jump(paused, 2.05, delay_change))
        assert result["odg"] == file_scorer(paused, paused)["odg"] and result["warnings"] == "jumps"
    gap = MUSIC * ((np.arange(6 * SAMPLE_RATE) - 4 * SAMPLE_RATE) // 2400 != 0)
    for delay_change in (2400, -2400):
        assert file_scorer(MUSIC, apply_jump(MUSIC, 4, delay_change))["odg"] == pytest.approx(
            file_scorer(MUSIC, gap)["odg"], abs=0.25
        )
    with_insertion = np.hstack(
        [paused[:, : int(2.1 * SAMPLE_RATE)], UNRELATED_MUSIC[:, :SAMPLE_RATE], paused[:, int(2.1 * SAMPLE_RATE) :]]
    )
    assert file_scorer(paused, with_insertion)["odg"] < -1


def test_closely_spaced_jumps_are_all_detected(third_party_data):
    speech = test = load_audio(third_party_data / "clean/speech.flac", 6)[[0, 0]]
    times = np.arange(0.6, 5.5, 0.25)
    for seconds in times[::-1]:
        test = apply_jump(test, seconds, -1440)
    reference, aligned, timing = jaxpeaq.align(speech, test)
    np.testing.assert_allclose(timing.jumps, [(seconds, -1440) for seconds in times], atol=0.02)
    assert np.mean((aligned == reference) | (aligned == 0)) > 0.98


def test_jdm_includes_the_jumps_that_alignment_removed(file_scorer):
    paused = np.hstack([MUSIC[:, : 2 * SAMPLE_RATE], make_silence(0.3), MUSIC[:, 2 * SAMPLE_RATE :]])
    frame_count = paused.shape[1] / 1024
    assert file_scorer(paused, apply_jump(paused, 2.1, 960), "attention")["JDM"] == pytest.approx(
        2 / frame_count, rel=0.02
    )


def test_jump_after_the_head_samples_of_a_streamed_file_is_detected(file_scorer, monkeypatch):
    test = apply_jump(CODED, 4, 960)
    in_memory = file_scorer(MUSIC, test)
    monkeypatch.setattr(recording, "HEAD_SAMPLES", 100_000)
    assert file_scorer(MUSIC, test) == in_memory and "jumps" in in_memory["warnings"]
    assert file_scorer(MUSIC, CODED, match_gain=True)["warnings"] == ""


def test_unrelated_reordered_and_speed_changed_tests_get_low_grades(file_scorer):
    for model, min_odg in (("basic", -3.98), ("two_f", -4)):
        for test in (UNRELATED_MUSIC, 0 * MUSIC, np.roll(MUSIC, 3 * SAMPLE_RATE, axis=1)):
            result = file_scorer(MUSIC, test, model)
            assert (result["odg"], result["delay"], result["warnings"]) == (min_odg, None, "no_match")
    segments = np.split(MUSIC, 6, axis=1)
    shuffled = [np.hstack([segments[i] for i in order]) for order in ((3, 0, 5, 1, 4, 2), (0, 2, 1, 3, 4, 5))]
    for test in (*shuffled, apply_drift(MUSIC, -56_000), apply_drift(MUSIC, 10_000), apply_drift(MUSIC, 2000)):
        assert file_scorer(MUSIC, test)["odg"] < -3


def test_response_matching_is_optional_and_preserves_other_distortion(file_scorer, third_party_data):
    audio = load_audio(third_party_data / "clean/music_a.flac", 6) * np.float32(0.3)
    filtered = signal.lfilter(*signal.butter(1, (150, 9000), "band", fs=SAMPLE_RATE), audio)
    filtered += 1.5 * signal.lfilter(*signal.iirpeak(3000, 1.5, SAMPLE_RATE), filtered)
    assert file_scorer(audio, filtered)["odg"] < -1 < -0.3 < file_scorer(audio, filtered, match_response=True)["odg"]
    for distorted in (
        add_noise(audio, 30),
        signal.oaconvolve(audio, signal.firwin(401, 3500, fs=SAMPLE_RATE)[None], "same"),
    ):
        assert file_scorer(audio, distorted, match_response=True)["odg"] < file_scorer(audio, distorted)["odg"] + 0.15


def test_array_with_one_out_of_range_sample_is_rejected():
    late = np.pad(CODED, ((0, 0), (2 * SAMPLE_RATE, 0)))
    late[0, 100_001] = -1e6
    with pytest.raises(jaxpeaq.InputError, match="reach 1e"):
        jaxpeaq.align(MUSIC, late)


def test_arrays_are_aligned_at_their_sample_rate_and_score_the_same_as_files(file_scorer):
    reference, test, timing = jaxpeaq.align(MUSIC[0], np.pad(CODED[0], (220, 50)), sample_rate=44_100)
    assert timing == (220, 0, (), 0, ()) and (reference == MUSIC[0]).all() and (test == CODED[0]).all()
    late = np.pad(CODED, ((0, 0), (240, 0)))
    scored, *failed = jaxpeaq.score_arrays(
        [(MUSIC, late), (MUSIC, late.T), (MUSIC, late * np.nan), (MUSIC[:, :0], late)]
    )
    assert scored == file_scorer(MUSIC, late) and scored["delay"] == 240
    assert all(cause in row["error"] for cause, row in zip(("transpose", "NaN", "0 samples"), failed, strict=True))
    with pytest.raises(jaxpeaq.InputError, match="lacks"):
        jaxpeaq.align(MUSIC, CODED[:, : 3 * SAMPLE_RATE])


def test_score_command_reports_and_plots_the_time_map(tmp_path):
    files = (
        write_audio_file(tmp_path / "r.wav", MUSIC),
        write_audio_file(tmp_path / "t.wav", apply_jump(apply_drift(CODED, 100), 3, 960)),
    )
    stdout, _ = run_command("score", *files, "--model=basic,two_f", f"--plot={tmp_path}/map.png")
    printed = dict(line.split(": ", 1) for line in stdout.splitlines())
    assert float(printed["drift_ppm"]) == pytest.approx(100, abs=2) and "warning (jumps)" in printed
    assert (tmp_path / "map.png").stat().st_size > 10_000


@pytest.mark.filterwarnings("error")
def test_degenerate_signals_give_finite_samples_or_an_input_error():
    time = np.arange(30_000)
    waveforms = [MUSIC[0, :30_000], 0.0 * time, 0.1 + 0.0 * time, np.sin(0.06 * time), 0.5 * (time % 9000 == 0)]
    signals = [waveform[:length] for waveform in waveforms for length in (1, 1500, 30_000)]
    for reference, test in product(signals, repeat=2):
        for pair in align_pair(
            *(Recording(AudioSource("", np.float32(x[:, None]))) for x in (reference, test)), align=True
        ):
            with suppress(jaxpeaq.InputError):
                assert all(np.isfinite(block).all() for block in pair.iterate_blocks(SAMPLE_RATE))
