"""The join of several tables and the regression gate, on simulated scores."""

import json

import pytest

from jaxpeaq.comparison.pipeline import ComparisonOptions, build_comparison, load_input
from jaxpeaq.comparison.sections import format_comparison
from jaxpeaq.corpus.journal import get_journal_path
from jaxpeaq.corpus.listing import read_corpus_table
from jaxpeaq.corpus.score_table import score_corpus
from jaxpeaq.errors import InputError
from jaxpeaq.grading.model_set import load_prefixed_models
from jaxpeaq.scoring.records import Options, Scored
from tests.comparison.test_pipeline import make_ladder_rows, write_table
from tests.support import run_command

BASELINE_ROWS = [{"item": f"i{n}", "condition": c, "odg": -1 - n / 100} for n in range(30) for c in ("x", "y")]


def compare_paths(paths, **options):
    options = ComparisonOptions(**options)
    return build_comparison(load_input(paths, options), options)


@pytest.fixture
def compare_tables(tmp_path):
    def compare_tables(*tables, **options):
        return compare_paths([write_table(tmp_path / f"t{n}.csv", rows) for n, rows in enumerate(tables)], **options)

    return compare_tables


def shift_grades(change, **cells):
    """Returns the baseline's rows, with `change` added to the grade of those that have `cells`."""
    return [row | {"odg": row["odg"] + change * (cells.items() <= row.items())} for row in BASELINE_ROWS]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (BASELINE_ROWS[::-1], []),
        (shift_grades(0.9), []),
        (shift_grades(-0.1), []),
        (shift_grades(-0.3, item="i3"), []),
        ([*BASELINE_ROWS, {"item": "new", "condition": "z", "odg": -3}], []),
        (shift_grades(-0.11, condition="y"), [("mean", None, "y")]),
        (shift_grades(-0.31, item="i3"), [("item", "i3", "x"), ("item", "i3", "y")]),
        (BASELINE_ROWS[1:], [("missing", "i0", "x")]),
        (BASELINE_ROWS[::2], [("missing", f"i{n}", "y") for n in range(30)]),
        ([*BASELINE_ROWS, {"item": "i0", "condition": "x", "error": "truncated"}], [("failed", "i0", "x")]),
        ([x | {"odg": ""} for x in BASELINE_ROWS], [("failed", x["item"], x["condition"]) for x in BASELINE_ROWS]),
    ],
)
def test_gate_lists_and_prints_every_offender(compare_tables, rows, expected):
    result = compare_tables(BASELINE_ROWS, rows, max_regression=0.1)
    assert [(x.kind, x.item, x.condition) for x in result.regression.offenders] == expected
    assert result.regression.passed == result.verdict.startswith("No regression") == (not expected)
    printed_rows = [line.split()[:2] for line in format_comparison(result).splitlines()]
    assert all([condition, item or kind] in printed_rows for kind, item, condition in expected)


def test_gate_respects_the_direction(compare_tables):
    before, after = ([{"item": "a", "condition": "x", "lsd": value}] for value in (1, 2))
    assert not compare_tables(before, after, max_regression=0.5).regression.passed
    assert compare_tables(after, before, max_regression=0.5).regression.passed


def test_gate_checks_every_model_and_reports_saturation(compare_tables):
    def make_rows(mushra):
        return [{"item": "a", "condition": "x", "basic_odg": -3.9, "mushra_mushra": mushra}]

    assert compare_tables(make_rows(60), make_rows(58), max_regression=0.1).verdict.startswith("No regression")
    (offender,) = compare_tables(make_rows(60), make_rows(57), max_regression=0.1).regression.offenders
    assert (offender.column, offender.limit) == ("mushra_mushra", 2.5)
    result = compare_tables(make_rows(60), make_rows(57), max_regression=0.1, column="basic_odg")
    assert result.verdict.startswith("The baseline is saturated in 1 of 1")


def test_tables_scored_in_different_directories_are_matched(compare_tables):
    def make_rows(root):
        return [{"reference": f"/{root}/ref/{n}.wav", "test": f"/{root}/out/{n}.wav", "odg": -1} for n in "ab"]

    check = compare_tables(make_rows("build1"), make_rows("build2"), max_regression=0).regression
    assert check.passed and [change.items for change in check.changes] == [2]


@pytest.mark.parametrize(("table_count", "max_regression"), [(1, 0.1), (2, -1), (2, float("nan"))])
def test_invalid_gate_is_refused(compare_tables, table_count, max_regression):
    with pytest.raises(InputError, match="--max_regression"):
        compare_tables(*[BASELINE_ROWS] * table_count, max_regression=max_regression)


