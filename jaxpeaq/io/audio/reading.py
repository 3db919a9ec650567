"""Decoding of audio and video files into blocks of [samples, channels], at the requested sample rate.

Blocks are float32, except that 16-bit audio stays int16 where possible, which halves the memory traffic. All blocks of
a file have the same dtype and channel count. The format is detected from the content, never from the file name.
"""

import io
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import soxr

from jaxpeaq.constants import MAX_PEAK_AMPLITUDE, SUPPORTED_SAMPLE_RATES
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.decoding import direct
from jaxpeaq.io.audio.decoding.byte_reader import ByteReader
from jaxpeaq.io.audio.decoding.part import BROADCAST_DEMUXERS, Blocks, Part, check_duration
from jaxpeaq.io.audio.decoding.part import Track as Track
from jaxpeaq.io.audio.decoding.splitting import split_file
from jaxpeaq.sample_format import convert_to_float

_BLOCK_SAMPLES = 1 << 21


@dataclass(frozen=True)
class InMemoryFile:
    """The content of an audio or video file. Error messages show its `name` in place of a path."""

    name: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


def parse_track(text: str) -> Track:
    """Parses the value of `--track`.

    Args:
        text: a track number from 1, such as "2", or the numbers of a left and a right mono track, such as "1,2".

    Returns:
        The `track` argument of `decode_audio`.
    """
    match = re.fullmatch(r"\s*0*([1-9][0-9]{0,8})\s*(?:,\s*0*([1-9][0-9]{0,8})\s*)?", text)
    if not match or match[1] == match[2]:
        raise InputError(
            f"--track must be a track number from 1, such as 2, or two different ones, such as 1,2; got {text!r}"
        )
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


@contextmanager
def _open_reader(path: Path | InMemoryFile) -> Iterator[ByteReader]:
    try:
        if isinstance(path, InMemoryFile):
            yield ByteReader(io.BytesIO(path.content), len(path.content))
            return
        # Opening a named pipe would block until it has a writer.
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise ValueError("not a file")
        with path.open("rb", buffering=0) as file:
            yield ByteReader(file, status.st_size)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{path}: no such file") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def decode_audio(
    path: Path, sample_rate: int, *, track: Track = None, surround: bool = False, warnings: set[str] | None = None
) -> Iterator[np.ndarray]:
    """Decodes a file lazily. Raises an `InputError` that names the file when iteration gets to invalid data.

    Args:
        path: an audio or video file.
        sample_rate: the sample rate of the blocks, in Hz.
        track: the number of an audio track, from 1, or the numbers of two mono tracks to join as left and right.
            A file with one track ignores it. A file with several needs it unless they have an unambiguous default.
        surround: whether to accept 6 or 8 channels.
        warnings: gets "gaps" before the first block in which a timestamp gap is filled with silence.

    Yields:
        Blocks of [samples, channels].
    """
    return resample_blocks(
        decode_without_resampling(path, track=track, surround=surround, warnings=warnings), sample_rate
    )


def decode_without_resampling(
    path: Path | InMemoryFile, *, track: Track = None, surround: bool = False, warnings: set[str] | None = None
) -> Blocks:
    """As `decode_audio`, but yields the file's sample rate in Hz with each block of [samples, channels]."""
    with _open_reader(path) as reader:
        yield from _decode_parts(reader, split_file(reader), track, surround, warnings)


def read_sample_rate(path: Path, *, track: Track = None) -> int:
    """Reads a file's sample rate.

    Args:
        path: an audio or video file.
        track: as for `decode_audio`.

    Returns:
        The sample rate of its first block, in Hz.
    """
    with _open_reader(path) as reader:
        return next(_decode_parts(reader, split_file(reader), track, surround=True))[0]


def read_channel_names(path: Path | InMemoryFile, *, track: Track = None) -> tuple[str, ...]:
    """Reads a file's channel layout.

    Args:
        path: an audio or video file.
        track: as for `decode_audio`.

    Returns:
        FFmpeg's channel names, such as FL and LFE, in the channel order of `decode_audio`.
    """
    from jaxpeaq.io.audio.decoding import ffmpeg

    with _open_reader(path) as reader:
        # The byte range of a PCM part excludes the header, which FFmpeg needs.
        parts = [Part([(0, part.byte_ranges[0][1])]) if part.pcm else part for part in split_file(reader)]
        layouts = {ffmpeg.read_channel_names(reader, part, track) for part in parts}
        if len(layouts) > 1:
            raise ValueError("its channel layout changes")
        return layouts.pop()


def read_audio(path: Path, sample_rate: int, *, track: Track = None) -> np.ndarray:
    """Decodes an entire mono or stereo file.

    Args:
        path: an audio or video file.
        sample_rate: the output sample rate, in Hz.
        track: as for `decode_audio`.

    Returns:
        float32 [samples, channels], with a full scale of 1.
    """
    return convert_to_float(np.concatenate(list(decode_audio(path, sample_rate, track=track))))


