"""Selection among a file's audio tracks, and the joining of two mono tracks as stereo."""

from collections.abc import Iterator, Sequence
from itertools import chain

import av
import numpy as np
from av.stream import Disposition

from jaxpeaq.io.audio.decoding.part import Blocks, Track, check_duration
from jaxpeaq.io.audio.decoding.timestamps import generate_silence
from jaxpeaq.sample_format import convert_to_float

_MAX_PADDING_SECONDS = 0.1  # by which joined tracks may differ in extent without a warning, as codecs pad differently


def select_streams(streams: list[av.AudioStream], track: Track) -> list[av.AudioStream]:
    """Raises a ValueError that lists the tracks if `track` or the file's default does not identify the audio.

    Args:
        streams: the file's audio streams.
        track: as for `jaxpeaq.io.audio.reading.decode_audio`.

    Returns:
        One stream, or the left and the right mono stream.
    """
    if not streams:
        raise ValueError("it has no audio stream")
    if len(streams) == 1:
        selected = streams
    elif track is None:
        selected = _select_default(streams)
    else:
        numbers = track if isinstance(track, Sequence) else [track]
        if missing := [number for number in numbers if not 1 <= number <= len(streams)]:
            raise _make_error(streams, f"no track {missing[0]}: choose one with --track")
        selected = [streams[number - 1] for number in numbers]
    if not all(stream.codec_context for stream in selected):
        raise ValueError("not readable as audio: FFmpeg has no decoder for its codec")
    if len(selected) > 1 and not _can_join(*selected):
        raise _make_error(streams, "--track can join only two different mono tracks with the same sample rate")
    return selected


def _select_default(streams: list[av.AudioStream]) -> list[av.AudioStream]:
    by_layout = {stream.codec_context.layout.name: stream for stream in streams if stream.codec_context}
    if len(streams) == 2 and (left := by_layout.get("1 channels (FL)")) and (right := by_layout.get("1 channels (FR)")):
        return [left, right]
    defaults = [stream for stream in streams if stream.disposition & Disposition.default]
    # Muxers mark the first track as the default even if it is only the left channel.
    for stream in defaults if len(defaults) == 1 else streams:
        for other in streams:
            if _can_join(stream, other) and not _differ_in_language(stream, other):
                left_number, right_number = sorted(streams.index(item) + 1 for item in (stream, other))
                advice = f"join them with --track={left_number},{right_number}, or choose one with --track"
                raise _make_error(streams, f"two mono tracks may be left and right: {advice}")
    if len(defaults) != 1:
        raise _make_error(streams, "no single default: choose one with --track")
    return defaults


def _can_join(left: av.AudioStream, right: av.AudioStream) -> bool:
    left_codec, right_codec = left.codec_context, right.codec_context
    if left is right or not left_codec or not right_codec:
        return False
    return left_codec.channels == right_codec.channels == 1 and left_codec.sample_rate == right_codec.sample_rate


def _differ_in_language(*streams: av.AudioStream) -> bool:
    return len({stream.language for stream in streams} - {None, "", "und"}) > 1


def _make_error(streams: list[av.AudioStream], cause: str) -> ValueError:
    descriptions = "; ".join(f"{number}: {_describe_stream(stream)}" for number, stream in enumerate(streams, 1))
    return ValueError(f"it has {len(streams)} audio tracks and {cause} ({descriptions})")


def _describe_stream(stream: av.AudioStream) -> str:
    codec = stream.codec_context
    properties = (
        [codec.codec.canonical_name, f"{codec.channels} ch", f"{codec.sample_rate} Hz"] if codec else ["unknown"]
    )
    labels = stream.language, stream.metadata.get("title") or stream.metadata.get("name")
    return ", ".join(properties + [f"{label[:40]!r}" for label in labels if label and label != "und"])


def join_channels(streams: list[av.AudioStream], channel_blocks: list[Blocks], warnings: set[str]) -> Blocks:
    """Joins two mono tracks on the file's timeline. One that starts later or ends earlier is padded with silence.

    Args:
        streams: the left and the right stream.
        channel_blocks: the blocks of each, [samples, 1].
        warnings: gets "gaps" if the padding is longer than a codec's.

    Yields:
        The sample rate in Hz, and a float32 block of [samples, 2].
    """
    sample_rate = streams[0].codec_context.sample_rate
    start_times = [float((stream.start_time or 0) * (stream.time_base or 0)) for stream in streams]
    check_duration(padding_seconds := max(start_times) - min(start_times))
    readers = [
        chain(
            generate_silence(round((time - min(start_times)) * sample_rate), 1, np.float32),
            _check_mono(blocks, sample_rate),
        )
        for time, blocks in zip(start_times, channel_blocks, strict=True)
    ]
    buffers = [empty := np.zeros((0, 1), np.float32)] * 2
    while True:
        buffers = [
            buffer if len(buffer) else next(reader, empty) for buffer, reader in zip(buffers, readers, strict=True)
        ]
        if not (lengths := [len(buffer) for buffer in buffers if len(buffer)]):
            return
        block = np.zeros((min(lengths), 2), np.float32)
        for index, buffer in enumerate(buffers):
            block[: len(buffer), index] = buffer[: len(block), 0]
        buffers = [buffer[len(block) :] for buffer in buffers]
        padding_seconds += len(block) / sample_rate if len(lengths) == 1 else 0
        if padding_seconds > _MAX_PADDING_SECONDS:
            warnings.add("gaps")
        yield sample_rate, block


def _check_mono(blocks: Blocks, expected_rate: int) -> Iterator[np.ndarray]:
    for sample_rate, block in blocks:
        if sample_rate != expected_rate or block.shape[1] != 1:
            raise ValueError(
                f"--track can join only mono tracks at {expected_rate} Hz, "
                f"but one changes to {block.shape[1]} channel(s) at {sample_rate} Hz"
            )
        yield convert_to_float(block)
