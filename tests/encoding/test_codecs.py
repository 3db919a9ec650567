"""Bit rate checks, and user-supplied encoder commands."""

import sys

import numpy as np
import pytest
from scipy.signal import correlate

from jaxpeaq.ear.head_model import compute_sphere_responses
from jaxpeaq.encoding import codecs, commands
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.reading import read_audio
from jaxpeaq.scenes import building
from tests.support import make_music, read_csv_rows, write_audio_file


@pytest.mark.parametrize(
    ("codec", "kbps"), [("mp3", 8), ("mp3", 24), ("mp3", 100), ("ac3", 500), ("aac", 8), ("flac", 64)]
)
def test_unsupported_bitrate_is_rejected(codec, kbps):
    with pytest.raises(InputError, match=f"{codec} cannot give {kbps} kbit/s"):
        codecs.apply_codec(make_music().T, codec, kbps)


def test_measured_bitrate_is_recorded(tmp_path):
    scenes, ladder = building.synthesise_scenes(1, 1), building.LadderOptions(["mp3", "opus"], None, [32])
    table = read_csv_rows(building.build_scenes(tmp_path / "out", scenes, compute_sphere_responses, ladder))
    actual = {row["codec"]: float(row["actual_kbps"]) for row in table if row["kbps"] == "32"}
    assert actual["mp3"] == 32 and 20 < actual["opus"] < 50 and actual["opus"] != 32
    with pytest.raises(InputError, match="gives 32 kbit/s"):
        building.build_scenes(tmp_path / "low", scenes, compute_sphere_responses, ladder._replace(kbps=[32, 16]))
    assert not (tmp_path / "low").exists()


def test_command_preserves_windows_paths(tmp_path):
    reference, script = write_audio_file(tmp_path / "a.wav", make_music()), tmp_path / "copy file.py"
    script.write_text(
        "import pathlib, shutil, sys; shutil.copy(*sys.argv[1:3])\n"
        "pathlib.Path(__file__).with_name('words').write_text('|'.join(sys.argv[3:]))"
    )
    paths = r'C:\tools\enc.exe "C:\Program Files\x y" \\server\share\#1 .\{kbps}.cfg'
    decoded = commands.apply_command(reference, f'"{sys.executable}" "{script}" {{input}} {{output}} {paths}', 64)
    assert np.array_equal(decoded, make_music().T)
    assert (tmp_path / "words").read_text() == r"C:\tools\enc.exe|C:\Program Files\x y|\\server\share\#1|.\64.cfg"


def test_backslash_escapes_a_space_except_on_windows(tmp_path, monkeypatch):
    reference = write_audio_file(tmp_path / "a.wav", make_music())
    for platform, program in (("linux", "no such:"), ("win32", r"no\\:")):
        monkeypatch.setattr(sys, "platform", platform)
        with pytest.raises(InputError, match=f"cannot start {program}"):
            commands.apply_command(reference, r"no\ such {input}", 64)


@pytest.mark.parametrize("sample_rate", [8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000])
def test_mp3_preserves_length_and_has_no_delay_at_every_sample_rate(tmp_path, sample_rate):
    noise = 0.1 * np.random.default_rng(0).standard_normal((sample_rate + 137, 2), np.float32)
    max_kbps = 320 if sample_rate >= 32_000 else 160 if sample_rate >= 16_000 else 64
    for kbps in (32, 64, max_kbps):
        actual_kbps, _ = codecs.encode_blocks([noise], "mp3", kbps, sample_rate, tmp_path / "coded.mp3")
        decoded = read_audio(tmp_path / "coded.mp3", sample_rate)
        assert actual_kbps == pytest.approx(kbps, rel=0.01) and decoded.shape == noise.shape
        assert np.argmax(correlate(decoded[:, 0], noise[:, 0])) == len(noise) - 1
