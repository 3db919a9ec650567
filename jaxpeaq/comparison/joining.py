"""The join of several score tables by item and condition."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxpeaq.comparison.grid import label_rows
from jaxpeaq.comparison.score_columns import find_grade_columns, find_measures, find_score_columns
from jaxpeaq.comparison.score_table import ScoreTable
from jaxpeaq.corpus.journal import get_journal_path, read_table_settings
from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names
from jaxpeaq.io.tables.text import normalize_name, normalize_path, replace_unprintable

type RowKey = tuple[str, str]  # the normalised item and condition


class KeyedTable(NamedTuple):
    table: ScoreTable  # with `item` and `condition` in every row
    keys: list[RowKey]  # of each row
    label: str  # the shortest end of its path that tells it from the other tables

    def average_by_key(self, column_name: str) -> dict[RowKey, float]:
        """Returns the mean of the finite scores in `column_name` for each key that has any."""
        values_by_key = defaultdict(list)
        values = self.table.parse_numbers(column_name)
        for index in np.flatnonzero(np.isfinite(values)).tolist():
            values_by_key[self.keys[index]].append(values.item(index))
        return {key: sum(repeats) / len(repeats) for key, repeats in values_by_key.items()}


def assign_keys(tables: Sequence[ScoreTable], *, as_runs: bool = False) -> list[KeyedTable]:
    """Identifies each row's item and condition, in the same way in every table.

    Args:
        tables: at least two. An `InputError` is raised if two are from different models or options.
        as_runs: whether to compare the models even of tables that have no grade column in common.

    Returns:
        The tables, in order.
    """
    notes = _check_comparable(tables, as_runs)
    tables = _copy_labels_by_paths(tables)
    labels = [_list_labels(table) for table in tables]
    normalize = cache(normalize_name)
    item_keys = [{normalize(item) for item in items} for items, _ in labels]
    # Tables that were scored in different directories have no reference path in common.
    needs_short_names = any(item_keys[0].isdisjoint(keys) for keys in item_keys[1:])
    keyed_tables = []
    for table, (items, conditions), label in zip(tables, labels, _label_tables(tables), strict=True):
        if needs_short_names and not any(table.get_cells("item")):
            items = _shorten_paths(items)
        columns = table.columns | {"item": items, "condition": conditions}
        table_notes = (*table.notes, *notes) if table is tables[0] else table.notes
        keys = list(zip(map(normalize, items), map(normalize, conditions), strict=True))
        keyed_tables.append(KeyedTable(replace(table, columns=columns, notes=table_notes), keys, label))
    return keyed_tables


def _check_comparable(tables: Sequence[ScoreTable], as_runs: bool) -> list[str]:
    """Checks each pair of tables that have a grade column in common. Returns a note for each unverifiable table."""
    get_settings, unverified_paths = cache(read_table_settings), []
    for a, b in combinations(tables, 2):
        grades_a, grades_b = map(find_grade_columns, (a, b))
        if not (as_runs or set(grades_a) & b.columns.keys() or set(grades_b) & a.columns.keys()):
            continue
        settings = get_settings(a.path), get_settings(b.path)
        is_scored_here = [{"delay", "warnings"} <= table.columns.keys() for table in (a, b)]
        has_other_gain = all(is_scored_here) and ("gain_db" in a.columns) != ("gain_db" in b.columns)
        if set(grades_a) != set(grades_b) or has_other_gain or (all(settings) and settings[0] != settings[1]):
            raise InputError(
                f"{a.path} and {b.path} were scored with different models or options, so their grades cannot be "
                "compared: score both with the same flags. For several models in one table, pass --model=A,B"
            )
        unverified_paths += [
            x.path for x, flag in zip((a, b), is_scored_here, strict=True) if flag and not get_settings(x.path)
        ]
    return [
        f"The model and options of {path.name} could not be verified: it was modified, or its journal "
        f"{get_journal_path(path).name} is missing."
        for path in dict.fromkeys(unverified_paths)
    ]


def _copy_labels_by_paths(tables: Sequence[ScoreTable]) -> list[ScoreTable]:
    """Gives a table that has only paths the item and condition that another table has for the same two files."""
    normalize = cache(normalize_path)

    def list_path_pairs(table: ScoreTable) -> list[tuple[str, str]]:
        return list(zip(*(map(normalize, table.get_cells(name)) for name in ("reference", "test")), strict=True))

    def has_only_paths(table: ScoreTable) -> bool:
        return {"reference", "test"} <= table.columns.keys() and not {"condition", "codec"} & table.columns.keys()

    if not any(map(has_only_paths, tables)):
        return list(tables)
    labels_by_paths: dict[tuple[str, str], tuple[str, str]] = {}
    for table in tables:
        if "test" in table.columns and not has_only_paths(table):
            labels_by_paths |= zip(list_path_pairs(table), zip(*_list_labels(table), strict=True), strict=True)
    labelled_tables = []
    for table in tables:
        if has_only_paths(table) and not labels_by_paths.keys().isdisjoint(path_pairs := list_path_pairs(table)):
            item_by_reference = {reference: item for (reference, _), (item, _) in labels_by_paths.items()}
            rows = [
                labels_by_paths.get(paths) or (item_by_reference.get(paths[0], item), condition)
                for paths, item, condition in zip(path_pairs, *_list_labels(table), strict=True)
            ]
            items, conditions = map(list, zip(*rows, strict=True))
            table = replace(table, columns=table.columns | {"item": items, "condition": conditions})
        labelled_tables.append(table)
    return labelled_tables


def _list_labels(table: ScoreTable) -> tuple[list[str], list[str]]:
    """Returns each row's item name, and each row's condition name."""
    items, conditions = label_rows(table, [])
    return [items.names[i] for i in items.indices.tolist()], [conditions.names[i] for i in conditions.indices.tolist()]


def _shorten_paths(paths: list[str]) -> list[str]:
    """Removes the common directory, and the suffix unless two paths would then be equal."""
    parts = {path: normalize_path(path).split("/") for path in dict.fromkeys(paths)}
    depth = len(posixpath.commonprefix([path_parts[:-1] for path_parts in parts.values()]))
    names = {path: "/".join(path_parts[depth:]) for path, path_parts in parts.items()}
    stems = {path: posixpath.splitext(name)[0] for path, name in names.items()}
    return list(map((stems if len(set(stems.values())) == len(stems) else names).__getitem__, paths))


def _label_tables(tables: Sequence[ScoreTable]) -> list[str]:
    paths = [table.path.absolute() for table in tables]
    candidates = [path.stem for path in paths], [path.parent.name for path in paths], [path.name for path in paths]
    numbered = [f"{path.stem} #{number}" for number, path in enumerate(paths, 1)]
    labels = next((names for names in candidates if len(set(map(normalize_name, names))) == len(paths)), numbered)
    return list(map(replace_unprintable, labels))


def join_tables(tables: Sequence[KeyedTable], *, as_runs: bool = False) -> ScoreTable:
    """Joins tables. If two have the same measure for the same item and condition, all are treated as separate runs.

    Args:
        tables: from `assign_keys`.
        as_runs: whether to treat them as separate runs in any case. A run's label qualifies its conditions and codecs.

    Returns:
        One table with the columns of all. A later table's scores fill the rows that have their key, and a new key adds
        rows.
    """
    measures, key_sets = [set(find_measures(x.table)) for x in tables], [set(x.keys) for x in tables]
    index_pairs = list(combinations(range(len(tables)), 2))
    as_runs = as_runs or any(measures[a] & measures[b] and key_sets[a] & key_sets[b] for a, b in index_pairs)
    for index, keyed in enumerate(tables):
        if not as_runs and not any(
            measures[a] & measures[b] or key_sets[a] & key_sets[b] for a, b in index_pairs if index in (a, b)
        ):
            examples = " and ".join(f"{x.keys[0]} in {x.table.path.name}" for x in tables)
            raise InputError(
                f"{keyed.table.path} has no item and condition, and no score column, in common with the other "
                f"--scores; the first rows are {examples}"
            )
    joined = ScoreTable(tables[0].table.path, {}, [], notes=tuple(note for x in tables for note in x.table.notes))
    rows_by_key: dict[RowKey, list[int]] = defaultdict(list)
    for keyed in tables:
        _append_table(joined, _qualify_conditions(keyed) if as_runs else keyed, rows_by_key)
    if as_runs:
        labels = format_names(keyed.label for keyed in tables)
        return replace(
            joined, notes=(*joined.notes, f"Each table is a separate run, named in its conditions: {labels}.")
        )
    return joined


def _qualify_conditions(keyed: KeyedTable) -> KeyedTable:
    table, label = keyed.table, keyed.label
    columns = table.columns | {"condition": [f"{name} ({label})" for name in table.columns["condition"]]}
    if {"codec", "kbps"} & table.columns.keys():
        columns["codec"] = [f"{name} ({label})" if name else label for name in table.get_cells("codec")]
    keys = [(item, f"{condition} ({label})") for item, condition in keyed.keys]
    return KeyedTable(replace(table, columns=columns), keys, label)


def _append_table(joined: ScoreTable, keyed: KeyedTable, rows_by_key: dict[RowKey, list[int]]) -> None:
    """Adds a table's cells to `joined` in place, and its new rows to `rows_by_key`."""
    table, row_count, score_names = keyed.table, len(joined.line_numbers), find_score_columns(keyed.table)
    new_indices = [index for index, key in enumerate(keyed.keys) if key not in rows_by_key]
    matched_indices = {key: index for index, key in enumerate(keyed.keys) if key in rows_by_key}
    for name in dict.fromkeys([*joined.columns, *table.columns]):
        cells = table.get_cells(name)
        matched_cells = {key: cells[index] for key, index in matched_indices.items()}
        if name in score_names:  # Numbers are reformatted, since the tables can differ in their decimal separator.
            cells = list(map(repr, table.parse_numbers(name).tolist()))
            means = keyed.average_by_key(name) if matched_indices else {}
            matched_cells = {key: repr(means[key]) for key in matched_indices if key in means}
        joined_cells = joined.columns.setdefault(name, [""] * row_count)
        for key, cell in matched_cells.items():
            for row_index in rows_by_key[key]:
                joined_cells[row_index] = joined_cells[row_index] or cell
        joined_cells.extend(cells[index] for index in new_indices)
    for row_index, index in enumerate(new_indices, row_count):
        rows_by_key[keyed.keys[index]].append(row_index)
    joined.line_numbers.extend(table.line_numbers[index] for index in new_indices)
    joined.source_paths.extend([table.path] * len(new_indices))
