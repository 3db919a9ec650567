"""Input of ratings from a ratings table or from webMUSHRA's results, on a scale of 0 to 100."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from jaxpeaq.errors import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.ratings import webmushra
from jaxpeaq.io.ratings.rating_options import DEFAULT_RATING_OPTIONS, RatingOptions
from jaxpeaq.io.tables.table import Row, Table, is_blank

COLUMNS = ("listener", "item", "condition", "reference", "test", "score")
LAYOUTS = (COLUMNS, webmushra.MUSHRA_COLUMNS, webmushra.BS1116_COLUMNS, webmushra.PYMUSHRA_COLUMNS)

_COLUMNS_WITHOUT_FILES = ("listener", "item", "condition", "score")
_MAX_SHORT_SCALE_SCORE = 10  # If no score is higher, the scale is unlikely to be 0 to 100.
_REFERENCE = re.compile(r"(hidden)?ref(erence)?(hidden)?")
_CUTOFF = r"(35|3[.,]5|3k5|3500|7|70|7[.,]0|7000)(k|khz|hz)?"  # of BS.1534's two anchors
_LOW_PASS = r"(lpf?|low?pass(ed)?)"
_ANCHOR = re.compile(
    rf"(hidden|low|mid|middle|range|quality|[\d.]|k|hz|{_LOW_PASS})*(anchor|anker)(low|mid|[\d.]|k|hz|{_LOW_PASS})*"
    rf"|(ref)?{_LOW_PASS}{_CUTOFF}|{_CUTOFF}{_LOW_PASS}"
)
_ANCHOR_WORD = re.compile(r"(?<![a-z])(?<!no[ _-])anchor(?![a-z]|[ _-]free)")


@dataclass(frozen=True)
class Rating:
    """One listener's score for one stimulus, from 0 to 100. The three names are case-folded."""

    listener: str
    item: str
    condition: str
    reference: Path
    test: Path | None  # None for an anchor that has no file
    score: float
    row: Row
    is_reference: bool
    is_anchor: bool


def read_ratings(
    path: Path,
    config: Path | None = None,
    options: RatingOptions = DEFAULT_RATING_OPTIONS,
    *,
    require_files: bool = True,
) -> list[Rating]:
    """Reads ratings, omitting blank scores. Raises an `InputError` if their scale needs `--scale`.

    Args:
        path: a table in one of `LAYOUTS`.
        config: webMUSHRA's config, or None to search for it.
        options: the scale, the anchors and the pages to skip.
        require_files: if False, a table without `reference` and `test` is accepted, and gets placeholder paths.

    Returns:
        The ratings, of which there is at least one.
    """
    table = Table(path, *LAYOUTS, *[_COLUMNS_WITHOUT_FILES] * (not require_files))
    ratings = extract_ratings(table, config, options)
    scores = [rating.score for rating in ratings]
    if (
        table.layout in (COLUMNS, _COLUMNS_WITHOUT_FILES)
        and not options.scale
        and max(scores) <= _MAX_SHORT_SCALE_SCORE
    ):
        raise InputError(
            f"{path}: scores from {min(scores):g} to {max(scores):g} are unlikely to be on a scale of 0 to 100: "
            "specify their scale, such as --scale=1..5"
        )
    return ratings


def extract_ratings(table: Table, config: Path | None, options: RatingOptions) -> list[Rating]:
    """As `read_ratings`, but without the check of the scale, for a caller that needs only the order of the scores.

    Args:
        table: an open table in one of `LAYOUTS`.
        config: webMUSHRA's config, or None to search for it.
        options: the scale, the anchors and the pages to skip.

    Returns:
        The ratings, of which there is at least one.
    """
    if table.layout == COLUMNS:
        rows = [row for row in table if not is_blank(row.cells["score"])]
    elif table.layout == _COLUMNS_WITHOUT_FILES:
        rows = [_add_placeholder_paths(row) for row in table if not is_blank(row.cells["score"])]
    else:
        rows = webmushra.convert_results(table, webmushra.RATED_PAGE_TYPES, config, options)
        options = replace(options, scale=None)
    ratings = [_parse_rating(row, options) for row in rows]
    if not ratings:
        raise InputError(f"{table.path}: it has no ratings")
    anchors = {rating.condition for rating in ratings if rating.is_anchor}
    if options.anchors is None and (
        inferred_anchors := [name for name in anchors if not re.fullmatch(r"anchor\d*", name)]
    ):
        print_note(f"{table.path}: treated {format_names(inferred_anchors)} as anchors, not as systems; see --anchors")
    if unrated_anchors := [name for name in options.anchors or () if name.casefold() not in anchors]:
        print_note(f"{table.path}: --anchors names {format_names(unrated_anchors)}, for which the table has no ratings")
    return ratings


def _add_placeholder_paths(row: Row) -> Row:
    item, condition = (row.get_text(column).casefold() for column in ("item", "condition"))
    return replace(row, cells=row.cells | {"reference": item, "test": f"{item}/{condition}"})


def _parse_rating(row: Row, options: RatingOptions) -> Rating:
    listener, item, condition = (row.get_text(column).casefold() for column in COLUMNS[:3])
    compact_name = re.sub(r"[\s_()-]", "", condition)
    is_anchor = bool(_ANCHOR.fullmatch(compact_name) or _ANCHOR_WORD.search(condition))
    if options.anchors is not None:
        is_anchor = condition in map(str.casefold, options.anchors) or (is_anchor and not row.cells["test"])
    test = None if is_anchor and not row.cells["test"] else row.get_path("test")
    score = row.get_number("score", *options.scale or (0, 100), advice="" if options.scale else "see --scale")
    if options.scale:
        score = 100 * (score - options.scale[0]) / (options.scale[1] - options.scale[0])
    is_reference = bool(_REFERENCE.fullmatch(compact_name))
    return Rating(listener, item, condition, row.get_path("reference"), test, score, row, is_reference, is_anchor)
