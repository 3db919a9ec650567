"""Score tables: row order, failures, resumption, shards and plots."""

import os
import resource
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from jaxpeaq.corpus import listing
from jaxpeaq.corpus.score_table import score_corpus
from jaxpeaq.grading.registry import load_model
from jaxpeaq.report.intervals import compute_mean_and_interval
from jaxpeaq.scoring import preparation
from jaxpeaq.scoring.records import Options
from tests.support import add_noise, make_music, read_csv_rows, run_command, start_python, write_audio_file

BASIC_OPTIONS = Options(load_model("basic"))
PAIR_COUNT = 120


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A directory with pairs of many lengths and their scores from one uninterrupted run, and that run's stdout."""
    directory = tmp_path_factory.mktemp("corpus")
    lines = ["Reference;Test;Condition;odg"]
    for index in range(PAIR_COUNT):
        audio = make_music(7.0)[:1, : 40_000 + 2400 * index]
        write_audio_file(directory / f"r/{index}.wav", audio, subtype="PCM_16")
        write_audio_file(directory / f"t/{index}.wav", add_noise(audio, 40 + 15 * (index % 2), index), subtype="PCM_16")
        lines.append(f"r/{index}.wav;t\\{index}.wav;{('=noisy$_$', 'clean')[index % 2]};-1")
    (directory / "pairs.csv").write_text("\n".join(lines))
    stdout, _ = run_command(
        "score", f"--pairs={directory}/pairs.csv", f"--output={directory}/expected.csv", f"--plot={directory}/p.png"
    )
    return directory, stdout


def make_flags(corpus, output):
    return f"--pairs={corpus[0]}/pairs.csv", f"--output={output}"


def matches_uninterrupted_run(corpus, output):
    return output.read_bytes() == (corpus[0] / "expected.csv").read_bytes()


def test_command_writes_the_table_summary_and_plot(corpus):
    directory, stdout = corpus
    table = read_csv_rows(directory / "expected.csv")
    assert list(table[0]) == [
        "reference",
        "test",
        "condition",
        "input_odg",
        "odg",
        "di",
        "delay",
        "drift_ppm",
        "worst_at",
        "warnings",
        "error",
    ]
    assert [row["reference"] for row in table] == [f"r/{index}.wav" for index in range(PAIR_COUNT)]
    assert (table[0]["condition"], table[0]["input_odg"]) == ("'=noisy$_$", "-1")
    mean, half_width = compute_mean_and_interval([float(row["odg"]) for row in table[1::2]])
    assert f"clean {PAIR_COUNT // 2} 0 {mean:.3f} {mean - half_width:.3f} to {mean + half_width:.3f}" in " ".join(
        stdout.split()
    )
    assert (directory / "p.png").read_bytes().startswith(b"\x89PNG")


def test_single_pair_prints_its_movs_and_writes_its_plot(corpus, tmp_path):
    directory, _ = corpus
    stdout, _ = run_command(
        "score", directory / "r/9.wav", directory / "t/9.wav", "--movs", f"--plot={tmp_path}/pair.png"
    )
    assert (
        f"odg: {read_csv_rows(directory / 'expected.csv')[9]['odg']}\n" in stdout
        and "EHSB: " in stdout
        and "unguarded_odg: " in stdout
    )
    assert (tmp_path / "pair.png").stat().st_size > 10_000


def test_warnings_are_counted_for_a_corpus_and_described_for_a_pair(tmp_path):
    reference = write_audio_file(tmp_path / "r/a.wav", make_music()[:1], subtype="PCM_16")
    test = write_audio_file(tmp_path / "t/a.wav", 0.7 * make_music()[:1], subtype="PCM_16")
    assert "warning (level): The test's level differs" in run_command("score", reference, test)[0]
    summary = score_corpus(
        listing.match_directories(tmp_path / "r", tmp_path / "t"), tmp_path / "out.csv", BASIC_OPTIONS
    )
    assert "level (1 of 1)" in str(summary) and read_csv_rows(tmp_path / "out.csv")[0]["warnings"] == "level"


