"""The conditions, item and volume of each pair of clips in a table, from its columns or from the clips' paths."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxpeaq.io.tables.table import Row
from jaxpeaq.io.tables.text import get_item_key, normalize_name
from jaxpref.study.study import label_components

type PathPair = tuple[Path, Path]

_CONDITION_COLUMNS = (("condition_a", "condition_b"), ("device_a", "device_b"))


def _get_directory_name(path: Path, depth: int) -> str:
    """Returns the name of the directory that is `depth` levels above the file's own, or "" if there is none."""
    return path.parts[-2 - depth] if depth + 2 <= len(path.parts) else ""


def label_conditions(rows: Sequence[Row], pairs: Sequence[PathPair]) -> list[tuple[str, str]]:
    """Names the condition of each clip.

    Without condition columns, a name consists of the directory levels at which any pair differs. The file's stem is
    appended if any pair has both clips in one directory.

    Args:
        rows: of one table.
        pairs: each row's clips A and B.

    Returns:
        Each row's conditions of A and B.
    """
    for column_a, column_b in _CONDITION_COLUMNS:
        if rows and rows[0].cells.keys() >= {column_a, column_b}:
            return [(row.get_text(column_a), row.get_text(column_b)) for row in rows]
    distinct_pairs = {(a, b) for a, b in set(pairs) if a != b}
    depths = {
        depth
        for a, b in distinct_pairs
        for depth in range(max(len(a.parts), len(b.parts)))
        if _get_directory_name(a, depth) != _get_directory_name(b, depth)
    }
    needs_stem = not depths or any(a.parent == b.parent for a, b in distinct_pairs)
    names = {
        path: "/".join([_get_directory_name(path, depth) for depth in sorted(depths)[::-1]] + [path.stem] * needs_stem)
        for path in {path for pair in pairs for path in pair}
    }
    return [(names[a], names[b]) for a, b in pairs]


def _has_recording_layout(pairs: Sequence[PathPair]) -> bool:
    """Tests whether every pair is `[volume/]device/song.ext` for two devices, and there are several songs."""
    is_consistent = all(a.stem == b.stem and a.parent.parent == b.parent.parent for a, b in set(pairs))
    return is_consistent and len({a.stem for a, _ in pairs}) > 1


def label_items(rows: Sequence[Row], pairs: Sequence[PathPair]) -> list[str]:
    """Identifies the source material of each pair.

    Args:
        rows: of one table. The first of `item`, `song` and `reference` that every row fills in is used.
        pairs: each row's clips. Without such a column, the item is the song in their paths, or else their connected
            component in the graph of comparisons.

    Returns:
        Each row's item key.
    """
    for column in ("item", "song", "reference"):
        cells = [row.cells.get(column, "") for row in rows]
        if all(cells):
            return [get_item_key("", cell) if column == "reference" else normalize_name(cell) for cell in cells]
    if _has_recording_layout(pairs):
        return [normalize_name(a.stem) for a, _ in pairs]
    clip_indices = {path: index for index, path in enumerate(sorted({path for pair in pairs for path in pair}))}
    edges = np.array([(clip_indices[a], clip_indices[b]) for a, b in pairs])
    return [f"#{label}" for label in label_components(edges, len(clip_indices))[edges[:, 0]]]


def label_volumes(rows: Sequence[Row], pairs: Sequence[PathPair]) -> list[str]:
    """Names the playback volume of each pair.

    Args:
        rows: of one table, which may have a `volume` column.
        pairs: each row's clips. Without that column, paths of the form `volume/device/song.ext` give the volume.

    Returns:
        Each row's volume, or "" if it is unknown.
    """
    volumes = [_get_directory_name(a, 1) for a, _ in pairs]
    if any(row.cells.get("volume") for row in rows) or len(set(volumes)) < 2 or not _has_recording_layout(pairs):
        return [row.cells.get("volume", "") for row in rows]
    return volumes
