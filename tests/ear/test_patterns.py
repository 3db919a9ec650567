"""The calibration of loudness."""

import numpy as np

import jaxpeaq
from tests.support import SAMPLE_RATE


def test_40_db_tone_at_1_khz_is_about_one_sone():
    tone = np.float32(10 ** ((40 - 92) / 20) * np.sin(2 * np.pi * 1000 * np.arange(SAMPLE_RATE) / SAMPLE_RATE))
    loudness = 24 * jaxpeaq.frames(tone, tone, ["specific_loudness"])["specific_loudness"][30, 0, 0].mean()
    assert 0.55 < loudness < 1.1  # The standard's target is 1; with its constant, the FFT model gives less.
