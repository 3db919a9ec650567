"""User-supplied encoder commands, which encode and decode the WAV file {input} to {output} at {kbps}.

A command is tokenised before its placeholders are substituted, and runs without a shell, so a file name is never
interpreted.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.reading import read_audio
from jaxpeaq.io.tables.text import replace_unprintable

# These names have no shell metacharacters, so they are safe even in a command that starts a shell itself.
INPUT_NAME, OUTPUT_NAME, BITSTREAM_STEM = "input.wav", "output.wav", "coded"
# Backslashes are escape characters only in a command that contains one of these sequences.
_ESCAPE_PATTERN = re.compile(r"""\\[\s"'();&|<>*$]""")
_DEPENDENCY_SUFFIXES = {
    *(".py", ".sh", ".bash", ".pl", ".js", ".jar", ".bat", ".ps1", ".cfg", ".conf", ".ini", ".json", ".toml", ".yaml"),
    *(".yml", ".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".tflite", ".npz", ".bin"),
}


def apply_command(reference_path: Path, command: str, kbps: float) -> np.ndarray:
    """Runs a command on a copy of a WAV file.

    Args:
        reference_path: the input.
        command: the command template.
        kbps: the requested bit rate.

    Returns:
        The command's output, [samples, channels] at 48 kHz.
    """
    with tempfile.TemporaryDirectory() as directory:
        shutil.copyfile(reference_path, Path(directory) / INPUT_NAME)
        run_encoder_command(command, kbps, Path(directory))
        return read_audio(Path(directory) / OUTPUT_NAME, SAMPLE_RATE)


def run_encoder_command(command: str, kbps: float, directory: Path) -> None:
    """Runs a command. Raises an `InputError` if it fails or does not write `OUTPUT_NAME`.

    Args:
        command: the command template.
        kbps: the requested bit rate.
        directory: contains only `INPUT_NAME`, and receives the outputs.
    """
    arguments = _substitute_placeholders(command, kbps, directory)
    try:
        process = subprocess.run(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    except OSError as error:
        raise InputError(f"the encoder command cannot start {arguments[0]}: {error.strerror}") from error
    if process.returncode or not (directory / OUTPUT_NAME).exists():
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it wrote no {output}"
        raise InputError(
            f"the encoder command failed at {kbps:g} kbit/s (status {process.returncode}): "
            f"{replace_unprintable(last_line)}"
        )


def find_dependencies(command: str, kbps: float) -> list[Path]:
    """Lists the files that determine a command's behaviour.

    Args:
        command: the command template.
        kbps: the requested bit rate, which may be part of a file name.

    Returns:
        The executable, and the scripts, configuration and weights among the arguments, but not files such as logs.
    """
    program, *arguments = _substitute_placeholders(command, kbps, Path(os.devnull))
    if not (executable := shutil.which(program)):
        raise InputError(f"the encoder command cannot start {program}: there is no such program")
    candidates = [text for argument in arguments for text in {argument, argument.partition("=")[2]}]
    paths = [Path(text) for text in candidates if os.path.isfile(text)]  # noqa: PTH113
    return [
        Path(executable),
        *(path for path in paths if path.suffix in _DEPENDENCY_SUFFIXES or shutil.which(path.absolute())),
    ]


def _substitute_placeholders(command: str, kbps: float, directory: Path) -> list[str]:
    paths = {"input": directory / INPUT_NAME, "output": directory / OUTPUT_NAME, "coded": directory / BITSTREAM_STEM}
    tokens = _tokenise_command(command)
    try:
        return [token.format(**paths, kbps=f"{kbps:g}", bps=round(1000 * kbps)) for token in tokens]
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        placeholders = "{input}, {output}, {coded}, {kbps} and {bps}"
        raise InputError(f"the encoder command may use only {placeholders}: {error}") from error


def _tokenise_command(command: str) -> list[str]:
    """Splits `command` by POSIX shell rules, but preserves the backslashes of Windows paths."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32" or not _ESCAPE_PATTERN.search(command):
        lexer.escape = ""
    try:
        tokens = list(lexer)
    except ValueError as error:
        raise InputError(f"the encoder command cannot be split into arguments: {error}") from error
    if not tokens:
        raise InputError("the encoder command is empty")
    return tokens
