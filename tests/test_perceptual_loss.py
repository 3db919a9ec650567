"""Degenerate outputs that the loss must penalise. test_gradients.py checks the gradient itself."""

import jax
import numpy as np
import optax
import pytest

import jaxpeaq
from jaxpeaq.output_variables.perceptual_loss import compute_out_of_band_loss
from tests.support import SAMPLE_RATE, add_noise, approx_scalar, make_music
from tests.test_gradients import CROP, compute_loss_and_gradients

SAMPLE_COUNT = CROP.shape[1]


def evaluate_loss(test, reference=CROP):
    value, (_, gradient) = compute_loss_and_gradients(reference, np.float32(test), SAMPLE_COUNT)
    return float(value), np.asarray(gradient)


def make_tone(cycles_per_sample):
    """Returns a tone with the RMS of `CROP`."""
    waveform = np.cos(2 * np.pi * cycles_per_sample * np.arange(SAMPLE_COUNT))
    return np.float32(waveform * CROP.std() / np.sqrt(np.mean(waveform**2)))


def compute_cosine_similarity(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("frequency_hz", [0, 5, 20, 50, 1000, 17_000, 19_000, 22_000, 23_990, 24_000])
def test_loss_penalises_a_tone_of_any_frequency(frequency_hz):
    tone = make_tone(frequency_hz / SAMPLE_RATE)
    losses = [evaluate_loss(CROP + gain * tone)[0] for gain in (0.1, 1, 10)]
    assert 0.03 < losses[0] < losses[1] < losses[2] and losses[1] > 0.5
    assert np.vdot(evaluate_loss(CROP + tone)[1].sum(axis=0), tone) > 0.2


@pytest.mark.parametrize(
    ("sample_rate", "frequency_hz"), [(16_000, 8000), (16_000, 7700), (96_000, 24_000), (96_000, 40_000)]
)
def test_resampling_term_penalises_a_tone_that_resampling_removes(sample_rate, frequency_hz):
    test = CROP + make_tone(frequency_hz / sample_rate)
    assert compute_out_of_band_loss(CROP, test, SAMPLE_COUNT, sample_rate, 92.0) > 0.4
    assert compute_out_of_band_loss(test, test, SAMPLE_COUNT, sample_rate, 92.0) == 0
    padded = np.where(np.arange(SAMPLE_COUNT) < 9000, CROP, np.float32(np.nan))
    assert compute_out_of_band_loss(CROP, padded, 9000, sample_rate, 92.0) == 0


def test_loss_includes_the_resampling_term():
    assert jaxpeaq.loss(CROP, CROP + make_tone(0.5), sample_rate=16_000) > 0.4


def test_loss_penalises_a_click_in_the_first_or_last_sample():
    interior_loss, *edge_losses = (
        evaluate_loss(CROP + 0.5 * (np.arange(SAMPLE_COUNT) == index))[0] for index in (12_000, 0, SAMPLE_COUNT - 1)
    )
    assert min(edge_losses) > interior_loss / 10 > 0


def test_loss_is_minimal_at_the_reference_level():
    """The output has the reference's spectrum, and all, half or none of its power is coherent with the reference."""
    noise, independent_noise = (add_noise(CROP, 0, seed) - CROP for seed in (1, 2))
    gains_db = np.arange(-4, 4.1, 0.5)
    for coherent_fraction in (1, 0.5, 0):
        output = coherent_fraction**0.5 * noise + (1 - coherent_fraction) ** 0.5 * independent_noise
        losses = [evaluate_loss(output * 10 ** (gain_db / 20), noise)[0] for gain_db in gains_db]
        assert abs(gains_db[np.argmin(losses)]) <= 0.5


def test_gradient_descent_from_silence_converges_to_the_reference_level():
    output, optimiser = np.zeros_like(CROP), optax.adam(optax.cosine_decay_schedule(CROP.std() / 5, 100))
    assert -np.vdot(evaluate_loss(output)[1], CROP) > 0.1  # The directional derivative towards the reference.
    optimiser_state, compute_updates = optimiser.init(output), jax.jit(optimiser.update)
    for _ in range(100):
        updates, optimiser_state = compute_updates(evaluate_loss(output)[1], optimiser_state)
        output += np.asarray(updates)
    assert compute_cosine_similarity(output, CROP) > 0.5 and output.std() == approx_scalar(CROP.std(), rel=0.1)


def test_loss_of_clearly_audible_distortion_is_near_one():
    assert 0.5 < evaluate_loss(CROP * (1 + 0.1 * np.random.default_rng(0).standard_normal(SAMPLE_COUNT)))[0] < 3


def test_loss_is_independent_of_chunk_boundaries():
    """The leading silence puts the signal inside one chunk, or across two."""
    reference = np.pad(make_music()[:, :40_000], ((0, 0), (0, 70_000)))
    test = add_noise(reference, 30) * (reference != 0)
    single_chunk_loss, split_loss = (
        jaxpeaq.loss(*np.roll([reference, test], 1024 * hop_count, axis=-1)) for hop_count in (4, 30)
    )
    assert single_chunk_loss == approx_scalar(split_loss, rel=1e-4)
