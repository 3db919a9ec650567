"""Generation of binaural scenes, with anchors, a bit rate ladder and a pairs table for launch.score.

python -m launch.scenes --output=DIR --foreground=talker.wav --background=cafe.wav:60:-8 [--hrtf=FILE.sofa]

With no --foreground, the scenes are synthesised.
"""

from pathlib import Path

import numpy as np
from absl import flags

from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.ear.head_model import compute_sphere_responses
from jaxpeaq.encoding.ladder import parse_bitrates
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.recording import read_mono
from jaxpeaq.io.tables.text import parse_number
from jaxpeaq.scenes import building, sofa
from jaxpeaq.scenes.rendering import SceneSource
from launch import command

_OUTPUT = flags.DEFINE_string("output", None, "A new or empty directory.", required=True)
_FOREGROUND = flags.DEFINE_multi_string("foreground", [], "A source at azimuth 0. Each makes one scene.")
_BACKGROUND = flags.DEFINE_multi_string(
    "background",
    [],
    "FILE:AZIMUTH:LEVEL, in degrees to the left and dB above the foreground. Repeat it for more.",
)
_HRTF = flags.DEFINE_string("hrtf", None, "A measured head's responses, as a SOFA file. By default, a spherical head.")
_SECONDS = flags.DEFINE_float("seconds", 20, "The maximum duration of each foreground.", 1, 600)
_CODECS = flags.DEFINE_list("codecs", None, "Built-in encoders, such as mp3,opus,aac. By default mp3,opus.")
_ENCODER = flags.DEFINE_string("encoder", None, "A command that encodes and decodes {input} to {output} at {kbps}.")
_KBPS = flags.DEFINE_list("kbps", ["32", "48", "64", "96", "128"], "The bit rates, in kbit/s.")
_COUNT = flags.DEFINE_integer("count", 3, "How many scenes to synthesise, if there is no --foreground.", 1, 100)
_MIXES_ONLY = flags.DEFINE_bool("mixes_only", False, "Write only each scene's mix, as a master for launch.encode.")


def _read_source(path: str) -> np.ndarray:
    audio = read_mono(Path(path), SAMPLE_RATE, int(_SECONDS.value * SAMPLE_RATE))
    if not audio.any():
        raise InputError(f"{path}: it is silent")
    return audio


def _parse_field(text: str, low: float, high: float, field_name: str) -> float:
    try:
        return parse_number(text, low, high)
    except ValueError as error:
        raise InputError(f"{field_name}: {error}") from None


def _parse_background(text: str) -> SceneSource:
    if text.count(":") < 2:
        raise InputError(f"--background={text} is not FILE:AZIMUTH:LEVEL, as in cafe.wav:60:-8")
    path, azimuth, level = text.rsplit(":", 2)
    return SceneSource(
        _read_source(path), _parse_field(azimuth, -360, 360, "azimuth"), _parse_field(level, -100, 60, "level")
    )


def main(arguments: list[str]) -> None:
    command.reject_positional_arguments(arguments)
    if _BACKGROUND.value and not _FOREGROUND.value:
        raise InputError("--background needs a --foreground")
    backgrounds = [_parse_background(text) for text in _BACKGROUND.value]
    scenes = [building.Scene(Path(path).stem, _read_source(path), backgrounds) for path in _FOREGROUND.value]
    hrtf = sofa.load_sofa_hrtf(Path(_HRTF.value)) if _HRTF.value else compute_sphere_responses
    codecs = _CODECS.value or ([] if _ENCODER.value else ["mp3", "opus"])
    ladder = building.LadderOptions(codecs, _ENCODER.value, parse_bitrates(_KBPS.value))
    build_arguments = Path(_OUTPUT.value), scenes or building.synthesise_scenes(_COUNT.value), hrtf
    written_path = (
        building.build_mixes(*build_arguments) if _MIXES_ONLY.value else building.build_scenes(*build_arguments, ladder)
    )
    print(f"Wrote {written_path}" + " (synthesised scenes)" * (not scenes))


if __name__ == "__main__":
    command.run_main(main)
