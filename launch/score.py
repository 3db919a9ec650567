"""Scores one pair, a table of pairs, or two directories.

python -m launch.score REFERENCE TEST
python -m launch.score --pairs=TABLE --output=CSV
python -m launch.score --reference_dir=DIR --test_dir=DIR --output=CSV
"""

import logging
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
from absl import flags
from tqdm import tqdm

from jaxpeaq.corpus import listing
from jaxpeaq.corpus.formats import format_value
from jaxpeaq.corpus.score_table import get_shard_path, list_result_columns, score_corpus
from jaxpeaq.corpus.summary import Summary
from jaxpeaq.corpus.thresholds import list_threshold_grades
from jaxpeaq.corpus.timeline_table import open_timeline_table
from jaxpeaq.errors import InputError
from jaxpeaq.grading.model_set import ModelSet, load_prefixed_models, parse_model_list
from jaxpeaq.grading.registry import MODEL_NAMES, load_uncertainty
from jaxpeaq.grading.warnings import WARNINGS
from jaxpeaq.io.audio.reading import parse_track
from jaxpeaq.listening import Listening
from jaxpeaq.scoring import programs
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.records import Options, expect_scored
from launch import cluster, command

_PAIRS = flags.DEFINE_string("pairs", None, "A table with `reference` and `test` columns.")
_REFERENCE_DIR = flags.DEFINE_string("reference_dir", None, "A directory of references.")
_TEST_DIR = flags.DEFINE_string("test_dir", None, "A directory of tests, or with one subdirectory for each condition.")
_OUTPUT = flags.DEFINE_string("output", None, "The .csv or .json table to write. The same command resumes it.")
_MODEL = flags.DEFINE_string("model", "basic", f"{', '.join(MODEL_NAMES)}, or a fitted model's path. Several: A,B.")
_MOVS = flags.DEFINE_bool("movs", False, "Also report each model output variable, and the grades without guards.")
_ALIGN = flags.DEFINE_bool("align", True, "Find the reference in the test, and remove delay, drift and jumps.")
_MATCH_GAIN = flags.DEFINE_bool("match_gain", False, "Scale each test to its reference's RMS level.")
_MATCH_RESPONSE = flags.DEFINE_bool(
    "match_response", False, "Remove a fixed, smooth frequency response from each test."
)
_LEVEL = flags.DEFINE_float("level", 92, "The playback level of a full-scale sine, in dB SPL.")
_MAX_ILD = flags.DEFINE_float("max_ild", 0.6, "The largest level difference of an attended source, in dB.")
_MAX_ITD = flags.DEFINE_float("max_itd", 55, "The largest time difference of an attended source, in microseconds.")
_TRACK = flags.DEFINE_string("track", None, "The audio track to read, from 1, or two mono tracks to join, as in 1,2.")
_WORKERS = flags.DEFINE_integer("workers", None, "Processes that decode and align. By default, one for each core.")
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace --output even if scores in it would be lost.")
_PLOT = flags.DEFINE_string("plot", None, "A PNG to write: the distortion of a pair, or a corpus by condition.")
_SHARD = flags.DEFINE_string("shard", None, "i/n: score shard i (from 0) of n. Run without it to merge the shards.")
_TIMELINE = flags.DEFINE_string("timeline", None, "A table to write, with the grades of every second.")
_FAIL_BELOW = flags.DEFINE_float("fail_below", None, "Exit with 3 if any grade is under this ODG.")
_QUIET = flags.DEFINE_bool("quiet", False, "Show no progress, summary or warnings. Errors are still shown.")
flags.adopt_module_key_flags(cluster)

_MAX_CPU_PAIR_BYTES = 16 << 20
type _TableWriter = Callable[..., Summary]


def _print_unless_quiet(text: object) -> None:
    if not _QUIET.value:
        print(text)


def _print_uncertainty(model_set: ModelSet) -> None:
    for grade_name, model in zip(model_set.main_grade_names, parse_model_list(_MODEL.value), strict=True):
        if uncertainty := load_uncertainty(model):
            _print_unless_quiet(f"note ({grade_name}): {uncertainty}")


def _score_single_pair(reference: Path, test: Path, options: Options, write_table: _TableWriter) -> Summary:
    (result,) = map(expect_scored, score_pairs([(reference, test)], options))
    corpus = listing.create_pair_corpus(reference, test)
    summary = Summary(options.model_set, _get_min_grades(options.model_set))
    summary.add_result({"reference": str(reference), "test": str(test)}, result)
    if not (_QUIET.value and _OUTPUT.value):
        values, names = result.to_columns(), list_result_columns(options, movs=_MOVS.value)[:-2]
        print(*(f"{name}: {format_value(values[name])}" for name in names), sep="\n")
    for code in result.warnings:
        _print_unless_quiet(f"warning ({code}): {WARNINGS[code]}")
    _print_uncertainty(options.model_set)
    if _OUTPUT.value:
        write_table(corpus, Path(_OUTPUT.value), quiet=True, score=lambda pairs, _: ([(0, result)] for _ in pairs))
    elif _TIMELINE.value:
        with open_timeline_table(
            Path(_TIMELINE.value), corpus.columns, options.model_set.grade_names
        ) as write_timeline:
            write_timeline([str(reference), str(test)], result)
    if _PLOT.value:
        from jaxpeaq.pair_figure import plot_pair

        plot_pair(reference, test, result, options, Path(_PLOT.value))
    return summary


