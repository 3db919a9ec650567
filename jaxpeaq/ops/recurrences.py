"""The first-order linear recurrence y[n] = decay y[n - 1] + x[n]."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxpeaq.ops.backends import dispatch_by_backend
from jaxpeaq.ops.hints import compile_as_single_kernel, materialize_array

_BLOCK_LENGTH = 12  # so that at most three levels of recursion cover a chunk's frames
_MAX_TAP_COUNT = 20  # enough for a time constant of 50 ms in the FFT model


def _scan_recurrence(x: Array, decay: ArrayLike, initial: Array) -> Array:
    return lax.scan(lambda y, value: (decay * y + value,) * 2, initial, x)[1]


_scan_in_single_kernel = compile_as_single_kernel(_scan_recurrence)


def _solve_recurrence_on_cpu(x: Array, decay: ArrayLike, initial: Array) -> Array:
    return _scan_in_single_kernel(x, jnp.broadcast_to(decay, initial.shape), initial)


def _solve_recurrence_on_accelerator(x: Array, decay: ArrayLike, initial: Array) -> Array:
    """Works in blocks and reads `x` twice, since the cost of a loop over frames is all kernel launch overhead.

    The values at block boundaries are a shorter recurrence. Every other value is one of them plus a short sum.
    """
    decay = np.asarray(decay) + np.float64(0)  # Its powers are computed in double precision.
    block_length = min(len(x), _BLOCK_LENGTH)
    padded = jnp.pad(x, [(0, -len(x) % block_length)] + [(0, 0)] * initial.ndim)
    blocks = padded.reshape(-1, 1, block_length, *initial.shape)
    index = np.arange(block_length).reshape(1, block_length, *[1] * initial.ndim)
    lag = index[:, :, None] - index[:, None]
    weights = (decay ** np.abs(lag)).astype(x.dtype)
    boundary_values = initial[None]
    if len(blocks) > 1:
        block_sums = jnp.sum(blocks * weights[:, -1:], axis=2)[:-1, 0]
        boundary_values = _solve_boundary_values(jnp.concatenate([boundary_values, block_sums]), decay**block_length)
    # A weight of 0 in place of the mask would propagate a NaN to earlier frames.
    zero_state_response = jnp.where(lag >= 0, blocks * weights, 0).sum(axis=2)
    y = zero_state_response + boundary_values[:, None] * (decay ** (index + 1)).astype(x.dtype)
    return y.reshape(-1, *initial.shape)[: len(x)]


def _solve_boundary_values(x: Array, decay: np.ndarray) -> Array:
    """Starts from y[-1] = 0. If the powers of `decay` soon underflow, the response is finite, and takes one kernel."""
    lags = np.arange(min(len(x), _MAX_TAP_COUNT + 1)).reshape(-1, *[1] * (x.ndim - 1))
    taps = [tap.astype(x.dtype) for tap in decay**lags if np.abs(tap).max() >= jnp.finfo(x.dtype).tiny]
    if len(taps) > _MAX_TAP_COUNT:
        return jnp.concatenate([x[:1], _solve_recurrence_on_accelerator(x[1:], decay, x[0])])
    padded = materialize_array(jnp.pad(x, [(len(taps) - 1, 0)] + [(0, 0)] * (x.ndim - 1)))
    return reduce(jnp.add, (tap[None] * padded[start : start + len(x)] for start, tap in enumerate(taps[::-1])))


@dispatch_by_backend(cpu=_solve_recurrence_on_cpu, accelerator=_solve_recurrence_on_accelerator)
def solve_recurrence(x: Array, decay: ArrayLike, initial: Array) -> Array:
    """Computes y[n] = decay y[n - 1] + x[n] along axis 0.

    Args:
        x: [time, ...].
        decay: a constant, not a tracer, that broadcasts to the shape of `initial`.
        initial: y[-1], with the shape of `x[0]`.

    Returns:
        y, with the shape of `x`.
    """
    return _scan_recurrence(x, decay, initial)
