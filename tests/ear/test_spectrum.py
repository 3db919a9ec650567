"""The FFT model's spectra, against NumPy in float64."""

import jax
import numpy as np

from jaxpeaq.ear.spectrum import WINDOW, compute_complex_spectrum
from jaxpeaq.ops.backends import CPU, use_backend
from tests.support import make_music


@use_backend(CPU)
def test_spectra_match_numpy():
    samples = np.stack([make_music()[:, :4096] + 0.3, make_music()[:, 9000:13_096]])
    frames = np.stack([samples[..., start : start + 2048] for start in (0, 1024, 2048)]).astype(float)
    expected = np.fft.rfft(frames * WINDOW)[..., 1:-1]
    assert np.abs(jax.jit(compute_complex_spectrum)(samples, 1.0) - expected).max() < 2e-7
