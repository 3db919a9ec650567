"""Parsing of codecs, encoder commands and bit rates into a bit rate ladder."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import av

from jaxpeaq.encoding.codecs import describe_encoder, get_file_suffix
from jaxpeaq.encoding.commands import find_dependencies
from jaxpeaq.errors import InputError
from jaxpeaq.io.manifest import compute_digest
from jaxpeaq.io.tables.text import parse_number

_DEFAULT_CODECS = ("mp3", "opus")
_LABELLED_COMMAND_PATTERN = re.compile(r"(\w[\w.+-]{0,63}(?::[\d.]+)*)=(.*)", re.DOTALL)


class EncoderSetting(NamedTuple):
    """One encoder at one bit rate. The manifest stores a digest of the fields in this order."""

    codec: str  # PyAV's name, or the user's name for a command
    kbps: float
    command: str | None
    suffix: str
    encoder_version: str  # PyAV's version, or the digests of a command's dependencies

    @property
    def condition(self) -> str:
        return f"{self.codec}-{self.kbps:g}"

    @property
    def encoder_description(self) -> str:
        """The encoder and its version. A command's version is a digest, since its text may have private paths."""
        if self.command is None:
            return describe_encoder(self.codec)
        digest = hashlib.sha256(ascii((self.command, self.encoder_version)).encode()).hexdigest()[:8]
        return f"external command {digest}"


def parse_bitrates(texts: Sequence[str]) -> list[float]:
    """Parses bit rates.

    Args:
        texts: numbers from 0.1 to 2000, in kbit/s.

    Returns:
        The distinct values, in order.
    """
    try:
        return list(dict.fromkeys(parse_number(text, 0.1, 2000) for text in texts))
    except ValueError as error:
        raise InputError(f"a bit rate is in kbit/s, and {error}") from None


def parse_ladder(codecs: Sequence[str], commands: Sequence[str], kbps: Sequence[str]) -> list[EncoderSetting]:
    """Expands the flags of launch.encode into encoder settings.

    Args:
        codecs: each is NAME, or NAME:KBPS:KBPS... to override `kbps`. With no codecs or commands, mp3 and opus.
        commands: command templates, each optionally prefixed by such a label and `=`.
        kbps: the default bit rates.

    Returns:
        One setting for each encoder and bit rate.
    """
    encoders: list[tuple[str, str | None]] = [
        (codec.lower(), None) for codec in codecs or _DEFAULT_CODECS * (not commands)
    ]
    for text in commands:
        match = _LABELLED_COMMAND_PATTERN.fullmatch(text)
        encoders.append((match[1], match[2]) if match else ("command", text))
    settings, used_names = [], set()
    for label, command in dict.fromkeys(encoders):
        name, *kbps_overrides = label.split(":")
        if name.casefold() in used_names:
            raise InputError(f"two encoders are named {name}: name each command, as in --encoder='NAME=COMMAND'")
        used_names.add(name.casefold())
        if command is not None and not ("{input}" in command and "{output}" in command):
            raise InputError(f"the encoder command must read {{input}} and write {{output}}, but is {command!r}")
        for bitrate in parse_bitrates(kbps_overrides or kbps):
            if command is None:
                settings.append(EncoderSetting(name, bitrate, None, get_file_suffix(name), av.__version__))
            else:
                file_digests = " ".join(map(compute_digest, find_dependencies(command, bitrate)))
                settings.append(EncoderSetting(name, bitrate, command, ".wav", file_digests))
    if not settings:
        raise InputError("--kbps has no bit rate")
    return settings
