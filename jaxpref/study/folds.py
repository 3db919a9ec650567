"""Cross-validation splits of a study's answers, and two baselines that use no audio."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxpeaq import InputError
from jaxpref.study.study import Study

FOLD_COUNT = 7


class Split(NamedTuple):
    """Indices into a study's answers."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def split_answers(study: Study, fold: int, folds_by: str = "listener") -> Split:
    """Splits a study's answers for one fold.

    Args:
        study: the answers.
        fold: the test fold, from 1 to `FOLD_COUNT`. The next fold, cyclically, is the validation fold.
        folds_by: "listener" or "item". Listeners are sorted by age and assigned to the folds round-robin.

    Returns:
        Three disjoint sets of answer indices.
    """
    if folds_by == "listener":
        unit_ids = np.argsort(np.argsort(study.listeners[:, 0], kind="stable"))[study.listener_indices]
    else:
        unit_ids = study.answer_items
    if (unit_count := len(np.unique(unit_ids))) < FOLD_COUNT:
        raise InputError(
            f"{FOLD_COUNT} folds by {folds_by} need at least {FOLD_COUNT} {folds_by}s with answers, "
            f"but there are {unit_count}"
        )
    fold_offset = (unit_ids - (fold - 1)) % FOLD_COUNT
    return Split(np.flatnonzero(fold_offset > 1), np.flatnonzero(fold_offset == 1), np.flatnonzero(fold_offset == 0))


def compute_correctness(margins: np.ndarray) -> np.ndarray:
    """Scores predictions, so that the mean is the accuracy.

    Args:
        margins: any shape; the predicted score of the preferred clip minus that of the other clip.

    Returns:
        1 for a positive margin, 0 for a negative one, and 0.5 for a tie.
    """
    return (np.sign(margins) + 1) / 2


def evaluate_condition_means(study: Study, split: Split) -> np.ndarray:
    """Evaluates the baseline that prefers the condition with the higher win rate on the training answers.

    Args:
        study: the answers and the clips' conditions.
        split: from `split_answers`.

    Returns:
        [test answers], as from `compute_correctness`.
    """
    names, condition_ids = np.unique(study.conditions, return_inverse=True)
    wins, losses = (np.bincount(ids, minlength=len(names)) for ids in condition_ids[study.pairs[split.train]].T)
    win_rates = np.where(wins + losses > 0, wins / np.maximum(wins + losses, 1), 0.5)
    return compute_correctness(np.subtract(*win_rates[condition_ids[study.pairs[split.test]].T]))


def evaluate_majority_vote(study: Study, split: Split) -> np.ndarray:
    """Evaluates the baseline that predicts the majority of the training answers for the same pair.

    Args:
        study: the answers.
        split: from `split_answers`.

    Returns:
        [test answers], as from `compute_correctness`.
    """
    votes = Counter(map(tuple, study.pairs[split.train].tolist()))
    return compute_correctness(np.array([votes[a, b] - votes[b, a] for a, b in study.pairs[split.test].tolist()]))
