"""Encoding at a requested bit rate with PyAV's encoders."""

import tempfile
from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.reading import read_audio
from jaxpeaq.sample_format import convert_to_float

BYTES_PER_KBIT = 125
_ENCODER_NAMES = {"mp3": "libmp3lame", "opus": "libopus"}
# The accepted ratio of measured to requested bit rate. A constant bit rate (CBR) encoder silently selects the nearest
# rate in its table. A variable bit rate (VBR) encoder only targets the rate: on noise, Opus's ratio is as low as 0.72.
_CBR_RATIO_RANGE, _VBR_RATIO_RANGE = (0.99, 1.01), (0.7, 1.2)
_SUFFIXES = {"libmp3lame": ".mp3", "libopus": ".opus", "aac": ".m4a"}  # Other codecs are stored in Matroska.
_CHANNEL_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}


class RoundTripResult(NamedTuple):
    audio: np.ndarray  # [samples, channels] at 48 kHz
    kbps: float  # measured, without container overhead


def apply_codec(audio: np.ndarray, codec: str, kbps: float) -> np.ndarray:
    """Returns only the audio of `encode_and_decode`, which has the same arguments."""
    return encode_and_decode(audio, codec, kbps).audio


def encode_and_decode(audio: np.ndarray, codec: str, kbps: float) -> RoundTripResult:
    """Runs audio through a codec. Any delay that the codec leaves is not removed.

    Args:
        audio: [samples, channels] at 48 kHz.
        codec: mp3, opus, or the name of a PyAV encoder.
        kbps: the requested bit rate.

    Returns:
        The decoded audio and the measured bit rate.
    """
    check_bitrate(codec, kbps, audio.shape[1])
    with tempfile.TemporaryDirectory() as directory:
        encoded_path = Path(directory) / "coded.mka"
        measured_kbps, _ = encode_blocks([audio], codec, kbps, SAMPLE_RATE, encoded_path)
        return RoundTripResult(read_audio(encoded_path, SAMPLE_RATE), measured_kbps)


def get_file_suffix(codec: str) -> str:
    """Returns the suffix, with its dot, of the container for `codec`."""
    return _SUFFIXES.get(_find_encoder(codec).name, ".mka")


def describe_encoder(codec: str) -> str:
    """Returns the name of the encoder for `codec`, with the versions of PyAV and of its bundled FFmpeg."""
    return f"{_find_encoder(codec).name} in PyAV {av.__version__} (FFmpeg {av.ffmpeg_version_info})"


def _find_encoder(codec: str) -> av.Codec:
    try:
        if (encoder := av.Codec(_ENCODER_NAMES.get(codec, codec), "w")).type == "audio":
            return encoder
    except ValueError:
        pass
    raise InputError(f"PyAV has no audio encoder named {codec!r}; it has mp3, opus, aac, ac3, eac3, mp2 and others")


@cache
def select_sample_rate(codec: str, kbps: float, channel_count: int, master_sample_rate: int) -> int:
    """Selects the lowest sample rate that supports `kbps` and preserves the master's bandwidth, up to 48 kHz.

    Args:
        codec: mp3, opus, or the name of a PyAV encoder.
        kbps: the requested bit rate.
        channel_count: of the master.
        master_sample_rate: in Hz.

    Returns:
        The encoder's input sample rate, in Hz. If there is none, an `InputError` is raised.
    """
    min_sample_rate = min(master_sample_rate, SAMPLE_RATE)
    supported_rates = sorted(_find_encoder(codec).audio_rates or {min_sample_rate, SAMPLE_RATE})
    errors = []
    for sample_rate in [x for x in supported_rates if min_sample_rate <= x <= SAMPLE_RATE] or supported_rates[-1:]:
        try:
            check_bitrate(codec, kbps, channel_count, sample_rate)
        except InputError as error:
            errors.append(error)
        else:
            return sample_rate
    raise errors[0]


