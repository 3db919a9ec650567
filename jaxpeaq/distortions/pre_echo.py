"""Pre-echo and smeared attacks: the test's loudness in the quiet interval before each of the reference's attacks.

The FFT model's frames are too long to resolve it, so this tracks the high-frequency level in blocks of 2.7 ms.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.ear.patterns import LOUDNESS_EXPONENT
from jaxpeaq.ops.framing import compute_block_energies
from jaxpeaq.state import StateStore

_BLOCK_SAMPLES = 128
_LOOKAHEAD_BLOCKS = 12  # 32 ms, about the longest window of a transform codec
_BACKWARD_MASKING_BLOCKS, _FORWARD_MASKING_BLOCKS = 2, 5  # 5 ms and 13 ms
_MIN_ATTACK_LOUDNESS_RATIO = 1.5  # about 8 dB
_ENERGY_FLOOR = 100  # of the differences between samples, at playback level: high frequencies at about 20 dB SPL


class PreEcho(NamedTuple):
    """Sums over each frame's blocks, each [frames, channels], delayed by 32 ms."""

    weighted_attack_size: Array  # each attack's size, times the fraction of it that the test has before the attack
    attack_size: Array
    loudness: Array  # of the reference's high frequencies


def compute_pre_echo(samples: Array, gain: Array, state_store: StateStore) -> PreEcho:
    """Measures the reference's attacks, and the test's pre-echo before them.

    Args:
        samples: [signal, channels, (frames + 1) * HOP_SAMPLES].
        gain: the amplitude factor from full scale to playback level.
        state_store: the filter states.

    Returns:
        The sums for each frame and channel.
    """
    differences = samples[..., 1 : 1 - HOP_SAMPLES] - samples[..., :-HOP_SAMPLES]
    energy = compute_block_energies(differences, _BLOCK_SAMPLES) * (gain * gain / _BLOCK_SAMPLES)
    history = state_store.prepend_history("treble before", energy, _FORWARD_MASKING_BLOCKS + _LOOKAHEAD_BLOCKS)
    loudness = (history + _ENERGY_FLOOR) ** LOUDNESS_EXPONENT

    def compute_max_loudness(min_offset: int, max_offset: int) -> Array:
        starts = range(_FORWARD_MASKING_BLOCKS + min_offset, _FORWARD_MASKING_BLOCKS + max_offset + 1)
        return reduce(jnp.maximum, (loudness[start : start + len(energy)] for start in starts))

    current, upcoming = compute_max_loudness(0, 0), compute_max_loudness(0, _LOOKAHEAD_BLOCKS)
    masker = compute_max_loudness(-_FORWARD_MASKING_BLOCKS, _BACKWARD_MASKING_BLOCKS)[:, 0]
    attack_size = jnp.maximum(upcoming[:, 0] - _MIN_ATTACK_LOUDNESS_RATIO * masker, 0)
    pre_echo_fraction = jnp.maximum(current[:, 1] / upcoming[:, 1] - masker / upcoming[:, 0], 0)
    block_values = attack_size * pre_echo_fraction, attack_size, current[:, 0]
    return PreEcho(*(x.reshape(-1, HOP_SAMPLES // _BLOCK_SAMPLES, x.shape[-1]).sum(axis=1) for x in block_values))
