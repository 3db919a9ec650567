"""The subsampled filter bank, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import fftconvolve

from jaxpeaq.ops import filtering
from jaxpeaq.state import StateStore
from tests.ops.support import draw_complex_normal, draw_normal

pytestmark = pytest.mark.usefixtures("active_backend")


def test_filtering_in_two_chunks_matches_one_convolution():
    taps = draw_complex_normal(filtering.TAP_COUNT, 3) * (np.arange(filtering.TAP_COUNT) < 1500)[:, None]
    signal = draw_normal(1, 6 * 3072)

    def filter_chunk(chunk, state_store):
        return filtering.filter_and_subsample(
            chunk, lambda: taps, lambda x: state_store.prepend_history("filter", x, 1)
        )

    @jax.jit
    def filter_signal(signal):
        state_store = StateStore({})
        halves = [filter_chunk(signal[:, : 3 * 3072], state_store)]
        halves.append(filter_chunk(signal[:, 3 * 3072 :], StateStore(state_store.next_states)))
        return jnp.concatenate(halves, axis=-1).transpose(3, 0, 1, 2).reshape(-1, 2, 3)

    expected, outputs = fftconvolve(signal.T, taps, axes=0)[: signal.shape[1] : 32], filter_signal(signal)
    assert_allclose(outputs[:, 0] + 1j * outputs[:, 1], expected, atol=1e-5 * np.abs(expected).max())