@cache
def check_bitrate(codec: str, kbps: float, channel_count: int, sample_rate: int = SAMPLE_RATE) -> None:
    """Raises an `InputError` if the encoder does not produce `kbps` on white noise, which can use any bit rate.

    Args:
        codec: mp3, opus, or the name of a PyAV encoder.
        kbps: the requested bit rate.
        channel_count: 1, 2, 6 or 8.
        sample_rate: of the encoder's input, in Hz.
    """
    noise = 0.1 * np.random.default_rng(0).standard_normal((SAMPLE_RATE, channel_count))
    with tempfile.TemporaryDirectory() as directory:
        measured_kbps, is_cbr = encode_blocks([noise], codec, kbps, sample_rate, Path(directory) / "noise.mka")
    min_ratio, max_ratio = _CBR_RATIO_RANGE if is_cbr else _VBR_RATIO_RANGE
    if not min_ratio * kbps <= measured_kbps <= max_ratio * kbps:
        request = f"{kbps:g} kbit/s at {sample_rate / 1000:g} kHz in {_CHANNEL_LAYOUTS[channel_count]}"
        raise InputError(f"{codec} cannot give {request}: its encoder gives {measured_kbps:.0f} kbit/s instead")


def _set_total_delay(packets: list[av.Packet], delay_samples: int) -> None:
    """Writes the encoder's total delay to each packet that skips leading samples.

    Below 32 kHz the delay spans two packets, and FFmpeg's MP3 muxer writes only the second one's part to the header.
    """
    for packet in packets:
        side_data = packet.get_sidedata("skip_samples")
        if side_data and any(bytes(side_data)[:4]):
            side_data.update(delay_samples.to_bytes(4, "little") + bytes(side_data)[4:])
            packet.set_sidedata(side_data)


def encode_blocks(
    blocks: Iterable[np.ndarray], codec: str, kbps: float, sample_rate: int, path: Path
) -> tuple[float, bool]:
    """Encodes audio to a file.

    Args:
        blocks: consecutive arrays of [samples, channels].
        codec: mp3, opus, or the name of a PyAV encoder.
        kbps: the requested bit rate.
        sample_rate: of `blocks`, in Hz.
        path: the output file, whose suffix selects the container.

    Returns:
        The measured bit rate in kbit/s, and whether all packets have the same size.
    """
    blocks, encoder_name = filter(len, blocks), _find_encoder(codec).name
    first_block = next(blocks)
    layout, sample_count = _CHANNEL_LAYOUTS[first_block.shape[1]], 0
    packet_log: list[tuple[int, float]] = []  # size in bytes, timestamp in seconds

    def write_packets(packets: list[av.Packet]) -> None:
        packet_log.extend((p.size, float((p.pts or 0) * p.time_base)) for p in packets if p.size)
        if container.format.name == "mp3":
            _set_total_delay(packets, stream.codec_context.initial_padding)
        container.mux(packets)

    try:
        # Without `bitexact`, the Ogg and Matroska muxers write a random number to each file.
        with av.open(str(path), "w", container_options={"fflags": "+bitexact"}) as container:
            stream = container.add_stream(encoder_name, sample_rate, layout=layout)
            assert isinstance(stream, av.AudioStream)
            stream.codec_context.bit_rate = round(1000 * kbps)
            for block in chain([first_block], blocks):
                interleaved = convert_to_float(block).astype(np.float32).reshape(1, -1)
                frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
                frame.sample_rate, frame.pts = sample_rate, sample_count
                sample_count += len(block)
                write_packets(stream.encode(frame))
            write_packets(stream.encode(None))
    except (InputError, OSError):
        raise
    except (av.FFmpegError, ValueError) as error:
        request = f"{kbps:g} kbit/s and {sample_rate / 1000:g} kHz in {layout}"
        raise InputError(f"PyAV cannot encode {codec} at {request}: {error}") from error
    packet_sizes, timestamps = np.transpose(packet_log)
    if timestamps[-1] > timestamps[0]:  # The last packet is partly padding, so it is excluded if there are others.
        packet_sizes, seconds = packet_sizes[:-1], timestamps[-1] - timestamps[0]
    else:
        seconds = sample_count / sample_rate
    return float(packet_sizes.sum() / seconds / BYTES_PER_KBIT), bool(np.ptp(packet_sizes) == 0)
