"""Channel order and binaural rendering of 5.1 and 7.1 files."""

import struct

import av
import numpy as np
import pytest

from jaxpeaq.io.audio import surround
from jaxpeaq.io.audio.filtering import filter_blocks
from jaxpeaq.io.audio.reading import read_channel_names
from jaxpeaq.io.audio.recording import FileSource, Recording
from tests.support import SAMPLE_RATE, add_noise, make_music, write_audio_file

CHANNELS = np.vstack([0.4 * make_music(2.0, seed) for seed in range(4)])
CHANNELS[3] = 0.05 * np.sin(np.arange(2 * SAMPLE_RATE) * 2 * np.pi * 60 / SAMPLE_RATE)  # the LFE


def make_sine(hertz, amplitude):
    return amplitude * np.sin(np.arange(2 * SAMPLE_RATE) * 2 * np.pi * hertz / SAMPLE_RATE)


def encode_file(path, audio, codec, layout):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=SAMPLE_RATE, layout=layout)
        frame = av.AudioFrame.from_ndarray(audio.T.reshape(1, -1).copy(), format="flt", layout=layout)
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("channel_count", [6, 8])
def test_damage_in_any_channel_lowers_the_grade(file_scorer, tmp_path, channel_count):
    def write_flac(name, audio):
        return write_audio_file(tmp_path / f"{name}.flac", audio, subtype="PCM_24")

    reference = write_flac("reference", CHANNELS[:channel_count])
    undamaged_result = file_scorer(reference, reference)
    assert undamaged_result["odg"] > 0 and undamaged_result["warnings"] == "surround"
    for channel in range(channel_count):
        damaged = CHANNELS[:channel_count].copy()
        # The LFE is rendered only below 120 Hz.
        damaged[channel] = add_noise(damaged[channel], 20) if channel != 3 else damaged[3] + make_sine(100, 0.05)
        assert file_scorer(reference, write_flac("test", damaged))["odg"] < undamaged_result["odg"] - 0.3
    assert file_scorer(reference, write_flac("test", CHANNELS[[0, 1, 3, 2, *range(4, channel_count)]]))["odg"] < -1


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("a.wav", "pcm_s16le", "5.1"),
        ("a.ac3", "ac3", "5.1(side)"),
        ("a.m4a", "aac", "5.1"),
        ("a.opus", "libopus", "5.1"),  # Ogg and AAC store the centre at a different index than WAV does.
        ("b.opus", "libopus", "7.1"),
        ("b.wav", "pcm_s24le", "7.1"),
    ],
)
def test_each_channel_is_louder_in_the_ipsilateral_ear(tmp_path, name, codec, layout):
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    sequential_bursts = np.kron(np.eye(len(names)), add_noise(make_music(0.4)[0], 0)).astype(np.float32)
    recording = Recording(FileSource(encode_file(tmp_path / name, sequential_bursts, codec, layout)))
    ear_levels = (
        recording.head_samples[: sequential_bursts.shape[1]].reshape(len(names), -1, 2)[:, 3000:-3000].std(axis=1)
    )
    expected_signs = [{"L": 1, "R": -1}.get(name[-1], 0) for name in names]
    assert str(recording.layout) == layout[:3]
    assert np.clip(np.round(np.log10(ear_levels[:, 0] / ear_levels[:, 1]) * 10), -1, 1).tolist() == expected_signs


@pytest.mark.parametrize(("hertz", "expected_db"), [(30, 10), (80, 10), (120, 7), (240, -38.2), (480, -86.3)])
def test_the_lfe_has_10_db_gain_and_a_120_hz_cutoff(hertz, expected_db):
    layout, levels = surround.get_layout("file", ("FL", "FR", "FC", "LFE", "SL", "SR")), []
    for channel in (2, 3):
        samples = np.outer(make_sine(hertz, 0.1), np.eye(6)[channel]).astype(np.float32)
        levels.append(np.concatenate(list(surround.render_binaural([samples], layout)))[SAMPLE_RATE:].std())
    assert 20 * np.log10(levels[1] / levels[0]) == pytest.approx(expected_db, abs=0.2)


def test_a_centre_that_is_routed_to_the_lfe_scores_as_a_muted_one(file_scorer, tmp_path):
    original = CHANNELS[:6] * np.float32([0.3, 0.3, 1, 0, 0.3, 0.3])[:, None]
    muted, routed = original.copy(), original[[0, 1, 3, 2, 4, 5]]
    muted[2] = 0
    reference = encode_file(tmp_path / "reference.wav", original, "pcm_f32le", "5.1")
    muted_odg, routed_odg = (
        file_scorer(reference, encode_file(tmp_path / "test.wav", test, "pcm_f32le", "5.1"))["odg"]
        for test in (muted, routed)
    )
    assert routed_odg < muted_odg + 0.2 and muted_odg < -1


