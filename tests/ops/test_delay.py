"""Estimation of a constant delay in the graph."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from jaxpeaq.ops.delay import estimate_integer_delay
from jaxpeaq.scenes.synthesis import song
from tests.support import add_noise

SAMPLE_RATE, MAX_DELAY, SAMPLE_COUNT = 16_000, 800, 32_000
SOURCE = song(0, 3, SAMPLE_RATE)


def estimate_delay(test_source, delay, length=SAMPLE_COUNT):
    """Crops `SOURCE` and a copy of `test_source` that is late by `delay`, and pads both with NaN after `length`."""
    pair = np.stack([SOURCE[MAX_DELAY:][:SAMPLE_COUNT], test_source[MAX_DELAY - delay :][:SAMPLE_COUNT]], dtype="f4")
    pair[:, length:] = np.nan
    return int(estimate_integer_delay(pair[:1], pair[1:], np.int32(length), MAX_DELAY, SAMPLE_RATE))


@given(st.integers(-MAX_DELAY, MAX_DELAY), st.integers(10_000, SAMPLE_COUNT), st.sampled_from([1, -1, 0.01]))
def test_delay_of_a_noisy_copy_is_exact(delay, length, gain):
    assert estimate_delay(gain * add_noise(SOURCE, 10), delay, length) == delay


@pytest.mark.parametrize("delay", [-MAX_DELAY, -300, 0, 150, MAX_DELAY])
def test_delay_of_a_copy_with_random_phase_is_within_3_ms(delay):
    """Each band gets its own phase shift, which keeps the envelopes and destroys the waveform."""
    spectrum = np.fft.fft(scipy.signal.hilbert(SOURCE))
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, len(spectrum) // 300).repeat(300)
    assert abs(estimate_delay(np.fft.ifft(spectrum * np.exp(1j * phases)).real, delay) - delay) <= 48


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_delay_of_a_silent_or_invalid_test_is_zero(value):
    assert estimate_delay(np.full_like(SOURCE, value), 100) == 0
