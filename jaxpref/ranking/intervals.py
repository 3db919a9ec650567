"""The interval of a linearised estimate, over crossed listeners and items."""

import numpy as np

from jaxpeaq.report.intervals import compute_crossed_mean_and_interval


class CrossedDesign:
    """The listener and the item of each observation.

    Args:
        listeners, items: [observations], labels.
    """

    def __init__(self, listeners: np.typing.ArrayLike, items: np.typing.ArrayLike):
        factors = np.stack([np.unique(labels, return_inverse=True)[1] for labels in (listeners, items)], axis=1)
        self._cells, self._cell_indices = np.unique(factors, axis=0, return_inverse=True)
        self.listener_count, self.item_count = (self._cells.max(axis=0) + 1).tolist()

    def compute_half_width(self, error_terms: np.ndarray) -> float:
        """Computes the half-width of an estimate's 95% interval.

        Args:
            error_terms: [observations], whose sum is the estimate's error to first order.

        Returns:
            The half-width, or NaN for one listener and one item.
        """
        cell_terms = len(self._cells) * np.bincount(self._cell_indices, error_terms)
        return compute_crossed_mean_and_interval(cell_terms, *self._cells.T)[1]
