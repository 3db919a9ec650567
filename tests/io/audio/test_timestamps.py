"""Timestamp gaps, which are filled with silence, as distinct from jitter, drift and lost bytes."""

import io

import av
import numpy as np
import pytest

from jaxpeaq.errors import InputError
from tests.io.audio.media import FILE_VARIANTS, MUSIC, decode_bytes, encode_music, encode_with_libsndfile, remux_packets
from tests.support import SAMPLE_RATE

ONE_PACKET_PER_PAGE = {"page_duration": "1"}


@pytest.mark.parametrize(
    ("format_name", "muxer", "options", "frame_sample_count"),
    [
        ("opus", "ogg", ONE_PACKET_PER_PAGE, 960),
        ("opus", "webm", {}, 960),
        ("opus", "webm", {"live": "1"}, 960),
        ("opus", "mp4", {}, 960),
        ("opus", "mpegts", {"pes_payload_size": "0"}, 960),
        (("mp4", "aac"), "matroska", {}, 1024),
        (("mp4", "aac"), "flv", {}, 1024),
        ("ac3", "matroska", {}, 1536),
    ],
)
@pytest.mark.parametrize("dropped", [[20], [*range(10, 20), *range(21, 25)], range(10, 50)], ids=["1", "10+4", "40"])
def test_dropped_packets_are_replaced_by_silence_in_the_same_interval(
    tmp_path, format_name, muxer, options, frame_sample_count, dropped
):
    expected, warnings = decode_bytes(tmp_path, remux_packets(encode_music(format_name), muxer, **options))
    assert not warnings
    actual, warnings = decode_bytes(
        tmp_path, remux_packets(encode_music(format_name), muxer, dropped=dropped, **options)
    )
    assert warnings == {"gaps"} and actual.shape == expected.shape
    # The encoder's delay, of at most one frame, may be trimmed from the start.
    silent_indices = np.flatnonzero(~actual[4096:].any(axis=1)) + 4096
    delay = dropped[0] * frame_sample_count - silent_indices[0]
    assert delay in (0, 312, 1024) and len(silent_indices) == len(dropped) * frame_sample_count
    assert set((silent_indices + delay) // frame_sample_count) == set(dropped)
    assert np.corrcoef(actual[-9600:, 0], expected[-9600:, 0])[0, 1] > 0.99


@pytest.mark.parametrize("dropped", [range(10, 30), range(55, 60), range(80, 97)])
def test_gaps_inside_ogg_pages_keep_the_length(tmp_path, dropped):
    content = remux_packets(encode_music("opus"), "ogg", dropped=dropped, page_duration="100000")
    samples, warnings = decode_bytes(tmp_path, content)
    assert len(samples) == 2 * SAMPLE_RATE and warnings == {"gaps"}


def test_vorbis_gaps_are_filled(tmp_path):
    content = encode_with_libsndfile("OGG")
    assert not decode_bytes(tmp_path, content)[1] and not decode_bytes(tmp_path, remux_packets(content, "webm"))[1]
    samples, warnings = decode_bytes(
        tmp_path, remux_packets(content, "ogg", dropped=range(60, 70), **ONE_PACKET_PER_PAGE)
    )
    assert len(samples) == 2 * SAMPLE_RATE and warnings == {"gaps"}


def test_a_gap_of_arbitrary_length_is_filled_in_16_bit_audio(tmp_path):
    content = remux_packets(encode_music("wav"), "matroska", shift_seconds=lambda index: 3.217 * (index > 2))
    samples, warnings = decode_bytes(tmp_path, content)
    assert len(samples) == pytest.approx(5.217 * SAMPLE_RATE, abs=48) and warnings == {"gaps"}
    np.testing.assert_allclose(samples[-1000:].T, MUSIC[:, -1000:], atol=1e-4)


@pytest.mark.parametrize(("muxer", "options"), [("webm", {}), ("ogg", ONE_PACKET_PER_PAGE)])
@pytest.mark.parametrize(
    "shift_seconds",
    [
        lambda index: 0.0095 * (-1) ** index * (index > 0),
        lambda index: max(0.1 - 0.019 * (index - 40), 0) * (index >= 40),
        lambda index: 0.0002 * index,
        lambda index: 3600,
    ],
    ids=["jitter", "late packets", "drift", "start time"],
)
def test_timestamp_jitter_and_drift_insert_no_silence(tmp_path, muxer, options, shift_seconds):
    samples, warnings = decode_bytes(
        tmp_path, remux_packets(encode_music("opus"), muxer, shift_seconds=shift_seconds, **options)
    )
    assert not warnings and len(samples) <= 2 * SAMPLE_RATE + 960
    np.testing.assert_array_equal(
        samples[: SAMPLE_RATE * 19 // 10], decode_bytes(tmp_path, encode_music("opus"))[0][: SAMPLE_RATE * 19 // 10]
    )


@pytest.mark.parametrize(("format_name", "piped"), FILE_VARIANTS)
def test_complete_and_concatenated_files_have_no_gaps(tmp_path, format_name, piped):
    assert not decode_bytes(tmp_path, encode_music(format_name, piped) * 2)[1]


@pytest.mark.parametrize("live", ["0", "1"])
def test_a_gap_from_a_corrupt_matroska_block_is_rejected(tmp_path, live):
    content = bytearray(remux_packets(encode_music("mka"), "matroska", cluster_time_limit="500", live=live))
    with av.open(io.BytesIO(content)) as container:
        offset = [packet.pos for packet in container.demux()][1]
    assert len(content) - offset > 1 << 17  # Splitting does not check blocks this far from the end.
    content[offset - 8 : offset + 8] = bytes(16)
    with pytest.raises(InputError, match="damaged"):
        decode_bytes(tmp_path, content)


def test_a_gap_from_lost_ts_packets_is_rejected(tmp_path):
    content = encode_music("ts")
    with av.open(io.BytesIO(content)) as container:
        offsets = [packet.pos for packet in container.demux() if packet.pos is not None]
    with pytest.raises(InputError, match="audio is missing"):
        decode_bytes(tmp_path, content[: offsets[3]] + content[offsets[8] :])


def test_a_gap_past_the_duration_limit_is_rejected(tmp_path):
    content = remux_packets(encode_music("opus"), "webm", shift_seconds=lambda index: 7 * 3600 * (index > 50), live="1")
    with pytest.raises(InputError, match="limit of 6 hours"):
        decode_bytes(tmp_path, content)
