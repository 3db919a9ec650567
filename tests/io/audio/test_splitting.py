"""Piped, concatenated, truncated, tagged and padded files: complete ones decode fully, truncated ones are rejected."""

import io
import os
import struct
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxpeaq
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio import reading, recording
from jaxpeaq.io.audio.decoding import byte_reader, ffmpeg, part
from tests.io.audio.media import (
    FILE_VARIANTS,
    FORMATS,
    ID3V1_TAG,
    MUSIC,
    RANDOM_BYTES,
    UNFRAMED_FORMATS,
    add_audio_stream,
    encode_music,
    encode_with_libsndfile,
    make_id3v2_tag,
    mux_two_tracks,
)
from tests.support import PROJECT_ROOT, SAMPLE_RATE, read_csv_rows, write_audio_file


def strip_vbr_header(mp3):
    """Returns only the audio frames, as an encoder writes them to a pipe."""
    with av.open(io.BytesIO(mp3)) as container:
        return b"".join(map(bytes, container.demux()))


@pytest.fixture
def file_reader(tmp_path):
    def read_content(content, sample_rate=SAMPLE_RATE, name="file.wav", **options):
        (tmp_path / name).write_bytes(content)
        return reading.read_audio(tmp_path / name, sample_rate, **options)

    return read_content


def approximate_sample_count(seconds):
    return pytest.approx(seconds * SAMPLE_RATE, abs=0.04 * seconds * SAMPLE_RATE)  # for the codec's delay and padding


def test_third_party_files_have_the_expected_durations(third_party_data):
    directory = third_party_data.parent / "cases" / "files"
    for row in read_csv_rows(directory / "expected.csv"):
        if row["seconds"] == "refused":
            with pytest.raises(InputError, match=f"{row['file']}: truncated"):
                reading.read_audio(directory / row["file"], SAMPLE_RATE)
        else:
            seconds = len(reading.read_audio(directory / row["file"], SAMPLE_RATE)) / SAMPLE_RATE
            assert seconds == pytest.approx(float(row["seconds"]), abs=0.1), row


@pytest.mark.parametrize(("format_name", "piped"), FILE_VARIANTS)
def test_complete_and_concatenated_files_decode_and_truncated_files_are_rejected(file_reader, format_name, piped):
    content = encode_music(format_name, piped)
    complete = file_reader(content)
    assert len(complete) == approximate_sample_count(2) and complete.std() == pytest.approx(MUSIC.std(), rel=0.1)
    if (format_name, piped) not in (("au", True), ("wma", True)):
        assert len(file_reader(content * 2)) == approximate_sample_count(4)
    if not (piped and format_name in UNFRAMED_FORMATS):
        for fraction in (0.313, 0.607, 0.931):
            with pytest.raises(InputError, match="truncated"):
                file_reader(content[: int(fraction * len(content))])


@pytest.mark.timeout(120)
@pytest.mark.parametrize(("format_name", "piped"), FILE_VARIANTS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_truncation_is_rejected_or_decodes_to_a_prefix(file_reader, format_name, piped, data):
    content = encode_music(format_name, piped)
    last_index = len(content) - 1
    byte_count = data.draw(
        st.integers(0, 1000) | st.integers(0, last_index) | st.integers(last_index - 1000, last_index)
    )
    try:
        prefix = file_reader(content[:byte_count])
    except InputError:
        return
    complete = file_reader(content)
    # A decoder trims the encoder's padding only if the cut leaves the end marker, and the last frame lacks its overlap.
    compared_count = max(min(len(prefix), len(complete)) - 2048, 0)
    assert len(prefix) <= len(complete) + 2048
    np.testing.assert_allclose(prefix[:compared_count], complete[:compared_count], atol=1e-4)


@pytest.mark.parametrize("format_name", sorted(FORMATS.keys() - {"ts"}))
def test_tags_and_padding_do_not_change_the_length(file_reader, format_name):
    length = len(file_reader(encode_music(format_name)))
    assert len(file_reader(make_id3v2_tag(RANDOM_BYTES) + encode_music(format_name) + ID3V1_TAG)) == length
    assert len(file_reader(encode_music(format_name) + bytes(2000))) == length
    assert len(
        file_reader(encode_music(format_name) + ID3V1_TAG + make_id3v2_tag(RANDOM_BYTES) + encode_music(format_name))
    ) == pytest.approx(2 * length, abs=1200)


def test_vbr_mp3_without_a_vbr_header_is_decoded_completely(file_reader):
    loud_then_quiet = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, (2, 9600)), 0 * MUSIC, MUSIC], axis=1)
    mp3 = encode_with_libsndfile("MP3", samples=loud_then_quiet)
    complete, piped = file_reader(mp3), file_reader(strip_vbr_header(mp3))
    np.testing.assert_allclose(piped[1105 : 1105 + len(complete)], complete, atol=1e-4)


