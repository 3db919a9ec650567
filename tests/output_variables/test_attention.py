"""The auditory-attention paper's MOVs."""

import numpy as np
import pytest
from scipy.signal import ShortTimeFFT

import jaxpeaq
from tests.support import SAMPLE_RATE, load_audio, make_music

NOISE = 0.1 * np.random.default_rng(0).standard_normal(2 * SAMPLE_RATE, np.float32)
FREQUENCIES_HZ = np.fft.rfftfreq(len(NOISE), 1 / SAMPLE_RATE)


def apply_frequency_response(audio, response):
    return np.fft.irfft(np.fft.rfft(audio) * response).astype(np.float32)


def compute_attention_movs(reference, test, **options):
    return jaxpeaq.movs(reference, test, model="attention", **options)


def test_attention_movs_are_more_sensitive_to_foreground_noise(third_party_data):
    mix, foreground = (
        load_audio(third_party_data / "amrwbplus-scenes/court" / f"{name}.flac") for name in ("reference", "foreground")
    )
    transform = ShortTimeFFT.from_window("hann", SAMPLE_RATE, 2048, 1024)
    foreground_magnitude, background_magnitude = (
        np.abs(transform.stft(x)).sum(axis=0) for x in (foreground, mix - foreground)
    )
    spectrum = transform.stft(mix)
    noise = 0.3 * np.abs(spectrum) * np.exp(2j * np.pi * np.random.default_rng(0).random(foreground_magnitude.shape))
    noises = [
        transform.istft(noise * bin_mask, k1=mix.shape[1])
        for bin_mask in (
            foreground_magnitude > 3 * background_magnitude,
            background_magnitude > 3 * foreground_magnitude,
        )
    ]
    foreground_movs, background_movs = (compute_attention_movs(mix, np.float32(mix + added)) for added in noises)
    assert foreground_movs["TotalNMR_Atten"] > background_movs["TotalNMR_Atten"] + 10
    for name in ("WinModDiff1_Atten", "AvgModDiff1_Atten", "AvgModDiff2_Atten"):
        assert foreground_movs[name] > 3 * background_movs[name]


def test_mono_modes_have_more_spatial_distortion_than_stereo(third_party_data, file_scorer):
    for scene in ("office", "street", "court", "concert"):
        directory = third_party_data / "amrwbplus-scenes" / scene
        reference, *tests = (load_audio(directory / f"{name}.flac") for name in ("reference", "mi16", "mi23", "mi47"))
        *monos, stereo = (file_scorer(reference, test, "attention") for test in tests)
        assert all(mono[name] > stereo[name] for mono in monos for name in ("ITDDist", "ILDDist", "IACCDist"))


def test_jdm_is_zero_for_a_constant_delay_and_increases_with_jitter():
    audio, sample_indices = make_music(), np.arange(2 * SAMPLE_RATE)
    assert compute_attention_movs(audio, np.roll(audio, 100, axis=1))["JDM"] < 1e-3
    jittered_positions = [
        sample_indices + depth * np.sin(2 * np.pi * 3 * sample_indices / SAMPLE_RATE) for depth in (3, 10, 30)
    ]
    jitter = [
        compute_attention_movs(audio, np.float32([np.interp(positions, sample_indices, channel) for channel in audio]))[
            "JDM"
        ]
        for positions in jittered_positions
    ]
    assert 2e-3 < jitter[0] < jitter[1] < jitter[2]


def test_ee_increases_with_spectral_hole_depth():
    hole_mask = (FREQUENCIES_HZ // 300) % 2 == 0
    audio = np.stack([NOISE, NOISE])
    values = [
        compute_attention_movs(audio, apply_frequency_response(audio, np.where(hole_mask, 10 ** (-depth_db / 20), 1)))[
            "EE"
        ]
        for depth_db in (0, 2, 6, 20)
    ]
    assert values[0] < 0.1 and (np.diff(values) > 0).all()


def test_movs_are_finite_for_mono_and_for_an_empty_attention_mask():
    mono_movs = compute_attention_movs(NOISE, 0.8 * NOISE)
    assert mono_movs["ITDDist"] == mono_movs["ILDDist_Atten"] == 0 and np.isfinite(list(mono_movs.values())).all()
    left_only = np.stack([NOISE, 0 * NOISE])
    empty_mask_movs = compute_attention_movs(left_only, 0.8 * left_only)
    assert len(empty_mask_movs) == 22 and np.isfinite(list(empty_mask_movs.values())).all()
    assert empty_mask_movs["AvgModDiff1_Atten"] == 0 and empty_mask_movs["TotalNMR_Atten"] == pytest.approx(-120)
