"""The search for each master's lowest sufficient bit rate."""

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.encoding import selection
from jaxpeaq.encoding.jobs import EncodedFile
from jaxpeaq.encoding.ladder import parse_ladder
from jaxpeaq.encoding.pipeline import encode_directory
from jaxpeaq.encoding.selection import BitrateSearch, ScoredStep, format_selection, select_bitrates
from jaxpeaq.errors import InputError
from jaxpeaq.grading.model_set import load_prefixed_models
from jaxpeaq.scoring.records import Options
from tests.support import SAMPLE_RATE, make_music, read_csv_rows, run_command, write_audio_file

KBPS = ["32", "40", "48", "64", "80", "96", "128", "192"]
SETTINGS = parse_ladder(["mp3"], [], KBPS)
TARGET = 75


@pytest.mark.parametrize("expected_index", range(9))
def test_bisection_finds_any_of_eight_steps_in_four_encodes(expected_index):
    search, encode_count = BitrateSearch("a", "mp3", SETTINGS), 0
    while search.candidates:
        setting, encode_count = search.next_setting, encode_count + 1
        step = ScoredStep(setting, EncodedFile("", None, SAMPLE_RATE, False), {"odg": SETTINGS.index(setting)})
        search.record_step(step, target=expected_index)
    assert (
        encode_count <= 4
        and (search.selected_step and search.selected_step.setting) == [*SETTINGS, None][expected_index]
    )
    assert ("no step reaches the target; the highest, 192" in search.note) == (expected_index == 8)


@pytest.fixture
def masters(tmp_path):
    write_audio_file(tmp_path / "masters/dual_mono.wav", make_music(2)[[0, 0]])
    write_audio_file(tmp_path / "masters/stereo.wav", make_music(1, seed=1))
    return tmp_path / "masters"


def run_selection(masters, output_directory, target=TARGET, settings=SETTINGS):
    options = Options(load_prefixed_models("two_f"))
    return select_bitrates(masters, output_directory, settings, target, options, worker_count=2)


def test_selection_matches_an_exhaustive_search_and_resumes(masters, tmp_path, monkeypatch):
    searches, counts = run_selection(masters, tmp_path / "out")
    rows = read_csv_rows(tmp_path / "out/selected.csv")
    assert list(rows[0]) == ["item", "codec", "kbps", "actual_kbps", "mushra", "test", "note"]
    encode_directory(masters, tmp_path / "all", SETTINGS, worker_count=2)
    for row in rows:
        pairs = [(masters / f"{row['item']}.wav", tmp_path / f"all/mp3-{kbps}/{row['item']}.mp3") for kbps in KBPS]
        grades = np.array([result["mushra"] for result in jaxpeaq.score_files(pairs, model="two_f")])
        index = np.flatnonzero(grades >= TARGET)[0]
        assert (row["kbps"], row["test"]) == (KBPS[index], f"mp3-{KBPS[index]}/{row['item']}.mp3")
        assert float(row["mushra"]) == pytest.approx(grades[index], abs=0.01)
        assert len(list(tmp_path.glob(f"out/*/{row['item']}.mp3"))) <= 4
    low, high = (float(row["kbps"]) for row in rows)
    saving_text = format_selection(searches, tmp_path / "out").partition("That saves ")[2]
    assert low < high and saving_text.endswith(f"% against {high:g} kbit/s, the lowest fixed rate that serves all.")
    assert float(saving_text.partition("%")[0]) == pytest.approx(100 * (1 - (2 * low + high) / (3 * high)), abs=1)

    scored_pairs, score_pairs = [], selection.score_pairs
    monkeypatch.setattr(selection, "score_pairs", lambda x, options: scored_pairs.extend(x) or score_pairs(x, options))
    _, resumed_counts = run_selection(masters, tmp_path / "out")
    assert (resumed_counts.encoded_count, resumed_counts.reused_count, scored_pairs) == (0, counts.encoded_count, [])
    assert read_csv_rows(tmp_path / "out/selected.csv") == rows


def test_an_edited_table_or_a_target_on_no_scale_is_refused(masters, tmp_path):
    with pytest.raises(InputError, match="--target must be an ODG"):
        run_selection(masters, tmp_path / "out", target=101)
    (tmp_path / "selected.csv").write_text("mine")
    with pytest.raises(InputError, match="selected.csv is not as launch.encode wrote it"):
        run_selection(masters, tmp_path)


def test_command_names_unserved_and_unreadable_tracks(masters, tmp_path):
    (masters / "corrupt.wav").write_text("not audio")
    flags = "--masters=masters", "--output=out", "--codecs=mp3:32:40", "--model=two_f", "--target=-0.01"
    stdout, _ = run_command("encode", *flags, cwd=tmp_path, expected_status=1)
    assert "mp3: 0 of 3 track(s)" in stdout and "stereo: no step reaches the target; the highest, 40 kbit/s" in stdout
    rows = read_csv_rows(tmp_path / "out/selected.csv")
    assert [row["item"] for row in rows if row["note"] and not row["kbps"] + row["odg"] + row["test"]] == [
        *("corrupt", "dual_mono", "stereo")
    ]
