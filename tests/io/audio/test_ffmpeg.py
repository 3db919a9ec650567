"""Independence of decoded samples from the container, informational header fields and playback metadata."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile

import jaxpeaq
from jaxpeaq.corpus.listing import find_audio_files
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio import reading
from tests.io.audio.media import (
    ID3V1_TAG,
    MUSIC,
    RANDOM_BYTES,
    add_audio_stream,
    compute_crc,
    decode_bytes,
    encode_music,
    encode_with_libsndfile,
    join_ogg_pages,
    make_id3v2_tag,
    remux_packets,
    split_ogg_pages,
)
from tests.support import SAMPLE_RATE


@pytest.fixture
def file_reader(tmp_path):
    return lambda content, sample_rate=SAMPLE_RATE: decode_bytes(tmp_path, content, sample_rate)[0]


def encode_mono(muxer, codec, samples, bit_rate):
    with av.open(file := io.BytesIO(), "w", muxer) as container:
        stream, encode_packets = add_audio_stream(container, codec, samples[None])
        stream.codec_context.bit_rate = bit_rate
        container.mux(encode_packets())
    return file.getvalue()


@pytest.mark.parametrize("bit_rate", [8000, 20_000, 96_000])
def test_opus_matches_the_reference_decoder_in_every_container(file_reader, bit_rate):
    ogg = encode_mono("ogg", "libopus", MUSIC[0], bit_rate)
    expected = soundfile.read(io.BytesIO(ogg), dtype="float32", always_2d=True)[0]  # libsndfile's own libopus
    np.testing.assert_allclose(file_reader(ogg), expected, atol=1e-4)
    for muxer in ("webm", "mp4"):
        np.testing.assert_array_equal(file_reader(remux_packets(ogg, muxer))[: len(expected)], file_reader(ogg))


@pytest.mark.parametrize("input_rate", [0, 8000, 16_000, 24_000, 44_100])
def test_opus_ignores_the_input_rate_in_its_header(file_reader, tmp_path, input_rate):
    pages = split_ogg_pages(encode_music("opus"))
    pages[0][40:44] = input_rate.to_bytes(4, "little")
    np.testing.assert_array_equal(file_reader(join_ogg_pages(pages)), file_reader(encode_music("opus")))
    assert reading.read_sample_rate(tmp_path / "input") == SAMPLE_RATE


@pytest.mark.parametrize(("format_name", "delay"), [("OGG", 0), ("MP3", 1105), ("FLAC", 0)])
def test_other_codecs_decode_to_the_same_samples_in_matroska(file_reader, format_name, delay):
    content = encode_with_libsndfile(format_name)
    np.testing.assert_allclose(
        file_reader(remux_packets(content, "matroska"))[delay : delay + 2 * SAMPLE_RATE],
        file_reader(content),
        atol=1e-5,
    )


@pytest.mark.parametrize("format_name", ["opus", "flac-in-ogg", "vorbis"])
def test_ogg_without_the_end_flag_is_read_only_if_it_ends_on_a_page_boundary(file_reader, format_name):
    complete = encode_with_libsndfile("OGG") if format_name == "vorbis" else encode_music(format_name)
    pages = split_ogg_pages(complete)
    pages[-1][5] &= ~4
    content = join_ogg_pages(pages)
    actual = file_reader(content)
    np.testing.assert_array_equal(actual[: 2 * SAMPLE_RATE], file_reader(complete))
    assert len(file_reader(content + ID3V1_TAG)) == len(actual) and len(file_reader(content * 2)) == 2 * len(actual)
    for byte_count in range(1, 30):
        with pytest.raises(InputError, match="truncated"):
            file_reader(content + pages[-1][:byte_count])


def test_ogg_that_ends_inside_a_packet_is_rejected(file_reader):
    pages = split_ogg_pages(encode_music("opus"))[:-1]
    header = pages[-1][:18] + len(pages).to_bytes(4, "little") + bytes(4)
    with pytest.raises(InputError, match="last Ogg page is missing"):
        file_reader(join_ogg_pages([*pages, header + b"\x01\xff" + bytes(255)]))


def insert_dynamic_range_word(frame):
    """Sets `dynrng` to -12 dB in a mono frame from FFmpeg's encoder, in exchange for 8 padding bits (ATSC A/52)."""
    bits = f"{int.from_bytes(frame[2:-2]):0{8 * len(frame) - 32}b}"
    is_eac3 = frame[5] >> 3 > 10
    flag_index = 71 + 7 * int(bits[38]) if is_eac3 else 51
    assert bits[flag_index] == "0" and bits[-10:] == "0" * 10
    bits = bits[:flag_index] + "1" + "11000000" + bits[flag_index + 1 : -8]
    body = int(bits, 2).to_bytes(len(frame) - 4)
    return frame[:2] + body + compute_crc(body, 16, 0x8005).to_bytes(2)


