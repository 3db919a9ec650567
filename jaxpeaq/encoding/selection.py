"""The pipeline of launch.encode --target: for each master and codec, a bisection for the lowest sufficient bit rate."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import av
import numpy as np
from tqdm import tqdm

from jaxpeaq.corpus.formats import format_value
from jaxpeaq.corpus.journal import DamagedJournalError, Journal, compute_result_key, get_journal_path, open_journal
from jaxpeaq.corpus.thresholds import list_threshold_grades
from jaxpeaq.encoding.jobs import EncodedFile, select_input_sample_rate
from jaxpeaq.encoding.ladder import EncoderSetting
from jaxpeaq.encoding.masters import Master
from jaxpeaq.encoding.pipeline import EncodeCounts, EncodingRun, open_encoding_run
from jaxpeaq.errors import FailedResult, InputError
from jaxpeaq.io.tables.text import replace_unprintable
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.records import Options, Result

SELECTION_TABLE_NAME = "selected.csv"


@dataclass(frozen=True)
class ScoredStep:
    setting: EncoderSetting
    file: EncodedFile
    grades: dict[str, float]  # those that the target applies to

    @property
    def min_grade(self) -> float:
        return min(self.grades.values())


@dataclass
class BitrateSearch:
    """The bisection for one master and codec. It assumes that the grade does not fall as the bit rate rises."""

    item: str
    codec: str
    candidates: list[EncoderSetting]  # the steps that are not yet excluded, in order of bit rate
    selected_step: ScoredStep | None = None  # the lowest that has reached the target
    rejected_step: ScoredStep | None = None  # the highest that has not
    error: str = ""

    @property
    def next_setting(self) -> EncoderSetting:
        return self.candidates[len(self.candidates) // 2]

    def record_step(self, step: ScoredStep, target: float) -> None:
        """Halves the candidates, according to whether `step`, which is of `next_setting`, reaches `target`."""
        index = self.candidates.index(step.setting)
        if step.min_grade >= target:
            self.selected_step, self.candidates = step, self.candidates[:index]
        else:
            self.rejected_step, self.candidates = step, self.candidates[index + 1 :]

    def record_error(self, error: str) -> None:
        """Ends the search without a selection, since the step that failed with `error` may be the lowest."""
        self.selected_step, self.candidates, self.error = None, [], error

    @property
    def note(self) -> str:
        """The reason why no step is selected, or an empty string."""
        if self.error or self.selected_step or not (step := self.rejected_step):
            return self.error
        return f"no step reaches the target; the highest, {step.setting.kbps:g} kbit/s, scores {step.min_grade:.3f}"


def select_bitrates(
    master_directory: Path,
    output_directory: Path,
    settings: Sequence[EncoderSetting],
    target: float,
    options: Options,
    *,
    worker_count: int,
) -> tuple[list[BitrateSearch], EncodeCounts]:
    """Finds the lowest step of each codec's ladder at which each master reaches a grade, and writes `selected.csv`.

    A ladder of n steps takes at most floor(log2(n)) + 1 encodes. Encoded files and scores are reused by later runs.

    Args:
        master_directory, output_directory, settings, worker_count: as in `encode_directory`.
        target: the minimum grade from every model, as in `list_threshold_grades`.
        options: the models, and the masters' track.

    Returns:
        The finished search of each master and codec, and the numbers of encoded, reused and failed jobs.
    """
    grade_names = list_threshold_grades(options.model_set, target, "--target")
    ladders = defaultdict(list)
    for setting in sorted(settings, key=lambda setting: setting.kbps):
        ladders[setting.codec].append(setting)
    codecs = list(dict.fromkeys(setting.codec for setting in settings))
    with open_encoding_run(
        master_directory, output_directory, settings, SELECTION_TABLE_NAME, worker_count, options.track
    ) as run:
        searches = [_start_search(run, item, ladders[codec]) for item, codec in product(run.items, codecs)]
        journal_path = get_journal_path(output_directory / SELECTION_TABLE_NAME)
        try:
            with open_journal(journal_path) as journal:
                while active_searches := [search for search in searches if search.candidates]:
                    _advance_searches(active_searches, run, journal, options, grade_names, target)
        except DamagedJournalError:
            raise InputError(f"{journal_path} is damaged: delete it, and the files are scored again") from None
        header = ["item", "codec", "kbps", "actual_kbps", *grade_names, "test", "note"]
        has_result = not all(search.error for search in searches)
        run.write_table(header, [_format_row(search, len(grade_names)) for search in searches] * has_result)
    return searches, run.counts


def _start_search(run: EncodingRun, item: str, ladder: list[EncoderSetting]) -> BitrateSearch:
    """Skips the steps that the codec does not support at the master's sample rate and channel count."""
    search = BitrateSearch(item, ladder[0].codec, [])
    if not (master := run.masters.get(item)):
        search.record_error(run.probe_errors[item])
        return search
    for setting in ladder:
        with suppress(InputError):
            select_input_sample_rate(master, setting)
            search.candidates.append(setting)
    search.candidates = search.candidates or ladder[-1:]  # Encoding that step reports the cause.
    return search


