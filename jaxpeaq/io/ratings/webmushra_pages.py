"""Matching of result rows to webMUSHRA pages that have the same id.

webMUSHRA allows duplicate page ids, and writes only the id in its results.
"""

from itertools import groupby

from jaxpeaq.io.ratings.webmushra_config import RESERVED_STIMULI, Page


def filter_pages_by_stimulus(stimulus: str, pages: list[Page]) -> list[Page]:
    """Selects pages by stimulus.

    Args:
        stimulus: its name in the results.
        pages: the candidates.

    Returns:
        The pages that have the stimulus.
    """
    return [page for page in pages if page.find_stimulus(stimulus)]


def match_mushra_pages(stimuli: list[str], times: list[str], pages: list[Page]) -> list[list[Page]]:
    """Finds the candidate pages of one listener's consecutive rows with one page id.

    A MUSHRA page writes each of its stimuli once, on consecutive rows, each with the total time spent on the page.

    Args:
        stimuli: each row's stimulus name.
        times: each row's `rating_time`.
        pages: the pages with that id.

    Returns:
        For each row, the pages that it can be from.
    """
    candidates = [filter_pages_by_stimulus(stimulus, pages) for stimulus in stimuli]
    if len(pages) == 1:
        return candidates
    stimuli = [name.casefold() if name.casefold() in RESERVED_STIMULI else name for name in stimuli]
    row_groups = [list(row_indices) for _, row_indices in groupby(range(len(stimuli)), times.__getitem__)]
    if not all(any(stimuli[row_index] == "reference" for row_index in row_group) for row_group in row_groups):
        row_groups = [list(range(len(stimuli)))]  # The times do not delimit complete pages.
    for row_group in row_groups:
        condition_indices = [row_index for row_index in row_group if stimuli[row_index] not in RESERVED_STIMULI]
        span_matches = _match_page_spans([stimuli[row_index] for row_index in condition_indices], pages)
        for row_index, matches in zip(condition_indices, span_matches, strict=True):
            candidates[row_index] = matches or candidates[row_index]
        # Every page has a `reference`, so the nth one belongs to the nth page that the conditions identify.
        presented_pages = list(
            dict.fromkeys(candidates[row_index][0] for row_index in condition_indices if candidates[row_index])
        )
        for name in RESERVED_STIMULI:
            row_indices = [row_index for row_index in row_group if stimuli[row_index] == name]
            presenting_pages = [page for page in presented_pages if page.presents_stimulus(name)]
            if len(row_indices) == len(presenting_pages):
                for row_index, page in zip(row_indices, presenting_pages, strict=True):
                    candidates[row_index] = [page]
    return candidates


def _match_page_spans(conditions: list[str], pages: list[Page]) -> list[list[Page]]:
    """Returns each row's page in every partition of the rows into complete pages."""
    spans, starts = [], {0}
    for start in range(len(conditions)):
        for page in pages if start in starts else ():
            end = start + len(page.conditions)
            if (
                start < end <= len(conditions)
                and set(map(page.find_stimulus, conditions[start:end])) == page.conditions
            ):
                starts.add(end)
                spans.append((start, end, page))
    candidates: list[list[Page]] = [[] for _ in conditions]
    ends = {len(conditions)}
    for start, end, page in reversed(spans):
        if end in ends:
            ends.add(start)
            for row_index in range(start, end):
                candidates[row_index].insert(0, page)
    return candidates
