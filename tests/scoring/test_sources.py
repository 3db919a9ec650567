"""Bytes, open files, dicts and iterators as input to `score_files` and `score_arrays`."""

import io
import itertools
import tarfile

import numpy as np
import pytest
import soundfile

import jaxpeaq
from jaxpeaq.io.audio.reading import InMemoryFile
from jaxpeaq.io.audio.recording import FileSource
from tests.manual.pages import CODE_BLOCK_PATTERN, read_section
from tests.support import add_noise, make_music, resample_audio, write_audio_file

REFERENCE = make_music()
TEST = add_noise(REFERENCE, 45)


@pytest.fixture
def paths(tmp_path):
    return write_audio_file(tmp_path / "r.wav", REFERENCE), write_audio_file(tmp_path / "t.wav", TEST)


@pytest.mark.parametrize(
    ("suffix", "subtype", "channel_count", "seconds"),
    [
        ("wav", "PCM_24", 2, 1),
        ("flac", "PCM_16", 6, 1),
        ("flac", "PCM_16", 1, 41),
        ("mp3", "MPEG_LAYER_III", 2, 1),
        ("ogg", "OPUS", 2, 1),
        ("caf", "ALAC_16", 2, 1),
    ],
)
def test_bytes_decode_as_their_file_does_on_every_read(tmp_path, suffix, subtype, channel_count, seconds):
    audio = np.random.default_rng(0).uniform(-0.1, 0.1, (channel_count, 8_000 * seconds))
    path = write_audio_file(tmp_path / f"a.{suffix}", audio, 8_000, subtype)
    expected = np.concatenate([block for _, block in FileSource(path).read_blocks()])
    source = FileSource(InMemoryFile("a", path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(np.concatenate([block for _, block in source.read_blocks()]), expected)
        source.check_unchanged()


def test_every_type_of_signal_scores_as_its_file_does(paths):
    reference_file, contents = io.BytesIO(), [path.read_bytes() for path in paths]
    soundfile.write(reference_file, REFERENCE.T, 48_000, "FLOAT", format="WAV")  # This leaves it at its end.
    with paths[1].open("rb") as test_file:
        pairs = [
            paths,
            contents,
            (bytearray(contents[0]), memoryview(contents[1])),
            (reference_file, test_file),
            (reference_file, test_file),
            ({"bytes": contents[0], "path": None}, {"bytes": None, "path": str(paths[1])}),
            ({"array": REFERENCE.astype(float), "sampling_rate": 48_000, "path": "absent.wav"}, (TEST, 48_000)),
        ]
        expected, *actual = jaxpeaq.score_files(pairs) + jaxpeaq.score_arrays(pairs, sample_rate=8_000)
    assert not expected["error"] and all(row == pytest.approx(expected, abs=1e-4) for row in actual)


def test_pair_with_two_sample_rates_scores_as_its_files_do(paths):
    test = resample_audio(TEST, 32_000)
    pairs = [(paths[0], write_audio_file(paths[1], test, 32_000)), (REFERENCE, test)]
    expected, actual = jaxpeaq.score_arrays(pairs, sample_rate=(48_000, 32_000))
    assert not expected["error"] and actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("mode", ["r", "r|*"])
def test_members_of_a_tar_shard_score_as_their_files_do(paths, tmp_path, monkeypatch, mode):
    monkeypatch.chdir(tmp_path)
    with tarfile.open("shard-000.tar", "w") as shard:
        for path in paths * 2:
            shard.add(path, path.name)

    def iterate_open_members():
        with tarfile.open("shard-000.tar", mode) as shard:
            yield from ((paths[0], shard.extractfile(member)) for member in shard if member.name == "t.wav")

    namespace = {"itertools": itertools, "tarfile": tarfile, "jaxpeaq": jaxpeaq}
    exec(CODE_BLOCK_PATTERN.search(read_section("docs/training-loops.md", "Datasets"))[2], namespace)
    expected = [pytest.approx(jaxpeaq.score_files([paths])[0], abs=1e-4)] * 2
    assert namespace["rows"] == expected and jaxpeaq.score_files(iterate_open_members()) == expected


def test_generator_may_reuse_its_buffer():
    tests, buffer = [add_noise(REFERENCE, snr) for snr in (30, 45, 60)], np.empty_like(TEST)
    actual = jaxpeaq.score_arrays((REFERENCE, np.multiply(test, 1, out=buffer)) for test in tests)
    expected = jaxpeaq.score_arrays([(REFERENCE, test) for test in tests])
    assert [row["odg"] for row in actual] == pytest.approx([row["odg"] for row in expected], abs=1e-4)


def test_invalid_signal_fails_only_its_row(paths):
    with paths[1].open("rb") as closed_file:
        content = closed_file.read()
    tests_by_message = {
        "test: truncated": content[:-1000],
        "clip.wav: truncated": {"bytes": content[:-1000], "path": "clip.wav"},
        "test: ": b"",
        "t.wav: it cannot be read": closed_file,
        "text mode": io.StringIO("RIFF"),
        '"sampling_rate"': {"array": TEST, "path": str(paths[1])},
        "sample_rate must be": {"array": TEST, "sampling_rate": None},
        "cannot be converted": ([[0.0, 0.1], [0.0]], 48_000),
        "use score_arrays": TEST,
        "not NoneType": None,
    }
    *failed_rows, scored_row = jaxpeaq.score_files((paths[0], test) for test in [*tests_by_message.values(), content])
    for message, row in zip(tests_by_message, failed_rows, strict=True):
        assert message in row["error"]
    assert not scored_row["error"]


@pytest.mark.parametrize("pairs", [["ab"], [{"reference": "a", "test": "b"}], [("a", "b", "c")], [1]])
def test_element_that_is_not_a_pair_raises(pairs):
    with pytest.raises(jaxpeaq.InputError, match=r"must be \(reference, test\)"):
        jaxpeaq.score_files(pairs)
