"""The ear models' frequency bands, and the constants that depend on them, in NumPy.

Bands are evenly spaced in pitch, which is measured in Bark. The audible range spans about 27 Bark.
"""

from dataclasses import dataclass

import numpy as np

from jaxpeaq.constants import FRAME_SAMPLES, HOP_SAMPLES, SAMPLE_RATE
from jaxpeaq.ops.numerics import make_constant


def convert_hz_to_bark(frequency: np.typing.ArrayLike) -> np.ndarray:
    """Returns the pitch in Bark of `frequency` in Hz (equation 10)."""
    return 7 * np.arcsinh(np.divide(frequency, 650))


def convert_bark_to_hz(pitch: np.ndarray) -> np.ndarray:
    """Returns the frequency in Hz of `pitch` in Bark."""
    return 650 * np.sinh(pitch / 7)


def compute_outer_ear_gain(frequency: np.ndarray) -> np.ndarray:
    """Returns the outer and middle ear's amplitude response at `frequency` in Hz (equation 7). It is 0 at 0 Hz."""
    khz = np.maximum(frequency, 1e-3) / 1000
    return 10 ** ((-0.6 * 3.64 * khz**-0.8 + 6.5 * np.exp(-0.6 * (khz - 3.3) ** 2) - 1e-3 * khz**3.6) / 20)


def compute_grouping_matrix(
    lower_hz: np.ndarray, upper_hz: np.ndarray, frame_length: int = FRAME_SAMPLES
) -> np.ndarray:
    """Computes the fraction of each FFT bin that lies in each band (§2.1.5.1).

    Args:
        lower_hz: [bands], the lower edges.
        upper_hz: [bands], the upper edges.
        frame_length: of the FFT, in samples.

    Returns:
        [frame_length // 2 + 1, bands].
    """
    bin_index = np.arange(frame_length // 2 + 1)[:, None]
    bins_per_hz = frame_length / SAMPLE_RATE
    overlap = np.minimum(upper_hz * bins_per_hz, bin_index + 0.5) - np.maximum(lower_hz * bins_per_hz, bin_index - 0.5)
    return np.maximum(overlap, 0)


@dataclass(frozen=True, eq=False)
class Bands:
    """The bands and the frame rate of one ear model."""

    name: str  # the prefix of its filter state keys
    centre_hz: np.ndarray
    resolution: float  # the distance between adjacent bands, in Bark
    step_size: int  # StepSize: the distance between frames, in samples
    adaptation_window: int  # M of equation 50, in bands
    loudness_scale: float  # const of equation 58

    def __len__(self) -> int:
        return len(self.centre_hz)

    @property
    def internal_noise(self) -> np.ndarray:
        """The energy of the internal noise in each band (equations 13 and 36)."""
        return make_constant(10 ** (0.4 * 0.364 * (self.centre_hz / 1000) ** -0.8))

    def compute_smoothing_coefficients(self, tau_100: float, tau_min: float) -> np.ndarray:
        """Computes the coefficient a of a first-order low-pass filter (equations 41 and 44).

        Args:
            tau_100: the time constant at 100 Hz, in seconds.
            tau_min: the time constant's limit at high frequencies, in seconds.

        Returns:
            [bands].
        """
        time_constant = tau_min + 100 / self.centre_hz * (tau_100 - tau_min)
        return make_constant(np.exp(-self.step_size / (SAMPLE_RATE * time_constant)))

    def count_frames(self, seconds: float) -> int:
        """Returns the number of frames in a duration of `seconds`, rounded up."""
        return int(np.ceil(seconds * SAMPLE_RATE / self.step_size))


def compute_fft_band_edges(resolution: float) -> np.ndarray:
    """Computes the edges of the FFT model's bands, of which the last is truncated at 18 kHz (tables 6 and 7).

    Args:
        resolution: the width of a band, in Bark.

    Returns:
        [bands + 1], in Bark.
    """
    min_pitch, max_pitch = float(convert_hz_to_bark(80)), float(convert_hz_to_bark(18_000))
    return np.append(np.arange(min_pitch, max_pitch, resolution), max_pitch)


def _make_fft_bands(name: str, resolution: float, adaptation_window: int) -> Bands:
    edges = compute_fft_band_edges(resolution)
    centre_hz = convert_bark_to_hz((edges[:-1] + edges[1:]) / 2)
    return Bands(name, centre_hz, resolution, HOP_SAMPLES, adaptation_window, 1.07664)


def _make_filter_bank_bands() -> Bands:
    pitches = np.linspace(convert_hz_to_bark(50), convert_hz_to_bark(18_000), 40)
    return Bands("bank", convert_bark_to_hz(pitches), float(pitches[1] - pitches[0]), 192, 3, 1.26539)


FINE_BANDS = _make_fft_bands("fine", 0.25, 8)  # Basic's 109 bands
BAND_CENTRES = FINE_BANDS.centre_hz  # Hz, of the 109 bands of `frames` and `binaural_cues`
COARSE_BANDS = _make_fft_bands("coarse", 0.5, 4)  # Advanced's 55 bands
FILTER_BANK_BANDS = _make_filter_bank_bands()  # Advanced's 40 filter pairs
