"""Arrays as input to scoring and alignment."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxpeaq.alignment.pairing import AlignedPair, AlignmentError, Overlap, align_pair
from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.constants import MAX_PEAK_AMPLITUDE
from jaxpeaq.engine.inputs import check_scale, coerce_audio, convert_tensor
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.decoding.part import MAX_HOURS
from jaxpeaq.io.audio.recording import AudioSource, Recording
from jaxpeaq.ops.backends import is_traced
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.records import Options, expect_scored


class Timing(NamedTuple):
    """The alignment that `align` estimated. Delays are in samples at the arrays' sample rate.

    - `delay`: at the reference's start, fractional, and positive if the test is late. It is None if nothing
      matches, and the arrays are then returned unaligned.
    - `drift_ppm`: in parts per million, and positive if the test is longer. It is None if nothing matches.
    - `jumps`: each one's time in the reference in seconds, and its change of delay, negative if audio was dropped.
    - `start`: the index in the reference of the arrays' first sample. It is 0 unless the test lacks a short beginning.
    - `warnings`: any of the codes `no_match`, `drift` and `jumps`.
    """

    delay: float | None
    drift_ppm: float | None
    jumps: tuple[tuple[float, float], ...]
    start: int
    warnings: tuple[str, ...]


class Aligned(NamedTuple):
    reference: np.ndarray
    test: np.ndarray
    timing: Timing


def fetch_samples(name: str, audio: Any, *, copy: bool = False) -> np.ndarray:
    """Converts an array of any library to NumPy, or raises an `InputError`.

    Args:
        name: for error messages.
        audio: an array, a PyTorch tensor or a nested list, of any shape.
        copy: if False, the result may alias `audio`.

    Returns:
        Its values, in host memory.
    """
    if is_traced(audio):
        raise InputError("alignment runs on the host: call it outside jit, vmap and grad")
    try:
        return np.array(convert_tensor(audio), copy=copy or None)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be converted to an array: {error}") from error


def create_source(name: str, audio: ArrayLike, sample_rate: int) -> AudioSource:
    """Validates an array.

    Args:
        name: for error messages.
        audio: float [channels, samples] or [samples].
        sample_rate: in Hz.

    Returns:
        A source of its samples as float32.
    """
    samples = np.asarray(coerce_audio(name, fetch_samples(name, audio)), np.float32)
    if not 0 < samples.shape[1] <= MAX_HOURS * 3600 * sample_rate:
        raise InputError(f"{name} has {samples.shape[1]} samples, but must be nonempty and at most {MAX_HOURS} hours")
    if not np.isfinite(peak := max(samples.max(), -samples.min())):
        raise InputError(f"{name} contains NaN or infinite samples")
    check_scale(name, samples, samples.shape[1])
    if peak >= MAX_PEAK_AMPLITUDE:
        raise InputError(f"{name}'s samples reach {peak:.3g}, but full scale is 1")
    return AudioSource(name, samples.T, sample_rate)


def align_arrays(reference: ArrayLike, test: ArrayLike, sample_rate: int, options: Options) -> Aligned:
    """Implements `jaxpeaq.align`.

    Args:
        reference, test: float [channels, samples] or [samples], of any lengths.
        sample_rate: of both, in Hz.
        options: has the model that selects among several candidate alignments.

    Returns:
        Both signals as float32 of one shape, and their timing.
    """
    sources = create_source("reference", reference, sample_rate), create_source("test", test, sample_rate)
    reference_recording, test_recording = (Recording(source, sample_rate) for source in sources)

    def apply_time_map(time_map: TimeMap) -> Aligned:
        time_map = time_map.convert_sample_rate(sample_rate)
        overlap = Overlap(AlignedPair(reference_recording, test_recording, time_map))
        signals = np.stack(np.broadcast_arrays(*overlap.peek_samples(np.shape(reference)[-1])))
        overlap.skip_samples(signals.shape[1])
        overlap.validate_coverage()
        delay, drift = (time_map.delay, time_map.drift * 1e6) if time_map.matched else (None, None)
        jumps = tuple((jump.position / sample_rate, jump.delay_change) for jump in time_map.jumps)
        arrays = signals[..., 0] if np.ndim(reference) == np.ndim(test) == 1 else signals.transpose(0, 2, 1).copy()
        return Aligned(arrays[0], arrays[1], Timing(delay, drift, jumps, overlap.start, time_map.warnings))

    needs_search = not reference_recording.is_fully_buffered
    pair, *alternatives = align_pair(reference_recording, test_recording, align=True, search=needs_search)
    if not alternatives:
        with suppress(AlignmentError):  # Scoring then searches again, or reports what is missing.
            return apply_time_map(pair.time_map)
    result = expect_scored(next(score_pairs([(lambda: sources[0], lambda: sources[1])], options)))
    return apply_time_map(result.time_map or TimeMap())