def test_concatenated_mp3_files_decode_to_the_concatenated_samples(file_reader):
    mp3, piped = encode_music("mp3"), encode_music("mp3", piped=True)
    cover = make_id3v2_tag(RANDOM_BYTES + piped[-2000:])  # Even frames inside a tag are not audio.
    concatenated = file_reader(cover + bytes(700) + mp3 + ID3V1_TAG + cover + mp3 + piped + ID3V1_TAG + mp3)
    np.testing.assert_allclose(
        concatenated, np.concatenate([file_reader(c) for c in (mp3, mp3, piped, mp3)]), atol=1e-4
    )
    assert len(file_reader(piped[1000:])) == approximate_sample_count(2)


@pytest.mark.parametrize("format_name", ["mp3", "opus", "flac", "aiff", "webm"])
def test_truncation_is_detected_in_either_of_two_concatenated_files(file_reader, format_name):
    content = encode_music(format_name)
    truncated = content[: len(content) * 3 // 5]
    for concatenated in (content + truncated, truncated + content):
        with pytest.raises(InputError, match="truncated|damaged"):
            file_reader(concatenated)


def test_truncation_between_frames_is_detected_from_the_declared_frame_count(file_reader):
    with pytest.raises(InputError, match="truncated"):
        file_reader(make_id3v2_tag(RANDOM_BYTES) + encode_music("mp3")[: -3 * 384])


def test_truncation_between_ogg_pages_decodes_to_a_prefix(file_reader):
    opus = encode_music("opus")
    prefix = file_reader(opus[: opus.rindex(b"OggS")])
    assert SAMPLE_RATE // 2 < len(prefix) < 2 * SAMPLE_RATE and np.array_equal(prefix, file_reader(opus)[: len(prefix)])


@pytest.mark.parametrize("format_name", ["aac", "ac3", "eac3", "mp3", "mp2", "wavpack"])
@pytest.mark.parametrize("tag", [b"", ID3V1_TAG], ids=["untagged", "tagged"])
def test_truncation_inside_a_frame_header_is_rejected(file_reader, format_name, tag):
    content = encode_music(format_name, piped=True)
    with av.open(io.BytesIO(content)) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]
    for offset in (offsets[len(offsets) // 2], offsets[-1], *offsets[1:3] * ("ac3" in format_name)):
        for byte_count in range(1, 8):
            with pytest.raises(InputError, match="truncated"):
                file_reader(content[: offset + byte_count] + tag)


@pytest.mark.parametrize(
    ("format_name", "marker", "prefix_byte_count"), [("fragments", b"moof", 4), ("mka", b"\x1f\x43\xb6\x75", 0)]
)
def test_truncation_inside_a_fragment_header_is_rejected(file_reader, format_name, marker, prefix_byte_count):
    content = encode_music(format_name, piped=True)
    offset = content.rindex(marker) - prefix_byte_count
    assert len(file_reader(content[:offset])) < 2 * SAMPLE_RATE
    for byte_count in range(1, 12):
        with pytest.raises(InputError, match="truncated"):
            file_reader(content[: offset + byte_count])


@pytest.mark.parametrize(
    "format_name", [("tta", "tta"), ("voc", "pcm_s16le"), ("sox", "pcm_s32le"), ("ircam", "pcm_s16le")]
)
def test_rare_formats_can_be_concatenated(file_reader, format_name):
    assert np.array_equal(
        file_reader(encode_music(format_name) * 3), np.tile(file_reader(encode_music(format_name)), (3, 1))
    )


@pytest.mark.parametrize(
    "format_name", ["mp3", "opus", "flac", "flac-in-ogg", "webm", "ac3", "aac", "flv", "tta", "wavpack"]
)
@pytest.mark.parametrize("piped", [False, True])
def test_missing_bytes_inside_a_file_are_rejected(file_reader, format_name, piped):
    content = encode_music(format_name, piped)
    with pytest.raises(InputError, match="truncated"):
        file_reader(content[: len(content) // 2] + content[len(content) // 2 + 3001 :])


@pytest.mark.parametrize("format_name", ["aac", "ac3", "mp3", "flac", "flac-in-ogg", "wav", "ts"])
def test_sample_rate_and_channel_count_may_change_within_a_file(file_reader, monkeypatch, format_name):
    mono, stereo = encode_music(format_name, sample_rate=32_000, channel_count=1), encode_music(format_name)
    monkeypatch.setattr(reading, "_BLOCK_SAMPLES", 20_000)  # so that the change comes after the first block
    for content, start in ((mono + stereo, 0), (stereo + mono, 110_000)):
        samples = file_reader(content)
        assert len(samples) == approximate_sample_count(4) and np.abs(samples).max() < 1
        assert np.array_equal(*samples[start : start + 80_000].T) and not np.array_equal(*samples.T)


def test_concatenated_files_may_differ_in_format(file_reader):
    assert (
        len(file_reader(encode_music("mp3") + encode_music("wav") + encode_music("opus") + encode_music("flac-in-ogg")))
        == 8 * SAMPLE_RATE
    )
    assert len(file_reader(encode_music("tta") + encode_music("wavpack") + encode_music("wav"))) == 6 * SAMPLE_RATE
    assert (
        len(file_reader(encode_music("aac") + encode_music("mp3")))
        == len(file_reader(encode_music("mp3") + encode_music("aac")))
        == approximate_sample_count(4)
    )


def test_all_links_of_chained_vorbis_are_decoded(file_reader):
    links = [
        encode_with_libsndfile("OGG", sample_rate=sample_rate, samples=MUSIC[:, :sample_rate])
        for sample_rate in (44_100, 22_050, SAMPLE_RATE)
    ]
    assert len(file_reader(b"".join(links))) == approximate_sample_count(3)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "IMA_ADPCM"])
def test_wav_samples_are_exact(file_reader, monkeypatch, subtype):
    monkeypatch.setattr(reading, "_BLOCK_SAMPLES", 30_011)
    content = encode_with_libsndfile("WAV", subtype)
    assert np.array_equal(file_reader(content), soundfile.read(io.BytesIO(content), dtype="float32")[0])


def test_wav_placeholder_sizes_are_accepted_and_an_understated_size_is_rejected(file_reader):
    content = encode_with_libsndfile("WAV", "PCM_16")

    def set_size_fields(byte_count):
        return (
            content[:4] + struct.pack("<I", byte_count) + content[8:40] + struct.pack("<I", byte_count) + content[44:]
        )

    for byte_count in (0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF):
        assert np.array_equal(file_reader(set_size_fields(byte_count)), file_reader(content))
    assert np.array_equal(
        file_reader(content[:40] + struct.pack("<I", len(content) - 36) + content[44:]), file_reader(content)
    )
    with pytest.raises(InputError, match="follow the end that its header declares"):
        file_reader(set_size_fields(4096))


def test_g722_in_wav_is_decoded(file_reader):
    assert len(
        file_reader(encode_music(("wav", "g722"), sample_rate=16_000, channel_count=1))
    ) == approximate_sample_count(2)


def encode_verbatim_flac(samples, bit_depth):
    """Encodes mono in uncompressed frames of 192 samples. No available encoder writes 12 or 20 bits."""

    def append_crc(content, width, polynomial):
        crc = int.from_bytes(content) << width
        while crc >> width:
            crc ^= polynomial << crc.bit_length() - width - 1
        return content + crc.to_bytes(width // 8)

    fields = SAMPLE_RATE << 44 | bit_depth - 1 << 36 | len(samples)
    content = b"fLaC\x80\0\0\x22\0\xc0\0\xc0" + bytes(6) + fields.to_bytes(8) + bytes(16)
    for number, block in enumerate(samples.reshape(-1, 192).tolist()):
        header = append_crc(bytes([0xFF, 0xF8, 0x1A, {12: 4, 20: 10}[bit_depth], number]), 8, 0x107)
        packed = int("".join(f"{sample % (1 << bit_depth):0{bit_depth}b}" for sample in block), 2).to_bytes(
            24 * bit_depth
        )
        content += append_crc(header + b"\2" + packed, 16, 0x18005)
    return content


@pytest.mark.parametrize("bit_depth", [12, 20])
def test_flac_with_an_unusual_bit_depth_is_exact(file_reader, bit_depth):
    samples = np.round(MUSIC[0, : 192 * 20] * 2 ** (bit_depth - 1)).astype(int)
    assert np.array_equal(file_reader(encode_verbatim_flac(samples, bit_depth))[:, 0] * 2 ** (bit_depth - 1), samples)


def test_flac_is_decoded_past_its_declared_length(file_reader, monkeypatch):
    content = encode_music("flac")
    halved = content[:22] + (SAMPLE_RATE).to_bytes(4) + content[26:]
    monkeypatch.setattr(reading, "_BLOCK_SAMPLES", 10_007)
    assert np.array_equal(file_reader(halved), file_reader(content))


def test_low_bit_rate_mp3_samples_are_independent_of_the_block_size(file_reader, monkeypatch):
    content = encode_with_libsndfile("MP3", sample_rate=22_050, compression_level=0.95, bitrate_mode="CONSTANT")
    complete = file_reader(content, 22_050)
    monkeypatch.setattr(reading, "_BLOCK_SAMPLES", 10_007)
    np.testing.assert_allclose(file_reader(content, 22_050), complete, atol=1e-6)


def test_latin_1_tags_are_accepted(file_reader):
    with av.open(file := io.BytesIO(), "w", "matroska", {"write_crc32": "0"}) as container:
        container.metadata["title"] = "Cafe"
        container.mux(add_audio_stream(container, "flac")[1]())
    content = file.getvalue().replace(b"Cafe", b"Caf\xe9")
    assert b"Caf\xe9" in content and len(file_reader(content)) == 2 * SAMPLE_RATE


@pytest.mark.parametrize("muxer", ["matroska", "mov", "mpegts", "avi"])
def test_audio_shorter_than_its_video_is_accepted(file_reader, muxer):
    with av.open(file := io.BytesIO(), "w", muxer) as container:
        video = container.add_stream("mpeg4", 5, width=32, height=32)
        encode_packets = add_audio_stream(container, "ac3")[1]
        for index in range(20):
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts = index
            container.mux(video.encode(frame))
        container.mux([*video.encode(None), *encode_packets()])
    assert len(file_reader(file.getvalue())) == approximate_sample_count(2)


def test_track_is_selected_by_number_or_by_a_unique_default(file_reader):
    assert file_reader(mux_two_tracks(2)).shape[1] == 1 and file_reader(mux_two_tracks(2), track=1).shape[1] == 2
    assert (
        len(file_reader(encode_music("mka"), track=2))
        == len(file_reader(encode_music("wav"), track=2))
        == 2 * SAMPLE_RATE
    )
    for content, track in (
        (mux_two_tracks(), None),
        (mux_two_tracks(1, 2), None),
        (mux_two_tracks(1), 3),
        (mux_two_tracks(1), 0),
    ):
        with pytest.raises(InputError, match="--track .1: flac, 2 ch, 48000 Hz; 2: flac, 1 ch, 48000 Hz, 'deu'"):
            file_reader(content, track=track)


def test_a_recording_keeps_its_track_when_it_is_decoded_again(tmp_path, monkeypatch):
    (path := tmp_path / "two.mka").write_bytes(mux_two_tracks(1))
    monkeypatch.setattr(recording, "HEAD_SAMPLES", 1000)
    second_track = recording.Recording(recording.FileSource(path, track=2))
    assert [second_track.open_cursor().read_samples(5000).shape for _ in range(2)] == [(5000, 1)] * 2
    np.testing.assert_allclose(recording.read_mono(path, SAMPLE_RATE, 5000, track=2), MUSIC[0, :5000], atol=1e-4)


def test_a_playlist_is_rejected_and_its_entries_are_not_read(file_reader, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.ts").write_bytes(encode_music("ts"))
    playlists = [
        "ffconcat version 1.0\nfile real.ts\n",
        f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{tmp_path}/real.ts\n#EXT-X-ENDLIST\n",
    ]
    for playlist in playlists:
        with pytest.raises(InputError, match="not readable as audio"):
            file_reader(playlist.encode(), name="list.m3u8")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(InputError, match="not a file"):
        reading.read_audio(tmp_path / "pipe.wav", SAMPLE_RATE)


@pytest.mark.parametrize("format_name", ["flac", "mp3", "mp2", "aac", "opus", "m4b", "webm", "aiff"])
def test_duration_limit_is_checked_before_decoding(file_reader, monkeypatch, format_name):
    monkeypatch.setattr(part, "MAX_HOURS", 1 / 3600)
    monkeypatch.setattr(soundfile.SoundFile, "read", None)
    monkeypatch.setattr(ffmpeg, "_decode_frames", None)
    with pytest.raises(InputError, match="limit"):
        file_reader(encode_music(format_name))


def test_signatures_are_detected_across_buffer_boundaries(file_reader, monkeypatch):
    for byte_count in (256, 258):
        monkeypatch.setattr(byte_reader, "_BUFFER_BYTES", byte_count)
        for padding in range(4):
            assert len(file_reader(encode_music("flac") + bytes(padding) + encode_music("flac"))) == 4 * SAMPLE_RATE


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_SAMPLES", 1 << 16)
    (tmp_path / "long.mp2").write_bytes(encode_music("mp2") * 20 + encode_music("mp3"))
    tracemalloc.start()
    sample_count = sum(map(len, reading.decode_audio(tmp_path / "long.mp2", SAMPLE_RATE)))
    peak_byte_count = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample_count == approximate_sample_count(42) and peak_byte_count < 6e6


def test_wav_flac_and_mp3_do_not_import_ffmpeg(tmp_path):
    for format_name in ("wav", "flac", "mp3"):
        (tmp_path / format_name).write_bytes(encode_music(format_name))
    script = (
        "import sys, pathlib; from jaxpeaq.io.audio.reading import read_audio\n"
        "print(sum(len(read_audio(p, 48000)) for p in pathlib.Path(sys.argv[1]).iterdir()), 'av' in sys.modules)"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=PROJECT_ROOT, text=True)
    assert stdout.split() == [str(6 * SAMPLE_RATE), "False"]


def test_the_selected_track_is_scored(tmp_path):
    (path := tmp_path / "two.mka").write_bytes(mux_two_tracks())
    reference = write_audio_file(tmp_path / "r.wav", MUSIC)
    assert "--track" in jaxpeaq.score_files([(reference, path)])[0]["error"]
    stereo, mono = (jaxpeaq.score_files([(reference, path)], track=track)[0]["odg"] for track in (1, 2))
    assert stereo > 0 > mono
