"""A model: a set of MOVs, and the mapping from them to grades."""

import json
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import LEVEL_ERROR_KEY
from jaxpeaq.engine.stepping import StepOutputs
from jaxpeaq.grading import guards, level, networks
from jaxpeaq.grading.ensemble import Ensemble
from jaxpeaq.ops.numerics import reduce_short_axis
from jaxpeaq.output_variables import MOV_FUNCTIONS, SPATIAL_MOV_NAMES

_MIN_MEASURED_FRAMES = 4  # after the first 0.5 s: one window of WinModDiff1B


@dataclass(frozen=True)
class Model:
    """The `OutputFunction` of the array API."""

    requires_16_bit_samples: ClassVar[bool] = True

    mov_names: tuple[str, ...]
    grade_names: tuple[str, ...]  # the keys that `mapping` returns; the first is the main grade
    mapping: Callable[[Array], dict[str, Array]]

    @property
    def definition(self) -> str:
        """The MOV names and the weights, as JSON. Stored journals contain its hash, so the text must not change."""
        if isinstance(self.mapping, networks.GradingNetwork | Ensemble):
            return json.dumps([self.mov_names, astuple(self.mapping)])
        return json.dumps([self.mov_names, self.mapping.__name__])

    @property
    def unguarded_grade_names(self) -> tuple[str, ...]:
        return tuple(f"unguarded_{name}" for name in self.grade_names)

    @property
    def is_itu(self) -> bool:
        return isinstance(self.mapping, networks.ItuNetwork)

    def __call__(self, analysis: Analysis) -> StepOutputs:
        """Returns the results of `compute_results`, and the level error, as totals."""
        results = self.compute_results(analysis, compute_movs(analysis, self.mov_names))
        level_error_db = level.compute_level_error(level.estimate_level_difference(analysis))
        return StepOutputs(mask_unmeasurable(analysis, results | {LEVEL_ERROR_KEY: level_error_db}), {})

    def compute_results(self, analysis: Analysis, movs: dict[str, Array]) -> dict[str, Array]:
        """Maps MOVs to grades.

        Args:
            analysis: the chunk's analysis.
            movs: from `compute_movs`, with at least this model's MOVs.

        Returns:
            Scalars for the audio so far: the MOVs averaged over the channels, the grades and the unguarded grades.
        """
        channel_movs = {name: movs[name] for name in self.mov_names}
        results = {
            name: reduce_short_axis(jnp.add, values.ravel(), 0) / values.size for name, values in channel_movs.items()
        }
        mean_movs = jnp.stack(list(results.values()))

        is_spatial = not SPATIAL_MOV_NAMES.isdisjoint(self.mov_names)
        ceiling = guards.SMALL_IMPAIRMENT_CEILING if self.is_itu else guards.INTERMEDIATE_QUALITY_CEILING
        max_odg = ceiling.interpolate_odg(guards.compute_overall_change(analysis, include_inversion=is_spatial))
        results |= networks.apply_ceiling(self.mapping(guards.pool_channels(analysis, channel_movs)), max_odg)
        map_unguarded = self.mapping.apply_unclamped if isinstance(self.mapping, networks.ItuNetwork) else self.mapping
        return results | {f"unguarded_{name}": grade for name, grade in map_unguarded(mean_movs).items()}


def compute_movs(analysis: Analysis, mov_names: Iterable[str]) -> dict[str, Array]:
    """Computes MOVs over all the audio so far.

    Args:
        analysis: the chunk's analysis.
        mov_names: distinct keys of `MOV_FUNCTIONS`.

    Returns:
        Each MOV by name, as [channels] or as a scalar.
    """
    return {name: MOV_FUNCTIONS[name](analysis, name) for name in mov_names}


def mask_unmeasurable(analysis: Analysis, results: dict[str, Array]) -> dict[str, Array]:
    """Replaces results with NaN if the audio so far is too short, silent or out of range.

    Args:
        analysis: the chunk's analysis.
        results: scalars, by name.

    Returns:
        `results` in the dtype of the samples.
    """
    pool = analysis.fft_pool
    (frame_count,) = pool.compute_sums("measured frames", pool.delayed_mask[:, 0].astype(jnp.int32))
    is_reference_valid, is_test_valid = analysis.pair.is_input_valid
    is_measurable = (frame_count >= _MIN_MEASURED_FRAMES) & is_reference_valid & is_test_valid
    return {name: jnp.where(is_measurable, x.astype(analysis.chunk.dtype), jnp.nan) for name, x in results.items()}
