"""Scoring of files in the common audio formats, and the errors for invalid files."""

import av
import numpy as np
import pytest

from jaxpeaq.io.audio.decoding import part
from jaxpeaq.io.audio.decoding.byte_reader import ByteReader
from tests.support import SAMPLE_RATE, make_music, parametrize_models, resample_audio, write_audio_file

MUSIC = make_music(4.0)


def encode_file(path, audio, codec, sample_rate, bit_rate, **options):
    layout = "stereo" if len(audio) == 2 else "mono"
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, sample_rate, layout=layout)
        stream.codec_context.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio), "fltp", layout)
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.fixture(scope="module")
def encoded_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    file_formats = [
        ("16.wav", "PCM_16", "WAV", SAMPLE_RATE),
        ("24.WAV", "PCM_24", "WAVEX", 96_000),
        ("32.wav", "PCM_32", "RF64", 192_000),
        ("a.flac", "PCM_16", "FLAC", 44_100),
        ("a.aiff", "PCM_24", "AIFF", 8000),
        ("a.ogg", "VORBIS", "OGG", 44_100),
        ("a.opus", "OPUS", "OGG", SAMPLE_RATE),
        ("a.mp3", "MPEG_LAYER_III", "MP3", 44_100),
    ]
    files = [
        write_audio_file(directory / name, resample_audio(MUSIC, sample_rate), sample_rate, subtype, format=file_format)
        for name, subtype, file_format, sample_rate in file_formats
    ]
    files.append(encode_file(directory / "a.m4a", MUSIC, "aac", 44_100, 128_000, movflags="faststart"))
    files.append(encode_file(directory / "a.aac", MUSIC, "aac", SAMPLE_RATE, 128_000))
    # PyAV has no AMR encoder, but any bits make a valid 12.2 kbit/s frame.
    frames = np.random.default_rng(0).integers(256, size=(200, 31), dtype=np.uint8)
    (directory / "a.amr").write_bytes(b"#!AMR\n" + np.insert(frames, 0, 0x3C, axis=1).tobytes())
    files.append(directory / "a.amr")
    return files


@parametrize_models
def test_every_format_is_scored(file_scorer, encoded_files, model):
    results = {path.name: file_scorer(MUSIC, path, model) for path in encoded_files}
    assert {name: result["error"] for name, result in results.items() if result["error"]} == {}
    assert results["a.aac"]["delay"] == 1024 and results["a.flac"]["delay"] == 0
    assert results["32.wav"]["odg"] > results["a.aiff"]["odg"] + 1


def test_truncated_files_are_rejected(file_scorer, encoded_files, tmp_path):
    for path in encoded_files:
        truncated_path = tmp_path / f"cut-{path.name}"
        truncated_path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
        assert truncated_path.name in file_scorer(MUSIC, truncated_path)["error"]
        if path.suffix not in (".aac", ".amr"):  # These formats can be truncated at a frame boundary undetectably.
            assert "truncated" in file_scorer(truncated_path, truncated_path)["error"], path.name


def test_wav_with_placeholder_sizes_is_not_reported_as_truncated(file_scorer, tmp_path):
    path = write_audio_file(tmp_path / "piped.wav", MUSIC, subtype="PCM_16")
    content = bytearray(path.read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    path.write_bytes(content)
    assert file_scorer(MUSIC, path)["odg"] > 0


@parametrize_models
def test_error_for_an_invalid_file_names_the_file_and_the_cause(file_scorer, tmp_path, model):
    nan_audio = MUSIC.copy()
    nan_audio[1, -5] = np.nan
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "text.m4a").write_text("not audio")
    cases = {
        write_audio_file(tmp_path / "silent.wav", 0 * MUSIC): "silent",
        write_audio_file(tmp_path / "short.wav", MUSIC[:, :9000]): "too short",
        write_audio_file(tmp_path / "empty.wav", MUSIC[:, :0]): "too short",
        write_audio_file(tmp_path / "tiny.wav", MUSIC[:, 500:501]): "too short",
        write_audio_file(tmp_path / "nan.wav", nan_audio): "NaN",
        write_audio_file(tmp_path / "surround.wav", MUSIC[[0, 1, 0, 1, 0]]): "5 channels",
        write_audio_file(tmp_path / "unscaled.wav", 32768 * MUSIC): "full scale",
        tmp_path / "missing.wav": "no such file",
        tmp_path / "text.wav": "not readable as audio",
        tmp_path / "text.m4a": "not readable as audio",
    }
    for path, cause in cases.items():
        result = file_scorer(path, MUSIC, model)
        assert result.keys() == {"error"} and path.name in result["error"] and cause in result["error"]


def test_duration_limit_is_checked_from_the_header(file_scorer, tmp_path, monkeypatch):
    monkeypatch.setattr(part, "MAX_HOURS", 1 / 3600)
    monkeypatch.setattr(ByteReader, "read_into", None)
    assert "limit" in file_scorer(MUSIC, MUSIC)["error"]
