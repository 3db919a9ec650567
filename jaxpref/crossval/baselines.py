"""The baselines of a cross-validation, evaluated on the same test answers as the networks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxpeaq import InputError
from jaxpref import measures
from jaxpref.study.folds import (
    FOLD_COUNT,
    compute_correctness,
    evaluate_condition_means,
    evaluate_majority_vote,
    split_answers,
)
from jaxpref.study.study import Study


class Baselines(NamedTuple):
    """The baselines' results. Each array is [answers], with the folds' test answers concatenated in order."""

    folds: np.ndarray  # the test fold, from 1
    unit_name: str  # the held-out unit: "listener" or "item"
    unit_ids: np.ndarray  # each answer's listener or item
    correctness: dict[str, np.ndarray]  # by baseline name, as from `compute_correctness`
    remarks: list[str]


def compute_baselines(study: Study, folds_by: str, mushra_path: Path) -> Baselines:
    """Evaluates the baselines that apply to a kind of split.

    The majority vote is undefined on a held-out item, so folds by item use `mushra`, `two_f` and the condition means.

    Args:
        study: the answers and clips.
        folds_by: "listener" or "item".
        mushra_path: the file of the fitted `mushra` model.

    Returns:
        The correctness of each baseline on each test answer, with remarks for the report.
    """
    splits = [split_answers(study, fold, folds_by) for fold in range(1, FOLD_COUNT + 1)]
    test_indices = np.concatenate([split.test for split in splits])
    folds = np.repeat(np.arange(1, FOLD_COUNT + 1), [len(split.test) for split in splits])
    if folds_by == "listener":
        correctness = {"majority vote": np.concatenate([evaluate_majority_vote(study, split) for split in splits])}
        return Baselines(folds, folds_by, study.listener_indices[test_indices], correctness, [])
    scores, remarks = _compute_objective_scores(study, mushra_path)
    correctness = {
        name: compute_correctness(np.subtract(*values[study.pairs[test_indices].T])) for name, values in scores.items()
    }
    condition_correctness = np.concatenate([evaluate_condition_means(study, split) for split in splits])
    if (condition_correctness != 0.5).any():
        correctness["condition's mean"] = condition_correctness
        remarks.append("A condition's mean is the share of its answers that it won on the training items.")
    else:
        remarks.append("There are no conditions' means: the items share no names of conditions or of files.")
    return Baselines(folds, folds_by, study.answer_items[test_indices], correctness, remarks)


def _compute_objective_scores(study: Study, mushra_path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """Returns the scores [clips] by model name, which are empty if they cannot be computed, and remarks."""
    remark_prefix = "`mushra` and `two_f` are not compared"
    if not study.reference_pairs:
        cause = "its clips are too short" if study.simulated else "not every clip has one `reference`"
        return {}, [f"{remark_prefix}, since {cause}."]
    try:
        clip_measures = study.clip_measures or measures.compute_clip_measures(study.reference_pairs, mushra_path)
        two_f_scores = measures.compute_model_scores(study.reference_pairs, "two_f")
    except InputError as error:
        return {}, [f"{remark_prefix}: {error}"]
    return {"mushra": clip_measures.values[:, 0], "two_f": two_f_scores}, [_describe_leakage(study, clip_measures)]


def _describe_leakage(study: Study, clip_measures: measures.ClipMeasures) -> str:
    """States whether `mushra` was fitted on `study`. A fitted model records only its tests' directory names."""
    if not (tests := clip_measures.model.get("fitted_on")):
        return "This `mushra` does not record the tests that it was fitted on."
    if study.name in tests:
        return (
            f"`mushra` was fitted on this test ({study.name}), which flatters it and any model that starts from it. "
            "Pass one that was fitted without it as `--mushra`."
        )
    return f"`mushra` was not fitted on this test, unless it is one of these under another name: {', '.join(tests)}."
