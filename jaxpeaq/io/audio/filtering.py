"""Streaming FIR filtering by overlap-add."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxpeaq.sample_format import convert_to_float


def filter_blocks(
    blocks: Iterable[np.ndarray], impulse_responses: np.ndarray, delay_samples: int
) -> Iterator[np.ndarray]:
    """Filters each channel separately, or mixes all channels into several outputs. The total length is unchanged.

    Args:
        blocks: int16 or float [samples, channels].
        impulse_responses: [taps, channels, 1] for separate filters, or [taps, channels, outputs] for a mix.
        delay_samples: the delay of the impulse responses, which is removed from the output.

    Yields:
        Float blocks of [samples, channels] or [samples, outputs].
    """
    from scipy.signal import oaconvolve  # Deferred: the import takes 0.5 s, and most pairs never need it.

    tail, discard_count = np.zeros((len(impulse_responses) - 1, 1), np.float32), delay_samples
    for block in blocks:
        if len(block):
            convolution = oaconvolve(convert_to_float(block)[..., None], impulse_responses, axes=0)
            convolution = convolution.sum(axis=1) if impulse_responses.shape[2] > 1 else convolution[..., 0]
            convolution[: len(tail)] += tail
            yield convolution[discard_count : len(block)]
            tail, discard_count = convolution[len(block) :], max(discard_count - len(block), 0)
    yield tail[discard_count:delay_samples]
