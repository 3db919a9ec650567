"""Several models in one pass, timelines, and the other outputs of `launch.score`."""

import json

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.corpus import listing
from jaxpeaq.corpus.score_table import score_corpus
from jaxpeaq.errors import FailedResult
from jaxpeaq.grading.model_set import load_prefixed_models
from jaxpeaq.scoring.records import Options, Scored
from tests.support import SAMPLE_RATE, add_noise, make_music, read_csv_rows, run_command, write_audio_file

MUSIC = make_music(6.0)
CODED = add_noise(MUSIC, 50)
TWO_MODELS = "basic,two_f"
WINDOW_SAMPLES = 48 * 1024


def insert_fault(audio, start_seconds, duration_seconds, fill_value=0.0):
    audio = audio.copy()
    audio[:, int(start_seconds * SAMPLE_RATE) :][:, : int(duration_seconds * SAMPLE_RATE)] = fill_value
    return audio


def test_model_set_scores_equal_single_model_scores(file_scorer):
    combined_row = file_scorer(MUSIC, CODED, TWO_MODELS, timeline=True)
    for model in TWO_MODELS.split(","):
        expected = {name: x for name, x in file_scorer(MUSIC, CODED, model).items() if not isinstance(x, str)}
        actual = {
            name.removeprefix(f"{model}_"): x for name, x in combined_row.items() if not name.startswith("timeline")
        }
        assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert "odg" not in combined_row and file_scorer(MUSIC, CODED, ["basic"]) == file_scorer(MUSIC, CODED)
    with pytest.raises(jaxpeaq.InputError, match="different names"):
        file_scorer(MUSIC, CODED, "basic,basic")


def test_worst_at_locates_an_injected_fault(file_scorer):
    reference = np.hstack([MUSIC, 0.3 * make_music(6.0, seed=1)])
    noise = add_noise(reference, 20) - reference
    test = add_noise(reference, 50)
    faults = {
        1.3: insert_fault(test, 1.3, 0.2),
        9.4: insert_fault(test, 9.4, 0.06),
        7.7: insert_fault(test, 7.7, 0.001, 0.4),
        4.2: test + noise - insert_fault(noise, 4.2, 0.2),
    }
    for seconds, damaged in faults.items():
        assert file_scorer(reference, damaged)["worst_at"] == pytest.approx(seconds + 0.1, abs=0.15)
    # `worst_at` is on the reference's time axis, whichever file starts first.
    silence = np.zeros((2, 3 * SAMPLE_RATE), np.float32)
    assert file_scorer(reference, np.hstack([silence, faults[1.3]]))["worst_at"] == pytest.approx(1.4, abs=0.15)
    assert file_scorer(np.hstack([silence, reference]), faults[1.3])["worst_at"] == pytest.approx(4.4, abs=0.15)


def test_timeline_windows_are_graded_independently(file_scorer):
    reference = np.hstack(
        [
            MUSIC[:, : 5 * WINDOW_SAMPLES],
            np.zeros((2, 2 * WINDOW_SAMPLES), np.float32),
            MUSIC[:, : 3 * WINDOW_SAMPLES - 9000],
        ]
    )
    noise = (add_noise(reference, 45) - reference) * (np.arange(reference.shape[1]) >= 7 * WINDOW_SAMPLES)
    timeline = file_scorer(reference, insert_fault(reference, 2.5, 0.2) + noise, TWO_MODELS, timeline=True)["timeline"]
    assert timeline["start"] == pytest.approx(np.arange(10) * 1.024) and timeline["end"][-1] == pytest.approx(10.052)
    noisy_row = file_scorer(
        reference[:, 7 * WINDOW_SAMPLES :], (reference + noise)[:, 7 * WINDOW_SAMPLES :], TWO_MODELS, timeline=True
    )
    for name in ("basic_odg", "two_f_odg"):
        grades = np.array(timeline[name], float)
        assert grades[:2].min() > -0.05 and grades[2] < -1.5 and np.isnan(grades[5:7]).all()
        assert grades[7:].mean() == pytest.approx(noisy_row[name], abs=0.1) and noisy_row[name] < -0.3

    # A clip of one window has the same grade in the timeline and in the row.
    single_window_row = file_scorer(MUSIC[:, :WINDOW_SAMPLES], CODED[:, :WINDOW_SAMPLES], TWO_MODELS, timeline=True)
    assert single_window_row["timeline"]["basic_di"] == pytest.approx([single_window_row["basic_di"]], abs=0.001)


