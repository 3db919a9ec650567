"""Discovery and probing of masters, the original recordings to encode."""

import os
from collections import Counter
from collections.abc import Container
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jaxpeaq.corpus.listing import find_audio_files
from jaxpeaq.encoding.manifest import EncodingManifest
from jaxpeaq.errors import InputError
from jaxpeaq.io.audio.reading import Track, decode_audio, read_channel_names, read_sample_rate
from jaxpeaq.io.audio.recording import get_file_fingerprint
from jaxpeaq.io.manifest import compute_digest
from jaxpeaq.io.tables.text import normalize_name, replace_unprintable

# Formats differ in whether the last pair of 5.1 is labelled side or back.
_SURROUND_LAYOUTS = ("FL FR FC LFE BL BR", "FL FR FC LFE SL SR", "FL FR FC LFE BL BR SL SR")


class Master(NamedTuple):
    item: str
    path: Path
    reference: str  # the path from the output directory, as written in the pairs table
    track: Track
    sample_rate: int
    channel_count: int
    content_digest: str
    fingerprint: object  # from `get_file_fingerprint`, before the file was read


def find_masters(directory: Path) -> dict[str, Path]:
    """Lists the audio files under a directory, except those that launch.encode wrote.

    Args:
        directory: searched recursively.

    Returns:
        The paths by item name. That is the relative path without its suffix, unless two names would then collide.
    """

    @cache
    def list_encoded_files(subdirectory: Path) -> Container[str]:
        return EncodingManifest(directory / subdirectory).entries if subdirectory != Path() else ()

    def is_encoded_file(path: Path) -> bool:
        return any(path.relative_to(parent).as_posix() in list_encoded_files(parent) for parent in path.parents)

    paths = sorted(Path(name) for names in find_audio_files(directory).values() for name in names)
    paths = [path for path in paths if not is_encoded_file(path)]
    if not paths:
        raise InputError(f"{directory}: it has no audio files except those that launch.encode wrote")
    stem_counts = Counter(normalize_name(str(path.with_suffix(""))) for path in paths)
    masters, used_names = {}, set()
    for path in paths:
        has_unique_stem = stem_counts[normalize_name(str(path.with_suffix("")))] == 1
        item = base_name = (path.with_suffix("") if has_unique_stem else path).as_posix().strip() or path.name.strip()
        for counter in range(2, len(paths) + 2):
            if normalize_name(item) not in used_names:
                break
            item = f"{base_name} ({counter})"
        used_names.add(normalize_name(item))
        masters[item] = directory / path
    return masters


def probe_master(item: str, path: Path, output_directory: Path, track: Track) -> Master:
    """Reads a master's format and digest. Raises an `InputError` if it cannot be encoded or listed in a table.

    Args:
        item: its name.
        path: the audio file.
        output_directory: the directory of the pairs table.
        track: the audio track to read.

    Returns:
        The master's properties.
    """
    fingerprint, sample_rate = get_file_fingerprint(path), read_sample_rate(path, track=track)
    with closing(decode_audio(path, sample_rate, track=track, surround=True)) as blocks:  # type: ignore[type-var]
        channel_count = next(blocks).shape[1]
    if channel_count > 2 and (layout := " ".join(read_channel_names(path, track=track))) not in _SURROUND_LAYOUTS:
        cause = f"its channels are {layout}" if "FL" in layout else "it has no channel layout"
        raise InputError(f"{path}: {cause}, and only 5.1 and 7.1 in WAV's standard order can be encoded")
    reference = Path(os.path.relpath(path.parent.resolve() / path.name, output_directory.resolve())).as_posix()
    if "\\" in reference or reference.encode(errors="replace").decode() != reference:
        raise InputError(f"{replace_unprintable(str(path))}: a path in a table must be UTF-8 and have no backslash")
    return Master(item, path, reference, track, sample_rate, channel_count, compute_digest(path), fingerprint)
