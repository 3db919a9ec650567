"""Decoding of the most common formats without FFmpeg.

PyAV makes several Python calls for each frame. These decoders make a few for each block.
"""

import io
import os
from collections.abc import Generator

import numpy as np
import soundfile

from jaxpeaq.io.audio.decoding.byte_reader import ByteReader
from jaxpeaq.io.audio.decoding.part import Blocks, Part, PcmFormat, check_duration
from jaxpeaq.sample_format import convert_to_float

_UNKNOWN_LENGTH = 1 << 62


def read_pcm(reader: ByteReader, part: Part, pcm: PcmFormat, max_block_samples: int) -> Blocks:
    """Reads uncompressed samples.

    Args:
        reader: the file.
        part: a recording whose byte range contains only samples.
        pcm: their format.
        max_block_samples: the maximum length of a mono or stereo block. Blocks with more channels are shorter.

    Yields:
        The sample rate in Hz, and a block of [samples, channels] from `convert_to_block`.
    """
    (start, end), frame_byte_count = part.byte_ranges[0], pcm.bytes_per_sample * pcm.channel_count
    frame_count = (end - start) // frame_byte_count
    check_duration(frame_count / pcm.sample_rate)
    # The header may declare any number of channels.
    max_block_samples = max(1, 2 * max_block_samples // max(2, pcm.channel_count))
    for frame_index in range(0, frame_count, max_block_samples):
        value_count = min(max_block_samples, frame_count - frame_index) * pcm.channel_count
        yield (
            pcm.sample_rate,
            _read_pcm_values(reader, start + frame_index * frame_byte_count, value_count, pcm).reshape(
                -1, pcm.channel_count
            ),
        )


def _read_pcm_values(reader: ByteReader, start: int, value_count: int, pcm: PcmFormat) -> np.ndarray:
    if pcm.bytes_per_sample == 3:
        # Read each sample as the 3 high bytes of an int32, and mask the low byte, which is the previous sample's.
        reader.read_into(content := np.empty(3 * value_count + 1, np.uint8), start - 1)
        return convert_to_block(np.ndarray(value_count, "<i4", content, strides=3) & -256)
    dtype_kind = "f" if pcm.is_float else "u" if pcm.bytes_per_sample == 1 else "i"
    reader.read_into(samples := np.empty(value_count, f"<{dtype_kind}{pcm.bytes_per_sample}"), start)
    return convert_to_block(samples)


def convert_to_block(samples: np.ndarray) -> np.ndarray:
    """Converts decoded samples to one of the two block dtypes.

    Args:
        samples: uint8, signed integers or floats, of any shape.

    Returns:
        int16 if `samples` is int16, and otherwise float32 with a full scale of 1.
    """
    if samples.dtype == np.uint8:
        return convert_to_float((samples.astype(np.int16) - 128) << 8)
    if samples.dtype.kind == "i" and samples.itemsize > 2:
        return np.multiply(samples, 2.0 ** (1 - 8 * samples.itemsize), dtype=np.float32)
    return samples.astype(np.float32) if samples.dtype == np.float64 else samples


class _SequentialSoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Returns False. Otherwise soundfile seeks after each read, which discards an MP3's bit reservoir."""
        return False


def decode_with_libsndfile(
    reader: ByteReader, part: Part, max_block_samples: int
) -> Generator[tuple[int, np.ndarray], None, float | None]:
    """Decodes as much of a file as libsndfile can.

    Args:
        reader: the file.
        part: the file's only part.
        max_block_samples: the maximum length of a block.

    Yields:
        The sample rate in Hz, and an int16 or float32 block of [samples, channels].

    Returns:
        None if decoding is complete, and otherwise the seconds that were yielded, after which FFmpeg must resume.
    """
    decoded_count, sample_rate = 0, 1
    reader.file.seek(0)
    try:
        # Open by descriptor, so that the format is detected from the content and any file name works.
        source = reader.file if isinstance(reader.file, io.BytesIO) else os.dup(reader.file.fileno())
        with _SequentialSoundFile(source) as file:
            sample_rate, dtype = file.samplerate, "int16" if file.subtype == "PCM_16" else "float32"
            expected_count = round(part.duration_seconds * sample_rate) if part.duration_seconds else file.frames
            if not 0 < expected_count <= file.frames < _UNKNOWN_LENGTH or file.channels > 2:
                return 0
            check_duration(expected_count / sample_rate)
            while decoded_count < expected_count:
                if not len(
                    samples := file.read(min(max_block_samples, expected_count - decoded_count), dtype, always_2d=True)
                ):
                    return decoded_count / sample_rate
                # FLAC files that were spliced without decoding continue past the length in the first file's header.
                if (
                    part.demuxer == "flac"
                    and decoded_count + len(samples) >= expected_count
                    and reader.file.tell() < reader.file_size
                ):
                    return decoded_count / sample_rate
                decoded_count += len(samples)
                yield sample_rate, samples
    except soundfile.LibsndfileError:
        return decoded_count / sample_rate
    return None
