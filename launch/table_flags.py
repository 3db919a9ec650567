"""Flags for properties that a listening test's files do not record, common to all commands that read ratings."""

from pathlib import Path

from absl import flags

from jaxpeaq import InputError
from jaxpeaq.io.ratings.rating_options import RatingOptions, Scale, parse_scale
from launch import command

_CONFIG = flags.DEFINE_string("config", None, "The webMUSHRA config, if it is not in its default location.")
_SCALE = flags.DEFINE_list("scale", None, "The lowest and highest possible score, as 1..5; or one for each table.")
_ANCHORS = flags.DEFINE_list("anchors", None, "The conditions that are anchors, or `none`. By default, by their names.")
_SKIP_PAGES = flags.DEFINE_list(
    "skip_pages", None, "The ids of webMUSHRA pages to skip, or `none`. By default, those named as training."
)


def get_config_path() -> Path | None:
    """Returns the value of --config, or None."""
    return command.parse_optional_path(_CONFIG.value)


def get_rating_options(table_count: int) -> list[RatingOptions]:
    """Parses --scale, --anchors and --skip_pages.

    Args:
        table_count: the number of ratings tables.

    Returns:
        The options for each table.
    """
    scales: list[Scale | None] = [parse_scale(text) for text in _SCALE.value or ()]
    scales = scales or [None]
    if len(scales) not in (1, table_count):
        raise InputError(f"--scale has {len(scales)} scales for {table_count} table(s): give one, or one for each")
    table_scales = scales * (table_count // len(scales))
    return [
        RatingOptions(scale, _parse_names(_ANCHORS.value), _parse_names(_SKIP_PAGES.value)) for scale in table_scales
    ]


def _parse_names(names: list[str] | None) -> tuple[str, ...] | None:
    return None if names is None else () if names == ["none"] else tuple(names)
