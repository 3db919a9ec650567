"""Structural validation of container formats, with one parser for each.

Every `parse_*` function has the same arguments: `reader`, the file, and `start`, the byte offset of the format's
signature. It returns a list with the recording's part and, except for a transport stream, the end offset in bytes,
where a concatenated file may start. It raises a ValueError if the declared sizes show that data is missing.
"""

import re
import struct
import zlib

import numpy as np

from jaxpeaq.io.audio.decoding.byte_reader import NONZERO_BYTE, ByteReader
from jaxpeaq.io.audio.decoding.part import Part, check_byte_count, check_duration, is_placeholder_size
from jaxpeaq.io.audio.decoding.tags import check_partial_header, skip_tags

type _ParseResult = tuple[list[Part], int]

_OGG_PAGE = struct.Struct("<5xBqII4sB")
_OGG_BOS_FLAG, _OGG_EOS_FLAG = 2, 4  # page flags: beginning and end of stream
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_MP4_AUDIO_BOXES = (b"moov", b"moof", b"mdat")
EBML_ID = b"\x1a\x45\xdf\xa3"
_SEGMENT_ID, _CLUSTER_ID = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ELEMENT_IDS = {  # RFC 9559
    *(EBML_ID.hex(), _SEGMENT_ID.hex(), "ec", "bf"),  # with padding and checksums, which may be anywhere
    *(_CLUSTER_ID.hex(), "114d9b74", "1549a966", "1654ae6b", "1c53bb6b", "1254c367", "1043a770", "1941a469"),
    *("e7", "a3", "a0", "a7", "ab", "af", "5854"),  # in a cluster
}
# Every block this near the end is checked, because no later timestamp would reveal a loss there.
_CHECKED_TAIL_BYTES = 1 << 16
_FLV_TAG_TYPES = (8, 9, 18)  # audio, video and metadata
_ASF_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TS_PACKET_BYTES = (188, 192, 204)  # standard, Blu-ray, and with error correction
_TS_NULL_PID = 0x1FFF
_TS_PACKETS_PER_READ = 1 << 14
WAVPACK_BLOCK = re.compile(rb"wvpk...\0[\x02-\x10]\x04", re.DOTALL)  # with the size and the version
_WAVPACK_HEADER_BYTES, _WAVPACK_INITIAL_BLOCK = 32, 0x800


