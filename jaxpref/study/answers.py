"""Pairwise preferences, read from a questionnaire study or a table of answers, or derived from a table of ratings."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.ratings import reading, webmushra
from jaxpeaq.io.ratings.rating_options import DEFAULT_RATING_OPTIONS, RatingOptions
from jaxpeaq.io.ratings.reading import Rating
from jaxpeaq.io.tables.table import Row, Table, is_blank
from jaxpref.clips import get_reference_path
from jaxpref.study.key import find_key
from jaxpref.study.labels import label_conditions, label_items, label_volumes
from jaxpref.study.responses import read_response_rows

_ANSWER_COLUMNS = ("listener", "audio_a", "audio_b", "score")


class Answer(NamedTuple):
    """One listener's preference between two clips."""

    listener: str
    preferred: Path
    other: Path
    row: Row
    reference: Path | None  # the original from which both clips were made
    conditions: tuple[str, str]  # of `preferred` and `other`
    item: str  # a normalised key of the source material
    volume: str  # empty if it is unknown
    is_tie: bool  # If True, the order of `preferred` and `other` is arbitrary.
    recordings: tuple[Path, Path]  # the files that `preferred` and `other` were cut from, or else those two


def has_pairwise_answers(path: Path) -> bool:
    """Returns whether `path` is a questionnaire's key, an answers table or webMUSHRA's paired comparison."""
    if find_key(path):
        return True
    try:
        Table(path, _ANSWER_COLUMNS, webmushra.PAIRED_COLUMNS)
    except InputError:
        return False
    return True


def read_answers(
    path: Path,
    config_path: Path | None = None,
    options: RatingOptions = DEFAULT_RATING_OPTIONS,
    *,
    keep_ties: bool = False,
) -> list[Answer]:
    """Reads a listening test's results as pairwise preferences.

    In an answers table, a score below the scale's midpoint prefers A, and one above it prefers B.

    Args:
        path: a questionnaire's key, a table of answers or of ratings, or a webMUSHRA results file.
        config_path: webMUSHRA's configuration file, if there is one.
        options: the scale and the other options for reading ratings.
        keep_ties: whether to include the answers that prefer neither clip.

    Returns:
        The answers.
    """
    if key_path := find_key(path):
        scored_rows = [(row, float(row.cells["score"])) for row in read_response_rows(key_path)]
        return _convert_rows_to_answers(scored_rows, 3, keep_ties)
    table = Table(path, _ANSWER_COLUMNS, webmushra.PAIRED_COLUMNS, *reading.LAYOUTS)
    if table.layout == _ANSWER_COLUMNS:
        low, high = options.scale or (-3, 5)
        answered_rows = [row for row in table if not is_blank(row.cells["score"])]
        scored_rows = [(row, row.get_number("score", low, high, advice="see --scale")) for row in answered_rows]
        tie_score = (low + high) / 2 if options.scale else _infer_tie_score(path, {score for _, score in scored_rows})
        return _convert_rows_to_answers(scored_rows, tie_score, keep_ties)
    if table.layout == webmushra.PYMUSHRA_COLUMNS:
        page_types = {row.cells["wm_type"].casefold() for row in table}
        is_paired = page_types >= {*webmushra.PAIRED_PAGE_TYPES} and (
            options.paired_as_preference or page_types.isdisjoint(webmushra.RATED_PAGE_TYPES)
        )
    else:
        is_paired = table.layout == webmushra.PAIRED_COLUMNS
    if not is_paired:
        return convert_ratings_to_answers(reading.extract_ratings(table, config_path, options), keep_ties=keep_ties)
    if not options.paired_as_preference:
        raise InputError(
            f'{path}: webMUSHRA\'s paired comparison asks "Which item is the reference?", and a wrong guess is not a '
            "preference. If your page asked which one the listener preferred, pass --paired_as_preference"
        )
    rows = webmushra.convert_results(table, webmushra.PAIRED_PAGE_TYPES, config_path, options)
    return _convert_rows_to_answers([(row, row.get_number("score", -1, 1)) for row in rows], 0, keep_ties)


def _convert_rows_to_answers(scored_rows: list[tuple[Row, float]], tie_score: float, keep_ties: bool) -> list[Answer]:
    rows = [row for row, _ in scored_rows]
    pairs = [(row.get_path("audio_a"), row.get_path("audio_b")) for row in rows]
    labels = label_conditions(rows, pairs), label_items(rows, pairs), label_volumes(rows, pairs)
    answers = []
    for (row, score), paths, conditions, item, volume in zip(scored_rows, pairs, *labels, strict=True):
        if score == tie_score and not keep_ties:
            continue
        has_recordings = row.cells.get("recording_a") and row.cells.get("recording_b")
        recordings = (row.get_path("recording_a"), row.get_path("recording_b")) if has_recordings else paths
        if score > tie_score:
            paths, conditions, recordings = paths[::-1], conditions[::-1], recordings[::-1]
        listener, reference = row.get_text("listener").casefold(), get_reference_path(row)
        answers.append(
            Answer(listener, *paths, row, reference, conditions, item, volume, score == tie_score, recordings)
        )
    return answers


def _infer_tie_score(path: Path, scores: set[float]) -> int:
    low, high = min(scores, default=-2), max(scores, default=2)
    if low < 0 and high <= max(2, -low):
        return 0
    # If no score exceeds 4, the scale may end at 4, where a 3 prefers B. A range of 2 to 4 is symmetric about 3.
    if low >= 1 and high > 3 and (high > 4 or low + high == 6 or not any(2.5 <= score <= 3 for score in scores)):
        return 3
    raise InputError(
        f"{path}: scores from {low:g} to {high:g} do not show which is a tie: give the ends of their scale, "
        "such as --scale=1..3, --scale=1..5 or --scale=-2..2"
    )


def convert_ratings_to_answers(ratings: list[Rating], *, keep_ties: bool = False) -> list[Answer]:
    """Derives pairwise preferences from ratings.

    Args:
        ratings: hidden references and anchors are ignored, and repeated ratings are averaged.
        keep_ties: whether to include the pairs of stimuli with equal ratings.

    Returns:
        One answer for every two stimuli of one item that one listener rated. It has a volume if both have the same.
    """
    trials: dict[tuple[str, str], dict[Path, list[Rating]]] = defaultdict(lambda: defaultdict(list))
    for rating in ratings:
        if rating.test and not (rating.is_reference or rating.is_anchor):
            trials[rating.listener, rating.item][rating.test].append(rating)
    answers = []
    for (listener, item), stimuli in trials.items():
        means = sorted((np.mean([rating.score for rating in repeats]), path) for path, repeats in stimuli.items())
        for (low, other), (high, preferred) in combinations(means, 2):
            if high > low or keep_ties:
                winner, loser = stimuli[preferred][0], stimuli[other][0]
                conditions = winner.row.cells["condition"], loser.row.cells["condition"]
                volumes = {rating.row.cells.get("volume", "") for rating in (winner, loser)}
                volume = volumes.pop() if len(volumes) == 1 else ""
                paths, is_tie = (preferred, other), bool(high == low)
                answers.append(
                    Answer(listener, *paths, winner.row, winner.reference, conditions, item, volume, is_tie, paths)
                )
    return answers
