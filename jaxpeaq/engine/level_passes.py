"""The level guard: additional passes over a pair whose test has a level error, and the minimum of their grades.

The networks are not monotone in level, so attenuating a noisy test can raise it by several grades. Pass 0 scores the
unmodified pair, and measures the level error. If that is not 0, pass 1 scores the test at the reference's level, and
pass 2 scores the reference itself at the test's level. Pass 1 stops a level error from hiding noise, and pass 2 stops
noise from hiding a level error.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.constants import LEVEL_ERROR_KEY
from jaxpeaq.engine.stepping import StepState
from jaxpeaq.ops.loops import run_bounded_loop

PASS_COUNT = 3


def compute_test_mix(pass_index: Array | int, level_error_db: Array) -> Array:
    """Computes the signal that a pass scores as the test.

    Args:
        pass_index: 0, 1 or 2.
        level_error_db: the test's level error, from pass 0.

    Returns:
        [2]: the weights of the reference and of the test in that signal.
    """
    gain = 10 ** (jnp.where(pass_index == 0, 0, level_error_db) / 20)
    return jnp.where(pass_index == 2, jnp.stack([gain, 0 * gain]), jnp.stack([0 * gain, 1 / gain]))


def has_level_error(state: StepState) -> Array:
    """Returns whether the level error in `state` is nonzero. It is False for a pair that cannot be measured."""
    return jnp.abs(state.totals[LEVEL_ERROR_KEY]) > 0


def replicate_state(state: StepState) -> StepState:
    """Returns a copy of `state` for every pass, stacked on a new axis 0."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (PASS_COUNT, *leaf.shape)), state)


def advance_passes(
    advance_state: Callable[[StepState, Array, Any], StepState], states: StepState, operands: Any
) -> StepState:
    """Advances pass 0, and the other passes if it finds a level error. Otherwise they become copies of pass 0.

    Args:
        advance_state: maps one pass's state, its test mix and `operands` to its next state.
        states: from `replicate_state`, or from the previous call.
        operands: every traced array that `advance_state` reads.

    Returns:
        The next states.
    """

    def advance_pass(index: Array, states: StepState, operands: Any) -> tuple[StepState, Array]:
        test_mix = compute_test_mix(index, states.totals[LEVEL_ERROR_KEY][0])
        state = advance_state(jax.tree.map(lambda rows: rows[index], states), test_mix, operands)
        should_continue = (index > 0) | has_level_error(state)
        is_replaced = (np.arange(PASS_COUNT, dtype=np.int32) == index) | ~should_continue

        def replace_rows(rows: Array, leaf: Array) -> Array:
            return jnp.where(is_replaced.reshape(-1, *[1] * leaf.ndim), leaf[None], rows)

        return jax.tree.map(replace_rows, states, state), should_continue

    return run_bounded_loop(advance_pass, states, operands, PASS_COUNT)


def select_lowest_grades(totals: dict[str, Array], grade_names: Sequence[str]) -> dict[str, Array]:
    """Combines the outputs of the passes.

    Args:
        totals: each output, as [passes].
        grade_names: the keys of `totals` that are grades.

    Returns:
        Scalars: the minimum of each grade, and pass 0's value of every other output except the level error.
    """
    return {
        name: jnp.where(values < values[0], values, values[0]).min() if name in grade_names else values[0]
        for name, values in totals.items()
        if name != LEVEL_ERROR_KEY
    }
