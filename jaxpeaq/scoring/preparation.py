"""The host's work for one pair: alignment, validation, and cutting each candidate alignment into segments."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from jaxpeaq.alignment.pairing import AlignedPair, AlignmentError, Overlap, align_pair
from jaxpeaq.alignment.time_map import TimeMap, snap_delay
from jaxpeaq.constants import HOP_SAMPLES, SAMPLE_RATE
from jaxpeaq.errors import FailedResult, InputError
from jaxpeaq.io.audio.recording import AudioSource, Recording, SampleRateChangeError, SharedDecoder
from jaxpeaq.sample_format import convert_to_float
from jaxpeaq.scoring.messages import SEGMENT_STRIDE, Candidate, PreparationOptions, PreparedPair, Request, StreamId
from jaxpeaq.scoring.rate_ratio import RateRatio, can_resample_on_device, get_rate_ratio


class SignalWindow(NamedTuple):
    """A `Signal` before it is written to a staging buffer."""

    samples: np.ndarray  # [samples, channels]
    origin: int = 0
    phase: int = 0


class SegmentSamples(NamedTuple):
    """A `Segment` before it is written to a staging buffer."""

    stream_id: StreamId
    segment_index: int
    reference: SignalWindow
    test: SignalWindow
    reference_key: tuple[object, ...]  # equal for segments with the same reference samples and history
    valid_count: int
    sample_rate: int
    warps: tuple[float, ...]


type Preparation = Generator[SegmentSamples | StreamId, None, PreparedPair]
type _Stream = Generator[SegmentSamples, None, Candidate]


def open_recording(source: AudioSource) -> Recording:
    """Returns `source` at its own sample rate if a device can resample that, and otherwise at 48 kHz."""
    return Recording(source, source.sample_rate) if can_resample_on_device(source.sample_rate) else Recording(source)


def prepare_pair(
    pair_index: int,
    reference: Recording,
    test: Recording,
    options: PreparationOptions,
    get_shared_decoder: Callable[[Recording], SharedDecoder],
) -> Preparation:
    """Yields the segments of every alignment that could be the true one, and the id of any stream that it abandons.

    Args:
        pair_index: identifies the pair's streams.
        reference, test: from `open_recording`.
        options: the user's choices.
        get_shared_decoder: returns the decoder of a streamed reference, which other pairs may share.

    Returns:
        The candidates that passed validation.

    Raises:
        InputError: if the pair cannot be aligned at all.
    """
    stream_ids = ((pair_index, number) for number in count())
    for search in (False, True):
        pairs = _find_candidates(reference, test, options, search=search)
        streams = {}
        for pair, stream_id in zip(pairs, stream_ids, strict=False):
            streams[stream_id] = _cut_segments(pair, stream_id, options, get_shared_decoder)
        outcomes = yield from _interleave_streams(streams)
        # An alignment from the first 40 s can be wrong, which shows only once the pair has been read to its end.
        is_misaligned = pairs[0].is_provisional and isinstance(outcomes[0], AlignmentError)
        if not is_misaligned and not isinstance(outcomes[0], SampleRateChangeError):
            break
    failure = FailedResult(str(outcomes[0])) if isinstance(outcomes[0], InputError) else None
    warnings = ("surround",) * bool(reference.layout) + tuple(reference.source.warnings | test.source.warnings)
    return PreparedPair([outcome for outcome in outcomes if isinstance(outcome, Candidate)], warnings, failure)


def prepare_level_trials(
    request: Request,
    reference: Recording,
    test: Recording,
    options: PreparationOptions,
    get_shared_decoder: Callable[[Recording], SharedDecoder],
) -> Preparation:
    """As `prepare_pair`. Each trial has two candidates, for passes 1 and 2 of `engine.level_passes`.

    Args:
        request: has the `level_trials`.
        reference, test, options, get_shared_decoder: as in `prepare_pair`.

    Returns:
        The candidates, in the order of the trials.
    """
    streams: dict[StreamId, _Stream] = {}
    for time_map, level_error_db in request.level_trials:
        recordings = [x if x.sample_rate == time_map.sample_rate else x.resampled_48_khz for x in (reference, test)]
        for scale_test in (_remove_level_error, _isolate_level_error):
            stream_id = request.pair_index, -1 - len(streams)  # distinct from those of the first pass
            pair, scale = (
                AlignedPair(recordings[0], recordings[1], time_map),
                partial(scale_test, 10 ** (level_error_db / 20)),
            )
            streams[stream_id] = _cut_segments(pair, stream_id, options, get_shared_decoder, scale)
    outcomes = yield from _interleave_streams(streams)
    if error := next((outcome for outcome in outcomes if isinstance(outcome, InputError)), None):
        raise error
    return PreparedPair([outcome for outcome in outcomes if isinstance(outcome, Candidate)], (), None)


def _remove_level_error(gain: float, segment: SegmentSamples) -> SegmentSamples:
    return segment._replace(test=segment.test._replace(samples=convert_to_float(segment.test.samples) / gain))


def _isolate_level_error(gain: float, segment: SegmentSamples) -> SegmentSamples:
    test = segment.reference._replace(samples=convert_to_float(segment.reference.samples) * gain)
    return segment._replace(test=test, warps=TimeMap().warps)


def _find_candidates(
    reference: Recording, test: Recording, options: PreparationOptions, *, search: bool
) -> list[AlignedPair]:
    """Returns the alignments, simplest first. With `search`, a constant delay in the first 40 s is not trusted."""
    if options.match_gain or options.match_response:
        reference, test = reference.resampled_48_khz, test.resampled_48_khz
    candidates = []
    for pair in align_pair(reference, test, align=options.align, search=search):
        # Removing a fraction of a sample changes the noise floor, and with it the bandwidths. That can cost more.
        if pair.time_map.is_constant and pair.time_map.delay % 1:
            candidates.append(replace(pair, time_map=TimeMap(round(pair.time_map.delay))))
        candidates.append(pair)
    return candidates


def _interleave_streams(
    streams: dict[StreamId, _Stream],
) -> Generator[SegmentSamples | StreamId, None, list[Candidate | InputError]]:
    """Advances the streams in turn, so that they share one pass over the reference. Returns each one's outcome."""
    outcomes: dict[StreamId, Candidate | InputError] = {}
    while len(outcomes) < len(streams):
        for stream_id in [stream_id for stream_id in streams if stream_id not in outcomes]:
            try:
                yield next(streams[stream_id])
            except StopIteration as stop:
                outcomes[stream_id] = stop.value
            except InputError as error:
                outcomes[stream_id] = error.with_traceback(None)  # The traceback would keep the samples alive.
                yield stream_id
    return [outcomes[stream_id] for stream_id in streams]


