"""Detection of a table's score columns, and of the direction in which each is better."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxpeaq.comparison.score_table import ScoreTable
from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names
from jaxpeaq.io.tables.table import normalize_column_name
from jaxpeaq.io.tables.text import replace_unprintable
from jaxpeaq.output_variables import MOV_FUNCTIONS
from jaxpeaq.report.saturation import SATURATION_THRESHOLDS

_METADATA_COLUMN_PATTERN = re.compile(
    r"(input_)*(item|reference|test|condition|codec|encoder|listener|warnings|error|delay|lag|drift_ppm|worst_at"
    r"|gain_db|(.*_)?(kbps|bit_?rate)(_.*)?|(sample_)?rate|channels|seconds|duration|bytes|size|seed|fold|id|index"
    r"|unnamed:.*)"
)
_GRADE_COLUMN_PATTERN = re.compile(r"(?!(.*_)?(input|unguarded)_)(.+_)?(odg|mushra)")  # as launch.score writes them
# The intermediate values of launch.score, and ViSQOL's values for each band.
_DETAIL_COLUMN_PATTERN = re.compile(
    rf"(.+_)?(di|unguarded_.+|{'|'.join(map(normalize_column_name, MOV_FUNCTIONS))})|f(v|std)(nsim|degenergy)[\d_]+"
)
_HIGHER_IS_BETTER_WORDS = (
    r"odg|di|mushra|two_f|[a-z]*mos[a-z]*|score|rating|quality|visqol|zimtohrli|pesq|polqa|e?stoi|(p|si_?)snr|(si)?sdr"
)
_LOWER_IS_BETTER_WORDS = r"distance|dist|distortion|loss|error|r?mse|mae|lsd|mcd|fad|wer|cer|(total)?nmrb?"
_DEFAULT_TARGETS = {"odg": -1.0, "mushra": 80.0}  # "perceptible, but not annoying", and the lower end of "excellent"
_POINTS_PER_GRADE = 25


class ScoreColumn(NamedTuple):
    """A column of scores, with its direction."""

    name: str
    lower_is_better: bool

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    @property
    def scale(self) -> str | None:
        """`odg` or `mushra`, or None for any other scale."""
        if self.lower_is_better:
            return None
        return "mushra" if self.name.split("_")[-1] == "mushra" else "odg" if _has_word(self.name, "odg") else None

    @property
    def units_per_grade(self) -> int:
        return _POINTS_PER_GRADE if self.scale == "mushra" else 1

    @property
    def default_target(self) -> float | None:
        return _DEFAULT_TARGETS.get(self.name.split("_")[-1])


def _has_word(column_name: str, word_pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({word_pattern})(?![a-z])", column_name))


def format_column_label(column_name: str) -> str:
    """Names a column for readers who do not know this package.

    Args:
        column_name: the normalised name.

    Returns:
        For a grade, its scale and any model, such as `ODG (basic)` for `basic_odg`. Otherwise the name.
    """
    if not _GRADE_COLUMN_PATTERN.fullmatch(column_name):
        return replace_unprintable(column_name)
    model, _, scale = replace_unprintable(column_name).rpartition("_")
    return scale.upper() + f" ({model})" * bool(model)


def find_score_columns(table: ScoreTable) -> list[str]:
    """Lists the numeric columns that are not known to be metadata.

    Args:
        table: the score table.

    Returns:
        The normalised column names, in table order.
    """
    return [name for name in table.columns if not _METADATA_COLUMN_PATTERN.fullmatch(name) and table.is_numeric(name)]


def _is_derived_odg(table: ScoreTable, name: str) -> bool:
    """Returns whether a column is the `odg` of a model that outputs `mushra`, of which it is a linear function."""
    prefix, names = name.removesuffix("odg"), list(table.columns)
    return name != prefix and f"{prefix}mushra" in names[: names.index(name)] and f"{prefix}di" not in names


def find_grade_columns(table: ScoreTable) -> list[str]:
    """Lists the main grade of each of launch.score's models, even if every row has failed.

    Args:
        table: the score table.

    Returns:
        The normalised column names, in table order.
    """
    names = filter(_GRADE_COLUMN_PATTERN.fullmatch, table.columns)
    return [name for name in names if not _is_derived_odg(table, name)]


def find_measures(table: ScoreTable) -> list[str]:
    """Lists the independent measures of quality: one for each model, and other tools' score columns.

    Args:
        table: the score table.

    Returns:
        The grades, then the columns with a recognised name, then the others.
    """
    grade_names = find_grade_columns(table)
    other_names = [
        name
        for name in find_score_columns(table)
        if not _GRADE_COLUMN_PATTERN.fullmatch(name) and not _DETAIL_COLUMN_PATTERN.fullmatch(name)
    ]
    return grade_names + sorted(other_names, key=lambda name: infer_direction(name, {}) is None)


def get_saturation_threshold(table: ScoreTable, column: ScoreColumn) -> float:
    """Returns the score under which `column` of `table` is saturated, which is -inf for an unknown scale."""
    if column.scale and _is_derived_odg(table, column.name):
        return (SATURATION_THRESHOLDS["mushra"] - 100) / _POINTS_PER_GRADE
    return SATURATION_THRESHOLDS.get(column.scale or "", -float("inf"))


def parse_directions(entries: Sequence[str]) -> dict[str, bool]:
    """Parses --directions, or raises an `InputError`.

    Args:
        entries: each is COLUMN:lower or COLUMN:higher.

    Returns:
        Whether lower is better, by normalised column name.
    """
    directions = {}
    for entry in entries:
        name, _, direction = entry.rpartition(":")
        if not name or direction not in ("lower", "higher"):
            raise InputError(f"expected each of --directions to be COLUMN:lower or COLUMN:higher, got {entry!r}")
        directions[normalize_column_name(name)] = direction == "lower"
    return directions


def infer_direction(column_name: str, directions: Mapping[str, bool]) -> bool | None:
    """Determines whether lower is better.

    Args:
        column_name: the normalised name.
        directions: from `parse_directions`. They take precedence over the words of the name.

    Returns:
        The direction, or None if the name has words of both directions or of neither.
    """
    if column_name in directions:
        return directions[column_name]
    if _GRADE_COLUMN_PATTERN.fullmatch(column_name):  # Its prefix is the user's name for a model, with any words.
        return False
    is_lower = _has_word(column_name, _LOWER_IS_BETTER_WORDS)
    return None if is_lower == _has_word(column_name, _HIGHER_IS_BETTER_WORDS) else is_lower


def check_columns_exist(table: ScoreTable, column_names: Sequence[str]) -> None:
    """Raises an `InputError` if `table` lacks one of `column_names`, which need not be normalised."""
    for name in column_names:
        if normalize_column_name(name) not in table.columns:
            choices = format_names(find_score_columns(table)) or "missing"
            raise InputError(f"{table.path}: it has no column `{name}`; its scores are {choices}")


def resolve_columns(
    table: ScoreTable, column_names: Sequence[str], directions: Mapping[str, bool]
) -> list[ScoreColumn]:
    """Looks up columns and their directions. Raises an `InputError` if one is missing or its direction is unknown.

    Args:
        table: the score table.
        column_names: they need not be normalised.
        directions: from `parse_directions`.

    Returns:
        The distinct columns, in order.
    """
    check_columns_exist(table, column_names)
    inferred = {name: infer_direction(name, directions) for name in map(normalize_column_name, column_names)}
    if unknown_names := [replace_unprintable(name) for name, is_lower in inferred.items() if is_lower is None]:
        raise InputError(
            f"{table.path}: the direction of {format_names(unknown_names)} is unknown. Pass "
            f"--directions={unknown_names[0]}:lower or :higher for each, or, for the column that is compared, "
            "--lower_is_better or --nolower_is_better"
        )
    return [ScoreColumn(name, bool(is_lower)) for name, is_lower in inferred.items()]


def select_column_name(table: ScoreTable, column_name: str | None) -> str:
    """Selects the first column to try comparing by.

    Args:
        table: the score table.
        column_name: the requested column. With None, the first of `find_measures`, or else the first score column.

    Returns:
        The normalised name.
    """
    candidates = [column_name] if column_name else find_measures(table) or find_score_columns(table)
    if not candidates:
        raise InputError(f"{table.path}: no column holds scores; run launch.score on it first, or pass --column")
    return normalize_column_name(candidates[0])
