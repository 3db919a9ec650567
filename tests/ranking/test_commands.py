"""launch.rank and launch.compare on tables and questionnaire studies, and the evidence from training runs."""

import json

import pytest
from defusedxml import ElementTree

from jaxpeaq import InputError
from jaxpeaq.io.ratings.rating_options import RatingOptions
from jaxpref.ranking.evidence import estimate_description_effect, format_description_effect, select_runs
from jaxpref.ranking.outputs import check_ranking_path, write_ranking
from jaxpref.ranking.pipeline import rank_answers, read_study_answers
from jaxpref.runs.workdir import FORMAT, VERSION
from tests.questionnaire.support import build_study, write_response
from tests.support import run_command


def rank_table(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return rank_answers(read_study_answers(tmp_path, None, RatingOptions()))


@pytest.mark.parametrize(
    ("template", "conditions", "volumes", "item_count"),
    [
        ("{volume}/{device}/{song}.wav", ["Bad", "Good"], ["high", "low"], 2),
        ("audio/{device}/{song}.wav", ["Bad", "Good"], [], 2),
        ("{device}/{volume}/{song}.wav", ["Bad", "Good"], [], 4),
        ("{song}/{device}.wav", ["Bad", "Good"], [], 2),
        ("{song}/{device}/take.wav", ["Bad", "Good"], [], 2),
        ("{device}/{song}-{device}.wav", ["Bad", "Good"], [], 2),
    ],
)
def test_conditions_items_and_volumes_come_from_paths(tmp_path, template, conditions, volumes, item_count):
    rows = [
        ",".join(["p", *(template.format(volume=volume, device=x, song=song) for x in ("Bad", "Good")), "5"])
        for volume in ("low", "high")
        for song in ("waltz", "tango")
    ]
    report = rank_table(tmp_path, "\n".join(["listener,audio_a,audio_b,score", *rows]))
    assert (report.overall.groups, list(report.volumes)) == ([conditions[::-1]], volumes)
    assert report.overall.item_count == item_count


def test_columns_take_precedence_over_paths_and_ties_count(tmp_path):
    header = "listener,audio_a,audio_b,score,Condition A,Condition B,item,volume\n"
    report = rank_table(tmp_path, header + "p,1,2,1,X,y,i,low\nq,3,4,5,Y,x,I,low\nq,5,6,3,x,y,i,high")
    assert (report.overall.groups, report.overall.item_count) == ([["X", "y"]], 1)
    assert [ranking.win_rates[0][1] for ranking in (report.overall, *report.volumes.values())] == [2.5 / 3, 0.5, 1]


def test_ratings_are_ranked_without_the_reference_and_only_an_unmodified_output_is_replaced(tmp_path):
    rows = [f"p,i,{name},r.wav,{name}.wav,{score}" for name, score in (("ref", 100), ("A", 50), ("B", 50), ("C", 80))]
    report = rank_table(tmp_path, "\n".join(["listener,item,condition,reference,test,score", *rows]))
    assert report.overall.groups == [["C", "A", "B"]] and report.overall.win_rates[1][2] == 0.5
    write_ranking(report, path := tmp_path / "ranking.json")
    check_ranking_path(path)
    path.write_text(path.read_text() + "\n")
    for existing_path in (path, tmp_path / "table.csv"):
        with pytest.raises(InputError, match="choose another --output"):
            check_ranking_path(existing_path)


@pytest.fixture
def questionnaire_study(tmp_path):
    """Three listeners prefer `<script>` and one `$a$`. The other pairs are ties."""
    key = build_study(tmp_path, devices=("<script>", "$a$", "c"), songs=("<script>", "b"), volumes=("low", "_high"))
    for index, device in enumerate(["<script>"] * 3 + ["$a$"]):
        write_response(tmp_path / f"study/answers-{index}.json", key, str(index), device)
    return tmp_path / "study"


def test_rank_writes_json_and_a_plot_in_which_names_stay_text(tmp_path, questionnaire_study):
    flags = f"--data={questionnaire_study}", f"--output={tmp_path}/r.json", f"--plot={tmp_path}/r.svg"
    stdout, _ = run_command("rank", *flags)
    result = json.loads((tmp_path / "r.json").read_text())
    assert [entry["condition"] for entry in result["ranking"]] == ["<script>", "$a$", "c"]
    assert list(result["ranking"][0]) == ["condition", "score", "low", "high"] and "Volume _high" in stdout
    assert result["volumes"]["low"]["win_rates"][0] == [None, 0.75, 0.875]
    assert not ElementTree.parse(tmp_path / "r.svg").findall(".//{*}script")


def test_compare_gives_each_columns_fraction_of_correct_choices(tmp_path, questionnaire_study):
    scores = {"<script>": "-1,1,5,1", "$a$": "-2,3,5,", "c": "-3,2,5,2"}
    rows = [
        f"{song}.wav,recordings/{volume}/{device}/{song}.wav,{device},{cells}"
        for volume in ("low", "_high")
        for song in ("<script>", "b")
        for device, cells in scores.items()
    ]
    (tmp_path / "scores.csv").write_text("\n".join(["reference,test,condition,odg,distance,constant,partial", *rows]))
    flags = f"--scores={tmp_path}/scores.csv", f"--ratings={questionnaire_study}", f"--output={tmp_path}/c.json"
    stdout, _ = run_command("compare", *flags, "--directions=constant:higher,partial:higher")
    choices = json.loads((tmp_path / "c.json").read_text())["choices"]
    assert [(x["column"], x["accuracy"], x["answer_count"]) for x in choices] == [
        ("odg", 7 / 8, 32),
        ("distance", 6 / 8, 32),
        ("constant", 0.5, 32),
        ("partial", 0, 12),
    ]
    assert "`odg` prefers the same clip as the listener in 87.5% of 32 answers" in stdout


def write_run(directory, correct_count=0, **settings):
    """Writes the records of a run whose two test listeners each gave ten answers."""
    settings = {"folds_by": "listener", "listener_fields": "all", "seed": 0, "data": "digest"} | settings
    listeners = [f"{settings['fold']}-{index // 10}" for index in range(20)]
    predictions = {"listener": listeners, "log_odds": ([1] * correct_count + [-1] * (10 - correct_count)) * 2}
    directory.mkdir(parents=True)
    (directory / "settings.json").write_text(json.dumps({"format": FORMAT, "version": VERSION} | settings))
    (directory / "predictions.json").write_text(json.dumps(predictions))
    (directory / "result.json").write_text("{}")


@pytest.mark.parametrize(
    ("correct_counts", "control_data", "expected"),
    [
        ((8, 9), "digest", "On 4 held-out listeners the description helped: +0.350"),
        ((3, 7), "digest", "did not clearly help: +0.000"),
        ((1, 2), "digest", "lowered the accuracy: -0.350"),
        ((8, 9), "another study", "is not known"),
    ],
)
def test_description_effect_is_measured_against_matching_runs(tmp_path, correct_counts, control_data, expected):
    write_run(root := tmp_path / "crossval", variant="any", fold="all")
    for fold, correct_count in enumerate(correct_counts):
        write_run(root / f"runs/as_l-{fold}", correct_count, variant="as_l", fold=fold)
        write_run(root / f"runs/subset-{fold}", variant="as_l", fold=fold, listener_fields="age_gender")
        write_run(root / f"runs/ao-{fold}", 5, variant="ao", fold=fold, data=control_data)
    runs = select_runs(root)
    assert [path.name for path in runs] == ["as_l-0", "as_l-1"] and select_runs(runs[1]) == [runs[1]]
    assert expected in format_description_effect(estimate_description_effect(runs[0]))