def test_unmatched_and_corrupt_files_are_reported_without_stopping_the_run(corpus, tmp_path):
    for name in ("r/a/x.wav", "t/a/x.WAV", "r/only.wav", "t/extra.wav", "r/bad.wav"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(corpus[0] / "r/0.wav", tmp_path / name)
    for name in ("t/bad.flac", "t/notes.txt", "t/._x.wav"):
        (tmp_path / name).write_text("?")
    _, stderr = run_command(
        "score", "--reference_dir=r", "--test_dir=t", "--output=out.csv", expected_status=1, cwd=tmp_path
    )
    valid_row, corrupt_row, unmatched_test, unmatched_reference = read_csv_rows(tmp_path / "out.csv")
    assert float(valid_row["odg"]) > 0 and not valid_row["error"]
    assert "bad.flac" in corrupt_row["error"] and not corrupt_row["odg"]
    assert "unmatched" in unmatched_test["error"] and unmatched_reference["error"] in stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(corpus, tmp_path, signal_number):
    output = tmp_path / "out.csv"
    process = start_python(
        "-m", "launch.score", *make_flags(corpus, output), preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    )
    while process.poll() is None and not (output.exists() and output.read_bytes().count(b"\n") > 5):
        time.sleep(0.002)
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode and 0 < len(read_csv_rows(output)) < PAIR_COUNT
    run_command("score", *make_flags(corpus, output))
    assert matches_uninterrupted_run(corpus, output)


def test_a_run_resumes_after_the_disk_fills(corpus, tmp_path):
    output = tmp_path / "out.csv"

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    _, stderr = run_command("score", *make_flags(corpus, output), expected_status=1, preexec_fn=limit_file_size)
    assert "cannot write" in stderr and 0 < len(read_csv_rows(output)) < PAIR_COUNT
    run_command("score", *make_flags(corpus, output))
    assert matches_uninterrupted_run(corpus, output)


@pytest.fixture
def scored_names(monkeypatch):
    """The names of the test files that are scored, and not loaded from the journal."""
    names, align = [], preparation.align_pair
    monkeypatch.setattr(
        preparation, "align_pair", lambda r, t, **keywords: names.append(Path(t.name).name) or align(r, t, **keywords)
    )
    return names


def test_a_row_is_reused_only_while_nothing_has_changed(corpus, tmp_path, scored_names, monkeypatch):
    for name in ("r/0.wav", "t/0.wav", "r/1.wav", "t/1.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(corpus[0] / name, tmp_path / name)

    def list_rescored_names(options=BASIC_OPTIONS):
        scored_names.clear()
        score_corpus(
            listing.match_directories(tmp_path / "r", tmp_path / "t"), tmp_path / "out.csv", options, overwrite=True
        )
        return sorted(scored_names)

    assert list_rescored_names() == ["0.wav", "1.wav"] and list_rescored_names() == []
    before = (tmp_path / "t/1.wav").stat()
    shutil.copyfile(tmp_path / "r/1.wav", tmp_path / "t/1.wav")
    os.utime(tmp_path / "t/1.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list_rescored_names() == ["1.wav"]
    for change in (
        {"align": False},
        {"model": load_model("two_f")},
        {"listening": BASIC_OPTIONS.listening._replace(level=80)},
    ):
        assert len(list_rescored_names(replace(BASIC_OPTIONS, **change))) == 2
    monkeypatch.setattr("jaxpeaq.scoring.records.ARITHMETIC_VERSION", 0)
    assert len(list_rescored_names(replace(BASIC_OPTIONS))) == 2


def test_plot_does_not_overwrite_an_unrelated_file(corpus, tmp_path):
    shutil.copy(corpus[0] / "pairs.csv", tmp_path / "unrelated.png")
    assert "not drawn by" in run_command("score", "a", "b", f"--plot={tmp_path}/unrelated.png", expected_status=1)[1]


def test_merging_shards_scores_only_the_missing_shard(corpus, tmp_path, scored_names):
    for index in (0, 2):
        run_command("score", *make_flags(corpus, tmp_path / "out.csv"), f"--shard={index}/3")
    assert read_csv_rows(tmp_path / "out.shard-2-of-3.csv") == read_csv_rows(corpus[0] / "expected.csv")[2::3]
    score_corpus(listing.read_corpus_table(corpus[0] / "pairs.csv"), tmp_path / "out.csv", BASIC_OPTIONS)
    assert sorted(scored_names) == sorted(f"{index}.wav" for index in range(1, PAIR_COUNT, 3))
    assert matches_uninterrupted_run(corpus, tmp_path / "out.csv")


def test_two_devices_give_the_same_table(corpus, tmp_path):
    run_command("score", *make_flags(corpus, tmp_path / "out.csv"), device_count=2)
    assert matches_uninterrupted_run(corpus, tmp_path / "out.csv")


def test_only_a_run_that_compiles_says_so(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    arguments = corpus[0] / "r/0.wav", corpus[0] / "t/0.wav", "--model=two_f"
    assert [run_command("score", *arguments)[1].count("Compiling") for _ in range(2)] == [1, 0]
