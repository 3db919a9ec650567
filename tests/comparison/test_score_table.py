"""Score tables in the formats of ViSQOL and webMUSHRA, with invented values."""

import json
from pathlib import Path

import pytest

from jaxpeaq.comparison.pipeline import ComparisonOptions, compare_conditions
from jaxpeaq.corpus.listing import read_corpus_table
from jaxpeaq.errors import InputError
from jaxpeaq.io.tables.table import Table
from tests.support import run_command

VISQOL_ROWS = [
    {"reference": f"ref/{item}.wav", "degraded": f"{condition}/{item}.wav", "moslqo": score + offset, "fvnsim0": 0.9}
    for item, offset in (("a", 0.25), ("b", -0.25))
    for condition, score in (("low", 3), ("high", 4.5))
]
MUSHRA_HEADER = "session_test_id,age,session_uuid,trial_id,rating_stimulus,rating_score,rating_time,rating_comment\n"


def get_ranking(path):
    by_rank = {
        row.rank: (row.name, round(row.mean, 3))
        for row in compare_conditions(path, ComparisonOptions()).conditions
        if row.rank
    }
    return [by_rank[rank] for rank in sorted(by_rank)]


def test_visqol_batch_file_is_read_as_a_pairs_table(tmp_path):
    (path := tmp_path / "batch.csv").write_text("Reference;Degraded\na.wav;b.wav\nreference;degraded\n")
    corpus = read_corpus_table(path)
    assert corpus.columns == ["reference", "test"]
    assert [tuple(map(Path, entry.files)) for entry in corpus.iterate_entries()] == [
        (tmp_path / "a.wav", tmp_path / "b.wav")
    ]


def test_degraded_column_is_renamed_only_when_it_means_test(tmp_path):
    (path := tmp_path / "table.csv").write_text("reference,degraded,test\na.wav,yes,b.wav\n")
    assert read_corpus_table(path).columns == ["reference", "degraded", "test"]
    path.write_text("audio_a,reference,degraded\na.wav,b.wav,yes\n")
    assert list(Table(path, ("audio_a",)).names) == ["audio_a", "reference", "degraded"]


def test_visqol_results_are_ranked(tmp_path):
    lines = [",".join(map(str, cells)) + "\n" for cells in (VISQOL_ROWS[0], *(row.values() for row in VISQOL_ROWS))]
    (tmp_path / "results.csv").write_text("".join(lines) + "Total,,15,3.6\n")
    (tmp_path / "results.json").write_text(json.dumps(VISQOL_ROWS))
    assert (
        get_ranking(tmp_path / "results.csv") == get_ranking(tmp_path / "results.json") == [("high", 4.5), ("low", 3)]
    )


@pytest.fixture
def mushra_results(tmp_path):
    lines = [
        f"t,30,u{listener},{page},{stimulus},{0 if page == 'training' else score + offset * (score < 100)},900,\n"
        for listener, offset in enumerate((-3, 3))
        for page in ("training", "a", "b")
        for stimulus, score in (("reference", 100), ("anchor35", 20), ("Low", 40), ("High", 80))
    ]
    (path := tmp_path / "mushra.csv").write_text(MUSHRA_HEADER + "".join(lines) + "t,30,u2,a,High,,900,\n")
    return path


def test_webmushra_results_are_ranked_without_a_config(mushra_results, capsys):
    assert get_ranking(mushra_results) == [("High", 80), ("Low", 40), ("anchor35", 20)]
    notes = capsys.readouterr().err
    assert "found no config" in notes and "skipped the training pages training" in notes
    mushra_results.write_text(MUSHRA_HEADER + "t,30,u1,a,High,180,900,\n")
    with pytest.raises(InputError, match="line 2.*outside 0 to 100"):
        get_ranking(mushra_results)


def test_command_applies_config_and_skip_pages(mushra_results, tmp_path):
    page = "- {type: mushra, id: %s, reference: %s.wav, stimuli: {Low: l.wav, High: h.wav}}\n"
    (tmp_path / "config.txt").write_text("testId: t\npages:\n" + "".join(page % (n, n) for n in ("training", "a", "b")))
    flags = "--scores=mushra.csv", "--config=config.txt", "--skip_pages=a", "--output=out.json"
    assert "found no config" not in run_command("compare", *flags, cwd=tmp_path)[1]
    conditions = json.loads((tmp_path / "out.json").read_text())["conditions"]
    assert {row["name"]: row["mean"] for row in conditions} == {"reference": 50, "anchor35": 10, "Low": 20, "High": 40}


@pytest.mark.parametrize(
    ("header", "line"),
    [
        (
            "session_test_id,trial_id,rating_non_reference,rating_reference_score,rating_non_reference_score",
            "t,{page},{stimulus},5,{grade}",
        ),
        ("wm_testId,wm_id,wm_type,responses_stimulus,responses_score", "t,{page},mushra,{stimulus},{score}"),
    ],
    ids=["bs1116", "pymushra"],
)
def test_other_webmushra_layouts_are_ranked(tmp_path, header, line):
    lines = [
        line.format(page=page, stimulus=stimulus, grade=grade, score=25 * (grade - 1))
        for page in "ab"
        for stimulus, grade in (("low", 2), ("high", 4))
    ]
    (path := tmp_path / "results.csv").write_text("\n".join([header, *lines]))
    assert get_ranking(path) == [("high", 75), ("low", 25)]


def test_sample_tables_of_other_tools_are_read(third_party_data):
    directory = third_party_data.parent / "cases" / "other_tools"
    assert get_ranking(directory / "visqol-results.csv") == [("high", 4.601), ("medium", 3.996), ("low", 3.061)]
    ranking = [(name, round(mean, 1)) for name, mean in get_ranking(directory / "webmushra" / "mushra.csv")]
    assert ranking[:3] == [("high", 84.5), ("medium", 63.1), ("low", 39.6)]
    actual, expected = (
        read_corpus_table(directory / name) for name in ("visqol-batch.csv", "visqol-batch-control.csv")
    )
    assert actual.columns == expected.columns and list(actual.iterate_entries()) == list(expected.iterate_entries())
