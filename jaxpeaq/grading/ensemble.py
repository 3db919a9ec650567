"""A mapping from MOVs to grades that is a weighted mean of other mappings' scores."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.grading import networks
from jaxpeaq.output_variables.mushra import DETECTION_KNEE_STEPS

LIMITED_TWO_F_MOV_NAMES = (*networks.TWO_F_MOV_NAMES, "LevelSteps")
_MAX_DISTORTED_TO_MEAN_STEP_RATIO = 2  # The limit acts if under about half of the frames are distorted.


def _apply_limited_two_f(movs: Array) -> dict[str, Array]:
    """Applies the 2f-model to [..., `LIMITED_TWO_F_MOV_NAMES`], with its ADB limited by the mean steps of all frames.

    ADB is a mean over the distorted frames only. Without the limit, adding faint noise to a pair with one severe
    artefact would dilute that mean, and raise the 2f-model's score by up to tens of points.
    """
    mean_step_count = DETECTION_KNEE_STEPS * jnp.expm1(movs[..., 2])
    adb = jnp.minimum(movs[..., 1], jnp.log10(1 + _MAX_DISTORTED_TO_MEAN_STEP_RATIO * mean_step_count))
    return networks.two_f(jnp.stack([movs[..., 0], adb], axis=-1))


@dataclass(frozen=True)
class EnsembleMember:
    weight: float  # The members' weights sum to 1.
    mov_indices: tuple[int, ...]  # of its inputs among the ensemble's MOVs
    network: networks.GradingNetwork | None  # None for the 2f-model with limited ADB

    def compute_score(self, movs: Array) -> Array:
        """Returns [...], the member's score from 0 to 100, for the ensemble's `movs`, [..., MOVs]."""
        return (self.network or _apply_limited_two_f)(movs[..., np.array(self.mov_indices)])["mushra"]


@dataclass(frozen=True)
class Ensemble:
    members: tuple[EnsembleMember, ...]

    def __call__(self, movs: Array) -> dict[str, Array]:
        # Averaging the deficits gives exactly 100 if every member does, whatever the rounding of the weights.
        deficit = sum(member.weight * (100 - member.compute_score(movs)) for member in self.members)
        return networks.make_mushra_grades(100 - deficit)


type FittedMapping = networks.GradingNetwork | Ensemble
