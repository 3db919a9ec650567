"""The pipeline of launch.rank, from a study or a directory of recordings to a `RankingReport`."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.ratings.rating_options import RatingOptions
from jaxpref.inference import load
from jaxpref.model.listener_features import FIELDS
from jaxpref.questionnaire.recordings import DeviceRecording
from jaxpref.ranking.estimation import Ranking, convert_answers, rank_by_volume
from jaxpref.ranking.personal import predict_recordings, predict_study
from jaxpref.study.answers import Answer, read_answers
from jaxpref.study.loading import find_tables

if TYPE_CHECKING:
    from jaxpref.ranking.evidence import DescriptionEffect


class RankingReport(NamedTuple):
    overall: Ranking
    volumes: dict[str, Ranking]
    listener: dict[str, float] | None = None  # the known fields, if the ranking is a model's prediction
    description_effect: "DescriptionEffect | None" = None
    model_notes: tuple[str, ...] = ()


def read_study_answers(data_path: Path, config_path: Path | None, options: RatingOptions) -> list[Answer]:
    """Reads a study's answers without its audio.

    Args:
        data_path, config_path, options: as for `load_study`.

    Returns:
        At least one answer. Ties are included.
    """
    answers_path, _ = find_tables(data_path, options)
    if not (answers := read_answers(answers_path, config_path, options, keep_ties=True)):
        raise InputError(f"{answers_path}: it has no comparisons")
    return answers


def rank_answers(answers: list[Answer]) -> RankingReport:
    """Returns the ranking by the listeners' own `answers`."""
    return RankingReport(*rank_by_volume(convert_answers(answers)))


def rank_for_listener(
    workdir: Path, listener: np.ndarray, answers: list[Answer], recordings: list[DeviceRecording], *, align: bool
) -> RankingReport:
    """Ranks conditions by a trained model's predictions.

    Args:
        workdir: of launch.train or launch.crossval.
        listener: from `describe`.
        answers: name the clips to rank, if there are no `recordings`.
        recordings: from `find_recordings`, or empty.
        align: whether to estimate the delays of `recordings`.

    Returns:
        The rankings, and the evidence on whether listener features help.
    """
    from jaxpref.ranking import evidence  # Deferred: it imports Orbax, which a ranking of answers does not need.

    run_directories = evidence.select_runs(workdir)
    models = [load(directory) for directory in run_directories]
    for model in models:
        model.check_listener(listener)
    if recordings and models[0].needs_reference and not recordings[0].reference:
        raise InputError("this model needs the songs' originals: pass their directory as --references")
    effect = evidence.estimate_description_effect(run_directories[0])
    notes = ["This model was trained on simulated data."] * models[0].apply.simulated
    notes += [f"The scores are the mean of {len(models)} models."] * (len(models) > 1)
    if models[0].fields:
        notes.append(evidence.format_description_effect(effect))
    else:
        notes.append("This model has no listener features, so its ranking is the same for every listener.")
    if recordings:
        outcomes = predict_recordings(models, listener, recordings, align=align)
    else:
        outcomes = predict_study(models, listener, answers)
    known_fields = {field: float(value) for field, value in zip(FIELDS, listener, strict=True) if not np.isnan(value)}
    return RankingReport(*rank_by_volume(outcomes, is_predicted=True), known_fields, effect, tuple(notes))
