"""Correlations of signals at a range of lags, computed from their samples or spectra."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.constants import FRAME_SAMPLES, HOP_SAMPLES
from jaxpeaq.ops.backends import dispatch_by_backend
from jaxpeaq.ops.banded import compute_banded_sums
from jaxpeaq.ops.elementary import compute_fused_angle
from jaxpeaq.ops.hints import fuse_outputs, materialize_array, materialize_on_cpu, materialize_output
from jaxpeaq.ops.layout import stack_pair, transpose_array
from jaxpeaq.ops.numerics import (
    compute_safe_sqrt,
    compute_squared_magnitude,
    contract_tensors,
    divide_or_zero,
    find_max_array_index,
    interpolate_parabolic_peak,
    make_constant,
    multiply_small_matrix,
    reduce_short_axis,
)


def _autocorrelate_by_fft(x: Array) -> Array:
    x, lag_count = materialize_array(x), x.shape[-1] // 2
    products = jnp.fft.irfft(jnp.fft.rfft(x) * jnp.fft.rfft(x[..., :lag_count], 2 * lag_count).conj())[..., :lag_count]
    outgoing_squares, incoming_squares = x[..., :lag_count] ** 2, x[..., lag_count:] ** 2
    energy = _sum_last_axis(outgoing_squares)
    lagged_energy = energy + _compute_exclusive_cumsum(incoming_squares - outgoing_squares)
    # The floors cover an all-zero x, and a running sum that rounding has made negative.
    return products / jnp.sqrt(energy * jnp.maximum(lagged_energy, 1e-6 * energy) + 1e-12)


@dispatch_by_backend(cpu=_autocorrelate_by_fft, accelerator=_autocorrelate_by_fft)
def compute_normalised_autocorrelation(x: Array) -> Array:
    """Computes the cosine similarity of `x[..., :256]` and `x[..., lag : lag + 256]` at each lag.

    Args:
        x: [..., 512].

    Returns:
        [..., 256], for the lags from 0 to 255.
    """
    lags = np.arange(x.shape[-1] // 2)
    shifted = x[..., lags[:, None] + lags]
    energies = jnp.sum(shifted**2, axis=-1)
    return jnp.sum(shifted * shifted[..., :1, :], axis=-1) / jnp.sqrt(energies * energies[..., :1] + 1e-12)


def _reshape_to_square(x: Array) -> Array:
    return x.reshape(*x.shape[:-1], 16, 16)


def _sum_last_axis_on_accelerator(x: Array) -> Array:
    """Starts with the sums of 16 rows, in the same kernel as `_compute_exclusive_cumsum`."""
    return materialize_array(_reshape_to_square(x).sum(axis=-1)).sum(axis=-1, keepdims=True)


@dispatch_by_backend(accelerator=_sum_last_axis_on_accelerator)
def _sum_last_axis(x: Array) -> Array:
    """Reduces [..., 256] to [..., 1]."""
    return x.sum(axis=-1, keepdims=True)


def _compute_exclusive_cumsum(x: Array) -> Array:
    """Sums the predecessors of each of 256 values. Two small matrix multiplications are faster than `cumsum`."""
    rows, triangle = _reshape_to_square(x), make_constant(np.triu(np.ones((16, 16)), 1))
    sums = multiply_small_matrix(rows, triangle) + multiply_small_matrix(rows.sum(axis=-1), triangle)[..., None]
    return sums.reshape(x.shape)


def _correlate_by_half_length_fft(spectra: Array, weights: np.ndarray, max_lag: int) -> Array:
    bins = spectra[..., : len(weights)]
    cross = materialize_on_cpu(reduce_short_axis(jnp.add, bins[:, 1] * bins[:, 0].conj(), 1))
    whitened = materialize_on_cpu(cross * lax.rsqrt(compute_squared_magnitude(cross) + 1))
    # The even and odd lags are the real and imaginary parts of one complex transform, which on a CPU costs half as
    # much as the real transform.
    twiddle = np.exp(2j * np.pi * np.arange(1, len(weights) + 1) / FRAME_SAMPLES)
    delayed_weights = weights * twiddle**-max_lag / 2
    positive_bins = whitened * (delayed_weights * (1 + 1j * twiddle)).astype(np.complex64)
    negative_bins = (whitened * (delayed_weights * (1 - 1j * twiddle)).astype(np.complex64)).conj()[:, ::-1]
    dc_bin, padding = (
        jnp.zeros_like(cross, shape=(len(cross), bin_count)) for bin_count in (1, HOP_SAMPLES - 1 - 2 * len(weights))
    )
    packed = jnp.fft.ifft(jnp.concatenate([dc_bin, positive_bins, padding, negative_bins], axis=1))[:, : max_lag + 1]
    return materialize_on_cpu(jnp.stack([packed.real, packed.imag], axis=-1)).reshape(len(cross), -1)[:, :-1]


@dispatch_by_backend(cpu=_correlate_by_half_length_fft, accelerator=_correlate_by_half_length_fft)
def compute_whitened_correlation(spectra: Array, weights: np.ndarray, max_lag: int) -> Array:
    """Cross-correlates two signals with the phase transform.

    A bin whose cross spectrum is well above 1 contributes its weight alone, whatever its level.

    Args:
        spectra: complex [frames, 2, channels, bins], from bin 1.
        weights: [weighted bins], from bin 1. Higher bins are ignored.
        max_lag: in samples.

    Returns:
        [frames, 2 * max_lag + 1], by the delay of signal 1 relative to signal 0, from `-max_lag` to `max_lag`.
    """
    cross = jnp.sum(spectra[:, 1] * spectra[:, 0].conj(), axis=1)[:, : len(weights)]
    whitened = weights[None] * cross / jnp.sqrt(compute_squared_magnitude(cross) + 1)
    return jnp.fft.irfft(jnp.pad(whitened, ((0, 0), (1, 0))), FRAME_SAMPLES)[:, np.arange(-max_lag, max_lag + 1)]


def _smooth_spectra_in_real_arithmetic(spectra: Array, taper: float, bin_count: int) -> tuple[Array, Array]:
    bins = materialize_on_cpu(spectra[..., : 2 * bin_count + 5])
    real, imaginary = (
        materialize_on_cpu(x[..., 1:-1] + taper / 2 * (x[..., :-2] + x[..., 2:])) for x in (bins.real, bins.imag)
    )

    def smooth_bins(x: Array) -> Array:
        x = materialize_on_cpu(x)
        a, b, c, d, e = (lax.slice_in_dim(x, start, start + 2 * bin_count - 1, 2, axis=-1) for start in range(5))
        return transpose_array((a + e + 4 * (b + d) + 6 * c) / 16)

    (a, c), (b, d) = ((x[:, 0], x[:, -1]) for x in (real, imaginary))  # The two channels are a + ib and c + id.
    cross = stack_pair(a * c + b * d, b * c - a * d, axis=1)
    powers = stack_pair(a * a + b * b, c * c + d * d, axis=1)  # Unstacked, it would be compiled by a slower emitter.
    return smooth_bins(powers[:, : bins.shape[1]]), smooth_bins(cross)


@dispatch_by_backend(cpu=_smooth_spectra_in_real_arithmetic, accelerator=_smooth_spectra_in_real_arithmetic)
def compute_smoothed_spectra(spectra: Array, taper: float, bin_count: int) -> tuple[Array, Array]:
    """Computes power and cross spectra at bins 4, 6, 8 and so on, as binomially weighted means of five bins.

    Args:
        spectra: complex [n, channels, bins], from bin 1, with one or two channels.
        taper: the spectra's window is multiplied by 1 + taper cos(2 pi time / FRAME_SAMPLES) before smoothing.
        bin_count: the number of output bins.

    Returns:
        The power spectra, [bin_count, channels, n], and the cross spectrum of channel 0 and the last channel,
        [bin_count, real and imaginary, n].
    """
    tapered = spectra[..., 1:-1] + taper / 2 * (spectra[..., :-2] + spectra[..., 2:])
    cross = tapered[:, 0] * tapered[:, -1].conj()
    indices, weights = 2 * np.arange(bin_count)[:, None] + np.arange(5), make_constant([1, 4, 6, 4, 1]) / 16

    def smooth_bins(x: Array) -> Array:
        return contract_tensors("nclw,w->lcn", x[..., indices], weights)

    return smooth_bins(compute_squared_magnitude(tapered)), smooth_bins(jnp.stack([cross.real, cross.imag], axis=1))


def _correlate_bands_by_symmetry(
    cross: Array, bands: np.ndarray, splits: Sequence[int], frequencies: np.ndarray, lags: np.ndarray
) -> tuple[list[Array], list[Array]]:
    """Uses the same sine and cosine sums for a lag and its negative."""
    phases, centre_index = np.outer(frequencies, lags[lags > 0]), len(lags) // 2
    basis = np.hstack([np.sin(phases), np.ones((len(phases), 1)), np.cos(phases)])
    get_sums = compute_banded_sums(cross, make_constant(bands[:, :, None] * basis[:, None]), splits)
    steps = range(-centre_index, centre_index + 1)
    terms = [(centre_index + abs(step), int(np.sign(step)), abs(step) - 1) for step in steps]
    real = [get_sums(cos_index, 0) + sign * get_sums(sin_index, 1) for cos_index, sign, sin_index in terms]
    return real, [get_sums(cos_index, 1) - sign * get_sums(sin_index, 0) for cos_index, sign, sin_index in terms]


@dispatch_by_backend(cpu=_correlate_bands_by_symmetry, accelerator=_correlate_bands_by_symmetry)
def compute_band_correlations(
    cross: Array, bands: np.ndarray, splits: Sequence[int], frequencies: np.ndarray, lags: np.ndarray
) -> tuple[list[Array], list[Array]]:
    """Computes each band's complex cross-correlation at each lag.

    Args:
        cross: a cross spectrum, [bins, real and imaginary, n].
        bands: banded weights, [bins, bands].
        splits: the band indices at which `bands` is divided into blocks.
        frequencies: [bins], in radians per sample.
        lags: in samples, evenly spaced and symmetric about 0.

    Returns:
        The real parts and the imaginary parts: lists with one [bands, n] array for each lag.
    """
    phasors = np.exp(-1j * np.outer(lags, frequencies))
    correlations = contract_tensors("kl,lb,ln->kbn", phasors, bands, cross[:, 0] + 1j * cross[:, 1])
    return list(correlations.real), list(correlations.imag)


@materialize_output
def compute_magnitude(components: Array) -> Array:
    """Returns the magnitudes, [bins, n], of `components`, [bins, real and imaginary, n]."""
    return compute_safe_sqrt(components[:, 0] ** 2 + components[:, 1] ** 2)


@materialize_output
def _compute_band_centroids(cross: Array, bands: np.ndarray, splits: Sequence[int], frequencies: np.ndarray) -> Array:
    """Returns each band's mean frequency, [bands, n], in radians per sample."""
    weights = make_constant(np.stack([bands, bands * frequencies[:, None]], axis=-1))
    get_moment = compute_banded_sums(compute_magnitude(cross)[:, None], weights, splits)
    return jnp.maximum(divide_or_zero(get_moment(1, 0), get_moment(0, 0) + 1e-12), 1e-3)


