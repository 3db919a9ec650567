"""The design, the clips and the files of a questionnaire."""

import io
import re
import shutil
from itertools import combinations

import numpy as np
import pytest
import soundfile
from hypothesis import example, given, strategies
from scipy.signal import butter, fftconvolve, sosfilt

from jaxpeaq import InputError
from jaxpeaq.scenes.synthesis import song
from jaxpref.questionnaire.clips import build_clips
from jaxpref.questionnaire.design import design_questionnaires
from jaxpref.questionnaire.site import write_questionnaire
from tests.questionnaire.support import build_study, write_recordings
from tests.support import make_music, resample_audio, write_audio_file


def read_tree(directory):
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*.*")}


def decode_clips(paths, **options):
    return [soundfile.read(io.BytesIO(content), dtype="float32")[0] for content in build_clips(paths, **options)]


@given(strategies.integers(2, 9), strategies.integers(1, 12), strategies.integers(0, 99))
@example(5, 7, 0)
def test_design_has_every_pair_once_and_is_balanced(device_count, song_count, seed):
    design = design_questionnaires(device_count, song_count, np.random.default_rng(seed))
    questions = design.reshape(-1, 3).tolist()
    assert sorted((index, min(a, b), max(a, b)) for index, a, b in questions) == [
        (index, *pair) for index in range(song_count) for pair in combinations(range(device_count), 2)
    ]
    for questionnaire in design:
        assert set(questionnaire[:, 0]) == set(range(song_count))
        assert np.ptp(np.bincount(questionnaire[:, 1:].ravel(), minlength=device_count)) <= 1
    order_counts = np.zeros((device_count, device_count))
    np.add.at(order_counts, tuple(np.array(questions)[:, 1:].T), 1)
    assert np.abs(order_counts - order_counts.T).max() <= 1


def test_the_papers_study_is_blind_and_fixed_by_its_seed(tmp_path):
    devices, songs = ["<script>", *(f"handset{n}" for n in range(4))], [f"melody{n}" for n in range(7)]
    key = build_study(tmp_path, devices=devices, songs=songs, volumes=("loudest", "moderate"), seconds=0.05)
    assert [len(questions) for questions in key.questionnaires] == [14] * 10
    published = read_tree(tmp_path / "site")
    assert len(published) == 71 and len({len(content) for content in published.values()}) == 2
    assert not re.search("handset|melody|loudest|moderate|<script>|u003cscript", str(published))
    for seed in (0, 1):
        other_key = write_questionnaire(
            tmp_path / "recordings", tmp_path / f"site{seed}", tmp_path / f"study{seed}", seed=seed, align=False
        )
        orders = [[(k.clips[a][:3], k.clips[b][:3]) for a, b in k.questionnaires[0]] for k in (key, other_key)]
        assert (read_tree(tmp_path / f"site{seed}") == published) == (orders[0] == orders[1]) == (seed == 0)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
def test_clips_are_the_recordings_samples_in_the_common_range(tmp_path, subtype):
    music, lead_counts, tail_counts = make_music(3.0), (9000, 100, 120_000), (50, 70_000, 3000)
    paths = [
        write_audio_file(tmp_path / f"{gain}.flac", np.pad(gain * music, ((0, 0), padding)), subtype=subtype)
        for gain, *padding in zip((1, 0.1, -0.5), lead_counts, tail_counts, strict=True)
    ]
    for clip, path, lead_count in zip(decode_clips(paths), paths, lead_counts, strict=True):
        expected = soundfile.read(path, dtype="float32")[0][lead_count - 100 : lead_count + music.shape[1] + 50]
        np.testing.assert_array_equal(clip, expected)


@pytest.mark.parametrize("noise_rms", [0.002, 0.01])
def test_simulated_room_recordings_in_different_formats_are_aligned(tmp_path, noise_rms):
    rng, music, paths = np.random.default_rng(0), song(1, 6, 48_000), []
    for cutoff, padding, sample_rate in ((150, (20_000, 130_000), 48_000), (900, (140_000, 15_000), 44_100)):
        response = np.r_[1, 0.02 * rng.standard_normal(9600) * np.exp(-np.arange(9600) / 2000)]
        audio = sosfilt(butter(2, cutoff, "high", fs=48_000, output="sos"), np.tanh(2 * music) / 4)
        audio = np.pad(fftconvolve(audio, response), padding)
        audio = resample_audio(audio + rng.normal(0, noise_rms, len(audio)), sample_rate)
        audio = np.stack([audio] * (1 + len(paths)))
        paths.append(write_audio_file(tmp_path / f"{cutoff}.wav", audio, sample_rate))
    a, b = decode_clips(paths)
    assert a.shape == b.shape and a.shape[1] == 2
    assert [np.argmax(np.abs(clip[:, 0]) > 0.055) for clip in (a, b)] == pytest.approx([20_000] * 2, abs=480)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.random.default_rng(0).normal(0, 0.1, 48_000), "does not match"),
        (np.zeros(48_000), "is silent"),
        (np.full(16_000 * 61, 0.1), "longer than the limit of 60 s"),
    ],
    ids=["unrelated", "silent", "long"],
)
def test_unusable_recording_is_named(tmp_path, audio, message):
    paths = [
        write_audio_file(tmp_path / name, x, 16_000) for name, x in (("a.wav", song(0, 3, 16_000)), ("b.wav", audio))
    ]
    with pytest.raises(InputError, match=f"b.wav.* {message}"):
        build_clips(paths)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("alder/waltz.wav", "alder/polka.wav", "1 recording.* missing: birch/polka"),
        ("alder/waltz.wav", "alder/Waltz.flac", "the same song and device"),
        ("alder/waltz.wav", "waltz.wav", "at one depth"),
    ],
)
def test_inconsistent_layout_is_rejected_before_any_output(tmp_path, source, target, message):
    recordings = write_recordings(tmp_path / "recordings")
    shutil.copy(recordings / source, recordings / target)
    with pytest.raises(InputError, match=message):
        write_questionnaire(recordings, tmp_path / "site", tmp_path / "study")
    assert list(tmp_path.iterdir()) == [recordings]


@pytest.mark.parametrize(
    ("output", "study", "seed", "message"),
    [
        ("new", "new/private", 0, "would publish the key"),
        (".", "../other", 0, "would publish the recordings"),
        ("recordings/site", "new", 0, "among the recordings"),
        ("new", "study", 1, "the key of a study with other"),
        ("site", "new", 1, "not this study's page"),
        ("site", "study", 0, "index.html was modified"),
    ],
)
def test_private_files_are_not_published_and_existing_ones_are_not_replaced(tmp_path, output, study, seed, message):
    assert build_study(tmp_path) == build_study(tmp_path)
    with (tmp_path / "site/index.html").open("a") as page:
        page.write("<p>An addition</p>")
    files = read_tree(tmp_path)
    with pytest.raises(InputError, match=message):
        write_questionnaire(tmp_path / "recordings", tmp_path / output, tmp_path / study, seed=seed, align=False)
    assert read_tree(tmp_path) == files
