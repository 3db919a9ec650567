"""Inference on audio files, with a trained model or the ready-made one, and `load`, which returns either."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logsumexp

from jaxpeaq import InputError
from jaxpeaq.io.messages import print_note
from jaxpref import measures
from jaxpref.clips import pad_clip, read_clip
from jaxpref.listeners import describe
from jaxpref.model import preference_curve
from jaxpref.model.damage import DAMAGE_KINDS
from jaxpref.model.listener_features import FIELDS
from jaxpref.model.predictor import Predictor, Variables, compute_score_details

score_clip = jax.jit(compute_score_details, static_argnums=0)
_MIN_REPORTED_GUARD_SHIFT = 0.001  # log-odds; a smaller shift changes a probability by under 0.00025
type FilePath = str | Path


class ScoreRequest(NamedTuple):
    """A clip and the other inputs of its score. It is hashable, so it can be a cache key."""

    path: Path
    listener: bytes  # the float32 array from `describe`, as bytes
    reference: Path | None


class ClipScore(NamedTuple):
    value: float
    guard_action: str = ""  # how the damage guard changed `value`, or empty if it did not


class Judge(ABC):
    """The result of `load`: the common interface of `TrainedModel` and `TypicalListener`."""

    @property
    @abstractmethod
    def fields(self) -> tuple[str, ...]:
        """The listener fields that the model can use. Any other is an error."""

    @property
    @abstractmethod
    def needs_reference(self) -> bool:
        """Whether it compares each clip with the original that it was made from. If not, a reference is an error."""

    @property
    @abstractmethod
    def has_damage_guard(self) -> bool:
        """Whether a damage guard corrects its scores. Each correction of a file's score is noted on standard error."""

    @abstractmethod
    def score_requests(self, requests: Sequence[ScoreRequest]) -> list[ClipScore | InputError]:
        """Scores a batch of clips, so that the features of a common reference are computed once.

        Args:
            requests: from `build_request`.

        Returns:
            For each request, its score or the error that prevented it.
        """

    def build_request(self, path: FilePath, listener: np.ndarray | None, reference: FilePath | None) -> ScoreRequest:
        """Validates the arguments of `score_file`, and returns them as a request for `score_requests`."""
        listener_features = np.asarray(describe() if listener is None else listener, np.float32)
        self.check_listener(listener_features)
        self.check_reference(given=reference is not None)
        return ScoreRequest(Path(path), listener_features.tobytes(), None if reference is None else Path(reference))

    def _score_files(
        self, files: Sequence[FilePath], listener: np.ndarray | None, reference: FilePath | None
    ) -> np.ndarray:
        results, values = self.score_requests([self.build_request(file, listener, reference) for file in files]), []
        for file, result in zip(files, results, strict=True):
            if isinstance(result, InputError):
                raise result
            if result.guard_action:
                print_note(f"the damage guard changed the score of {file}: {result.guard_action}")
            values.append(result.value)
        return np.array(values)

    def log_odds(self, score_a: np.typing.ArrayLike, score_b: np.typing.ArrayLike) -> np.ndarray:
        """Returns the log-odds that A is preferred to B, from the results of `score_file`."""
        return np.subtract(score_a, score_b)

    def check_listener(self, listener: np.ndarray) -> None:
        """Raises an `InputError` if the listener has a known field that is not among `fields`."""
        known_fields = [field for field, value in zip(FIELDS, listener, strict=True) if not np.isnan(value)]
        if unsupported_fields := [field for field in known_fields if field not in self.fields]:
            reason = (
                f"it learned only from {', '.join(self.fields)}" if self.fields else "it does not tell listeners apart"
            )
            raise InputError(f"this model cannot use {', '.join(unsupported_fields)}: {reason}")

    def check_reference(self, *, given: bool) -> None:
        """Raises an `InputError` if `given`, whether the caller has a reference, differs from `needs_reference`."""
        if given and not self.needs_reference:
            raise InputError("this model cannot use a reference: leave it out, or train with --with_reference")
        if self.needs_reference and not given:
            raise InputError("this model needs a reference: the original that the clips were made from")

    def score_file(
        self, path: FilePath, listener: np.ndarray | None = None, *, reference: FilePath | None = None
    ) -> float:
        """Returns a score, of which the higher is preferred among versions of one recording.

        - `path`: an audio file, at any sample rate.
        - `listener`: from `describe`. By default, all fields are unknown.
        - `reference`: the original's file, if the model `needs_reference`. The clip is aligned with it.

        Raises an `InputError` if a file cannot be scored or does not match the reference, or if the model cannot use a
        field or the reference.
        """
        return float(self._score_files([path], listener, reference)[0])

    def probability(
        self, a: FilePath, b: FilePath, listener: np.ndarray | None = None, *, reference: FilePath | None = None
    ) -> float:
        """Returns the probability that the listener prefers file A to file B. See `score_file` for the arguments."""
        return float(expit(self.log_odds(*self._score_files([a, b], listener, reference))))

    def rank(
        self, files: Sequence[FilePath], listener: np.ndarray | None = None, *, reference: FilePath | None = None
    ) -> list[tuple[FilePath, float]]:
        """Returns the files, best first, each with the probability that it is the listener's favourite."""
        scores = self._score_files(files, listener, reference)
        weights = np.exp(-logsumexp(self.log_odds(scores[None], scores[:, None]), axis=1))
        return [(files[index], float(weights[index] / weights.sum())) for index in np.argsort(-scores, kind="stable")]


