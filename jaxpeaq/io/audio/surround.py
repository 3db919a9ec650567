"""Binaural rendering of 5.1 and 7.1 audio, from virtual loudspeakers at the ITU's azimuths."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.ear.head_model import compute_sphere_responses
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.filtering import filter_blocks

_FRONT_AZIMUTHS = {"FL": 30, "FR": -30, "FC": 0, "LFE": 0}
# Azimuths in degrees, positive to the left (BS.775 and BS.2051). Formats label 5.1's surround pair as side or back.
_LAYOUTS = (
    ("5.1", _FRONT_AZIMUTHS | {"SL": 110, "SR": -110}),
    ("5.1", _FRONT_AZIMUTHS | {"BL": 110, "BR": -110}),
    ("7.1", _FRONT_AZIMUTHS | {"SL": 90, "SR": -90, "BL": 135, "BR": -135}),
    ("7.1 (wide)", _FRONT_AZIMUTHS | {"BL": 110, "BR": -110, "FLC": 15, "FRC": -15}),
    ("7.1 (wide)", _FRONT_AZIMUTHS | {"SL": 110, "SR": -110, "FLC": 15, "FRC": -15}),
)
_GAIN = 0.5**0.5  # so that a stereo pair in front is about as loud as on headphones
_TAP_COUNT = 4096  # The low-pass filter's impulse response decays by over 100 dB in this many samples.
# The LFE has a gain of 10 dB and is low-pass filtered at 120 Hz (BS.775), by an eighth-order Butterworth filter.
_LFE_GAIN = 10**0.5
_LFE_POLES_HERTZ = 120 * np.exp(1j * np.pi * np.arange(9, 24, 2) / 16)


@dataclass(frozen=True)
class ChannelLayout:
    """A loudspeaker layout. Equality ignores the channel order."""

    name: str
    channels: tuple[tuple[str, int], ...] = field(compare=False)  # each channel's name and azimuth in degrees

    def __str__(self) -> str:
        return self.name


def get_layout(file_name: str, channel_names: tuple[str, ...]) -> ChannelLayout:
    """Identifies a surround layout, or raises an `InputError` if it is unsupported.

    Args:
        file_name: the file's name, for the error message.
        channel_names: FFmpeg's name for each channel, in sample order.

    Returns:
        The layout, with its channels in the same order.
    """
    for name, azimuths in _LAYOUTS:
        if sorted(channel_names) == sorted(azimuths):
            return ChannelLayout(name, tuple((channel, azimuths[channel]) for channel in channel_names))
    cause = (
        f"its channels are {' '.join(channel_names)}"
        if "FL" in channel_names
        else "it does not say which channel is which"
    )
    raise InputError(f"{file_name}: unknown channel layout: {cause}. Only mono, stereo, 5.1 and 7.1 can be measured")


def render_binaural(blocks: Iterable[np.ndarray], layout: ChannelLayout) -> Iterator[np.ndarray]:
    """Renders surround audio to the signals at the two ears.

    Args:
        blocks: [samples, channels] at 48 kHz.
        layout: the loudspeaker of each channel.

    Returns:
        float32 blocks of [samples, 2], with the same total length.
    """
    frequencies = np.fft.rfftfreq(_TAP_COUNT, 1 / SAMPLE_RATE)[:, None]
    lfe_response = _LFE_GAIN / np.prod(1 - 1j * frequencies / _LFE_POLES_HERTZ, axis=1, keepdims=True)
    spectra = [
        np.fft.rfft(compute_sphere_responses(azimuth), _TAP_COUNT, axis=0) * (lfe_response if name == "LFE" else 1)
        for name, azimuth in layout.channels
    ]
    return filter_blocks(blocks, (_GAIN * np.fft.irfft(np.stack(spectra, axis=1), axis=0)).astype(np.float32), 0)
