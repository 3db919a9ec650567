"""A bank of complex FIR filters whose outputs are subsampled by 32.

Each of the 32 polyphase components of the input is convolved with 47 taps of every filter. The convolutions use
overlap-save, with the transforms as matrix multiplications: that is exact, and a quarter of the direct cost.
"""

from collections.abc import Callable
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ops.backends import dispatch_by_backend
from jaxpeaq.ops.hints import materialize_on_cpu
from jaxpeaq.ops.numerics import contract_tensors, make_constant

SUBSAMPLING_FACTOR = 32
_SEGMENT_OUTPUT_COUNT = 96
_OVERLAP_OUTPUT_COUNT = 48  # covers the longest filter
_DFT_LENGTH = _OVERLAP_OUTPUT_COUNT + _SEGMENT_OUTPUT_COUNT
TAP_COUNT = _OVERLAP_OUTPUT_COUNT * SUBSAMPLING_FACTOR

type FilterDesign = Callable[[], np.ndarray]
type HistoryCallback = Callable[[Array], Array]


@cache
def _build_transforms(design_filters: FilterDesign) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the real matrices of the forward transform, the frequency responses and the inverse transform."""
    # Frequencies halfway between the DFT's are all in conjugate pairs, with no special case for DC or Nyquist.
    dft = np.exp(-2j * np.pi * np.outer(np.arange(_DFT_LENGTH // 2) + 0.5, np.arange(_DFT_LENGTH)) / _DFT_LENGTH)
    taps = design_filters()
    taps = np.hstack([taps.real, taps.imag])
    lag = SUBSAMPLING_FACTOR * np.arange(_OVERLAP_OUTPUT_COUNT)[:, None] - np.arange(SUBSAMPLING_FACTOR)
    response = np.tensordot(dft[:, :_OVERLAP_OUTPUT_COUNT], np.where(lag[..., None] >= 0, taps[lag], 0), 1)
    real_response = np.block([[response.real, response.imag], [-response.imag, response.real]])
    forward = np.stack([dft.real, dft.imag], axis=1).reshape(_DFT_LENGTH, _DFT_LENGTH)
    inverse = 2 / _DFT_LENGTH * forward[:, _OVERLAP_OUTPUT_COUNT:].T
    return make_constant(forward), make_constant(real_response.swapaxes(1, 2)), make_constant(inverse)


def _extract_segments(samples: Array, prepend_history: HistoryCallback) -> Array:
    """Returns overlapping segments, [segments * signals, samples]."""
    blocks = samples.reshape(len(samples), -1, _SEGMENT_OUTPUT_COUNT, SUBSAMPLING_FACTOR).swapaxes(0, 1)
    overlaps = prepend_history(blocks[:, :, -_OVERLAP_OUTPUT_COUNT:])[:-1]
    return materialize_on_cpu(jnp.concatenate([overlaps, blocks], axis=2)).reshape(-1, _DFT_LENGTH * SUBSAMPLING_FACTOR)


def _filter_by_overlap_save(samples: Array, design_filters: FilterDesign, prepend_history: HistoryCallback) -> Array:
    forward, response, inverse = _build_transforms(design_filters)
    segments = _extract_segments(samples, prepend_history)
    segments = materialize_on_cpu(segments.T).reshape(_DFT_LENGTH, SUBSAMPLING_FACTOR, -1)
    spectra = contract_tensors("ft,tpr->fpr", forward, segments).reshape(len(response), 2 * SUBSAMPLING_FACTOR, -1)
    # With no reshape between the last two contractions, vmap leaves its axis beside the last, and needs no transpose.
    response = response.reshape(len(response), 2, 2, -1, 2 * SUBSAMPLING_FACTOR)
    filtered = contract_tensors("fgqkp,fpr->fgqkr", response, spectra)
    return contract_tensors("tfg,fgqkr->tqkr", inverse.reshape(_SEGMENT_OUTPUT_COUNT, -1, 2), filtered)


@dispatch_by_backend(cpu=_filter_by_overlap_save, accelerator=_filter_by_overlap_save)
def filter_and_subsample(samples: Array, design_filters: FilterDesign, prepend_history: HistoryCallback) -> Array:
    """Computes every 32nd output sample of each filter, in segments of 96 outputs.

    Args:
        samples: [signals, segments * 3072].
        design_filters: returns the complex impulse responses, [TAP_COUNT, filters], whose last 31 taps must be 0.
        prepend_history: maps an array of [segments, ...] to [1 + segments, ...], by prepending the last row of its
            argument for the previous chunk, or zeros at the start of the signal.

    Returns:
        [time within a segment, real and imaginary, filters, segments * signals].
    """
    taps = design_filters()
    indices = SUBSAMPLING_FACTOR * np.arange(_OVERLAP_OUTPUT_COUNT, _DFT_LENGTH)[:, None] - np.arange(TAP_COUNT)
    delayed_samples = _extract_segments(samples, prepend_history)[:, indices]
    return contract_tensors("rtd,qdk->tqkr", delayed_samples, make_constant([taps.real, taps.imag]))
