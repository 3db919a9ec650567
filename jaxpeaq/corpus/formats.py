"""Serialisation of a table's rows: as JSON if its name ends in .json, and otherwise as CSV."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from jaxpeaq.errors import InputError
from jaxpeaq.io.tables.table import Table, encode_csv_row

type CellValue = str | int | float | None


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def format_value(value: CellValue) -> str:
    """Returns a float with six significant digits, and None as an empty string."""
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


class RowFormatter:
    """A table is `header`, the formatted rows in order, and `footer`. JSON is a list with one object on each line."""

    def __init__(self, path: Path, columns: Sequence[str]):
        self._is_json, self._columns, self._separator = is_json(path), columns, b"\n"
        self.header, self.footer = (b"[", b"\n]\n") if self._is_json else (encode_csv_row(columns), b"")

    def format_row(self, values: Sequence[CellValue]) -> bytes:
        """Serialises the next row.

        Args:
            values: one for each column.

        Returns:
            The row's bytes, with their separator.
        """
        if not self._is_json:
            return encode_csv_row([format_value(value) for value in values])
        rounded_values = (float(format_value(value)) if isinstance(value, float) else value for value in values)
        separator, self._separator = self._separator, b",\n"
        return separator + json.dumps(dict(zip(self._columns, rounded_values, strict=True))).encode()


def read_column_names(path: Path) -> list[str]:
    """Reads a table's header.

    Args:
        path: a table in either format, which is detected from its content.

    Returns:
        The column names, or an empty list if the file is not a table.
    """
    with path.open("rb") as file:
        head = file.read(1 << 20).decode(errors="replace")
    try:
        if list_start := re.match(r"\s*\[\s*(?={)", head):
            return list(json.JSONDecoder().raw_decode(head, list_start.end())[0])
        return list(Table(path, ("reference", "test")).names.values())
    except (InputError, ValueError, RecursionError):
        return []
