"""The part of launch.compare that takes pairwise answers as --ratings, and so needs both packages.

jaxpref is imported only when --ratings is given, since it loads Flax.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxpeaq.comparison.pipeline import ComparisonInput, ComparisonOptions
from jaxpeaq.comparison.records import ComparisonReport
from jaxpeaq.comparison.score_columns import ScoreColumn, find_score_columns, infer_direction
from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names
from launch import answer_flags, table_flags

if TYPE_CHECKING:
    from jaxpref.study.answers import Answer


def read_pairwise_answers(path: Path | None) -> list["Answer"]:
    """Returns the answers in `path`, the value of --ratings, or an empty list if it is None or a table of ratings."""
    if path is None:
        return []
    from jaxpref.ranking.pipeline import read_study_answers
    from jaxpref.study.answers import has_pairwise_answers

    options = answer_flags.get_answer_options()
    is_pairwise = path.is_dir() or options.paired_as_preference or has_pairwise_answers(path)
    return read_study_answers(path, table_flags.get_config_path(), options) if is_pairwise else []


def add_choice_accuracies(
    comparison: ComparisonReport,
    answers: list["Answer"],
    inputs: ComparisonInput,
    scores_path: Path,
    options: ComparisonOptions,
) -> ComparisonReport:
    """Tests every score column of a known direction against pairwise answers.

    Args:
        comparison: of `inputs`.
        answers: from `read_pairwise_answers`.
        inputs: the joined score tables.
        scores_path: the first of them, to which paths are relative.
        options: those of `comparison`.

    Returns:
        `comparison`, with `choices` and one note for each column if there are answers.
    """
    if not answers:
        return comparison
    if options.screen:
        raise InputError("--screen needs ratings with a hidden reference, but --ratings is read as pairwise answers")
    from jaxpref.ranking.choices import ClipIdentity, evaluate_choices, format_choice_accuracy

    table, main_column = inputs.table, inputs.measure.column
    directions = {name: infer_direction(name, inputs.directions) for name in find_score_columns(table)}
    columns = [
        main_column,
        *(ScoreColumn(name, is_lower) for name, is_lower in directions.items() if is_lower is not None),
    ]
    values = {column.name: column.sign * table.parse_numbers(column.name) for column in columns}
    paths = [scores_path.absolute().parent / cell.replace("\\", "/") for cell in table.get_cells("test")]
    rows = list(map(ClipIdentity, paths, paths, table.get_cells("item"), table.get_cells("condition")))
    results = evaluate_choices(answers, rows, values)
    notes = [*map(format_choice_accuracy, results), *comparison.notes]
    if unknown_names := [name for name in directions if name not in values]:
        notes.append(f"Not tested against the answers, since --directions is needed: {format_names(unknown_names)}.")
    return comparison._replace(choices=tuple(results), notes=notes)
