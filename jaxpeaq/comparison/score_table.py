"""The reader of score tables: delimited text, workbooks, JSON, and webMUSHRA results."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, filterfalse, islice
from pathlib import Path

import numpy as np

from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names
from jaxpeaq.io.ratings import webmushra
from jaxpeaq.io.ratings.rating_options import DEFAULT_RATING_OPTIONS, RatingOptions
from jaxpeaq.io.tables.table import (
    MAX_ROWS,
    Table,
    is_blank,
    normalize_column_name,
    read_table_bytes,
    rename_visqol_columns,
)
from jaxpeaq.io.tables.text import decode_text, parse_number

_LAYOUTS = (
    *((item, condition) for condition in ("condition", "codec", "test") for item in ("item", "reference")),
    ("codec", "kbps"),
)
_WEBMUSHRA_LAYOUTS = (webmushra.MUSHRA_COLUMNS, webmushra.BS1116_COLUMNS, webmushra.PYMUSHRA_COLUMNS)
_MAX_ABS_VALUE = 1e15
_TYPE_INFERENCE_CELL_COUNT = 200
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class ScoreTable:
    """A table's cells as text, stored by column."""

    path: Path
    columns: dict[str, list[str]]  # keyed by `normalize_column_name`
    line_numbers: list[int]  # of each row, for error messages
    location_unit: str = "line"  # what `line_numbers` count: "line", or "row" in JSON
    notes: tuple[str, ...] = ()
    source_paths: list[Path] = field(default_factory=list)  # of each row, if several tables were joined
    _parsed_columns: dict[tuple[str, Callable[[str], str]], np.ndarray] = field(default_factory=dict, init=False)

    def get_source_path(self, row_index: int) -> Path:
        """Returns the table that row `row_index` was read from."""
        return self.source_paths[row_index] if self.source_paths else self.path

    def get_cells(self, column_name: str) -> list[str]:
        """Returns one cell for each row. All are empty if there is no column `column_name`."""
        return self.columns.get(column_name) or [""] * len(self.line_numbers)

    def make_error(self, row_index: int, message: str) -> InputError:
        """Returns an error with `message`, prefixed by the path and the line number of row `row_index`."""
        location = f"{self.get_source_path(row_index)}, {self.location_unit} {self.line_numbers[row_index]}"
        return InputError(f"{location}: {message}")

    def is_numeric(self, column_name: str) -> bool:
        """Returns whether over half of the first 200 non-blank cells of `column_name` are finite numbers."""
        cells = list(islice(filterfalse(is_blank, self.columns[column_name]), _TYPE_INFERENCE_CELL_COUNT))
        numeric_count = 0
        for cell in cells:
            with suppress(ValueError):
                numeric_count += math.isfinite(_parse_cell(cell, decimal_comma=True))
        return numeric_count > len(cells) / 2

    def parse_numbers(self, column_name: str, preprocess: Callable[[str], str] = str) -> np.ndarray:
        """Parses a column. Raises an `InputError` for a cell that is not a number.

        Args:
            column_name: the normalised name.
            preprocess: applied to each cell before parsing.

        Returns:
            float [rows], with NaN for a blank or infinite cell. It is cached, so it must not be modified.
        """
        if (key := (column_name, preprocess)) not in self._parsed_columns:
            self._parsed_columns[key] = self._parse_column(*key)
        return self._parsed_columns[key]

    def _parse_column(self, column_name: str, preprocess: Callable[[str], str]) -> np.ndarray:
        cells = self.get_cells(column_name)
        texts = {cell: preprocess(cell) for cell in dict.fromkeys(cells)}
        # The comma in 4,125 is ambiguous. It is decimal if another cell is like 4,5, or if every cell has a comma.
        comma_texts = [text for text in texts.values() if "," in text]
        all_have_comma = all("," in text or is_blank(text) for text in texts.values())
        decimal_comma = not all(map(_THOUSANDS_PATTERN.fullmatch, comma_texts)) or all_have_comma
        value_by_cell = {}
        for cell, text in texts.items():
            try:
                value_by_cell[cell] = _parse_cell(text, decimal_comma=decimal_comma)
            except ValueError as error:
                raise self.make_error(cells.index(cell), f"`{column_name}`: {error}") from None
        values = np.array([value_by_cell[cell] for cell in cells])
        return np.where(np.abs(values) <= _MAX_ABS_VALUE, values, np.nan)


