"""Binaural rendering of sources around a listener, and low-pass anchors. All audio is at 48 kHz."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import firwin, oaconvolve

from jaxpeaq.constants import SAMPLE_RATE

type Hrtf = Callable[[float], np.ndarray]  # azimuth in degrees, positive to the left -> [taps, ears] at 48 kHz

_FOREGROUND_RMS = 10 ** (-26 / 20)


class SceneSource(NamedTuple):
    audio: np.ndarray  # [samples]
    azimuth: float = 0  # degrees, positive to the left
    level_db: float = 0  # relative to the foreground, before the HRTF


def render_scene(
    foreground: np.ndarray, backgrounds: Sequence[SceneSource], hrtf: Hrtf
) -> tuple[np.ndarray, np.ndarray]:
    """Renders a scene binaurally, with the foreground at -26 dBFS RMS unless a peak would exceed 0.9.

    Args:
        foreground: [samples], rendered at azimuth 0.
        backgrounds: looped to the length of `foreground`.
        hrtf: the head-related impulse responses.

    Returns:
        The mix and its foreground component, each float32 [samples, ears].
    """

    def spatialise_source(source: SceneSource) -> np.ndarray:
        audio = np.resize(source.audio, len(foreground))
        audio = audio * 10 ** (source.level_db / 20) / (np.sqrt(np.mean(audio**2)) + 1e-12)
        return oaconvolve(audio[:, None], hrtf(source.azimuth), axes=0)[: len(audio)]

    frontal = spatialise_source(SceneSource(foreground))
    mix = frontal + sum(map(spatialise_source, backgrounds))
    gain = min(_FOREGROUND_RMS / (frontal.std() + 1e-12), 0.9 / (np.abs([mix, frontal]).max() + 1e-12))
    return (gain * mix).astype(np.float32), (gain * frontal).astype(np.float32)


def apply_low_pass(audio: np.ndarray, cutoff_hz: float) -> np.ndarray:
    """Applies the zero-delay low-pass filter of a BS.1534 anchor.

    Args:
        audio: [samples, channels].
        cutoff_hz: the passband edge. The attenuation is 60 dB at 500 Hz above it.

    Returns:
        float32 [samples, channels].
    """
    taps = firwin(401, cutoff_hz + 250, width=500, fs=SAMPLE_RATE)
    return oaconvolve(audio, taps[:, None], "same", axes=0).astype(np.float32)
