"""Channel order of PCM in AIFF, CAF and MOV, which all store Core Audio's AudioChannelLayout.

Apple's CoreAudioBaseTypes.h defines the tag MPEG_7_1_C as L R C LFE Ls Rs Rls Rrs, with the sides before the backs.
FFmpeg's demuxers follow that. Its muxers write the same tag over samples in WAV's order, with the backs first, and do
the same for MPEG_7_1_A. So the order depends on which program wrote the file.
"""

import re

from jaxpeaq.io.audio.decoding.byte_reader import ByteReader
from jaxpeaq.io.audio.decoding.chunks import read_header_chunks
from jaxpeaq.io.audio.decoding.part import Part

_WAV_ORDER = ("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR")
_MISUSED_TAGS = (126 << 16 | 8, 128 << 16 | 8)  # MPEG_7_1_A and MPEG_7_1_C
_FFMPEG_AIFF_CHUNKS = {b"FVER", b"NAME", b"AUTH", b"(c) ", b"ANNO", b"COMM", b"CHAN"}
_MIN_CORRECT_MOV_MUXER_VERSION = 61  # libavformat's major version in FFmpeg 7.0
_LAYOUT_HEADER_BYTES, _DESCRIPTION_BYTES = 12, 20
# FFmpeg reads neither these layout tags nor the labels of the rear surrounds.
_NAMES_BY_TAG = {
    183 << 16 | 8: ("FC", "FL", "FR", "SL", "SR", "BL", "BR", "LFE"),  # AAC_7_1_B
    187 << 16 | 6: ("FL", "FR", "FC", "LFE", "BL", "BR"),  # WAVE_5_1_B
    189 << 16 | 8: ("FL", "FR", "FC", "LFE", "BL", "BR", "SL", "SR"),  # WAVE_7_1
}
_NAMES_BY_LABEL = {1: "FL", 2: "FR", 3: "FC", 4: "LFE", 5: "SL", 6: "SR", 10: "SL", 11: "SR", 33: "BL", 34: "BR"}
_REAR_SURROUND_LEFT_LABEL = 33


def correct_channel_names(reader: ByteReader, part: Part, names: tuple[str, ...], encoder: str) -> tuple[str, ...]:
    """Returns the names of a PCM track's channels in the order of its samples.

    Args:
        reader: the file.
        part: the recording in it, in any format.
        names: the channel names that FFmpeg's demuxer reports.
        encoder: the file's `encoder` tag, or "".

    Returns:
        FFmpeg's name for each channel. They are `names` unless the file needs a correction.
    """
    muxer_version = re.match(r"Lavf(\d{1,4})", encoder)
    is_wav_order = False
    if part.demuxer == "mov":
        is_wav_order = bool(muxer_version and int(muxer_version[1]) < _MIN_CORRECT_MOV_MUXER_VERSION)
    elif part.demuxer in ("aiff", "caf"):
        # The range of a piped file excludes its header.
        chunks = read_header_chunks(reader, part.byte_ranges[0][0] - len(part.header))
        layout = chunks.get(b"CHAN" if part.demuxer == "aiff" else b"chan", b"")
        if len(parsed_names := _parse_layout(layout)) == len(names):
            return parsed_names
        # FFmpeg's AIFF has no `encoder` tag, so its chunks identify it.
        is_ffmpeg = bool(muxer_version) if part.demuxer == "caf" else chunks.keys() <= _FFMPEG_AIFF_CHUNKS
        is_wav_order = is_ffmpeg and len(layout) == _LAYOUT_HEADER_BYTES and int.from_bytes(layout[:4]) in _MISUSED_TAGS
    return tuple(sorted(names, key=_WAV_ORDER.index)) if is_wav_order and set(names) <= set(_WAV_ORDER) else names


def _parse_layout(layout: bytes) -> tuple[str, ...]:
    """Returns the channel names of an AudioChannelLayout that FFmpeg cannot read, and otherwise ()."""
    if tag := int.from_bytes(layout[:4]):
        return _NAMES_BY_TAG.get(tag, ())
    offsets = range(_LAYOUT_HEADER_BYTES, len(layout), _DESCRIPTION_BYTES)
    labels = [int.from_bytes(layout[offset : offset + 4]) for offset in offsets]
    return tuple(_NAMES_BY_LABEL.get(label, "UNK") for label in labels) if _REAR_SURROUND_LEFT_LABEL in labels else ()
