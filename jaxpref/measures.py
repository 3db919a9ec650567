"""Full-reference measures of clips: a fitted model's score, followed by its MOVs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxpeaq
from jaxpeaq import InputError
from jaxpref.model.spectrogram import SAMPLE_RATE

type ClipPair = tuple[Any, Any]  # a reference and a clip: both paths, or both arrays at 32 kHz


class ClipMeasures(NamedTuple):
    model: dict[str, Any]  # the content of the fitted model's file
    values: np.ndarray  # [clips, 1 + MOVs]


def measure_pairs(
    pairs: Sequence[ClipPair], model: str | Path, movs: Sequence[str] = ()
) -> list[np.ndarray | InputError]:
    """Aligns, resamples and scores pairs, as `launch.score` does.

    Args:
        pairs: either all paths or all arrays.
        model: a model's name, or the path of a fitted model.
        movs: the names of the MOVs to return.

    Returns:
        For each pair, [1 + MOVs] with the score first, or the error that prevented it.
    """
    if pairs and isinstance(pairs[0][0], np.ndarray):
        rows = jaxpeaq.score_arrays(pairs, sample_rate=SAMPLE_RATE, model=[model])
    else:
        rows = jaxpeaq.score_files(pairs, model=[model])
    return [
        _find_error(pair, row) or np.array([row[name] for name in ("mushra", *movs)])
        for pair, row in zip(pairs, rows, strict=True)
    ]


def _find_error(pair: ClipPair, row: dict[str, Any]) -> InputError | None:
    """Treats `no_match` as an error: all such clips get the lowest score, so any two of them would tie."""
    if row["error"]:
        return InputError(row["error"])
    if "no_match" not in row["warnings"].split():
        return None
    reference, clip = ("an array", "a simulated clip") if isinstance(pair[0], np.ndarray) else pair
    return InputError(
        f"{clip} does not match its reference ({reference}): it is unrelated, silent, reordered or at another speed"
    )


def stack_results(results: Sequence[Any]) -> np.ndarray:
    """Stacks the `results` of `measure_pairs` into [pairs, 1 + MOVs], or raises the first `InputError` among them."""
    if error := next((result for result in results if isinstance(result, InputError)), None):
        raise error
    return np.array(results)


def compute_model_scores(pairs: Sequence[ClipPair], model: str | Path) -> np.ndarray:
    """Returns the scores [pairs] of `model`, and raises the first error. The arguments are as in `measure_pairs`."""
    return stack_results(measure_pairs(pairs, model)).ravel()


def compute_clip_measures(pairs: Sequence[ClipPair], model_path: Path) -> ClipMeasures:
    """Computes a fitted model's score and MOVs, and raises an `InputError` if any pair fails.

    Args:
        pairs: either all paths or all arrays.
        model_path: the fitted model's file.

    Returns:
        The file's content, and the float32 measures.
    """
    record = json.loads(model_path.read_bytes())
    return ClipMeasures(record, stack_results(measure_pairs(pairs, model_path, record["movs"])).astype(np.float32))
