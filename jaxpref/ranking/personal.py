"""A trained model's predicted comparisons of conditions for one listener."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from tqdm import tqdm

from jaxpeaq import InputError
from jaxpeaq.io.messages import print_note
from jaxpref.inference import TrainedModel
from jaxpref.questionnaire.clips import build_clips
from jaxpref.questionnaire.recordings import DeviceRecording, group_recordings
from jaxpref.ranking.estimation import PairOutcome
from jaxpref.study.answers import Answer
from jaxpref.study.loading import collect_references
from jaxpref.study.study import label_components

_MAX_LOG_ODDS = 12  # A probability that rounds to 1 would have no finite score.


class _Version(NamedTuple):
    """One condition's clip of an item."""

    condition: str
    path: Path
    reference: Path | None
    source: Path  # the file to name in messages


def _predict_outcomes(
    models: Sequence[TrainedModel], listener: np.ndarray, versions: Sequence[_Version], item: str, volume: str
) -> list[PairOutcome]:
    """Compares every two of `versions`, by the mean score of `models`."""
    scores, guard_actions = np.zeros(len(versions)), {}
    for model in models:
        requests = [model.build_request(version.path, listener, version.reference) for version in versions]
        for index, (version, result) in enumerate(zip(versions, model.score_requests(requests), strict=True)):
            if isinstance(result, InputError):
                raise InputError(str(result).replace(str(version.path), str(version.source)))
            scores[index] += result.value / len(models)
            if result.guard_action:
                guard_actions[version.source] = result.guard_action
    for source, action in guard_actions.items():
        print_note(f"the damage guard changed the score of {source}: {action}")
    probabilities = expit(np.clip(scores[:, None] - scores, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
    return [
        PairOutcome((a.condition, b.condition), (probabilities[i, j], probabilities[j, i], 0), "", item, volume)
        for (i, a), (j, b) in combinations(enumerate(versions), 2)
    ]


def predict_study(models: Sequence[TrainedModel], listener: np.ndarray, answers: list[Answer]) -> list[PairOutcome]:
    """Predicts a listener's preferences among a study's clips.

    Args:
        models: at least one. Their scores are averaged.
        listener: from `describe`.
        answers: name the clips. Their outcomes are not used.

    Returns:
        The comparison of every two clips that a chain of answers connects.
    """
    references = collect_references(answers) if models[0].needs_reference else {}
    labels = {
        path: (condition, answer.item, answer.volume)
        for answer in answers
        for path, condition in zip((answer.preferred, answer.other), answer.conditions, strict=True)
    }
    indices = {path: index for index, path in enumerate(sorted(labels))}
    edges = np.array([(indices[answer.preferred], indices[answer.other]) for answer in answers])
    groups = defaultdict(list)
    for path, component in zip(indices, label_components(edges, len(indices)), strict=True):
        condition, item, volume = labels[path]
        groups[component, item, volume].append(_Version(condition, path, references.get(path), path))
    return [
        outcome
        for (_, item, volume), versions in _show_progress(groups.items())
        for outcome in _predict_outcomes(models, listener, versions, item, volume)
    ]


def predict_recordings(
    models: Sequence[TrainedModel], listener: np.ndarray, recordings: list[DeviceRecording], *, align: bool
) -> list[PairOutcome]:
    """Predicts a listener's preferences among recordings, which are first cut as for a questionnaire.

    Args:
        models, listener: as for `predict_study`.
        recordings: from `find_recordings`. A device may lack some songs.
        align: as for `build_clips`.

    Returns:
        The comparison of every two devices, for each song and volume.
    """
    outcomes = []
    for group in _show_progress(group_recordings(recordings)):
        contents = build_clips([recording.path for recording in group], align=align)
        with tempfile.TemporaryDirectory() as directory:
            versions = [
                _Version(recording.device, Path(directory, f"{index}.wav"), recording.reference, recording.path)
                for index, recording in enumerate(group)
            ]
            for version, content in zip(versions, contents, strict=True):
                version.path.write_bytes(content)
            outcomes += _predict_outcomes(models, listener, versions, group[0].song, group[0].volume)
    return outcomes


def _show_progress[Group](groups: Iterable[Group]) -> Iterable[Group]:
    return tqdm(groups, unit="item", leave=False)
