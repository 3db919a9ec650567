"""The public functions that run on the host, outside `jit`. Each imports the audio decoders when it is first called."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jax.typing import ArrayLike

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.engine.inputs import coerce_sample_rate
from jaxpeaq.grading.model_set import load_prefixed_models
from jaxpeaq.grading.registry import ModelLike, load_model
from jaxpeaq.listening import DEFAULT_LISTENING, Listening

if TYPE_CHECKING:
    from jaxpeaq.scoring.arrays import Aligned


def score_files(
    pairs: Iterable[Sequence[Any]],
    *,
    model: ModelLike | Sequence[ModelLike] = "basic",
    align: bool = True,
    match_gain: bool = False,
    match_response: bool = False,
    listening: Listening = DEFAULT_LISTENING,
    track: int | tuple[int, int] | None = None,
    timeline: bool = False,
    workers: int | None = None,
) -> list[dict[str, Any]]:
    """Decodes, resamples, aligns and scores files, as `launch.score` does.

    - `pairs`: any iterable of (reference, test), which is read lazily. Each signal is a path, a file's bytes or an open
      binary file, in any format and at any sample rate from 8 to 384 kHz. It may also be decoded audio with its sample
      rate: `{"array": ..., "sampling_rate": ...}` or `(array, sample_rate)`. See docs/training-loops.md.
    - `model`: as in `odg`. Several, as a list or as "basic,mushra", share one pass, and each one's keys are prefixed
      with its name, as in `basic_odg`.
    - `align`: finds the reference in the test, and removes delay, drift and jumps.
    - `match_gain`: scales the test to the reference's RMS level, and adds the key `gain_db`.
    - `match_response`: removes a time-invariant, smooth frequency response from the test.
    - `listening`: see `Listening`.
    - `track`: the audio track to read, from 1, in a file that has several. Two mono tracks, as in `(1, 2)`, are
      joined as left and right.
    - `timeline`: adds a dict of lists under that key: `start` and `end` in seconds, and the grades of each 1.024 s.
    - `workers`: the number of processes that decode and align. By default there is one for each core, and a small job
      uses threads instead. A script needs no `__main__` guard.

    Returns a dict for each pair, in order. It has the keys of `scores`, as floats, and these:

    - `delay`: of the test, as an integer number of samples at 48 kHz. `drift_ppm`: its clock drift in parts per
      million, positive if it is longer. Both are None if the test does not contain the reference.
    - `worst_at`: the time in the reference, in seconds, of the largest distortion.
    - `warnings`: space-separated codes. `error`: empty.

    A pair that fails has only its `error`, which names the file and the cause, and never stops the others. An unknown
    model or an invalid option raises an `InputError`.

    >>> jaxpeaq.score_files([("missing.wav", "test.mp3")])
    [{'error': 'missing.wav: no such file'}]
    """
    from jaxpeaq.scoring.pipeline import score_pairs
    from jaxpeaq.scoring.records import Options
    from jaxpeaq.scoring.sources import convert_pairs

    options = Options(
        load_prefixed_models(model), align, match_gain, listening, track, match_response, timeline, workers
    )
    return [result.to_columns() for result in score_pairs(convert_pairs(pairs, options.track), options)]


def score_arrays(
    pairs: Iterable[Sequence[Any]], *, sample_rate: float | tuple[float, float] = SAMPLE_RATE, **options: Any
) -> list[dict[str, Any]]:
    """As `score_files`, with the same options and results, but a signal may also be an array or a PyTorch tensor.

    Each is float [channels, samples] or [samples], mono or stereo, at `sample_rate` Hz. Their lengths may differ, and
    so may their rates, as in `sample_rate=(44_100, 16_000)`. A file or a dict keeps its own rate.

    >>> late = np.pad(test, ((0, 0), (480, 0)))
    >>> (row,) = jaxpeaq.score_arrays([(reference, late)])
    >>> row["delay"], round(row["odg"], 2)
    (480, -0.21)
    """
    from jaxpeaq.scoring.sources import attach_sample_rates

    return score_files(attach_sample_rates(pairs, sample_rate), **options)


def align(
    reference: ArrayLike, test: ArrayLike, *, sample_rate: float = SAMPLE_RATE, model: ModelLike = "basic"
) -> "Aligned":
    """Finds the reference in the test, and removes the test's delay, drift and jumps.

    Each is float [channels, samples] or [samples], mono or stereo, at `sample_rate` Hz. Their lengths may differ.
    If the delay is ambiguous, the candidate that `model` grades highest is selected.

    Returns `reference, test, timing`: two float32 NumPy arrays of one shape at the same rate, ready for `odg`, and a
    `Timing`. For a grade alone, prefer `score_arrays`: the MOVs `JDM` and `TimeWarps` count jumps, which the aligned
    arrays no longer show.

    Audio that a delay has shifted out of the test is replaced by silence. Raises an `InputError` if the test lacks too
    much of the reference (see docs/alignment.md), or if an array is traced, empty, or invalid as input to `odg`.

    >>> _, aligned_test, timing = jaxpeaq.align(reference, np.pad(test, ((0, 0), (480, 0))))
    >>> aligned_test.shape, round(timing.delay)
    ((2, 96000), 480)
    """
    from jaxpeaq.scoring.arrays import align_arrays
    from jaxpeaq.scoring.records import Options

    return align_arrays(reference, test, coerce_sample_rate(sample_rate), Options(load_model(model)))