def _decode_parts(
    reader: ByteReader, parts: list[Part], track: Track, surround: bool, warnings: set[str] | None = None
) -> Blocks:
    def read_blocks() -> Blocks:
        blocks = chain.from_iterable(_decode_part(reader, part, track, len(parts) == 1, warnings) for part in parts)
        return _validate_blocks(blocks, surround)

    check_duration(sum(part.duration_seconds or 0 for part in parts))
    # An MP3 stream is already split into parts at each format change.
    has_unsplit_stream = any(part.demuxer in BROADCAST_DEMUXERS and part.demuxer != "mp3" for part in parts)
    return _unify_format(read_blocks, can_change_format=has_unsplit_stream or len(parts) > 1)


def _decode_part(reader: ByteReader, part: Part, track: Track, is_only_part: bool, warnings: set[str] | None) -> Blocks:
    if part.pcm:
        yield from direct.read_pcm(reader, part, part.pcm, _BLOCK_SAMPLES)
        return
    decoded_seconds = (
        (yield from direct.decode_with_libsndfile(reader, part, _BLOCK_SAMPLES))
        if part.use_libsndfile and is_only_part
        else 0
    )
    if decoded_seconds is None:
        return
    from jaxpeaq.io.audio.decoding import ffmpeg  # Deferred: the import takes 0.1 s, and most corpora never need it.

    for sample_rate, block in ffmpeg.decode_part(reader, part, track, set() if warnings is None else warnings):
        skipped_count = min(round(decoded_seconds * sample_rate), len(block))
        decoded_seconds -= skipped_count / sample_rate
        if skipped_count < len(block):
            yield sample_rate, block[skipped_count:]


def _validate_blocks(blocks: Blocks, surround: bool) -> Blocks:
    seconds, initial_channel_count = 0.0, 0
    for sample_rate, block in blocks:
        channel_count = max(block.shape[1], 2)  # Mono can be upmixed to stereo.
        if channel_count not in ((2, 6, 8) if surround else (2,)):
            allowed = "mono, stereo, 5.1 and 7.1 can be measured" if surround else "mono and stereo can be used here"
            raise ValueError(f"it has {channel_count} channels, and only {allowed}")
        if channel_count != (initial_channel_count := initial_channel_count or channel_count):
            raise ValueError(f"its channel layout changes at {seconds:.1f} s")
        if sample_rate not in SUPPORTED_SAMPLE_RATES:
            supported_range = f"{SUPPORTED_SAMPLE_RATES[0]}-{SUPPORTED_SAMPLE_RATES[-1]}"
            raise ValueError(f"its sample rate of {sample_rate} Hz is outside {supported_range} Hz")
        if block.dtype != np.int16 and not (peak := max(block.max(), -block.min())) < MAX_PEAK_AMPLITUDE:
            message = f"samples reach {peak:.3g}, but full scale is 1" if np.isfinite(peak) else None
            raise ValueError(message or "it contains NaN or infinite samples")
        seconds += len(block) / sample_rate
        check_duration(seconds)
        yield sample_rate, block
    if not seconds:
        raise ValueError("too short: it contains no samples")


def _unify_format(read_blocks: Callable[[], Blocks], *, can_change_format: bool) -> Blocks:
    """Yields stereo blocks if any block is stereo, and int16 only if all blocks are int16 at one sample rate.

    The first `_BLOCK_SAMPLES` samples determine the format. If `can_change_format` and the file is at least that long,
    the output is float32, and a file that starts in mono is first scanned for a stereo block.
    """
    blocks, head_blocks, head_sample_count = read_blocks(), [], 0
    while head_sample_count < _BLOCK_SAMPLES and (item := next(blocks, None)):
        head_blocks.append(item)
        head_sample_count += len(item[1])
    may_change_later = can_change_format and head_sample_count >= _BLOCK_SAMPLES
    is_stereo = any(block.shape[1] == 2 for _, block in chain(head_blocks, read_blocks() if may_change_later else ()))
    initial_sample_rate = head_blocks[0][0]
    is_int16 = not may_change_later and all(
        block.dtype == np.int16 and sample_rate == initial_sample_rate for sample_rate, block in head_blocks
    )
    for sample_rate, block in chain(head_blocks, blocks):
        if (block.shape[1] == 2 and not is_stereo) or (
            is_int16 and (block.dtype != np.int16 or sample_rate != initial_sample_rate)
        ):
            raise ValueError(
                "its channels or sample format change, although its header declares one format: convert it to WAV"
            )
        block = block if is_int16 else convert_to_float(block)
        yield sample_rate, block.repeat(2, axis=1) if is_stereo and block.shape[1] == 1 else block


def resample_blocks(blocks: Blocks, target_sample_rate: int) -> Iterator[np.ndarray]:
    """Resamples a stream whose sample rate may change.

    Args:
        blocks: pairs of a sample rate in Hz and a block of [samples, channels].
        target_sample_rate: the output sample rate, in Hz.

    Yields:
        Blocks of [samples, channels]: unchanged if they have the target rate, and otherwise float32.
    """
    for sample_rate, group in groupby(blocks, itemgetter(0)):
        resampler = None
        for _, block in group:
            if sample_rate == target_sample_rate:
                yield block
            else:
                resampler = resampler or soxr.ResampleStream(sample_rate, target_sample_rate, block.shape[1])
                yield resampler.resample_chunk(convert_to_float(block))
        if resampler:
            yield resampler.resample_chunk(convert_to_float(block[:0]), last=True)
