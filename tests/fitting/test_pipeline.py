"""Fitting and screening, on simulated ratings."""

from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.fitting import pipeline
from jaxpeaq.fitting.designs import MemberDesign
from jaxpeaq.fitting.simulated import SimulatedStimuli
from jaxpeaq.fitting.validation import FittingProblem, estimate_uncertainty, predict_ratings
from jaxpeaq.grading.ensemble import LIMITED_TWO_F_MOV_NAMES
from jaxpeaq.grading.model_file import Uncertainty
from jaxpeaq.grading.registry import load_uncertainty
from jaxpeaq.io.ratings.rating_options import RatingOptions
from tests.support import add_noise, make_music, run_command, write_audio_file

HEADER = "listener,item,condition,reference,test,score\n"


def test_fit_to_simulated_ratings_predicts_a_new_item(tmp_path):
    lines = []
    for item in range(4):
        write_audio_file(tmp_path / f"{item}.wav", make_music(1.5, item))
        for snr in (25, 35, 45, 55):
            write_audio_file(tmp_path / f"{item}-{snr}.wav", add_noise(make_music(1.5, item), snr))
            lines += [f"{listener},{item},{snr},{item}.wav,{item}-{snr}.wav,{2 * snr - 20}" for listener in ("p", "q")]
        lines += [
            f"{listener},{item},reference,{item}.wav,{item}.wav,{score}" for listener, score in (("p", 100), ("q", 60))
        ]
    (tmp_path / "ratings.csv").write_text(HEADER + "\n".join(lines))
    model = tmp_path / "model.json"
    flags = f"--ratings={tmp_path}/ratings.csv", "--movs=basic", f"--output={model}"
    stdout, _ = run_command("fit", *flags, "--screen")
    assert "rejects q" in stdout and float(stdout.split(f"| {tmp_path.name} | ")[1][:4]) > 0.9
    assert len(list(tmp_path.glob("model-*.png"))) == 3 and "exists" in run_command("fit", *flags, expected_status=1)[1]

    new_item = make_music(1.5, 9)
    predicted = [100 + 25 * jaxpeaq.odg(new_item, add_noise(new_item, snr), model=model) for snr in (30, 50)]
    np.testing.assert_allclose(predicted, [40, 80], atol=15)
    assert str(load_uncertainty(model)) in stdout


def test_fit_is_monotonic_and_independent_of_excluded_items():
    rng, items = np.random.default_rng(0), np.arange(48) // 4
    movs, tests = rng.uniform(size=(48, 2)), items // 3
    ratings = 80 - 60 * movs[:, 0] + 20 * movs[:, 1]  # The second MOV raises these ratings.
    endpoints = SimulatedStimuli(
        np.array([[0, 0], [2, 2.0]]), np.array([[101, 106], [0, 12]]), np.zeros((2, 2)), np.zeros(2, int)
    )
    problem = FittingProblem(("a", "b"), movs, ratings, tests, items, endpoints, np.zeros(2, int))
    network, validation_mask = problem.tune_and_fit(items[tests == 3]), tests == 3
    assert np.corrcoef(predict_ratings(network, movs)[validation_mask], ratings[validation_mask])[0, 1] > 0.85
    assert all(
        (predict_ratings(network, movs + step) <= predict_ratings(network, movs)).all() for step in ([0.1, 0], [0, 0.1])
    )
    perturbed = replace(
        problem, ratings=np.where(validation_mask, 100 - ratings, ratings), movs=movs + 5 * validation_mask[:, None]
    )
    assert perturbed.tune_and_fit(items[validation_mask]) == network


def test_ensemble_fit_reaches_the_maximum_and_is_independent_of_excluded_items():
    """All ratings are low and there are few tests, so the loss alone would leave identical signals far below 100."""
    rng, items = np.random.default_rng(0), np.arange(48) // 4
    movs, tests = rng.uniform(size=(48, 5)), items // 3
    ratings, excluded_mask = 40 - 30 * movs[:, 3], tests > 0
    endpoints = SimulatedStimuli(
        np.outer([0, 2.0], np.ones(5)), np.array([[101, 106], [0, 12]]), np.zeros((2, 2)), np.zeros(2, int)
    )
    members = MemberDesign(0.9, ("a", "b"), (0.01,)), MemberDesign(0.1, LIMITED_TWO_F_MOV_NAMES, ())
    mov_names = (*LIMITED_TWO_F_MOV_NAMES, "a", "b")
    problem = FittingProblem(mov_names, movs, ratings, tests, items, endpoints, np.zeros(2, int), members)
    ensemble = problem.tune_and_fit(items[excluded_mask])
    assert predict_ratings(ensemble, endpoints.movs)[0] == 100
    assert np.corrcoef(predict_ratings(ensemble, movs)[excluded_mask], ratings[excluded_mask])[0, 1] > 0.7
    perturbed = replace(problem, ratings=ratings + 50 * excluded_mask, movs=movs + 5 * excluded_mask[:, None])
    assert perturbed.tune_and_fit(items[excluded_mask]) == ensemble


def test_uncertainty_recovers_the_noise_of_simulated_listeners():
    """Under Gumbel noise the odds of an order are exactly logistic: 9 to 1 at ln(9) times its scale."""
    rng, items = np.random.default_rng(0), np.arange(2000) // 5
    predicted = rng.uniform(20, 80, 2000)
    ratings = predicted + rng.gumbel(-5 * np.euler_gamma, 5, 2000)
    actual = estimate_uncertainty(predicted, ratings, items % 2, items)
    assert actual == pytest.approx((5 * np.pi / 6**0.5, 5 * np.log(9)), abs=1)
    assert estimate_uncertainty(predicted, ratings, items % 2, np.arange(2000)).clear_difference is None


def run_fit(directory, csv_body, *, screen=False):
    (directory / "r.csv").write_text(HEADER + csv_body)
    options = {"figure_directory": directory, "config_path": None, "screen": screen, "overwrite": False}
    return list(pipeline.fit_model({directory / "r.csv": RatingOptions()}, (), directory / "model.json", **options))


def test_screening_that_rejects_every_listener_raises(tmp_path):
    with pytest.raises(jaxpeaq.InputError, match="rejects every listener"):
        run_fit(tmp_path, "p,i,original,r,r,50\np,i,c,r,t,50", screen=True)


@pytest.fixture
def stub_fitting(monkeypatch):
    for name in ("validation", "plot_ratings", "plot_scatter"):
        monkeypatch.setattr(pipeline, name, MagicMock())
    monkeypatch.setattr(pipeline, "make_model_record", lambda *_: {})
    pipeline.validation.estimate_uncertainty.return_value = Uncertainty(1, 1)


def test_model_file_created_during_a_fit_is_not_replaced(tmp_path, monkeypatch, stub_fitting):
    monkeypatch.setattr(pipeline, "plot_importance", lambda *_: (tmp_path / "model.json").write_text("mine"))
    with pytest.raises(FileExistsError):
        run_fit(tmp_path, "p,i,c,r,t,50")
    assert (tmp_path / "model.json").read_text() == "mine"


def test_interrupted_fit_can_be_rerun(tmp_path, monkeypatch, stub_fitting):
    monkeypatch.setattr(pipeline, "plot_importance", MagicMock(side_effect=[KeyboardInterrupt, None]))
    with pytest.raises(KeyboardInterrupt):
        run_fit(tmp_path, "p,i,c,r,t,50")
    assert "Wrote" in run_fit(tmp_path, "p,i,c,r,t,50")[-1] and (tmp_path / "model.json").exists()
