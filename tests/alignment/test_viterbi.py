"""The Viterbi decoder against a dense dynamic program."""

import numpy as np
import pytest

from jaxpeaq.alignment.viterbi import ViterbiDecoder


@pytest.mark.parametrize("traceback_depth", [None, 12])
def test_decoded_path_has_the_maximum_score(traceback_depth):
    costs, random = ((0.2, 0.3), (1.0, 0)), np.random.default_rng(0)
    min_lags, scores = random.integers(-2, 3, 40), random.random((40, 9), np.float32) * 2

    def compute_cost(change):
        return np.where(change, np.minimum(0.2 + 0.3 * np.abs(change), 1.0), 0)

    decoder, best_totals = ViterbiDecoder(costs, traceback_depth), scores[0]
    for min_lag, row in zip(min_lags, scores, strict=True):
        decoder.add_step(min_lag, row)
    for step, row in zip(np.diff(min_lags), scores[1:], strict=True):
        best_totals = row + np.max(best_totals - compute_cost(np.arange(9)[:, None] + step - np.arange(9)), axis=1)
    lags = decoder.decode_lags()
    actual = scores[np.arange(40), lags - min_lags].sum() - compute_cost(np.diff(lags)).sum()
    assert actual == pytest.approx(best_totals.max(), abs=0.01)
