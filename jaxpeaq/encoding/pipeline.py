"""The pipeline of launch.encode: parallel encoding of a directory of masters, and the pairs table for launch.score."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from jaxpeaq.encoding.jobs import (
    EncodedFile,
    check_decodable,
    encode_master,
    get_relative_path,
    select_input_sample_rate,
)
from jaxpeaq.encoding.ladder import EncoderSetting
from jaxpeaq.encoding.manifest import EncodingManifest, open_manifest
from jaxpeaq.encoding.masters import Master, find_masters, probe_master
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.reading import Track
from jaxpeaq.io.tables.table import MAX_ROWS, encode_csv_row
from jaxpeaq.io.tables.text import replace_unprintable

TABLE_NAME = "pairs.csv"
_COLUMNS = ("item", "condition", "codec", "kbps", "actual_kbps", "sample_rate", "reference", "test", "encoder")
_MAX_PRINTED_ERROR_COUNT = 20
_MAX_PENDING_JOB_COUNT = 1000  # Large, so that one long master does not leave the other workers idle.
_OVERWRITE_ADVICE = "choose another --output"


@dataclass
class EncodeCounts:
    encoded_count: int = 0
    reused_count: int = 0
    failed_count: int = 0
    printed_errors: set[str] = field(default_factory=set)

    def record_failure(self, error: str, job_count: int = 1) -> None:
        """Counts `job_count` jobs as failed, and prints `error` unless it is a repeat or over the limit."""
        self.failed_count += job_count
        if error not in self.printed_errors and len(self.printed_errors) < _MAX_PRINTED_ERROR_COUNT:
            self.printed_errors.add(error)
            tqdm.write(replace_unprintable(error), file=sys.stderr)


@dataclass
class EncodingRun:
    """The masters and the locked output directory of one command. Use `open_encoding_run` to create one."""

    items: list[str]  # the keys of `masters` and `probe_errors`, in order
    masters: dict[str, Master]
    probe_errors: dict[str, str]
    manifest: EncodingManifest
    table_name: str
    counts: EncodeCounts
    worker_count: int

    def encode_jobs(self, jobs: Sequence[tuple[Master, EncoderSetting]]) -> list[EncodedFile | str]:
        """Returns the file or the error message of each of `jobs`, and updates `counts`."""
        files, cancel_event = [], threading.Event()
        arguments = ((*job, self.manifest, cancel_event) for job in jobs)
        with closing(_map_in_order(encode_master, arguments, self.worker_count, cancel_event.set)) as results:
            for result, (master, setting) in zip(tqdm(results, total=len(jobs), unit="file"), jobs, strict=True):
                if isinstance(result, str):
                    has_path = str(master.path) in result
                    self.counts.record_failure(result if has_path else f"{master.path}, {setting.condition}: {result}")
                else:
                    self.counts.encoded_count += not result.is_reused
                    self.counts.reused_count += result.is_reused
                files.append(result)
        return files

    def write_table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Writes `header` and `rows` as the run's CSV table. Raises an `InputError` if `rows` is empty."""
        if not rows:
            table_path = self.manifest.directory / self.table_name
            raise InputError(f"no master could be encoded, so {table_path} was not written")
        temporary_path = self.manifest.temporary_directory / self.table_name
        temporary_path.write_bytes(b"".join(map(encode_csv_row, [header, *rows])))
        self.manifest.commit(temporary_path, self.table_name, recipe="", kbps=None)


def encode_directory(
    master_directory: Path,
    output_directory: Path,
    settings: Sequence[EncoderSetting],
    *,
    worker_count: int,
    track: Track = None,
) -> EncodeCounts:
    """Encodes every master at every setting, and writes the pairs table. A failed job has no row and stops no other.

    Args:
        master_directory: searched recursively for audio files.
        output_directory: created if necessary. Up-to-date files in it are reused.
        settings: from `parse_ladder`.
        worker_count: the number of threads.
        track: the audio track to read from each master.

    Returns:
        The numbers of encoded, reused and failed jobs.
    """
    with open_encoding_run(master_directory, output_directory, settings, TABLE_NAME, worker_count, track) as run:
        jobs = list(product(run.masters.values(), settings))
        descriptions = {setting: setting.encoder_description for setting in settings}
        rows = [
            [
                *(master.item, setting.condition, setting.codec, f"{setting.kbps:g}", file.kbps_cell),
                *(str(file.sample_rate), master.reference, file.relative_path, descriptions[setting]),
            ]
            for (master, setting), file in zip(jobs, run.encode_jobs(jobs), strict=True)
            if not isinstance(file, str)
        ]
        run.write_table(_COLUMNS, rows)
    return run.counts


