"""Encoded test audio, and helpers that rewrite and decode it."""

import io
from functools import cache

import av
import numpy as np
import soundfile
from av.stream import Disposition

from jaxpeaq.io.audio.reading import decode_audio
from jaxpeaq.sample_format import convert_to_float
from tests.support import SAMPLE_RATE, make_music

MUSIC = 0.5 * make_music(2.0)
RANDOM_BYTES = np.random.default_rng(0).bytes(20_000)
ID3V1_TAG = b"TAG" + b"Caf\xe9".ljust(125, b"\0")
# The muxer, the codec, and the muxer's options.
FORMATS = {
    "wav": ("wav", "pcm_s16le"),
    "wav24": ("wav", "pcm_s24le"),
    "rf64": ("wav", "pcm_f32le", ("rf64", "always")),
    "mp3-in-wav": ("wav", "libmp3lame"),
    "w64": ("w64", "pcm_s16le"),
    "aiff": ("aiff", "pcm_s16be"),
    "au": ("au", "pcm_s16be"),
    "caf": ("caf", "pcm_s16be"),
    "alac-in-caf": ("caf", "alac"),
    "flac": ("flac", "flac"),
    "flac-in-ogg": ("ogg", "flac"),
    "opus": ("ogg", "libopus"),
    "tta": ("tta", "tta"),
    "wavpack": ("wv", "wavpack"),
    "mp3": ("mp3", "libmp3lame"),
    "mp2": ("mp2", "mp2"),
    "aac": ("adts", "aac"),
    "ac3": ("ac3", "ac3"),
    "eac3": ("eac3", "eac3"),
    "m4b": ("ipod", "alac"),
    "mov": ("mov", "pcm_s16le"),
    "fragments": ("mp4", "ac3", ("movflags", "delay_moov"), ("frag_duration", "300000")),
    "webm": ("webm", "libopus"),
    "mka": ("matroska", "flac"),
    "ts": ("mpegts", "mp2"),
    "flv": ("flv", "libmp3lame"),
    "wma": ("asf", "wmav2"),
}
SEEKABLE_ONLY_FORMATS = {"alac-in-caf", "m4b", "mov"}  # cannot be written to a pipe
# If these are written to a pipe, truncation is undetectable.
UNFRAMED_FORMATS = {"wav", "wav24", "rf64", "w64", "aiff", "au", "caf", "wma"}
FILE_VARIANTS = [
    (format_name, piped)
    for format_name in FORMATS
    for piped in (False, True)
    if not (piped and format_name in SEEKABLE_ONLY_FORMATS)
]


class UnseekableBuffer(io.BytesIO):
    def seekable(self):
        return False


def add_audio_stream(container, codec, samples=MUSIC, sample_rate=SAMPLE_RATE):
    """Returns the new stream, and a function that encodes its packets."""
    layout = "stereo" if len(samples) == 2 else "mono"
    stream = container.add_stream(codec, sample_rate, layout=layout)
    stream.codec_context.bit_rate = 64_000 if sample_rate < 32_000 else 128_000
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    return stream, lambda: [*stream.encode(frame), *stream.encode(None)]


@cache
def encode_music(format_name, piped=False, sample_rate=SAMPLE_RATE, channel_count=2):
    muxer, codec, *options = FORMATS.get(format_name, format_name)
    file = UnseekableBuffer() if piped else io.BytesIO()
    with av.open(file, "w", muxer, dict(options)) as container:
        container.mux(add_audio_stream(container, codec, MUSIC[:channel_count], sample_rate)[1]())
    return file.getvalue()


def encode_with_libsndfile(format_name, subtype=None, sample_rate=SAMPLE_RATE, samples=MUSIC, **options):
    soundfile.write(file := io.BytesIO(), samples.T, sample_rate, subtype, format=format_name, **options)
    return file.getvalue()


def make_id3v2_tag(content):
    return b"ID3\3\0\0" + bytes(len(content) >> shift & 127 for shift in (21, 14, 7, 0)) + content


def mux_two_tracks(*defaults):
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        tracks = [add_audio_stream(container, "flac", samples) for samples in (MUSIC, MUSIC[:1])]
        tracks[1][0].metadata["language"] = "deu"
        for number in defaults:
            tracks[number - 1][0].disposition = Disposition.default
        container.mux([packet for _, packets in tracks for packet in packets()])
    return file.getvalue()


def decode_bytes(directory, content, sample_rate=SAMPLE_RATE, **options):
    """Returns the samples and the warning codes. The file is `directory / "input"`."""
    (path := directory / "input").write_bytes(content)
    warnings = set()
    return convert_to_float(
        np.concatenate(list(decode_audio(path, sample_rate, warnings=warnings, **options)))
    ), warnings


def remux_packets(content, muxer, *, dropped=(), shift_seconds=lambda index: 0, **options):
    """Copies the packets whose index is not in `dropped`, and adds `shift_seconds(index)` to their timestamps."""
    with av.open(io.BytesIO(content)) as source, av.open(file := io.BytesIO(), "w", muxer, options) as output:
        stream = output.add_stream_from_template(source.streams.audio[0], opaque=True)
        for index, packet in enumerate(source.demux(audio=0)):
            if packet.size and index not in dropped:
                packet.pts = packet.dts = packet.pts + round(shift_seconds(index) / packet.time_base)
                packet.stream = stream
                output.mux(packet)
    return file.getvalue()


def compute_crc(content, width, polynomial):
    crc, mask = 0, (1 << width) - 1
    for byte in content:
        crc ^= byte << width - 8
        for _ in range(8):
            crc = (crc << 1 ^ polynomial * (crc >> width - 1)) & mask
    return crc


def split_ogg_pages(content):
    return [bytearray(b"OggS\0" + page) for page in content.split(b"OggS\0")[1:]]


def join_ogg_pages(pages):
    """Recomputes each page's checksum (RFC 3533)."""
    for page in pages:
        page[22:26] = compute_crc(page[:22] + bytes(4) + page[26:], 32, 0x04C11DB7).to_bytes(4, "little")
    return b"".join(pages)
