"""A blind pairwise listening test of devices, as a static web site.

python -m launch.questionnaire --recordings=DIRECTORY --output=DIRECTORY [--study=DIRECTORY] [--seed=N]
"""

from pathlib import Path

from absl import flags

from jaxpref.questionnaire.site import PAGE_NAME, write_questionnaire
from jaxpref.study.key import KEY_FILE_NAME
from launch import command, recording_flags

_RECORDINGS = flags.DEFINE_string("recordings", None, "A directory of [volume/]device/song.ext.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "The directory to write the page and its clips to.", required=True)
_STUDY = flags.DEFINE_string("study", None, "The private directory for the key and answers. By default, OUTPUT-study.")
_SEED = flags.DEFINE_integer("seed", 0, "For the order of the pairs, and which clip is A.")
flags.adopt_module_key_flags(recording_flags)


def main(arguments: list[str]) -> None:
    command.reject_positional_arguments(arguments)
    output_directory = Path(_OUTPUT.value)
    named_directory = output_directory.resolve() if output_directory.name in ("", "..") else output_directory
    study_directory = Path(_STUDY.value or f"{named_directory}-study")
    key = write_questionnaire(
        Path(_RECORDINGS.value),
        output_directory,
        study_directory,
        reference_directory=recording_flags.get_reference_directory(),
        seed=_SEED.value,
        align=recording_flags.ALIGN.value,
    )
    volume_count, device_count, song_count = (len({clip[level] for clip in key.clips.values()}) for level in range(3))
    print(
        f"{device_count} devices, {song_count} song(s), {volume_count} volume(s): "
        f"{sum(map(len, key.questionnaires))} pairs in {len(key.questionnaires)} questionnaire(s) "
        f"of {len(key.questionnaires[0])}\n"
        f"Publish {output_directory}, or open {output_directory / PAGE_NAME}\n"
        f"Keep {study_directory / KEY_FILE_NAME} private, and put the listeners' files beside it"
    )


if __name__ == "__main__":
    command.run_main(main)
