"""Detection of scores at the bottom of their scale, where differences between conditions are meaningless."""

from collections.abc import Sequence

import numpy as np

from jaxpeaq.grading.warnings import SATURATION_ODG

# The score under which each scale is saturated. The models that output `mushra` clip it at 0.
SATURATION_THRESHOLDS = {"odg": SATURATION_ODG, "mushra": 1.0}
SATURATION_ADVICE = "Score with a model for large impairments: mushra, attention or two_f, as in --model=mushra."


def is_saturated(item_scores: np.typing.ArrayLike, threshold: float) -> bool:
    """Tests whether a condition is at the bottom of the scale.

    Args:
        item_scores: [items], with NaN for a missing score.
        threshold: from `SATURATION_THRESHOLDS`.

    Returns:
        Whether over half of the scores are under `threshold`. One outlier can raise a mean, so that is not used.
    """
    scores = np.asarray(item_scores, float)
    return bool(np.sum(scores < threshold) > np.isfinite(scores).sum() / 2)


def can_rank(saturation_flags: Sequence[bool]) -> bool:
    """Tests whether a score can rank a set of conditions.

    Args:
        saturation_flags: the result of `is_saturated` for each condition that has scores.

    Returns:
        False if several conditions, and over half of all, are saturated.
    """
    return sum(saturation_flags) <= max(len(saturation_flags) / 2, 1)


def describe_saturation(score_name: str, saturation_flags: Sequence[bool]) -> str:
    """Explains why a score cannot rank.

    Args:
        score_name: the column's name.
        saturation_flags: as in `can_rank`.

    Returns:
        One sentence.
    """
    fraction = "all" if all(saturation_flags) else f"{sum(saturation_flags):,} of"
    return (
        f"{score_name} cannot rank these conditions: {fraction} {len(saturation_flags):,} are saturated, "
        "at the bottom of its scale."
    )
