"""The traceable functions, inside other JAX programs."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

import jaxpeaq
from jaxpeaq.engine.in_graph import scan_pair
from jaxpeaq.grading.registry import load_model
from tests.support import SAMPLE_RATE, add_noise, approx_scalar, make_music, run_script, write_audio_file

REFERENCE = make_music()
TEST = add_noise(REFERENCE, 50)
SAMPLE_COUNT = REFERENCE.shape[1]


@cache
def build_batched_odg(model):
    return jax.jit(jax.vmap(lambda r, t, n: jaxpeaq.odg(r, t, model=model, length=n)))


@pytest.mark.parametrize("model", ["basic", "mushra", "advanced", "attention"])
def test_batch_matches_single_pairs_and_isolates_nan(model):
    test_with_nan = TEST.copy()
    test_with_nan[0, 50_000] = np.nan
    nan_padded_test = np.where(np.arange(SAMPLE_COUNT) < 70_001, TEST, np.float32(np.nan))
    references = np.stack([REFERENCE, 0 * REFERENCE, REFERENCE, REFERENCE, REFERENCE])
    grades = build_batched_odg(model)(
        references,
        np.stack([TEST, TEST, test_with_nan, nan_padded_test, TEST]),
        np.array([SAMPLE_COUNT] * 3 + [70_001, 20_000]),
    )
    assert np.isnan(grades).tolist() == [False, True, True, False, True]
    assert grades[0] == approx_scalar(jaxpeaq.odg(REFERENCE, TEST, model=model), abs=0.002)
    assert grades[3] == approx_scalar(jaxpeaq.odg(REFERENCE[:, :70_001], TEST[:, :70_001], model=model), abs=0.002)


@given(st.integers(30_000, SAMPLE_COUNT), st.integers(0, 4))
def test_grade_is_independent_of_padding_and_batch_index(length, batch_index):
    lengths = np.where(np.arange(5) == batch_index, length, SAMPLE_COUNT)
    grade = build_batched_odg("basic")(np.stack([REFERENCE] * 5), np.stack([TEST] * 5), lengths)[batch_index]
    assert grade == approx_scalar(jaxpeaq.odg(REFERENCE[:, :length], TEST[:, :length]), abs=0.002)


@pytest.mark.parametrize(("model", "frame_count"), [("basic", 3), ("advanced", 96), ("attention", 9), ("mushra", 9)])
def test_scores_are_independent_of_chunk_size(model, frame_count):
    actual = scan_pair(
        load_model(model), REFERENCE, TEST, np.int32(SAMPLE_COUNT), jaxpeaq.Listening(), frame_count
    ).totals
    for name, expected in jaxpeaq.scores(REFERENCE, TEST, model=model).items():
        assert actual[name] == approx_scalar(expected, rel=1e-3, abs=0.002), name


@pytest.mark.parametrize(("model", "block_size"), [("basic", 1000), ("advanced", 48_000)])
def test_streaming_matches_the_one_shot_result(model, block_size):
    stream = jaxpeaq.stream.start(2, model=model)
    assert np.isnan(jaxpeaq.stream.read(stream)["odg"])
    for end in range(block_size, SAMPLE_COUNT + 1, block_size):
        stream = jaxpeaq.stream.update(stream, REFERENCE[:, end - block_size : end], TEST[:, end - block_size : end])
        if end in (48_000, SAMPLE_COUNT):
            expected = jaxpeaq.odg(REFERENCE[:, :end], TEST[:, :end], model=model)
            assert jaxpeaq.stream.read(stream)["odg"] == approx_scalar(expected, abs=0.002)


def test_leading_and_trailing_silence_is_excluded_for_any_chunk_offset():
    """Only a chunk that is loud at both ends skips the search for the data boundaries."""
    reference, test = (np.tile(x, 2) for x in (REFERENCE, TEST))
    expected = jaxpeaq.movs(*(np.pad(x, ((0, 0), (30 * 1024, 4096))) for x in (reference, test)))["TotalNMRB"]
    for leading_hop_count, trailing_hop_count in ((48, 100), (61, 7), (97, 48)):
        padded = (np.pad(x, ((0, 0), (1024 * leading_hop_count, 1024 * trailing_hop_count))) for x in (reference, test))
        assert jaxpeaq.movs(*padded)["TotalNMRB"] == approx_scalar(expected, abs=1e-3)


def test_higher_playback_level_lowers_the_grade_of_low_level_noise():
    quiet, loud = (jaxpeaq.odg(REFERENCE, TEST, listening=jaxpeaq.Listening(level)) for level in (50.0, 92.0))
    assert loud < quiet - 0.1


def test_mono_input_is_broadcast_to_both_channels():
    assert jaxpeaq.odg(REFERENCE, TEST[0]) == jaxpeaq.odg(REFERENCE, TEST[[0, 0]])
    assert jaxpeaq.odg(REFERENCE[0], TEST[0]) == approx_scalar(jaxpeaq.odg(REFERENCE[[0, 0]], TEST[[0, 0]]), abs=1e-4)


@pytest.mark.parametrize(
    ("reference", "test", "options", "message_pattern"),
    [
        (REFERENCE.astype(np.int16), TEST, {}, "int16"),
        (REFERENCE.T, TEST.T, {}, "transpose"),
        (REFERENCE, TEST[:, 1:], {}, "pad them"),
        (REFERENCE[[0, 1, 1]], TEST[[0, 1, 1]], {}, "two channels"),
        (REFERENCE[None], TEST[None], {}, "score_batch"),
        (REFERENCE[[0, 1, 0, 1]], TEST[[0, 1, 0, 1]], {}, "score_batch"),
        (REFERENCE, TEST, {"length": 1.5}, "integer"),
        (REFERENCE, TEST, {"model": "basci"}, "unknown model"),
        (REFERENCE, TEST, {"sample_rate": 44_101}, "standard rate"),
        (REFERENCE, TEST, {"sample_rate": 48}, "whole number of Hz"),
        (REFERENCE, TEST, {"sample_rate": 44_100.5}, "whole number of Hz"),
        (32768 * REFERENCE, 32768 * TEST, {}, "divide 16-bit values"),
        (REFERENCE, 32768 * TEST, {}, "test has an RMS"),
        (REFERENCE, TEST, {"listening": jaxpeaq.Listening(920)}, "playback level"),
        (REFERENCE, TEST, {"listening": jaxpeaq.Listening(np.nan)}, "playback level"),
    ],
)
def test_invalid_arguments_raise_an_error_that_names_the_cause(reference, test, options, message_pattern):
    with pytest.raises(jaxpeaq.InputError, match=message_pattern):
        jaxpeaq.odg(reference, test, **options)


def test_invalid_traced_input_gives_nan():
    @jax.jit
    def compute_outputs(scale, level):
        pair, listening = (scale * x[0, :30_000] for x in (REFERENCE, TEST)), jaxpeaq.Listening(level)
        reference, test = pair
        excitation = jaxpeaq.frames(reference, test, "excitation", listening=listening)["excitation"].mean()
        grade = jaxpeaq.odg(reference, test, model="two_f", listening=listening)
        return jnp.stack([grade, jaxpeaq.loss(reference, test, listening=listening), excitation])

    assert np.isfinite(compute_outputs(1.0, 92.0)).all()
    assert np.isnan([compute_outputs(32768.0, 92.0), compute_outputs(1.0, -20.0), compute_outputs(1.0, 200.0)]).all()


@pytest.mark.parametrize("sample_rate", [16_000, 24_000, 44_100])
def test_resampling_in_the_graph_agrees_with_files(tmp_path, sample_rate):
    reference = soxr.resample(REFERENCE.T, SAMPLE_RATE, sample_rate).T
    test = add_noise(reference, 42)
    (result,) = jaxpeaq.score_files(
        [
            (
                write_audio_file(tmp_path / "r.wav", reference, sample_rate),
                write_audio_file(tmp_path / "t.wav", test, sample_rate),
            )
        ]
    )
    assert -3.8 < result["odg"] < -0.1
    assert jaxpeaq.odg(reference, test, sample_rate=float(sample_rate)) == approx_scalar(result["odg"], abs=0.05)


def test_bfloat16_is_promoted_before_any_arithmetic():
    bfloat16_pair = [jnp.asarray(x, jnp.bfloat16) for x in (REFERENCE, TEST)]
    assert jaxpeaq.odg(*bfloat16_pair) == jaxpeaq.odg(*(x.astype(np.float32) for x in bfloat16_pair))


def test_functions_run_on_several_devices():
    run_script("check_four_devices", "advanced", "attention", device_count=4)


@pytest.mark.parametrize(
    ("package", "extra_forbidden_packages"), [("jaxpeaq", {"flax", "scipy", "torch"}), ("jaxpref", set())]
)
def test_import_changes_no_jax_setting_and_loads_no_slow_package(package, extra_forbidden_packages):
    loaded_packages = set(run_script("list_imports", package)[0].split())
    assert (
        package in loaded_packages
        and not {"orbax", "librosa", "pandas", "soundfile", "soxr", "av", *extra_forbidden_packages} & loaded_packages
    )
