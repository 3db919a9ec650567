"""The pivot of a score table into an [items, conditions] matrix."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxpeaq.comparison.score_columns import ScoreColumn
from jaxpeaq.comparison.score_table import ScoreTable
from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names
from jaxpeaq.io.tables.text import get_item_key, normalize_name, normalize_path, replace_unprintable

MAX_CELL_COUNT = 20_000_000  # items times conditions
_KBPS_UNIT_PATTERN = re.compile(r"(?i)\s*k(bps|bit/s|b/s)?$")
_MEASURED_KBPS_COLUMNS = ("actual_kbps", "measured_kbps")


class Categorical(NamedTuple):
    """A categorical column."""

    names: list[str]  # each category as spelt in its first row, in table order
    indices: np.ndarray  # [rows], into `names`


@dataclass(frozen=True)
class ScoreGrid:
    items: Categorical
    conditions: Categorical
    row_scores: np.ndarray  # [rows], NaN for a failed row
    scores: np.ndarray  # [items, conditions], NaN for a missing score
    kbps: np.ndarray  # [items, conditions]: the measured bit rate, or else the nominal one
    has_measured_kbps: np.ndarray  # bool [conditions]: every scored row has a measured bit rate
    codecs: list[str | None]  # of each condition, None if it has several
    nominal_kbps: np.ndarray  # [conditions], NaN unless all of the condition's rows agree
    is_reference: np.ndarray  # bool [conditions]: every test is its reference's file
    notes: list[str]


def build_score_grid(table: ScoreTable, column: ScoreColumn, *, nominal_rates: bool = False) -> ScoreGrid:
    """Groups a table's rows by item and condition, and averages repeated rows.

    Args:
        table: the score table.
        column: the score to read.
        nominal_rates: whether to ignore measured bit rates.

    Returns:
        The matrices of scores and bit rates, with their labels.
    """
    scores, notes = table.parse_numbers(column.name), list(table.notes)
    if not (is_scored := np.isfinite(scores)).any():
        cause = next(filter(None, table.get_cells("error")), "")
        raise InputError(f"{table.path}: no row has a score in `{column.name}`" + f": {cause}" * bool(cause))
    nominal_kbps, (items, conditions) = _parse_bitrates(table, "kbps"), label_rows(table, notes)
    measured_column = next((name for name in _MEASURED_KBPS_COLUMNS if name in table.columns and not nominal_rates), "")
    measured_kbps = _parse_bitrates(table, measured_column)
    codecs = _factorise_names(table.get_cells("codec"))
    shape = len(items.names), len(conditions.names)
    if shape[0] * shape[1] > MAX_CELL_COUNT:
        raise InputError(
            f"{table.path}: {shape[0]:,} items under {shape[1]:,} conditions are over the limit of {MAX_CELL_COUNT:,} "
            "combinations; `condition` should name what is compared, and be the same from item to item"
        )
    mean_scores = _average_by_cell(items, conditions, scores, is_scored)

    def check_all_by_condition(row_mask: np.ndarray) -> np.ndarray:
        return np.bincount(conditions.indices, ~row_mask) == 0

    if repeat_count := int(is_scored.sum() - np.isfinite(mean_scores).sum()):
        notes.append(
            f"{repeat_count:,} row(s) repeat an item and a condition. Their scores are averaged, and count once."
        )
    representative_rows = np.unique(conditions.indices, return_index=True)[1]
    condition_codecs, condition_kbps = codecs.indices[representative_rows], nominal_kbps[representative_rows]
    has_measured_kbps = check_all_by_condition(np.isfinite(measured_kbps) | ~is_scored)
    has_one_codec = check_all_by_condition(codecs.indices == condition_codecs[conditions.indices])
    has_one_kbps = check_all_by_condition(nominal_kbps == condition_kbps[conditions.indices])
    row_kbps = np.where(has_measured_kbps[conditions.indices], measured_kbps, nominal_kbps)
    path_pairs = zip(table.get_cells("reference"), table.get_cells("test"), strict=True)
    return ScoreGrid(
        items=items,
        conditions=conditions,
        row_scores=scores,
        scores=mean_scores,
        kbps=_average_by_cell(items, conditions, row_kbps, is_scored),
        has_measured_kbps=has_measured_kbps,
        codecs=[
            codecs.names[index] if is_unique else None
            for index, is_unique in zip(condition_codecs, has_one_codec, strict=True)
        ],
        nominal_kbps=np.where(has_one_kbps, condition_kbps, np.nan),
        is_reference=check_all_by_condition(np.array([reference == test != "" for reference, test in path_pairs])),
        notes=notes,
    )


def replace_scores(grid: ScoreGrid, row_scores: np.ndarray) -> ScoreGrid:
    """Pivots another column of the same table.

    Args:
        grid: the labels and bit rates to reuse.
        row_scores: [rows], NaN for a failed row.

    Returns:
        A copy of `grid` with those scores.
    """
    scores = _average_by_cell(grid.items, grid.conditions, row_scores, np.isfinite(row_scores))
    return replace(grid, row_scores=row_scores, scores=scores)


def label_rows(table: ScoreTable, notes: list[str]) -> tuple[Categorical, Categorical]:
    """Determines the item and the condition of each row.

    Args:
        table: the score table.
        notes: receives a note if the conditions are inferred from paths.

    Returns:
        The items, and the conditions.
    """
    items, codecs = _label_items(table), _factorise_names(table.get_cells("codec"))
    return items, _label_conditions(table, items, codecs, _parse_bitrates(table, "kbps"), notes)


def _average_by_cell(
    items: Categorical, conditions: Categorical, values: np.ndarray, row_mask: np.ndarray
) -> np.ndarray:
    """Returns [items, conditions]: the mean of `values` over the rows in `row_mask`, or NaN if there are none."""
    means = np.full((len(items.names), len(conditions.names)), np.nan)
    flat_indices = (items.indices * len(conditions.names) + conditions.indices)[row_mask]
    filled_cells, cell_indices, row_counts = np.unique(flat_indices, return_inverse=True, return_counts=True)
    means.flat[filled_cells] = np.bincount(cell_indices, values[row_mask]) / row_counts
    return means


def _remove_kbps_unit(cell: str) -> str:
    return _KBPS_UNIT_PATTERN.sub("", cell) if re.search(r"\d", cell) else ""


def _parse_bitrates(table: ScoreTable, column_name: str) -> np.ndarray:
    """Returns [rows] in kbit/s. A word or 0, which anchors and lossless files often have, gives NaN."""
    kbps = table.parse_numbers(column_name, _remove_kbps_unit)
    return np.where(kbps > 0, kbps, np.nan)


def _factorise_names(names: Sequence[str], key: Callable[[str], str] = normalize_name) -> Categorical:
    categories: dict[str, tuple[int, str]] = {}
    indices = {name: categories.setdefault(key(name), (len(categories), name))[0] for name in dict.fromkeys(names)}
    return Categorical(
        [replace_unprintable(name) for _, name in categories.values()], np.array([indices[name] for name in names])
    )


def _label_items(table: ScoreTable) -> Categorical:
    pairs = list(zip(table.get_cells("item"), table.get_cells("reference"), strict=True))
    item_by_reference = {reference: item for item, reference in pairs if item and reference}
    pairs = [(item or item_by_reference.get(reference, ""), reference) for item, reference in pairs]
    if "item" in table.columns and ("", "") in pairs and any(map(any, pairs)):
        raise table.make_error(pairs.index(("", "")), "`item` is empty")
    get_key = cache(get_item_key)
    items = _factorise_names([get_key(*pair) for pair in pairs], str)
    representative_rows = np.unique(items.indices, return_index=True)[1]
    return items._replace(names=[replace_unprintable(pairs[i][0] or pairs[i][1]) for i in representative_rows])


def _label_conditions(
    table: ScoreTable, items: Categorical, codecs: Categorical, kbps: np.ndarray, notes: list[str]
) -> Categorical:
    """Labels rows by `condition`, qualified by codec and bit rate where an item has several under one condition.

    Without any of those columns, the labels are inferred from the test paths.
    """
    names = table.get_cells("condition")
    conditions = _factorise_names(names)
    if all(names) and len(np.unique(conditions.indices * len(items.names) + items.indices)) == len(names):
        return conditions
    is_unnamed = [not name for name in names]
    for qualifier in (codecs, _factorise_names(_label_bitrates(items, codecs, kbps), str)):
        indices = _factorise_names(names).indices
        cell_keys = np.unique(np.stack([indices * len(items.names) + items.indices, qualifier.indices]), axis=1)[0]
        ambiguous_mask = np.isin(indices, cell_keys[1:][np.diff(cell_keys) == 0] // len(items.names)) | is_unnamed
        names = [
            "-".join(filter(None, (name, qualifier.names[index]))) if is_ambiguous else name
            for name, index, is_ambiguous in zip(
                names, qualifier.indices.tolist(), ambiguous_mask.tolist(), strict=True
            )
        ]
    if not any(names) and "test" in table.columns:
        names = _infer_conditions_from_paths(table.get_cells("reference"), table.get_cells("test"))
        name_list = format_names(map(replace_unprintable, set(names)))
        notes.append(f"There is no `condition`, so the tests' names give them: {name_list}.")
    return _factorise_names([name or "(none)" for name in names])


def _label_bitrates(items: Categorical, codecs: Categorical, kbps: np.ndarray) -> list[str]:
    """Returns each row's bit rate as text, or its rank within its item and codec if bit rates vary by file."""
    labels, row_indices = [f"{bitrate:g}" if bitrate > 0 else "" for bitrate in kbps.tolist()], np.flatnonzero(kbps > 0)
    columns = row_indices, codecs.indices[row_indices], items.indices[row_indices], kbps[row_indices]
    records = list(zip(*(column.tolist() for column in columns), strict=True))
    ladders: dict[int, dict[int, set[float]]] = defaultdict(lambda: defaultdict(set))
    for _, codec, item, bitrate in records:
        ladders[codec][item].add(bitrate)
    # Bit rates vary by file if all items have equally many, and few items have identical sets.
    ranks = {
        codec: {item: {x: rank for rank, x in enumerate(sorted(bitrates), 1)} for item, bitrates in by_item.items()}
        for codec, by_item in ladders.items()
        if len(set(map(len, by_item.values()))) == 1
        and max(Counter(map(frozenset, by_item.values())).values()) <= (len(by_item) > 1) + len(by_item) // 10
    }
    for row_index, codec, item, bitrate in records:
        if codec in ranks:
            labels[row_index] = f"#{ranks[codec][item][bitrate]}"
    return labels


