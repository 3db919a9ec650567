"""Gradients of the loss, the grades and the MOVs."""

import jax
import numpy as np
import pytest

import jaxpeaq
from tests.support import add_noise, approx_scalar, make_music

CROP = make_music()[:, 10_000:34_000]
compute_loss_and_gradients = jax.jit(jax.value_and_grad(lambda r, t, n: jaxpeaq.loss(r, t, length=n), (0, 1)))


def make_edge_case_pairs(audio):
    sample_count = audio.shape[-1]
    padded = np.where(np.arange(sample_count) < sample_count - 3000, add_noise(audio, 30), np.float32(np.nan))
    pairs = (audio, audio), (audio, 0 * audio), (audio, np.clip(30 * audio, -1, 1)), (audio, add_noise(audio, 30))
    return [*((*pair, sample_count) for pair in pairs), (audio, padded, sample_count - 3000)]


def test_loss_is_zero_for_identical_input_and_increases_with_noise():
    losses = [
        compute_loss_and_gradients(CROP, test, 24_000)[0]
        for test in (CROP, *(add_noise(CROP, snr) for snr in (60, 40, 20, 0)))
    ]
    assert losses[0] == 0 and (np.diff(losses) > 0).all()


def test_the_loss_has_a_finite_gradient_and_ignores_padding():
    for reference, test, length in [
        *make_edge_case_pairs(CROP),
        (0 * CROP, 0 * CROP, 24_000),
        (0 * CROP, CROP, 24_000),
    ]:
        value, gradients = compute_loss_and_gradients(reference, test, length)
        assert np.isfinite(value) and np.isfinite(gradients).all()
        assert not np.asarray(gradients)[..., length:].any()
        assert value == approx_scalar(jaxpeaq.loss(reference[:, :length], test[:, :length]), rel=1e-4, abs=1e-6)


def test_loss_gradient_matches_finite_differences_in_float64():
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        reference = make_music()[0, :60_000].astype(float)
        test = add_noise(reference, 35)
        compute_value_and_gradient = jax.jit(
            jax.value_and_grad(lambda t: jaxpeaq.loss(reference, t, sample_rate=44_100))
        )
        for direction in np.random.default_rng(1).standard_normal((3, len(test))):
            finite_difference = (
                compute_value_and_gradient(test + 1e-9 * direction)[0]
                - compute_value_and_gradient(test - 1e-9 * direction)[0]
            ) / 2e-9
            assert np.dot(compute_value_and_gradient(test)[1], direction) == approx_scalar(
                float(finite_difference), rel=1e-3
            )


@pytest.mark.parametrize("model", ["attention", "mushra", "advanced"])
def test_grades_and_movs_have_finite_gradients(model):
    """`attention` has all of Basic's MOVs."""
    compute_gradients = jax.jit(
        jax.grad(lambda r, t, n: sum(jaxpeaq.scores(r, t, model=model, length=n).values()), (0, 1))
    )
    audio = make_music()[:, :40_000] * (np.abs(np.arange(40_000) - 10_000) > 3000)  # with digital silence
    with jax.numpy_rank_promotion("raise"):
        gradients = np.array([compute_gradients(*pair) for pair in make_edge_case_pairs(audio)])
    assert np.isfinite(gradients).all(axis=(1, 2, 3)).tolist() == [True] * 5
    assert gradients[3].any()


def test_batched_gradients_equal_per_pair_gradients():
    tests = np.stack([add_noise(CROP, snr) for snr in (40, 20)])
    gradients = jax.jit(jax.grad(lambda t: jax.vmap(jaxpeaq.loss, (None, 0))(CROP, t).sum()))(tests)
    for gradient, test in zip(gradients, tests, strict=True):
        expected = compute_loss_and_gradients(CROP, test, 24_000)[1][1]
        np.testing.assert_allclose(gradient, expected, atol=1e-3 * np.abs(expected).max())
