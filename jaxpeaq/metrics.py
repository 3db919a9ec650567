"""Validation metrics, which accumulate over batches and devices. Importing this module loads Flax."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.batches import compute_batch_scores, compute_mean_grades, create_zero_sums, load_batch_options, sum_grades
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.engine.stepping import use_standard_promotion
from jaxpeaq.errors import InputError
from jaxpeaq.grading.registry import ModelLike
from jaxpeaq.listening import DEFAULT_LISTENING, Listening

__all__ = ["MeanGrades"]


class MeanGrades(nnx.Metric):
    """The mean of each grade over clips, with equal weights. The arguments are as in `score_batch`, and are static.

    It is a `flax.nnx.Metric`, so it can be a member of `nnx.MultiMetric`. It is also a pytree of sums, so it can be an
    argument and a result of `jax.jit`, the carry of `lax.scan`, and the operand of `lax.psum`.

    >>> metric = jaxpeaq.metrics.MeanGrades()
    >>> result = metric.update(references, tests, lengths=[96_000, 96_000, 9_600]).compute()
    >>> print(f"{result['odg']:.2f}", result["measured_count"], result["unmeasurable_count"])
    -0.21 2 1
    """

    def __init__(
        self,
        model: ModelLike | Sequence[ModelLike] = "basic",
        *,
        sample_rate: float = SAMPLE_RATE,
        max_delay: int = 0,
        listening: Listening = DEFAULT_LISTENING,
    ):
        self.options = nnx.static(load_batch_options(model, sample_rate, max_delay))
        self.listening = nnx.static(Listening(*np.asarray(listening, float).tolist()))
        self.listening.validate_ranges()
        zeros = create_zero_sums(self.options)
        self.sums = nnx.Dict({name: nnx.metrics.MetricState(jnp.asarray(zero)) for name, zero in zeros.items()})

    def update(  # type: ignore[override]
        self,
        references: ArrayLike,
        tests: ArrayLike,
        *,
        lengths: ArrayLike | Sequence[int] | None = None,
        mask: ArrayLike | None = None,
        **other_inputs: Any,
    ) -> Self:
        """Scores a batch, adds it to this metric in place, and returns this metric.

        - `references`, `tests`, `lengths`: as in `score_batch`.
        - `mask`: boolean [batch]. A False row, such as the padding of a last batch, is neither averaged nor counted.
        - `other_inputs`: ignored, since `nnx.MultiMetric` passes every keyword to every member.
        """
        scores = compute_batch_scores(self.options, references, tests, lengths, self.listening)
        for name, total in sum_grades(self.options, scores, mask).items():
            self.sums[name].set_value(self.sums[name][...] + total)
        return self

    def merge(self, other: Self) -> Self:
        """Returns a new metric over the clips of this one and of `other`, which must have the same arguments."""
        if (self.options, self.listening) != (other.options, other.listening):
            raise InputError("cannot merge metrics that differ in model, sample_rate, max_delay or listening")
        return jax.tree.map(jnp.add, self, other)

    def compute(self) -> dict[str, Array]:
        """Returns scalars: each grade's mean, `measured_count` and `unmeasurable_count`.

        A clip that cannot be measured is left out of the means, which are NaN only if `measured_count` is 0.
        """
        with use_standard_promotion():
            return compute_mean_grades({name: total[...] for name, total in self.sums.items()})

    def reset(self) -> None:
        """Discards every clip, in place."""
        for total in self.sums.values():
            total.set_value(jnp.zeros_like(total[...]))
