"""Rated stimuli: their mean ratings and their MOVs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax import Array
from tqdm import tqdm

from jaxpeaq.grading import networks
from jaxpeaq.grading.model import Model
from jaxpeaq.grading.registry import load_model
from jaxpeaq.io.ratings.reading import Rating
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.records import Options, expect_scored


class Stimulus(NamedTuple):
    test_name: str  # of the listening test
    item: str
    condition: str
    files: tuple[Path, Path]  # reference, test
    rating: float  # the mean over listeners


def collect_rated_stimuli(test_name: str, ratings: list[Rating]) -> list[Stimulus]:
    """Averages ratings by stimulus. The hidden reference and anchors are excluded: they inflate correlations.

    Args:
        test_name: the listening test's name.
        ratings: its individual ratings.

    Returns:
        The stimuli, sorted by item and condition.
    """
    scores_by_key = defaultdict(list)
    for rating in ratings:
        if rating.test and not (rating.is_reference or rating.is_anchor):
            scores_by_key[rating.item, rating.condition, (rating.reference, rating.test)].append(rating.score)
    return [Stimulus(test_name, *key, float(np.mean(scores))) for key, scores in sorted(scores_by_key.items())]


def _apply_two_f_to_leading_movs(movs: Array) -> dict[str, Array]:
    return networks.two_f(movs[:2])


def build_measurement_model(mov_names: Sequence[str]) -> Model:
    """Builds a model for measuring MOVs before any mapping is fitted.

    Args:
        mov_names: the MOVs to compute.

    Returns:
        A model with those MOVs, graded by the 2f-model, whose grade selects among ambiguous delays.
    """
    two_f = load_model("two_f")
    return Model(tuple(dict.fromkeys((*two_f.mov_names, *mov_names))), two_f.grade_names, _apply_two_f_to_leading_movs)


def measure_stimuli(stimuli: Sequence[Stimulus], mov_names: Sequence[str]) -> np.ndarray:
    """Decodes, aligns and measures each stimulus.

    Args:
        stimuli: the pairs of files.
        mov_names: the MOVs to compute.

    Returns:
        float32 [stimuli, MOVs].
    """
    results = score_pairs([stimulus.files for stimulus in stimuli], Options(build_measurement_model(mov_names)))
    scored_pairs = map(expect_scored, tqdm(results, "rated stimuli", len(stimuli), unit="pair"))
    return np.array([[pair.scores[name] for name in mov_names] for pair in scored_pairs], np.float32)
