"""User-entered text: character encodings, the normalisation of names and paths, and locale-specific numbers."""

import math
import posixpath
import re
import unicodedata
from pathlib import Path

from jaxpeaq.errors import InputError

UNGROUPED_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_ASCII_TRANSLATION = str.maketrans("０１２３４５６７８９．，＋－−–", "0123456789.,+---")


def decode_text(content: bytes, path: Path) -> str:
    """Decodes a file by its byte-order mark, or else as UTF-8 if that is valid, or else as Windows-1252.

    Args:
        content: the file's bytes.
        path: the file, for the `InputError` that any other encoding raises.

    Returns:
        The text.
    """
    from bs4 import UnicodeDammit  # Deferred: the import is slow.

    if not content:
        return ""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    # Any other encoding would be the library's heuristic guess.
    is_supported = str(decoded.original_encoding).startswith(("utf", "windows-1252"))
    if decoded.contains_replacement_characters or not is_supported:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; save it in UTF-8")
    return str(decoded.unicode_markup)


def normalize_name(name: str) -> str:
    """Normalises a name for matching across files, where a spreadsheet may have converted `01` to `1`.

    Args:
        name: a cell or an identifier.

    Returns:
        A key that is independent of letter case, Unicode normalisation form, spacing, leading zeros and a final `.0`.
    """
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")
    return re.sub(r"(?<![\d.,])0+(?=\d)|(?<=\d)[.,]0+$", "", name)


def replace_unprintable(name: str) -> str:
    """Removes the control characters that a terminal would interpret, and that XML forbids.

    Args:
        name: text from an input file.

    Returns:
        `name` with a space for each unprintable character.
    """
    return name if name.isprintable() else "".join(character if character.isprintable() else " " for character in name)


def normalize_path(path: str) -> str:
    """Normalises a path for matching across tables.

    Args:
        path: a path with slashes or backslashes.

    Returns:
        The normalised POSIX path.
    """
    return posixpath.normpath(path.replace("\\", "/"))


def get_item_key(item: str, reference: str) -> str:
    """Identifies the item that a table row belongs to.

    Args:
        item: the row's `item` cell, which may be empty.
        reference: its `reference` cell.

    Returns:
        The normalised `item`, or the normalised `reference` if `item` is empty.
    """
    return normalize_name(item) if item else normalize_path(reference)


class OutOfRangeError(ValueError):
    """A number is well formed, but outside the allowed range."""


def parse_number(text: str, minimum: float, maximum: float, scale: float = 1) -> float:
    """Parses a number with a decimal comma or point, and optional thousands separators.

    Raises a ValueError if `text` is not a number or is ambiguous within the range, and an `OutOfRangeError` if no
    interpretation is in the range.

    Args:
        text: the number.
        minimum: the lowest allowed result.
        maximum: the highest allowed result.
        scale: a factor that is applied before the range check.

    Returns:
        The only scaled interpretation that is in the range.
    """
    digits = re.sub(r"[\s']", "", text).translate(_ASCII_TRANSLATION)
    interpretations = set()
    if UNGROUPED_NUMBER.fullmatch(digits):
        interpretations.add(float(digits.replace(",", ".")))
    if grouped_match := re.fullmatch(r"([+-]?[1-9]\d{0,2}([.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", digits):
        interpretations.add(float(f"{grouped_match[1].replace(grouped_match[2], '')}.{grouped_match[3] or 0}"))
    if not interpretations:
        raise ValueError(f"{text!r} is not a number")
    candidates = sorted(
        scale * value for value in interpretations if math.isfinite(value) and minimum <= scale * value <= maximum
    )
    if not candidates:
        raise OutOfRangeError(f"{text!r} is outside {minimum:g} to {maximum:g}")
    if len(candidates) > 1:
        raise ValueError(
            f"{text!r} could be {candidates[0]:g} or {candidates[1]:g}: write it without a thousands separator"
        )
    return candidates[0]
