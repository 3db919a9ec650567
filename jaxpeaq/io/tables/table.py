"""Input of CSV files and workbooks by column name, in the dialects that spreadsheets write, and CSV output."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.tables.text import UNGROUPED_NUMBER, OutOfRangeError, decode_text, parse_number
from jaxpeaq.io.tables.workbooks import SheetRows, read_sheets

MAX_MEGABYTES = 256
MAX_ROWS = 1_000_000
_SEPARATORS = ",;\t|"
_MAX_HEADER_LINES = 100
_BLANKS = {"", "n/a", "na", "#n/a", "nan", "none", "null", "undefined", "unknown", "-", "--", "–", "—", "?"}
_WORD_SEPARATORS = re.compile(r"[\s_-]+")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def encode_csv_row(cells: Sequence[str]) -> bytes:
    """Serialises one CSV row, and escapes cells that a spreadsheet would evaluate as formulas.

    Args:
        cells: the row's values.

    Returns:
        UTF-8 bytes with a final CRLF.
    """
    text = io.StringIO()
    csv.writer(text).writerow(map(_escape_formula, cells))
    return text.getvalue().encode(errors="backslashreplace")


def _escape_formula(cell: str) -> str:
    """Prefixes an apostrophe to a cell that a spreadsheet would evaluate as a formula. `Table` removes it on input."""
    return "'" + cell if _FORMULA.match(cell) and not UNGROUPED_NUMBER.fullmatch(cell) else cell


def _unescape_formula(cell: str) -> str:
    cell = cell.lstrip()  # A trailing tab can be the reason for the escape.
    return (cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell).strip()


def is_blank(cell: str) -> bool:
    """Tests for a missing value.

    Args:
        cell: a stripped cell.

    Returns:
        Whether it is empty or a placeholder such as "n/a".
    """
    return cell.casefold() in _BLANKS


def normalize_column_name(name: str) -> str:
    """Normalises a column name for lookup.

    Args:
        name: a header cell.

    Returns:
        The case-folded name, with one underscore between words.
    """
    return _WORD_SEPARATORS.sub("_", name.strip().casefold())


def rename_visqol_columns(names: list[str]) -> list[str]:
    """Renames `degraded` to `test` in a table that has `reference` and no `test`, as ViSQOL's tables do.

    Args:
        names: the header's cells.

    Returns:
        The column names, in the same order.
    """
    keys = list(map(normalize_column_name, names))
    if "reference" not in keys or "test" in keys:
        return names
    return ["test" if key == "degraded" else name for name, key in zip(names, keys, strict=True)]


def build_output_header(input_columns: list[str], output_columns: list[str]) -> list[str]:
    """Builds the header of a table that copies its input columns and appends results.

    Args:
        input_columns: the copied columns. One whose name conflicts with an output column gets the prefix `input_`.
        output_columns: the result columns.

    Returns:
        The input columns followed by the output columns.
    """
    names = list(input_columns)
    for index, name in enumerate(names):
        if normalize_column_name(name) in map(normalize_column_name, output_columns):
            while normalize_column_name(name) in map(normalize_column_name, [*output_columns, *names]):
                name = f"input_{name}"
            names[index] = name
    return names + output_columns


@dataclass(frozen=True)
class Row:
    """One data row of the table at `source`."""

    source: Path
    line_number: int
    cells: dict[str, str]  # keyed by `normalize_column_name`

    def make_error(self, message: str) -> InputError:
        """Creates an error for this row.

        Args:
            message: the cause.

        Returns:
            An `InputError` that names the table and the line.
        """
        return InputError(f"{self.source}, line {self.line_number}: {message}")

    def get_text(self, column: str) -> str:
        """Reads a required cell, or raises an `InputError` if it is empty.

        Args:
            column: a normalised column name.

        Returns:
            The cell.
        """
        if not self.cells.get(column):
            raise self.make_error(f"`{column}` is empty")
        return self.cells[column]

    def get_path(self, column: str) -> Path:
        """Reads a required path. A backslash separates directories, as in a table from Windows.

        Args:
            column: a normalised column name.

        Returns:
            The path, joined to the table's directory if it is relative.
        """
        return Path(self.get_path_text(column))

    def get_path_text(self, column: str) -> str:
        """As `get_path`, but returns a string, which is much cheaper than a `Path` in a table of a million rows."""
        return os.path.join(os.path.dirname(self.source), self.get_text(column).replace("\\", "/"))  # noqa: PTH118, PTH120

    def get_number(self, column: str, minimum: float, maximum: float, *, advice: str = "") -> float:
        """Reads a required number with `parse_number`, or raises an `InputError`.

        Args:
            column: a normalised column name.
            minimum: the lowest allowed value.
            maximum: the highest allowed value.
            advice: appended to the error message if the number is out of range.

        Returns:
            The number.
        """
        try:
            return parse_number(self.get_text(column), minimum, maximum)
        except InputError:
            raise
        except ValueError as error:
            suffix = f"; {advice}" if advice and isinstance(error, OutOfRangeError) else ""
            raise self.make_error(f"`{column}`: {error}{suffix}") from None


class _Header(NamedTuple):
    line_number: int
    names: list[str]
    original_names: list[str]  # before `rename_visqol_columns`
    layout: Sequence[str]
    separator: str


class Table:
    """An iterable of the rows below the header, which is the first line with every column of one of `layouts`.

    Args:
        path: a CSV file or an .xlsx workbook.
        *layouts: alternative sequences of required, normalised column names. The attribute `layout` is the match.
    """

    def __init__(self, path: Path, *layouts: Sequence[str]):
        self.path, self._layouts = path, layouts
        # The matched column count and the missing columns of the line that is closest to a header.
        self._closest_match: tuple[int, list[str]] = (0, [])
        self._sheet: SheetRows | None = None
        content = read_table_bytes(path)
        header = self._open_workbook(content) if content.startswith(b"PK\x03\x04") else self._open_text(content)
        if not header:
            missing = f"; the nearest lacks {', '.join(self._closest_match[1])}" * bool(self._closest_match[0])
            raise InputError(f"{path}: no header line with the columns {', '.join(layouts[0])}{missing}")
        self._header_line_number, names, original_names, self.layout, self._separator = header
        self._column_indices = {normalize_column_name(name): index for index, name in enumerate(names) if name}
        self._column_count = len(names)
        self._header_keys = {
            key: normalize_column_name(original_names[self._column_indices[key]]) for key in self.layout
        }
        # the file's spelling of each key
        self.names = {key: names[index] for key, index in self._column_indices.items()}
        if duplicates := [
            name
            for index, name in enumerate(names)
            if name and self._column_indices[normalize_column_name(name)] != index
        ]:
            raise InputError(f"{path}: the column `{duplicates[0]}` appears twice")

    def _open_text(self, content: bytes) -> _Header | None:
        if max(content.count(b"\n"), content.count(b"\r")) > MAX_ROWS + _MAX_HEADER_LINES:
            raise InputError(f"{self.path}: longer than the limit of {MAX_ROWS:,} rows; split it")
        self._utf8_content = decode_text(content, self.path).encode()
        return self._find_header(
            (line_number, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []), separator)
            for line_number, line in enumerate(islice(self._open_lines(), _MAX_HEADER_LINES), 1)
            for separator in _SEPARATORS
        )

    def _open_workbook(self, content: bytes) -> _Header | None:
        """Selects the sheet with the required columns. Of several, it selects the one with the file's name."""
        sheets = read_sheets(content, self.path)
        headers = {
            title: header
            for title, rows in sheets.items()
            if (
                header := self._find_header((line_number, cells, "") for line_number, cells in rows[:_MAX_HEADER_LINES])
            )
        }
        titles = [
            title for title in headers if normalize_column_name(title) == normalize_column_name(self.path.stem)
        ] or list(headers)
        if len(titles) > 1:
            raise InputError(
                f"{self.path}: the sheets {format_names(titles)} each have the required columns; save one separately"
            )
        if not titles:
            return None
        if unread_titles := sheets.keys() - titles:
            print_note(f"{self.path}: read the sheet {titles[0]}, and not {format_names(unread_titles)}")
        self._sheet = sheets[titles[0]]
        return headers[titles[0]]

    def _open_lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self._utf8_content), "utf-8-sig", newline="")

    def _find_header(self, lines: Iterable[tuple[int, list[str], str]]) -> _Header | None:
        expects_test = any("test" in layout for layout in self._layouts)
        for line_number, cells, separator in lines:
            original_names = [_unescape_formula(cell) for cell in cells]
            names = rename_visqol_columns(original_names) if expects_test else original_names
            keys = set(map(normalize_column_name, names))
            for layout in self._layouts:
                if not (missing := [column for column in layout if column not in keys]):
                    return _Header(line_number, names, original_names, layout, separator)
                if len(layout) - len(missing) > self._closest_match[0]:
                    self._closest_match = len(layout) - len(missing), missing
        return None

    def _read_records(self) -> Iterator[tuple[int, list[str]]]:
        if self._sheet is not None:
            # Unlike in CSV, a cell beyond the header's columns cannot result from an unquoted separator.
            yield from (
                (line_number, cells[: self._column_count])
                for line_number, cells in self._sheet
                if line_number > self._header_line_number
            )
            return
        lines = islice(self._open_lines(), self._header_line_number, None)
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        line_number = self._header_line_number + 1
        try:
            for cells in reader:
                yield line_number, cells
                line_number = self._header_line_number + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}, line {line_number}: a quote is unbalanced ({error})") from None

    def __iter__(self) -> Iterator[Row]:
        for line_number, cells in self._read_records():
            cells = [
                *map(_unescape_formula if "'" in "".join(cells) else str.strip, cells),
                *[""] * (self._column_count - len(cells)),
            ]
            row = Row(self.path, line_number, {key: cells[index] for key, index in self._column_indices.items()})
            if any(cells[self._column_count :]):
                raise row.make_error(f"more cells than the header has; quote any that contain {self._separator!r}")
            is_header = all(normalize_column_name(row.cells[key]) == name for key, name in self._header_keys.items())
            if any(row.cells.values()) and not is_header:
                yield row


def read_table_bytes(path: Path) -> bytes:
    """Reads a table file, or raises an `InputError` if it is missing, too large, or an .xls or encrypted workbook.

    Args:
        path: the file.

    Returns:
        Its bytes.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such table")
    if path.stat().st_size > MAX_MEGABYTES << 20:
        raise InputError(f"{path}: larger than the limit of {MAX_MEGABYTES} MB; split it")
    content = path.read_bytes()
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: this is an .xls workbook, or one with a password; save it as plain .xlsx or CSV")
    return content
