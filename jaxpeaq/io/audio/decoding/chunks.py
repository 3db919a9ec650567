"""Parsing of WAV, RF64, Wave64, AIFF and CAF files.

Each is a sequence of chunks with an ID and a size, of which one contains the audio.
"""

import re
import struct
from typing import NamedTuple

from jaxpeaq.io.audio.decoding import mp3
from jaxpeaq.io.audio.decoding.byte_reader import ByteReader
from jaxpeaq.io.audio.decoding.part import Part, PcmFormat, check_byte_count, check_duration, is_placeholder_size

_CHUNK_ID = re.compile(rb"[A-Za-z0-9_][ -~]{3}")
_INTEGER, _FLOAT, _MP2, _MP3, _EXTENSIBLE = 1, 3, 0x50, 0x55, 0xFFFE  # WAV's format tags
_MAX_CHUNK_COUNT = 10_000  # Real files have a dozen.
_MAX_HEADER_BYTES = 1 << 24  # limits the header's copy in memory


class _ChunkFormat(NamedTuple):
    demuxer: str
    file_header_bytes: int  # the offset of the first chunk
    chunk_header: struct.Struct  # ID and size
    alignment_bytes: int
    audio_chunk_id: bytes = b"data"
    preamble_bytes: int = 0  # in the audio chunk, before the samples
    # The offset of 8 bytes that a writer puts in every file, and that are unlikely to occur in samples.
    marker_offset: int = 8
    size_includes_header: bool = False  # whether a chunk's size counts its ID and size fields


_WAV = _ChunkFormat("wav", 12, struct.Struct("<4sI"), 2)
_FORMATS_BY_SIGNATURE = {
    b"RIFF": _WAV,
    b"RF64": _WAV,
    b"BW64": _WAV,
    b"RIFX": _ChunkFormat("wav", 12, struct.Struct(">4sI"), 2),
    b"FORM": _ChunkFormat("aiff", 12, struct.Struct(">4sI"), 2, b"SSND", preamble_bytes=8),
    b"riff": _ChunkFormat("w64", 40, struct.Struct("<4s12xQ"), 8, marker_offset=0, size_includes_header=True),
    b"caff": _ChunkFormat("caf", 8, struct.Struct(">4sQ"), 1, preamble_bytes=4, marker_offset=0),
}


def parse_chunks(reader: ByteReader, start: int) -> tuple[list[Part], int]:
    """Parses one file in any of this module's formats, or raises a ValueError if it is truncated.

    Args:
        reader: the file.
        start: the byte offset of the format's signature.

    Returns:
        Its parts, of which there are none if it has no samples, and its end offset in bytes.
    """
    chunk_format = _FORMATS_BY_SIGNATURE[reader.read_at(start, 4)]
    content_offsets, offset, byte_count = _find_audio_chunk(reader, start, chunk_format)
    if b"ds64" in content_offsets and byte_count == 0xFFFF_FFFF:
        byte_count = reader.read_uint(content_offsets[b"ds64"] + 8, 8)
    format_tag, pcm = (
        _parse_wav_format(reader, content_offsets[b"fmt "])
        if chunk_format is _WAV and b"fmt " in content_offsets
        else (None, None)
    )
    if (
        chunk_format is _WAV
        and offset + byte_count == reader.file_size + 8
        and reader.read_uint(start + 4, 4) <= reader.file_size - start - 8
    ):
        byte_count -= 8  # Some writers include the chunk header in the size.
    end = _skip_chunks(reader, offset + byte_count, chunk_format)
    has_placeholder_size = byte_count <= chunk_format.preamble_bytes or is_placeholder_size(byte_count)
    if is_piped := has_placeholder_size and end != reader.file_size:
        if pcm:
            check_duration((reader.file_size - offset) / (pcm.sample_rate * pcm.channel_count * pcm.bytes_per_sample))
        # Only a matching header ends the audio early: a concatenated file's, or the one that libsndfile repeats.
        marker_offset = reader.find_rare_pattern(reader.read_at(start + chunk_format.marker_offset, 8), offset)
        end = marker_offset - chunk_format.marker_offset if marker_offset else reader.file_size
        byte_count = end - offset
    check_byte_count(reader.file_size - offset, byte_count)
    if byte_count <= chunk_format.preamble_bytes:
        return [], end

    if pcm:
        return [Part([(offset, offset + byte_count)], pcm=pcm)], end
    if format_tag in (_MP2, _MP3) and (parts := list(mp3.split_recordings(reader, offset, offset + byte_count))):
        return [part._replace(use_libsndfile=False) for part in parts], end
    if is_piped and byte_count < 1 << 31 and offset - start < _MAX_HEADER_BYTES:
        header = _fill_header_sizes(reader.read_at(start, offset - start), byte_count, chunk_format)
        return [Part([(offset, end)], chunk_format.demuxer, header=header)], end
    # libsndfile reads Wave64 to the end of the file, including any trailing bytes.
    use_libsndfile = not is_piped and (
        chunk_format.demuxer != "w64" or reader.file_size - offset - byte_count < chunk_format.alignment_bytes
    )
    is_caf = chunk_format.demuxer == "caf"
    part = Part([(start, end)], chunk_format.demuxer, has_declared_duration=is_caf, use_libsndfile=use_libsndfile)
    return [part], end