def test_timeline_is_continuous_across_blocks(file_scorer):
    reference = np.hstack([make_music(2.0, seed) for seed in range(12)])
    timeline = file_scorer(reference, insert_fault(reference, 21.8, 0.2), TWO_MODELS, timeline=True)["timeline"]
    assert len(timeline["basic_odg"]) == 24 and np.argmin(timeline["basic_odg"]) == 21


@pytest.fixture
def directories(tmp_path):
    write_audio_file(tmp_path / "r/a.wav", MUSIC)
    for name, test in (("fine", add_noise(MUSIC, 70)), ("=lost", insert_fault(MUSIC, 3.3, 0.2))):
        write_audio_file(tmp_path / f"t/{name}/a.wav", test)
    return tmp_path / "r", tmp_path / "t"


def test_the_command_writes_json_and_a_timeline_and_fails_below_a_grade(directories, tmp_path):
    flags = f"--model={TWO_MODELS}", f"--output={tmp_path}/s.JSON", f"--timeline={tmp_path}/t.csv", "--fail_below=-0.3"
    stdout, stderr = run_command(
        "score",
        f"--reference_dir={directories[0]}",
        f"--test_dir={directories[1]}",
        "--quiet",
        *flags,
        expected_status=3,
    )
    assert not stdout and all("under -0.3" in line and "=lost" in line for line in stderr.splitlines()) and stderr
    dropout_row, clean_row = json.loads((tmp_path / "s.JSON").read_text())
    assert (dropout_row["condition"], clean_row["delay"], clean_row["error"]) == ("=lost", 0, "") and clean_row[
        "basic_odg"
    ] > -0.3
    worst_row = min(read_csv_rows(tmp_path / "t.csv"), key=lambda row: float(row["two_f_mushra"]))
    assert (worst_row["condition"], worst_row["start"]) == ("'=lost", "3.072")

    pair = directories[0] / "a.wav", directories[1] / "fine/a.wav"
    stdout, _ = run_command("score", *pair, *flags, f"--output={tmp_path}/one.json", f"--plot={tmp_path}/p.png")
    (single_pair_row,) = json.loads((tmp_path / "one.json").read_text())
    assert (
        single_pair_row["two_f_mushra"] == clean_row["two_f_mushra"]
        and f"basic_odg: {clean_row['basic_odg']}" in stdout
    )
    assert len(read_csv_rows(tmp_path / "t.csv")) == 6 and (tmp_path / "p.png").stat().st_size > 10_000


def test_json_and_timeline_outputs_resume_and_overwrite_no_other_file(directories, tmp_path):
    options, corpus = Options(load_prefixed_models(TWO_MODELS), timeline=True), listing.match_directories(*directories)
    output, timeline = tmp_path / "s.json", tmp_path / "t.json"
    score_corpus(corpus, output, options, timeline=timeline)
    original_bytes = output.read_bytes(), timeline.read_bytes()

    def replay_stored_results(pairs, _):
        results = list(pairs)
        assert all(isinstance(result, Scored | FailedResult) for result in results)
        yield list(enumerate(results))

    for overwrite in (False, True):
        score_corpus(corpus, output, options, timeline=timeline, overwrite=overwrite, score=replay_stored_results)
        assert (output.read_bytes(), timeline.read_bytes()) == original_bytes

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score_corpus(corpus, output, options, timeline=timeline, score=raise_interrupt)
    (tmp_path / "pairs.csv").write_text("reference,test,start,end\na,b,1,2\n")
    for unrelated_path in (output, tmp_path / "pairs.csv", directories[0] / "a.wav"):
        with pytest.raises(jaxpeaq.InputError, match="not written as a timeline"):
            score_corpus(corpus, tmp_path / "new.csv", options, timeline=unrelated_path)
    with pytest.raises(jaxpeaq.InputError, match="not a score table"):
        score_corpus(corpus, timeline, options, overwrite=True)
    assert (output.read_bytes(), timeline.read_bytes()) == original_bytes
