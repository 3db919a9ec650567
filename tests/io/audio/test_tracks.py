"""Files whose left and right channels are two mono tracks."""

import io

import av
import numpy as np
import pytest
from av.stream import Disposition

from jaxpeaq.errors import InputError
from jaxpeaq.io.audio import reading
from tests.io.audio.media import MUSIC, decode_bytes, encode_music, mux_two_tracks
from tests.support import SAMPLE_RATE


def mux_mono_tracks(muxer, codec="pcm_s16le", channels=MUSIC, *, layouts=(), languages=(), rates=(), starts=()):
    """The first track is the default. Each sequence has a value for each track, or is empty."""
    with av.open(file := io.BytesIO(), "w", muxer) as container:
        streams, frames = [], []
        for index, samples in enumerate(channels):
            layout = layouts[index] if layouts else "mono"
            streams.append(container.add_stream(codec, rates[index] if rates else SAMPLE_RATE, layout=layout))
            streams[-1].metadata["language"] = languages[index] if languages else "und"
            frames.append(av.AudioFrame.from_ndarray(samples[None].copy(), "flt", layout))
            frames[-1].sample_rate, frames[-1].pts = SAMPLE_RATE, starts[index] if starts else 0
        streams[0].disposition = Disposition.default
        for stream, frame in zip(streams, frames, strict=True):
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    ("muxer", "codec"),
    [("mov", "pcm_s24le"), ("matroska", "flac"), ("mp4", "aac"), ("ogg", "libopus"), ("mpegts", "mp2")],
)
def test_two_mono_tracks_are_joined_on_request_and_otherwise_rejected(tmp_path, muxer, codec):
    content = mux_mono_tracks(muxer, codec)
    with pytest.raises(InputError, match="--track=1,2"):
        decode_bytes(tmp_path, content)
    left, right = (decode_bytes(tmp_path, content, track=number)[0] for number in (1, 2))
    stereo, warnings = decode_bytes(tmp_path, content, track=(1, 2))
    assert not warnings and not np.array_equal(left, right)
    np.testing.assert_array_equal(stereo, np.hstack([left, right]))
    np.testing.assert_array_equal(reading.read_audio(tmp_path / "input", SAMPLE_RATE, track=(2, 1)), stereo[:, ::-1])
    assert reading.read_channel_names(tmp_path / "input", track=(1, 2)) == ("FL", "FR")
    assert reading.read_sample_rate(tmp_path / "input", track=(1, 2)) == SAMPLE_RATE


def test_tracks_labelled_left_and_right_are_joined_by_default(tmp_path):
    content = mux_mono_tracks("mov", channels=MUSIC[::-1], layouts=("FR", "FL"))
    np.testing.assert_allclose(decode_bytes(tmp_path, content)[0].T, MUSIC, atol=1e-4)


def test_only_different_languages_make_a_mono_default_unambiguous(tmp_path):
    content = mux_mono_tracks("matroska", languages=("eng", "deu"))
    np.testing.assert_allclose(decode_bytes(tmp_path, content)[0].T, MUSIC[:1], atol=1e-4)
    for languages in (("eng", "eng"), ("eng", "und"), ("eng", "eng", "deu", "deu")):
        channels = [*MUSIC, *MUSIC][: len(languages)]
        with pytest.raises(InputError, match="--track=1,2"):
            decode_bytes(tmp_path, mux_mono_tracks("matroska", channels=channels, languages=languages))


@pytest.mark.parametrize(("start", "end"), [(SAMPLE_RATE // 2, 2 * SAMPLE_RATE), (0, SAMPLE_RATE)])
def test_a_shorter_track_is_padded_on_the_file_timeline(tmp_path, start, end):
    content = mux_mono_tracks("matroska", channels=[MUSIC[0], MUSIC[1, start:end]], starts=(0, start))
    expected = MUSIC.copy()
    expected[1, :start] = expected[1, end:] = 0
    actual, warnings = decode_bytes(tmp_path, content, track=(1, 2))
    np.testing.assert_allclose(actual.T, expected, atol=1e-4)
    assert warnings == {"gaps"}


def test_only_two_mono_tracks_with_equal_sample_rates_can_be_joined(tmp_path):
    for content, track, message in (
        (mux_two_tracks(1), (1, 2), "only two different mono tracks"),
        (mux_mono_tracks("mov", rates=(SAMPLE_RATE, 32_000)), (1, 2), "same sample rate"),
        (mux_mono_tracks("mov"), (1, 1), "two different"),
        (mux_mono_tracks("mov"), (1, 3), "no track 3"),
    ):
        with pytest.raises(InputError, match=message):
            decode_bytes(tmp_path, content, track=track)


@pytest.mark.parametrize("format_name", ["wav", "mka"])
def test_a_file_with_one_track_ignores_a_pair(tmp_path, format_name):
    np.testing.assert_allclose(decode_bytes(tmp_path, encode_music(format_name), track=(1, 2))[0].T, MUSIC, atol=1e-4)


def test_parse_track_accepts_only_one_or_two_distinct_numbers():
    assert list(map(reading.parse_track, ("2", "1,2", " 12 , 3 "))) == [2, (1, 2), (12, 3)]
    for text in ("", "0", "-1", "1,", "1,1", "1,0", "1,2,3", "1.5", "left", "9" * 5000):
        with pytest.raises(InputError, match="--track must be"):
            reading.parse_track(text)
