"""Viterbi decoding of the lag sequence that maximises the total score minus the cost of its transitions.

The range of lags may differ from one time step to the next.
"""

import math
from collections.abc import Sequence

import numpy as np

# Pairs of (base, slope). A nonzero change of lag costs the minimum over them of `base + slope * abs(change)`.
type TransitionCosts = Sequence[tuple[float, float]]
_MIN_RELATIVE_SCORE = -60_000  # within the range of float16


class ViterbiDecoder:
    """An online decoder. `score` is the total of the best path so far."""

    def __init__(self, costs: TransitionCosts, traceback_depth: int | None = None):
        """Creates a decoder with no steps.

        Args:
            costs: of a change of lag between consecutive steps.
            traceback_depth: if set, the lags of older steps than this become final, and their scores are freed.
        """
        self._costs, self._traceback_depth = costs, traceback_depth
        self._jump_cost = min((base for base, slope in costs if not slope), default=math.inf)  # to any lag
        self._history: list[tuple[int, np.ndarray]] = []
        self._final_lags: list[int] = []
        self._min_lag, self._relative_scores = 0, np.zeros(0, np.float32)  # of the last step, relative to its best
        self.score = 0.0

    def add_step(self, min_lag: int, scores: np.ndarray) -> None:
        """Appends one time step.

        Args:
            min_lag: the lag of `scores[0]`.
            scores: [lags], for consecutive lags.
        """
        totals = scores + self._compute_predecessor_scores(min_lag, len(scores)) if self._history else scores
        self.score += float(best_total := totals.max())
        self._min_lag, self._relative_scores = min_lag, np.maximum(totals - best_total, _MIN_RELATIVE_SCORE)
        self._history.append((min_lag, self._relative_scores.astype(np.float16)))
        if self._traceback_depth and len(self._history) == 2 * self._traceback_depth:
            self._final_lags += self._trace_back()[: self._traceback_depth]
            del self._history[: self._traceback_depth]

    def find_best_lag(self, preferred_lag: int, margin: float) -> int:
        """Returns the lag nearest to `preferred_lag`, of those whose total is within `margin` of the best."""
        lags = self._min_lag + np.flatnonzero(self._relative_scores >= -margin)
        return int(lags[np.argmin(np.abs(lags - preferred_lag))])

    def decode_lags(self) -> np.ndarray:
        """Returns [steps]: the lags of the best path."""
        return np.array(self._final_lags + self._trace_back(), int)

    def _compute_predecessor_scores(self, min_lag: int, lag_count: int) -> np.ndarray:
        """Returns, for each lag, the maximum over the last step of the relative score minus the transition cost."""
        start_lag = min(min_lag, self._min_lag)
        end_lag = max(min_lag + lag_count, self._min_lag + len(self._relative_scores))
        previous = np.full(end_lag - start_lag, _MIN_RELATIVE_SCORE, np.float32)
        previous[self._min_lag - start_lag :][: len(self._relative_scores)] = self._relative_scores
        best = np.maximum(previous, -self._jump_cost)
        # From any other lag, no transition scores more than a jump from the best lag.
        active_indices = np.flatnonzero(previous > -self._jump_cost)
        for base, slope in (cost for cost in self._costs if cost[1]):
            radius = int(min(self._jump_cost / slope, len(previous))) + 1
            window = slice(max(active_indices[0] - radius, 0), active_indices[-1] + radius)
            ramp = np.arange(len(previous[window]), dtype=np.float32) * np.float32(slope)
            from_below = np.maximum.accumulate(previous[window] + ramp) - ramp
            from_above = np.maximum.accumulate((previous[window] - ramp)[::-1])[::-1] + ramp
            best[window] = np.maximum(best[window], np.maximum(from_below, from_above) - base)
        return best[min_lag - start_lag :][:lag_count]

    def _trace_back(self) -> list[int]:
        lags = [self._min_lag + int(np.argmax(self._relative_scores))] if self._history else []
        for min_lag, scores in self._history[-2::-1]:
            lag = lags[-1]
            if not (0 <= lag - min_lag < len(scores) and scores[lag - min_lag] == 0):
                changes = np.abs(np.arange(min_lag - lag, min_lag - lag + len(scores), dtype=np.float32))
                costs = np.min([base + slope * changes for base, slope in self._costs], axis=0) * (changes > 0)
                lag = min_lag + int(np.argmax(scores - costs))
            lags.append(lag)
        return lags[::-1]
