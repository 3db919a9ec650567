"""Batch prediction for a table of pairs, written as CSV with the probability that each row's A is preferred."""

from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from scipy.special import expit

from jaxpeaq import InputError
from jaxpeaq.io.messages import print_note
from jaxpeaq.io.tables.table import Row, Table, build_output_header, encode_csv_row
from jaxpref.clips import get_reference_path
from jaxpref.inference import ClipScore, Judge, ScoreRequest
from jaxpref.listeners import describe_row

_ROWS_PER_BATCH = 500
_MAX_CACHED_SCORES = 100_000


def predict_table(model: Judge, table: Table, listener: np.ndarray, reference: Path | None, output: IO[bytes]) -> int:
    """Writes each row of a table with the added columns `probability_a` and `error`.

    A model with a damage guard also adds `damage_guard`, which says how the guard changed the score of A or B.

    Args:
        model: from `load`.
        table: has `audio_a` and `audio_b`, and optionally `reference` and listener columns.
        listener: [6] from `describe`; the default for each field that a row leaves unknown.
        reference: the default for rows without a reference.
        output: receives the CSV.

    Returns:
        The number of rows that failed.
    """

    def build_row_requests(row: Row) -> list[ScoreRequest] | InputError:
        try:
            row_listener = describe_row(row)
            merged_listener = np.where(np.isnan(row_listener), listener, row_listener)
            row_reference = (get_reference_path(row) or reference) if model.needs_reference else None
            return [
                model.build_request(row.get_path(column), merged_listener, row_reference)
                for column in ("audio_a", "audio_b")
            ]
        except InputError as error:
            return error

    cache: dict[ScoreRequest, ClipScore | InputError] = {}
    rows, failure_count, guarded_row_count = iter(table), 0, 0
    result_columns = ["probability_a", "error"] + ["damage_guard"] * model.has_damage_guard
    output.write(encode_csv_row(build_output_header(list(table.names.values()), result_columns)))
    while batch := [(row, build_row_requests(row)) for row in islice(rows, _ROWS_PER_BATCH)]:
        cache = cache if len(cache) < _MAX_CACHED_SCORES else {}
        requests = (request for _, pair in batch if isinstance(pair, list) for request in pair)
        uncached_requests = list({request: None for request in requests if request not in cache})
        cache.update(zip(uncached_requests, model.score_requests(uncached_requests), strict=True))
        for row, pair in batch:
            cells = _format_cells(model, [cache[request] for request in pair] if isinstance(pair, list) else [pair])
            output.write(encode_csv_row([*row.cells.values(), *(cells.get(column, "") for column in result_columns)]))
            failure_count += "error" in cells
            guarded_row_count += bool(cells.get("damage_guard"))
    if guarded_row_count:
        print_note(
            f"the damage guard changed a score in {guarded_row_count} of the pairs; see the `damage_guard` column"
        )
    return failure_count


def _format_cells(model: Judge, results: list[ClipScore | InputError]) -> dict[str, str]:
    """Returns a row's result cells by column, from the results for A and B or from the row's parsing error."""
    if error := next((result for result in results if isinstance(result, InputError)), None):
        return {"error": str(error)}
    a, b = (result for result in results if isinstance(result, ClipScore))
    actions = (f"{label}: {score.guard_action}" for label, score in (("A", a), ("B", b)) if score.guard_action)
    return {"probability_a": f"{expit(model.log_odds(a.value, b.value)):.6g}", "damage_guard": "; ".join(actions)}
