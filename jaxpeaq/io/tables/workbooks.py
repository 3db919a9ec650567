"""Input of .xlsx workbooks, with limits on their expanded size."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxpeaq.errors import InputError

MAX_UNPACKED_MEGABYTES = 64
MAX_CELLS = 5_000_000

type SheetRows = list[tuple[int, list[str]]]  # the number and the cells of each row that is not empty


def read_sheets(content: bytes, path: Path) -> dict[str, SheetRows]:
    """Reads the visible sheets of a workbook, or raises an `InputError` if it is unreadable or too large.

    Args:
        content: the bytes of an .xlsx file.
        path: the file, for error messages.

    Returns:
        The non-empty rows of each sheet, as text, by sheet title.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles and extensions.
            return _collect_sheets(content, path)
    except InputError:
        raise
    except Exception as error:  # A damaged workbook fails in zip, in XML or in openpyxl, each in many ways.
        raise InputError(f"{path}: not a readable .xlsx workbook ({error}); save it again, as .xlsx or CSV") from None


def _check_size(path: Path, unpacked_byte_count: int, cell_count: int = 0) -> None:
    if unpacked_byte_count > MAX_UNPACKED_MEGABYTES << 20 or cell_count > MAX_CELLS:
        limit = f"{MAX_UNPACKED_MEGABYTES} MB unpacked or {MAX_CELLS:,} cells"
        raise InputError(f"{path}: larger than a workbook's limit of {limit}; save the sheet as CSV")


def _collect_sheets(content: bytes, path: Path) -> dict[str, SheetRows]:
    sheets: dict[str, SheetRows] = {}
    character_count = cell_count = 0
    for title, row_number, row in _read_row_values(content):
        cells = list(map(_format_cell, row))
        # Check after each row, because a few bytes can specify a very large cell index or repeat a long string.
        character_count, cell_count = character_count + sum(map(len, cells)), cell_count + max(len(cells), 1)
        _check_size(path, character_count, cell_count)
        if any(cells):
            sheets.setdefault(title, []).append((row_number, cells))
    return sheets


def _read_row_values(content: bytes) -> Iterator[tuple[str, int, list[Any]]]:
    """Yields cell values. A formula is replaced by its cached value; one that has none stays, so it is not blank."""
    cached_rows = _read_row_cells(content, keep_formulas=False)
    for title, row_number, row in _read_row_cells(content, keep_formulas=True):
        if any(cell.data_type == "f" for cell in row):
            cached_cells = next(cells for *location, cells in cached_rows if location == [title, row_number])
            row = [
                cached if cached.value is not None or cached.data_type == "str" else cell
                for cell, cached in zip(row, cached_cells, strict=True)
            ]
        yield title, row_number, [cell.value for cell in row]


def _read_row_cells(content: bytes, *, keep_formulas: bool) -> Iterator[tuple[str, int, Any]]:
    import openpyxl  # Deferred: the import is slow.

    workbook = openpyxl.load_workbook(
        io.BytesIO(content), read_only=True, data_only=not keep_formulas, keep_links=False
    )
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # Some programs record too small a range, which would truncate the table.
            for row_number, row in enumerate(sheet.rows, 1):
                yield sheet.title, row_number, row


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # a spreadsheet's precision, and no `.0` after a numeric listener ID
    return "" if value is None else str(value).removesuffix(" 00:00:00")
