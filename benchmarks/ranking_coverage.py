"""Coverage of launch.rank's 95% intervals, on simulated answers to the paper's design. Nothing is timed.

python -m benchmarks.ranking_coverage [TRIAL_COUNT]
"""

import sys

import numpy as np
from scipy.special import softmax

from benchmarks.measurement import print_table
from jaxpref.questionnaire.design import design_questionnaires
from jaxpref.ranking.davidson import fit_davidson
from jaxpref.ranking.estimation import PairOutcome, rank_conditions

PLANTED_SCORES = np.array([1.2, 0.6, 0.0, -0.6, -1.2])
_TIE_WEIGHT = 0.5
_POPULATION_SIZE = 200_000  # comparisons, which define the true scores
# The listeners, songs, questionnaires for each listener, and standard deviations of the listener and song effects.
_SCENARIOS = (
    (23, 7, 5, 0.4, 0.4),
    (23, 7, 1, 0.4, 0.4),
    (10, 7, 2, 0.8, 0.2),
    (23, 7, 5, 0.2, 0.8),
    (30, 20, 1, 0.4, 0.4),
    (23, 7, 5, 0.0, 0.0),
)


def _compute_probabilities(differences: np.ndarray) -> np.ndarray:
    return softmax(np.c_[differences / 2, -differences / 2, np.full(len(differences), np.log(_TIE_WEIGHT))], axis=1)


def compute_population_scores(rng: np.random.Generator, effect_deviation: float) -> np.ndarray:
    """Returns the scores [devices] of an unlimited test. Random effects shrink them from `PLANTED_SCORES`."""
    pairs = rng.permuted(np.tile(np.arange(len(PLANTED_SCORES)), (_POPULATION_SIZE, 1)), axis=1)[:, :2]
    utilities = PLANTED_SCORES[pairs] + rng.normal(0, effect_deviation, pairs.shape)
    return fit_davidson(pairs, _compute_probabilities(np.subtract(*utilities.T)), len(PLANTED_SCORES)).scores


def measure_coverage(
    trial_count: int,
    listener_count: int,
    song_count: int,
    questionnaire_count: int,
    listener_deviation: float,
    song_deviation: float,
) -> tuple[float, float]:
    """Simulates tests in which each listener and each song shifts each device's score by a normal effect.

    Args:
        trial_count: the number of tests.
        listener_count, song_count: in each test.
        questionnaire_count: answered by each listener, from 1 to 5.
        listener_deviation, song_deviation: the effects' standard deviations, in log-odds.

    Returns:
        The fraction of intervals that contain the population's score, and of tests that recover the planted order.
    """
    rng, device_count = np.random.default_rng(0), len(PLANTED_SCORES)
    expected_scores = compute_population_scores(rng, np.hypot(listener_deviation, song_deviation))
    covered, recovered = [], []
    for _ in range(trial_count):
        design = design_questionnaires(device_count, song_count, rng)
        indices = (rng.integers(len(design), size=(listener_count, 1)) + np.arange(questionnaire_count)) % len(design)
        songs, a, b = design[indices].reshape(-1, 3).T
        listeners = np.repeat(np.arange(listener_count), len(songs) // listener_count)
        utilities = PLANTED_SCORES + rng.normal(0, listener_deviation, (listener_count, 1, device_count))
        utilities = utilities + rng.normal(0, song_deviation, (song_count, device_count))
        probabilities = _compute_probabilities(utilities[listeners, songs, a] - utilities[listeners, songs, b])
        rows = zip(*(x.tolist() for x in (a, b, rng.multinomial(1, probabilities), listeners, songs)), strict=True)
        comparisons = [PairOutcome((str(a), str(b)), outcome, str(n), str(song), "") for a, b, outcome, n, song in rows]
        ranking = rank_conditions(comparisons).ranking
        covered += [entry.low <= expected_scores[int(entry.condition)] <= entry.high for entry in ranking]
        recovered.append([int(entry.condition) for entry in ranking] == list(range(device_count)))
    return float(np.mean(covered)), float(np.mean(recovered))


def main(trial_count: int = 500) -> None:
    header = ["Listeners", "Songs", "Questionnaires each", "Listener effect", "Song effect", "Coverage", "Exact order"]
    rows = [
        [*map(str, scenario), *(f"{fraction:.1%}" for fraction in measure_coverage(trial_count, *scenario))]
        for scenario in _SCENARIOS
    ]
    print_table(f"Simulated tests of five devices, {trial_count} in each row", header, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
