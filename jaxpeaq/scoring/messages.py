"""What the parent process and a worker send each other. Workers import this module, so it must not import JAX."""

from collections.abc import Callable
from os import PathLike
from typing import NamedTuple

from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.errors import FailedResult
from jaxpeaq.io.audio.reading import Track
from jaxpeaq.io.audio.recording import AudioSource

type Audio = str | PathLike[str] | Callable[[], AudioSource]  # a file, or a function that returns audio in memory
type Pair = tuple[Audio, Audio]  # the reference and the test
type StreamId = tuple[int, int]  # a pair's index, and the number of one of its candidate alignments

SEGMENT_FRAMES = 960  # 20.48 s
SEGMENT_STRIDE = SEGMENT_FRAMES * HOP_SAMPLES  # samples at 48 kHz. Consecutive segments also overlap by one hop.


class PreparationOptions(NamedTuple):
    """The fields of `Options` that a worker needs."""

    align: bool
    match_gain: bool
    match_response: bool
    track: Track


class BufferPolicy(NamedTuple):
    """How an executor needs its staging buffers filled."""

    converts_on_host: bool  # whether both signals must be at 48 kHz, with one sample type and channel count
    capacity_bytes: int
    target_bytes: int  # A worker opens no new reference once the buffer holds this much.
    max_open_pairs: int  # that a worker streams at the same time


class LevelTrial(NamedTuple):
    """An alignment whose test is at the wrong level. It gets one stream for each further pass of the level guard."""

    time_map: TimeMap
    level_error_db: float


class Request(NamedTuple):
    pair_index: int
    pair: Pair
    is_diagnosis: bool = False  # The pair's scores were NaN, and the worker is to find the cause.
    level_trials: tuple[LevelTrial, ...] = ()  # to prepare in place of a search for alignments


class Signal(NamedTuple):
    """Interleaved samples in a staging buffer."""

    byte_offset: int
    channel_count: int
    item_size: int  # 2 for int16, and 4 for float32
    sample_count: int  # at the segment's sample rate, including the resampler's context
    origin: int  # the index of a sample that coincides with one at 48 kHz. Negative indices are silence.
    phase: int  # samples at 48 kHz from `origin` to the segment's start


class Segment(NamedTuple):
    """Up to `SEGMENT_FRAMES` frames of an aligned pair. A stream is the segments of one candidate alignment."""

    stream_id: StreamId
    segment_index: int
    reference: Signal
    test: Signal
    sample_rate: int
    valid_count: int  # samples at 48 kHz from the segment's start
    warps: tuple[float, ...]

    @property
    def is_last(self) -> bool:
        return self.valid_count <= SEGMENT_STRIDE


class Candidate(NamedTuple):
    """One alignment of a pair, all of whose segments have been written."""

    stream_id: StreamId
    time_map: TimeMap
    gain: float  # applied to the test
    start_sample: int  # in the reference, at 48 kHz
    sample_count: int  # at 48 kHz


class PreparedPair(NamedTuple):
    candidates: list[Candidate]  # simplest first
    warnings: tuple[str, ...]  # from decoding
    failure: FailedResult | None  # of the simplest alignment, which is reported if no candidate can be measured


class BufferReport(NamedTuple):
    """What a worker wrote to one staging buffer."""

    byte_count: int
    segments: list[Segment]
    abandoned_streams: list[StreamId]  # that will get no last segment
    finished_pairs: dict[int, PreparedPair | FailedResult]
    started_count: int  # requests that the worker began
    backlog_count: int  # requests that it has not begun