def find_band_correlation_peaks(
    cross: Array, bands: np.ndarray, splits: Sequence[int], frequencies: np.ndarray, max_lag: int, lag_step: int
) -> tuple[Array, Array]:
    """Finds the maximum of each band's cross-correlation.

    A band's correlation is a carrier under a slow envelope. A coarse search of the envelope selects the carrier's
    cycle, and the phase there gives the lag to a small fraction of a sample.

    Args:
        cross: a cross spectrum, [bins, real and imaginary, n].
        bands: banded weights, [bins, bands].
        splits: the band indices at which `bands` is divided into blocks.
        frequencies: [bins], in radians per sample.
        max_lag: the largest magnitude of a lag, in samples. It is a multiple of `lag_step`.
        lag_step: the spacing of the coarse search, in samples.

    Returns:
        The lag in samples, which is 0 in a silent band, and the height of the peak. Each is [bands, n].
    """
    lags = np.arange(-max_lag - lag_step, max_lag + lag_step + 1, lag_step)  # with a neighbour beyond each end
    carrier = _compute_band_centroids(cross, bands, splits, frequencies)
    real, imaginary = compute_band_correlations(cross, bands, splits, frequencies, lags)
    envelope = [compute_safe_sqrt(x * x + y * y) for x, y in zip(real, imaginary, strict=True)]

    # The Taylor series for the cosine of the largest phase that puts a maximum of the carrier within this step.
    squared_phase = (0.6 * lag_step * carrier) ** 2
    cosine = 1 - squared_phase / 2 * (1 - squared_phase / 12 * (1 - squared_phase / 30))
    # Of equal peaks, such as a pure tone's, the one closest to lag 0 is selected.
    centrality = make_constant(1 - 1e-4 * np.abs(lags) / lag_step)
    scores = [jnp.where(x >= e * cosine, e, x) * c for x, e, c in zip(real, envelope, centrality, strict=True)]
    peak_index = find_max_array_index(scores[1:-1])

    @materialize_output
    def select_peak_value(values_by_lag: list[Array], shift: int = 0) -> Array:
        return lax.select_n(peak_index, *values_by_lag[1 + shift : len(values_by_lag) - 1 + shift])

    offset, height = interpolate_parabolic_peak(*(select_peak_value(envelope, shift) for shift in (-1, 0, 1)))
    has_peak = height > 1e-6
    phase = compute_fused_angle(
        jnp.where(has_peak, select_peak_value(imaginary), 0), jnp.where(has_peak, select_peak_value(real), 1)
    )
    cycle_count = lax.stop_gradient(jnp.round((carrier * offset * lag_step - phase) / (2 * np.pi)))
    lag = (peak_index * lag_step - max_lag) + (phase + 2 * np.pi * cycle_count) / carrier
    return fuse_outputs(jnp.where(has_peak, jnp.clip(lag, -max_lag, max_lag), 0), height)
