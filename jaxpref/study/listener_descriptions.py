"""The feature vector of each listener of a study, from its listeners table or from columns of its answers table."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.tables.text import normalize_name
from jaxpref.listeners import describe, describe_row, find_field_columns, read_listeners
from jaxpref.model.listener_features import FIELDS
from jaxpref.study.answers import Answer


def describe_listeners(answers: list[Answer], table_path: Path | None) -> dict[str, np.ndarray]:
    """Collects the features of every listener who answered.

    Args:
        answers: at least one.
        table_path: the listeners table, or None to use the answers' columns, as from webMUSHRA's questionnaire.

    Returns:
        float32 [6] by listener name, with NaN for unknown fields.
    """
    names, first_row = {answer.listener for answer in answers}, answers[0].row
    for spellings in _group_by_normalized_name(names).values():
        if len(spellings) > 1:
            print_note(
                f"{first_row.source}: counted {format_names(spellings)} as different listeners; "
                "spell them alike if they are one"
            )
    if not table_path:
        return _describe_from_answers(answers)
    if field_columns := find_field_columns(first_row.cells):
        print_note(
            f"{first_row.source}: its {format_names(field_columns.values())} is not used, "
            f"since {table_path.name} describes the listeners"
        )
    return _describe_from_table(names, table_path)


def _describe_from_answers(answers: list[Answer]) -> dict[str, np.ndarray]:
    """Merges each listener's rows. A field needs a value in only one of them."""
    listeners: dict[str, np.ndarray] = {}
    for name, row in {answer.row.line_number: (answer.listener, answer.row) for answer in answers}.values():
        current = describe_row(row)
        previous = listeners.get(name, current)
        if (conflict_mask := np.abs(previous - current) > 0).any():
            raise row.make_error(f"listener {name!r} has another `{FIELDS[conflict_mask.argmax()]}` on another line")
        listeners[name] = np.where(np.isnan(current), previous, current)
    return listeners


def _group_by_normalized_name(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted(names):
        groups[normalize_name(name)].append(name)
    return groups


def _describe_from_table(names: set[str], table_path: Path) -> dict[str, np.ndarray]:
    descriptions = read_listeners(table_path)
    answer_names, table_names = _group_by_normalized_name(names), _group_by_normalized_name(descriptions)
    matches = {name: descriptions[name] for name in names & descriptions.keys()}
    for name in sorted(names - descriptions.keys()):
        if candidates := table_names.get(key := normalize_name(name)):
            if len(candidates) > 1 or len(answer_names[key]) > 1:
                spellings = format_names(map(repr, candidates + answer_names[key]))
                raise InputError(
                    f"{table_path}: {spellings} may be one listener or several; use the same spelling in both tables"
                )
            matches[name] = descriptions[candidates[0]]
    if descriptions and not matches:
        raise InputError(f"{table_path}: none of its listeners gave an answer; do the two tables use the same names?")
    if missing_names := names - matches.keys():
        print_note(f"{table_path}: it has no row for {format_names(missing_names)}, of whom nothing is known")
    return {name: matches.get(name, describe()) for name in names}
