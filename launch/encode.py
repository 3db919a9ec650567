"""Encoding of a directory of original recordings at several bit rates, with a pairs table for launch.score.

python -m launch.encode --masters=DIR --codecs=mp3,opus,aac --kbps=64,128 --output=DIR
python -m launch.encode --masters=DIR --codecs=opus --kbps=48,64,96,128 --target=GRADE --output=DIR
"""

import os
from pathlib import Path

from absl import flags

from jaxpeaq.encoding.ladder import parse_ladder
from jaxpeaq.encoding.pipeline import TABLE_NAME, encode_directory
from jaxpeaq.encoding.selection import SELECTION_TABLE_NAME, format_selection, select_bitrates
from jaxpeaq.errors import InputError
from jaxpeaq.grading.model_set import load_prefixed_models
from jaxpeaq.io.audio.reading import parse_track
from jaxpeaq.scoring.records import MAX_WORKERS, Options
from launch import command

_MASTERS = flags.DEFINE_string("masters", None, "A directory of audio files, searched recursively.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "The output directory. The same command resumes it.", required=True)
_CODECS = flags.DEFINE_list(
    "codecs", [], "Built-in encoders, such as mp3,opus,aac, or opus:16:24 to override --kbps. By default mp3,opus."
)
_ENCODER = flags.DEFINE_multi_string(
    "encoder",
    [],
    "NAME=COMMAND, which encodes and decodes the WAV file {input} to {output} at {kbps}. Repeat it for more.",
)
_KBPS = flags.DEFINE_list("kbps", ["32", "48", "64", "96", "128"], "The bit rates, in kbit/s.")
_TARGET = flags.DEFINE_float("target", None, "Find the lowest bit rate at which each master reaches this grade.")
_MODEL = flags.DEFINE_string("model", "basic", "The model that --target applies to, as in launch.score.")
_TRACK = flags.DEFINE_string("track", None, "The audio track to encode, from 1, or two mono tracks to join, as in 1,2.")
_WORKERS = flags.DEFINE_integer("workers", min(os.cpu_count() or 1, 32), "The number of encoding threads.", 1)


def main(arguments: list[str]) -> int:
    command.reject_positional_arguments(arguments)
    settings, output_directory = parse_ladder(_CODECS.value, _ENCODER.value, _KBPS.value), Path(_OUTPUT.value)
    master_directory, track = Path(_MASTERS.value), None if _TRACK.value is None else parse_track(_TRACK.value)
    if _TARGET.value is None:
        if _MODEL.present:
            raise InputError("--model needs --target")
        counts = encode_directory(
            master_directory, output_directory, settings, worker_count=_WORKERS.value, track=track
        )
        table_name = TABLE_NAME
    else:
        scoring_worker_count = min(_WORKERS.value, MAX_WORKERS) if _WORKERS.present else None
        options = Options(load_prefixed_models(_MODEL.value), track=track, worker_count=scoring_worker_count)
        searches, counts = select_bitrates(
            master_directory, output_directory, settings, _TARGET.value, options, worker_count=_WORKERS.value
        )
        table_name = SELECTION_TABLE_NAME
        print(format_selection(searches, output_directory))
    print(f"{counts.encoded_count} coded, {counts.reused_count} already there, {counts.failed_count} failed")
    print(f"Wrote {output_directory / table_name}")
    return 1 if counts.failed_count else 0


if __name__ == "__main__":
    command.run_main(main)
