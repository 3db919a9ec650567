"""Encoding of a directory: the pairs table, resumption, and overwrite protection."""

import hashlib
import json
import os
import shutil
import signal
from pathlib import Path

import av
import numpy as np
import pytest

from jaxpeaq.corpus.listing import read_corpus_table
from jaxpeaq.encoding import codecs, manifest
from jaxpeaq.encoding.ladder import parse_ladder
from jaxpeaq.encoding.pipeline import encode_directory
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.reading import decode_audio, read_audio, read_channel_names
from jaxpeaq.io.audio.surround import get_layout
from jaxpeaq.io.tables.text import normalize_name
from jaxpeaq.scenes import building
from tests.support import SAMPLE_RATE, make_music, read_csv_rows, resample_audio, run_command, write_audio_file

CLIP = make_music(0.5)


@pytest.fixture
def masters(tmp_path):
    for seed, name in enumerate("ab"):
        write_audio_file(tmp_path / f"masters/{name}.wav", make_music(0.5, seed), subtype="PCM_16")
    return tmp_path / "masters"


def run_encoding(masters, output_directory, names=("mp3",), commands=(), kbps=("64",)):
    counts = encode_directory(masters, output_directory, parse_ladder(names, commands, kbps), worker_count=2)
    return counts.encoded_count, counts.reused_count, counts.failed_count


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def test_masters_of_any_format_are_encoded_at_the_requested_bitrate(tmp_path):
    formats = {
        "-a b.wav": (44_100, 2),
        "x/y/a.wav": (96_000, 2),
        "x/y/a.flac": (16_000, 1),
        "x/y/A.wav": (SAMPLE_RATE, 1),
    }
    for name, (sample_rate, channel_count) in formats.items():
        write_audio_file(
            tmp_path / "m" / name, resample_audio(CLIP[:channel_count], sample_rate), sample_rate, "PCM_24"
        )
    original_files = read_files(tmp_path / "m")
    assert run_encoding(tmp_path / "m", tmp_path / "out", ["mp3", "opus:96", "aac"], kbps=["128"]) == (12, 0, 0)
    table = read_csv_rows(tmp_path / "out/pairs.csv")
    for row, entry in zip(table, read_corpus_table(tmp_path / "out/pairs.csv").iterate_entries(), strict=True):
        reference, test = (read_audio(Path(path), SAMPLE_RATE) for path in entry.files)
        error = test[: len(reference) - 9] - reference[:-9]
        assert test.shape[1] == reference.shape[1] and error.std() < 0.3 * reference.std()
        assert row["condition"] == f"{row['codec']}-{row['kbps']}"
        assert float(row["actual_kbps"]) == pytest.approx(float(row["kbps"]), rel=0 if row["codec"] == "mp3" else 0.5)
    assert len({normalize_name(row["item"]) for row in table}) == 4 and read_files(tmp_path / "m") == original_files
    assert [row["sample_rate"] for row in table[:3]] == ["44100", "48000", "44100"]
    assert table[0]["encoder"].startswith(f"libmp3lame in PyAV {av.__version__}")


