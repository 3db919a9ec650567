"""Decoding of a part's selected audio tracks with FFmpeg, in any format that it supports."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby

import av
import numpy as np
from av.container import InputContainer

from jaxpeaq.constants import SUPPORTED_SAMPLE_RATES
from jaxpeaq.io.audio.decoding import timestamps, tracks
from jaxpeaq.io.audio.decoding.byte_reader import ByteRangeFile, ByteReader
from jaxpeaq.io.audio.decoding.channel_order import correct_channel_names
from jaxpeaq.io.audio.decoding.containers import is_intact
from jaxpeaq.io.audio.decoding.direct import convert_to_block
from jaxpeaq.io.audio.decoding.part import BROADCAST_DEMUXERS, Blocks, Part, Track, check_duration

_BLOCK_SAMPLES = 1 << 16  # small enough to stay in the CPU cache while the channels are interleaved
_VERIFY_CHECKSUMS = {"err_detect": "crccheck+explode"}  # By default these decoders conceal a bad frame.
_DECODER_OPTIONS = {
    **dict.fromkeys(("flac", "wavpack", "tta"), _VERIFY_CHECKSUMS),
    # Dynamic range compression is a playback setting, and not part of the coded signal.
    **dict.fromkeys(("ac3", "eac3"), _VERIFY_CHECKSUMS | {"drc_scale": "0"}),
    "libopus": {"request_sample_fmt": "flt"},
}
_DSD_CODECS = ("dsd_", "dst", "wavpack")  # name prefixes. Their decoders output PCM at an eighth of the DSD rate.
_PARTLY_SUPPORTED_AAC = {39: "AAC-ELD", 42: "xHE-AAC"}  # by MPEG-4 audio object type


def _open_container(reader: ByteReader, part: Part) -> InputContainer:
    # With no protocol allowed, a playlist cannot open other files or URLs. Tags are unused, and may be in any encoding.
    file, options = ByteRangeFile(reader, part.byte_ranges, part.header), {"protocol_whitelist": "none"}
    return av.open(file, "r", part.demuxer, options)


def probe_format(reader: ByteReader, part: Part) -> str | None:
    """Detects a format with FFmpeg.

    Args:
        reader: the file.
        part: the byte ranges to probe.

    Returns:
        The demuxer's name, or None if FFmpeg cannot open the part.
    """
    try:
        with _open_container(reader, part) as container:
            return container.format.name.partition(",")[0]
    except av.FFmpegError:
        return None


def decode_part(reader: ByteReader, part: Part, track: Track, warnings: set[str]) -> Blocks:
    """Decodes one track, or two mono tracks as stereo.

    Args:
        reader: the file.
        part: the recording in it.
        track: as for `jaxpeaq.io.audio.reading.decode_audio`.
        warnings: gets "gaps" when silence is inserted.

    Yields:
        The sample rate in Hz, and a block of [samples, channels].
    """
    try:
        with _open_container(reader, part) as container:
            streams = tracks.select_streams(list(container.streams.audio), track)
            blocks = _decode_stream(reader, part, container, streams[0], warnings)
            if len(streams) == 1:
                yield from blocks
                return
            # With a demuxer for each track, memory does not depend on how the file interleaves them.
            with _open_container(reader, part) as right_container:
                right_stream = right_container.streams.audio[container.streams.audio.index(streams[1])]
                right_blocks = _decode_stream(reader, part, right_container, right_stream, warnings)
                yield from tracks.join_channels(streams, [blocks, right_blocks], warnings)
    except av.FFmpegError as error:
        raise ValueError(f"not readable as audio, or truncated: {error.strerror}") from error


def read_channel_names(reader: ByteReader, part: Part, track: Track) -> tuple[str, ...]:
    """Reads the channel layout of the selected audio.

    Args:
        reader: the file.
        part: a recording in the file, from `splitting.split_file`.
        track: as for `jaxpeaq.io.audio.reading.decode_audio`.

    Returns:
        FFmpeg's name for each channel, in the order of the decoded samples.
    """
    try:
        with _open_container(reader, part) as container:
            stream, *other_streams = tracks.select_streams(list(container.streams.audio), track)
            if other_streams:
                return "FL", "FR"
            codec = stream.codec_context
            # libopus assigns loudspeakers even if the header's mapping family names none.
            layout = codec.layout if codec.name == "opus" else next(_decode_frames(container, stream, part)).layout
            names = tuple(channel.name for channel in layout.channels)
            if not codec.name.startswith("pcm_"):
                return names
            return correct_channel_names(reader, part, names, container.metadata.get("encoder", ""))
    except av.FFmpegError as error:
        raise ValueError(f"its channel layout is not readable: {error.strerror}") from error


def _decode_stream(
    reader: ByteReader, part: Part, container: InputContainer, stream: av.AudioStream, warnings: set[str]
) -> Blocks:
    declared_seconds = part.duration_seconds or (
        _get_declared_seconds(container, stream) if part.has_declared_duration else 0
    )
    check_duration(declared_seconds)
    frames = _decode_frames(container, stream, part)
    if (
        stream.codec_context.name.startswith(_DSD_CODECS)
        and stream.codec_context.sample_rate > SUPPORTED_SAMPLE_RATES[-1]
    ):
        frames = _decimate_frames(frames, stream.codec_context.sample_rate)
    return _gather_blocks(
        timestamps.find_gaps(frames, part, declared_seconds, partial(is_intact, reader, part)), warnings
    )


def _decimate_frames(frames: Iterator[av.AudioFrame], sample_rate: int) -> Iterator[av.AudioFrame]:
    """Halves `sample_rate` until it is in RATES: 352.8 kHz for DSD128 and above, as for DSD64."""
    while sample_rate > SUPPORTED_SAMPLE_RATES[-1]:
        sample_rate //= 2
    resampler = av.AudioResampler(rate=sample_rate)
    for frame in chain(frames, [None]):
        yield from resampler.resample(frame)


def _get_declared_seconds(container: InputContainer, stream: av.AudioStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # In a file with several streams, this one may validly be shorter than the container.
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _create_decoder(stream: av.AudioStream) -> av.AudioCodecContext:
    decoder = stream.codec_context
    if decoder.name == "opus":
        # FFmpeg's own decoder differs from the reference decoder in the SILK and hybrid modes, by up to 0.4 ODG.
        parameters, decoder = decoder, av.CodecContext.create("libopus", "r")
        decoder.extradata, decoder.layout = parameters.extradata, parameters.layout
    decoder.options = dict(_DECODER_OPTIONS.get(decoder.name, {}))
    return decoder


def _describe_failure(decoder: av.AudioCodecContext, error: av.FFmpegError) -> str:
    """Returns the error message for a packet that `decoder` rejected."""
    config = int.from_bytes((decoder.extradata or b"")[:2].ljust(2, b"\0"))  # AudioSpecificConfig, ISO/IEC 14496-3
    object_type = 32 + (config >> 5 & 63) if config >> 11 == 31 else config >> 11
    if decoder.name.startswith("aac") and (profile := _PARTLY_SUPPORTED_AAC.get(object_type)):
        return f"FFmpeg's decoder may not support this {profile} stream: decode it to WAV with another decoder"
    if isinstance(error, av.PatchWelcomeError):  # Random bytes can also select an unimplemented feature.
        return f"damaged or truncated, or FFmpeg's decoder may not support a feature of this {decoder.name} stream"
    return "damaged or truncated: some of its frames cannot be decoded"


def _decode_frames(container: InputContainer, stream: av.AudioStream, part: Part) -> Iterator[av.AudioFrame]:
    """Raises a ValueError if any packet fails to decode, except before and after the frames of a broadcast format."""
    decoder, is_broadcast = _create_decoder(stream), part.demuxer in BROADCAST_DEMUXERS
    packets = container.demux(stream)
    if stream.index < len(part.final_granules):
        end_pts = part.final_granules[stream.index] - stream.codec_context.initial_padding
        packets = timestamps.correct_ogg_timestamps(packets, end_pts)
    last_decoded_packet, has_invalid_packet, error_message, is_truncated = None, False, "", False
    for packet in packets:
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            error_message = _describe_failure(decoder, error)
            # A truncated frame starts with the same sync byte as the others. A tag or padding does not.
            if not is_broadcast or (
                last_decoded_packet is not None and bytes(packet)[:1] == bytes(last_decoded_packet)[:1]
            ):
                raise ValueError(error_message) from error
            has_invalid_packet = last_decoded_packet is not None
            continue
        if packet.size:
            if has_invalid_packet:
                raise ValueError(error_message)
            last_decoded_packet = packet if frames else last_decoded_packet
            # Packets that were parsed from one read have a single position and corruption flag.
            is_truncated = is_truncated if packet.pos is None else packet.is_corrupt
        yield from frames
    if error_message and last_decoded_packet is None:
        raise ValueError(error_message)
    # If a piped file's size is unknown, FFmpeg's last read is short, and it flags that packet as corrupt too.
    if is_truncated and part.demuxer not in ("wav", "w64", "aiff", "au", "caf") and not decoder.name.startswith("pcm_"):
        raise ValueError("truncated: its last frame is incomplete")


def _gather_blocks(frames: Iterator[tuple[int, av.AudioFrame]], warnings: set[str]) -> Blocks:
    """Concatenates frames into blocks. Each frame is paired with the number of silent samples to insert before it."""
    for (sample_rate, _, _), group in groupby(
        frames, lambda item: (item[1].sample_rate, item[1].format.name, item[1].layout.name)
    ):
        fifo = av.AudioFifo()
        for gap_sample_count, frame in group:
            if gap_sample_count:
                warnings.add("gaps")
                if fifo.samples:
                    yield sample_rate, _read_interleaved(fifo)
                dtype = np.int16 if frame.format.packed.name == "s16" else np.float32
                for block in timestamps.generate_silence(gap_sample_count, frame.layout.nb_channels, dtype):
                    yield sample_rate, block
            frame.pts = None  # The FIFO would reject inexact timestamps.
            fifo.write(frame)
            if fifo.samples >= _BLOCK_SAMPLES:
                yield sample_rate, _read_interleaved(fifo)
        if fifo.samples:
            yield sample_rate, _read_interleaved(fifo)


def _read_interleaved(fifo: av.AudioFifo) -> np.ndarray:
    frame = fifo.read()
    assert frame
    samples = frame.to_ndarray()
    return convert_to_block(
        np.stack(list(samples), 1) if frame.format.is_planar else samples.reshape(frame.samples, -1)
    )