def parse_flac(reader: ByteReader, start: int) -> _ParseResult:
    """Parses STREAMINFO for the duration. The part ends at the next FLAC signature."""
    check_byte_count(reader.file_size, start + 42)
    fields = reader.read_uint(start + 18, 8, big_endian=True)
    sample_rate = fields >> 44
    channel_count = (fields >> 41 & 7) + 1
    bit_depth = (fields >> 36 & 31) + 1
    sample_count = fields % (1 << 36)
    # An encoder that reads and writes pipes stores no MD5 checksum, and copies the input WAV's placeholder size.
    is_piped = not any(reader.read_at(start + 26, 16)) and is_placeholder_size(
        sample_count * channel_count * ((bit_depth + 7) // 8)
    )
    seconds = sample_count / sample_rate if sample_count and sample_rate and not is_piped else None
    check_duration(seconds or 0)
    end = reader.find_rare_pattern(b"fLaC", start + 4)
    while end and reader.read_at(end + 5, 3) != b"\0\0\x22":  # the size of STREAMINFO, which is always the first block
        end = reader.find_rare_pattern(b"fLaC", end + 4)
    return [
        Part([(start, end or reader.file_size)], "flac", seconds, use_libsndfile=bool(seconds))
    ], end or reader.file_size


def parse_ogg(reader: ByteReader, start: int) -> _ParseResult:
    """Parses one link of a chain (RFC 3533). Decoders silently skip a corrupt page, so each page is checked here."""
    last_pages: dict[int, tuple[int, int, int]] = {}  # each stream's latest page
    end, is_in_headers, is_packet_open = start, True, False
    while (offset := reader.find_pattern(b"OggS\0", end, reader.file_size)) is not None:
        check_byte_count(reader.file_size, offset + _OGG_PAGE.size)
        flags, granule_position, serial_number, page_number, checksum, segment_count = _OGG_PAGE.unpack(
            reader.read_at(offset, _OGG_PAGE.size)
        )
        if flags & _OGG_BOS_FLAG and not is_in_headers:
            break
        is_in_headers = bool(flags & _OGG_BOS_FLAG)
        segment_sizes = reader.read_at(offset + _OGG_PAGE.size, segment_count)
        end = offset + _OGG_PAGE.size + segment_count + sum(segment_sizes)
        is_packet_open = segment_sizes.endswith(b"\xff")
        check_byte_count(reader.file_size, end)
        _, previous_position, previous_page_number = last_pages.get(serial_number, (0, 0, 0))
        # A capture of a live stream skips from the header pages, at granule position 0, to an arbitrary page number.
        if _compute_ogg_checksum(reader.read_at(offset, end - offset)) != checksum or (
            previous_position and page_number > previous_page_number + 1
        ):
            raise ValueError(f"damaged or truncated: the Ogg page at byte {offset:,} is corrupt or follows a gap")
        last_pages[serial_number] = flags, granule_position, page_number
    # Android and Telegram set no end-of-stream flag. Such a link must end exactly on a page and packet boundary.
    ends_on_boundary = not is_packet_open and skip_tags(reader, end) == (offset or reader.file_size)
    if not ends_on_boundary and not all(flags & _OGG_EOS_FLAG for flags, _, _ in last_pages.values()):
        raise ValueError("truncated: its last Ogg page is missing")
    final_granules = tuple(granule_position for _, granule_position, _ in last_pages.values())
    return [
        Part([(start, end)], "ogg", has_declared_duration=True, final_granules=final_granules)
    ], offset or reader.file_size


def _compute_ogg_checksum(page: bytes) -> bytes:
    """Uses zlib's CRC, which has the same polynomial but is bit-reversed and inverted."""
    bit_reversed = (page[:22] + bytes(4) + page[26:]).translate(_BITS_REVERSED)
    return (zlib.crc32(bit_reversed, 0xFFFF_FFFF) ^ 0xFFFF_FFFF).to_bytes(4, "big").translate(_BITS_REVERSED)


def parse_mp4(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the sizes of the top-level boxes of MP4 or MOV."""
    offset, box_type, is_fragmented = start, b"", False
    while offset + 8 <= reader.file_size:
        byte_count, next_box_type = reader.read_uint(offset, 4, big_endian=True), reader.read_at(offset + 4, 4)
        byte_count = (
            reader.read_uint(offset + 8, 8, big_endian=True)
            if byte_count == 1
            else byte_count or reader.file_size - offset
        )
        if byte_count < 8 or (next_box_type == b"ftyp" and offset > start):
            break
        if offset + byte_count > reader.file_size and next_box_type not in _MP4_AUDIO_BOXES:
            break
        offset, box_type, is_fragmented = offset + byte_count, next_box_type, is_fragmented or next_box_type == b"moof"
        check_byte_count(reader.file_size, offset)
    if box_type == b"moof":
        raise ValueError("truncated: its last fragment has no audio")
    if is_fragmented and box_type == b"mdat" and 0 < reader.file_size - offset < 8:
        raise ValueError("truncated: it ends inside a box header")
    fragment_offset = reader.find_rare_pattern(b"moof", offset)
    if fragment_offset and not reader.find_pattern(b"ftyp", offset, fragment_offset):
        raise ValueError(f"damaged or truncated: the data at byte {offset:,} is not MP4")
    return [Part([(start, offset)], "mov", has_declared_duration=True)], offset


def parse_matroska(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the element sizes of Matroska or WebM."""
    offset, end = _skip_elements(reader, start, _CHECKED_TAIL_BYTES)
    if end:
        return [Part([(start, end)], "matroska", has_declared_duration=True)], end
    check_partial_header(reader, offset, reader.file_size, _CLUSTER_ID, len(_CLUSTER_ID))
    end = reader.find_pattern(EBML_ID, offset, reader.file_size) or reader.file_size
    return [Part([(start, end)], "matroska")], end


def _skip_elements(reader: ByteReader, start: int, checked_byte_count: int) -> tuple[int, int | None]:
    """Returns the end offset of the valid Matroska elements, and the segment's end offset if it declares one.

    Only the clusters in the last `checked_byte_count` bytes are checked block by block.
    """
    offset, end = start, None
    while offset < (end or reader.file_size):
        element_id = reader.read_at(offset, 9 - reader.read_uint(offset, 1).bit_length())
        if (element_id == EBML_ID and offset > start) or element_id.hex() not in _ELEMENT_IDS:
            if end:
                raise ValueError(f"damaged or truncated: the data at byte {offset:,} is not Matroska")
            break
        size_field_bytes = 9 - reader.read_uint(offset + len(element_id), 1).bit_length()
        unknown_size = (1 << 7 * size_field_bytes) - 1
        byte_count = reader.read_uint(offset + len(element_id), size_field_bytes, big_endian=True) & unknown_size
        offset += len(element_id) + size_field_bytes
        # A browser or a writer to a pipe leaves the size of the segment unknown, and possibly those of its clusters.
        byte_count = 0 if byte_count == unknown_size else byte_count
        check_byte_count(reader.file_size, offset + byte_count)
        if element_id == _SEGMENT_ID:
            end = offset + byte_count if byte_count else None
        elif element_id != _CLUSTER_ID or offset + byte_count < (end or reader.file_size) - checked_byte_count:
            offset += byte_count
    return offset, end


def parse_asf(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the file size in the File Properties Object."""
    properties_offset = reader.find_pattern(_ASF_PROPERTIES_GUID, start, start + reader.read_uint(start + 16, 8))
    if not properties_offset or reader.read_uint(properties_offset + 88, 4) & 1:  # A broadcast has no size.
        return [Part([(start, reader.file_size)], "asf")], reader.file_size
    end = start + reader.read_uint(properties_offset + 40, 8)
    check_byte_count(reader.file_size, end)
    end = end if end > properties_offset else reader.file_size
    return [Part([(start, end)], "asf")], end


def parse_au(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the data size in the header of a Sun AU file."""
    data_offset = reader.read_uint(start + 4, 4, big_endian=True)
    byte_count = reader.read_uint(start + 8, 4, big_endian=True)
    is_piped = not byte_count or is_placeholder_size(byte_count)
    end = reader.file_size if is_piped else start + data_offset + byte_count
    check_byte_count(reader.file_size, end)
    return [Part([(start, end)], "au", use_libsndfile=not is_piped)], end


def parse_avi(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the size of each top-level RIFF list."""
    offset = start
    while offset == start or reader.read_at(offset + 8, 4) == b"AVIX":  # Each gigabyte is a separate RIFF list.
        byte_count = reader.read_uint(offset + 4, 4)
        offset = reader.file_size if not byte_count or is_placeholder_size(byte_count) else offset + 8 + byte_count
        check_byte_count(reader.file_size, offset)
    return [Part([(start, offset)], "avi")], offset


def parse_flv(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the size of each tag."""
    offset = start + reader.read_uint(start + 5, 4, big_endian=True) + 4
    while reader.read_uint(offset, 1) in _FLV_TAG_TYPES:
        offset += 15 + reader.read_uint(offset + 1, 3, big_endian=True)
        check_byte_count(reader.file_size, offset)
    last_tag_offset = (
        reader.file_size - 4 - reader.read_uint(reader.file_size - 4, 4, big_endian=True)
    )  # Each tag ends with its size.
    if (
        offset < last_tag_offset
        and reader.read_uint(last_tag_offset, 1) in _FLV_TAG_TYPES
        and reader.read_at(skip_tags(reader, offset), 3) != b"FLV"
    ):
        raise ValueError(f"damaged or truncated: the data at byte {offset:,} is not FLV")
    return [Part([(start, offset)], "flv")], offset


def parse_tta(reader: ByteReader, start: int) -> _ParseResult:
    """The seek table after the 22-byte header has the size of each frame. A frame lasts 256/245 s."""
    check_byte_count(reader.file_size, start + 22)
    sample_rate, sample_count = reader.read_uint(start + 10, 4) or 1, reader.read_uint(start + 14, 4)
    check_duration(sample_count / sample_rate)
    table_byte_count = 4 * -(-sample_count // (256 * sample_rate // 245))
    check_byte_count(reader.file_size, frames_start := start + 22 + table_byte_count + 4)
    end = frames_start + int(np.frombuffer(reader.read_at(start + 22, table_byte_count), "<u4").sum())
    check_byte_count(reader.file_size, end)
    return [Part([(start, end)], "tta", has_declared_duration=True)], end


def parse_wavpack(reader: ByteReader, start: int) -> _ParseResult:
    """Each block has its size, and the index of its first sample, which restarts at 0 in a concatenated file."""
    end, has_samples = start, False
    while reader.read_at(end, 4) == b"wvpk":
        check_byte_count(reader.file_size, end + _WAVPACK_HEADER_BYTES)
        byte_count, sample_index, sample_count, flags = struct.unpack("<4xI8xIII", reader.read_at(end, 28))
        if has_samples and sample_count and not sample_index and flags & _WAVPACK_INITIAL_BLOCK:
            break
        end, has_samples = end + 8 + byte_count, has_samples or sample_count > 0
        check_byte_count(reader.file_size, end)
    check_partial_header(reader, end, reader.file_size, b"wvpk", 4)
    # After missing bytes, a block's declared end is wrong, and the next block has a nonzero sample index.
    next_block = reader.find_pattern(WAVPACK_BLOCK, end, reader.file_size)
    if next_block is not None and reader.read_uint(next_block + 16, 4):
        raise ValueError(f"damaged or truncated: the data at byte {end:,} is not WavPack")
    return [Part([(start, end)], "wv", has_declared_duration=True)], end


def parse_dsf(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the sizes of the three chunks."""
    end = start
    for _ in ("DSD ", "fmt ", "data"):  # The size of each chunk includes its 12-byte header.
        end += max(reader.read_uint(end + 4, 8), 12)
        check_byte_count(reader.file_size, end)
    return [Part([(start, end)], "dsf", has_declared_duration=True)], end


def parse_dsdiff(reader: ByteReader, start: int) -> _ParseResult:
    """Checks the size of the FRM8 chunk."""
    end = start + 12 + reader.read_uint(start + 4, 8, big_endian=True)
    check_byte_count(reader.file_size, end)
    return [Part([(start, end)], "iff")], end


def parse_transport_stream(reader: ByteReader, start: int) -> list[Part]:
    """Checks that the last packet is complete. The part extends to the end of the file."""
    _find_last_ts_packet(reader)
    return [Part([(start, reader.file_size)], "mpegts")]


def _find_last_ts_packet(reader: ByteReader) -> tuple[int, int]:
    """Returns its offset and the packet size. A recording may start inside a packet, so the search is from the end."""
    for packet_byte_count in _TS_PACKET_BYTES:
        # Blu-ray's 4 extra bytes precede the packet.
        last_offset = reader.file_size - (188 if packet_byte_count == 192 else packet_byte_count)
        if all(
            reader.read_at(max(0, last_offset - packet_byte_count * packet_index), 1) == b"G"
            for packet_index in range(3)
        ):
            return last_offset, packet_byte_count
    raise ValueError("truncated: its last packet is incomplete")


def _has_all_ts_packets(reader: ByteReader, start: int) -> bool:
    """Whether all packets have a sync byte, and each PID's 4-bit continuity counter advances with each payload."""
    last_offset, packet_byte_count = _find_last_ts_packet(reader)
    previous_counters: dict[int, int] = {}
    for offset in range(
        start + (last_offset - start) % packet_byte_count, last_offset + 1, packet_byte_count * _TS_PACKETS_PER_READ
    ):
        content = reader.read_at(offset, packet_byte_count * _TS_PACKETS_PER_READ)
        sync, pid_high, pid_low, counters = (
            np.frombuffer(content[index::packet_byte_count], np.uint8) for index in range(4)
        )
        if (sync != ord("G")).any():
            return False
        pids = (pid_high.astype(int) << 8 | pid_low) & _TS_NULL_PID
        for pid in set(pids.tolist()) - {_TS_NULL_PID}:
            pid_counters = counters[pids == pid].astype(int)
            increments = pid_counters >> 4 & 1  # the payload flag
            steps = np.diff(pid_counters, prepend=previous_counters.get(pid, pid_counters[0] - increments[0]))
            if (steps % 16 != increments).any():
                return False
            previous_counters[pid] = pid_counters[-1]
    return True


def is_intact(reader: ByteReader, part: Part) -> bool:
    """Returns whether the container's structure shows that no bytes were lost. This may read the entire part.

    Args:
        reader: the file.
        part: one that `splitting.split_file` returned.

    Returns:
        True if a gap in the timestamps is as the muxer wrote it. False if it is damage, or if the format cannot tell.
    """
    start, end = part.byte_ranges[0]
    if part.demuxer == "matroska":
        valid_end = _skip_elements(reader, start, reader.file_size)[0]
        return reader.find_pattern(NONZERO_BYTE, skip_tags(reader, valid_end), end) is None
    if part.demuxer == "mpegts":
        return _has_all_ts_packets(reader, start)
    return part.demuxer in ("ogg", "mov", "flv")  # Splitting has checked each page, box or tag.
