"""Conversion of the recordings of one song to aligned clips of one length and format, with their samples unchanged."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from jaxpeaq import InputError
from jaxpeaq.alignment.pairing import align_pair
from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.io.audio.reading import decode_without_resampling, resample_blocks
from jaxpeaq.io.audio.recording import AudioSource, Recording
from jaxpeaq.io.messages import print_note
from jaxpref.clips import MAX_CLIP_SECONDS

_INT16_SCALE = 1 << 15
_MAX_DELAY_CHANGE_SECONDS = 0.05  # A larger offset is audible when the listener switches.
_MIN_COMMON_FRACTION = 0.5  # of the shortest recording


def _read_recording(path: Path) -> list[tuple[int, np.ndarray]]:
    """Returns float32 [samples, channels] blocks, each with its sample rate."""
    blocks, seconds = [], 0.0
    for sample_rate, block in decode_without_resampling(path):
        blocks.append((sample_rate, block / np.float32(_INT16_SCALE) if block.dtype == np.int16 else block))
        if (seconds := seconds + len(block) / sample_rate) > MAX_CLIP_SECONDS + 1e-9:
            raise InputError(f"{path}: longer than the limit of {MAX_CLIP_SECONDS} s; trim it")
    return blocks


def _find_time_maps(anchor: np.ndarray, audio: np.ndarray, sample_rate: int, padding_count: int) -> list[TimeMap]:
    """Returns the candidate maps at `sample_rate`, searching with `padding_count` zeros at both ends of `audio`."""
    signals = anchor, np.pad(audio, ((padding_count, padding_count), (0, 0)))
    anchor_recording, recording = (Recording(AudioSource("", x, sample_rate), sample_rate) for x in signals)
    pairs = align_pair(anchor_recording, recording, align=True, search=not anchor_recording.is_fully_buffered)
    time_maps = [pair.time_map.convert_sample_rate(sample_rate) for pair in pairs if pair.time_map.matched]
    return [replace(time_map, delay=time_map.delay - padding_count) for time_map in time_maps]


def _estimate_delay(anchor_path: Path, anchor: np.ndarray, path: Path, audio: np.ndarray, sample_rate: int) -> int:
    """Returns the delay of `audio` relative to `anchor`, in samples. Both are [samples, channels]."""
    # Without padding, the search takes recordings with different noisy lead-ins for a circular shift, and rejects them.
    time_maps = _find_time_maps(anchor, audio, sample_rate, 0) or _find_time_maps(
        anchor, audio, sample_rate, len(anchor) // 2
    )
    if not time_maps:
        raise InputError(
            f"{path} does not match {anchor_path}: check that both are the same song, "
            "or pass --noalign if they are already aligned"
        )

    def compute_correlation(delay: int) -> float:
        a, b = anchor[max(-delay, 0) :], audio[max(delay, 0) :]
        return abs(float(np.vdot(a[: len(b)], b[: len(a)])))

    time_map = max(time_maps, key=lambda candidate: compute_correlation(round(candidate.delay)))
    change_seconds = abs(time_map.compute_final_delay(len(anchor)) - time_map.delay) / sample_rate
    if change_seconds > _MAX_DELAY_CHANGE_SECONDS:
        print_note(f"{path}: its delay relative to {anchor_path} changes by {change_seconds:.2f} s, which is retained")
    return round(time_map.delay)


def build_clips(paths: Sequence[Path], *, align: bool = True) -> list[bytes]:
    """Cuts recordings of one song to the range that all of them contain.

    No gain is applied, and delays are integers, so the samples are the recordings' own. The clips have one format and
    size, which therefore identify no device: a lower sample rate is converted to the highest, and mono to stereo.

    Args:
        paths: mono or stereo recordings, of at most `MAX_CLIP_SECONDS`.
        align: if False, the recordings are assumed to start together.

    Returns:
        The content of a WAV file without metadata for each: 16-bit if that is exact for all, and otherwise float32.
    """
    decoded = [_read_recording(path) for path in paths]
    sample_rate = max(rate for blocks in decoded for rate, _ in blocks)
    signals = [np.concatenate(list(resample_blocks(iter(blocks), sample_rate))) for blocks in decoded]
    channel_count = max(signal.shape[1] for signal in signals)
    signals = [signal.repeat(channel_count // signal.shape[1], axis=1) for signal in signals]
    for path, signal in zip(paths, signals, strict=True):
        if not signal.any():
            raise InputError(f"{path}: the recording is silent")
    anchor_path, anchor = min(zip(paths, signals, strict=True), key=lambda entry: len(entry[1]))
    delays = [
        _estimate_delay(anchor_path, anchor, path, signal, sample_rate) if align and signal is not anchor else 0
        for path, signal in zip(paths, signals, strict=True)
    ]
    start, end = -min(delays), min(len(signal) - delay for signal, delay in zip(signals, delays, strict=True))
    if end - start < _MIN_COMMON_FRACTION * len(anchor):
        raise InputError(
            f"{anchor_path}: only {max(end - start, 0) / sample_rate:.2f} s of it are in every device's recording"
        )
    clips = np.stack([signal[start + delay : end + delay] for signal, delay in zip(signals, delays, strict=True)])
    integer_clips = (clips * _INT16_SCALE).clip(-_INT16_SCALE, _INT16_SCALE - 1).astype(np.int16)
    is_16_bit = np.array_equal(integer_clips / np.float32(_INT16_SCALE), clips)
    buffers = [io.BytesIO() for _ in paths]
    for buffer, clip in zip(buffers, integer_clips if is_16_bit else clips, strict=True):
        wavfile.write(buffer, sample_rate, clip)
    return [buffer.getvalue() for buffer in buffers]