@pytest.mark.parametrize("channel_count", [6, 8])
def test_surround_channel_order_is_preserved(tmp_path, channel_count):
    frequencies_hz = np.array([300, 500, 700, 60, 900, 1100, 1300, 1500])[:channel_count]
    tones = 0.2 * np.sin(2 * np.pi * frequencies_hz * np.arange(SAMPLE_RATE // 2)[:, None] / SAMPLE_RATE)
    (tmp_path / "m").mkdir()
    codecs.encode_blocks([tones], "flac", 0, SAMPLE_RATE, master := tmp_path / "m/a.flac")
    with pytest.raises(InputError, match="mp3 at 320 kbit/s and 48 kHz in [57].1"):
        run_encoding(tmp_path / "m", tmp_path / "out", ["mp3:320"])
    assert run_encoding(tmp_path / "m", tmp_path / "out", ["aac", "opus"], ["cp {input} {output}"], ["384"]) == (
        3,
        0,
        0,
    )
    for row in read_csv_rows(tmp_path / "out/pairs.csv"):
        encoded_path = tmp_path / "out" / row["test"]
        audio = np.concatenate(list(decode_audio(encoded_path, SAMPLE_RATE, surround=True)))[: len(tones)]
        assert np.array_equal(2 * np.abs(np.fft.rfft(audio, axis=0)).argmax(axis=0), frequencies_hz)
        assert get_layout("", read_channel_names(encoded_path)) == get_layout("", read_channel_names(master))


def test_rerun_encodes_only_changed_files(masters):
    output_directory = masters / "coded"
    assert run_encoding(masters, output_directory, ["opus"]) == (2, 0, 0)
    expected = read_files(output_directory)
    assert run_encoding(masters, output_directory, ["opus"]) == (0, 2, 0)
    (output_directory / "opus-64/a.opus").write_bytes(b"cut")
    assert run_encoding(masters, output_directory, ["opus"]) == (1, 1, 0) and read_files(output_directory) == expected
    status = (masters / "b.wav").stat()
    write_audio_file(masters / "b.wav", -CLIP, subtype="PCM_16")
    os.utime(masters / "b.wav", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_encoding(masters, output_directory, ["opus"], kbps=["64", "32"]) == (3, 1, 0)
    write_audio_file(output_directory / "a new master.wav", CLIP)
    assert run_encoding(masters, masters / "other") == (3, 0, 0)


def test_command_reads_a_copy_and_reruns_when_it_changes(masters, tmp_path):
    script, original_files = tmp_path / "codec.sh", read_files(masters)
    script.write_text('mv "$1" "$2"; head -c $(($4 / 16)) /dev/zero > "$3.bin"; echo ran >> "$5"')
    command = f"mine=sh {script} {{input}} {{output}} {{coded}} {{bps}} {tmp_path}/log"
    assert [run_encoding(masters, tmp_path / "out", (), [command]) for _ in range(2)] == [(2, 0, 0), (0, 2, 0)]
    assert [(row["condition"], row["actual_kbps"]) for row in read_csv_rows(tmp_path / "out/pairs.csv")] == [
        ("mine-64", "64.00")
    ] * 2
    assert np.array_equal(
        *(read_audio(path, SAMPLE_RATE) for path in (masters / "a.wav", tmp_path / "out/mine-64/a.wav"))
    )
    assert (
        run_encoding(masters, tmp_path / "out", (), [f"{command} more"]) == (2, 0, 0)
        and read_files(masters) == original_files
    )
    script.write_text('echo junk > "$2"')
    assert run_encoding(masters, tmp_path / "out", ["mp3"], [f"{command} more"]) == (2, 0, 2)


def test_resumed_run_after_sigkill_matches_an_uninterrupted_run(tmp_path, monkeypatch):
    building.build_mixes(tmp_path / "masters", building.synthesise_scenes(2, 0.5), lambda _: np.eye(8, 2))
    (tmp_path / "masters/bad.wav").write_text("?")
    # On its third call, the command writes a partial output and terminates its parent process.
    (tmp_path / "codec.sh").write_text(
        'echo >> count; if [ $(wc -l < count) = 3 ]; then head -c 999 "$1" > "$2"; kill -9 $PPID; else cp "$1" "$2"; fi'
    )
    flags = "--masters=masters", "--codecs=mp3", "--kbps=32,64", "--encoder=sh codec.sh {input} {output}", "--workers=1"
    run_command("encode", *flags, "--output=out", expected_status=-signal.SIGKILL, cwd=tmp_path)
    with (tmp_path / "out" / manifest.MANIFEST_NAME).open("a") as file:
        file.write('\n{"file": "cut sho')
    stdout, stderr = run_command("encode", *flags, "--output=out", expected_status=1, cwd=tmp_path)
    assert "2 coded, 6 already there, 4 failed" in stdout and "bad.wav" in stderr
    monkeypatch.chdir(tmp_path)
    run_encoding(Path("masters"), Path("uninterrupted"), ["mp3"], ["sh codec.sh {input} {output}"], ["32", "64"])
    assert read_files(tmp_path / "out") == read_files(tmp_path / "uninterrupted")


def test_user_files_are_never_overwritten(masters, tmp_path):
    copy_commands, original_files = ["c=cp {input} {output}"], read_files(masters)
    run_encoding(masters, tmp_path / "out", (), copy_commands)
    shutil.copytree(masters, tmp_path / "foreign/c-64")
    cases = [
        (masters, masters, "is the directory of masters"),
        (masters, masters / "a.wav", "is a file"),
        (tmp_path / "out/c-64", tmp_path / "out", "one of the masters"),
        (masters, tmp_path / "foreign", "not written by launch.encode"),
        (masters, tmp_path / "out", "pairs.csv is not as launch.encode wrote it"),
    ]
    (tmp_path / "out/pairs.csv").write_text("mine")
    for directory, output_directory, cause in cases:
        with pytest.raises(InputError, match=cause):
            run_encoding(directory, output_directory, (), copy_commands)
    assert read_files(masters) == read_files(tmp_path / "foreign/c-64") == original_files
    with manifest.open_manifest(tmp_path / "busy"), pytest.raises(InputError, match="another launch.encode"):
        run_encoding(masters, tmp_path / "busy")


@pytest.mark.parametrize(
    ("ladder", "cause"),
    [
        ({"kbps": ["100"]}, "mp3 cannot give 100 kbit/s"),
        ({"kbps": ["fast"]}, "not a number"),
        ({"names": ["../mp3"]}, "no audio encoder"),
        ({"names": ["png"]}, "no audio encoder"),
        ({"commands": ["cp {input}"]}, "must read"),
        ({"commands": ["no-such-program {input} {output}"]}, "cannot start"),
        ({"commands": ["MP3=cp {input} {output}"]}, "two encoders are named"),
    ],
)
def test_invalid_ladder_is_rejected_before_any_write(masters, tmp_path, ladder, cause):
    with pytest.raises(InputError, match=cause):
        run_encoding(masters, tmp_path / "out", **ladder)
    assert not (tmp_path / "out").exists()


def test_bitrate_unsupported_for_some_masters_fails_only_those(masters, tmp_path):
    write_audio_file(masters / "speech.wav", resample_audio(CLIP[:1], 16_000), 16_000)
    assert run_encoding(masters, tmp_path / "out", kbps=["16", "64"]) == (4, 0, 2)


@pytest.mark.parametrize("master_is_modified", [False, True])
def test_valid_audio_saved_over_an_encoded_file_stops_the_run(masters, tmp_path, master_is_modified):
    run_encoding(masters, output_directory := tmp_path / "out")
    codecs.encode_blocks([make_music(0.5, 5).T], "mp3", 96, SAMPLE_RATE, output_directory / "mp3-64/b.mp3")
    if master_is_modified:
        write_audio_file(masters / "b.wav", -CLIP, subtype="PCM_16")
    expected = read_files(output_directory)
    with pytest.raises(InputError, match="b.mp3 is not as launch.encode wrote it"):
        run_encoding(masters, output_directory, kbps=["32", "64"])
    assert read_files(output_directory) == expected


@pytest.mark.parametrize("codec", ["mp3", "opus", "aac"])
def test_truncated_file_is_backed_up_and_encoded_again(masters, tmp_path, codec):
    run_encoding(masters, output_directory := tmp_path / "out", [codec])
    expected, (path,) = read_files(output_directory), output_directory.glob("*/a.*")
    path.write_bytes(truncated_content := path.read_bytes()[: path.stat().st_size // 2])
    assert run_encoding(masters, output_directory, [codec]) == (1, 1, 0) and read_files(output_directory) == expected
    assert [backup.read_bytes() for backup in output_directory.rglob("*.backup")] == [truncated_content]


def test_manifest_of_version_0_3_0_is_read_and_extended(tmp_path):
    (tmp_path / "a.mp3").write_bytes(b"audio")
    entry = {"file": "a.mp3", "content": hashlib.sha256(b"audio").hexdigest()[:32], "recipe": "r", "kbps": 64.0}
    (tmp_path / manifest.MANIFEST_NAME).write_text(
        '{"format": "jax-audio-quality encodings", "version": 1}\n' + json.dumps(entry)
    )
    manifest.EncodingManifest(tmp_path).write_file("b.mp3", b"other audio")
    reopened = manifest.EncodingManifest(tmp_path)
    assert reopened.find_entry("a.mp3", recipe="r") == entry and reopened.find_entry("b.mp3")
    assert reopened.find_entry("a.mp3", recipe="other") is None
