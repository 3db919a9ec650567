"""ID3 and APE tags, which taggers add before and after audio of any format."""

import re

from jaxpeaq.io.audio.decoding.byte_reader import ByteReader
from jaxpeaq.io.audio.decoding.part import check_byte_count

ID3V2_HEADER = re.compile(rb"ID3[\x02-\x04]\x00.[\x00-\x7f]{4}", re.DOTALL)
ID3V1_BYTES = 128
_APE_HEADER_BYTES = 32
_APE_HEADER_FLAG = 1 << 29  # Only this flag distinguishes the header from the footer.


def skip_tags(reader: ByteReader, offset: int) -> int:
    """Skips consecutive tags.

    Args:
        reader: the file.
        offset: the byte offset at which a tag may start.

    Returns:
        The byte offset after the last tag, at most the file size.
    """
    while True:
        head = reader.read_at(offset, _APE_HEADER_BYTES)
        if ID3V2_HEADER.match(head):
            byte_count = sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))
            offset += byte_count + (20 if head[5] & 0x10 else 10)  # with a footer or without
            check_byte_count(reader.file_size, offset)
        elif head.startswith(b"APETAGEX"):
            offset += _APE_HEADER_BYTES + (
                reader.read_uint(offset + 12, 4) if reader.read_uint(offset + 20, 4) & _APE_HEADER_FLAG else 0
            )
        elif head.startswith(b"TAG"):
            offset += ID3V1_BYTES
        else:
            return min(offset, reader.file_size)


def check_partial_header(reader: ByteReader, offset: int, end: int, sync: bytes, header_byte_count: int) -> None:
    """Raises a ValueError if an incomplete frame header starts at `offset`, with only tags after it.

    Args:
        reader: the file.
        offset: the end of the last complete frame, in bytes.
        end: the end of the range that holds the frames, in bytes.
        sync: the bytes that every header starts with.
        header_byte_count: the size of a complete header, in bytes.
    """
    if reader.read_at(offset, 1) != sync[:1]:
        return
    for byte_count in range(1, min(header_byte_count, end - offset + 1)):
        if (
            sync.startswith(reader.read_at(offset, min(byte_count, len(sync))))
            and skip_tags(reader, offset + byte_count) >= end
        ):
            raise ValueError("truncated: it ends inside a frame header")
