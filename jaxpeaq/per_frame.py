"""The ear model's intermediate quantities for each frame and band of a pair of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.distortions import loudness, spatial
from jaxpeaq.distortions.modulation import compute_modulation_difference
from jaxpeaq.engine.in_graph import scan_pair
from jaxpeaq.engine.stepping import StepOutputs
from jaxpeaq.errors import InputError
from jaxpeaq.listening import DEFAULT_LISTENING, Listening
from jaxpeaq.measures import prepare_inputs

QUANTITIES: dict[str, Callable[[Analysis], Array]] = {
    # [frames, signal, channels, bands]
    "excitation": lambda analysis: analysis.pair.fft_patterns.excitation,
    "adapted_excitation": lambda analysis: analysis.pair.fft_patterns.adapted_excitation,
    "specific_loudness": lambda analysis: analysis.pair.fft_patterns.specific_loudness,
    "modulation": lambda analysis: analysis.pair.fft_patterns.modulation,
    "bank_excitation": lambda analysis: analysis.pair.bank_patterns.excitation,
    "bank_modulation": lambda analysis: analysis.pair.bank_patterns.modulation,
    # [frames, channels, bands]
    "noise_to_mask": lambda analysis: analysis.pair.noise_to_mask,
    "modulation_difference": lambda analysis: compute_modulation_difference(analysis.pair.fft_patterns),
    "noise_loudness": lambda analysis: loudness.compute_basic_noise_loudness(analysis.pair.fft_patterns),
    # [frames, signal, bands]
    "itd": lambda analysis: analysis.signals.cues.itd,
    "ild": lambda analysis: analysis.signals.cues.ild,
    "iacc": lambda analysis: analysis.signals.cues.iacc,
    # [frames, bands]
    "attended": lambda analysis: analysis.pair.attention_mask,
    "itd_distortion": lambda analysis: spatial.compute_itd_distortion(analysis.signals.cues)[0],
    "ild_distortion": lambda analysis: spatial.compute_ild_distortion(analysis.signals.cues)[0],
    # [frames, ...]
    "bandwidth": lambda analysis: analysis.pair.bandwidths.bin_count,
    "harmonic_structure": lambda analysis: analysis.pair.harmonic_structure,
    "detection_probability": lambda analysis: analysis.pair.detection.probability,
}


@dataclass(frozen=True)
class FrameQuantities:
    """The `OutputFunction` of `frames`. For input that is out of range, every value is NaN or False."""

    requires_16_bit_samples: ClassVar[bool] = False

    names: tuple[str, ...]  # keys of `QUANTITIES`

    def __call__(self, analysis: Analysis) -> StepOutputs:
        quantities = {name: QUANTITIES[name](analysis) for name in self.names}
        is_input_valid = analysis.pair.is_input_valid.all()
        per_frame = {
            name: jnp.where(is_input_valid, values, False if values.dtype == bool else np.nan)
            for name, values in quantities.items()
        }
        return StepOutputs({}, per_frame)


def frames(
    reference: ArrayLike,
    test: ArrayLike,
    names: Sequence[str],
    *,
    length: ArrayLike | None = None,
    sample_rate: float = SAMPLE_RATE,
    listening: Listening = DEFAULT_LISTENING,
) -> dict[str, Array]:
    """The ear model's intermediate quantities for each frame, as a dict of arrays with frames on their first axis.

    `names` are keys of `jaxpeaq.per_frame.QUANTITIES`; docs/movs.md gives the shape and unit of each. Frame n starts
    at sample 1024 n of 48 kHz, or at 192 n for the filter bank's quantities. Samples after `length` count as silence.

    The other arguments and errors are as in `odg`, but clips may be short or silent. An unknown name raises an
    `InputError`.

    >>> jaxpeaq.frames(reference, test, ["noise_to_mask"])["noise_to_mask"].shape  # [frames, channels, bands]
    (93, 2, 109)
    """
    names = (names,) if isinstance(names, str) else tuple(names)
    if unknown_names := set(names) - set(QUANTITIES):
        raise InputError(f"unknown quantity {min(unknown_names)!r}: expected one of {', '.join(QUANTITIES)}")
    reference, test, length = prepare_inputs(reference, test, length, sample_rate, listening)
    quantities = scan_pair(FrameQuantities(names), reference, test, length, listening).per_frame
    return {name: quantities[name] for name in names}


def binaural_cues(
    audio: ArrayLike,
    *,
    length: ArrayLike | None = None,
    sample_rate: float = SAMPLE_RATE,
    listening: Listening = DEFAULT_LISTENING,
) -> dict[str, Array]:
    """The interaural differences in each frame and band. Arguments and errors are as in `frames`.

    `audio` is float [2, samples], left first; mono is a frontal source. Returns four arrays of [frames, 109]:

    - `itd`: the interaural time difference in seconds, within 1 ms. It is positive if the left ear is earlier.
    - `ild`: the interaural level difference in dB. It is positive if the left ear is louder.
    - `iacc`: the interaural cross-correlation, from 0 to 1.
    - `attended`: True where the sound is audible and its source is frontal; see `Listening`.

    >>> cues = jaxpeaq.binaural_cues(np.stack([reference[0], reference[0] / 2]))
    >>> print(f"{np.median(cues['ild']):.1f} dB")
    6.0 dB
    """
    names = "itd", "ild", "iacc", "attended"
    quantities = frames(audio, audio, names, length=length, sample_rate=sample_rate, listening=listening)
    return {name: value if name == "attended" else value[:, 0] for name, value in quantities.items()}
