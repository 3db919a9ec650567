"""A worker, which decodes and aligns pairs and writes their segments to staging buffers. It does not import JAX."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from jaxpeaq.alignment.pairing import explain_unmeasurable
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.errors import FailedResult, InputError
from jaxpeaq.io.audio.recording import FileSource, Recording, SharedDecoder, get_file_fingerprint
from jaxpeaq.sample_format import convert_to_float
from jaxpeaq.scoring.messages import (
    SEGMENT_STRIDE,
    Audio,
    BufferPolicy,
    BufferReport,
    PreparationOptions,
    PreparedPair,
    Request,
    Segment,
    Signal,
    StreamId,
)
from jaxpeaq.scoring.preparation import (
    Preparation,
    SegmentSamples,
    SignalWindow,
    open_recording,
    prepare_level_trials,
    prepare_pair,
)
from jaxpeaq.scoring.rate_ratio import get_rate_ratio

_MAX_FILL_SECONDS = 0.5  # after which no pair is started, so that slow pairs do not delay the results of others
_SIGNAL_ALIGNMENT_BYTES = 64


class _Format(NamedTuple):
    sample_count: int
    channel_count: int
    dtype: np.dtype

    @property
    def byte_count(self) -> int:
        """Including the padding that aligns the next signal."""
        byte_count = self.sample_count * self.channel_count * self.dtype.itemsize
        return byte_count + -byte_count % _SIGNAL_ALIGNMENT_BYTES


class _BufferWriter:
    """Appends segments to one staging buffer. A reference that several segments share is written once."""

    def __init__(self, buffer: np.ndarray, policy: BufferPolicy):
        self._buffer, self._policy = buffer, policy
        self._references: dict[object, Signal] = {}
        self.byte_count = 0
        self.segments: list[Segment] = []

    def write_segment(self, segment: SegmentSamples) -> bool:
        """Returns False, and writes nothing, if the segment does not fit."""
        windows, sample_rate = (segment.reference, segment.test), segment.sample_rate
        formats = [_Format(len(samples), samples.shape[1], samples.dtype) for samples, *_ in windows]
        if self._policy.converts_on_host:
            is_int16 = sample_rate == SAMPLE_RATE and formats[0].dtype == formats[1].dtype == np.int16
            channel_count = max(formats[0].channel_count, formats[1].channel_count)
            formats = [_Format(segment.valid_count, channel_count, np.dtype(np.int16 if is_int16 else np.float32))] * 2
        key = segment.reference_key, formats[0]
        byte_count = formats[1].byte_count + (0 if key in self._references else formats[0].byte_count)
        if self.byte_count + byte_count > self._policy.capacity_bytes:
            return False
        if key not in self._references:
            self._references[key] = self._write_signal(windows[0], sample_rate, formats[0])
        signals = self._references[key], self._write_signal(windows[1], sample_rate, formats[1])
        position = segment.stream_id, segment.segment_index
        sample_rate = SAMPLE_RATE if self._policy.converts_on_host else sample_rate
        self.segments.append(Segment(*position, *signals, sample_rate, segment.valid_count, segment.warps))
        return True

    def _write_signal(self, window: SignalWindow, sample_rate: int, signal_format: _Format) -> Signal:
        if self._policy.converts_on_host and sample_rate != SAMPLE_RATE:
            window = SignalWindow(_resample_window(window, sample_rate))
        sample_count, channel_count, dtype = signal_format
        samples = window.samples[:sample_count]
        destination = np.ndarray((sample_count, channel_count), dtype, self._buffer, self.byte_count)
        destination[: len(samples)] = samples if samples.dtype == dtype else convert_to_float(samples)
        destination[len(samples) :] = 0  # The resampled length can round down by one sample.
        signal = Signal(self.byte_count, channel_count, dtype.itemsize, sample_count, window.origin, window.phase)
        self.byte_count += signal_format.byte_count
        return signal


def _resample_window(window: SignalWindow, sample_rate: int) -> np.ndarray:
    """Returns float32 [samples, channels] at 48 kHz, from the segment's start."""
    ratio, samples = get_rate_ratio(sample_rate), convert_to_float(window.samples)
    if padding_count := max(-window.origin, -window.origin % ratio.down):
        samples = np.pad(samples, ((padding_count, 0), (0, 0)))
    start = ratio.count_outputs(window.origin + padding_count) + window.phase
    return soxr.resample(samples, sample_rate, SAMPLE_RATE)[start:]


@dataclass
class _OpenPair:
    pair_index: int
    preparation: Preparation
    unwritten_segment: SegmentSamples | None = None  # that did not fit the previous buffer


