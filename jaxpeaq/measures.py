"""The public measures of a pair of arrays. `odg` documents their common arguments."""

from dataclasses import dataclass
from typing import ClassVar

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.engine.host_loop import process_pair
from jaxpeaq.engine.in_graph import scan_pair
from jaxpeaq.engine.inputs import check_scale, coerce_pair, coerce_sample_rate
from jaxpeaq.engine.level_passes import select_lowest_grades
from jaxpeaq.engine.stepping import OutputFunction, StepOutputs
from jaxpeaq.errors import InputError
from jaxpeaq.grading.registry import ModelLike, load_model
from jaxpeaq.listening import DEFAULT_LISTENING, Listening
from jaxpeaq.ops.backends import is_traced
from jaxpeaq.ops.resampling import resample_to_48_khz
from jaxpeaq.ops.samples import validate_length
from jaxpeaq.output_variables.perceptual_loss import compute_out_of_band_loss, compute_perceptual_loss


def prepare_inputs(
    reference: ArrayLike,
    test: ArrayLike,
    length: ArrayLike | None,
    sample_rate: float,
    listening: Listening,
    *,
    check_test_scale: bool = True,
) -> tuple[Array, Array, Array]:
    """Validates and resamples a pair, or raises an `InputError`.

    Args:
        reference, test, length, sample_rate, listening: as in `odg`.
        check_test_scale: if False, the test's samples may have any amplitude.

    Returns:
        The reference and the test as [channels, samples] at 48 kHz, and the number of valid samples at that rate.
    """
    reference, test = coerce_pair(reference, test)
    length, sample_rate = validate_length(length, reference.shape[1]), coerce_sample_rate(sample_rate)
    listening.validate_ranges()
    check_scale("reference", reference, length)
    if check_test_scale:
        check_scale("test", test, length)
    if sample_rate == SAMPLE_RATE:
        return reference, test, length
    return resample_to_48_khz(reference, length, sample_rate)[0], *resample_to_48_khz(test, length, sample_rate)


def _compute_totals(
    output_function: OutputFunction,
    reference: Array,
    test: Array,
    length: Array,
    listening: Listening,
    *,
    with_level_passes: bool = False,
) -> dict[str, Array]:
    """Evaluates a prepared pair in the caller's graph if any input is traced, and otherwise from a Python loop."""
    arguments = output_function, reference, test, length, listening
    if is_traced(reference, test, length, *listening):
        return scan_pair(*arguments, with_level_passes=with_level_passes).totals
    return process_pair(*arguments, with_level_passes=with_level_passes)


_select_lowest_grades = jax.jit(select_lowest_grades, static_argnums=1)


def scores(
    reference: ArrayLike,
    test: ArrayLike,
    *,
    model: ModelLike = "basic",
    length: ArrayLike | None = None,
    sample_rate: float = SAMPLE_RATE,
    listening: Listening = DEFAULT_LISTENING,
) -> dict[str, Array]:
    """All outputs of a model, from one analysis, as a dict of scalars. Arguments and errors are as in `odg`.

    - `odg`; and `di`, the distortion index, from `basic` and `advanced`, or `mushra`, from 0 to 100, from the others.
    - The same two with the prefix `unguarded_`: the grades before any guard corrects them for atypical distortion.
    - The model's MOVs.

    >>> result = jaxpeaq.scores(reference, test)
    >>> print(f"{result['odg']:.2f} {result['di']:.2f} {result['unguarded_odg']:.2f}")
    -0.21 2.18 -0.20
    """
    model, pair = load_model(model), prepare_inputs(reference, test, length, sample_rate, listening)
    return _select_lowest_grades(_compute_totals(model, *pair, listening, with_level_passes=True), model.grade_names)