@pytest.mark.parametrize("layout", ["5.1", "7.1", "7.1(wide)", "7.1(wide-side)"])
@pytest.mark.parametrize("suffix", ["aiff", "caf", "mov"])
def test_a_lossless_copy_by_ffmpeg_renders_as_the_wav_does(tmp_path, suffix, layout):
    samples = CHANNELS[: av.AudioLayout(layout).nb_channels, :9600]
    expected = Recording(FileSource(encode_file(tmp_path / "a.wav", samples, "pcm_s16le", layout))).head_samples
    actual = Recording(FileSource(encode_file(tmp_path / f"a.{suffix}", samples, "pcm_s16be", layout))).head_samples
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("suffix", ["aiff", "caf"])
@pytest.mark.parametrize(
    ("tag", "labels", "expected"),
    [
        (128, (), "FL FR FC LFE SL SR BL BR"),
        (126, (), "FL FR FC LFE SL SR FLC FRC"),
        (183, (), "FC FL FR SL SR BL BR LFE"),
        (189, (), "FL FR FC LFE BL BR SL SR"),
        (0, (1, 3, 2, 5, 6, 33, 34, 4), "FL FC FR SL SR BL BR LFE"),
        (0, (1, 2, 3, 4, 5, 6, 10, 11), "FL FR FC LFE BL BR SL SR"),
    ],
)
def test_files_from_other_programs_follow_core_audio(tmp_path, suffix, tag, labels, expected):
    """The tags and labels are those of CoreAudioBaseTypes.h, whose structure contains at least one description."""
    path = write_audio_file(tmp_path / f"a.{suffix}", CHANNELS[:, :4800], subtype="PCM_16")
    layout = struct.pack(">III", tag and tag << 16 | 8, 0, len(labels))
    layout += b"".join(struct.pack(">I16x", label) for label in labels or [0])
    content = path.read_bytes()
    if suffix == "aiff":
        chunks = content[8:].replace(b"SSND", b"CHAN" + len(layout).to_bytes(4) + layout + b"SSND", 1)
        path.write_bytes(b"FORM" + len(chunks).to_bytes(4) + chunks)
    else:
        layout = layout if labels else layout[:12]
        path.write_bytes(content[:52] + b"chan" + len(layout).to_bytes(8) + layout + content[52:])
    assert " ".join(read_channel_names(path)) == expected


@pytest.mark.parametrize(("version", "expected"), [(b"Lavf59", "BL BR SL SR"), (b"Lavf61", "SL SR BL BR")])
def test_mov_from_ffmpeg_before_version_7_is_in_wav_channel_order(tmp_path, version, expected):
    path = encode_file(tmp_path / "a.mov", CHANNELS[:, :4800], "pcm_s16le", "FL+FR+FC+LFE+SL+SR+BL+BR")
    content = path.read_bytes()
    assert b"chan" + bytes(4) + (128 << 16 | 8).to_bytes(4) in content
    index = content.rindex(b"Lavf")
    path.write_bytes(content[:index] + version + content[index + 6 :])
    assert " ".join(read_channel_names(path)[4:]) == expected


def test_opus_with_unassigned_channels_has_no_layout(tmp_path):
    path = encode_file(tmp_path / "a.mka", CHANNELS[:6, :9600], "libopus", "5.1")
    content = bytearray(path.read_bytes())
    content[content.index(b"OpusHead") + 18] = 255  # the channel mapping family
    path.write_bytes(content)
    assert len(read_channel_names(path)) == 6 and "FL" not in read_channel_names(path)


def test_different_and_unknown_layouts_are_rejected(file_scorer, tmp_path):
    reference = encode_file(tmp_path / "back.wav", CHANNELS[:6], "pcm_f32le", "5.1")
    assert file_scorer(reference, encode_file(tmp_path / "side.wav", CHANNELS[:6], "pcm_f32le", "5.1(side)"))["odg"] > 0
    for test, cause in {
        write_audio_file(tmp_path / "stereo.wav", CHANNELS[:2]): "is 5.1, but",
        encode_file(tmp_path / "7.1.wav", CHANNELS, "pcm_f32le", "7.1"): "is 7.1",
        write_audio_file(tmp_path / "unlabelled.wav", CHANNELS[:6]): "does not say which channel is which",
        encode_file(tmp_path / "6.0.wav", CHANNELS[:6], "pcm_f32le", "hexagonal"): "unknown channel layout",
    }.items():
        assert cause in file_scorer(reference, test)["error"]


def test_blockwise_filtering_matches_direct_convolution():
    rng = np.random.default_rng(0)
    samples, impulse_responses = rng.standard_normal((500, 3)), rng.standard_normal((64, 3, 2))
    expected = [
        sum(np.convolve(samples[:, channel], impulse_responses[:, channel, ear]) for channel in range(3))[20:520]
        for ear in (0, 1)
    ]
    blocks = filter_blocks(np.split(samples, [5, 5, 30, 300]), impulse_responses, 20)
    np.testing.assert_allclose(np.concatenate(list(blocks)).T, expected, atol=1e-5)
