"""The measures of a batch of pairs, and the sums from which the metrics of both frameworks compute their means."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.engine.in_graph import scan_pair
from jaxpeaq.engine.inputs import coerce_batch, coerce_max_delay, coerce_pair, coerce_sample_rate
from jaxpeaq.engine.level_passes import select_lowest_grades
from jaxpeaq.errors import InputError
from jaxpeaq.grading.model_set import ModelSet, load_prefixed_models
from jaxpeaq.grading.registry import ModelLike
from jaxpeaq.listening import DEFAULT_LISTENING, Listening
from jaxpeaq.measures import prepare_inputs
from jaxpeaq.ops.delay import estimate_integer_delay, remove_integer_delay
from jaxpeaq.ops.samples import validate_length
from jaxpeaq.ops.sharding import map_over_batch

_MEASURED_COUNT_KEY, _UNMEASURABLE_COUNT_KEY = "measured_count", "unmeasurable_count"


class BatchOptions(NamedTuple):
    """The static arguments of `score_batch`, from `load_batch_options`."""

    model_set: ModelSet
    sample_rate: int
    max_delay: int


def load_batch_options(model: ModelLike | Sequence[ModelLike], sample_rate: float, max_delay: int) -> BatchOptions:
    """Validates the static arguments of `score_batch`, or raises an `InputError`.

    Args:
        model, sample_rate, max_delay: as in `score_batch`.

    Returns:
        Their hashable representation.
    """
    model_set = ModelSet(load_prefixed_models(model))
    return BatchOptions(model_set, coerce_sample_rate(sample_rate), coerce_max_delay(max_delay))


def score_batch(
    references: ArrayLike,
    tests: ArrayLike,
    *,
    lengths: ArrayLike | Sequence[int] | None = None,
    model: ModelLike | Sequence[ModelLike] = "basic",
    sample_rate: float = SAMPLE_RATE,
    max_delay: int = 0,
    listening: Listening = DEFAULT_LISTENING,
) -> dict[str, Array]:
    """The outputs of `scores` for each pair of a batch, as a dict of [batch] arrays.

    - `references`, `tests`: float [batch, samples] or [batch, channels, samples], mono or stereo, with full scale 1.0.
      If the batch axis is sharded, each device scores its shard.
    - `lengths`: integer [batch], the number of valid samples of each pair; by default, all. It may be traced.
    - `model`: as in `odg`. Several, as a list or as "basic,mushra", share one pass, and each one's keys are prefixed
      with its name, as in `basic_odg`.
    - `max_delay`: in samples at `sample_rate`. It is static. If it is positive, each test's constant integer delay is
      found within that range, early or late, and the overlap of the two signals is scored. The key `delay` is added,
      which is positive if the test is late.
    - `sample_rate`, `listening`: as in `odg`.

    A pair that cannot be measured gives NaN, and does not affect the others. Each new shape compiles again, even
    outside `jit`, so pad batches to a few shapes. The last clip here is too short:

    >>> references, tests = np.stack([reference] * 3), np.stack([test] * 3)
    >>> result = jaxpeaq.score_batch(references, tests, lengths=[96_000, 48_000, 9_600])
    >>> print(f"{result['odg'][0]:.2f}", np.isnan(result["odg"]).tolist())
    -0.21 [False, False, True]
    """
    options = load_batch_options(model, sample_rate, max_delay)
    return compute_batch_scores(options, references, tests, lengths, listening)


def compute_batch_scores(
    options: BatchOptions, references: Any, tests: Any, lengths: Any, listening: Listening
) -> dict[str, Array]:
    """Implements `score_batch`.

    Args:
        options: from `load_batch_options`.
        references, tests, lengths, listening: as in `score_batch`.

    Returns:
        Each output as [batch].
    """
    listening.validate_ranges()
    return _score_valid_batch(options, *coerce_batch(references, tests, lengths), listening)


@jax.jit(static_argnums=0)
def _score_valid_batch(
    options: BatchOptions, references: Array, tests: Array, lengths: Array, listening: Listening
) -> dict[str, Array]:
    return map_over_batch(partial(_score_pair, options), listening, references, tests, lengths)


def _score_pair(
    options: BatchOptions, listening: Listening, reference: Array, test: Array, length: Array
) -> dict[str, Array]:
    model_set, sample_rate, max_delay = options
    timing = {}
    if max_delay:
        reference, test = coerce_pair(reference, test)
        length = validate_length(length, reference.shape[1])
        timing["delay"] = estimate_integer_delay(reference, test, length, max_delay, sample_rate)
        reference, test, length = remove_integer_delay(reference, test, length, timing["delay"])
    # A set also computes the warnings of the file API, so a single model runs without one.
    output_function = model_set if len(model_set.members) > 1 else model_set.members[0][1]
    pair = prepare_inputs(reference, test, length, sample_rate, listening)
    totals = scan_pair(output_function, *pair, listening, with_level_passes=True).totals
    results = select_lowest_grades(totals, model_set.grade_names)
    return {name: results[name] for name in (*model_set.grade_names, *model_set.detail_names)} | timing


def create_zero_sums(options: BatchOptions) -> dict[str, np.ndarray]:
    """Creates the state of a metric before any batch.

    Args:
        options: from `load_batch_options`.

    Returns:
        Zeros with the keys and dtypes of `sum_grades`.
    """
    counts = {name: np.zeros((), np.int32) for name in (_MEASURED_COUNT_KEY, _UNMEASURABLE_COUNT_KEY)}
    return {name: np.zeros((), np.float32) for name in options.model_set.grade_names} | counts


def sum_grades(options: BatchOptions, scores: dict[str, Array], mask: ArrayLike | None = None) -> dict[str, Array]:
    """Reduces a batch to sums, which can be added across batches and devices.

    Args:
        options: from `load_batch_options`.
        scores: from `compute_batch_scores`.
        mask: boolean [batch], False for a row that only pads the batch. By default every row counts.

    Returns:
        Scalars: each grade's float32 sum over the measured pairs, and int32 counts of those and of the others.
    """
    grades = {name: scores[name].astype(np.float32) for name in options.model_set.grade_names}
    is_finite = jnp.isfinite(jnp.stack(list(grades.values()))).all(axis=0)
    mask = jnp.ones_like(is_finite) if mask is None else jnp.asarray(mask, bool)
    if mask.shape != is_finite.shape:
        raise InputError(f"mask has shape {mask.shape}, but must be [batch], which is {is_finite.shape}")
    return {name: jnp.where(mask & is_finite, values, 0).sum() for name, values in grades.items()} | {
        _MEASURED_COUNT_KEY: (mask & is_finite).sum(dtype=np.int32),
        _UNMEASURABLE_COUNT_KEY: (mask & ~is_finite).sum(dtype=np.int32),
    }


def compute_mean_grades(sums: dict[str, Any]) -> dict[str, Any]:
    """Converts a metric's state to its result.

    Args:
        sums: the total of several results of `sum_grades`, as JAX arrays or PyTorch tensors.

    Returns:
        Each grade's mean, which is NaN if no pair was measured, and the two counts.
    """
    counts = {name: sums[name] for name in (_MEASURED_COUNT_KEY, _UNMEASURABLE_COUNT_KEY)}
    return {name: total / counts[_MEASURED_COUNT_KEY] for name, total in sums.items() if name not in counts} | counts