@contextmanager
def open_encoding_run(
    master_directory: Path,
    output_directory: Path,
    settings: Sequence[EncoderSetting],
    table_name: str,
    worker_count: int,
    track: Track,
) -> Iterator[EncodingRun]:
    """Probes the masters, locks the output directory, and checks that every possible output may be replaced.

    Args:
        master_directory, output_directory, settings, worker_count, track: as in `encode_directory`.
        table_name: the table that the run will write in `output_directory`.

    Yields:
        The run, whose `counts` include the masters that cannot be read.
    """
    paths, masters, probe_errors, counts = find_masters(master_directory), {}, {}, EncodeCounts()
    if output_directory.exists() and (not output_directory.is_dir() or output_directory.samefile(master_directory)):
        conflict = "the directory of masters" if output_directory.is_dir() else "a file"
        raise InputError(f"{output_directory} is {conflict}: {_OVERWRITE_ADVICE}")
    if len(paths) * len(settings) > MAX_ROWS:
        raise InputError(f"{len(paths):,} masters at {len(settings)} settings are over the limit of {MAX_ROWS:,} pairs")
    arguments = ((item, path, output_directory, track) for item, path in paths.items())
    with closing(_map_in_order(probe_master, arguments, worker_count)) as results:
        for result, item in zip(tqdm(results, total=len(paths), unit="master", delay=2), paths, strict=True):
            if isinstance(result, str):
                counts.record_failure(result, len(settings))
                probe_errors[item] = result
            else:
                masters[item] = result
    if not masters:
        raise InputError(f"{master_directory}: none of its audio files can be encoded")
    for setting in settings:
        _check_setting(setting, list(masters.values()))

    with open_manifest(output_directory) as manifest:
        _check_replaceable(manifest, paths, settings, table_name, worker_count)
        yield EncodingRun(list(paths), masters, probe_errors, manifest, table_name, counts, worker_count)


def _map_in_order[Result](
    function: Callable[..., Result],
    argument_tuples: Iterable[tuple[Any, ...]],
    worker_count: int,
    cancel: Callable[[], object] = lambda: None,
) -> Generator[Result | str, None, None]:
    """Yields each call's result, or its error message, from a thread pool.

    `cancel` is called when the generator ends or is closed, to signal the running calls to stop.
    """

    def call_and_catch(*arguments: Any) -> Result | str:
        try:
            return function(*arguments)
        except (InputError, OSError) as error:
            return str(error)

    pool, pending = ThreadPoolExecutor(worker_count), deque[Future[Result | str]]()
    try:
        for arguments in argument_tuples:
            pending.append(pool.submit(call_and_catch, *arguments))
            if len(pending) > _MAX_PENDING_JOB_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        cancel()
        pool.shutdown(cancel_futures=True)


def _check_setting(setting: EncoderSetting, masters: Sequence[Master]) -> None:
    """Raises an `InputError`, before anything is written, if `setting` is valid for none of `masters`."""
    first_master, *other_masters = {(master.sample_rate, master.channel_count): master for master in masters}.values()
    for master in other_masters:
        with suppress(InputError):
            select_input_sample_rate(master, setting)
            return
    try:
        select_input_sample_rate(first_master, setting)
    except InputError as error:
        raise InputError(f"{error}; bit rates can be set per codec, as in --codecs=mp3:64:128,opus") from None


def _check_replaceable(
    manifest: EncodingManifest,
    masters: dict[str, Path],
    settings: Sequence[EncoderSetting],
    table_name: str,
    worker_count: int,
) -> None:
    """Raises an `InputError` if any output would replace a master, or a foreign or modified file."""
    master_paths = {path.resolve() for path in masters.values()}

    def check_encoded_file(relative_path: str) -> None:
        path = manifest.directory / relative_path
        if path.resolve() in master_paths:
            raise InputError(f"{path} is one of the masters: {_OVERWRITE_ADVICE}")
        if manifest.is_replaceable(relative_path):
            return
        if not (manifest.entries.get(relative_path) and path.is_file()):
            raise InputError(f"{path} was not written by launch.encode: {_OVERWRITE_ADVICE}")
        try:
            check_decodable(path)
        except InputError:
            return  # A damaged output is encoded again, and `Manifest.commit` keeps a backup of it.
        raise InputError(f"{path} is not as launch.encode wrote it: move it, or {_OVERWRITE_ADVICE}")

    arguments = ((get_relative_path(item, setting),) for item, setting in product(masters, settings))
    with closing(_map_in_order(check_encoded_file, arguments, worker_count)) as errors:
        if error := next(filter(None, errors), None):
            raise InputError(error)
    if not manifest.is_replaceable(table_name):
        table_path = manifest.directory / table_name
        raise InputError(f"{table_path} is not as launch.encode wrote it: move it, or {_OVERWRITE_ADVICE}")
