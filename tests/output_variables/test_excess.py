"""The low-band detail MOVs against a NumPy implementation of their definition."""

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.grading.model import Model
from jaxpeaq.grading.networks import MUSHRA_GRADE_NAMES, two_f
from tests.support import SAMPLE_RATE, make_music

SAMPLE_COUNT = 90 * 1024
REFERENCE = (
    np.round(make_music()[:, :SAMPLE_COUNT] * 32768) / 32768
)  # The MOVs round to 16 bits, and `frames` does not.
MODEL = Model(("MissingLowDetail", "AddedLowDetail"), MUSHRA_GRADE_NAMES, two_f)


def add_pulsed_tone(frequency):
    time = np.arange(SAMPLE_COUNT) / SAMPLE_RATE
    tone = 0.05 * np.sin(2 * np.pi * frequency * time) * np.sin(8 * np.pi * time / time[-1]) ** 8
    return np.float32(REFERENCE + np.round(tone * 32768) / 32768)


def test_low_detail_equals_its_definition():
    test = add_pulsed_tone(700)
    adapted = np.asarray(jaxpeaq.frames(REFERENCE, test, "adapted_excitation")["adapted_excitation"], float)
    detail = np.pad(adapted[..., jaxpeaq.BAND_CENTRES < 1200] ** 0.23, [(2, 0), (0, 0), (0, 0), (0, 0)])
    actual = jaxpeaq.movs(REFERENCE, test, model=MODEL)
    for signal_index, name in enumerate(MODEL.mov_names):
        pattern, other_pattern = detail[1:-1, signal_index], detail[:, 1 - signal_index]
        excess = np.maximum(pattern - np.max([other_pattern[:-2], other_pattern[1:-1], other_pattern[2:]], axis=0), 0)
        expected = np.sqrt(excess.sum(axis=(0, 2)) / pattern.sum(axis=(0, 2))).mean()
        assert actual[name] == pytest.approx(expected, rel=2e-3), name


def test_added_low_detail_responds_mainly_to_low_frequencies():
    low, high = (
        jaxpeaq.movs(REFERENCE, add_pulsed_tone(frequency_hz), model=MODEL)["AddedLowDetail"]
        for frequency_hz in (700, 7000)
    )
    assert low > 3 * high
