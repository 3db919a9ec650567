"""The store that carries filter states and running totals from one chunk to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, override

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.ops.numerics import sum_frames
from jaxpeaq.ops.recurrences import solve_recurrence


class Reduction(NamedTuple):
    """One chunk's input to a reduction over time."""

    values: Array  # time is axis 0
    operation: Any  # a `jnp` ufunc


class StateStore:
    """The named filter states of one step. Each is initially zero, as BS.1387 §3 specifies.

    Each stage reads and writes its states by name, so a model carries only those that its MOVs need.
    In every method, `name` is the state's key, and time is axis 0.

    Args:
        previous_states: the `next_states` of the previous step. If it is empty, every state is zero.
    """

    def __init__(self, previous_states: dict[str, Array]):
        self._previous_states = previous_states
        self.next_states: dict[str, Array] = {}
        self.reductions: dict[str, Reduction] = {}
        self._prefix = ""

    @contextmanager
    def use_prefix(self, prefix: str) -> Iterator[None]:
        """Prepends `prefix` to every key in the context, so that a stage can run several times with separate states."""
        self._prefix = prefix
        yield
        self._prefix = ""

    def get_state(self, name: str, template: Array) -> Array:
        """Returns the state that the previous step stored, or zeros with the shape and dtype of `template`."""
        return self._previous_states[self._prefix + name] if self._previous_states else jnp.zeros_like(template)

    def set_state(self, name: str, value: Array) -> Array:
        """Stores `value` for the next step, and returns it. Raises KeyError if this step has already set `name`."""
        if self._prefix + name in self.next_states:
            raise KeyError(f"state {name!r} was set twice in one step: each stage needs a unique name")
        self.next_states[self._prefix + name] = value
        return value

    def report_reduction(self, name: str, values: Array, operation: Any, running_result: Array) -> Array:
        """Records a reduction over time. Every average calls this, so that `WindowedStateStore` can override it.

        Args:
            name: the state's key.
            values: [frames, ...], this chunk's input to the reduction.
            operation: the `jnp` ufunc that reduces them.
            running_result: [...], the reduction over all chunks so far.

        Returns:
            The result that the caller must use, which in this class is `running_result`.
        """
        self.reductions[self._prefix + name] = Reduction(values, operation)
        return running_result

    def apply_leaky_integrator(self, name: str, x: Array, decay: ArrayLike) -> Array:
        """Returns y[n] = `decay` y[n - 1] + `x`[n], in the shape of `x`. `decay` broadcasts against one frame."""
        y = solve_recurrence(x, decay, self.get_state(name, x[0]))
        self.set_state(name, y[-1])
        return y

    def apply_lowpass(self, name: str, x: Array, decay: ArrayLike) -> Array:
        """Returns the standard's first-order low pass of `x`: y[n] = `decay` y[n - 1] + (1 - `decay`) x[n]."""
        return self.apply_leaky_integrator(name, (1 - decay) * x, decay)

    def prepend_history(self, name: str, x: Array, frame_count: int) -> Array:
        """Returns `x` preceded by its previous `frame_count` frames, as [frame_count + frames, ...]."""
        history = self.get_state(name, jnp.zeros_like(x, shape=(frame_count, *x.shape[1:])))
        extended = jnp.concatenate([history, x])
        self.set_state(name, extended[-frame_count:])
        return extended

    def accumulate_sum(self, name: str, x: Array, mask: Array | np.ndarray | None = None) -> Array:
        """Adds a chunk to a running sum.

        Args:
            name: the state's key.
            x: [frames, ...].
            mask: boolean [frames], the frames to include. By default, all.

        Returns:
            [...], the sum over all chunks so far.
        """
        if mask is not None:
            x = jnp.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, 0)
        (chunk_sum,) = sum_frames([x])
        return self.report_reduction(name, x, jnp.add, self.set_state(name, self.get_state(name, x[0]) + chunk_sum))

    def accumulate_maximum(self, name: str, x: Array) -> Array:
        """Returns the elementwise maximum of `x` over all steps so far. `x` is non-negative, and has no time axis."""
        return self.set_state(name, jnp.maximum(self.get_state(name, x), x))


class ReadOnlyStateStore(StateStore):
    """A store that ignores updates, for reading the totals so far. The compiler eliminates the chunk's computation."""

    @override
    def set_state(self, name: str, value: Array) -> Array:
        return super().set_state(name, self.get_state(name, value))


class WindowedStateStore(StateStore):
    """A store for evaluating a chunk again, with reductions over one window in place of those over all the audio.

    The compiler eliminates the computation of the overridden results.

    Args:
        base_store: the store with which the chunk has already been evaluated.
        window_results: the result of each reduction to override, by key.
    """

    def __init__(self, base_store: StateStore, window_results: dict[str, Array]):
        super().__init__(base_store._previous_states)
        self._base_store, self._window_results = base_store, window_results

    @override
    def set_state(self, name: str, value: Array) -> Array:
        return self._base_store.next_states[self._prefix + name]

    @override
    def report_reduction(self, name: str, values: Array, operation: Any, running_result: Array) -> Array:
        return self._window_results.get(self._prefix + name, running_result)