def read_header_chunks(reader: ByteReader, start: int) -> dict[bytes, bytes]:
    """Returns the chunks that precede the audio.

    Args:
        reader: the file.
        start: the offset of a header in one of this module's formats, in bytes.

    Returns:
        The content of each chunk by its ID, up to 1,024 bytes.
    """
    chunk_format = _FORMATS_BY_SIGNATURE[reader.read_at(start, 4)]
    headers = (
        _read_chunk_header(reader, offset - chunk_format.chunk_header.size, chunk_format)
        for offset in _find_audio_chunk(reader, start, chunk_format)[0].values()
    )
    return {chunk_id: reader.read_at(offset, min(byte_count, 1024)) for chunk_id, offset, byte_count in headers}


def _fill_header_sizes(header: bytes, byte_count: int, chunk_format: _ChunkFormat) -> bytes:
    """Returns `header` with the sizes that a seekable writer would have stored. FFmpeg rejects some placeholders."""
    size_field_index = chunk_format.chunk_header.size - (4 if chunk_format.file_header_bytes == 12 else 8)
    packed_header = chunk_format.chunk_header.pack(
        b"", byte_count + chunk_format.chunk_header.size * chunk_format.size_includes_header
    )
    if chunk_format.demuxer == "aiff":
        header = chunk_format.chunk_header.pack(b"FORM", len(header) + byte_count - 8) + header[8:]
    return header[: size_field_index - chunk_format.chunk_header.size] + packed_header[size_field_index:]


def _read_chunk_header(reader: ByteReader, offset: int, chunk_format: _ChunkFormat) -> tuple[bytes, int, int]:
    """Returns the chunk's ID, and the offset and byte count of its content."""
    check_byte_count(reader.file_size, offset + chunk_format.chunk_header.size)
    chunk_id, byte_count = chunk_format.chunk_header.unpack(reader.read_at(offset, chunk_format.chunk_header.size))
    return (
        chunk_id,
        offset + chunk_format.chunk_header.size,
        max(0, byte_count - chunk_format.chunk_header.size * chunk_format.size_includes_header),
    )


def _find_audio_chunk(reader: ByteReader, start: int, chunk_format: _ChunkFormat) -> tuple[dict[bytes, int], int, int]:
    """Returns the content offset of each preceding chunk by ID, and the offset and declared size of the audio."""
    content_offsets: dict[bytes, int] = {}
    offset = start + chunk_format.file_header_bytes
    for _ in range(_MAX_CHUNK_COUNT):
        chunk_id, offset, byte_count = _read_chunk_header(reader, offset, chunk_format)
        if chunk_id == chunk_format.audio_chunk_id:
            return content_offsets, offset, byte_count
        content_offsets[chunk_id] = offset
        offset = _skip_padding(reader, offset + byte_count, byte_count, chunk_format)
    raise ValueError("not readable as audio: it has no audio data chunk")


def _skip_padding(reader: ByteReader, end: int, byte_count: int, chunk_format: _ChunkFormat) -> int:
    """Returns the next chunk's offset. Some writers omit the pad byte after a chunk of odd size."""
    padding = -byte_count % chunk_format.alignment_bytes
    return end if padding == 1 and reader.read_at(end, 1).isalpha() else end + padding


def _skip_chunks(reader: ByteReader, offset: int, chunk_format: _ChunkFormat) -> int:
    """Returns the end offset of the complete chunks from `offset`. The file's size field is too often wrong to use."""
    for _ in range(_MAX_CHUNK_COUNT):
        padding = reader.read_at(offset, chunk_format.alignment_bytes - 1)
        chunk_offset = offset + len(padding) - len(padding.lstrip(b"\0"))
        if chunk_offset + chunk_format.chunk_header.size > reader.file_size:
            return reader.file_size if chunk_offset == reader.file_size else offset
        chunk_id, content_offset, byte_count = _read_chunk_header(reader, chunk_offset, chunk_format)
        if chunk_id == b"pakt":  # CAF's index of packets, without which they cannot be decoded
            check_byte_count(reader.file_size, content_offset + byte_count)
        if (
            chunk_id in (*_FORMATS_BY_SIGNATURE, b"OggS")
            or not _CHUNK_ID.match(chunk_id)
            or content_offset + byte_count > reader.file_size
        ):
            break
        offset = content_offset + byte_count
    return offset


def _parse_wav_format(reader: ByteReader, offset: int) -> tuple[int, PcmFormat | None]:
    format_tag, channel_count, sample_rate, _, block_align, bit_depth = struct.unpack(
        "<HHIIHH", reader.read_at(offset, 16).ljust(16, b"\0")
    )
    if format_tag == _EXTENSIBLE:
        format_tag = reader.read_uint(offset + 24, 2)
    bytes_per_sample = (bit_depth + 7) // 8
    is_pcm = (
        bytes_per_sample in {_INTEGER: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(format_tag, ())
        and block_align == bytes_per_sample * channel_count
    )
    if not (is_pcm and sample_rate and channel_count):
        return format_tag, None
    return format_tag, PcmFormat(sample_rate, channel_count, bytes_per_sample, format_tag == _FLOAT)
