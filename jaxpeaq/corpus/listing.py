"""The pairs of a corpus, from a table or from two directories."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode

from jaxpeaq.errors import FailedResult, InputError
from jaxpeaq.io.audio import AUDIO_SUFFIXES
from jaxpeaq.io.tables.table import MAX_ROWS, Table

_KNOWN_COLUMNS = ("reference", "test", "condition", "item")


@dataclass(frozen=True)
class Entry:
    cells: list[str]  # passed through to the output
    files: tuple[Path, Path] | tuple[str, str] | FailedResult

    @cached_property
    def absolute_paths(self) -> list[str]:
        return [] if isinstance(self.files, FailedResult) else list(map(os.path.abspath, self.files))


@dataclass(frozen=True)
class Corpus:
    columns: list[str]
    pair_count: int
    iterate_entries: Callable[[], Iterator[Entry]]  # Each call starts from the first entry.


def make_pair_id_function(table_path: Path) -> Callable[[Entry], str]:
    """Makes the function that identifies a pair in a score table's journal.

    Args:
        table_path: the score table. Paths below its directory are made relative, so that the directory can be moved.

    Returns:
        A function from an entry to its id.
    """
    prefix = f"{os.path.abspath(table_path.parent)}{os.sep}"  # noqa: PTH100
    return lambda entry: ascii([path.removeprefix(prefix) for path in entry.absolute_paths])


def read_corpus_table(path: Path) -> Corpus:
    """Reads a table of pairs.

    Args:
        path: a table with `reference` and `test` columns, whose paths are relative to it.

    Returns:
        An entry for each row. A row with an invalid path is a failed entry.
    """
    table = Table(path, ("reference", "test"))

    def iterate_entries() -> Iterator[Entry]:
        for row in table:
            try:
                yield Entry(list(row.cells.values()), (row.get_path_text("reference"), row.get_path_text("test")))
            except InputError as error:
                yield Entry(list(row.cells.values()), FailedResult(str(error)))

    # Counting also detects a malformed line before any pair is scored.
    if not (pair_count := sum(1 for _ in table)):
        raise InputError(f"{path}: it has no pairs")
    columns = [key if key in _KNOWN_COLUMNS else name for key, name in table.names.items()]
    return Corpus(columns, pair_count, iterate_entries)


def create_pair_corpus(reference: Path, test: Path) -> Corpus:
    """Returns a corpus whose only entry is the files `reference` and `test`."""
    return Corpus(["reference", "test"], 1, lambda: iter([Entry([str(reference), str(test)], (reference, test))]))


def match_directories(reference_directory: Path, test_directory: Path) -> Corpus:
    """Pairs audio files by their relative paths without the suffix.

    Args:
        reference_directory: searched recursively.
        test_directory: likewise. If more tests match from its subdirectories, at any depth, those are conditions.

    Returns:
        An entry for each pair, and a failed entry for each file without exactly one match.
    """
    references, tests = find_audio_files(reference_directory), find_audio_files(test_directory)
    conditions = _group_by_condition(references, tests)
    reference_root = reference_directory.resolve()  # It may be one of the subdirectories.
    conditions = {
        name: files for name, files in conditions.items() if (test_directory / name).resolve() != reference_root
    }
    match_count = sum(len(references.keys() & files.keys()) for name, files in conditions.items() if name)
    has_conditions = match_count > len(references.keys() & tests.keys())

    def iterate_entries() -> Iterator[Entry]:
        if not has_conditions:
            for stem in sorted(references.keys() | tests.keys()):
                yield from match_stem(stem, tests, test_directory)
            return
        # In this order, each reference is decoded once.
        for stem in sorted(set(references).union(*conditions.values())):
            for name, files in sorted(conditions.items()):
                if stem in files or (name and stem in references):
                    for entry in match_stem(stem, files, test_directory / name):
                        yield Entry([*entry.cells, Path(stem).as_posix(), name], entry.files)

    def match_stem(stem: str, test_files: dict[str, list[str]], directory: Path) -> Iterator[Entry]:
        candidates = [reference_directory / name for name in references.get(stem, [])]
        if stem not in test_files:
            yield Entry([str(candidates[0]), ""], FailedResult(f"{candidates[0]}: unmatched: no test in {directory}"))
        for test in (test_directory / name for name in test_files.get(stem, [])):
            matches = [path for path in candidates if path.suffix == test.suffix] or candidates
            matches = [path for path in matches if path.name == test.name] or matches
            if len(matches) == 1:
                yield Entry([str(matches[0]), str(test)], (matches[0], test))
            elif matches:
                failure = FailedResult(f"{test}: ambiguous: both {matches[0]} and {matches[1]} match")
                yield Entry(["", str(test)], failure)
            else:
                yield Entry(["", str(test)], FailedResult(f"{test}: unmatched: no reference in {reference_directory}"))

    columns = ["reference", "test", *(["item", "condition"] if has_conditions else [])]
    return Corpus(columns, sum(1 for _ in iterate_entries()), iterate_entries)


def _group_by_condition(references: Container[str], tests: dict[str, list[str]]) -> dict[str, dict[str, list[str]]]:
    """Splits each stem of `tests` into a condition and an item, and returns the files by both.

    The condition is the fewest leading directories whose removal leaves a stem of `references`. An unmatched test
    joins the deepest such condition that contains it, or else is split at the most common depth.
    """
    parts_by_stem = {stem: Path(stem).parts for stem in tests}
    depths = {
        stem: next((depth for depth in range(1, len(parts)) if str(Path(*parts[depth:])) in references), 0)
        for stem, parts in parts_by_stem.items()
    }
    matched_prefixes = {parts_by_stem[stem][:depth] for stem, depth in depths.items() if depth}
    default_depth = mode(sorted(map(len, matched_prefixes)) or [1])
    conditions: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for stem, parts in parts_by_stem.items():
        prefix_depths = (depth for depth in range(1, len(parts)) if parts[:depth] in matched_prefixes)
        depth = depths[stem] or max(prefix_depths, default=min(default_depth, len(parts) - 1))
        conditions["/".join(parts[:depth])][str(Path(*parts[depth:]))] = tests[stem]
    return conditions


def find_audio_files(directory: Path) -> dict[str, list[str]]:
    """Lists audio files recursively, following symbolic links, and skipping hidden files and directories.

    Args:
        directory: the root of the search.

    Returns:
        The files' relative paths, keyed by the relative path without its suffix.

    Raises:
        InputError: if there are none, or more than `MAX_ROWS`.
    """
    files = defaultdict(list)
    for parent_name, subdirectories, names in os.walk(directory, followlinks=True):
        parent = Path(parent_name)
        ancestors = {parent.resolve(), *(path.resolve() for path in parent.parents)}
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(".") and (parent / name).resolve() not in ancestors
        ]
        for path in map(parent.relative_to(directory).joinpath, sorted(names)):
            if path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith("."):
                # macOS may store names in Unicode NFD, where other systems use NFC.
                files[unicodedata.normalize("NFC", str(path.with_suffix("")))].append(str(path))
        if len(files) > MAX_ROWS:
            raise InputError(f"{directory}: more than the limit of {MAX_ROWS:,} files; score each subdirectory")
    if not files:
        raise InputError(f"{directory}: {'it has no audio files' if directory.is_dir() else 'no such directory'}")
    return dict(files)
