"""Replacement of a score table, which must lose no score without `overwrite`."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jaxpeaq import InputError
from jaxpeaq.corpus import listing
from jaxpeaq.corpus.journal import get_journal_path, open_journal
from jaxpeaq.corpus.score_table import score_corpus
from jaxpeaq.grading.registry import load_model
from jaxpeaq.io.audio import recording
from jaxpeaq.scoring import pipeline, preparation
from jaxpeaq.scoring.records import Options
from tests.support import add_noise, make_music, read_csv_rows, run_command, write_audio_file

BASIC_OPTIONS = Options(load_model("basic"))


def score_table(directory, test_indices=(0, 1, 2), options=BASIC_OPTIONS, **arguments):
    (directory / "pairs.csv").write_text("reference,test\n" + "".join(f"r.wav,{index}.wav\n" for index in test_indices))
    score_corpus(listing.read_corpus_table(directory / "pairs.csv"), directory / "out.csv", options, **arguments)
    return read_csv_rows(directory / "out.csv")


@pytest.fixture
def directory(tmp_path):
    """A reference, four tests, and a score table of the first three."""
    write_audio_file(tmp_path / "a/r.wav", make_music())
    for index in range(4):
        write_audio_file(tmp_path / f"a/{index}.wav", add_noise(make_music(), 40 + 5 * index))
    score_table(tmp_path / "a")
    return tmp_path / "a"


def corrupt_database_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096] + b"\x07" * (len(content) - 4096))


@pytest.mark.parametrize(
    ("apply_fault", "run_arguments", "expected_error"),
    [
        (lambda path: (path / "1.wav").unlink(), {}, "would become an error.*no such file"),
        (lambda path: (path / "2.wav").write_text("?"), {}, "would become an error"),
        (lambda path: None, {"test_indices": (0, 3)}, "2 pairs that this run would leave out"),
        (lambda path: None, {"options": Options(load_model("basic"), align=False)}, "other options"),
        (lambda path: get_journal_path(path / "out.csv").write_text("?" * 5000), {}, "out.csv.journal is damaged"),
        (lambda path: corrupt_database_pages(get_journal_path(path / "out.csv")), {}, "out.csv.journal is damaged"),
        (lambda path: get_journal_path(path / "out.csv").write_text(""), {}, "out.csv.journal is missing or damaged"),
        (lambda path: get_journal_path(path / "out.csv").unlink(), {}, "out.csv.journal is missing"),
        (lambda path: (path / "out.csv").open("a").write("a note"), {}, "not this command's unedited"),
    ],
)
def test_table_is_unchanged_after_a_fault_unless_overwrite_is_set(
    directory, apply_fault, run_arguments, expected_error
):
    apply_fault(directory)
    before = (directory / "out.csv").read_bytes()
    for _ in range(2):
        with pytest.raises(InputError, match=expected_error):
            score_table(directory, **run_arguments)
        assert (directory / "out.csv").read_bytes() == before
    table = score_table(directory, **run_arguments, overwrite=True)
    assert [row["test"] for row in table] == [
        f"{index}.wav" for index in run_arguments.get("test_indices", (0, 1, 2))
    ] and table[0]["odg"]
    assert score_table(directory, **run_arguments) == table and not list(directory.glob("*unfinished"))


def test_rerun_accepts_added_and_reordered_rows_and_a_moved_directory(directory):
    before = read_csv_rows(directory / "out.csv")
    (directory / "out.csv").chmod(0o600)
    after = score_table(directory.rename(directory.with_name("b")), (3, 2, 1, 0))
    assert (directory.with_name("b") / "out.csv").stat().st_mode & 0o777 == 0o600
    assert after[:0:-1] == before and after[0]["odg"]


def test_equal_names_in_another_directory_are_different_pairs(directory):
    other_directory = shutil.copytree(directory, directory / "other")
    with pytest.raises(InputError, match="would leave out"):
        score_corpus(listing.read_corpus_table(other_directory / "pairs.csv"), directory / "out.csv", BASIC_OPTIONS)


@pytest.mark.parametrize("overwrite", [False, True])
def test_interrupted_rerun_preserves_the_complete_table(directory, monkeypatch, overwrite):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    before = read_csv_rows(directory / "out.csv")
    (directory / "2.wav").touch()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(preparation, "align_pair", raise_interrupt)
        score_table(directory, overwrite=overwrite)
    assert read_csv_rows(directory / "out.csv") == before == score_table(directory)


def test_overwrite_requires_a_score_table_and_a_concurrent_run_is_rejected(directory):
    with pytest.raises(InputError, match="not a score table"):
        score_corpus(
            listing.read_corpus_table(directory / "pairs.csv"), directory / "pairs.csv", BASIC_OPTIONS, overwrite=True
        )
    with open_journal(get_journal_path(directory / "out.csv")), pytest.raises(InputError, match="another run"):
        score_table(directory)


@pytest.mark.parametrize("extra_names", [(), BASIC_OPTIONS.model.unguarded_grade_names])
def test_version_1_journal_is_migrated_and_protects_its_table(directory, extra_names):
    lines = [b"reference,test,odg,di,delay,error\r\n", b"r.wav,0.wav,-1,1,0,\r\n"]
    result = dict.fromkeys((*BASIC_OPTIONS.model.grade_names, *BASIC_OPTIONS.model.mov_names, *extra_names), 1.0) | {
        "delay": 0,
        "error": "",
    }
    (directory / "out.csv").write_bytes(b"".join(lines))
    get_journal_path(directory / "out.csv").unlink()
    with closing(sqlite3.connect(get_journal_path(directory / "out.csv"))) as database, database:
        database.executescript(f"""
            PRAGMA application_id = {int.from_bytes(b"JPEQ")}; PRAGMA user_version = 1;
            CREATE TABLE results (key BLOB PRIMARY KEY, scores TEXT) WITHOUT ROWID; CREATE TABLE lines (text BLOB);
        """)
        database.execute("INSERT INTO results VALUES (?, ?)", [b"key", json.dumps(result)])
        database.executemany("INSERT INTO lines VALUES (?)", zip(lines))
    with pytest.raises(InputError, match="another model"):
        score_table(directory, options=Options(load_model("advanced")))
    with pytest.raises(InputError, match="would leave out"):
        score_table(directory, (1, 2))
    assert [bool(row["odg"]) for row in score_table(directory)] == [True] * 3


def test_a_reference_that_is_replaced_during_a_run_is_read_again(directory, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_LOOKAHEAD_ROWS", 2)

    def generate_pairs():
        yield from [(directory / "r.wav", directory / "0.wav")] * 40  # more than are ever in flight
        shutil.copyfile(directory / "0.wav", directory / "new.wav")
        (directory / "new.wav").replace(directory / "r.wav")
        yield directory / "r.wav", directory / "0.wav"

    first_result, *_, last_result = pipeline.score_pairs(generate_pairs(), BASIC_OPTIONS)
    assert first_result.scores["odg"] < -1 < 0 < last_result.scores["odg"]


def test_streamed_file_that_changes_while_it_is_read_fails(directory, monkeypatch):
    align = preparation.align_pair
    monkeypatch.setattr(recording, "HEAD_SAMPLES", 50_000)
    monkeypatch.setattr(
        preparation, "align_pair", lambda r, t, **keywords: Path(r.name).touch() or align(r, t, **keywords)
    )
    (result,) = pipeline.score_pairs([(directory / "r.wav", directory / "0.wav")], BASIC_OPTIONS)
    assert "changed while" in result.error


def test_a_failure_is_reported_without_a_progress_bar(directory, monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")
    (directory / "pairs.csv").write_text("reference,test\nr.wav,none.wav")
    assert (
        "no such file"
        in run_command("score", f"--pairs={directory}/pairs.csv", f"--output={directory}/new.csv", expected_status=1)[1]
    )


def test_rejected_concurrent_run_preserves_the_timeline(directory):
    options, timeline = Options(load_model("basic"), timeline=True), directory / "timeline.csv"

    def score_with_concurrent_run(pairs, options):
        with pytest.raises(InputError, match="another run"):
            score_table(directory, options=options, timeline=timeline)
        yield from pipeline.score_in_batches(pairs, options)

    score_table(directory, options=options, timeline=timeline, score=score_with_concurrent_run)
    assert {row["test"] for row in read_csv_rows(timeline)} == {"0.wav", "1.wav", "2.wav"}


def test_table_that_is_edited_during_a_run_is_not_replaced(directory):
    def edit_and_score(pairs, options):
        (directory / "out.csv").write_text("my notes")
        yield from pipeline.score_in_batches(pairs, options)

    with pytest.raises(InputError, match="changed during this run"):
        score_table(directory, score=edit_and_score)
    assert (directory / "out.csv").read_text() == "my notes"
