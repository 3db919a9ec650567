"""The filter bank model's filters, against direct float64 filtering."""

import jax.numpy as jnp
import numpy as np
from scipy.signal import fftconvolve, lfilter

from jaxpeaq.ear.filter_bank import compute_impulse_responses, reject_dc
from jaxpeaq.ops.backends import CPU, use_backend
from jaxpeaq.ops.filtering import filter_and_subsample
from jaxpeaq.state import StateStore
from tests.support import make_music


@use_backend(CPU)
def process_in_chunks(stage, signal):
    states, outputs = {}, []
    for chunk in np.split(signal, 3, axis=-1):
        state_store = StateStore(states)
        outputs.append(stage(jnp.asarray(chunk), state_store))
        states = state_store.next_states
    return np.concatenate(outputs, axis=-1)


def test_dc_rejection_matches_float64():
    signal = make_music()[:, : 9 * 3072] + np.float32(0.3)
    expected = lfilter([1, -2, 1], [1, -1.99517, 0.995174], signal.astype(float))
    expected = lfilter([1, -2, 1], [1, -1.99799, 0.997998], expected)
    assert np.abs(process_in_chunks(reject_dc, signal) - expected).max() < 1e-5


def test_filter_bank_matches_direct_convolution():
    def filter_chunk(chunk, state_store):
        return filter_and_subsample(
            chunk, compute_impulse_responses, lambda x: state_store.prepend_history("bank", x, 1)
        )

    signal = make_music()[:1, : 9 * 3072]
    outputs = process_in_chunks(filter_chunk, signal).transpose(3, 0, 1, 2).reshape(-1, 2, 40)
    expected = fftconvolve(signal.T, compute_impulse_responses(), axes=0)[: signal.shape[1] : 32]
    assert np.abs(outputs[:, 0] + 1j * outputs[:, 1] - expected).max() < 1e-6
