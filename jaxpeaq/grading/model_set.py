"""One or more models that share an analysis, with every output that is reported for a pair of files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.constants import LEVEL_ERROR_KEY
from jaxpeaq.engine.stepping import StepOutputs
from jaxpeaq.errors import InputError
from jaxpeaq.grading import level, timeline, warnings
from jaxpeaq.grading.model import Model, compute_movs, mask_unmeasurable
from jaxpeaq.grading.registry import ModelLike, load_model

type PrefixedModels = tuple[tuple[str, Model], ...]  # (column prefix, model); a single model's prefix is empty
WORST_FRAME_KEY = "worst_frame"


def parse_model_list(models: ModelLike | Sequence[ModelLike]) -> list[ModelLike]:
    """Returns `models` as a list. It is one model, a sequence of them, or a string of comma-separated names."""
    if isinstance(models, str) and not os.path.isfile(models):  # noqa: PTH113
        return [name.strip() for name in models.split(",") if name.strip()] or [models]
    return [models] if isinstance(models, str | os.PathLike | Model) else list(models)


def load_prefixed_models(models: ModelLike | Sequence[ModelLike]) -> PrefixedModels:
    """Loads the members of a `ModelSet`, or raises an `InputError`.

    Args:
        models: as in `parse_model_list`. Their names must differ, ignoring case.

    Returns:
        Each model with its column prefix.
    """
    sources = parse_model_list(models)
    if len(sources) == 1:
        return (("", load_model(sources[0])),)
    names = [
        f"model{number}" if isinstance(source, Model) else Path(source).stem for number, source in enumerate(sources, 1)
    ]
    if not names or len({name.casefold() for name in names}) < len(names):
        raise InputError(f"expected one or more models with different names, which prefix their columns, got {names}")
    return tuple((f"{name}_", load_model(source)) for name, source in zip(names, sources, strict=True))


@dataclass(frozen=True)
class ModelSet:
    """The `OutputFunction` of the file API."""

    requires_16_bit_samples: ClassVar[bool] = True

    members: PrefixedModels
    with_timeline: bool = False  # whether it also outputs the grades of each window

    @property
    def definition(self) -> str:
        return "".join(prefix + model.definition for prefix, model in self.members)

    @property
    def grade_names(self) -> list[str]:
        return [prefix + name for prefix, model in self.members for name in model.grade_names]

    @property
    def main_grade_names(self) -> list[str]:
        return [prefix + model.grade_names[0] for prefix, model in self.members]

    @property
    def detail_names(self) -> list[str]:
        """The names of the MOVs and the unguarded grades."""
        return [
            prefix + name for prefix, model in self.members for name in (*model.mov_names, *model.unguarded_grade_names)
        ]

    @property
    def output_names(self) -> list[str]:
        """The keys of the totals. A warning's value is 0 or 1."""
        return [*self.grade_names, *self.detail_names, *warnings.ANALYSIS_WARNINGS, WORST_FRAME_KEY, LEVEL_ERROR_KEY]

    @property
    def timeline_names(self) -> list[str]:
        """The keys of the per-window outputs."""
        return self.grade_names if self.with_timeline else []

    def __call__(self, analysis: Analysis) -> StepOutputs:
        # Shared properties are evaluated first, so that their state keys do not get one model's prefix.
        level_difference_db = level.estimate_level_difference(analysis)
        results = warnings.compute_signal_warnings(analysis, level_difference_db)
        results[WORST_FRAME_KEY] = timeline.find_worst_frame(analysis)
        results[LEVEL_ERROR_KEY] = level.compute_level_error(level_difference_db)
        results |= self._compute_results(analysis)
        model_flags = [_compute_model_warnings(prefix, model, results) for prefix, model in self.members]
        results |= {code: reduce(jnp.logical_or, (flags[code] for flags in model_flags)) for code in model_flags[0]}
        totals = mask_unmeasurable(analysis, results)
        windows = timeline.evaluate_windows(analysis, self._compute_grades) if self.with_timeline else {}
        return StepOutputs(totals, windows)

    def _compute_results(self, analysis: Analysis) -> dict[str, Array]:
        movs = compute_movs(analysis, dict.fromkeys(name for _, model in self.members for name in model.mov_names))
        results: dict[str, Array] = {}
        for prefix, model in self.members:
            with analysis.state_store.use_prefix(prefix):
                results |= {prefix + name: value for name, value in model.compute_results(analysis, movs).items()}
        return results

    def _compute_grades(self, analysis: Analysis) -> dict[str, Array]:
        results = self._compute_results(analysis)
        return mask_unmeasurable(analysis, {name: results[name] for name in self.grade_names})


def _compute_model_warnings(prefix: str, model: Model, results: dict[str, Array]) -> dict[str, Array]:
    clamped_odg = model.mapping(jnp.stack([results[prefix + name] for name in model.mov_names]))["odg"]
    odg, unguarded_odg = results[f"{prefix}odg"], results[f"{prefix}unguarded_odg"]
    return warnings.compute_grade_warnings(odg, clamped_odg, unguarded_odg, can_saturate=model.is_itu)
