"""The files that listeners save from a questionnaire, converted with its key to the rows of an answers table."""

import json
import os
import re
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jaxpeaq import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.tables.table import Row, Table
from jaxpeaq.io.tables.text import normalize_name, replace_unprintable
from jaxpref.listeners import describe, describe_row, find_field_columns
from jaxpref.model.listener_features import FIELDS, HEADPHONE_FIELDS
from jaxpref.study.key import KEY_FILE_NAME, StudyKey, read_key

RESPONSE_FORMAT, RESPONSE_VERSION = "jax-audio-quality answers", 1
_MAX_RESPONSE_BYTES = 1 << 20
_HEADPHONE_TABLE_NAMES = ("headphones.csv", "headphones.xlsx", "headphones.tsv")


class ListenerResponse(NamedTuple):
    """One saved file."""

    saved: float  # the POSIX time on the listener's clock
    path: Path
    listener: str
    description: dict[str, str]  # `age`, `gender` and `headphones`, each possibly empty
    scores: dict[int, list[int]]  # by questionnaire index: for each question, from 1 (A) to 5 (B)


def _parse_response(path: Path, record: dict[str, Any], key: StudyKey) -> ListenerResponse:
    """Raises an `InputError` for an intact file that does not belong to `key`, and other errors for a damaged one."""
    if record.get("format") != RESPONSE_FORMAT:
        raise InputError("it is not a listener's answers")
    if record["version"] != RESPONSE_VERSION:
        raise InputError(f"it has format version {record['version']!r}, but {RESPONSE_VERSION} was expected")
    if record["study"] != key.study:
        raise InputError("it is from another study")
    if not re.fullmatch(r"[\w-]+", record["listener"]):
        raise ValueError("`listener` is not an ID")
    description = {field: str(record.get(field) or "") for field in ("age", "gender", "headphones")}
    try:
        describe(age=description["age"], gender=description["gender"])
    except InputError as error:
        raise ValueError(str(error)) from None
    scores_by_index = {int(number) - 1: scores for number, scores in record["answers"].items()}
    if not scores_by_index:
        raise ValueError("it has no answers")
    for index, scores in scores_by_index.items():
        if not 0 <= index < len(key.questionnaires):
            raise ValueError(f"there is no questionnaire {index + 1}")
        question_count = len(key.questionnaires[index])
        if len(scores) != question_count or not all(type(score) is int and 1 <= score <= 5 for score in scores):
            raise ValueError(f"questionnaire {index + 1} needs {question_count} scores from 1 to 5")
    saved = datetime.fromisoformat(record["saved"]).timestamp()
    return ListenerResponse(saved, path, record["listener"].casefold(), description, scores_by_index)


def _list_response_files(directory: Path) -> list[Path]:
    """Lists the JSON and text files in `directory`, and the files named `answers*` at any depth."""
    paths = {*directory.rglob("answers*"), *(p for p in directory.iterdir() if p.suffix.lower() in (".json", ".txt"))}
    return sorted(path for path in paths if path.is_file() and path.name != KEY_FILE_NAME and path.name[0] != ".")


def _read_responses(directory: Path, key: StudyKey) -> list[ListenerResponse]:
    """Returns the valid responses, oldest first, and names every other file on standard error."""
    responses = []
    for path in _list_response_files(directory):
        try:
            if path.stat().st_size > _MAX_RESPONSE_BYTES:
                raise InputError(f"it is larger than the limit of {_MAX_RESPONSE_BYTES:,} bytes")
            responses.append(_parse_response(path, json.loads(path.read_bytes()), key))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            detail = f"it lacks {error}" if isinstance(error, KeyError) else error
            cause = error if isinstance(error, InputError) else f"it is damaged ({detail})"
            print_note(replace_unprintable(f"{path}: skipped, since {cause}"))
    return sorted(responses, key=lambda response: (response.saved, len(response.path.name), response.path))


def _merge_responses(responses: list[ListenerResponse]) -> list[ListenerResponse]:
    """Returns one response for each listener. Of two answers to a questionnaire, the later one is used."""
    merged: dict[str, ListenerResponse] = {}
    for response in responses:
        if previous := merged.get(response.listener):
            has_changes = any(response.scores.get(index, old) != old for index, old in previous.scores.items())
            action = "its later answers replace those" if has_changes else "repeated answers count once"
            print_note(replace_unprintable(f"{response.path}: the same listener as {previous.path.name}; {action}"))
            response = response._replace(scores=previous.scores | response.scores)
        merged[response.listener] = response
    return list(merged.values())


def _read_headphones(directory: Path, models: set[str]) -> dict[str, dict[str, str]]:
    """Returns the specifications, as cells, by normalised model name. It is empty without a headphones table."""
    path = next((path for path in sorted(directory.iterdir()) if path.name.lower() in _HEADPHONE_TABLE_NAMES), None)
    if not path:
        return {}
    table = Table(path, ("headphones",))
    if find_field_columns(table.names).keys().isdisjoint(HEADPHONE_FIELDS):
        raise InputError(f"{path}: the line that names `headphones` names none of {', '.join(HEADPHONE_FIELDS)}")
    specifications: dict[str, dict[str, str]] = {}
    for row in table:
        values = dict(zip(FIELDS, describe_row(row), strict=True))
        cells = {field: f"{values[field]:.4f}" for field in HEADPHONE_FIELDS}
        if specifications.setdefault(normalize_name(row.get_text("headphones")), cells) != cells:
            raise row.make_error(f"{row.get_text('headphones')!r} is described twice, differently")
    if missing_models := [model for model in models if model and normalize_name(model) not in specifications]:
        print_note(f"{path}: it has no row for {format_names(map(repr, missing_models), 50)}")
    return specifications


def read_response_rows(key_path: Path) -> list[Row]:
    """Reads a questionnaire study. Files that are repeated, damaged or from another study are named on standard error.

    Args:
        key_path: the key, in the directory that holds the listeners' files.

    Returns:
        One row for each answer, with the columns of an answers table, a score from 1 to 5 and absolute paths. The
        columns `recording_a` and `recording_b` are the files that the clips were cut from.
    """
    key, directory = read_key(key_path), key_path.parent
    if not (responses := _merge_responses(_read_responses(directory, key))):
        raise InputError(f"{directory}: it has no answers to this questionnaire; copy the listeners' files into it")
    specifications = _read_headphones(directory, {response.description["headphones"] for response in responses})

    @cache
    def resolve_path(relative_path: str) -> str:
        """A key may have been moved with the audio, or copied without it."""
        path, original_path = (os.path.normpath(base / relative_path) for base in (directory.resolve(), key_directory))
        return original_path if not Path(path).exists() and Path(original_path).exists() else path

    key_directory, rows = Path(key.directory), list[Row]()
    for response in responses:
        listener_cells = {"listener": response.listener} | response.description
        listener_cells |= specifications.get(normalize_name(response.description["headphones"]), {})
        for index, scores in sorted(response.scores.items()):
            for clip_ids, score in zip(key.questionnaires[index], scores, strict=True):
                cells = listener_cells | {"score": str(score)}
                for side, clip in zip("ab", map(key.clips.__getitem__, clip_ids), strict=True):
                    cells |= {
                        f"audio_{side}": resolve_path(clip.audio),
                        f"recording_{side}": resolve_path(clip.recording),
                        f"condition_{side}": clip.device,
                        "item": clip.song,
                        "volume": clip.volume,
                        "reference": resolve_path(clip.reference) if clip.reference else "",
                    }
                rows.append(Row(key_path, len(rows) + 1, cells))
    return rows