class Worker:
    """Keeps its backlog of requests, and the pairs that it is streaming, from one buffer to the next."""

    def __init__(self, buffers: Sequence[np.ndarray], policy: BufferPolicy, options: PreparationOptions):
        self._buffers, self._policy, self._options = buffers, policy, options
        self._backlog: deque[Request] = deque()
        self._open_pairs: deque[_OpenPair] = deque()
        self._last_reference: tuple[Audio, object, Recording] | None = None  # with the file's fingerprint
        self._shared_decoder: SharedDecoder | None = None

    def fill_buffer(self, buffer_index: int, requests: list[Request]) -> BufferReport:
        """Adds `requests` to the backlog, and writes segments until the buffer is full or the work is done.

        Args:
            buffer_index: of a staging buffer that the executor has released.
            requests: new pairs, which may be none.

        Returns:
            The segments that were written, and the pairs that finished.
        """
        self._backlog.extend(requests)
        self._shared_decoder = None  # Pairs that start in different buffers are not in step.
        writer, deadline = (
            _BufferWriter(self._buffers[buffer_index], self._policy),
            time.monotonic() + _MAX_FILL_SECONDS,
        )
        report = BufferReport(0, writer.segments, [], {}, 0, 0)
        # Open pairs advance first. New pairs come before a second segment of any, since a batch takes one of each.
        waiting_count, started_count = len(self._open_pairs), 0
        while True:
            has_room = writer.byte_count < self._policy.target_bytes and time.monotonic() < deadline
            if not waiting_count and self._can_start_pair(has_room):
                request = self._backlog.popleft()
                self._open_pairs.appendleft(_OpenPair(request.pair_index, self._prepare_request(request)))
                started_count += 1
            elif waiting_count or (has_room and self._open_pairs):
                waiting_count = (waiting_count or len(self._open_pairs)) - 1
            else:
                break
            if not self._advance_first_pair(writer, report):
                break
        return report._replace(
            byte_count=writer.byte_count, started_count=started_count, backlog_count=len(self._backlog)
        )

    def _can_start_pair(self, has_room: bool) -> bool:
        if not self._backlog or len(self._open_pairs) >= self._policy.max_open_pairs:
            return False
        return has_room or bool(self._last_reference and self._last_reference[0] == self._backlog[0].pair[0])

    def _advance_first_pair(self, writer: _BufferWriter, report: BufferReport) -> bool:
        """Writes its segments up to one that is not a stream's last. Returns False if the buffer is full."""
        pair = self._open_pairs[0]
        try:
            while True:
                item: SegmentSamples | StreamId = pair.unwritten_segment or next(pair.preparation)
                pair.unwritten_segment = None
                if not isinstance(item, SegmentSamples):
                    report.abandoned_streams.append(item)
                elif not writer.write_segment(item):
                    pair.unwritten_segment = item
                    return False
                elif item.valid_count > SEGMENT_STRIDE:
                    self._open_pairs.rotate(-1)
                    return True
        except StopIteration as stop:
            outcome: PreparedPair | FailedResult = stop.value
        except InputError as error:
            outcome = FailedResult(str(error))
        report.finished_pairs[self._open_pairs.popleft().pair_index] = outcome
        return True

    def _prepare_request(self, request: Request) -> Preparation:
        reference, test = self._open_reference(request.pair[0]), self._open_audio(request.pair[1])
        if request.is_diagnosis:
            raise InputError(explain_unmeasurable(reference.resampled_48_khz, test.resampled_48_khz))
        if request.level_trials:
            return (yield from prepare_level_trials(request, reference, test, self._options, self._get_shared_decoder))
        return (yield from prepare_pair(request.pair_index, reference, test, self._options, self._get_shared_decoder))

    def _open_reference(self, audio: Audio) -> Recording:
        """Requests with one reference arrive together, so only the last reference is kept."""
        fingerprint = None if callable(audio) else get_file_fingerprint(audio)
        if not self._last_reference or self._last_reference[:2] != (audio, fingerprint):
            self._last_reference = None  # Free its samples first.
            self._last_reference = audio, fingerprint, self._open_audio(audio)
        return self._last_reference[2]

    def _open_audio(self, audio: Audio) -> Recording:
        return open_recording(audio() if callable(audio) else FileSource(Path(audio), track=self._options.track))

    def _get_shared_decoder(self, reference: Recording) -> SharedDecoder:
        if not self._shared_decoder or self._shared_decoder.recording is not reference:
            self._shared_decoder = SharedDecoder(reference)
        return self._shared_decoder
