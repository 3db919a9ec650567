"""Validation and coercion of the audio arrays and the sample rate that a caller passes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.constants import MAX_RMS_AMPLITUDE, SUPPORTED_SAMPLE_RATES
from jaxpeaq.errors import InputError
from jaxpeaq.ops.backends import CPU, get_backend, is_traced

_SCALE_CHECK_STRIDE_SAMPLES = 61  # a prime, so that the subsampling does not lock to the period of a tone


def coerce_pair(reference: ArrayLike, test: ArrayLike) -> tuple[Array, Array]:
    """Converts a pair to one shape and dtype, or raises an `InputError`.

    Args:
        reference: float [channels, samples] or [samples].
        test: the same, with an equal number of samples.

    Returns:
        Both as [channels, samples], in float32 or float64. A mono signal is broadcast to match a stereo one.
    """
    reference, test = coerce_audio("reference", reference), coerce_audio("test", test)
    if reference.shape[1] != test.shape[1]:
        raise InputError(
            f"reference has {reference.shape[1]} samples and test has {test.shape[1]}: "
            "pad them to one shape, and pass `length`"
        )
    dtype = jax.dtypes.canonicalize_dtype(np.float64 if np.float64 in (reference.dtype, test.dtype) else np.float32)
    shape = np.broadcast_shapes(reference.shape, test.shape)
    signals = [x.__array_namespace__().broadcast_to(x.astype(dtype, copy=False), shape) for x in (reference, test)]
    return signals[0], signals[1]


def coerce_audio(name: str, samples: ArrayLike) -> Any:
    """Validates the dtype and shape of one signal, or raises an `InputError`.

    Args:
        name: the signal's name in error messages.
        samples: float [channels, samples] or [samples], with 1 or 2 channels.

    Returns:
        [channels, samples]. A NumPy array stays one, since NumPy compiles nothing for a new length.
    """
    audio = _coerce_floats(name, samples)
    if audio.ndim not in (1, 2):
        raise InputError(f"{name} has shape {audio.shape}: pass [channels, samples], or use jaxpeaq.score_batch")
    if audio.ndim == 2 and len(audio) not in (1, 2):
        batch_advice = "at most two channels can be measured; for [batch, samples], use jaxpeaq.score_batch"
        advice = "transpose it" if audio.shape[1] <= 2 else batch_advice
        raise InputError(f"{name} has shape {audio.shape}, but must be [channels, samples]: {advice}")
    return audio if audio.ndim == 2 else audio[None]


def coerce_batch(
    references: Any, tests: Any, lengths: Any, *, names: tuple[str, str] = ("references", "tests")
) -> tuple[Any, Any, Any]:
    """Validates a batch of pairs, or raises an `InputError`.

    Args:
        references, tests: float [batch, samples] or [batch, channels, samples].
        lengths: integer [batch], or None if there is no padding.
        names: of `references` and `tests` in error messages.

    Returns:
        The three as NumPy or JAX arrays, in their original shapes.
    """
    references, tests = map(_coerce_batched_audio, names, (references, tests))
    batch_size, sample_count = len(references), references.shape[-1]
    if (len(tests), tests.shape[-1]) != (batch_size, sample_count):
        raise InputError(
            f"{names[0]} has shape {references.shape} and {names[1]} has shape {tests.shape}, but their batch sizes "
            "and sample counts must be equal: pad or trim them, and pass `lengths`"
        )
    lengths = np.full(batch_size, sample_count, np.int32) if lengths is None else convert_tensor(lengths)
    lengths = jnp.asarray(lengths) if is_traced(*jax.tree.leaves(lengths)) else lengths
    lengths = lengths if isinstance(lengths, Array) else np.asarray(lengths)
    if lengths.shape != (batch_size,) or not jnp.issubdtype(lengths.dtype, jnp.integer):
        raise InputError(f"lengths must be {batch_size} integers, not {lengths.dtype} of shape {lengths.shape}")
    for name, batch in zip(names, (references, tests), strict=True):
        _check_batch_scale(name, batch, lengths)
    return references, tests, lengths


def _coerce_batched_audio(name: str, samples: Any) -> Any:
    if isinstance(samples, list | tuple) and len({np.shape(clip) for clip in samples}) > 1:
        raise InputError(f"the clips of {name} differ in shape: pad them to one shape, and pass `lengths`")
    batch = _coerce_floats(name, samples)
    has_valid_rank = batch.ndim == 2 or (batch.ndim == 3 and batch.shape[1] in (1, 2))
    if not has_valid_rank or not len(batch) or batch.shape[-1] <= 2:
        raise InputError(
            f"{name} has shape {batch.shape}, but must be a nonempty [batch, samples] or [batch, channels, samples], "
            "with 1 or 2 channels"
        )
    return batch


def _check_batch_scale(name: str, batch: Any, lengths: Any) -> None:
    """Raises the error of `check_scale` if every clip of a NumPy batch has it. A single such clip gives NaN."""
    if isinstance(batch, np.ndarray) and isinstance(lengths, np.ndarray):
        for index, (clip, length) in enumerate(zip(batch, lengths, strict=True)):
            try:
                return check_scale(name, np.atleast_2d(clip), length)
            except InputError:
                if index == len(batch) - 1:
                    raise
    return None


def _coerce_floats(name: str, samples: Any) -> Any:
    samples = convert_tensor(samples)
    audio = samples if type(samples) is np.ndarray else jnp.asarray(samples)
    if not jnp.issubdtype(audio.dtype, jnp.floating):
        raise InputError(f"{name} is {audio.dtype}: pass floats with full scale 1.0 (int16 / 32768)")
    return audio


def convert_tensor(value: Any) -> Any:
    """Reads a PyTorch tensor, without importing PyTorch.

    Args:
        value: any object.

    Returns:
        A tensor's values as a NumPy array, with floats of at least 32 bits. Any other `value` is returned unchanged.
    """
    if not hasattr(value, "requires_grad"):
        return value
    return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy(force=True)


def coerce_max_delay(max_delay: Any) -> int:
    """Returns `max_delay` as an int, in samples. Raises an `InputError` if it is traced, fractional or negative."""
    if is_traced(max_delay):
        raise InputError("max_delay must be static: close over it, or name it in jit's static_argnames")
    value = np.asarray(max_delay)
    if value.ndim or value.dtype.kind not in "iuf" or not 0 <= value < np.inf or value % 1:
        raise InputError(f"max_delay must be a nonnegative integer number of samples, not {max_delay!r}")
    return int(value)


def coerce_sample_rate(sample_rate: Any) -> int:
    """Returns `sample_rate` as an int, in Hz. Raises an `InputError` if it is traced, fractional or out of range."""
    if is_traced(sample_rate):
        raise InputError("sample_rate must be static: close over it, or name it in jit's static_argnames")
    value, min_hz, max_hz = np.asarray(sample_rate), SUPPORTED_SAMPLE_RATES[0], SUPPORTED_SAMPLE_RATES[-1]
    if value.ndim or value.dtype.kind not in "iuf" or not min_hz <= value <= max_hz or value % 1:
        raise InputError(f"sample_rate must be a whole number of Hz from {min_hz} to {max_hz}, not {sample_rate!r}")
    return int(value)


def check_scale(name: str, audio: Any, length: Any) -> None:
    """Raises an `InputError` if the RMS of a subsample of `audio` exceeds `MAX_RMS_AMPLITUDE`.

    Only arrays in host memory are checked. The graph checks every sample, and gives NaN.

    Args:
        name: the signal's name in the error message.
        audio: [channels, samples].
        length: the number of valid samples.
    """
    is_on_host = (
        not isinstance(x, Array) or all(get_backend(device) == CPU for device in x.devices()) for x in (audio, length)
    )
    if not is_traced(audio, length) and all(is_on_host):
        subsample = np.asarray(audio)[:, : int(length) : _SCALE_CHECK_STRIDE_SAMPLES].astype(float)
        if subsample.size and MAX_RMS_AMPLITUDE < (rms := np.sqrt(np.mean(subsample * subsample))) < np.inf:
            raise InputError(f"{name} has an RMS of {rms:.0f}, but full scale is 1.0: divide 16-bit values by 32768")
