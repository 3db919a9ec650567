"""Traceable inference: the score of a clip, or the preference probability of a pair, from a model's variables."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq import InputError
from jaxpeaq.ops.samples import validate_length
from jaxpref.model.cnn6 import MIN_FRAME_COUNT
from jaxpref.model.damage import DAMAGE_KINDS, compute_damage_cues
from jaxpref.model.guard import apply_guard
from jaxpref.model.listener_features import FIELDS, standardise_listeners
from jaxpref.model.preference import EncoderInputs, HeadInputs, PreferenceNetwork
from jaxpref.model.reference_features import compute_baseline_logit, compute_reference_features
from jaxpref.model.spectrogram import log_mel

type Variables = dict[str, Any]


class ScoreDetails(NamedTuple):
    score: Array  # a scalar, in log-odds
    guard_shift: Array  # a scalar: what the damage guard added to the network's score
    excess_damage: Array  # [kinds]: positive for each of `DAMAGE_KINDS` that the guard penalised


@dataclass(frozen=True)
class Predictor:
    """A trained model as a traceable function of its `variables`. It is the `apply` of a `TrainedModel`.

    A listener field that is not among the model's `fields` has no effect here, since traced code cannot raise.
    """

    variant: str
    simulated: bool  # whether it was trained on simulated answers

    def __call__(
        self,
        variables: Variables,
        a: ArrayLike,
        b: ArrayLike,
        listener: ArrayLike | None = None,
        *,
        length_a: ArrayLike | None = None,
        length_b: ArrayLike | None = None,
        measures_a: ArrayLike | None = None,
        measures_b: ArrayLike | None = None,
    ) -> Array:
        """Returns the probability that the listener prefers A to B. Each clip's arguments are as in `score`."""
        score_a = self.score(variables, a, listener, length_a, measures_a)
        return jax.nn.sigmoid(score_a - self.score(variables, b, listener, length_b, measures_b))

    def score(
        self,
        variables: Variables,
        audio: ArrayLike,
        listener: ArrayLike | None = None,
        length: ArrayLike | None = None,
        measures: ArrayLike | None = None,
    ) -> Array:
        """Returns a score, of which the higher is preferred. It is NaN for a clip under 0.15 s.

        - `audio`: float [samples], mono at 32 kHz.
        - `listener`: from `describe`. By default, all fields are unknown.
        - `length`: the valid sample count, if the rest is padding.
        - `measures`: from `TrainedModel.measure`, for a model that was trained with references.

        Raises an `InputError` if such a model gets no `measures`, or another model gets them.
        """
        return compute_score_details(self.variant, variables, audio, listener, length, measures).score


def compute_score_details(
    variant: str,
    variables: Variables,
    audio: ArrayLike,
    listener: ArrayLike | None,
    length: ArrayLike | None,
    measures: ArrayLike | None,
) -> ScoreDetails:
    """Scores one clip, traceably.

    Args:
        variant: a key of `VARIANTS`.
        variables: a trained model's.
        audio: float [samples], mono at 32 kHz.
        listener: [6] from `describe`, or None if all fields are unknown.
        length: the valid sample count, or None if there is no padding.
        measures: [1 + MOVs] for a model that was trained with references, and otherwise None.

    Returns:
        The result of `Predictor.score`, and the damage guard's part in it.
    """
    if (measures is not None) != ("reference" in variables):
        raise InputError("`measures` are needed by a model that was trained with references, and by no other")
    mel, frame_count = log_mel(audio, length)
    listener = np.full(len(FIELDS), np.nan, np.float32) if listener is None else listener
    listener_features = standardise_listeners(jnp.asarray(listener)[None], variables["listeners"])
    padded_mel = jnp.pad(mel, ((0, max(MIN_FRAME_COUNT - len(mel), 0)), (0, 0)))
    inputs = EncoderInputs(padded_mel[None], frame_count[None], listener_features, np.zeros(1, int))
    baseline_logits = jnp.zeros(1, mel.dtype)
    if measures is not None:
        measures = jnp.asarray(measures)[None]
        inputs = inputs._replace(reference_features=compute_reference_features(measures, variables["reference"]))
        baseline_logits = compute_baseline_logit(measures)
    head_inputs = HeadInputs(np.zeros(1, int), listener_features, jnp.ones(1))
    network_variables = {name: variables[name] for name in ("params", "batch_stats")}
    unguarded_scores: Any = PreferenceNetwork(variant).apply(network_variables, inputs, head_inputs)
    scores, excess_damage = unguarded_scores, jnp.zeros((1, len(DAMAGE_KINDS)), mel.dtype)
    if "guard" in variables:
        samples = jnp.asarray(audio, mel.dtype)
        cues = compute_damage_cues(samples, validate_length(length, len(samples)), mel, frame_count)
        scores, excess_damage = apply_guard(variables["guard"], scores, baseline_logits, cues[None])
    score = jnp.where(frame_count >= MIN_FRAME_COUNT, scores[0], jnp.nan)
    return ScoreDetails(score, score - unguarded_scores[0], excess_damage[0])