@pytest.mark.parametrize("codec", ["ac3", "eac3"])
def test_ac3_is_decoded_without_dynamic_range_compression(file_reader, codec):
    without_drc = encode_mono(codec, codec, MUSIC[0, : SAMPLE_RATE // 2], 640_000)
    with av.open(io.BytesIO(without_drc)) as container:
        with_drc = b"".join(insert_dynamic_range_word(bytes(packet)) for packet in container.demux() if packet.size)
    with av.open(io.BytesIO(with_drc)) as container:
        default_output = np.hstack([frame.to_ndarray() for frame in container.decode()])
    assert default_output.std() == pytest.approx(file_reader(without_drc).std() / 4, rel=0.01)
    np.testing.assert_array_equal(file_reader(with_drc), file_reader(without_drc))
    np.testing.assert_array_equal(file_reader(remux_packets(with_drc, "matroska")), file_reader(without_drc))


@pytest.mark.parametrize(
    ("signature", "sample_rate", "speech_header", "speech_byte_count", "sid_header"),
    [(b"#!AMR\n", 8000, b"\x3c", 31, b"\x44"), (b"#!AMR-WB\n", 16_000, b"\x14", 32, b"\x4c")],
)
def test_amr_silence_frames_keep_their_duration(
    file_reader, signature, sample_rate, speech_header, speech_byte_count, sid_header
):
    speech = b"".join(speech_header + RANDOM_BYTES[index : index + speech_byte_count] for index in range(0, 400, 40))
    silence = (sid_header + bytes(5) + b"\x7c" * 9) * 2  # SID, then NO_DATA
    content = signature + silence + speech + silence + speech + silence
    samples = file_reader(content, sample_rate)
    assert len(samples) == 80 * sample_rate // 50
    assert len(file_reader(remux_packets(content, "3gp"), sample_rate)) == len(samples)
    np.testing.assert_array_equal(file_reader(content * 2, sample_rate), np.vstack([samples, samples]))


def make_dsd(suffix, dsd_rate):
    """Returns a mono file with 0.1 s of a 1 kHz sine at half scale, from a first-order sigma-delta modulator."""
    sine = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(dsd_rate // 10) / dsd_rate)
    bits = np.diff(np.floor(np.cumsum((sine + 1) / 2)), prepend=0).astype(np.uint8)
    if suffix == "dsf":
        data = np.packbits(bits, bitorder="little").tobytes()
        data += bytes(-len(data) % 4096)
        header = struct.pack("<4sQQQ", b"DSD ", 28, 92 + len(data), 0)
        header += struct.pack("<4sQ6IQ2I", b"fmt ", 52, 1, 0, 1, 1, dsd_rate, 1, len(bits), 4096, 0)
        return header + struct.pack("<4sQ", b"data", 12 + len(data)) + data

    def make_chunk(name, content):
        return name + len(content).to_bytes(8) + content

    properties = make_chunk(b"FS  ", dsd_rate.to_bytes(4)) + make_chunk(b"CHNL", b"\0\1C   ")
    properties += make_chunk(b"CMPR", b"DSD \x0enot compressed\0")
    chunks = make_chunk(b"FVER", b"\1\5\0\0") + make_chunk(b"PROP", b"SND " + properties)
    return make_chunk(b"FRM8", b"DSD " + chunks + make_chunk(b"DSD ", np.packbits(bits).tobytes()))


@pytest.mark.parametrize("suffix", ["dsf", "dff"])
@pytest.mark.parametrize("multiple", [64, 128, 256, 512])
def test_dsd64_to_dsd512_are_decoded(file_reader, tmp_path, suffix, multiple):
    content = make_dsd(suffix, multiple * 44_100)
    samples = file_reader(content)[:, 0]
    spectrum = np.abs(np.fft.rfft(samples[480:-480])) / 1920  # in bins of 12.5 Hz
    assert len(samples) == 4800 and spectrum[80] == pytest.approx(0.5, rel=0.01)
    assert np.delete(spectrum, 80).max() < 1e-3
    assert reading.read_sample_rate(tmp_path / "input") == 352_800
    assert len(file_reader(content + make_id3v2_tag(RANDOM_BYTES) + content)) == 9600
    with pytest.raises(InputError, match="truncated"):
        file_reader(content[:-100])
    (tmp_path / f"song.{suffix}").write_bytes(content)
    assert find_audio_files(tmp_path) == {"song": [f"song.{suffix}"]}


@pytest.mark.parametrize(
    ("profile", "config_bits"),
    [
        # Object type 39, 48 kHz, stereo, no resilience tools, and ldSbrPresentFlag.
        ("AAC-ELD", "11111 000111 0011 0010 0 000 1"),
        # Object type 42, followed by a configuration that the packets do not match.
        ("xHE-AAC", "11111 001010 0011 0010 00011 001 00010"),
    ],
)
def test_an_unsupported_aac_profile_is_not_reported_as_damage(file_reader, profile, config_bits):
    content = encode_music(("mp4", "aac"))
    with av.open(io.BytesIO(content)) as container:
        config = container.streams.audio[0].codec_context.extradata
    new_config = int(config_bits.replace(" ", "").ljust(8 * len(config), "0"), 2).to_bytes(len(config))
    with pytest.raises(InputError, match=f"input: FFmpeg's decoder may not support this {profile} stream"):
        file_reader(content.replace(config, new_config))


def test_third_party_decoding_cases_match_their_controls(third_party_data):
    directory = third_party_data.parent / "cases" / "decoding"

    def read_case(name, sample_rate=SAMPLE_RATE, **options):
        return reading.read_audio(directory / name, sample_rate, **options)

    for name, control in {
        "opus-input-rate-16000.opus": "opus-control.opus",
        "opus-no-end-flag.opus": "opus-control.opus",
        "ac3-dynrng.ac3": "ac3-control.ac3",
        "opus-dtx-control.webm": "opus-dtx-control.opus",
    }.items():
        np.testing.assert_allclose(read_case(name)[:192_000], read_case(control), atol=1e-4, err_msg=name)
    for name in ("opus-dtx-gaps.opus", "opus-short-gap.webm"):
        warnings = set()
        assert sum(map(len, reading.decode_audio(directory / name, SAMPLE_RATE, warnings=warnings))) == 192_000
        assert warnings == {"gaps"}
    assert np.corrcoef(read_case("amr-silence-frames.amr", 8000).T, read_case("amr-control.flac", 8000).T)[0, 1] > 0.99
    (result,) = jaxpeaq.score_files([(directory / "music-short-mono.flac", directory / "dsd128.dsf")])
    assert result["odg"] == pytest.approx(0.21, abs=0.02)
    np.testing.assert_array_equal(read_case("two-mono-tracks.mov", track=(1, 2)), read_case("music-short.flac"))
    with pytest.raises(InputError, match="--track=1,2"):
        read_case("two-mono-tracks.mov")
    with pytest.raises(InputError, match="truncated"):
        read_case("adts-cut-in-header.aac")
    assert len(read_case("adts-control.aac")) == 193_536
