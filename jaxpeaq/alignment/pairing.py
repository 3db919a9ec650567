"""A pair of recordings with a time map, and the reader of its aligned samples."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile

import numpy as np

from jaxpeaq.alignment.constant_delay import estimate_residual_delay, extract_probe_frames
from jaxpeaq.alignment.response import RESPONSE_TAP_COUNT, estimate_inverse_response
from jaxpeaq.alignment.search import estimate_constant_delay, search_time_maps
from jaxpeaq.alignment.time_map import MAX_CODEC_DELAY_SAMPLES, TimeMap
from jaxpeaq.alignment.warping import warp_test
from jaxpeaq.constants import HOP_SAMPLES, MAX_RMS_AMPLITUDE, SAMPLE_RATE, SILENCE_AMPLITUDE
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.filtering import filter_blocks
from jaxpeaq.io.audio.recording import Cursor, Recording, SharedDecoder
from jaxpeaq.sample_format import convert_to_float

_MAX_CODEC_PADDING_SECONDS = 0.15  # more than an AAC frame at 8 kHz
_MAX_UNSCORED_SECONDS = 0.17  # of audio that is missing at one end. AMR-WB+'s delay and padding total 0.154 s.
_FRAME_GRID_SAMPLES = 3072  # the least common multiple of the two ear models' hops
_MAX_FADE_AMPLITUDE_RATIO, _MAX_FADE_SECONDS = 0.02, 0.5  # A test may lack a tail this far below the peak and so short.
_MIN_MEASURABLE_SAMPLES = int(0.7 * SAMPLE_RATE)  # the minimum of 0.6 s, plus about a frame at each end
_BLOCK_SAMPLES = 1 << 18


class AlignmentError(InputError):
    """The pair cannot be scored with this time map, though it may be with another."""


@dataclass(eq=False)
class AlignedPair:
    reference: Recording
    test: Recording
    time_map: TimeMap
    is_provisional: bool = False  # The map is from probe frames of the head samples, and not from a full search.
    gain: float = 1.0  # applied to the test, after the response
    response: np.ndarray | None = None  # [taps, channels]

    @property
    def channel_count(self) -> int:
        return max(self.reference.channel_count, self.test.channel_count)

    def iterate_blocks(self, stride: int, overlap_count: int = HOP_SAMPLES) -> Iterator[np.ndarray]:
        """Reads the aligned pair, and then validates it with `Overlap.validate_coverage`.

        Args:
            stride: samples between the starts of consecutive blocks.
            overlap_count: samples that a block has in addition to `stride`.

        Yields:
            Float [reference and test, samples, channels].
        """
        overlap = Overlap(self)
        while overlap.count_available(1):
            yield np.stack(np.broadcast_arrays(*map(convert_to_float, overlap.peek_samples(stride + overlap_count))))
            overlap.skip_samples(stride)
        overlap.validate_coverage()

    def match_response_and_gain(self, *, response: bool, gain: bool) -> None:
        """Sets the corrections that are applied to the test. Each takes one pass over the pair.

        Args:
            response: whether to match the reference's frequency response.
            gain: whether to match the reference's RMS level.
        """
        if response and self.time_map.matched:
            self.response = estimate_inverse_response(self.iterate_blocks(_BLOCK_SAMPLES, RESPONSE_TAP_COUNT // 2))
        if gain:
            energies = (np.square(block).sum(axis=(1, 2)) for block in self.iterate_blocks(_BLOCK_SAMPLES, 0))
            reference_energy, test_energy = sum(energies, np.zeros(2))
            self.gain = float(np.sqrt(reference_energy / test_energy)) if reference_energy and test_energy else 1.0


def explain_unmeasurable(reference: Recording, test: Recording) -> str:
    """Diagnoses a pair whose scores are NaN.

    Args:
        reference, test: at 48 kHz.

    Returns:
        The error message.
    """
    if len(reference.head_samples) < _MIN_MEASURABLE_SAMPLES:
        return f"{reference.name}: too short to measure: the minimum is 0.6 s"
    for recording in (reference, test):
        if _find_audible_end(recording.open_cursor().read_remaining_blocks(), MAX_RMS_AMPLITUDE):
            return f"{recording.name}: its samples exceed {MAX_RMS_AMPLITUDE}, but full scale is 1"
    if not _find_audible_end(reference.open_cursor().read_remaining_blocks(), SILENCE_AMPLITUDE):
        return f"{reference.name}: the reference is silent"
    return (
        f"{reference.name}: too short or silent to measure: the overlap with {test.name} "
        "needs 0.1 s of sound above -58 dBFS after its first 0.5 s"
    )


class Overlap:
    """A sequential reader of the scored range of a pair. Counts are in samples at the time map's sample rate.

    If the test lacks more audible reference at one end than a codec's delay or padding explains, it is padded there
    with silence, so that the missing audio lowers the score. Otherwise that range is not scored.
    """

    def __init__(self, pair: AlignedPair, decoder: SharedDecoder | None = None):
        """Creates a reader at `start`.

        Args:
            pair: the recordings and their time map.
            decoder: of the reference, if other pairs read it at the same time.
        """
        self._pair, self._reference = pair, decoder or pair.reference
        self.length = 0  # samples that have been skipped since `start`
        self._max_unscored_count = _MAX_UNSCORED_SECONDS * pair.time_map.sample_rate
        self._test_end: int | None = None  # the `length` at which the test ended, if the reference had not
        self._tail_count = self._missing_tail_count = 0  # the reference's samples after that: those read, those audible
        self._pauses = deque(pair.time_map.list_shortened_pauses())
        # A streamed file's provisional delay is verified while it is read, so that the file is decoded only once.
        needs_verification = pair.is_provisional and not pair.reference.is_fully_buffered
        self._probe_frames: list[np.ndarray] | None = [] if needs_verification else None

    @property
    def _lead_count(self) -> int:
        """The reference's samples before the test begins."""
        return max(-round(self._pair.time_map.delay), 0)

    @cached_property
    def _missing_head_count(self) -> int:
        """`_lead_count` without the reference's leading silence."""
        lead_count, reference = self._lead_count, self._pair.reference
        if not lead_count:
            return 0
        if lead_count <= len(reference.head_samples):
            return lead_count - _count_leading_silence([reference.head_samples[:lead_count]])
        return lead_count - _count_leading_silence(reference.open_cursor().read_blocks(lead_count))

    @cached_property
    def start(self) -> int:
        """The first scored sample of the reference. It preserves the frame grid, on which a score slightly depends."""
        if self._missing_head_count > self._max_unscored_count:
            return 0
        grid = _FRAME_GRID_SAMPLES * self._pair.time_map.sample_rate / SAMPLE_RATE
        return round(math.ceil(self._lead_count / grid) * grid) if self._missing_head_count else self._lead_count

    @cached_property
    def _cursors(self) -> tuple[Cursor, Cursor]:
        pair, time_map = self._pair, self._pair.time_map
        reference, test = self._reference.open_cursor(), pair.test.open_cursor()
        reference.skip_samples(self.start)
        self._read_remaining_test = test.read_remaining_blocks
        test_start = self.start + int(time_map.delay)
        if time_map.is_integer_delay and test_start < 0:
            silence = np.zeros((-test_start, pair.test.channel_count), pair.test.head_samples.dtype)
            test = Cursor(chain([silence], test.read_remaining_blocks()))
        elif time_map.is_integer_delay:
            test.skip_samples(test_start)
        else:
            test = Cursor(warp_test(test, time_map, self.start))
        if pair.response is not None:
            blocks = filter_blocks(test.read_remaining_blocks(), pair.response[..., None], RESPONSE_TAP_COUNT // 2)
            test = Cursor(blocks)
        return reference, test

    def count_available(self, max_count: int) -> int:
        """Returns the number of samples that remain in both signals, up to `max_count`."""
        reference, test = self._cursors
        reference_count = len(reference.peek_samples(max_count))
        test_count = len(test.peek_samples(reference_count))
        if test_count < reference_count and self._test_end is None:
            self._handle_test_end(test_count)
            return self.count_available(max_count)
        return test_count

    def _handle_test_end(self, remaining_count: int) -> None:
        """Measures the audible reference after the test's last `remaining_count` samples, ignoring a short fade."""
        (reference, test), recording = self._cursors, self._pair.reference
        tail = reference.peek_samples(remaining_count + len(recording.head_samples))[remaining_count:]
        fade, remainder = np.split(tail, [int(_MAX_FADE_SECONDS * recording.sample_rate)])
        if audible_count := _find_audible_end([remainder], SILENCE_AMPLITUDE):
            self._missing_tail_count = len(fade) + audible_count
        else:
            peak = float(convert_to_float(recording.head_samples).max())
            threshold = max(SILENCE_AMPLITUDE, _MAX_FADE_AMPLITUDE_RATIO * peak)
            self._missing_tail_count = _find_audible_end([fade], threshold)
        self._test_end, self._tail_count = self.length + remaining_count, len(tail)
        if self._missing_tail_count > self._max_unscored_count:
            test.append_silence(len(tail))

    def peek_samples(self, max_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Reads without advancing.

        Args:
            max_count: samples to return, at most.

        Returns:
            The reference and the test, each [samples, channels]. Their channel counts and dtypes may differ.
        """
        sample_count, position = self.count_available(max_count), self.start + self.length
        reference, test = (cursor.peek_samples(sample_count) for cursor in self._cursors)
        if self._pair.gain != 1:
            test = convert_to_float(test) * self._pair.gain
        if pauses := list(takewhile(lambda pause: pause[0] < position + len(test), self._pauses)):
            test = np.broadcast_to(convert_to_float(test), (len(test), self._pair.channel_count)).copy()
            for start, end in pauses:
                pause = slice(max(start - position, 0), max(end - position, 0))
                test[pause] = convert_to_float(reference[pause])
        return reference, test

    def peek_signal(self, signal_index: int, max_count: int, history_count: int) -> tuple[np.ndarray, int]:
        """Returns one signal of a pair with an integer delay, continued beyond the overlap for a resampler's filter.

        Args:
            signal_index: 0 for the reference, and 1 for the test.
            max_count: samples to return from the current position on, at most.
            history_count: samples to return before it, at most.

        Returns:
            The samples, and the index of the current position in them.
        """
        cursor = self._cursors[signal_index]
        return cursor.peek_samples(max_count, history_count), len(cursor.peek_samples(0, history_count))

    def skip_samples(self, max_count: int) -> None:
        """Advances by `max_count` samples, or to the end."""
        if not max_count:
            return
        sample_count = self.count_available(max_count)
        signals = [cursor.read_samples(sample_count) for cursor in self._cursors]
        self.length += sample_count
        while self._pauses and self._pauses[0][1] <= self.start + self.length:
            self._pauses.popleft()
        if self._probe_frames is not None:
            sample_rate = self._pair.time_map.sample_rate
            self._probe_frames.append(np.stack([extract_probe_frames(signal, sample_rate) for signal in signals]))

    def validate_coverage(self) -> None:
        """Reads both recordings to their ends. Call it once the overlap has been consumed.

        A delay may shift up to a third of the reference out of the test, and codec padding a little more.

        Raises:
            AlignmentError: if a provisional delay changes, or the test lacks so much of the reference that it is
                probably the wrong file.
            InputError: if a file cannot be decoded to its end, or was modified while it was read.
        """
        pair, (reference, _), missing_tail_count = self._pair, self._cursors, self._missing_tail_count
        test_end = self.length if self._test_end is None else self._test_end
        sample_rate, delay = pair.time_map.sample_rate, pair.time_map.compute_final_delay(self.start + test_end)
        deque(self._read_remaining_test(), maxlen=0)  # A decoding error after the overlap must still be raised.
        reference.skip_samples(test_end + self._tail_count - self.length)
        if unscored_count := _find_audible_end(reference.read_remaining_blocks(), SILENCE_AMPLITUDE):
            missing_tail_count = self._tail_count + unscored_count
        pair.reference.source.check_unchanged()
        pair.test.source.check_unchanged()
        if self._probe_frames and estimate_residual_delay(np.concatenate(self._probe_frames, axis=1)) is None:
            raise AlignmentError(f"{pair.test.name}: its delay changes")
        missing_count = self._missing_head_count + missing_tail_count
        padding_count = _MAX_CODEC_PADDING_SECONDS * sample_rate
        max_delay = MAX_CODEC_DELAY_SAMPLES * sample_rate / SAMPLE_RATE
        # A longer delay is attributed to a codec only if the test was truncated to the reference's length.
        shifted_count = max(delay, 0) if delay <= max_delay or missing_tail_count >= delay - padding_count else 0
        common_count = test_end - max(self._lead_count - self.start, 0)
        if (
            unscored_count
            or missing_count > max(common_count // 2, padding_count)
            or missing_tail_count > shifted_count + padding_count
            or self._missing_head_count > max_delay
        ):
            raise AlignmentError(
                f"{pair.test.name}: too short: it lacks {missing_count / sample_rate:.2f} s of {pair.reference.name}"
            )


def _find_audible_end(blocks: Iterable[np.ndarray], threshold: float) -> int:
    """Returns the number of samples up to and including the last whose magnitude exceeds `threshold`."""
    offset = end_sample = 0
    for block in blocks:
        indices = np.flatnonzero(np.abs(convert_to_float(block)) > threshold)
        end_sample = offset + int(indices[-1]) // block.shape[1] + 1 if len(indices) else end_sample
        offset += len(block)
    return end_sample


def _count_leading_silence(blocks: Iterable[np.ndarray]) -> int:
    """Returns the number of samples before the first audible one. It consumes all of `blocks`."""
    lengths = [(len(block), _find_audible_end([block[::-1]], SILENCE_AMPLITUDE)) for block in blocks]
    onset_index = next((index for index, (_, audible_count) in enumerate(lengths) if audible_count), len(lengths))
    return sum(sample_count - audible_count for sample_count, audible_count in lengths[: onset_index + 1])


def align_pair(reference: Recording, test: Recording, *, align: bool, search: bool = False) -> list[AlignedPair]:
    """Estimates a pair's candidate alignments.

    Args:
        reference, test: if they have one sample rate and one integer delay, the result is at that rate. Any other
            result is at 48 kHz.
        align: if False, the delay is taken to be 0.
        search: whether to run the full search even if the head samples have a constant delay.

    Returns:
        The pair with each candidate time map, simplest first.

    Raises:
        InputError: if the channel layouts differ.
    """
    if reference.layout != test.layout:
        layouts = (f"{x.name} is {x.layout or ('mono', 'stereo')[x.channel_count - 1]}" for x in (reference, test))
        raise InputError(f"the channel layouts differ: {', but '.join(layouts)}")
    if search or reference.sample_rate != test.sample_rate:
        reference, test = reference.resampled_48_khz, test.resampled_48_khz
    if not align:
        return [AlignedPair(reference, test, TimeMap(sample_rate=reference.sample_rate))]
    constant_map = None
    if not search:
        constant_map = estimate_constant_delay(reference.head_samples, test.head_samples, reference.sample_rate)
    if reference.sample_rate != SAMPLE_RATE and not (constant_map and constant_map.is_integer_delay):
        reference, test = reference.resampled_48_khz, test.resampled_48_khz
        constant_map = constant_map and estimate_constant_delay(reference.head_samples, test.head_samples, SAMPLE_RATE)
    if constant_map:
        return [AlignedPair(reference, test, constant_map, is_provisional=True)]
    time_maps = search_time_maps(reference, test)
    if not time_maps[0].matched and len(test.head_samples) < min(len(reference.head_samples), _MIN_MEASURABLE_SAMPLES):
        time_maps = [TimeMap()]  # The test is too short to match, so `validate_coverage` reports what it lacks.
    return [AlignedPair(reference, test, time_map) for time_map in time_maps]
