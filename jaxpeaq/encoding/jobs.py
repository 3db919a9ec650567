"""One encoding job: one master at one encoder setting. An up-to-date output is reused."""

import hashlib
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.encoding import codecs, commands
from jaxpeaq.encoding.ladder import EncoderSetting
from jaxpeaq.encoding.manifest import EncodingManifest
from jaxpeaq.encoding.masters import Master
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.reading import decode_audio
from jaxpeaq.io.audio.recording import get_file_fingerprint

_CANCELLATION_CHECK_SAMPLES = 1 << 18


class EncodedFile(NamedTuple):
    relative_path: str  # from the output directory
    kbps: float | None  # measured
    sample_rate: int  # of the encoder's input, in Hz
    is_reused: bool

    @property
    def kbps_cell(self) -> str:
        return f"{self.kbps:.2f}" if self.kbps else ""


def get_relative_path(item: str, setting: EncoderSetting) -> str:
    """Returns the path, from the output directory, of `item` encoded with `setting`."""
    return f"{setting.condition}/{item}{setting.suffix}"


def select_input_sample_rate(master: Master, setting: EncoderSetting) -> int:
    """Returns the sample rate, in Hz, at which `master` is passed to the encoder of `setting`."""
    if setting.command:
        return master.sample_rate
    return codecs.select_sample_rate(setting.codec, setting.kbps, master.channel_count, master.sample_rate)


def encode_master(
    master: Master, setting: EncoderSetting, manifest: EncodingManifest, cancel_event: threading.Event
) -> EncodedFile:
    """Encodes a master into the output directory, unless the manifest has an up-to-date file.

    Args:
        master: the input.
        setting: the encoder and bit rate.
        manifest: of the output directory.
        cancel_event: once it is set, the job raises `CancelledError`.

    Returns:
        The output's path and measured bit rate.
    """
    relative_path, sample_rate = get_relative_path(master.item, setting), select_input_sample_rate(master, setting)
    digest_input = ascii((master.content_digest, master.track, sample_rate, *setting))
    settings_digest = hashlib.sha256(digest_input.encode()).hexdigest()[:32]
    if entry := manifest.find_entry(relative_path, recipe=settings_digest):
        return EncodedFile(relative_path, entry["kbps"], sample_rate, is_reused=True)

    def read_blocks() -> Iterator[np.ndarray]:
        for block in decode_audio(master.path, sample_rate, track=master.track, surround=True):
            for start_sample in range(0, len(block), _CANCELLATION_CHECK_SAMPLES):
                if cancel_event.is_set():
                    raise CancelledError
                yield block[start_sample : start_sample + _CANCELLATION_CHECK_SAMPLES]

    with tempfile.TemporaryDirectory(dir=manifest.temporary_directory.absolute()) as directory:
        temporary_path = Path(directory) / f"temporary{setting.suffix}"
        if setting.command:
            kbps = _encode_with_command(read_blocks(), setting.command, setting.kbps, sample_rate, temporary_path)
        else:
            kbps, _ = codecs.encode_blocks(read_blocks(), setting.codec, setting.kbps, sample_rate, temporary_path)
        if get_file_fingerprint(master.path) != master.fingerprint:
            raise InputError(f"{master.path}: it changed during the run")
        manifest.commit(temporary_path, relative_path, recipe=settings_digest, kbps=kbps)
        return EncodedFile(relative_path, kbps, sample_rate, is_reused=False)


def check_decodable(path: Path) -> None:
    """Raises an `InputError` if a file is truncated, damaged or not audio.

    Args:
        path: the file to decode to its end.
    """
    for _ in decode_audio(path, SAMPLE_RATE, surround=True):
        pass


def _encode_with_command(
    blocks: Iterator[np.ndarray], command: str, kbps: float, sample_rate: int, output_path: Path
) -> float | None:
    """Returns the bit rate of the {coded} files in kbit/s, or None if the command wrote none.

    The command reads a copy of the master, whose path contains no user-supplied name.
    """
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        seconds = _write_wav(blocks, sample_rate, directory / commands.INPUT_NAME)
        commands.run_encoder_command(command, kbps, directory)
        try:
            check_decodable(directory / commands.OUTPUT_NAME)
        except InputError as error:
            raise InputError(f"the encoder command's {{output}}: {str(error).partition('.wav: ')[2]}") from None
        shutil.copyfile(directory / commands.OUTPUT_NAME, output_path)
        byte_count = sum(path.stat().st_size for path in directory.glob(f"{commands.BITSTREAM_STEM}*"))
        return byte_count / seconds / codecs.BYTES_PER_KBIT or None


def _write_wav(blocks: Iterator[np.ndarray], sample_rate: int, path: Path) -> float:
    """Returns the file's duration in seconds."""
    first_block = next(blocks)
    bit_depth, channel_count = 16 if first_block.dtype == np.int16 else 24, first_block.shape[1]
    if channel_count > 2:  # libsndfile cannot write the channel layout.
        codecs.encode_blocks(chain([first_block], blocks), f"pcm_s{bit_depth}le", 0, sample_rate, path)
    else:  # Many encoders cannot read the header that FFmpeg writes for 24 bits.
        with soundfile.SoundFile(path, "w", sample_rate, channel_count, f"PCM_{bit_depth}") as file:
            for block in chain([first_block], blocks):
                file.write(block)
    return soundfile.info(path).duration
