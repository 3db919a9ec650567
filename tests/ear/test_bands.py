"""The frequency bands, against the standard's tables."""

from numpy.testing import assert_allclose

from jaxpeaq.ear.bands import COARSE_BANDS, FILTER_BANK_BANDS, FINE_BANDS


def test_band_centres_match_the_tables():
    assert (len(FINE_BANDS), len(COARSE_BANDS)) == (109, 55)
    assert_allclose(FINE_BANDS.centre_hz[[0, 13]], [91.708, 417.614], atol=2e-3)
    assert_allclose(FILTER_BANK_BANDS.centre_hz[[1, 20, 39]], [116.19, 2604.05, 18000.02], atol=0.03)
