"""The manual's walk-through from recordings to a ranking, with Chromium as one of the listeners."""

import json
import shutil

import numpy as np
import pytest
from scipy.special import expit

import jaxpref
from jaxpref.ranking.pipeline import rank_for_listener
from jaxpref.study.answers import read_answers
from jaxpref.study.key import read_key
from tests.manual.pages import PROJECT_ROOT, read_section, run_code_blocks
from tests.questionnaire.support import answer_pairs, get_element, save_response


def test_walk_through_with_a_browser_as_one_listener(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))
    preparation, analysis = read_section("docs/ranking.md", "Walk-through").split("**Rank the devices.**")
    assert run_code_blocks(preparation) == 1

    key = read_key(tmp_path / "site-study/key.json")
    browser.get((tmp_path / "site/index.html").as_uri() + "?questionnaire=2")
    get_element(browser, "age").send_keys("33\n")
    answer_pairs(browser, [2 + 2 * (key.clips[b].device < key.clips[a].device) for a, b in key.questionnaires[1]])
    shutil.move(save_response(browser, tmp_path), "site-study")

    assert run_code_blocks(analysis) == 3
    ranking, personal = (json.loads((tmp_path / name).read_text()) for name in ("ranking.json", "personal.json"))
    for result in (ranking, ranking["volumes"]["max"], ranking["volumes"]["normal"]):
        assert [entry["condition"] for entry in result["ranking"]] == ["alder", "birch", "cedar", "douglas"]
    # The default fold tests on the fifth and twelfth listeners by age, and the fifth is the browser.
    answers = read_answers(tmp_path / "site-study")
    expected_count = sum(answer.row.cells["age"] in ("33", "60") for answer in answers)
    assert json.loads((tmp_path / "run/result.json").read_text())["test_pairs"] == expected_count

    # The study's clips give the same ranking as the recordings, with the model's probabilities as win rates.
    listener, model = jaxpref.describe(age=60), jaxpref.load("run")
    report = rank_for_listener(tmp_path / "run", listener, answers, [], align=True)
    assert [entry.score for entry in report.overall.ranking] == pytest.approx(
        [entry["score"] for entry in personal["ranking"]], abs=1e-4
    )
    best_scores, second_scores = (
        np.array([model.score_file(f"site-study/{c.audio}", listener) for c in key.clips.values() if c.device == name])
        for name in personal["groups"][0][:2]
    )
    assert personal["win_rates"][0][1] == pytest.approx(expit(best_scores - second_scores).mean(), abs=1e-4)
