"""User options for reading listening test results."""

import re
from dataclasses import dataclass

from jaxpeaq.errors import InputError

type Scale = tuple[float, float]


@dataclass(frozen=True)
class RatingOptions:
    """Each field is the flag of the same name. A value of None is inferred from the files."""

    scale: Scale | None = None  # the lowest and highest possible score
    anchors: tuple[str, ...] | None = None  # condition names
    skip_pages: tuple[str, ...] | None = None  # webMUSHRA's page ids
    paired_as_preference: bool = False


DEFAULT_RATING_OPTIONS = RatingOptions()


def parse_scale(text: str) -> Scale:
    """Parses the value of `--scale`, or raises an `InputError`.

    Args:
        text: a range such as "1..5".

    Returns:
        The lowest and the highest possible score.
    """
    match = re.fullmatch(r"\s*([+-]?\d+(?:\.\d+)?)\s*\.\.\s*([+-]?\d+(?:\.\d+)?)\s*", text)
    if not match or float(match[1]) >= float(match[2]):
        raise InputError(f"--scale is the lowest and the highest possible score, such as 1..5, and not {text!r}")
    return float(match[1]), float(match[2])
