"""Scoring of a corpus, or of one shard of it, into a score table."""

import glob
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, nullcontext, suppress
from itertools import islice, starmap
from pathlib import Path

from tqdm import tqdm

from jaxpeaq.corpus.formats import RowFormatter
from jaxpeaq.corpus.journal import DamagedJournalError, Journal, compute_result_key, get_journal_path
from jaxpeaq.corpus.listing import Corpus, Entry
from jaxpeaq.corpus.replacement import replace_table
from jaxpeaq.corpus.summary import Summary
from jaxpeaq.corpus.timeline_table import open_timeline_table
from jaxpeaq.errors import FailedResult
from jaxpeaq.io.tables.table import build_output_header
from jaxpeaq.scoring.messages import Pair
from jaxpeaq.scoring.pipeline import ResultBatch, score_in_batches
from jaxpeaq.scoring.records import Options, Result, Scored

type ScoreFunction = Callable[[Iterable[Pair | Result], Options], Generator[ResultBatch, None, None]]
_MAX_PRINTED_ERROR_COUNT = 20


def list_result_columns(options: Options, *, movs: bool) -> list[str]:
    """Lists the columns that scoring adds to a corpus's.

    Args:
        options: of the run.
        movs: whether to include the MOVs and the unguarded grades.

    Returns:
        The names in the table's order, which ends with `warnings` and `error`.
    """
    gain, details = ["gain_db"] if options.match_gain else [], options.model_set.detail_names if movs else []
    return [*options.model_set.grade_names, "delay", "drift_ppm", "worst_at", *gain, *details, "warnings", "error"]


def get_shard_path(path: Path, shard_index: int | str, shard_count: int | str) -> Path:
    """Returns the file beside `path` that one shard writes. With "*" for both numbers, it is a glob pattern."""
    return path.with_name(f"{path.stem}.shard-{shard_index}-of-{shard_count}{path.suffix}")


def score_corpus(
    corpus: Corpus,
    output: Path,
    options: Options,
    *,
    movs: bool = False,
    shard: tuple[int, int] | None = None,
    overwrite: bool = False,
    timeline: Path | None = None,
    quiet: bool = False,
    min_grades: dict[str, float] | None = None,
    score: ScoreFunction = score_in_batches,
) -> Summary:
    """Writes a score table incrementally, and scores only the pairs that no earlier run or shard has journalled.

    Args:
        corpus: the pairs.
        output: the .csv or .json table.
        options: of the run.
        movs: whether to include the MOVs and the unguarded grades.
        shard: (i, n) scores every n-th row from index i into a file beside `output`. A later run without a shard
            imports the shards' results, which merges them.
        overwrite: whether scores in an existing table may be lost.
        timeline: a table to write with each second's grades.
        quiet: whether to hide the progress bar.
        min_grades: as in `Summary`.
        score: scores the pairs, as `score_in_batches` does.

    Returns:
        The summary of the rows that were written.
    """
    if shard:
        corpus, output = _select_shard(corpus, *shard), get_shard_path(output, *shard)
        timeline = timeline and get_shard_path(timeline, *shard)
    columns, summary = list_result_columns(options, movs=movs), Summary(options.model_set, min_grades)
    formatter = RowFormatter(output, build_output_header(corpus.columns, columns))

    def format_row(entry: Entry, result: Result) -> bytes:
        return formatter.format_row([*entry.cells, *map(result.to_columns().get, columns)])

    with ExitStack() as stack:
        table = stack.enter_context(replace_table(output, corpus, options, overwrite=overwrite))
        if timeline:  # only once the journal's lock is held, since another run may be writing this file
            grade_names = options.model_set.grade_names
            write_timeline = stack.enter_context(open_timeline_table(timeline, corpus.columns, grade_names))
        if not shard:
            _import_shard_results(output, table.journal, overwrite=overwrite)
        table.check_required_pairs()
        table.write_text(formatter.header)
        batches = stack.enter_context(closing(_score_entries(corpus.iterate_entries(), options, table.journal, score)))
        progress = stack.enter_context(tqdm(total=corpus.pair_count, unit="pair", disable=quiet))
        for finished_count, rows in batches:
            table.write_rows([(format_row(entry, result), entry, result) for entry, result in rows])
            for entry, result in rows:
                if timeline:
                    write_timeline(entry.cells, result)
                summary.add_result(dict(zip(corpus.columns, entry.cells, strict=True)), result)
                if isinstance(result, FailedResult) and summary.failures.total() <= _MAX_PRINTED_ERROR_COUNT:
                    progress.write(result.error, file=sys.stderr)
            progress.update(finished_count)
        table.write_text(formatter.footer)
    return summary


def _select_shard(corpus: Corpus, shard_index: int, shard_count: int) -> Corpus:
    pair_count = len(range(shard_index, corpus.pair_count, shard_count))
    return Corpus(corpus.columns, pair_count, lambda: islice(corpus.iterate_entries(), shard_index, None, shard_count))


def _import_shard_results(output: Path, journal: Journal, *, overwrite: bool) -> None:
    pattern = get_journal_path(get_shard_path(Path(glob.escape(output.name)), "*", "*")).name
    for path in sorted(output.parent.glob(pattern)):
        with suppress(DamagedJournalError) if overwrite else nullcontext():
            journal.import_results(path)


def _score_entries(
    entries: Iterator[Entry], options: Options, journal: Journal, score: ScoreFunction
) -> Generator[tuple[int, list[tuple[Entry, Result]]], None, None]:
    """Loads each result from the journal if it is there, and journals a new one as soon as it is known.

    Yields:
        The number of results that have just finished, and the rows that are now complete, in order.
    """
    unwritten_entries: deque[Entry] = deque()
    new_keys: dict[int, bytes] = {}
    results: dict[int, Result] = {}

    def look_up_entry(index: int, entry: Entry) -> Pair | Result:
        unwritten_entries.append(entry)
        if isinstance(entry.files, FailedResult) or not (key := compute_result_key(entry.absolute_paths, options)):
            return entry.files
        if stored_result := journal.load_result(key):
            return stored_result
        new_keys[index] = key
        return entry.files

    next_index = 0
    with closing(score(starmap(look_up_entry, enumerate(entries)), options)) as batches:
        for batch in batches:
            keyed_results = ((new_keys.pop(index, None), result) for index, result in batch)
            journal.store_results((key, result) for key, result in keyed_results if key and isinstance(result, Scored))
            results.update(batch)
            rows = []
            while next_index in results:
                rows.append((unwritten_entries.popleft(), results.pop(next_index)))
                next_index += 1
            yield len(batch), rows