def _load_corpus() -> listing.Corpus:
    directories = _REFERENCE_DIR.value, _TEST_DIR.value
    if _PAIRS.value and not any(directories):
        return listing.read_corpus_table(Path(_PAIRS.value))
    if directories[0] and directories[1] and not _PAIRS.value:
        return listing.match_directories(Path(directories[0]), Path(directories[1]))
    raise InputError("pass REFERENCE and TEST, or --pairs, or both --reference_dir and --test_dir; see --help")


def _parse_shard() -> tuple[int, int] | None:
    if _SHARD.value is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", _SHARD.value)
    if not match or int(match[1]) >= int(match[2]) or jax.process_count() > 1:
        raise InputError(f"--shard must be i/n with i from 0 to n - 1, and is for independent jobs; got {_SHARD.value}")
    return int(match[1]), int(match[2])


def _score_corpus_pairs(options: Options, write_table: _TableWriter) -> Summary:
    corpus, shard = _load_corpus(), _parse_shard()
    if not _OUTPUT.value:
        raise InputError("a corpus needs --output=CSV")
    output = Path(_OUTPUT.value)
    if jax.process_count() > 1:
        write_table(corpus, output, shard=(jax.process_index(), jax.process_count()))
        cluster.leave_cluster()
        if jax.process_index():
            return Summary(options.model_set)
    summary = write_table(corpus, output, shard=shard)
    _print_unless_quiet(summary)
    _print_uncertainty(options.model_set)
    _print_unless_quiet(f"Wrote {get_shard_path(output, *shard) if shard else output}")
    if _PLOT.value:
        from jaxpeaq.report.conditions import plot_conditions

        plot_conditions(summary.compute_item_means(), summary.grade_names[0], Path(_PLOT.value))
    return summary


def _get_min_grades(model_set: ModelSet) -> dict[str, float]:
    """Returns the value of --fail_below for each grade that it applies to."""
    if (threshold := _FAIL_BELOW.value) is None:
        return {}
    return dict.fromkeys(list_threshold_grades(model_set, threshold, "--fail_below"), threshold)


def _check_paths() -> None:
    paths = [Path(flag.value).resolve() for flag in (_OUTPUT, _TIMELINE, _PLOT) if flag.value]
    if len(set(paths)) < len(paths):
        raise InputError("--output, --timeline and --plot must be different files")
    if _PLOT.value:
        from jaxpeaq.report.figures import check_figure_path

        check_figure_path(Path(_PLOT.value))


def _report_compilation() -> None:
    """Prints the first message of a run that has to compile, which can take a minute."""

    class FirstMessageHandler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tqdm.write(record.getMessage(), file=sys.stderr)
            programs.LOGGER.setLevel(logging.WARNING)

    programs.LOGGER.addHandler(FirstMessageHandler())
    programs.LOGGER.setLevel(logging.INFO)
    programs.LOGGER.propagate = False


def _prefer_cpu_for_small_pair(files: list[str]) -> None:
    """A CPU scores a small pair in less time than a GPU takes to start. A platform that the user set is respected."""
    byte_count = sum(Path(file).stat().st_size for file in files if Path(file).is_file())
    if files and byte_count <= _MAX_CPU_PAIR_BYTES and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")


def main(files: list[str]) -> int:
    _prefer_cpu_for_small_pair(files)
    if not _QUIET.value:
        _report_compilation()
    cluster.join_cluster()
    options = Options(
        load_prefixed_models(_MODEL.value),
        align=_ALIGN.value,
        match_gain=_MATCH_GAIN.value,
        match_response=_MATCH_RESPONSE.value,
        listening=Listening(_LEVEL.value, _MAX_ILD.value, _MAX_ITD.value / 1e6),
        track=None if _TRACK.value is None else parse_track(_TRACK.value),
        timeline=bool(_TIMELINE.value or (files and _PLOT.value)),
        worker_count=_WORKERS.value,
    )
    min_grades, timeline = _get_min_grades(options.model_set), command.parse_optional_path(_TIMELINE.value)
    _check_paths()
    write_table = partial(
        score_corpus,
        options=options,
        movs=_MOVS.value,
        overwrite=_OVERWRITE.value,
        timeline=timeline,
        quiet=_QUIET.value,
        min_grades=min_grades,
    )
    if files and (len(files) != 2 or any(flag.value for flag in (_PAIRS, _REFERENCE_DIR, _TEST_DIR, _SHARD))):
        raise InputError("one pair takes two files, REFERENCE and TEST, and none of the corpus flags; see --help")
    summary = (
        _score_single_pair(Path(files[0]), Path(files[1]), options, write_table)
        if files
        else _score_corpus_pairs(options, write_table)
    )
    for grade, name, location in sorted(summary.failing_grades):
        print(f"{name} is {grade:.3f}, under {min_grades[name]:g}: {location}", file=sys.stderr)
    return 1 if summary.failures else 3 if summary.failing_grades else 0


def configure_process() -> None:
    """Tunes JAX, the interpreter and the allocator for a process that only scores files."""
    # Each feeder thread then runs its own calls on a CPU, with no hand-over to a second thread pool.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    sys.setswitchinterval(5e-4)  # A worker is idle while its feeder thread waits for the GIL.
    command.retain_freed_memory()


if __name__ == "__main__":
    configure_process()
    command.run_main(main)
