"""The options and the results of scoring a pair of files."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxpeaq.alignment.time_map import TimeMap
from jaxpeaq.errors import FailedResult, InputError
from jaxpeaq.grading.model import Model
from jaxpeaq.grading.model_set import ModelSet, PrefixedModels
from jaxpeaq.io.audio.reading import Track, parse_track
from jaxpeaq.listening import DEFAULT_LISTENING, Listening

MAX_WORKERS = 96
# Journals reuse a score only under the same version. Increment it with any change to decoding, alignment, the ear model
# or the guards that alters a result. tests/snapshots ties it to the stored values.
ARITHMETIC_VERSION = 2


@dataclass(frozen=True)
class Options:
    model: Model | PrefixedModels
    align: bool = True
    match_gain: bool = False
    listening: Listening = DEFAULT_LISTENING
    track: Track = None  # of a file that has several
    match_response: bool = False
    timeline: bool = False
    worker_count: int | None = None  # by default, one for each core

    def __post_init__(self) -> None:
        self.listening.validate_ranges()
        if self.worker_count is not None and not 1 <= self.worker_count <= MAX_WORKERS:
            raise InputError(f"the number of workers must be from 1 to {MAX_WORKERS}, not {self.worker_count}")
        if self.track is not None:
            object.__setattr__(self, "track", parse_track(",".join(map(str, np.ravel(self.track)))))

    @cached_property
    def model_set(self) -> ModelSet:
        return ModelSet((("", self.model),) if isinstance(self.model, Model) else self.model, self.timeline)

    @cached_property
    def settings(self) -> str:
        """A digest of every option that affects a score. Journals store it, so its value must not change."""
        listening = tuple(np.asarray(self.listening, float).tolist())
        values = self.model_set.definition, self.align, self.match_gain, listening, self.track, self.match_response
        return hashlib.sha256(repr(values).encode()).hexdigest()

    @cached_property
    def digest(self) -> str:
        """A digest of everything that a stored result depends on, except the audio files."""
        return hashlib.sha256(f"{ARITHMETIC_VERSION} {self.settings} {self.timeline}".encode()).hexdigest()


@dataclass(slots=True)
class Scored:
    scores: dict[str, float]  # the models' grades and MOVs
    delay: int | None  # of the test's start, in samples at 48 kHz. None if the reference is not in it.
    drift_ppm: float | None = 0.0
    worst_at: float | None = None  # seconds of the reference
    gain_db: float | None = None  # applied to the test, if its level was matched
    warnings: tuple[str, ...] = ()  # keys of `WARNINGS`
    timeline: dict[str, list[float | None]] | None = None  # columns: `start`, `end` and the grades
    time_map: TimeMap | None = field(default=None, compare=False)  # The journal does not store it.

    def to_columns(self) -> dict[str, Any]:
        """Returns the flat representation that `score_files`, the score table and the journal use."""
        timing = {"delay": self.delay, "drift_ppm": self.drift_ppm, "worst_at": self.worst_at}
        optional_columns = {
            name: x for name, x in (("gain_db", self.gain_db), ("timeline", self.timeline)) if x is not None
        }
        return {**self.scores, **timing, **optional_columns, "warnings": " ".join(self.warnings), "error": ""}

    @classmethod
    def from_columns(cls, columns: dict[str, Any]) -> "Scored":
        """The inverse of `to_columns`."""
        scores = {name: value for name, value in columns.items() if name != "error"}
        field_names = ("delay", "drift_ppm", "worst_at", "gain_db", "timeline")
        field_values = {name: scores.pop(name) for name in field_names if name in scores}
        warnings = tuple(scores.pop("warnings", "").split())
        return cls(scores, warnings=warnings, **field_values)


type Result = Scored | FailedResult


def expect_scored(result: Result) -> Scored:
    """Returns `result` if it has scores, and otherwise raises its error as an `InputError`."""
    if isinstance(result, FailedResult):
        raise InputError(result.error)
    return result
