"""The SQLite journal beside a score table, which lets a run resume.

It stores each pair's scores, under a key of all the inputs that they depend on. It also stores each line of the table
before that line is written, which proves that the table is unmodified output and identifies the pairs that it scored.
A table that is being replaced and its replacement are two revisions, which the SQL schema calls editions.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from jaxpeaq.corpus.listing import Corpus
from jaxpeaq.corpus.migration import migrate_schema, migrate_version_1_revision
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.recording import get_file_fingerprint
from jaxpeaq.scoring.records import Options, Scored


class DamagedJournalError(InputError):
    pass


class TableRevision(NamedTuple):
    settings: str  # `Options.settings` of the run that wrote it
    scored_pair_ids: set[str]


def compute_result_key(paths: list[str], options: Options) -> bytes | None:
    """Computes the key of a pair's scores.

    Args:
        paths: the absolute paths of the reference and the test.
        options: of the run.

    Returns:
        A SHA-256 digest, or None if a file is missing.
    """
    fingerprints = [get_file_fingerprint(path) for path in paths]
    if None in fingerprints:
        return None
    return hashlib.sha256(f"{paths!a}{fingerprints}{options.digest}".encode()).digest()


def get_journal_path(table_path: Path) -> Path:
    return table_path.with_name(f".{table_path.name}.journal")


class Journal:
    def __init__(self, database: sqlite3.Connection):
        self._database = database

    def load_result(self, key: bytes | None) -> Scored | None:
        """Returns the result that is stored under `key`, if any."""
        row = self._database.execute("SELECT scores FROM results WHERE key = ?", [key]).fetchone()
        return _parse_result(row[0]) if row else None

    def store_results(self, results: Iterable[tuple[bytes, Scored]]) -> None:
        """Stores scores in one transaction. A failure is not stored, so the next run retries it.

        Args:
            results: each with its key from `compute_result_key`.
        """
        with self._database:
            rows = ((key, json.dumps(result.to_columns())) for key, result in results)
            self._database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?)", rows)

    def import_results(self, journal_path: Path) -> None:
        """Copies the results of the journal at `journal_path` into this one."""
        with open_journal(journal_path) as source, self._database:
            rows = source._database.execute("SELECT key, scores FROM results")
            self._database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?)", rows)

    def find_revision_number(self, table_path: Path) -> int | None:
        """Returns the latest revision of which the file at `table_path` is a prefix, if any."""
        for (number,) in self._database.execute("SELECT number FROM editions ORDER BY number DESC").fetchall():
            with table_path.open("rb") as file:
                if all(line.startswith(file.read(len(line))) for line in self._read_lines(number)) and not file.read(1):
                    return number
        return None

    def _read_lines(self, revision_number: int) -> Iterator[bytes]:
        query = "SELECT CAST(text AS BLOB) FROM lines WHERE edition = ? ORDER BY rowid"
        return (line for (line,) in self._database.execute(query, [revision_number]))

    def load_revision(self, revision_number: int, table_path: Path, corpus: Corpus, options: Options) -> TableRevision:
        """Reads a revision, and migrates it if an earlier version wrote it.

        Args:
            revision_number: from `find_revision_number(table_path)`.
            table_path: the revision's file.
            corpus, options: the current run's, which only a migration uses.

        Returns:
            The revision.
        """
        query = "SELECT settings FROM editions WHERE number = ?"
        if (settings := self._database.execute(query, [revision_number]).fetchone()[0]) is None:
            row = self._database.execute("SELECT scores FROM results LIMIT 1").fetchone()
            stored_result = _parse_result(row[0]) if row else None
            return TableRevision(*migrate_version_1_revision(table_path, stored_result, corpus, options))
        query = "SELECT scored_pair FROM lines WHERE edition = ? AND scored_pair IS NOT NULL"
        return TableRevision(settings, {pair_id for (pair_id,) in self._database.execute(query, [revision_number])})

    def create_revision(self, settings: str) -> int:
        """Returns the number of a new, empty revision with the digest `settings`."""
        with self._database:
            return int(self._database.execute("INSERT INTO editions VALUES (NULL, ?)", [settings]).lastrowid or 0)

    def delete_other_revisions(self, revision_number: int | None) -> None:
        """Deletes every revision except `revision_number`. Results are not deleted."""
        with self._database:
            self._database.execute("DELETE FROM lines WHERE edition IS NOT ?", [revision_number])
            self._database.execute("DELETE FROM editions WHERE number IS NOT ?", [revision_number])

    def store_lines(self, revision_number: int, lines: Iterable[tuple[bytes, str | None]]) -> None:
        """Appends lines to a revision in one transaction.

        Args:
            revision_number: from `create_revision`.
            lines: each with the id of its pair, or with None if it has no scores.
        """
        with self._database:
            self._database.executemany(f"INSERT INTO lines VALUES (?, {revision_number:d}, ?)", lines)


def read_table_settings(table_path: Path) -> str | None:
    """Looks up the models and options that a table was scored with, without locking or modifying its journal.

    Args:
        table_path: a score table.

    Returns:
        Its `Options.settings`. None if the journal is missing, damaged or of version 1, or the table was modified.
    """
    uri = f"{get_journal_path(table_path).absolute().as_uri()}?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        revision_number = Journal(database).find_revision_number(table_path)
        return dict(database.execute("SELECT number, settings FROM editions")).get(revision_number)
    return None


def _parse_result(text: str) -> Scored:
    try:
        return Scored.from_columns(json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise sqlite3.DatabaseError("a stored result cannot be parsed") from error


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Opens or creates a journal, and holds its exclusive lock until the context exits.

    Args:
        path: from `get_journal_path`.

    Yields:
        The journal, at the current schema version.

    Raises:
        DamagedJournalError: if it is corrupt.
        InputError: if it is locked, cannot be written, or has an unknown version.
    """
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            migrate_schema(database, path)
            yield Journal(database)
    except sqlite3.Error as error:
        if any(code in getattr(error, "sqlite_errorname", "CORRUPT") for code in ("CORRUPT", "NOTADB", "SQLITE_ERROR")):
            raise DamagedJournalError(
                f"the journal {path} is damaged ({error}). Its table is unchanged: choose another --output, "
                "or pass --overwrite to score again"
            ) from error
        cause = "another run is using it" if "locked" in str(error) else str(error)
        raise InputError(f"cannot write {path}: {cause}. Once that is resolved, the same command resumes") from error
