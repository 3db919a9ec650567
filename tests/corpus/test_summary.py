"""The summary's means and intervals, which are computed over items."""

from jaxpeaq.corpus.summary import Summary
from jaxpeaq.errors import FailedResult
from jaxpeaq.grading.model_set import ModelSet, load_prefixed_models
from jaxpeaq.scoring.records import Scored


def test_repeating_an_item_changes_neither_the_mean_nor_the_interval():
    summary = Summary(ModelSet(load_prefixed_models("basic")))
    for reference, grade in [("r/a.wav", -1.0), ("r/b.wav", -2.0), *[("r/c.wav", -3.0), (r".\r\c.wav", -3.0)] * 10]:
        summary.add_result({"condition": "x", "reference": reference, "test": "t"}, Scored({"odg": grade, "di": 0}, 0))
    summary.add_result({"condition": "y", "reference": "d", "test": "t"}, FailedResult("no such file"))
    text = " ".join(str(summary).split())
    assert "x 22 0 -2.000 -4.484 to 0.484 y 1 1 - - all 23 1 -2.000 -4.484 to 0.484" in text and "3 item(s)" in text
    assert summary.compute_item_means() == {"x": [-1, -2, -3], "y": []}


def summarise_grades(models, scores_by_condition, min_grades=None):
    summary = Summary(model_set := ModelSet(load_prefixed_models(models)), min_grades)
    for condition, scores in scores_by_condition.items():
        result = Scored(dict(zip(model_set.grade_names, scores, strict=True)), 0)
        summary.add_result({"condition": condition, "reference": "r", "test": condition}, result)
    return summary


def test_saturation_is_stated_first_and_replaces_the_means():
    first_line, *lines = str(summarise_grades("basic", {"x": (-3.9, -4), "y": (-3.8, -3)})).splitlines()
    assert first_line.startswith("odg cannot rank these conditions: all 2") and "--model=mushra" in first_line
    assert [line.split()[3] for line in lines[1:3]] == ["saturated"] * 2
    assert "saturated" not in str(summarise_grades("basic", {"x": (-3.9, -4), "y": (-1, 0)}))


def test_a_grade_that_can_rank_is_listed_before_a_saturated_one():
    text = str(summarise_grades("basic,two_f", {"x": (-3.9, -4, 70, -1.2), "y": (-3.8, -3, 20, -3.2)}))
    assert text.index("mean two_f_mushra") < text.index("basic_odg cannot rank") and "--model" not in text


def test_every_grade_under_the_threshold_is_listed():
    summary = summarise_grades("basic", {f"c{n}": (-n / 4, 0) for n in range(12)}, {"odg": -1})
    assert [location.split(",")[0] for *_, location in summary.failing_grades] == [f"c{n}" for n in range(5, 12)]
