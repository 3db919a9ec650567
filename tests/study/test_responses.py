"""A directory of listeners' files with their key, as a study."""

import shutil

import numpy as np
import pytest

from jaxpeaq import InputError
from jaxpref.questionnaire.site import write_questionnaire
from jaxpref.study.answers import read_answers
from jaxpref.study.listener_descriptions import describe_listeners
from jaxpref.study.loading import load_study
from tests.questionnaire.support import build_study, write_recordings, write_response


@pytest.fixture
def key(tmp_path):
    study_key = build_study(tmp_path, volumes=("low", "high"))
    write_response(tmp_path / "study/answers-p.json", study_key, "p", age="30", headphones="Acme  One")
    return study_key


def list_winners(directory):
    return [answer.conditions[0] for answer in read_answers(directory)]


def test_repeated_file_counts_once_and_later_answers_replace_earlier_ones(tmp_path, key, capsys):
    study = tmp_path / "study"
    (study / "answers-p (1).txt").write_text((study / "answers-p.json").read_text(), encoding="utf-8-sig")
    assert list_winners(study) == ["alder"] * 4
    assert "answers-p (1).txt: the same listener as answers-p.json" in capsys.readouterr().err
    write_response(study / "a.json", key, "p", "birch", saved="2027-01-02T00:00:00Z")
    assert list_winners(study) == ["birch"] * 4
    assert "later answers replace" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"study": "0123"}, "from another study"),
        ({"version": 2}, "format version 2"),
        ({"format": "other"}, "not a listener's answers"),
        *(({"answers": {"1": scores}}, "needs 2 scores") for scores in ([1], [1, 6], [1, None], [1, True], "12")),
        *(({"answers": {number: [1, 1]}}, "no questionnaire") for number in ("0", "3")),
        *(({field: [900]}, "damaged") for field in ("age", "gender", "saved", "answers")),
        *((content, "damaged") for content in (b"", b'{"format": "jax', b"[]", b"\xff\x00\x01", b"[" * 100_000)),
        (b" " * (2 << 20), "larger than the limit"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_unusable_file_is_named_and_skipped(tmp_path, key, capsys, change, cause):
    path = tmp_path / "study/answers-q.json"
    path.write_bytes(change) if isinstance(change, bytes) else write_response(path, key, "q", "birch", **change)
    assert list_winners(path.parent) == ["alder"] * 4
    note = capsys.readouterr().err
    assert "answers-q.json: skipped" in note and cause in note


def test_headphones_table_adds_specifications(tmp_path, key, capsys):
    write_response(tmp_path / "study/answers-q.json", key, "q", gender="female", headphones="Other")
    (tmp_path / "study/headphones.csv").write_text("Headphones;Impedance;freq_high\nacme one;32 ohm;20 kHz\n")
    listeners = describe_listeners(read_answers(tmp_path / "study"), None)
    np.testing.assert_array_equal(listeners["p"], [30, np.nan, 32, np.nan, 20_000, np.nan])
    np.testing.assert_array_equal(listeners["q"], [np.nan, 1, *[np.nan] * 4])
    assert "no row for 'Other'" in capsys.readouterr().err


def test_study_loads_after_its_directory_or_its_parent_is_moved(tmp_path):
    key = build_study(tmp_path / "a", volumes=("low", "high"))
    write_response(tmp_path / "a/study/answers-p.json", key, "p")
    study = load_study(tmp_path / "a/study")
    assert (len(study.clips), len(set(study.answer_items)), set(study.conditions)) == (8, 2, {"alder", "birch"})
    assert load_study(shutil.copytree(tmp_path / "a/study", tmp_path / "x/y/study")).digest == study.digest
    assert load_study((tmp_path / "a").rename(tmp_path / "b") / "study/key.json").digest == study.digest


def test_references_are_in_the_answers_and_are_not_published(tmp_path):
    recordings = write_recordings(tmp_path / "recordings")
    originals = shutil.copytree(recordings / "alder", tmp_path / "originals")
    key = write_questionnaire(
        recordings, tmp_path / "site", tmp_path / "study", reference_directory=originals, align=False
    )
    write_response(tmp_path / "study/answers-p.json", key, "p")
    references = {answer.item: answer.reference for answer in read_answers(tmp_path / "study")}
    assert references == {name: originals / f"{name}.wav" for name in ("waltz", "tango")}
    assert len(list((tmp_path / "site").rglob("*.wav"))) == 4


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("key.json", None, "but not the key.json"),
        ("key.json", "{", "not a valid key"),
        ("answers-p.json", None, "no answers"),
    ],
)
def test_incomplete_study_is_explained(tmp_path, key, name, content, message):
    path = tmp_path / "study" / name
    path.write_text(content) if content else path.unlink()
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "study")
