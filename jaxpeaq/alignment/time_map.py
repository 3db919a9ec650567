"""The test's delay as a function of reference time: an initial delay, a linear drift, a slow wander, and jumps."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.warps import Warps, summarize_warps

MAX_CODEC_DELAY_SAMPLES = SAMPLE_RATE + 2560  # one second, plus a codec's algorithmic delay
MIN_DRIFT_SAMPLES = 0.4  # A smaller change of delay from start to end is neither drift nor wander.
GROSS_DELAY_SAMPLES = 2400  # 50 ms. Beyond this, no measure of the unaligned pair is meaningful.
_SNAP_TOLERANCE_SAMPLES = 0.15  # A smaller fraction changes no grade, and an integer delay needs no interpolation.
_MIN_GAP_SECONDS = 0.001  # A shorter jump is scored as the click that it causes: a gap would be a much louder click.
_MAX_INSERTION_SECONDS = 1.0  # of inserted audio that are scored, so that it cannot displace all that follows
_NO_WARPS = (0.0,) * len(Warps._fields)

type Knots = tuple[tuple[float, float], ...]


class Jump(NamedTuple):
    position: int  # the reference's sample index
    delay_change: float  # in samples: positive if the test has extra audio here, and negative if it drops some
    in_pause: bool


class TimeMapSegment(NamedTuple):
    """A range of reference samples without a jump."""

    start: int
    end: int
    offset: float | None  # the sum of the preceding jumps, or None if the test dropped this range


def snap_delay(delay: float, sample_rate: int = SAMPLE_RATE) -> float:
    """Rounds a delay that is within about 3 microseconds of an integer.

    Args:
        delay: in samples.
        sample_rate: in Hz.

    Returns:
        The rounded delay, or otherwise `delay`.
    """
    is_nearly_integer = abs(delay - round(delay)) <= _SNAP_TOLERANCE_SAMPLES * sample_rate / SAMPLE_RATE
    return float(round(delay)) if is_nearly_integer else float(delay)


@dataclass(frozen=True)
class TimeMap:
    """Times and delays are in samples at `sample_rate`."""

    delay: float = 0  # at the reference's first sample
    drift: float = 0  # the increase of the delay for each sample
    wander: Knots = ()  # (time, the delay's residual from the linear drift)
    jumps: tuple[Jump, ...] = ()
    reference_length: int = 0  # set only if there are jumps
    matched: bool = True  # If False, the test does not contain the reference, and the pair is scored unaligned.
    sample_rate: int = SAMPLE_RATE

    @property
    def is_constant(self) -> bool:
        return not (self.drift or self.wander or self.jumps)

    @property
    def is_integer_delay(self) -> bool:
        """Whether aligning the test needs only an offset to its sample index."""
        return self.is_constant and self.matched and not self.delay % 1

    @property
    def warps(self) -> tuple[float, ...]:
        """The fields of `Warps`."""
        if not self.jumps:
            return _NO_WARPS
        _, delay_changes, in_pause = zip(*self.jumps, strict=True)
        return summarize_warps(delay_changes, in_pause, self.reference_length)

    @property
    def warnings(self) -> tuple[str, ...]:
        conditions = {"no_match": not self.matched, "drift": self.drift or self.wander, "jumps": self.jumps}
        return tuple(code for code, condition in conditions.items() if condition)

    def compute_smooth_delay(self, times: np.ndarray) -> np.ndarray:
        """Evaluates the delay without the jumps.

        Args:
            times: the reference's sample positions, of any shape.

        Returns:
            Delays in samples, of the same shape.
        """
        return self.delay + self.drift * times + (np.interp(times, *self._knots) if self.wander else 0)

    @cached_property
    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        times, residuals = np.transpose(self.wander).copy()
        return times, residuals

    def compute_final_delay(self, reference_length: int) -> float:
        """Returns the delay in samples after `reference_length` samples, including every jump."""
        smooth_delay = float(self.compute_smooth_delay(np.array(reference_length)))
        return smooth_delay + sum(jump.delay_change for jump in self.jumps)

    def iterate_segments(self) -> Iterator[TimeMapSegment]:
        """Yields consecutive ranges of the reference, such that a jump is scored as the distortion that it causes.

        Dropped audio leaves a gap. Inserted audio replaces what follows it, unless it only lengthens a pause.
        """
        start, offset = 0, 0.0
        limits = [*(jump.position for jump in self.jumps[1:]), sys.maxsize]
        for jump, limit in zip(self.jumps, limits, strict=False):
            change = 0 if abs(jump.delay_change) < _MIN_GAP_SECONDS * self.sample_rate else round(jump.delay_change)
            max_inserted_count = 0 if jump.in_pause else round(_MAX_INSERTION_SECONDS * self.sample_rate)
            end = min(jump.position + min(max(change, 0), max_inserted_count), limit)
            yield TimeMapSegment(start, end, offset)
            start, offset = min(end + max(-change, 0), limit), offset + jump.delay_change
            if change < 0:
                yield TimeMapSegment(end, start, None)
        yield TimeMapSegment(start, sys.maxsize, offset)

    def list_shortened_pauses(self) -> list[tuple[int, int]]:
        """Returns the (start, end) of each dropped range that is inside a pause, and therefore inaudible."""
        pause_positions = {jump.position for jump in self.jumps if jump.in_pause}
        segments = self.iterate_segments()
        return [(start, end) for start, end, offset in segments if offset is None and start in pause_positions]

    def convert_sample_rate(self, sample_rate: int) -> "TimeMap":
        """Returns this map with its times and delays in samples at `sample_rate` Hz."""
        scale = sample_rate / self.sample_rate
        # At 48 kHz, a delay may have been snapped to the nearest integer.
        round_delay = float if self.drift or self.wander else snap_delay
        return replace(
            self,
            delay=round_delay(self.delay * scale),
            wander=tuple((time * scale, residual * scale) for time, residual in self.wander),
            jumps=tuple(
                Jump(round(position * scale), round_delay(delay_change * scale), in_pause)
                for position, delay_change, in_pause in self.jumps
            ),
            sample_rate=sample_rate,
        )