def _cut_segments(
    pair: AlignedPair,
    stream_id: StreamId,
    options: PreparationOptions,
    get_shared_decoder: Callable[[Recording], SharedDecoder],
    transform: Callable[[SegmentSamples], SegmentSamples] = lambda segment: segment,
) -> _Stream:
    """A pair that is in memory is validated before its first segment, and a streamed one before its last."""
    overlap = Overlap(pair, None if pair.reference.is_fully_buffered else get_shared_decoder(pair.reference))
    pair.match_response_and_gain(response=options.match_response, gain=options.match_gain)
    segments = _read_segments(pair, overlap, stream_id)
    yield from map(transform, list(segments) if pair.reference.is_fully_buffered else segments)
    ratio = get_rate_ratio(pair.time_map.sample_rate)
    return Candidate(stream_id, pair.time_map, pair.gain, *map(ratio.count_outputs, (overlap.start, overlap.length)))


def _read_segments(pair: AlignedPair, overlap: Overlap, stream_id: StreamId) -> Iterator[SegmentSamples]:
    ratio = get_rate_ratio(pair.time_map.sample_rate)
    warps = pair.time_map.warps
    for index in count():
        period_index, phase = divmod(index * SEGMENT_STRIDE, ratio.up)
        overlap.skip_samples(period_index * ratio.down - overlap.length)
        input_count = math.ceil((phase + SEGMENT_STRIDE + HOP_SAMPLES) * ratio.down / ratio.up)
        valid_count = min(
            ratio.count_outputs(overlap.count_available(input_count)) - phase, SEGMENT_STRIDE + HOP_SAMPLES
        )
        if pair.time_map.sample_rate == SAMPLE_RATE:
            reference, test = map(SignalWindow, overlap.peek_samples(input_count))
        else:
            reference, test = _peek_windows(overlap, round(pair.time_map.delay), ratio, input_count, phase)
        key = pair.reference.identity, overlap.start, index, valid_count
        segment = SegmentSamples(stream_id, index, reference, test, key, valid_count, pair.time_map.sample_rate, warps)
        if valid_count <= SEGMENT_STRIDE:
            overlap.skip_samples(input_count)
            overlap.validate_coverage()
            yield segment
            return
        yield segment


def _peek_windows(overlap: Overlap, delay: int, ratio: RateRatio, input_count: int, phase: int) -> list[SignalWindow]:
    """Returns windows that resample to the same samples as the whole files would.

    That matters because the bandwidth MOVs depend on how the noise floor rounds to 16 bits. If `delay` falls between
    two samples at 48 kHz, the test is resampled on the reference's grid instead, which removes the delay exactly.
    """
    start_at_48_khz, delay_at_48_khz = ratio.count_outputs(overlap.start), snap_delay(delay * ratio.up / ratio.down)
    grids = [(overlap.start, start_at_48_khz)] * 2  # each signal's start, at its own rate and at 48 kHz
    if not delay_at_48_khz % 1:
        grids[1] = overlap.start + delay, start_at_48_khz + int(delay_at_48_khz)
    windows = []
    for signal_index, (input_start, output_start) in enumerate(grids):
        period_index, output_offset = divmod(output_start, ratio.up)
        input_offset = input_start - period_index * ratio.down
        history_count = input_offset + math.ceil(ratio.radius / ratio.down) * ratio.down
        samples, position = overlap.peek_signal(signal_index, input_count + ratio.radius + 1, history_count)
        windows.append(SignalWindow(samples, position - input_offset, phase + output_offset))
    return windows
