"""Two processes on loopback, of which one lags by more than Gloo's 30 s connection timeout."""

import pytest

from tests.support import (
    PROCESS_LAG_SECONDS,
    add_noise,
    make_music,
    run_command,
    start_two_processes,
    wait_for_exit,
    write_audio_file,
)


@pytest.fixture
def corpus_flags(tmp_path):
    write_audio_file(tmp_path / "r.wav", make_music(), subtype="PCM_16")
    for n in range(4):
        write_audio_file(tmp_path / f"{n}.wav", add_noise(make_music(), 40 + n), subtype="PCM_16")
    (tmp_path / "pairs.csv").write_text("reference,test\n" + "\n".join(f"r.wav,{n}.wav" for n in range(4)))
    return f"--pairs={tmp_path}/pairs.csv", f"--output={tmp_path}/scores.csv"


def test_merge_waits_for_a_delayed_shard_and_blocks_no_other_process(corpus_flags, tmp_path):
    delayed_function = "jaxpeaq.corpus.score_table:score_corpus"
    with start_two_processes(
        "score", *corpus_flags, lags=[(delayed_function, "2=5"), (delayed_function, f"1={PROCESS_LAG_SECONDS}")]
    ) as (merging_process, delayed_process):
        wait_for_exit(delayed_process)
        assert merging_process.poll() is None and not (tmp_path / "scores.csv").exists()
        wait_for_exit(merging_process)
    run_command("score", corpus_flags[0], f"--output={tmp_path}/alone.csv")
    assert (tmp_path / "scores.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()


def test_failing_process_reports_its_error_and_terminates_the_cluster(corpus_flags, tmp_path):
    (tmp_path / "scores.shard-1-of-2.csv").write_text("mine")
    with start_two_processes("score", *corpus_flags) as (other_process, failing_process):
        assert "not this command's" in wait_for_exit(failing_process, expected_status=1)[1]
        other_process.communicate(timeout=200)
        assert other_process.returncode
