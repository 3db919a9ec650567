"""The binaural cues and the attention mask, against signals with known directions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import jaxpeaq
from jaxpeaq.ear.bands import compute_grouping_matrix, compute_outer_ear_gain, convert_bark_to_hz, convert_hz_to_bark
from jaxpeaq.ear.head_model import compute_sphere_responses
from jaxpeaq.scenes import sofa
from jaxpeaq.scenes.rendering import SceneSource, render_scene
from tests.support import SAMPLE_RATE, load_audio

NOISE = 0.1 * np.random.default_rng(0).standard_normal(2 * SAMPLE_RATE, np.float32)
FREQUENCIES_HZ = np.fft.rfftfreq(len(NOISE), 1 / SAMPLE_RATE)


def apply_frequency_response(audio, response):
    return np.fft.irfft(np.fft.rfft(audio) * response).astype(np.float32)


@pytest.mark.parametrize(("delay", "level"), [(0, 0), (13e-6, 0.5), (-55e-6, -3), (300e-6, 6), (-950e-6, 12)])
def test_known_delay_and_level_difference_are_recovered(delay, level):
    right = apply_frequency_response(NOISE, 10 ** (-level / 20) * np.exp(-2j * np.pi * FREQUENCIES_HZ * delay))
    cues = {
        name: np.median(values[2:-2], axis=0)
        for name, values in jaxpeaq.binaural_cues(np.stack([NOISE, right])).items()
    }
    error = np.abs(cues["itd"] - delay)
    # A 21 ms window contains only two cycles of the lowest bands.
    assert error[jaxpeaq.BAND_CENTRES > 300].max() < 10e-6 and error.max() < 25e-6
    assert np.abs(cues["ild"] - level).max() < 0.1 and cues["iacc"].min() > 0.9


def test_ild_matches_the_sum_of_eight_short_windows():
    ears = np.stack([NOISE + NOISE[::-1] / 2, NOISE - np.roll(NOISE, 9999)]) * np.sin(np.arange(len(NOISE)) / 2000)
    windows = sliding_window_view(ears, 1024, axis=1)[:, 64::128][:, : 8 * 90] * np.hanning(1024)
    powers = (np.abs(np.fft.rfft(windows)) ** 2).reshape(2, 90, 8, -1).sum(axis=2)
    pitch, weight = (
        convert_hz_to_bark(jaxpeaq.BAND_CENTRES),
        compute_outer_ear_gain(np.fft.rfftfreq(1024, 1 / SAMPLE_RATE)) ** 2,
    )
    left, right = (
        powers
        * weight
        @ compute_grouping_matrix(convert_bark_to_hz(pitch - 0.5), convert_bark_to_hz(pitch + 0.5), 1024)
    )
    expected = 10 * np.log10(left / right)
    error = jaxpeaq.binaural_cues(np.float32(ears))["ild"][:90] - expected
    assert np.std(error) < 0.1 * np.std(expected)


def test_independent_channels_have_a_low_iacc():
    assert np.median(jaxpeaq.binaural_cues(np.stack([NOISE, NOISE[::-1]]))["iacc"][:, 80:]) < 0.4


@pytest.mark.parametrize("head_name", ["sphere", "kemar"])
def test_attention_mask_selects_0_degrees_and_rejects_30_degrees(request, head_name):
    head = (
        compute_sphere_responses
        if head_name == "sphere"
        else sofa.load_sofa_hrtf(request.getfixturevalue("third_party_data") / "clean/kemar.sofa")
    )
    frontal = render_scene(NOISE, [], head)[0]
    left = render_scene(NOISE, [SceneSource(NOISE[::-1], 30, 60)], head)[0]
    cues = jaxpeaq.binaural_cues(left.T)
    assert jaxpeaq.binaural_cues(frontal.T)["attended"].mean() > 0.95 and cues["attended"].mean() < 0.02
    assert 200e-6 < np.median(cues["itd"][:, 15:45]) < 450e-6 and np.median(cues["ild"][:, 60:]) > 3
    assert jaxpeaq.binaural_cues(left.T, listening=jaxpeaq.Listening(92, 40, 1e-3))["attended"].mean() > 0.9


@pytest.mark.parametrize("scene", ["office", "street", "court", "concert"])
def test_attention_mask_detects_the_foreground_with_high_precision_and_recall(third_party_data, scene):
    mix, foreground = (
        load_audio(third_party_data / "amrwbplus-scenes" / scene / f"{name}.flac")
        for name in ("reference", "foreground")
    )
    mask = np.asarray(jaxpeaq.binaural_cues(mix)["attended"])
    excitation = jaxpeaq.frames(foreground, mix - foreground, ["excitation"])["excitation"]
    foreground_energy, background_energy = excitation.sum(axis=2).swapaxes(0, 1)
    is_dominant = foreground_energy > background_energy
    precision, recall = np.mean(is_dominant[mask]), np.mean(mask[foreground_energy > 10 * background_energy])
    print(f"{scene}: precision {precision:.2f}; recall {np.mean(mask[is_dominant]):.2f}, at 10 dB {recall:.2f}")
    assert precision > 0.9 and recall > 0.6
