"""The damage guard: a correction of a trained network's scores on out-of-distribution clips.

On such clips a network's scores are arbitrary. They are limited to about the range that they had on the study, and
the penalty for detected damage exceeds that range. The guard is the identity on the study's clips and on clips with
similar cues and damage. That depends on the clips alone, and never on how well the network has learned the answers.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpeaq.ops.numerics import compute_safe_sqrt, make_constant
from jaxpref.model.damage import compute_raw_damage, load_detector_layers

type Guard = dict[str, Any]
# The margin by which the penalty for severe damage exceeds the score range. A score can pass each end by 1.
_PENALTY_MARGIN_LOG_ODDS = 4
# Each array has a column for each of `damage.DAMAGE_KINDS`.
_DAMAGE_THRESHOLDS = make_constant([[2, 0.5, 3]])  # Damage below these is left to the network.
# The additional damage that is tolerated in audio similar to the study's, whose cymbals can be detected as noise.
_MIN_SIMILAR_TOLERANCES = make_constant([[0, 1.7, 0]])
# RMS differences between two clips' cues, in tens of dB, over which their similarity falls linearly from 1 to 0. Those
# for noise are smaller because noise masks the differences between recordings.
_SIMILAR_DISTANCE, _DISSIMILAR_DISTANCE = make_constant([[0.8, 0.5, 0.8]]), make_constant([[1.2, 1, 1.2]])
_MAX_DAMAGE_MARGIN = 1  # The same device measures differently on another recording, so a tolerance has a margin.


class GuardedScores(NamedTuple):
    scores: Array  # [clips], in log-odds
    excess_damage: Array  # [clips, kinds]: above the tolerance, or 0


@jax.jit
def apply_guard(guard: Guard, scores: Array, baseline_logits: Array, cues: Array) -> GuardedScores:
    """Corrects the scores of clips that are unlike the study's.

    Args:
        guard: from `build_guard`. The `tolerated` key of run format 2 is ignored.
        scores: [clips], the network's, in log-odds.
        baseline_logits: [clips], the part of each score that comes from a reference. It is not limited to the range.
        cues: [clips, cues], from `compute_damage_cues`.

    Returns:
        The corrected scores, and the damage that was penalised.
    """
    study_cues, thresholds = guard["heard"], guard["slight"]
    study_damage = jax.nn.relu(compute_raw_damage(guard["layers"], study_cues))
    study_tolerance = jnp.maximum(study_damage + jnp.minimum(study_damage, _MAX_DAMAGE_MARGIN), _MIN_SIMILAR_TOLERANCES)

    def compare_with_study(clip_cues: Array) -> tuple[Array, Array]:
        distance = compute_safe_sqrt(jnp.mean((study_cues - clip_cues[None]) ** 2, axis=1, keepdims=True))
        similarity = jnp.clip((_DISSIMILAR_DISTANCE - distance) / (_DISSIMILAR_DISTANCE - _SIMILAR_DISTANCE), 0, 1)
        return similarity.max(), jnp.max(similarity * study_tolerance, axis=0)

    similarity, tolerance = jax.lax.map(compare_with_study, cues)
    excess_damage = jax.nn.relu(compute_raw_damage(guard["layers"], cues) - thresholds - tolerance)
    low, high = guard["range"]
    overshoot = scores - baseline_logits - jnp.clip(scores - baseline_logits, low, high)
    limit_weight = 1 - similarity * jax.nn.relu(1 - excess_damage.sum(axis=1))
    penalty = (high - low + _PENALTY_MARGIN_LOG_ODDS) * jnp.log1p(excess_damage).sum(axis=1)
    return GuardedScores(scores - limit_weight * (overshoot - jax.nn.soft_sign(overshoot)) - penalty, excess_damage)


def build_guard(learned_scores: np.ndarray, study_cues: np.ndarray) -> Guard:
    """Collects the variables of `apply_guard`.

    Args:
        learned_scores: any shape; the network's scores on the study, in log-odds, minus the baseline logits.
        study_cues: [clips, cues], of every clip of the study.

    Returns:
        The `guard` entry of a model's variables. Its keys are part of the checkpoint format.
    """
    score_range = np.array([learned_scores.min(), learned_scores.max()], np.float32)
    return {"layers": load_detector_layers(), "slight": _DAMAGE_THRESHOLDS, "range": score_range, "heard": study_cues}