class TypicalListener(Judge):
    """The ready-made model, which `load()` returns. Its scores are `mushra`'s, and it needs a reference."""

    fields, needs_reference, has_damage_guard = (), True, False

    def score_requests(self, requests: Sequence[ScoreRequest]) -> list[ClipScore | InputError]:
        results = measures.measure_pairs([(request.reference, request.path) for request in requests], "mushra")
        return [result if isinstance(result, InputError) else ClipScore(float(result[0])) for result in results]

    def log_odds(self, score_a: np.typing.ArrayLike, score_b: np.typing.ArrayLike) -> np.ndarray:
        """Returns the log-odds that A is preferred to B, from their `mushra` scores."""
        return preference_curve.DEFAULT_CURVE.compute_log_odds(score_a, score_b)


class _ModelTuple(NamedTuple):
    apply: Predictor
    variables: Variables


class TrainedModel(_ModelTuple, Judge):
    """A finished run's model, which `load(workdir)` returns. It unpacks as `apply, variables`, for use under `jit`."""

    fitted_model_path: Path | None = None  # of the fitted model that measures clips against their references

    @property
    def fields(self) -> tuple[str, ...]:
        """The listener fields that varied among the training listeners, and that the variant reads."""
        scales = np.asarray(self.variables["listeners"]["scale"]) * (self.apply.variant != "ao")
        return tuple(field for field, scale in zip(FIELDS, scales, strict=True) if scale)

    @property
    def needs_reference(self) -> bool:
        """Whether it was trained with `--with_reference`."""
        return "reference" in self.variables

    @property
    def has_damage_guard(self) -> bool:
        """Whether it was trained with the damage guard, which is the default."""
        return "guard" in self.variables

    def measure(self, reference: FilePath, path: FilePath) -> np.ndarray:
        """Returns the clip's measures against its reference, which `apply` takes if the model `needs_reference`.

        Raises an `InputError` if the clip cannot be scored or does not match the reference.
        """
        self.check_reference(given=True)
        return measures.stack_results(self._measure_pairs([(reference, path)]))[0].astype(np.float32)

    def _measure_pairs(self, pairs: Sequence[measures.ClipPair]) -> list[np.ndarray | InputError]:
        assert self.fitted_model_path
        return measures.measure_pairs(
            pairs, self.fitted_model_path, json.loads(self.fitted_model_path.read_bytes())["movs"]
        )

    def score_requests(self, requests: Sequence[ScoreRequest]) -> list[ClipScore | InputError]:
        pairs: list[measures.ClipPair] = list(
            {(request.reference, request.path): None for request in requests if request.reference}
        )
        measures_by_pair = dict(zip(pairs, self._measure_pairs(pairs), strict=True)) if pairs else {}
        return [
            self._score_request(request, measures_by_pair.get((request.reference, request.path)))
            for request in requests
        ]

    def _score_request(
        self, request: ScoreRequest, clip_measures: np.ndarray | InputError | None
    ) -> ClipScore | InputError:
        if isinstance(clip_measures, InputError):
            return clip_measures
        try:
            audio = read_clip(request.path)
        except InputError as error:
            return error
        listener, length = np.frombuffer(request.listener, np.float32), np.int32(len(audio))
        clip_measures = None if clip_measures is None else clip_measures.astype(np.float32)
        details = score_clip(self.apply.variant, self.variables, pad_clip(audio), listener, length, clip_measures)
        score, guard_shift, excess_damage = jax.device_get(details)
        if abs(guard_shift) < _MIN_REPORTED_GUARD_SHIFT:
            return ClipScore(float(score))
        cause = " and ".join(compress(DAMAGE_KINDS, excess_damage > 0)) or "outside the study's score range"
        return ClipScore(float(score), f"{cause}, {guard_shift:+.3g} in log-odds")


@overload
def load(workdir: FilePath) -> TrainedModel: ...
@overload
def load(workdir: None = None) -> TypicalListener: ...
def load(workdir: FilePath | None = None) -> Judge:
    """Returns the best epoch of the finished run in `workdir`, or with no `workdir` the ready-made model.

    Raises an `InputError` if `workdir` has no finished run.

    >>> jaxpref.load().needs_reference
    True
    """
    if workdir is None:
        return TypicalListener()
    # Imported here so that `import jaxpref` does not wait for Orbax.
    from jaxpref.runs import checkpoints
    from jaxpref.runs.workdir import FITTED_MODEL_FILE_NAME, read_settings

    run_directory = Path(workdir)
    settings = read_settings(run_directory)
    if not (run_directory / "model").exists():
        raise InputError(f"{run_directory} has no finished model: run the same launch.train command to complete it")
    variables = jax.tree.map(jnp.asarray, checkpoints.load_checkpoint(run_directory / "model"))
    model = TrainedModel(Predictor(settings["variant"], settings["simulated"]), variables)
    model.fitted_model_path = run_directory.resolve() / FITTED_MODEL_FILE_NAME
    return model
