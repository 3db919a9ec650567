"""Guards on synthesised audio: degradations that must lower a grade, and changes that must not affect it."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import jaxpeaq
from tests.support import SAMPLE_RATE, add_noise, make_music, parametrize_models

few_examples = settings(max_examples=4)
seeds = st.integers(0, 3)
TIME_SECONDS = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE


def make_clip(seed):
    """Returns 3 s of music with a noise floor, as in a real recording."""
    return add_noise(make_music(3.0, seed), 55, seed=9)


def compute_grade(reference, test, model):
    return float(jaxpeaq.odg(np.float32(reference), np.float32(test), model=model))


def make_time_mask(*spans):
    """Returns a sample mask that is True within each (start, duration) span, in seconds."""
    return (
        sum(((start <= TIME_SECONDS) & (start + seconds > TIME_SECONDS) for start, seconds in spans), 0 * TIME_SECONDS)
        > 0
    )


def drop_packets(audio, packet_count):
    return audio * ~make_time_mask(*((0.7 + 0.25 * n, 0.06) for n in range(packet_count)))


DEGRADATION_SERIES = {
    "hiss": lambda x: [add_noise(x, snr) for snr in (60, 50, 40, 30, 20, 10, 0)],
    "quieter": lambda x: [x * 10 ** (-db / 20) for db in (1, 3, 6, 12, 24, 48)],
    "lost packets": lambda x: [drop_packets(x, packet_count) for packet_count in (0, 1, 3, 8)],
}


@parametrize_models
@pytest.mark.parametrize("degradation", DEGRADATION_SERIES)
@few_examples
@given(seeds)
def test_grade_does_not_increase_with_degradation_strength(model, degradation, seed):
    pairs = [(make_clip(seed), np.float32(test)) for test in DEGRADATION_SERIES[degradation](make_clip(seed))]
    grades = np.array([row["odg"] for row in jaxpeaq.score_arrays(pairs, model=model, align=False)])
    assert (grades <= np.minimum.accumulate(grades) + 0.3).all(), grades


@parametrize_models
@few_examples
@given(seeds)
def test_silent_or_undistorted_regions_do_not_hide_distortion(model, seed):
    reference, left_channel_mask = make_clip(seed)[[0, 0]], np.array([[1], [0]])
    test = add_noise(reference[:1], 15)[[0, 0]]
    baseline_grade = compute_grade(reference, test, model)
    tolerance = 0.2 if model == "attention" else 0.1  # By design, it gives lateral distortion less weight.
    assert compute_grade(reference * left_channel_mask, test * left_channel_mask, model) == pytest.approx(
        baseline_grade, abs=tolerance
    )
    assert compute_grade(
        *(np.pad(x, ((0, 0), (0, 2 * SAMPLE_RATE))) for x in (reference, test)), model
    ) == pytest.approx(baseline_grade, abs=0.3)
    assert compute_grade(reference, np.where(left_channel_mask, test, reference), model) < -0.8
    assert compute_grade(reference, np.where(make_time_mask((1.5, 1.5)), test, reference), model) < -0.8


@parametrize_models
@few_examples
@given(seeds)
def test_short_faults_and_signal_outside_the_data_boundaries_lower_the_grade(model, seed):
    reference, stem = make_clip(seed), make_clip(seed) * make_time_mask((1, 1))
    assert compute_grade(reference, drop_packets(reference, 3), model) < -0.5
    assert compute_grade(reference, np.where(make_time_mask((1, 0.3)), add_noise(reference, -6), reference), model) < -1
    assert compute_grade(stem, np.where(make_time_mask((0.9, 1.2)), stem, make_clip(seed + 1)), model) < -1


@parametrize_models
@few_examples
@given(seeds, st.integers(0, 1023))
def test_inaudible_change_does_not_affect_the_grade(model, seed, trimmed_sample_count):
    reference = make_clip(seed)[:, : 3 * SAMPLE_RATE - trimmed_sample_count]
    one_noisy_channel = np.stack([reference[0], add_noise(reference[1], 5)])
    assert compute_grade(reference, add_noise(one_noisy_channel, 80, seed=5), model) == pytest.approx(
        compute_grade(reference, one_noisy_channel, model), abs=0.2
    )
    assert compute_grade(reference, reference + 0.01, model) > -0.3
    assert compute_grade(reference + 0.01, reference, model) > -0.3


@parametrize_models
def test_gating_low_level_noise_in_pauses_is_not_graded_as_severe(model):
    activity_envelope = signal.fftconvolve(make_time_mask((0, 1), (2, 1)), np.hanning(961) / 480, "same")
    reference = make_clip(0) * activity_envelope + signal.lfilter(
        [0.1], [1, -0.9], add_noise(make_clip(0), 25) - make_clip(0)
    )
    gated_grade, ducked_grade = (
        compute_grade(reference, reference * np.maximum(activity_envelope, min_gain), model) for min_gain in (0, 0.01)
    )
    assert gated_grade > ducked_grade - 0.5 and (gated_grade > -2.5 or model == "advanced")


# Advanced's network gives its minimum for this pair, once its MOVs are clamped to their ranges.
@pytest.mark.parametrize("model", ["basic", "mushra", "two_f", "mobile", "attention"])
def test_guards_do_not_grade_a_few_clipped_peaks_as_severe(model):
    voice = signal.lfilter(*signal.butter(6, 2000, fs=SAMPLE_RATE), make_clip(0)) * (
        0.3 + 0.7 * make_time_mask((1.4, 0.2))
    )
    limit = 0.3 * np.abs(voice).max()
    result = jaxpeaq.scores(np.float32(voice), np.float32(voice.clip(-limit, limit)), model=model)
    assert result["odg"] > min(result["unguarded_odg"], -3.5 if "di" in result else -1.6) - 0.1


@pytest.mark.parametrize("model", ["attention", "mushra", "mobile"])
def test_binaural_models_penalise_inversion_of_one_channel_but_not_both(model):
    assert (
        compute_grade(make_clip(0), make_clip(0) * [[1], [-1]], model) < -1
        and compute_grade(make_clip(0), -make_clip(0), model) > -0.1
    )


def test_two_f_is_the_published_formula_of_its_movs():
    result = jaxpeaq.scores(make_clip(0), add_noise(make_clip(0), 30), model="two_f")
    formula = (
        56.1345 / (1 + (-0.0282 * result["AvgModDiff1B"] - 0.8628) ** 2) - 27.1451 * result["DistortedADB"] + 86.3515
    )
    assert 0 < formula < 100 and result["mushra"] == pytest.approx(float(formula), abs=1e-3)


@pytest.mark.parametrize(
    ("degrade", "expected"),
    [
        (lambda x: add_noise(x, 50), ""),
        (lambda x: x * 10 ** (-0.5 / 20), ""),
        (lambda x: x + 0.05, ""),
        (lambda x: x * 10 ** (-2 / 20), "level"),
        (lambda x: x * 10 ** (2 / 20), "level"),
        (lambda x: x[::-1], "swapped"),
        (lambda x: -x[::-1], "swapped"),
        (lambda x: x * [[1], [-1]], "inverted"),
        (lambda x: -x, ""),
        (lambda x: drop_packets(x, 3), "dropouts guarded"),
        (lambda x: add_noise(x, 20), "saturated"),
    ],
)
def test_each_degradation_raises_the_expected_warnings(file_scorer, degrade, expected):
    result = file_scorer(make_clip(0), degrade(make_clip(0)))
    assert {*result["warnings"].split()} - {"saturated"} <= {*expected.split()} <= {*result["warnings"].split()}
    assert (abs(result["odg"] - result["unguarded_odg"]) > 0.5) == ("guarded" in expected)


@pytest.mark.parametrize("model", ["basic", "mushra"])
def test_real_codecs_need_no_guard_and_raise_no_warning(third_party_data, model):
    items = sorted((third_party_data / "radio-codecs" / "audio").iterdir())
    pairs = [(item / "reference.flac", test) for item in items for test in sorted(item.glob("[0-9]*"))][::3]
    results = jaxpeaq.score_files(pairs, model=model)
    assert len(results) > 10 and {result["warnings"] for result in results} <= {"", "saturated"}
    # The lowest bit rates lose about 1 dB of level, so the level guard lowers their grades by about 0.01.
    max_shift = 0.25 if model == "basic" else 0.02
    assert max(abs(result["odg"] - result["unguarded_odg"]) for result in results) < max_shift


def compute_grades(reference, tests, model):
    return np.array([compute_grade(reference, test, model) for test in tests])


@parametrize_models
@pytest.mark.parametrize("snr", [20, 30, 40])
def test_a_level_error_never_raises_a_grade(model, snr):
    reference, test = make_clip(0), add_noise(make_clip(0), snr)
    matched_grade, *mismatched_grades = compute_grades(
        reference, [test * 10 ** (db / 20) for db in (0, -1.5, -3, -6, -9, 3)], model
    )
    assert max(mismatched_grades) <= matched_grade + 0.1


@parametrize_models
@pytest.mark.parametrize("gain", [0.7, 0.5])
def test_noise_never_raises_the_grade_of_a_quiet_test(model, gain):
    clean_grade, *noisy_grades = compute_grades(
        make_clip(1), [gain * add_noise(make_clip(1), snr) for snr in (120, 50, 45, 40, 30)], model
    )
    assert max(noisy_grades) <= clean_grade + 0.1


def test_the_level_guard_is_the_same_in_every_interface(file_scorer):
    reference, test, model = make_clip(0), np.float32(0.5 * add_noise(make_clip(0), 35)), "basic"
    eager = {name: float(value) for name, value in jaxpeaq.scores(reference, test, model=model).items()}
    assert eager["odg"] < eager["unguarded_odg"] - 0.1
    assert eager["odg"] == pytest.approx(compute_grade(reference, 2 * test, model), abs=0.03)
    batch = jax.vmap(partial(jaxpeaq.odg, reference, model=model))(np.stack([test, 2 * test, reference]))
    expected = [eager["odg"], *compute_grades(reference, [2 * test, reference], model)]
    np.testing.assert_allclose(batch, expected, atol=0.002)
    stream = jaxpeaq.stream.update(jaxpeaq.stream.start(2, model=model), reference, test)
    assert float(jaxpeaq.stream.read(stream)["odg"]) == pytest.approx(eager["odg"], abs=0.02)
    row = file_scorer(reference, np.pad(test, ((0, 0), (700, 0))), model, timeline=True)
    assert row["odg"] == pytest.approx(eager["odg"], abs=0.002) and row["warnings"] == "guarded level"
    assert row["unguarded_odg"] == pytest.approx(eager["unguarded_odg"], abs=0.002)
    matched_timeline = file_scorer(reference, 2 * test, model, timeline=True)["timeline"]["odg"]
    assert (np.array(row["timeline"]["odg"]) <= np.array(matched_timeline) + 0.03).all()


def test_level_warning_requires_a_level_error(file_scorer):
    attenuated_test = 0.5 * add_noise(make_clip(0), 15)
    assert "level" in file_scorer(make_clip(0), attenuated_test)["warnings"]
    for option in ("match_gain", "match_response"):
        assert "level" not in file_scorer(make_clip(0), attenuated_test, **{option: True})["warnings"]
    assert "level" not in file_scorer(make_clip(0), make_clip(0) * ~make_time_mask((1, 1.2)))["warnings"]


def test_clipping_is_not_a_dropout(file_scorer):
    """The 8 Hz tone keeps the test signal at the clipping level for entire hops."""
    reference = np.float32(0.2 * make_clip(0) + 0.6 * np.sin(2 * np.pi * 8 * TIME_SECONDS))
    assert "dropouts" not in file_scorer(reference, np.clip(reference, -0.2, 0.2))["warnings"]
    assert "dropouts" in file_scorer(make_clip(0) + 0.005, drop_packets(make_clip(0), 3) + 0.005)["warnings"]
