"""The geometry of resampling a segment to 48 kHz, which workers and the device's resampler share."""

import math
from functools import cache
from typing import NamedTuple

from jaxpeaq.constants import SAMPLE_RATE

_FILTER_RADIUS = 104  # samples at the lower rate, beyond which soxr's impulse response is under 2e-7
_MAX_SAMPLE_RATE = 96_000  # Above it, a segment is over twice as large as at 48 kHz.
_MAX_PHASE_COUNT = 1280


class RateRatio(NamedTuple):
    """`down` input samples span the same time as `up` samples at 48 kHz."""

    up: int
    down: int
    radius: int  # input samples on each side that contribute to an output

    def count_outputs(self, input_count: int) -> int:
        """Returns the length at 48 kHz, rounded as soxr rounds it."""
        return (2 * input_count * self.up + self.down) // (2 * self.down)


@cache
def get_rate_ratio(sample_rate: int) -> RateRatio:
    """Returns the ratio of 48 kHz to `sample_rate` Hz, in lowest terms."""
    divisor = math.gcd(SAMPLE_RATE, sample_rate)
    up, down = SAMPLE_RATE // divisor, sample_rate // divisor
    return RateRatio(up, down, 0 if up == down else math.ceil(_FILTER_RADIUS * max(1, down / up)))


def can_resample_on_device(sample_rate: int) -> bool:
    return sample_rate <= _MAX_SAMPLE_RATE and max(get_rate_ratio(sample_rate)[:2]) <= _MAX_PHASE_COUNT