def test_tables_from_different_models_or_options_are_refused(tmp_path):
    """The journals are real, and the scores are constants."""
    pairs_path = write_table(tmp_path / "pairs.csv", [{"item": "a", "condition": "x", "reference": "r", "test": "t"}])

    def write_scores(name, model="basic", **options):
        def score_constant(pairs, options):
            return ([(i, Scored(dict.fromkeys(options.model_set.grade_names, -1.0), 0))] for i, _ in enumerate(pairs))

        options = Options(load_prefixed_models(model), **options)
        score_corpus(read_corpus_table(pairs_path), tmp_path / name, options, quiet=True, score=score_constant)
        return tmp_path / name

    baseline, same = write_scores("baseline.csv"), write_scores("same.json")
    journal_content = get_journal_path(baseline).read_bytes()
    assert not compare_paths([baseline, same], max_regression=0).regression.notes
    only_in_journal = [write_scores("a.csv", "advanced"), write_scores("b.csv", match_response=True)]
    also_in_columns = [write_scores("c.csv", "two_f"), write_scores("d.csv", match_gain=True)]
    for path in also_in_columns:
        get_journal_path(path).unlink()
    for path in (*only_in_journal, *also_in_columns):
        for max_regression in (None, 0.1):
            with pytest.raises(InputError, match="different models or options"):
                compare_paths([baseline, path], max_regression=max_regression)
    with pytest.raises(InputError, match="different models or options"):
        compare_paths([baseline, write_scores("e.csv", "basic,two_f")], max_regression=0.1)
    assert get_journal_path(baseline).read_bytes() == journal_content
    get_journal_path(same).unlink()
    assert "same.json could not be verified" in compare_paths([baseline, same], max_regression=0).notes[0]


def test_tables_with_different_conditions_or_items_are_concatenated(compare_tables):
    rows = make_ladder_rows()
    expected = compare_tables(rows)
    for parts in ([rows[:18], rows[18:]], [[x for x in rows if x["codec"] == codec] for codec in ("old", "new")]):
        actual = compare_tables(*parts)
        assert (actual.verdict, actual.rows, len(actual.conditions)) == (expected.verdict, 48, 6)


@pytest.mark.parametrize("order", [1, -1])
def test_another_tools_column_is_joined_by_paths(compare_tables, order):
    rows = [x | {"reference": f"{x['item']}.wav", "test": f"{n}.wav"} for n, x in enumerate(BASELINE_ROWS)]
    other_rows = [
        {"reference": x["reference"], "degraded": x["test"], "moslqo": "4,5" if x["condition"] == "y" else "3"}
        for x in rows[::-1]
    ]
    result = compare_tables(*[rows, other_rows][::order], column="moslqo")
    assert {c.name: (c.mean, c.items) for c in result.conditions} == {
        "x": (3, 30),
        "y": (4.5, 30),
    } and not result.failed


def test_repeated_rows_are_averaged_in_a_join(compare_tables):
    ratings = [{"item": "I0", "condition": "X", "score": score} for score in (10, 20, 60)]
    for tables in ([BASELINE_ROWS[:1], ratings], [ratings, BASELINE_ROWS[:1]]):
        assert [compare_tables(*tables, column=x).conditions[0].mean for x in ("score", "odg")] == [30, -1]


def test_the_same_measure_in_two_tables_is_compared_as_two_runs(compare_tables):
    runs = [make_ladder_rows(codecs=(("opus", bitrate_ratio),)) for bitrate_ratio in (1, 0.8)]
    assert "opus (t1) needs 20.0% fewer bits than opus (t0)" in compare_tables(*runs).verdict


def test_unrelated_tables_are_refused(compare_tables):
    with pytest.raises(InputError, match="in common"):
        compare_tables(BASELINE_ROWS, [{"item": "other", "condition": "x", "pesq": 3}])


def test_a_table_passes_against_itself(tmp_path):
    assert compare_paths([write_table(tmp_path / "s.csv", BASELINE_ROWS)] * 2, max_regression=0).regression.passed


def test_command_exits_with_3_on_a_regression(tmp_path):
    write_table(tmp_path / "old.csv", BASELINE_ROWS)
    write_table(tmp_path / "new.csv", shift_grades(-0.2, condition="y"))
    flags = "--scores=old.csv", "--scores=new.csv", "--output=gate.json"
    stdout, _ = run_command("compare", *flags, "--max_regression=0.1", cwd=tmp_path, expected_status=3)
    assert stdout.startswith("Regression against old.csv: 1 mean(s) worse by over 0.1.")
    assert json.loads((tmp_path / "gate.json").read_text())["regression"]["offenders"][0]["condition"] == "y"
    assert run_command("compare", *flags, "--max_regression=0.25", cwd=tmp_path)[0].startswith("No regression")
