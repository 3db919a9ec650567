"""A questionnaire's private key, which maps its published clips to devices, songs and volumes."""

import json
from pathlib import Path
from typing import NamedTuple

from jaxpeaq import InputError
from jaxpeaq.io.files import encode_json
from jaxpeaq.io.tables.table import read_table_bytes

KEY_FILE_NAME = "key.json"
_FORMAT, _VERSION = "jax-audio-quality questionnaire key", 1

type Questionnaires = list[list[tuple[str, str]]]  # for each questionnaire, the clip IDs of each question's A and B


class KeyClip(NamedTuple):
    """A published clip. Paths are POSIX paths relative to the key's directory."""

    volume: str  # empty if the study has no volumes
    device: str
    song: str
    audio: str  # the aligned clip that listeners play
    recording: str  # the file that it was cut from
    reference: str | None  # the song's original


class StudyKey(NamedTuple):
    """The content of key.json."""

    study: str  # the ID that every response file repeats
    directory: str  # the absolute directory that the key was written to
    seed: int
    clips: dict[str, KeyClip]  # by clip ID
    questionnaires: Questionnaires

    def encode_record(self) -> bytes:
        """Returns the content of key.json."""
        clips = {clip_id: clip._asdict() for clip_id, clip in self.clips.items()}
        return encode_json({"format": _FORMAT, "version": _VERSION} | self._asdict() | {"clips": clips})


def find_key(data_path: Path) -> Path | None:
    """Returns the key of the questionnaire study at `data_path`, a directory or the key itself, or None."""
    path = data_path / KEY_FILE_NAME if data_path.is_dir() else data_path
    return path if path.name == KEY_FILE_NAME and path.is_file() else None


def read_key(path: Path) -> StudyKey:
    """Reads a key, or raises an `InputError` if it is damaged or of a later version.

    Args:
        path: the file key.json.

    Returns:
        The key. Every clip ID in its questionnaires is among its clips.
    """
    content = read_table_bytes(path)
    try:
        record = json.loads(content)
        if (record["format"], record["version"]) != (_FORMAT, _VERSION):
            raise ValueError(f"expected {_FORMAT!r} version {_VERSION}")
        clips = {clip_id: KeyClip(**fields) for clip_id, fields in record["clips"].items()}
        questionnaires = [[(a, b) for a, b in questions] for questions in record["questionnaires"]]
        if {clip_id for questions in questionnaires for pair in questions for clip_id in pair} != clips.keys():
            raise ValueError("its questions and its clips differ")
        return StudyKey(record["study"], record["directory"], record["seed"], clips, questionnaires)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a valid key from launch.questionnaire ({error})") from None
