"""The journal's schema versions, and the migration of what earlier versions stored."""

import sqlite3
from pathlib import Path

from jaxpeaq.corpus.listing import Corpus, make_pair_id_function
from jaxpeaq.errors import InputError
from jaxpeaq.io.tables.table import Table
from jaxpeaq.scoring.records import Options, Scored

JOURNAL_VERSION = 2
_APPLICATION_ID = 0x4A504551  # "JPEQ"
# The script at index n migrates a journal from version n to version n + 1.
_MIGRATION_SCRIPTS = (
    "CREATE TABLE results (key BLOB PRIMARY KEY, scores TEXT) WITHOUT ROWID; CREATE TABLE lines (text BLOB);",
    """
    ALTER TABLE lines ADD COLUMN edition INTEGER DEFAULT 0; ALTER TABLE lines ADD COLUMN scored_pair TEXT;
    CREATE TABLE editions (number INTEGER PRIMARY KEY, settings TEXT); INSERT INTO editions VALUES (0, NULL);
    """,
)
_PAIR_COLUMNS = ("reference", "test")


def migrate_schema(database: sqlite3.Connection, path: Path) -> None:
    """Locks a journal, checks its integrity, and creates or migrates its tables.

    Args:
        database: a new connection.
        path: of the journal, for error messages.

    Raises:
        InputError: if the file is another application's database, or from a later version.
        sqlite3.Error: if it is corrupt or locked.
    """
    # The exclusive lock excludes a second run, and lets the write-ahead log work on network file systems.
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    application_id, version, schema_version = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version", "schema_version")
    )
    if schema_version and (application_id != _APPLICATION_ID or not 1 <= version <= JOURNAL_VERSION):
        raise InputError(f"{path} is not a journal that this version can read: choose another --output")
    if (integrity_status := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(integrity_status.splitlines()[-1])
    database.executescript(f"""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
        BEGIN EXCLUSIVE;
        {" ".join(_MIGRATION_SCRIPTS[version:])}
        PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {JOURNAL_VERSION};
        COMMIT;
    """)


def migrate_version_1_revision(
    table_path: Path, stored_result: Scored | None, corpus: Corpus, options: Options
) -> tuple[str, set[str]]:
    """Infers the settings digest and the scored pairs of a table, which version 1 did not store.

    The inference depends on the current run, so it is not stored either: a run that is rejected changes nothing.

    Args:
        table_path: the score table that version 1 wrote.
        stored_result: any result in the journal.
        corpus: the current run's. It resolves the table's cells, whose base directory is unknown, to paths.
        options: the current run's.

    Returns:
        `options.settings`, or an empty string if the table is from another model; and the ids of the scored pairs. A
        pair that `corpus` does not list is identified by its cells.
    """
    rows = (row for row in Table(table_path, _PAIR_COLUMNS) if row.cells.get("odg"))
    scored_cells = {tuple(row.cells[name] for name in _PAIR_COLUMNS) for row in rows}
    get_pair_id, column_indices = make_pair_id_function(table_path), list(map(corpus.columns.index, _PAIR_COLUMNS))
    pair_ids = {cells: " ".join(cells) for cells in scored_cells}
    for entry in corpus.iterate_entries():
        if (cells := tuple(entry.cells[index] for index in column_indices)) in pair_ids:
            pair_ids[cells] = get_pair_id(entry)
    # Each set of MOVs has a different size. Unguarded grades are not counted, since version 1 had none, but an
    # interrupted run of a later version may have stored results too.
    output_names = *options.model_set.grade_names, *options.model_set.detail_names
    stored_count, expected_count = (
        sum("unguarded_" not in name for name in names)
        for names in (stored_result.scores if stored_result else (), output_names)
    )
    return options.settings if stored_count in (0, expected_count) else "", set(pair_ids.values())
