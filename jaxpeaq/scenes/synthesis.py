"""Synthetic signals, for demonstrations that need no recordings."""

import numpy as np


def song(seed: int, seconds: float, sample_rate: int) -> np.ndarray:
    """Synthesises plucked chords, a bass line and a hi-hat.

    Args:
        seed: of the random generator.
        seconds: the duration.
        sample_rate: in Hz.

    Returns:
        float32 [samples], with a peak of 0.5.
    """
    rng = np.random.default_rng(seed)
    time = np.arange(int(seconds * sample_rate)) / sample_rate
    beat_seconds = rng.uniform(0.16, 0.3)
    beat_indices, time_in_beat = (time // beat_seconds).astype(int), time % beat_seconds
    envelope = np.minimum(time_in_beat / 0.004, 1) * np.minimum((beat_seconds - time_in_beat) / 0.01, 1)
    root_hz, scale = 55 * 2 ** rng.uniform(0, 1), np.array([0, 2, 4, 7, 9])
    audio = 0.15 * np.diff(rng.standard_normal(len(time) + 1)) * np.exp(-40 * time_in_beat)
    for octave in (0, 2, 2, 3):
        pitch = root_hz * 2 ** (octave + rng.choice(scale, beat_indices[-1] + 1)[beat_indices] / 12)
        rolloff = rng.uniform(0.9, 1.5)
        for harmonic in range(1, 17):
            decay = np.exp(-(2 + 0.5 * harmonic) * time_in_beat) * (harmonic * pitch < 0.45 * sample_rate)
            audio += np.sin(2 * np.pi * harmonic * pitch * time_in_beat) * decay * envelope / harmonic**rolloff
    return (0.5 * audio / np.abs(audio).max()).astype(np.float32)


def synthesise_rumble(seed: int, seconds: float, sample_rate: int) -> np.ndarray:
    """Synthesises low-pass noise with slow amplitude modulation, like distant traffic.

    Args:
        seed: of the random generator.
        seconds: the duration.
        sample_rate: in Hz.

    Returns:
        float32 [samples], with a peak of 0.5.
    """
    rng, sample_count = np.random.default_rng(seed), int(seconds * sample_rate)
    spectrum = np.fft.rfft(rng.standard_normal(sample_count)) / (
        1 + np.fft.rfftfreq(sample_count, 1 / sample_rate) / 200
    )
    audio = np.fft.irfft(spectrum, sample_count) * (
        1.5 + np.sin(2 * np.pi * 0.4 * np.arange(sample_count) / sample_rate + seed)
    )
    return (0.5 * audio / np.abs(audio).max()).astype(np.float32)