def _advance_searches(
    searches: list[BitrateSearch],
    run: EncodingRun,
    journal: Journal,
    options: Options,
    grade_names: list[str],
    target: float,
) -> None:
    """Encodes and scores one step of each search."""
    encoded: list[tuple[BitrateSearch, Master, EncodedFile]] = []
    jobs = [(run.masters[search.item], search.next_setting) for search in searches]
    for search, (master, _), file in zip(searches, jobs, run.encode_jobs(jobs), strict=True):
        if isinstance(file, str):
            search.record_error(file)
        else:
            encoded.append((search, master, file))
    directory = run.manifest.directory
    pairs = [(master.path.absolute(), (directory / file.relative_path).absolute()) for _, master, file in encoded]
    for (search, _, file), result in zip(encoded, _score_with_journal(pairs, journal, options), strict=True):
        if isinstance(result, FailedResult):
            run.counts.record_failure(result.error)
            search.record_error(result.error)
        else:
            grades = {name: result.scores[name] for name in grade_names}
            search.record_step(ScoredStep(search.next_setting, file, grades), target)


def _score_with_journal(pairs: list[tuple[Path, Path]], journal: Journal, options: Options) -> Iterator[Result]:
    keys = [compute_result_key(list(map(str, pair)), options) for pair in pairs]
    stored_results = list(map(journal.load_result, keys))
    new_pairs = [pair for pair, result in zip(pairs, stored_results, strict=True) if not result]
    with closing(score_pairs(new_pairs, options)) as new_results:
        for key, stored_result in zip(tqdm(keys, unit="pair", delay=2), stored_results, strict=True):
            result = stored_result or next(new_results)
            if key and not stored_result and not isinstance(result, FailedResult):
                journal.store_results([(key, result)])
            yield result


def _format_row(search: BitrateSearch, grade_count: int) -> list[str]:
    if not (step := search.selected_step):
        return [search.item, search.codec, *[""] * (3 + grade_count), search.note]
    cells = f"{step.setting.kbps:g}", step.file.kbps_cell, *map(format_value, step.grades.values())
    return [search.item, search.codec, *cells, step.file.relative_path, ""]


def format_selection(searches: Sequence[BitrateSearch], output_directory: Path) -> str:
    """Summarises the selected bit rates.

    Args:
        searches: from `select_bitrates`.
        output_directory: the directory of the encoded files.

    Returns:
        For each codec, a line with the saving against one fixed bit rate, and a line for each track with no selection.
    """
    lines = []
    for codec in dict.fromkeys(search.codec for search in searches):
        codec_searches = [search for search in searches if search.codec == codec]
        steps = [search.selected_step for search in codec_searches if search.selected_step]
        line = f"{codec}: {len(steps):,} of {len(codec_searches):,} track(s) reach the target"
        if steps:
            kbps = [step.setting.kbps for step in steps]
            durations = [_read_duration(output_directory / step.file.relative_path) for step in steps]
            mean_kbps, scope = (
                np.average(kbps, weights=durations),
                "all" if len(steps) == len(codec_searches) else "those",
            )
            line += (
                f", at a mean of {mean_kbps:.1f} kbit/s. That saves {1 - mean_kbps / max(kbps):z.1%} against "
                f"{max(kbps):g} kbit/s, the lowest fixed rate that serves {scope}"
            )
        lines += [f"{line}.", *(f"  {search.item}: {search.note}" for search in codec_searches if search.note)]
    return "\n".join(map(replace_unprintable, lines))


def _read_duration(path: Path) -> int:
    """Returns the duration, in microseconds, from the header of a file that launch.encode wrote."""
    with av.open(str(path.absolute())) as container:
        return container.duration or 1
