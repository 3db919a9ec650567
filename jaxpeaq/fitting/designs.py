"""What a fit can produce: one network on a set of MOVs, or the ensemble that is shipped as `mushra`."""

from typing import NamedTuple

from jaxpeaq.grading.ensemble import LIMITED_TWO_F_MOV_NAMES
from jaxpeaq.output_variables import MOV_SETS

ALL_SHRINKAGES, _STRONGEST_SHRINKAGE = (1.0, 0.1, 0.01), (1.0,)
# Every network of the ensemble has these. If only one had, the mean would dilute the faults that they detect.
_RARE_FAULT_MOVS = ("BriefDamage", "PreEcho", "TimeWarps", "ImageChange")
_NOISE_TO_MASK_MOVS = ("TotalNMRB", "RelDistFramesB", "UnmaskedNoise")


class MemberDesign(NamedTuple):
    weight: float
    mov_names: tuple[str, ...]
    shrinkages: tuple[float, ...]  # the candidates for inner cross-validation; empty for the 2f-model


class Design(NamedTuple):
    mov_names: tuple[str, ...]
    members: tuple[MemberDesign, ...] = ()  # empty for a single network


def _build_ensemble_design(*members: MemberDesign) -> Design:
    return Design(tuple(dict.fromkeys(name for member in members for name in member.mov_names)), members)


# docs/models.md has the ensemble's alternatives, and the rule that selected it.
DESIGNS = {name: Design(mov_names) for name, mov_names in MOV_SETS.items()} | {
    "ensemble": _build_ensemble_design(
        MemberDesign(0.45, MOV_SETS["mushra"], _STRONGEST_SHRINKAGE),
        MemberDesign(0.25, LIMITED_TWO_F_MOV_NAMES, ()),
        MemberDesign(0.15, (*MOV_SETS["basic"], *_RARE_FAULT_MOVS), _STRONGEST_SHRINKAGE),
        MemberDesign(0.15, (*_NOISE_TO_MASK_MOVS, *_RARE_FAULT_MOVS), _STRONGEST_SHRINKAGE),
    )
}
