"""Generation of scenes, anchors and bit rate ladders."""

import sys

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.scenes import building
from jaxpeaq.scenes.rendering import apply_low_pass
from tests.support import SAMPLE_RATE, make_music, read_csv_rows, run_command, write_audio_file

NOISE = 0.1 * np.random.default_rng(0).standard_normal(2 * SAMPLE_RATE, np.float32)


def test_anchor_filter_meets_bs_1534():
    impulse = np.eye(SAMPLE_RATE, 1, -SAMPLE_RATE // 2)
    gain_db = 20 * np.log10(np.abs(np.fft.rfft(apply_low_pass(impulse, 3500)[:, 0])) + 1e-12)
    assert np.abs(gain_db[:3500]).max() < 0.1 and gain_db[4000] < -25 and gain_db[4500:].max() < -50


def test_scenes_from_a_codec_and_a_command_can_be_scored_and_plotted(tmp_path):
    foreground_path, background_path = (
        write_audio_file(tmp_path / "a; $(b).wav", make_music()[:1]),
        write_audio_file(tmp_path / "c.wav", NOISE[None]),
    )
    copy_command = (
        f"{sys.executable} -c 'import shutil, sys; shutil.copy(*sys.argv[1:3])' {{input}} {{output}} {{kbps}}"
    )
    flags = (
        f"--output={tmp_path}/out",
        f"--foreground={foreground_path}",
        f"--background={background_path}:-60:-8",
        "--kbps=32,128",
    )
    run_command("scenes", *flags, "--codecs=mp3", f"--encoder={copy_command}")
    pairs = {
        row["condition"]: (tmp_path / "out" / row["reference"], tmp_path / "out" / row["test"])
        for row in read_csv_rows(tmp_path / "out/pairs.csv")
    }
    scores = dict(
        zip(pairs, (r["mushra"] for r in jaxpeaq.score_files(pairs.values(), model="attention")), strict=True)
    )
    assert (
        scores["anchor35"] < scores["anchor70"] and scores["mp3-32"] < scores["mp3-128"] <= scores["command-32"] == 100
    )
    assert "not empty" in run_command("scenes", *flags, expected_status=1)[1]
    stdout, _ = run_command("score", *pairs["mp3-32"], "--model=attention", f"--plot={tmp_path}/mask.png")
    assert "note (mushra): A score is typically" in stdout
    assert (tmp_path / "mask.png").stat().st_size > 10_000


def test_file_created_during_a_build_is_not_replaced(tmp_path):
    user_path = tmp_path / "synthesised-1.wav"

    def save_user_file(_azimuth):
        user_path.write_text("mine")
        return np.eye(8, 2)

    with pytest.raises(FileExistsError):
        building.build_mixes(tmp_path, building.synthesise_scenes(1, 0.5), save_user_file)
    assert user_path.read_text() == "mine"
