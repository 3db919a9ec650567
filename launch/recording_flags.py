"""The flags of the commands that read a directory of device recordings."""

from pathlib import Path

from absl import flags

from launch import command

ALIGN = flags.DEFINE_bool("align", True, "Find each recording's delay. With --noalign, they start together.")
_REFERENCES = flags.DEFINE_string(
    "references", None, "A directory of the songs' originals, as song.ext, for a model that uses references."
)


def get_reference_directory() -> Path | None:
    """Returns the value of --references, or None."""
    return command.parse_optional_path(_REFERENCES.value)
