"""Frames, windows and block reductions, against NumPy."""

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from jaxpeaq.ops import framing, samples
from tests.ops.support import draw_normal

pytestmark = pytest.mark.usefixtures("active_backend")


@pytest.mark.parametrize("overlapping", [False, True])
def test_loud_run_is_detected_in_exactly_the_frames_that_contain_it(overlapping):
    """Each row has one loud run, at a different offset and in alternate channels. Signal 1 is loud throughout."""
    starts, step_size, frame_count = np.arange(60), 16, 3
    x = np.ones((len(starts), 2, 2, (frame_count + 1) * step_size), np.float32)
    x[:, 0] = 0
    for start in starts:
        x[start, 0, start % 2, start : start + 5] = [1, -1, 1, -1, 1]

    def detect_runs(x):
        return framing.detect_loud_runs(x, 5, 4.5, frame_count, step_size, overlapping=overlapping)

    offset = starts[:, None] - step_size * np.arange(frame_count)
    expected = (offset >= 0) & (offset + 5 <= 2 * step_size if overlapping else offset < step_size)
    assert_array_equal(jax.jit(jax.vmap(detect_runs))(x), expected)


def test_framing_operations_match_numpy():
    x = draw_normal(2, 96)

    @jax.jit
    def run_operations(x, start_sample):
        return {
            "frames": framing.extract_frames(x, 32, 16),
            "interior window": framing.make_window_reader(x, 40, 80)(start_sample),
            "padded window": framing.make_window_reader(x, 40, 80)(start_sample + 60),
            "interleaved window": framing.make_interleaved_window_reader(x.T.ravel(), 2, 40)(start_sample),
            "energies": framing.compute_block_energies(x, 16),
            "sums below thresholds": framing.sum_below_thresholds(x * x, np.float32([0.5, 2])),
            "decimated": framing.decimate_blocks(x, 16, 3, 4),
            "rounded": samples.mask_padding(x, start_sample, round_to_16_bits=True),
        }

    expected = {
        "frames": sliding_window_view(x, 32, axis=1)[:, ::16].swapaxes(0, 1),
        "interior window": x[:, 20:60],
        "padded window": np.pad(x, ((0, 0), (0, 24)))[:, 80:],
        "interleaved window": x[:, 20:60],
        "energies": (x**2).reshape(2, -1, 16).sum(axis=-1).T,
        "sums below thresholds": np.stack([(x * x * (x * x < limit)).sum(axis=1) for limit in (0.5, 2)], axis=1),
        "decimated": x.reshape(2, -1, 16)[..., :12:3],
        "rounded": np.round(x * 32768) / 32768 * (np.arange(96) < 20),
    }
    for name, actual in run_operations(x, 20).items():
        assert_allclose(actual, expected[name], rtol=1e-6, err_msg=name)
