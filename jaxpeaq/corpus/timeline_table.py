"""The timeline table, which has a row for every second of every pair."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxpeaq.corpus.formats import RowFormatter, read_column_names
from jaxpeaq.io.files import open_atomically
from jaxpeaq.io.manifest import check_output, load_manifest
from jaxpeaq.io.tables.table import build_output_header
from jaxpeaq.scoring.records import Result, Scored

_TIME_COLUMNS = ["start", "end"]


@contextmanager
def open_timeline_table(
    path: Path, columns: list[str], grade_names: list[str]
) -> Iterator[Callable[[list[str], Result], None]]:
    """Opens a timeline table, which is written atomically and replaces only an unmodified timeline.

    Args:
        path: the .csv or .json table.
        columns: the corpus's.
        grade_names: the timeline's columns after `start` and `end`.

    Yields:
        A function that writes the rows of one pair, from its cells and its result.
    """
    check_output(path, _is_timeline, origin="written as a timeline", advice="choose another --timeline")
    formatter = RowFormatter(path, build_output_header(columns, [*_TIME_COLUMNS, *grade_names]))

    def write_timeline(cells: list[str], result: Result) -> None:
        if isinstance(result, Scored) and (timeline := result.timeline):
            rows = zip(*(timeline[name] for name in (*_TIME_COLUMNS, *grade_names)), strict=True)
            file.writelines(formatter.format_row([*cells, *row]) for row in rows)

    with open_atomically(path, lambda temporary_path: load_manifest(path).commit(temporary_path, path.name)) as file:
        file.write(formatter.header)
        yield write_timeline
        file.write(formatter.footer)


def _is_timeline(path: Path) -> bool:
    """A table of pairs may also have `start` and `end` columns, but then no grade follows them."""
    if path.stat().st_size <= len(b"[\n]\n"):
        return not path.read_bytes().strip(b"[]\n")
    columns = read_column_names(path)
    trailing_columns = columns[columns.index("end") + 1 :] if "start" in columns and "end" in columns else []
    return bool(trailing_columns) and all(name.endswith(("odg", "di", "mushra")) for name in trailing_columns)
