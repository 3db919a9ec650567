"""Worker processes: results, crash recovery and cleanup."""

import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import jaxpeaq
from jaxpeaq.grading.registry import load_model
from jaxpeaq.scoring import pool, worker
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.records import Options
from tests.support import add_noise, make_music, start_python, wait_for_exit, write_audio_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are threads on this system")
OPTIONS = Options(load_model("basic"), worker_count=2)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Sorted by condition, so that the rows of one reference are not adjacent."""
    directory, clips = tmp_path_factory.mktemp("pairs"), [make_music(2.0, seed)[:1] for seed in range(3)]
    references = [
        write_audio_file(directory / f"r{seed}.wav", clip, subtype="PCM_16") for seed, clip in enumerate(clips)
    ]
    return [
        (reference, write_audio_file(directory / f"t{snr}{reference.name}", add_noise(clip, snr), subtype="PCM_16"))
        for snr in range(30, 50, 2)
        for reference, clip in zip(references, clips, strict=True)
    ]


def list_workers(process):
    return [child for child in process.children() if "LokyProcess" in " ".join(child.cmdline())]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_process_scores_equal_thread_scores_without_loading_jax(pairs):
    with closing(score_pairs(pairs, OPTIONS)) as results:
        rows = [next(results).to_columns()]
        libraries = [" ".join(m.path for m in child.memory_maps()) for child in list_workers(psutil.Process())]
        rows += [result.to_columns() for result in results]
    assert rows == jaxpeaq.score_files(pairs) and not list_workers(psutil.Process())
    assert any("numpy" in paths for paths in libraries) and not any("jaxlib" in paths for paths in libraries)


def test_a_shared_reference_is_decoded_once_in_any_row_order(pairs, monkeypatch):
    opened_paths, open_file = [], worker.FileSource
    monkeypatch.setattr(
        worker, "FileSource", lambda path, **options: opened_paths.append(path) or open_file(path, **options)
    )
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    jaxpeaq.score_files(pairs)
    assert sorted(opened_paths) == sorted({path for pair in pairs for path in pair})


def test_a_killed_worker_fails_no_pair(pairs):
    with closing(score_pairs(pairs * 4, OPTIONS)) as results:
        rows = [next(results).to_columns()]
        for child in list_workers(psutil.Process()):
            child.kill()
        rows += [result.to_columns() for result in results]
    assert rows == jaxpeaq.score_files(pairs) * 4


def test_a_pair_that_crashes_its_worker_is_the_only_one_that_fails(pairs, tmp_path, monkeypatch):
    """A start-up hook makes the worker process exit when it opens one file, as a fault in a decoder would."""
    hook = "lambda event, arguments: event == 'open' and str(arguments[0]).endswith('fatal.wav') and os._exit(1)"
    (tmp_path / "sitecustomize.py").write_text(f"import os, sys; sys.addaudithook({hook})")
    monkeypatch.setitem(pool._WORKER_ENVIRONMENT, "PYTHONPATH", str(tmp_path))
    fatal = write_audio_file(tmp_path / "fatal.wav", make_music()[:1])
    rows = jaxpeaq.score_files([*pairs[:5], (pairs[0][0], fatal), *pairs[5:]], workers=2)
    assert "fatal.wav: the worker process crashed" in rows.pop(5)["error"]
    assert rows == jaxpeaq.score_files(pairs)


def test_a_script_needs_no_main_guard(pairs, tmp_path):
    files = [list(map(str, pair)) for pair in pairs[:4]]
    (tmp_path / "script.py").write_text(
        f"import jaxpeaq\nprint('started')\nprint([row['delay'] for row in jaxpeaq.score_files({files}, workers=2)])"
    )
    assert wait_for_exit(start_python(tmp_path / "script.py"))[0] == "started\n[0, 0, 0, 0]\n"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_shared_memory_outlives_the_command(pairs, tmp_path, signal_number):
    (tmp_path / "pairs.csv").write_text("reference,test\n" + "".join(f"{a},{b}\n" for a, b in pairs) * 300)
    output = tmp_path / "out.csv"
    flags = f"--pairs={tmp_path}/pairs.csv", f"--output={output}", "--workers=2"
    process = start_python(
        "-m", "launch.score", *flags, start_new_session=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    )
    wait_until(lambda: output.exists() and output.read_bytes().count(b"\n") > 1, timeout=300)
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(list_workers(psutil.Process(process.pid))) == 2
    assert not [m.path for child in children for m in child.memory_maps() if "/dev/shm" in m.path and m.size > 1 << 16]
    (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)  # Ctrl-C goes to the group.
    assert "Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    assert process.returncode and not list(Path("/dev/shm").glob(f"*-{process.pid}-*"))
