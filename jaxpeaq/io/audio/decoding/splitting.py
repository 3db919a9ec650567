"""Format detection by content, and the splitting of a concatenation of files into its recordings."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from jaxpeaq.io.audio.decoding import chunks, containers, elementary_streams, mp3
from jaxpeaq.io.audio.decoding.byte_reader import NONZERO_BYTE, ByteReader
from jaxpeaq.io.audio.decoding.part import Part
from jaxpeaq.io.audio.decoding.tags import ID3V1_BYTES, skip_tags

MAX_PART_COUNT = 10_000  # Each opens a decoder. This allows six hours in parts of two seconds.
_MAX_SEARCH_BYTES = 1 << 20  # limits the search for a signature, and equals FFmpeg's probe size
# The unrecognised bytes that may follow uncompressed samples: a third of a second of 16-bit stereo. More is probably
# audio that a crashed recorder did not count in its header.
_MAX_TRAILING_BYTES = 1 << 16

type _ContainerParser = Callable[[ByteReader, int], tuple[list[Part], int]]
_PARSERS_BY_SIGNATURE: dict[bytes, _ContainerParser] = {
    rb"(?:RIFF|RIFX|RF64|BW64)....WAVE|FORM....AIF[FC]|riff\x2e\x91\xcf\x11|caff\0\x01": chunks.parse_chunks,
    rb"fLaC[\0\x80]\0\0\x22": containers.parse_flac,
    rb"OggS\0\x02": containers.parse_ogg,
    rb"\0\0..ftyp": containers.parse_mp4,
    containers.EBML_ID: containers.parse_matroska,
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11": containers.parse_asf,
    rb"\.snd\0\0": containers.parse_au,
    rb"RIFF....AVI ": containers.parse_avi,
    rb"FLV\x01.\0\0\0": containers.parse_flv,
    rb"TTA1[\x01\x02]\0": containers.parse_tta,
    containers.WAVPACK_BLOCK.pattern: containers.parse_wavpack,
    rb"DSD \x1c\0\0\0": containers.parse_dsf,
    rb"FRM8\0\0\0": containers.parse_dsdiff,
}
_SIGNATURE = re.compile(b"|".join(b"(%b)" % signature for signature in _PARSERS_BY_SIGNATURE), re.DOTALL)
_PARSERS = list(_PARSERS_BY_SIGNATURE.values())
_PARSERS_BY_DEMUXER = {
    "mpegts": containers.parse_transport_stream,
    "aac": elementary_streams.parse_adts,
    "ac3": elementary_streams.parse_ac3,
    "eac3": elementary_streams.parse_ac3,
}
_FREE_FORMAT_MP3 = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x00-\x0b]")  # which FFmpeg cannot decode
_DEMUXERS_WITH_DURATION = ("ape", "tak", "nistsphere", "mov")  # less common formats whose header has the duration
# Formats that have no parser here, with the number of leading bytes that a concatenated file repeats.
_SIGNATURE_BYTES = {"amr": 5, "mpc8": 6} | dict.fromkeys(("ape", "tak", "nistsphere", "voc", "sox", "ircam"), 8)


def split_file(reader: ByteReader) -> list[Part]:
    """Locates a file's recordings, or raises a ValueError if it is unrecognised, damaged or truncated.

    Args:
        reader: the file.

    Returns:
        A part for each recording, in file order. There is one unless files were concatenated.
    """
    parts = list(islice(_generate_parts(reader), MAX_PART_COUNT + 1))
    if len(parts) > MAX_PART_COUNT:
        raise ValueError(f"it concatenates more than the limit of {MAX_PART_COUNT:,} recordings")
    return parts


def _generate_parts(reader: ByteReader) -> Iterator[Part]:
    offset = skip_tags(reader, 0)
    parser: object = None  # the parser of the latest part
    while offset < reader.file_size or not parser:
        if signature := _SIGNATURE.match(reader.read_at(offset, 12)):
            parts, end = (parser := _PARSERS[(signature.lastindex or 0) - 1])(reader, offset)
            yield from parts
            offset = skip_tags(reader, end)
        elif parts := _parse_without_signature(reader, offset, is_initial_part=not parser):
            yield from parts
            offset, parser = skip_tags(reader, parts[-1].byte_ranges[-1][1]), _parse_without_signature
        elif next_offset := reader.find_pattern(
            _SIGNATURE, offset + 1, min(reader.file_size, offset + _MAX_SEARCH_BYTES)
        ):
            offset = next_offset
        elif not parser:
            raise ValueError(
                "not readable as audio, or truncated" if reader.file_size else "not readable as audio: empty"
            )
        elif parser in (chunks.parse_chunks, containers.parse_au) and _may_contain_samples(reader, offset):
            raise ValueError(f"damaged: {reader.file_size - offset:,} bytes follow the end that its header declares")
        else:
            return


def _may_contain_samples(reader: ByteReader, offset: int) -> bool:
    return reader.file_size - offset > _MAX_SEARCH_BYTES or bool(
        reader.find_pattern(NONZERO_BYTE, offset + _MAX_TRAILING_BYTES, reader.file_size)
    )


def _parse_without_signature(reader: ByteReader, start: int, *, is_initial_part: bool) -> list[Part]:
    if mp3.has_consecutive_frames(reader, start, reader.file_size):
        return list(mp3.split_recordings(reader, start, reader.file_size))
    if not is_initial_part:  # FFmpeg's probe often misidentifies the bytes that follow a recording.
        return elementary_streams.parse_adts(reader, start) if elementary_streams.is_adts(reader, start) else []
    from jaxpeaq.io.audio.decoding import ffmpeg  # Deferred: the import takes 0.1 s.

    has_id3v1 = reader.read_at(max(start, reader.file_size - ID3V1_BYTES), 3) == b"TAG"
    unsplit_part = Part([(start, reader.file_size - ID3V1_BYTES * has_id3v1)])
    if _FREE_FORMAT_MP3.match(reader.read_at(start, 3)) and reader.find_pattern(b"LAME", start, start + 256):
        # A second Info header indicates a concatenation, which libsndfile must not decode.
        next_info_offset = reader.find_rare_pattern(b"Info\0\0\0", start + 256)
        return [unsplit_part._replace(demuxer="mp3", use_libsndfile=not next_info_offset)]
    demuxer = ffmpeg.probe_format(reader, unsplit_part)
    if demuxer in ("mp3", None) and (parts := list(mp3.split_recordings(reader, start, reader.file_size))):
        return parts
    if demuxer in _PARSERS_BY_DEMUXER:
        return _PARSERS_BY_DEMUXER[demuxer](reader, start)
    if not demuxer:
        return []
    offsets = [start]
    if signature := reader.read_at(start, _SIGNATURE_BYTES.get(demuxer, 0)):
        while len(offsets) <= MAX_PART_COUNT and (
            offset := reader.find_rare_pattern(signature, offsets[-1] + len(signature))
        ):
            offsets.append(offset)
    return [
        Part([byte_range], demuxer, has_declared_duration=demuxer in _DEMUXERS_WITH_DURATION)
        for byte_range in pairwise([*offsets, unsplit_part.byte_ranges[0][1]])
    ]
