"""Post-screening of listeners (ITU-R BS.1534-3, §4.1.2)."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from jaxpeaq.io.ratings.reading import Rating

# These thresholds are the recommendation's.
_SCORE_THRESHOLD = 90  # The hidden reference should not be rated below it, nor the mid-range anchor above it.
_MAX_MISS_FRACTION = 0.15  # of a listener's items
_MAX_HIGH_ANCHOR_FRACTION = 0.25  # of the listeners who rate an item's anchor
_MID_ANCHOR_PATTERN = re.compile(r"mid|7")


def mark_hidden_reference(rating: Rating) -> Rating:
    """Marks a condition that plays the reference file as the hidden reference, regardless of its name.

    Args:
        rating: one rating.

    Returns:
        The rating, with `is_reference` set if its test and reference are the same file.
    """
    return replace(rating, is_reference=True) if rating.test == rating.reference else rating


def find_unreliable_listeners(ratings: list[Rating]) -> dict[str, list[str]]:
    """Finds listeners who, for over 15% of items, rate the hidden reference below 90 or the 7 kHz anchor above 90.

    An item's anchor is not counted as a miss if over a quarter of all listeners rate it above 90.

    Args:
        ratings: all ratings of one listening test, from 0 to 100.

    Returns:
        The reasons for rejection, by listener.
    """
    anchor_ratings = [rating for rating in ratings if rating.is_anchor and _MID_ANCHOR_PATTERN.search(rating.condition)]
    is_high_by_item = defaultdict(list)
    for rating in anchor_ratings:
        is_high_by_item[rating.item].append(rating.score > _SCORE_THRESHOLD)
    misses: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for rating in anchor_ratings:
        is_valid_item = float(np.mean(is_high_by_item[rating.item])) <= _MAX_HIGH_ANCHOR_FRACTION
        is_miss = is_valid_item and rating.score > _SCORE_THRESHOLD
        misses[rating.listener, f"the 7 kHz anchor above {_SCORE_THRESHOLD}"].append(is_miss)
    for rating in ratings:
        if rating.is_reference:
            is_miss = rating.score < _SCORE_THRESHOLD
            misses[rating.listener, f"the hidden reference below {_SCORE_THRESHOLD}"].append(is_miss)
    reasons = defaultdict(list)
    for (listener, criterion), miss_mask in sorted(misses.items()):
        if np.mean(miss_mask) > _MAX_MISS_FRACTION:
            reasons[listener].append(f"rated {criterion} in {sum(miss_mask)} of {len(miss_mask)} trials")
    return dict(reasons)
