"""Conversion of webMUSHRA's and pymushra's results to the rows of a ratings table or an answers table.

The results identify pages and stimuli. The test's config maps those to audio files.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.ratings.rating_options import RatingOptions
from jaxpeaq.io.ratings.webmushra_config import MissingConfigError, Page, WebMushraConfig, find_configs, read_config
from jaxpeaq.io.ratings.webmushra_pages import filter_pages_by_stimulus, match_mushra_pages
from jaxpeaq.io.tables.table import Row, Table, is_blank

MUSHRA_COLUMNS = ("session_test_id", "trial_id", "rating_stimulus", "rating_score")
BS1116_COLUMNS = (
    "session_test_id",
    "trial_id",
    "rating_non_reference",
    "rating_reference_score",
    "rating_non_reference_score",
)
PAIRED_COLUMNS = ("session_test_id", "trial_id", "choice_reference", "choice_non_reference", "choice_answer")
PYMUSHRA_COLUMNS = ("wm_testid", "wm_id", "wm_type")  # One export contains every page type.
RATED_PAGE_TYPES, PAIRED_PAGE_TYPES = ("mushra", "bs1116"), ("paired_comparison",)

_PAGE_TYPES_BY_LAYOUT: dict[Sequence[str], str] = {
    MUSHRA_COLUMNS: "mushra",
    BS1116_COLUMNS: "bs1116",
    PAIRED_COLUMNS: "paired_comparison",
}
_STIMULUS_COLUMNS = {
    "mushra": "rating_stimulus",
    "bs1116": "rating_non_reference",
    "paired_comparison": "choice_non_reference",
}
_PYMUSHRA_COLUMN_NAMES = {
    "session_test_id": "wm_testid",
    "session_uuid": "questionaire_uuid",
    "trial_id": "wm_id",
    "rating_stimulus": "responses_stimulus",
    "rating_score": "responses_score",
    "rating_time": "responses_time",
    "rating_non_reference": "responses_nonreference",
    "rating_reference_score": "responses_referencescore",
    "rating_non_reference_score": "responses_nonreferencescore",
    "choice_non_reference": "responses_nonreference",
    "choice_answer": "responses_answer",
}
# A "correct" answer is one that chose the reference, which becomes clip A.
_SCORES_BY_ANSWER = {"correct": "-1", "incorrect": "1", "undecided": "0", "unknown": "0"}
_TRAINING = re.compile(r"training|practi[cs]e|familiari[sz]ation|warm[ _-]?up|übung|entra[iî]nement", re.IGNORECASE)


class _Response(NamedTuple):
    page_type: str
    row: Row

    @property
    def question(self) -> tuple[str, str, str]:
        return self.page_type, self.row.cells["trial_id"], self.row.cells[_STIMULUS_COLUMNS[self.page_type]]


class _ConfigMismatchError(InputError):
    """The results name a page or a stimulus that the config does not have."""


class _Translation(NamedTuple):
    rows: list[Row]
    skipped_pages: set[str]  # page ids


def convert_results(
    table: Table, page_types: Sequence[str], config: Path | None, options: RatingOptions, *, require_files: bool = True
) -> list[Row]:
    """Converts the responses to pages of `page_types`. Each row keeps the questionnaire's columns, such as `age`.

    Args:
        table: the results, in one of this module's layouts.
        page_types: webMUSHRA's page types.
        config: the test's config, or None to search for it.
        options: the pages to skip.
        require_files: if False, results whose config is not found are read without it, with placeholder paths.

    Returns:
        Rows with the columns of a ratings table or an answers table.
    """
    responses_by_test = defaultdict(list)
    for response in _read_responses(table, page_types):
        responses_by_test[response.row.cells["session_test_id"]].append(response)
    rows, skipped_pages = list[Row](), set[str]()
    for test_id, responses in responses_by_test.items():
        try:
            configs = [read_config(config)] if config else find_configs(table.path, test_id)
        except MissingConfigError:
            if require_files:
                raise
            print_note(
                f"{table.path}: found no config with testId {test_id!r}, so each page id is one item; see --config"
            )
            configs = [_infer_config(table.path, test_id, responses)]
        if not configs[0].matches_test_id(test_id):
            print_note(f"{table.path} is from the test {test_id!r}, but {config} has the testId {configs[0].test_id!r}")
        translation = _translate_with_matching_config(
            configs, responses, options, f"{test_id}: " * (len(responses_by_test) > 1)
        )
        rows += translation.rows
        skipped_pages |= translation.skipped_pages
    if skipped_pages and not rows:
        raise InputError(
            f"{table.path}: it has only training pages ({format_names(skipped_pages)}); --skip_pages=none reads them"
        )
    if skipped_pages:
        print_note(f"{table.path}: skipped the training pages {format_names(skipped_pages)}; see --skip_pages")
    return rows


def _read_responses(table: Table, page_types: Sequence[str]) -> list[_Response]:
    if table.layout != PYMUSHRA_COLUMNS:
        return [_Response(_PAGE_TYPES_BY_LAYOUT[table.layout], row) for row in table]
    responses = []
    for row in table:
        cells = {key.removeprefix("questionaire_"): cell for key, cell in row.cells.items() if key.startswith("quest")}
        cells |= {
            column: row.cells.get(pymushra_column, "") for column, pymushra_column in _PYMUSHRA_COLUMN_NAMES.items()
        }
        cells["trial_config"] = row.cells.get("wm_config", "")
        responses.append(_Response(row.get_text("wm_type").casefold(), replace(row, cells=cells)))
    if skipped_types := {response.page_type for response in responses} - set(page_types):
        print_note(f"{table.path}: skipped the pages of type {format_names(skipped_types)}")
    return [response for response in responses if response.page_type in page_types]


def _infer_config(path: Path, test_id: str, responses: list[_Response]) -> WebMushraConfig:
    """Returns a config with one page for each page type and id in `responses`. Its audio paths are placeholders."""
    stimuli: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for page_type, page_id, stimulus in (response.question for response in responses):
        stimuli[page_type, page_id][stimulus] = f"{page_id}/{stimulus}"
    pages = [
        Page(path, {"type": page_type, "id": page_id, "reference": f"{page_id}/reference", "stimuli": files}, page_id)
        for (page_type, page_id), files in stimuli.items()
    ]
    return WebMushraConfig(path, test_id, pages)


def _translate_with_matching_config(
    configs: list[WebMushraConfig], responses: list[_Response], options: RatingOptions, prefix: str
) -> _Translation:
    """Translates with the config that matches `responses`. It is an error if two match and name different audio."""
    recorded_names = {Path(response.row.cells.get("trial_config", "")).name for response in responses}
    translations, errors = {}, []
    for config in [config for config in configs if config.path.name in recorded_names] or configs:
        try:
            translations[config.path] = _translate_responses(config, responses, options, prefix)
        except _ConfigMismatchError as error:
            errors.append(str(error))
        except InputError as error:  # This config may be the correct one, so do not fall back to another.
            advice = (
                f" ({format_names(candidate.path.name for candidate in configs)} have the same testId: see --config)"
            )
            raise InputError(f"{error}{advice * (len(configs) > 1)}") from None
    if not translations:
        raise InputError(f"{'; '.join(errors)}; name the config that the test used with --config")
    selected_path, *other_paths = translations
    if conflicting_paths := [path for path in other_paths if translations[path] != translations[selected_path]]:
        raise InputError(
            f"{selected_path} and {conflicting_paths[0]} have the same testId but different audio: choose with --config"
        )
    return translations[selected_path]


def _translate_responses(
    config: WebMushraConfig, responses: list[_Response], options: RatingOptions, prefix: str
) -> _Translation:
    find_pages, result = cache(config.find_pages), _Translation([], set())
    # Pages of two types may have the same id.
    has_multiple_types = len({response.page_type for response in responses}) > 1
    listener_responses = zip(_infer_listeners(responses, find_pages), responses, strict=True)
    for (listener, page_type, page_id), group in groupby(
        listener_responses, lambda pair: (pair[0], *pair[1].question[:2])
    ):
        page_responses, pages = [response for _, response in group], find_pages(page_type, page_id)
        if page_id in (options.skip_pages or ()):
            result.skipped_pages.add(page_id)
            continue
        if not pages:
            raise _ConfigMismatchError(
                page_responses[0].row.make_error(f"{config.path} has no page with the id {page_id!r}")
            )
        stimuli = [response.question[2] for response in page_responses]
        if page_type == "mushra":
            candidate_pages = match_mushra_pages(
                stimuli, [response.row.cells.get("rating_time", "") for response in page_responses], pages
            )
        else:
            candidate_pages = [filter_pages_by_stimulus(stimulus, pages) for stimulus in stimuli]
        for response, candidates in zip(page_responses, candidate_pages, strict=True):
            if not (score := _parse_score(response)):
                continue
            page = _select_page(config, response, candidates, options)
            if _is_skipped(page, options):
                result.skipped_pages.add(page.item)
                continue
            item = prefix + page.item + " (bs1116)" * (has_multiple_types and page_type == "bs1116")
            cells = {"listener": prefix + listener, "item": item, "score": score}
            result.rows.append(
                replace(response.row, cells=response.row.cells | cells | _get_audio_cells(response, page))
            )
    return result


def _infer_listeners(responses: list[_Response], find_pages: Callable[[str, str], list[Page]]) -> Iterator[str]:
    """Yields each response's listener.

    Only MUSHRA pages record a session id. Otherwise, a change in the questionnaire's answers or a repeated question
    starts a new session.
    """
    session_number, previous_questionnaire, question_counts = 0, None, Counter[tuple[str, str, str]]()
    for response in responses:
        cells, question = response.row.cells, response.question
        questionnaire = [cell for key, cell in cells.items() if not key.startswith(("trial_", "choice_", "rating_"))]
        pages = filter_pages_by_stimulus(question[2], find_pages(*question[:2]))
        if (
            questionnaire != previous_questionnaire
            or 0 < sum(page.presents_stimulus(question[2]) for page in pages) <= question_counts[question]
        ):
            session_number, previous_questionnaire, question_counts = session_number + 1, questionnaire, Counter()
        question_counts[question] += 1
        yield cells.get("session_uuid") or f"session {session_number}"


def _is_skipped(page: Page, options: RatingOptions) -> bool:
    if options.skip_pages is None:
        return bool(_TRAINING.search(f"{page.get_text('id')} {page.get_text('name')}"))
    return page.get_text("id") in options.skip_pages or page.item in options.skip_pages


def _select_page(config: WebMushraConfig, response: _Response, candidates: list[Page], options: RatingOptions) -> Page:
    _, page_id, stimulus = response.question
    if not candidates:
        raise _ConfigMismatchError(
            response.row.make_error(f"{config.path} has no stimulus {stimulus!r} on the page {page_id!r}")
        )
    if len({_is_skipped(page, options) or tuple(_get_audio_cells(response, page).values()) for page in candidates}) > 1:
        raise response.row.make_error(
            f"{len(candidates)} pages in {config.path} have the id {page_id!r} and the stimulus {stimulus!r}, and the "
            "results do not show which was presented: give each page its own id, in the config and in the results"
        )
    return candidates[0]


def _get_audio_cells(response: _Response, page: Page) -> dict[str, str]:
    condition = str(page.find_stimulus(response.question[2]))
    reference, test = str(page.files["reference"]), str(page.files.get(condition, ""))
    if response.page_type in PAIRED_PAGE_TYPES:
        return {"audio_a": reference, "audio_b": test}
    return {"condition": condition, "reference": reference, "test": test}


def _parse_score(response: _Response) -> str:
    """Returns the score as text, or "" if the listener gave none."""
    row = response.row
    if response.page_type == "mushra":
        return "" if is_blank(row.cells["rating_score"]) else row.cells["rating_score"]
    if response.page_type == "bs1116":
        columns = "rating_non_reference_score", "rating_reference_score"
        if any(is_blank(row.cells[column]) for column in columns):
            return ""
        # Map the difference grade, -4 to 0, to the scale of 0 to 100, as for an ODG.
        test, reference = (row.get_number(column, 1, 5) for column in columns)
        return f"{100 + 25 * min(test - reference, 0):g}"
    answer = row.cells["choice_answer"].casefold()
    if answer not in _SCORES_BY_ANSWER and not is_blank(answer):
        raise row.make_error(f"`choice_answer` is {answer!r}, not one of {', '.join(_SCORES_BY_ANSWER)}")
    return _SCORES_BY_ANSWER.get(answer, "")
