"""The decimated signal that the search operates on, which takes a twelfth of the memory of a recording's samples."""

from typing import NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from jaxpeaq.alignment.waveforms import downmix_to_mono
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.io.audio.recording import Cursor

DECIMATION_FACTOR = 4
POWER_HOP_SAMPLES = 240  # 5 ms at 48 kHz
_BLOCK_SAMPLES = 2048 * POWER_HOP_SAMPLES
_FLOAT16_GAIN = 64  # keeps quiet signals above float16's underflow, and the loudest below its overflow


class DecimatedSignal(NamedTuple):
    waveform: np.ndarray  # float16 mono at 12 kHz, pre-emphasised so that the bass does not dominate a correlation
    powers: np.ndarray  # the full-band power of each hop of `POWER_HOP_SAMPLES`

    def read_frames(self, start_indices: np.ndarray, frame_size: int) -> np.ndarray:
        """Reads frames of the waveform, zero-padded beyond its ends.

        Args:
            start_indices: [frames], in decimated samples.
            frame_size: in decimated samples.

        Returns:
            Float32 [frames, frame_size].
        """
        min_index, extent = int(start_indices.min()), int(np.ptp(start_indices)) + frame_size
        if extent > len(start_indices) * frame_size:
            return np.stack([self.read_span(start_index, frame_size) for start_index in start_indices.tolist()])
        # Conversion from float16 dominates the cost, so overlapping frames are converted once.
        return sliding_window_view(self.read_span(min_index, extent), frame_size)[start_indices - min_index]

    def read_span(self, start_index: int, sample_count: int) -> np.ndarray:
        """Returns float32 [sample_count] of the waveform from `start_index`, zero-padded beyond its ends."""
        samples = np.zeros(sample_count, np.float32)
        valid_samples = self.waveform[max(start_index, 0) : max(start_index + sample_count, 0)]
        samples[max(-start_index, 0) :][: len(valid_samples)] = valid_samples
        return samples


def decimate_recording(cursor: Cursor) -> DecimatedSignal:
    """Reads a recording to its end, one block at a time.

    Args:
        cursor: at the start of a recording at 48 kHz.

    Returns:
        The decimated waveform and the powers.
    """
    resampler = soxr.ResampleStream(SAMPLE_RATE, SAMPLE_RATE // DECIMATION_FACTOR, 1, quality="MQ")
    waveform_blocks, powers, history, is_last = [], [], np.zeros(2, np.float32), False
    while not is_last:
        block = downmix_to_mono(cursor.read_samples(_BLOCK_SAMPLES))
        is_last = len(block) < _BLOCK_SAMPLES
        hops = block[: len(block) // POWER_HOP_SAMPLES * POWER_HOP_SAMPLES].reshape(-1, POWER_HOP_SAMPLES)
        powers.append(hops.var(axis=1))
        decimated = np.concatenate([history, resampler.resample_chunk(block, is_last)])
        waveform_blocks.append((_FLOAT16_GAIN * (decimated[2:] - 0.95 * decimated[:-2])).astype(np.float16))
        history = decimated[-2:]
    return DecimatedSignal(np.concatenate(waveform_blocks), np.concatenate(powers))
