"""Parsing of listener descriptions, from tables or flags, into six features each, with NaN for an unknown value."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.tables.table import Row, Table, is_blank
from jaxpeaq.io.tables.text import parse_number
from jaxpref.model.listener_features import FIELDS

_GENDER_VALUES = {
    **dict.fromkeys(("m", "male", "man", "0", "0.0"), 0.0),
    **dict.fromkeys(("f", "female", "woman", "w", "1", "1.0"), 1.0),
    **dict.fromkeys(("x", "d", "diverse", "other", "non-binary", "nonbinary", "nb", "0.5"), 0.5),
    **dict.fromkeys(("prefer not to say", "undisclosed"), np.nan),
}
_FIELD_RANGES = {  # the minimum, the maximum, and a pattern for the units that may follow the number
    "age": (1, 120, r"y|yrs?|years?( old)?"),
    "impedance": (1, 2000, r"ohms?|ω"),
    "freq_low": (0.1, 1000, r"k?hz|k"),
    "freq_high": (1000, 200_000, r"k?hz|k"),
    "sensitivity": (50, 150, r"db.*"),
}
_FIELD_ALIAS_PATTERNS = {
    "gender": r"sex|sex/gender|gender/sex|geschlecht",
    "freq_low": r"(low(er|est)?|min)_?freq(uency)?|freq(uency)?_?(low|min)",
    "freq_high": r"(high(er|est)?|upper|max)_?freq(uency)?|freq(uency)?_?(high|max)",
}
_UNIT_PATTERN = r"(?:_?[(\[].*[)\]]|_(?:k?hz|ohms?|db|years))?"
_LENIENT_UNIT_PATTERN = rf"(?:{_UNIT_PATTERN}|[_/]+(?:in_)?(?:k?hz|ohms?|ω|db|years|yrs))[:?]?"
_PREFIX_PATTERN = r"(?:(?:listener|participant|subject|headphone)s?_)?"
_UNKNOWN_VALUE_PATTERN = re.compile(r"[-−–]1([.,]0+)?\s*[a-zω]*")  # The paper writes -1.


def _parse_field(field: str, value: str | float | None) -> float:
    text = "" if value is None else str(value).strip().casefold()
    # An age of 0 is the minimum of webMUSHRA's questionnaire, and listeners enter it to withhold their age.
    if (
        is_blank(text)
        or _UNKNOWN_VALUE_PATTERN.fullmatch(text)
        or (field == "age" and re.fullmatch(r"0([.,]0+)?", text))
    ):
        return np.nan
    if field == "gender":
        if text not in _GENDER_VALUES:
            raise ValueError(f"{value!r} is not female, male, other or blank")
        return _GENDER_VALUES[text]
    low, high, unit_pattern = _FIELD_RANGES[field]
    unit_match = re.search(rf"(?<=[\d\s])(?:{unit_pattern})$", text)
    number_text = text[: unit_match.start()] if unit_match else text
    return parse_number(number_text.strip(), low, high, 1000 if unit_match and unit_match[0].startswith("k") else 1)


def describe(**fields: str | float | None) -> np.ndarray:
    """Parses a listener's description, as in `describe(gender="F", freq_high="20 kHz")`.

    - `fields`: any of `age`, `gender`, `impedance`, `freq_low`, `freq_high` and `sensitivity`, each a number or
      text with an optional unit.

    Returns float32 [6] in that order, with NaN for an unknown field.
    """
    if unknown_fields := fields.keys() - FIELDS:
        raise InputError(f"no listener field is called {min(unknown_fields)!r}; there are {', '.join(FIELDS)}")
    values = []
    for field in FIELDS:
        try:
            values.append(_parse_field(field, fields.get(field)))
        except ValueError as error:
            raise InputError(f"`{field}`: {error}") from None
    return np.array(values, np.float32)


def find_field_columns(columns: Iterable[str]) -> dict[str, str]:
    """Matches a table's columns to listener fields.

    Args:
        columns: normalised column names. A name may end in a unit, as in `impedance (ohm)`.

    Returns:
        The column name by field, for the fields that have a column.
    """
    return _match_field_columns(tuple(columns))


@lru_cache(maxsize=16)
def _match_field_columns(columns: tuple[str, ...]) -> dict[str, str]:
    columns_by_field = {}
    for field in FIELDS:
        lenient_pattern = (
            rf"{_PREFIX_PATTERN}(?:{field}|{_FIELD_ALIAS_PATTERNS.get(field, field)}){_LENIENT_UNIT_PATTERN}"
        )
        exact_matches = [column for column in columns if re.fullmatch(field + _UNIT_PATTERN, column)]
        if matches := exact_matches or [column for column in columns if re.fullmatch(lenient_pattern, column)]:
            columns_by_field[field] = matches[-1]
    return columns_by_field


def describe_row(row: Row) -> np.ndarray:
    """Returns float32 [6], as `describe` does, from the listener columns of `row`."""
    fields = {}
    for field, column in find_field_columns(row.cells).items():
        cell = row.cells[column]
        fields[field] = f"{cell} kHz" if "khz" in column and cell[-1:].isdigit() else cell
    try:
        return describe(**fields)
    except InputError as error:
        raise row.make_error(str(error)) from None


def read_listeners(path: Path) -> dict[str, np.ndarray]:
    """Reads a listeners table, and names its unused columns on standard error.

    Args:
        path: a table with a `listener` column and a column for at least one of `FIELDS`.

    Returns:
        float32 [6] by case-folded listener name.
    """
    listeners: dict[str, np.ndarray] = {}
    table = Table(path, ("listener",))
    if not (used_columns := find_field_columns(table.names).values()):
        raise InputError(f"{path}: the line that names `listener` names none of {', '.join(FIELDS)}")
    if unused_columns := [name for key, name in table.names.items() if key != "listener" and key not in used_columns]:
        print_note(
            f"{path}: did not use the columns {format_names(unused_columns)}; the model takes {', '.join(FIELDS)}"
        )
    for row in table:
        name, description = row.get_text("listener").casefold(), describe_row(row)
        if not np.array_equal(listeners.setdefault(name, description), description, equal_nan=True):
            raise row.make_error(f"listener {row.get_text('listener')!r} is described twice, differently")
    return listeners
