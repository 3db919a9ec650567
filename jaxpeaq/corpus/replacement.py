"""Replacement of a score table without the loss of any of its scores.

The new table is written to a temporary file, which replaces the old table once it has every pair that the old one
scored. If that is impossible, the run stops and the old table is unchanged.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxpeaq.corpus.formats import is_json, read_column_names
from jaxpeaq.corpus.journal import DamagedJournalError, Journal, get_journal_path, open_journal
from jaxpeaq.corpus.listing import Corpus, Entry, make_pair_id_function
from jaxpeaq.errors import FailedResult, InputError
from jaxpeaq.io.audio.recording import get_file_fingerprint
from jaxpeaq.scoring.records import Options, Result

_OVERWRITE_ADVICE = "choose another --output, or pass --overwrite"
_SENTINEL_PAIR_ID = "every row"  # No pair has this id, so requiring it defers the commit to the end of the run.


class TableReplacement:
    """The writer of a new table. Use `replace_table` to create one."""

    def __init__(self, path: Path, journal: Journal, corpus: Corpus, options: Options, overwrite: bool):
        self.journal, self._path, self._corpus, self._overwrite = journal, path, corpus, overwrite
        self._temporary_path = path.with_name(f".{path.name}.unfinished")
        self._get_pair_id = make_pair_id_function(path)
        self._old_fingerprint = get_file_fingerprint(path)
        old_revision_number = journal.find_revision_number(path) if _is_occupied(path) else None
        self._required_pairs = self._load_required_pairs(old_revision_number, options) if _is_occupied(path) else set()
        journal.delete_other_revisions(old_revision_number)
        self._is_atomic = is_json(path)  # An incomplete list is not valid JSON.
        self._revision_number = journal.create_revision(options.settings)
        self._file = self._temporary_path.open("wb")

    def _load_required_pairs(self, revision_number: int | None, options: Options) -> set[str]:
        """Returns the ids of the pairs that must be scored before the old table may be replaced."""
        if self._overwrite:
            return {_SENTINEL_PAIR_ID}
        if revision_number is None:
            raise _make_unrecognized_table_error(self._path)
        revision = self.journal.load_revision(revision_number, self._path, self._corpus, options)
        if revision.scored_pair_ids and revision.settings != options.settings:
            raise InputError(f"{self._path} was scored with another model or other options: {_OVERWRITE_ADVICE}")
        return revision.scored_pair_ids

    def check_required_pairs(self) -> None:
        """Raises an `InputError` if the corpus omits a pair that the old table scored."""
        if self._required_pairs and not self._overwrite:
            omitted_pairs = self._required_pairs.difference(map(self._get_pair_id, self._corpus.iterate_entries()))
            if omitted_pairs:
                raise InputError(
                    f"{self._path} has scores for {len(omitted_pairs)} pairs that this run would leave out, "
                    f"such as {min(omitted_pairs)}: {_OVERWRITE_ADVICE}"
                )

    def write_text(self, text: bytes) -> None:
        """Journals and writes `text`, which is the header or the footer."""
        self.journal.store_lines(self._revision_number, [(text, None)])
        self._append_bytes(text)

    def write_rows(self, rows: list[tuple[bytes, Entry, Result]]) -> None:
        """Journals rows in one transaction, and then writes them.

        Args:
            rows: each row's serialised line, entry and result.

        Raises:
            InputError: if a pair that the old table scored has failed.
        """
        lines: list[tuple[bytes, str | None]] = []
        for line, entry, result in rows:
            pair_id = self._get_pair_id(entry)
            if isinstance(result, FailedResult) and pair_id in self._required_pairs:
                raise InputError(
                    f"{self._path} has a score that would become an error ({result.error}): {_OVERWRITE_ADVICE}"
                )
            lines.append((line, None if isinstance(result, FailedResult) else pair_id))
            self._required_pairs.discard(pair_id)
        self.journal.store_lines(self._revision_number, lines)
        self._append_bytes(b"".join(line for line, _ in lines))

    def _append_bytes(self, content: bytes) -> None:
        self._file.write(content)
        self._file.flush()
        if not (self._required_pairs or self._is_atomic):
            self.commit_table()

    def commit_table(self) -> None:
        """Renames the temporary file over the old table, unless that is already done. Later rows are appended."""
        if self._file.name == str(self._temporary_path):
            self._file.close()
            if get_file_fingerprint(self._path) not in (self._old_fingerprint, None):
                raise InputError(f"{self._path} was changed during this run, and was not replaced: {_OVERWRITE_ADVICE}")
            if self._path.exists():
                shutil.copymode(self._path, self._temporary_path)
            self._temporary_path.replace(self._path)
            self._file = self._path.open("ab")
            self.journal.delete_other_revisions(self._revision_number)

    def close(self) -> None:
        with suppress(OSError):  # A full disk has already been reported.
            self._file.close()
        self._temporary_path.unlink(missing_ok=True)


def _is_occupied(path: Path) -> bool:
    return path.exists() and (not path.is_file() or path.stat().st_size > 0)


def _make_unrecognized_table_error(path: Path) -> InputError:
    return InputError(
        f"{path} exists and is not this command's unedited output, or its journal {get_journal_path(path)} is missing "
        f"or damaged: {_OVERWRITE_ADVICE}"
    )


@contextmanager
def replace_table(path: Path, corpus: Corpus, options: Options, *, overwrite: bool) -> Iterator[TableReplacement]:
    """Opens a score table and its journal for writing, and commits the table when the context exits normally.

    Args:
        path: the table, which need not exist.
        corpus: the pairs that the new table will have.
        options: of the run.
        overwrite: whether scores in the old table may be lost, and a damaged journal recreated.

    Yields:
        The writer.

    Raises:
        InputError: if `path` may not be replaced, or another run is writing it.
    """
    journal_path = get_journal_path(path)
    if _is_occupied(path):
        if not path.is_file() or (overwrite and not _is_score_table(path)):
            raise InputError(f"{path} exists and is not a score table: choose another --output")
        if not overwrite and not journal_path.exists():
            raise _make_unrecognized_table_error(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            journal = stack.enter_context(open_journal(journal_path))
        except DamagedJournalError:
            if not overwrite:
                raise
            for suffix in ("", "-wal"):
                Path(f"{journal_path}{suffix}").unlink(missing_ok=True)
            journal = stack.enter_context(open_journal(journal_path))
        # A symbolic link is resolved, so that it still points to the table afterwards.
        target_path = path.resolve() if path.is_symlink() else path
        replacement = TableReplacement(target_path, journal, corpus, options, overwrite)
        stack.callback(replacement.close)
        yield replacement
        replacement.commit_table()


def _is_score_table(path: Path) -> bool:
    """Prevents a mistyped --output from overwriting a table of pairs or an audio file."""
    columns = read_column_names(path)
    return "delay" in columns and any(name.endswith("odg") for name in columns)
