"""The accuracy with which objective scores predict listeners' pairwise choices."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.tables.text import normalize_name, replace_unprintable
from jaxpref.ranking.intervals import CrossedDesign
from jaxpref.study.answers import Answer
from jaxpref.study.folds import compute_correctness


class ClipIdentity(NamedTuple):
    """The names by which a clip in the answers is matched with a row of a score table."""

    path: Path
    recording: Path  # the file that the clip was cut from, or else `path`
    item: str
    condition: str


class ChoiceAccuracy(NamedTuple):
    """The fraction of answers in which a score prefers the same clip as the listener, and its 95% interval."""

    column: str
    accuracy: float
    low: float
    high: float
    answer_count: int  # other than ties, with a score for both clips
    unmatched_count: int  # of answers without a score for both clips


def _get_path_tail(path: Path, part_count: int) -> tuple[str, ...]:
    return path.with_suffix("").parts[-part_count:] if path.name else ()


# By priority. A score table copies the paths of its pairs table, but may be in another directory.
_JOIN_KEYS: tuple[Callable[[ClipIdentity], Hashable], ...] = (
    lambda clip: os.path.realpath(clip.path),
    lambda clip: os.path.realpath(clip.recording),
    lambda clip: _get_path_tail(clip.recording, 3),
    lambda clip: (normalize_name(clip.item), normalize_name(clip.condition)),
    lambda clip: _get_path_tail(clip.recording, 2),
)


def _match_clips(clips: Sequence[ClipIdentity], rows: Sequence[ClipIdentity]) -> dict[ClipIdentity, list[int]]:
    """Returns each clip's row indices, by the earliest join key with the most matches. An ambiguous key has none."""
    best_matches: dict[ClipIdentity, list[int]] = {}
    for get_key in _JOIN_KEYS:
        row_indices, clips_by_key = defaultdict(list), defaultdict(list)
        for index, row in enumerate(rows):
            row_indices[get_key(row)].append(index)
        for clip in clips:
            clips_by_key[get_key(clip)].append(clip)
        matches = {
            clip: row_indices[key]
            for key, members in clips_by_key.items()
            if len({member.path for member in members}) == len({rows[i].path for i in row_indices[key]}) == 1
            for clip in members
        }
        best_matches = max(best_matches, matches, key=len)
        if len(best_matches) == len(clips):
            break
    return best_matches


def evaluate_choices(
    answers: Sequence[Answer], rows: Sequence[ClipIdentity], columns: Mapping[str, np.ndarray]
) -> list[ChoiceAccuracy]:
    """Tests score columns against pairwise answers. Equal scores count as one half.

    Args:
        answers: at least one. Ties are excluded.
        rows: the scored clips.
        columns: [rows] by name, where higher is better and NaN is missing.

    Returns:
        The accuracy of each column. Its interval treats listeners and items as crossed random samples.
    """
    source, choices = answers[0].row.source, [answer for answer in answers if not answer.is_tie]
    if not choices:
        raise InputError(f"{source}: there are no answers other than ties")
    pairs = [
        [ClipIdentity(path, a.recordings[i], a.item, a.conditions[i]) for i, path in enumerate((a.preferred, a.other))]
        for a in choices
    ]
    matches = _match_clips(list({clip: None for pair in pairs for clip in pair}), rows)
    if not any(a in matches and b in matches for a, b in pairs):
        raise InputError(
            f"{source}: none of its pairs has both clips in the score table: they are matched by `test`, "
            "or by `item` and `condition`"
        )
    listeners, items = np.array([(answer.listener, answer.item) for answer in choices]).T
    results = []
    for name, values in columns.items():
        finite_values = {clip: values[indices][np.isfinite(values[indices])] for clip, indices in matches.items()}
        scores = {clip: repeats.mean() for clip, repeats in finite_values.items() if len(repeats)}
        correctness = compute_correctness(np.array([scores.get(a, np.nan) - scores.get(b, np.nan) for a, b in pairs]))
        accuracy, half_width, mask = np.nan, np.nan, np.isfinite(correctness)
        if mask.any():
            accuracy = float(correctness[mask].mean())
            error_terms = (correctness[mask] - accuracy) / mask.sum()
            half_width = CrossedDesign(listeners[mask], items[mask]).compute_half_width(error_terms)
        low, high = np.clip([accuracy - half_width, accuracy + half_width], 0, 1).tolist()
        results.append(ChoiceAccuracy(replace_unprintable(name), accuracy, low, high, int(mask.sum()), int(sum(~mask))))
    return results


def format_choice_accuracy(result: ChoiceAccuracy) -> str:
    """Returns one sentence that states `result`."""
    if not result.answer_count:
        return f"`{result.column}` has no scores for the pairs that the listeners compared."
    interval = f" (95% interval {result.low:.1%} to {result.high:.1%})" * bool(np.isfinite(result.low))
    return (
        f"`{result.column}` prefers the same clip as the listener in {result.accuracy:.1%} of {result.answer_count:,} "
        f"answers{interval}{f'; {result.unmatched_count:,} more lack a score' * bool(result.unmatched_count)}."
    )