def _infer_conditions_from_paths(references: list[str], tests: list[str]) -> list[str]:
    """Returns the part of each test path that its reference lacks.

    That is `opus` for opus/a.wav, a/opus.wav, a_opus.wav or a.opus.
    """
    split_suffix = cache(lambda path: posixpath.splitext(normalize_path(path)))
    common_depth = len(
        posixpath.commonprefix([split_suffix(test)[0].split("/")[:-1] for test in tests if test] or [[]])
    )
    candidates = []
    for (reference, _), (test, suffix) in zip(map(split_suffix, references), map(split_suffix, tests), strict=True):
        reference_parts = reference.split("/")
        *directories, stem = test.split("/")
        stem = "" if stem == reference_parts[-1] else _remove_common_prefix_words(stem, reference_parts[-1])
        parts = (part for part in (*directories[common_depth:], stem) if part and part not in reference_parts)
        candidates.append(("/".join(parts), suffix))
    # The suffix is included only if nothing else distinguishes two tests of one reference.
    distinct_tests = set(zip(references, candidates, strict=True))
    needs_suffix = len({(reference, name) for reference, (name, _) in distinct_tests}) < len(distinct_tests)
    return [(name + suffix).lstrip(".") if needs_suffix or not name else name for name, suffix in candidates]


def _remove_common_prefix_words(stem: str, reference_stem: str) -> str:
    words, reference_words = (re.findall(r"[^\s._-]+[\s._-]*", f"{name}_") for name in (stem, reference_stem))
    while len(words) > 1 and reference_words and words[0].rstrip(" ._-") == reference_words.pop(0).rstrip(" ._-"):
        words.pop(0)
    return "".join(words)[:-1]
