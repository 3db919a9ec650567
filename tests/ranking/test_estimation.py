"""Davidson's model and the intervals of a ranking."""

import numpy as np
import pytest

from benchmarks.ranking_coverage import measure_coverage
from jaxpeaq import InputError
from jaxpref.ranking.davidson import fit_davidson
from jaxpref.ranking.estimation import PairOutcome, rank_by_volume, rank_conditions

WIN, LOSS, TIE = np.eye(3).tolist()


def make_comparisons(names, outcomes, volume=""):
    return [PairOutcome(tuple(names), outcome, f"p{n % 5}", f"i{n % 7}", volume) for n, outcome in enumerate(outcomes)]


def test_fit_agrees_with_plackettluce_on_davidsons_puddings():
    """The counts are example 2 of Davidson (1970). The estimates are in the overview vignette of PlackettLuce 0.4.5.

    That stops after seven iterations, before convergence, which sets the tolerance.
    """
    pairs = np.array([(i, j) for j in range(6) for i in range(j)])
    wins = [19, 16, 19, 18, 23, 19, 13, 16, 16, 17, 18, 22, 13, 14, 11]
    losses = [22, 19, 19, 23, 19, 20, 19, 20, 15, 14, 21, 20, 18, 19, 21]
    ties = [16, 12, 10, 13, 9, 15, 18, 12, 17, 16, 12, 12, 10, 18, 12]
    fit = fit_davidson(pairs, np.c_[wins, losses, ties], 6)
    expected = [0.1388005, 0.1729985, 0.1617420, 0.1653930, 0.1586805, 0.2023855, 0.7468147]
    assert [*np.exp(fit.scores) / np.exp(fit.scores).sum(), fit.tie_weight] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("tie_count", [0, 6])
def test_two_conditions_have_the_analytic_solution(tie_count):
    result = rank_conditions(make_comparisons("ab", [WIN] * 4 + [LOSS] * 16 + [TIE] * tie_count))
    assert result.groups == [["b", "a"]] and result.differences[0].difference == pytest.approx(np.log(16 / 4))
    assert result.tie_weight == pytest.approx(tie_count / np.sqrt(16 * 4))
    assert result.win_rates[0][1] == pytest.approx((16 + tie_count / 2) / (20 + tie_count))


def test_simulated_tests_recover_the_planted_order_with_nominal_coverage():
    coverage, recovered_fraction = measure_coverage(150, 30, 20, 1, 0.4, 0.4)
    assert 0.92 <= coverage <= 0.98 and recovered_fraction > 0.95


@pytest.mark.parametrize("outcomes", [[WIN], [WIN] * 70, [TIE] * 70, [WIN, TIE] * 35], ids=lambda x: str(x[-1:]))
def test_unanimous_answers_give_finite_scores_and_intervals_of_positive_width(outcomes):
    result = rank_conditions(make_comparisons("ab", outcomes))
    assert all(-10 < entry.low < entry.score - 0.1 < entry.high < 10 for entry in result.ranking)
    assert result.ranking[0].condition == "a" and "pseudo-counts" in result.notes[0]


def test_unconnected_conditions_are_reported_overall_and_at_each_volume():
    outcomes = [WIN, WIN, LOSS] * 10
    comparisons = make_comparisons("ab", outcomes, "low") + make_comparisons("cd", outcomes, "low")
    overall, volumes = rank_by_volume(comparisons + make_comparisons("BC", outcomes, "high"))
    assert overall.groups == [list("abcd")] and not overall.notes and volumes["high"].groups == [list("bc")]
    assert volumes["low"].groups == [list("ab"), list("cd")] and "do not connect" in volumes["low"].notes[0]
    assert [entry[:2] for entry in volumes["low"].differences] == [("a", "b"), ("c", "d")]
    assert np.isnan(volumes["low"].win_rates[0][2])


def test_predicted_probabilities_give_the_models_score_differences():
    comparisons = [PairOutcome(("a", "b"), (0.8, 0.2, 0), "", "song", "")]
    (difference,) = rank_conditions(comparisons, is_predicted=True).differences
    assert difference.difference == pytest.approx(np.log(4)) and np.isnan(difference.low)


def test_too_many_or_too_few_conditions_are_rejected():
    with pytest.raises(InputError, match="201 conditions are over the limit"):
        rank_by_volume([PairOutcome(("a", str(n)), WIN, "p", "i", "") for n in range(200)])
    with pytest.raises(InputError, match="no comparisons between two different"):
        rank_by_volume(make_comparisons("aA", [WIN]))
