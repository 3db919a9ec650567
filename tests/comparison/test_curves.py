"""BD-rates and target bit rates, against an external implementation and known cases."""

import numpy as np
import pytest

from jaxpeaq.comparison.curves import RateQualityLadder, compute_bd_rate, estimate_rate_at_target

KBPS = (32, 64, 128, 256)


def make_ladder(codec, quality, kbps=KBPS):
    quality = np.atleast_2d(np.array(quality, float))
    return RateQualityLadder(codec, quality, np.broadcast_to(np.array(kbps, float), quality.shape))


def test_bd_rate_matches_the_bjontegaard_package():
    """Version 1.3.0, by Herglotz and others at FAU, gives -4.417485 with PCHIP, and -4.425245 with Akima."""
    anchor = make_ladder("a", [40.037, 38.615, 36.845, 34.851], [9487.76, 4593.60, 2486.44, 1358.24])
    test = make_ladder("b", [40.121, 38.651, 36.970, 34.987], [9787.80, 4469.00, 2451.52, 1356.24])
    result = compute_bd_rate(anchor, test)
    assert result.percent == pytest.approx(-4.417485, abs=1e-5) and np.isnan([result.low, result.high, result.p]).all()


@pytest.mark.parametrize(
    ("quality", "reason"),
    [
        ([5, 6, 7, 8], "do not overlap"),
        ([4, 5, 6, 7], "do not overlap"),
        ([1, 3, 2, 4], "not monotone"),
        ([1, 2, 4, 3], "not monotone: it is no better at 256 kbit/s than at 128"),
        ([4, 3, 2, 1], "not monotone"),
        ([2, 2, 2, 2], "same score at every rate"),
    ],
)
def test_undefined_bd_rate_has_a_note_with_the_reason(quality, reason):
    result = compute_bd_rate(make_ladder("a", [1, 2, 3, 4]), make_ladder("b", quality))
    assert np.isnan(result.percent) and reason in result.note


def test_saturated_end_is_excluded_and_curves_are_not_extrapolated():
    saturating = make_ladder("b", [2, 3, 4, 3.99])
    result = compute_bd_rate(make_ladder("a", [1, 2, 3, 4]), saturating)
    assert result.percent == pytest.approx(-50) and "from 32 to 128 kbit/s" in result.note
    assert estimate_rate_at_target(saturating, 2.5).kbps == pytest.approx(32 * 2**0.5)
    assert all(np.isnan(estimate_rate_at_target(saturating, target).kbps) for target in (1.9, 4.1))
