"""Behaviour common to all commands: help, one-line errors and the compilation cache."""

import pytest

from tests.support import run_command, run_script


@pytest.mark.parametrize(
    "arguments",
    [
        ("score", "--modle=x"),
        ("score", "a.wav"),
        ("score", "a.wav", "b.wav"),
        ("score", "a.wav", "b.wav", "--fail_below=80"),
        ("fit",),
        ("train", "--fold=8"),
    ],
)
def test_usage_error_prints_one_line(arguments):
    _, stderr = run_command(*arguments, expected_status=1)
    assert stderr.startswith("error: ") and stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("command", "expected_flag", "unrelated_flag"),
    [("score", "--pairs", "--fold"), ("port_panns", "--output", "--pairs")],
)
def test_help_succeeds_and_omits_flags_of_other_commands(command, expected_flag, unrelated_flag):
    stdout, _ = run_command(command, "--help")
    assert expected_flag in stdout and unrelated_flag not in stdout


def test_a_truncated_entry_in_the_compilation_cache_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    run_script("cached_function")
    (entry,) = tmp_path.rglob("*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    stdout, stderr = run_script("cached_function")
    assert stdout == "42\n" and "Error reading" not in stderr and entry.stat().st_size > 100


def test_text_outside_the_output_encoding_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252:strict")
    (tmp_path / "s.csv").write_text("item,condition,odg\n1,Ж,-1\n1,b,-2\n2,Ж,-1.5\n2,b,-2\n", encoding="utf-8")
    assert r"\u0416" in run_command("compare", f"--scores={tmp_path}/s.csv")[0]
    assert r"\u0416" in run_command("compare", f"--scores={tmp_path}/Ж.csv", expected_status=1)[1]
