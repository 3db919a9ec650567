"""Lossless excerpts of the reference and the test at each worst moment, for the players of the HTML report."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from jaxpeaq.comparison.score_table import ScoreTable
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.recording import FileSource, Recording
from jaxpeaq.io.messages import print_note
from jaxpeaq.io.tables.text import replace_unprintable
from jaxpeaq.sample_format import convert_to_float

MAX_EMBEDDED_BYTES = 16_000_000  # of all data URLs together
_MIN_SECONDS, _MAX_SECONDS = 1.5, 4.0
_MAX_BYTES_PER_SECOND = (
    SAMPLE_RATE * 2 * 2 * 2 * 4 / 3 * 1.02
)  # Two 16-bit stereo files in base64, with FLAC's overhead.
_FADE_SAMPLES = 240  # An abrupt start or end would click.


class ExcerptPair(NamedTuple):
    """The audio of one worst moment as `data:` URLs, or the reason why there is none."""

    reference_url: str = ""
    test_url: str = ""
    omission_reason: str = ""


def encode_excerpts(table: ScoreTable, row_indices: Sequence[int], audio_directory: Path | None) -> list[ExcerptPair]:
    """Cuts the audio around each row's `worst_at`. The cause of any failure is printed on standard error.

    Args:
        table: the score table.
        row_indices: the rows, in order of priority.
        audio_directory: the base of relative paths. With None, the table's directory, or else the working directory.

    Returns:
        One pair for each row. Their URLs total at most `MAX_EMBEDDED_BYTES`.
    """
    seconds = np.clip(MAX_EMBEDDED_BYTES / _MAX_BYTES_PER_SECOND / max(len(row_indices), 1), _MIN_SECONDS, _MAX_SECONDS)
    times, delays, drifts = (table.parse_numbers(name) for name in ("worst_at", "delay", "drift_ppm"))
    excerpts, remaining_bytes, sample_count = [], MAX_EMBEDDED_BYTES, int(seconds * SAMPLE_RATE)
    for index in row_indices:
        try:
            if not times[index] >= 0:
                raise table.make_error(index, "it has no `worst_at`")
            start_sample = max(round(times[index] * SAMPLE_RATE) - sample_count // 2, 0)
            delay = round(
                np.nan_to_num(delays[index]) + np.nan_to_num(drifts[index]) * 1e-6 * times[index] * SAMPLE_RATE
            )
            reference_path, test_path = _find_audio_files(table, index, audio_directory)
            reference = _read_excerpt(reference_path, start_sample, sample_count)
            test = _read_excerpt(test_path, start_sample + delay, len(reference))
        except (InputError, OSError) as error:
            print_note(replace_unprintable(f"no audio was embedded for a worst moment: {error}"))
            excerpts.append(ExcerptPair(omission_reason="The audio is not available."))
            continue
        peak = max(np.abs(reference).max(), np.abs(test).max(), 1)  # A lossy decoder can exceed full scale.
        urls = _encode_flac_url(reference / peak), _encode_flac_url(test / peak)
        remaining_bytes -= sum(map(len, urls))
        is_within_limit = remaining_bytes >= 0
        excerpts.append(ExcerptPair(*urls) if is_within_limit else ExcerptPair(omission_reason="Over the size limit."))
    return excerpts


def _find_audio_files(table: ScoreTable, row_index: int, audio_directory: Path | None) -> list[Path]:
    """launch.score writes paths relative to its pairs table or to its working directory, and not to its output."""
    cells = [table.get_cells(name)[row_index] for name in ("reference", "test")]
    for directory in [audio_directory] if audio_directory else [table.get_source_path(row_index).parent, Path()]:
        paths = [directory / cell.replace("\\", "/") for cell in cells]
        if all(path.is_file() for path in paths):
            return paths
    raise table.make_error(row_index, f"cannot find both {cells[0]!r} and {cells[1]!r}; --audio_dir sets their base")


def _read_excerpt(path: Path, start_sample: int, sample_count: int) -> np.ndarray:
    """Returns float [samples, channels] at 48 kHz: fewer at the end of the file, and zeros before its start."""
    cursor, padding_count = Recording(FileSource(path)).open_cursor(), min(max(-start_sample, 0), sample_count)
    cursor.skip_samples(max(start_sample, 0))
    samples = convert_to_float(cursor.read_samples(sample_count - padding_count))
    if not len(samples):
        raise InputError(f"{path}: it has no audio at the worst moment")
    return np.pad(samples, ((padding_count, 0), (0, 0)))


def _encode_flac_url(samples: np.ndarray) -> str:
    indices, buffer = np.arange(len(samples)), io.BytesIO()
    envelope = np.minimum(np.minimum(indices, indices[::-1]) / _FADE_SAMPLES, 1)
    soundfile.write(buffer, samples * envelope[:, None], SAMPLE_RATE, "PCM_16", format="FLAC")
    return "data:audio/flac;base64," + base64.b64encode(buffer.getvalue()).decode()
