"""Output of scenes, with their anchors, encoded versions and pairs table."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from tqdm import tqdm

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.encoding.codecs import check_bitrate, encode_and_decode
from jaxpeaq.encoding.commands import apply_command
from jaxpeaq.errors import InputError
from jaxpeaq.io.files import check_absent
from jaxpeaq.io.tables.table import encode_csv_row
from jaxpeaq.scenes.rendering import Hrtf, SceneSource, apply_low_pass, render_scene
from jaxpeaq.scenes.synthesis import song, synthesise_rumble


class Scene(NamedTuple):
    name: str
    foreground: np.ndarray  # [samples] at 48 kHz
    backgrounds: list[SceneSource]


class LadderOptions(NamedTuple):
    codecs: Sequence[str]
    command: str | None
    kbps: Sequence[float]


def synthesise_scenes(scene_count: int = 3, seconds: float = 4) -> list[Scene]:
    """Synthesises scenes with music in front, other music to the left and noise to the right.

    Args:
        scene_count: the number of scenes.
        seconds: the duration of each.

    Returns:
        The scenes, which depend only on the arguments.
    """

    def synthesise_scene(index: int) -> Scene:
        backgrounds = [
            SceneSource(song(scene_count + index, seconds, SAMPLE_RATE), 60, -8),
            SceneSource(synthesise_rumble(index, seconds, SAMPLE_RATE), -45, -12),
        ]
        return Scene(f"synthesised-{index + 1}", song(index, seconds, SAMPLE_RATE), backgrounds)

    return [synthesise_scene(index) for index in range(scene_count)]


def build_scenes(output_directory: Path, scenes: Sequence[Scene], hrtf: Hrtf, ladder: LadderOptions) -> Path:
    """Writes each scene's reference, foreground, anchors and encoded versions, and a pairs table.

    Args:
        output_directory: must be new or empty.
        scenes: with distinct names.
        hrtf: the head-related impulse responses to render with.
        ladder: the encoders and bit rates.

    Returns:
        The path of the pairs table.
    """
    for codec, kbps in product(ladder.codecs, ladder.kbps):
        check_bitrate(codec, kbps, channel_count=2)
    with _stage_directory(output_directory, scenes) as directory:
        rows = [row for scene in tqdm(scenes, unit="scene") for row in _write_scene(directory, scene, hrtf, ladder)]
        header = ["item", "condition", "kbps", "reference", "test", "codec", "actual_kbps"]
        (directory / "pairs.csv").write_bytes(b"".join(map(encode_csv_row, [header, *rows])))
    return output_directory / "pairs.csv"


def build_mixes(output_directory: Path, scenes: Sequence[Scene], hrtf: Hrtf) -> Path:
    """Writes only each scene's reference, as a master for launch.encode.

    Args:
        output_directory: must be new or empty.
        scenes: with distinct names.
        hrtf: the head-related impulse responses to render with.

    Returns:
        `output_directory`.
    """
    with _stage_directory(output_directory, scenes) as directory:
        for scene in scenes:
            _write_wav(directory / f"{scene.name}.wav", render_scene(scene.foreground, scene.backgrounds, hrtf)[0])
    return output_directory


@contextmanager
def _stage_directory(output_directory: Path, scenes: Sequence[Scene]) -> Iterator[Path]:
    """Yields a temporary directory, whose contents move to the new or empty `output_directory` on success."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory} exists and is not empty: choose another --output")
    if len({scene.name.casefold() for scene in scenes}) < len(scenes):
        raise InputError("two foregrounds have the same name, and each scene's directory is named after its foreground")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        yield Path(temporary_directory)
        output_directory.mkdir(exist_ok=True)
        new_paths = list(Path(temporary_directory).iterdir())
        for path in new_paths:  # Another process may have written there during the build.
            check_absent(output_directory / path.name)
        for path in new_paths:
            path.rename(output_directory / path.name)


def _write_wav(path: Path, audio: np.ndarray) -> None:
    soundfile.write(path, np.clip(audio, -1, 1), SAMPLE_RATE, "PCM_16")


def _write_scene(directory: Path, scene: Scene, hrtf: Hrtf, ladder: LadderOptions) -> Iterator[list[str]]:
    (directory / scene.name).mkdir(parents=True)

    def write_condition(name: str, audio: np.ndarray) -> str:
        _write_wav(directory / scene.name / f"{name}.wav", audio)
        return f"{scene.name}/{name}.wav"

    def write_encoded_condition(codec: str, kbps: float, audio: np.ndarray, actual_kbps: str) -> list[str]:
        condition = f"{codec}-{kbps:g}"
        return [scene.name, condition, f"{kbps:g}", reference, write_condition(condition, audio), codec, actual_kbps]

    mix, foreground = render_scene(scene.foreground, scene.backgrounds, hrtf)
    write_condition("foreground", foreground)
    reference = write_condition("reference", mix)
    for name, cutoff_hz in (("anchor35", 3500), ("anchor70", 7000)):
        yield [scene.name, name, "", reference, write_condition(name, apply_low_pass(mix, cutoff_hz)), "", ""]
    for kbps in dict.fromkeys(ladder.kbps):
        for codec in dict.fromkeys(ladder.codecs):
            result = encode_and_decode(mix, codec, kbps)
            yield write_encoded_condition(codec, kbps, result.audio, f"{result.kbps:.1f}")
        if ladder.command:
            yield write_encoded_condition(
                "command", kbps, apply_command(directory / reference, ladder.command, kbps), ""
            )
