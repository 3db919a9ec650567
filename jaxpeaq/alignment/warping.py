"""Resampling of the test onto the reference's time axis, along a time map."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.alignment.waveforms import compute_phase_ramps, compute_spectra
from jaxpeaq.io.audio.recording import Cursor
from jaxpeaq.sample_format import convert_to_float

# Each frame is delayed in the frequency domain, and its margins, which wrap around, are discarded.
_FRAME_SAMPLES, _MARGIN_SAMPLES = 1024, 128
_HOP_SAMPLES = _FRAME_SAMPLES - 2 * _MARGIN_SAMPLES
_BLOCK_SAMPLES = 64 * _HOP_SAMPLES
_PASS_BAND_FRACTION = 0.95  # of the Nyquist frequency: 22.8 kHz
_MAX_RELATIVE_ERROR = 0.003  # at the top of the pass band and the edge of a frame
_BIN_RADIANS = np.linspace(0, np.pi, _FRAME_SAMPLES // 2 + 1, dtype=np.float32)


class _SpanReader:
    """Reads spans of a stream. A span may start at most one frame before the start of the previous span."""

    def __init__(self, cursor: Cursor):
        self._cursor, self._position = cursor, 0
        self.end_sample = math.inf  # the stream's length, once a span has included its end

    def read_span(self, start_sample: int, sample_count: int) -> np.ndarray:
        """Returns float [sample_count, channels], zero-padded beyond the stream's ends."""
        self._position += self._cursor.skip_samples(max(start_sample - _FRAME_SAMPLES - self._position, 0))
        requested_count = max(start_sample + sample_count - self._position, 0)
        samples = self._cursor.peek_samples(requested_count)
        if len(samples) < requested_count:
            self.end_sample = self._position + len(samples)
        samples = convert_to_float(samples[max(start_sample - self._position, 0) :])
        leading_count = min(max(self._position - start_sample, 0), sample_count)
        return np.pad(samples, ((leading_count, sample_count - leading_count - len(samples)), (0, 0)))


def warp_test(test: Cursor, time_map: TimeMap, start_sample: int) -> Iterator[np.ndarray]:
    """Removes the test's delay, drift and jumps.

    Args:
        test: at its first sample.
        time_map: at the test's sample rate.
        start_sample: the reference's sample at which the output starts.

    Yields:
        Float [samples, channels] blocks until the test ends. If the map is not `matched`, silence follows indefinitely.
    """
    reader, empty_block = _SpanReader(test), convert_to_float(test.peek_samples(0))
    yield empty_block
    for segment in time_map.iterate_segments():
        for block_start in range(max(segment.start, start_sample), segment.end, _BLOCK_SAMPLES):
            sample_count = min(_BLOCK_SAMPLES, segment.end - block_start)
            if segment.offset is None:
                yield np.zeros((sample_count, empty_block.shape[1]), np.float32)
                continue
            hop_starts = np.arange(block_start, block_start + sample_count, _HOP_SAMPLES)
            positions = hop_starts + time_map.compute_smooth_delay(hop_starts + _HOP_SAMPLES / 2) + segment.offset
            if time_map.drift or time_map.wander or positions[0] % 1:
                block = _interpolate_hops(reader, positions, time_map.drift)[:sample_count]
            else:
                block = reader.read_span(int(positions[0]), sample_count)
            remaining_count = (reader.end_sample - positions[0]) / (1 + time_map.drift)
            if time_map.matched and remaining_count < sample_count:
                yield block[: max(math.ceil(remaining_count), 0)]
                return
            yield block


@cache
def _get_taylor_terms(order: int) -> np.ndarray:
    """Returns [order + 1, bins]: the terms of a Taylor series in the delay. A taper shortens their responses."""
    transition = (_BIN_RADIANS / np.pi - _PASS_BAND_FRACTION) / (1 - _PASS_BAND_FRACTION)
    taper = np.cos(np.clip(transition, 0, 1) * np.pi / 2) ** 2
    return np.array([taper * (1j * _BIN_RADIANS) ** k / math.factorial(k) for k in range(order + 1)], np.complex64)


def _interpolate_hops(reader: _SpanReader, positions: np.ndarray, drift: float) -> np.ndarray:
    """Returns [samples, channels]: one hop from each fractional position, time-scaled about its centre by `drift`."""
    start_indices = np.floor(positions).astype(int)
    offsets = start_indices - start_indices[0]
    samples = reader.read_span(start_indices[0] - _MARGIN_SAMPLES, offsets[-1] + _FRAME_SAMPLES)
    frames = sliding_window_view(np.ascontiguousarray(samples.T), _FRAME_SAMPLES, axis=1)[:, offsets]
    fractions = positions - start_indices
    spectra = compute_spectra(frames) * compute_phase_ramps(fractions, _FRAME_SAMPLES, len(_BIN_RADIANS))
    shifts = np.float32(drift) * (np.arange(_HOP_SAMPLES, dtype=np.float32) - _HOP_SAMPLES / 2)
    max_phase = np.pi * abs(shifts[0])
    order = next(k for k in range(9) if max_phase ** (k + 1) / math.factorial(k + 1) < _MAX_RELATIVE_ERROR)
    hops: np.ndarray = np.zeros((1, 1, 1), np.float32)
    for term in _get_taylor_terms(order)[::-1]:
        hops = hops * shifts + np.fft.irfft(spectra * term, norm="ortho")[..., _MARGIN_SAMPLES:-_MARGIN_SAMPLES]
    return np.stack(list(hops.reshape(len(hops), -1)), axis=1)