def odg(
    reference: ArrayLike,
    test: ArrayLike,
    *,
    model: ModelLike = "basic",
    length: ArrayLike | None = None,
    sample_rate: float = SAMPLE_RATE,
    listening: Listening = DEFAULT_LISTENING,
) -> Array:
    """The objective difference grade (ODG), a scalar: 0 is imperceptible distortion, and -4 is very annoying.

    - `reference`, `test`: float [channels, samples] or [samples], of one length, with full scale 1.0. They are mono
      or stereo; a mono signal that is paired with a stereo one is copied to both channels. [2, samples] is
      one stereo signal: for a batch, use `score_batch`.
    - `model`: one of `MODEL_NAMES`, or the path of a fitted model. It is static.
    - `length`: the number of valid samples; by default, all. It may be traced. Padding never affects the result.
    - `sample_rate`: in Hz, from 8,000 to 384,000. It is static. Rates other than 48 kHz are resampled in the graph,
      differentiably.
    - `listening`: the playback level and the attention thresholds; see `Listening`.

    A pair that cannot be measured gives NaN: a silent reference, under 0.6 s of audio, or NaN samples. Other pairs of
    a batch are not affected.

    Raises an `InputError` for integers, [samples, channels], unequal lengths, an unknown model, or an unusual rate
    such as 44,101 Hz, which only `score_arrays` resamples. So do floats on the 16-bit scale, unless they are traced
    or on an accelerator: then they give NaN.

    >>> print(f"{jaxpeaq.odg(reference, test):.2f}")
    -0.21
    """
    return scores(reference, test, model=model, length=length, sample_rate=sample_rate, listening=listening)["odg"]


def movs(
    reference: ArrayLike,
    test: ArrayLike,
    *,
    model: ModelLike = "basic",
    length: ArrayLike | None = None,
    sample_rate: float = SAMPLE_RATE,
    listening: Listening = DEFAULT_LISTENING,
) -> dict[str, Array]:
    """The model's MOVs, as a dict of scalars by name. Arguments and errors are as in `odg`.

    >>> print(f"{jaxpeaq.movs(reference, test)['TotalNMRB']:.1f} dB")
    -18.7 dB
    """
    model = load_model(model)
    results = _compute_totals(model, *prepare_inputs(reference, test, length, sample_rate, listening), listening)
    return {name: results[name] for name in model.mov_names}


@dataclass(frozen=True)
class _LossOutput:
    """The `OutputFunction` of `loss`."""

    requires_16_bit_samples: ClassVar[bool] = False

    def __call__(self, analysis: Analysis) -> StepOutputs:
        return StepOutputs({"loss": compute_perceptual_loss(analysis)}, {})


def loss(
    reference: ArrayLike,
    test: ArrayLike,
    *,
    length: ArrayLike | None = None,
    sample_rate: float = SAMPLE_RATE,
    listening: Listening = DEFAULT_LISTENING,
) -> Array:
    """A differentiable training loss, a scalar: 0 for identical signals, and about 1 for clearly audible distortion.

    Arguments and errors are as in `odg`, but clips may be silent or shorter than 0.6 s, and the test may have any
    amplitude, as an untrained model's output does. It depends on phase, so the pair must be aligned to the sample.

    >>> print(f"{jaxpeaq.loss(reference, reference):.2f} {jaxpeaq.loss(reference, reference + 0.01 * hiss):.2f}")
    0.00 1.08
    """
    if any(getattr(signal, "requires_grad", False) for signal in (reference, test)):
        raise InputError("jaxpeaq.loss cannot propagate a gradient to a tensor: use jaxpeaq.torch.PerceptualLoss")
    inputs = prepare_inputs(reference, test, length, sample_rate, listening, check_test_scale=False)
    in_band_loss = _compute_totals(_LossOutput(), *inputs, listening)["loss"]
    sample_rate = coerce_sample_rate(sample_rate)
    if sample_rate == SAMPLE_RATE:
        return in_band_loss
    pair = coerce_pair(reference, test)
    length = validate_length(length, pair[0].shape[1])
    return in_band_loss + compute_out_of_band_loss(*pair, length, sample_rate, listening.level)
