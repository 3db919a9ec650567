"""Mappings from a vector of MOVs to grades (§6). The ITU's networks and fitted ones have the same architecture."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.ops.numerics import make_constant, multiply_matrices

type Vector = tuple[float, ...]
ITU_GRADE_NAMES, MUSHRA_GRADE_NAMES = ("odg", "di"), ("mushra", "odg")
TWO_F_MOV_NAMES = ("AvgModDiff1B", "DistortedADB")
_MIN_ODG, _ODG_RANGE = -3.98, 4.2  # bmin, and bmax - bmin


def compute_distortion_index(scaled_movs: Array, hidden: Array, output: Array) -> Array:
    """Applies a network with one hidden layer of sigmoids (equation 95).

    Args:
        scaled_movs: [..., MOVs], each scaled so that its range is from 0 to 1.
        hidden: [MOVs + 1, nodes]. The last row is the bias.
        output: [nodes + 1]. The last element is the bias.

    Returns:
        [...], the distortion index.
    """
    activations = jax.nn.sigmoid(multiply_matrices(scaled_movs, hidden[:-1]) + hidden[-1])
    return jnp.sum(activations * output[:-1], axis=-1) + output[-1]


def _convert_to_odg(distortion_index: Array) -> Array:
    """Returns the objective difference grade (equation 96)."""
    return _MIN_ODG + _ODG_RANGE * jax.nn.sigmoid(distortion_index)


def convert_to_mushra(distortion_index: Array) -> Array:
    """Returns the unclipped MUSHRA score of `distortion_index`. Like the ODG, it can slightly exceed its scale."""
    return 100 + 25 * _convert_to_odg(distortion_index)


def make_mushra_grades(mushra: ArrayLike) -> dict[str, Array]:
    """Returns the grades `MUSHRA_GRADE_NAMES` of the score `mushra`, which is clipped to the range 0 to 100."""
    mushra = jnp.clip(mushra, 0, 100)
    return {"mushra": mushra, "odg": (mushra - 100) / 25}


def _make_itu_grades(distortion_index: Array) -> dict[str, Array]:
    return {"odg": _convert_to_odg(distortion_index), "di": distortion_index}


def apply_ceiling(grades: dict[str, Array], max_odg: Array) -> dict[str, Array]:
    """Limits a model's grades.

    Args:
        grades: scalars, with the keys `ITU_GRADE_NAMES` or `MUSHRA_GRADE_NAMES`.
        max_odg: the ceiling.

    Returns:
        The same keys, each at most the value that corresponds to `max_odg`.
    """
    if "mushra" in grades:
        return make_mushra_grades(jnp.minimum(grades["mushra"], 100 + 25 * max_odg))
    fraction = (max_odg - _MIN_ODG) / _ODG_RANGE
    max_index = jnp.where(fraction < 1, jnp.log(fraction / jnp.abs(1 - fraction)), jnp.inf)
    return _make_itu_grades(jnp.minimum(grades["di"], max_index))


@dataclass(frozen=True)
class GradingNetwork:
    """A network fitted to ratings from 0 to 100, which maps [MOVs] to grades.

    Its fields are tuples so that jit can hash it, and their names are keys in a model file.
    """

    minimum: Vector  # amin
    maximum: Vector  # amax
    hidden: tuple[Vector, ...]  # wx: [MOVs + 1, nodes]
    output: Vector  # wy: [nodes + 1]

    def compute_index(self, movs: Array, lower_bound: np.typing.ArrayLike, upper_bound: np.typing.ArrayLike) -> Array:
        """Returns the distortion index of [..., MOVs], with each scaled MOV clamped to the bounds.

        Outside its range, a network can grade severe distortion as inaudible.
        """
        scaled = (movs - make_constant(self.minimum)) / make_constant(np.subtract(self.maximum, self.minimum))
        weights = jnp.asarray(make_constant(self.hidden)), jnp.asarray(make_constant(self.output))
        clamped = jnp.clip(scaled, make_constant(lower_bound), make_constant(upper_bound))
        return compute_distortion_index(clamped, *weights)

    def __call__(self, movs: Array) -> dict[str, Array]:
        return make_mushra_grades(convert_to_mushra(self.compute_index(movs, 0, 1)))


@dataclass(frozen=True)
class ItuNetwork(GradingNetwork):
    # Indices of MOVs that are not clamped at one end of their range, since the network stays monotone beyond it.
    unbounded_below_index: int  # the noise-to-mask ratio, so that identical signals reach the top of the scale
    unbounded_above_index: int | None  # linear distortion, the only MOV that detects a strongly attenuated test

    def __call__(self, movs: Array) -> dict[str, Array]:
        indices = np.arange(len(self.minimum))
        lower_bound = np.where(indices == self.unbounded_below_index, -np.inf, 0)
        upper_bound = np.where(indices == self.unbounded_above_index, np.inf, 1)
        return _make_itu_grades(self.compute_index(movs, lower_bound, upper_bound))

    def apply_unclamped(self, movs: Array) -> dict[str, Array]:
        """Returns the grades of [MOVs] exactly as the standard defines them."""
        return _make_itu_grades(self.compute_index(movs, -np.inf, np.inf))


def _build_itu_network(
    rows: list[Vector], bias: Vector, output: Vector, unbounded_above_index: int | None = None
) -> ItuNetwork:
    minimum, maximum = tuple(row[0] for row in rows), tuple(row[1] for row in rows)
    hidden = (*(row[2:] for row in rows), bias)
    return ItuNetwork(
        minimum, maximum, hidden, output, unbounded_below_index=2, unbounded_above_index=unbounded_above_index
    )


# Tables 13 to 15. Each row is amin, amax and the weights of one MOV.
BASIC = _build_itu_network(
    [
        (393.916656, 921, -0.502657, 0.436333, 1.219602),
        (361.965332, 881.131226, 4.307481, 3.246017, 1.123743),
        (-24.045116, 16.212030, 4.984241, -2.211189, -0.192096),
        (1.110661, 107.137772, 0.051056, -1.762424, 4.331315),
        (-0.206623, 2.886017, 2.321580, 1.789971, -0.754560),
        (0.074318, 13.933351, -5.303901, -3.452257, -10.814982),
        (1.113683, 63.257874, 2.730991, -6.111805, 1.519223),
        (0.950345, 1145.018555, 0.624950, -1.331523, -5.955151),
        (0.029985, 14.819740, 3.102889, 0.871260, -5.922878),
        (0.000101, 1, -1.051468, -0.939882, -0.142913),
        (0, 1, -1.804679, -0.503610, -0.620456),
    ],
    bias=(-2.518254, 0.654841, -2.207228),
    output=(-3.817048, 4.107138, 4.629582, -0.307594),
)

# Tables 18 to 20.
ADVANCED = _build_itu_network(
    [
        (13.298751, 2166.5, 21.211773, -39.913052, -1.382553, -14.545348, -0.320899),
        (0.041073, 13.24326, -8.981803, 19.956049, 0.935389, -1.686586, -3.238586),
        (-25.018791, 13.46708, 1.633830, -2.877505, -7.442935, 5.606502, -1.783120),
        (0.061560, 10.226771, 6.103821, 19.587435, -0.240284, 1.088213, -0.511314),
        (0.024523, 14.224874, 11.556344, 3.892028, 9.720441, -3.287205, -11.031250),
    ],
    bias=(1.330890, 2.686103, 2.096598, -1.327851, 3.087055),
    output=(-4.696996, -3.289959, 7.004782, 6.651897, 4.009144, -1.360308),
    unbounded_above_index=4,
)


def two_f(movs: Array) -> dict[str, Array]:
    """The 2f-model (Kastner and Herre, 2019) of AvgModDiff1B and DistortedADB, as fitted for Kabal's MOVs.

    The function's name is part of `Model.definition`, whose hash is stored in journals, so it must not change.

    Args:
        movs: [..., 2], those MOVs in that order.

    Returns:
        Arrays of shape [...], with the keys `MUSHRA_GRADE_NAMES`.
    """
    mushra = 56.1345 / (1 + (-0.0282 * movs[..., 0] - 0.8628) ** 2) - 27.1451 * movs[..., 1] + 86.3515
    return make_mushra_grades(mushra)