def _parse_cell(cell: str, *, decimal_comma: bool) -> float:
    try:
        return float(cell.replace("−", "-").replace(",", "." if decimal_comma else ","))
    except ValueError:
        return math.nan if is_blank(cell) else parse_number(cell, -_MAX_ABS_VALUE, _MAX_ABS_VALUE)


def read_score_table(
    path: Path, config_path: Path | None = None, rating_options: RatingOptions = DEFAULT_RATING_OPTIONS
) -> ScoreTable:
    """Reads a score table, or webMUSHRA's results as one.

    Args:
        path: the table.
        config_path: for webMUSHRA's results, the test's config, or None to search for it.
        rating_options: for webMUSHRA's results, the pages to skip.

    Returns:
        The columns, without the rows that name no condition, codec or file.
    """
    table = _read_json(path) if path.suffix.lower() == ".json" else _read_tabular(path, config_path, rating_options)
    if not table.line_numbers:
        raise InputError(f"{path}: it has no scores")
    # With a `test` column, a row that has only a `reference` is a failed pair if it has an `error`, and else a label.
    identifying_columns = "condition", "codec", "test", "error" if any(table.get_cells("test")) else "reference"
    keep_mask = list(map(any, zip(*map(table.get_cells, identifying_columns), strict=True)))
    if all(keep_mask) or not any(keep_mask):
        return table
    # Drop rows such as a total, or a remark under the table.
    dropped_lines = (str(n) for n, is_data in zip(table.line_numbers, keep_mask, strict=True) if not is_data)
    note = f"Left out, for naming no condition, codec or file: {table.location_unit} {format_names(dropped_lines)}."
    columns = {name: list(compress(cells, keep_mask)) for name, cells in table.columns.items()}
    return ScoreTable(path, columns, list(compress(table.line_numbers, keep_mask)), table.location_unit, (note,))


def _read_webmushra(table: Table, config_path: Path | None, rating_options: RatingOptions) -> ScoreTable:
    """Returns one row for each rating, out of 100, in the column `mushra`."""
    rows = webmushra.convert_results(
        table, webmushra.RATED_PAGE_TYPES, config_path, rating_options, require_files=False
    )
    columns = {name: [row.cells[name] for row in rows] for name in ("item", "condition", "reference", "test")}
    columns["mushra"] = [str(row.get_number("score", 0, 100)) for row in rows]
    return ScoreTable(table.path, columns, [row.line_number for row in rows])


def _read_tabular(path: Path, config_path: Path | None, rating_options: RatingOptions) -> ScoreTable:
    table = Table(path, *_LAYOUTS, *_WEBMUSHRA_LAYOUTS)
    if table.layout in _WEBMUSHRA_LAYOUTS:
        return _read_webmushra(table, config_path, rating_options)
    score_table = ScoreTable(path, {key: [] for key in table.names}, [])
    for row in table:
        score_table.line_numbers.append(row.line_number)
        for key, cell in row.cells.items():
            score_table.columns[key].append(cell)
    return score_table


def _read_json(path: Path) -> ScoreTable:
    text = decode_text(read_table_bytes(path), path)
    try:
        rows = json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path}: a score table in JSON must be a list with an object for each row")
    names = list(dict.fromkeys(name for row in rows for name in row))
    if len(rows) > MAX_ROWS or len(rows) * len(names) > 100 * MAX_ROWS:
        raise InputError(f"{path}: larger than the limit of {MAX_ROWS:,} rows of 100 columns; split it")
    keys = map(normalize_column_name, rename_visqol_columns(names))
    columns = {key: [_format_cell(row.get(name)) for row in rows] for key, name in zip(keys, names, strict=True)}
    if len(columns) < len(names):
        raise InputError(f"{path}: two of its keys normalise to the same column name")
    if rows and not any(columns.keys() >= set(layout) for layout in _LAYOUTS):
        raise InputError(f"{path}: its rows need `item` or `reference`, and `condition`, `codec` or `test`")
    return ScoreTable(path, columns, list(range(1, len(rows) + 1)), "row")


def _format_cell(value: object) -> str:
    return "" if value is None else " ".join(map(str, value)) if isinstance(value, list) else str(value).strip()
