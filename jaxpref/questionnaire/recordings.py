"""Discovery of the recordings in a directory tree of the form `[volume/]device/song.ext`."""

from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

from jaxpeaq import InputError
from jaxpeaq.io.audio import AUDIO_SUFFIXES
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.tables.text import normalize_name

MAX_RECORDING_COUNT = 5000
_LAYOUT = "device/song.ext or volume/device/song.ext"


class DeviceRecording(NamedTuple):
    """One device's playback of one song."""

    volume: str  # empty if the tree has no volume level
    device: str
    song: str
    path: Path
    reference: Path | None  # the song's original


def _list_audio_files(directory: Path) -> list[Path]:
    """Lists the audio files at any depth, other than hidden ones, and names the other files on standard error."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    paths: list[Path] = []
    for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
        directory_names[:] = [name for name in directory_names if not name.startswith((".", "__MACOSX"))]
        paths += [parent / name for name in file_names if not name.startswith(".")]
        if len(paths) > MAX_RECORDING_COUNT:
            raise InputError(f"{directory}: it has more than the limit of {MAX_RECORDING_COUNT:,} files")
    if ignored_names := [path.name for path in paths if path.suffix.lower() not in AUDIO_SUFFIXES]:
        print_note(f"{directory}: ignored {format_names(ignored_names)}, which have no audio suffix")
    return sorted(path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)


def _find_reference(song: str, candidates: list[Path], directory: Path) -> Path:
    matches = [path for path in candidates if normalize_name(path.stem) == normalize_name(song)]
    if len(matches) != 1:
        raise InputError(f"{directory}: expected one original of the song {song!r}, got {len(matches)}")
    return matches[0]


def find_recordings(directory: Path, reference_directory: Path | None = None) -> list[DeviceRecording]:
    """Lists the recordings. Names that differ only in letter case, spacing or leading zeros are one name.

    Args:
        directory: holds `device/song.ext` or `volume/device/song.ext`, in any audio formats.
        reference_directory: holds each song's original as `song.ext`, or None.

    Returns:
        The recordings of at least two devices, sorted by volume, device and song.
    """
    paths = _list_audio_files(directory)
    if not paths:
        raise InputError(f"{directory}: it has no audio files; expected {_LAYOUT}")
    depths = [len(path.relative_to(directory).parts) for path in paths]
    common_depth = max((2, 3), key=depths.count)
    spellings: dict[tuple[int, str], str] = {}
    paths_by_names: dict[tuple[str, ...], Path] = {}
    for path, depth in zip(paths, depths, strict=True):
        if depth != common_depth:
            raise InputError(f"{path}: expected all recordings in {directory} at one depth, as {_LAYOUT}")
        parts = ("", *path.parent.relative_to(directory).parts, path.stem)[-3:]
        names = tuple(spellings.setdefault((level, normalize_name(part)), part) for level, part in enumerate(parts))
        if paths_by_names.setdefault(names, path) != path:
            raise InputError(f"{paths_by_names[names]} and {path} are the same song and device: remove one")
    if len(devices := {device for _, device, _ in paths_by_names}) < 2:
        raise InputError(f"{directory}: expected at least two devices as {_LAYOUT}, got only {min(devices)!r}")
    references = {}
    if reference_directory:
        candidates, songs = _list_audio_files(reference_directory), sorted({song for *_, song in paths_by_names})
        references = {song: _find_reference(song, candidates, reference_directory) for song in songs}
    return sorted(
        DeviceRecording(volume, device, song, path, references.get(song))
        for (volume, device, song), path in paths_by_names.items()
    )


def check_complete(recordings: list[DeviceRecording], directory: Path) -> None:
    """Raises an `InputError` unless every device has every song at every volume.

    Args:
        recordings: from `find_recordings`.
        directory: their directory, for the message.
    """
    existing = {recording[:3] for recording in recordings}
    volumes, devices, songs = (sorted(set(names)) for names in zip(*existing, strict=True))
    if missing_count := len(volumes) * len(devices) * len(songs) - len(existing):
        missing = (names for names in product(volumes, devices, songs) if names not in existing)
        examples = ["/".join(filter(None, next(missing))) for _ in range(min(missing_count, 8))]
        raise InputError(
            f"{directory}: every device needs every song at every volume, but {missing_count} recording(s) are "
            f"missing: {', '.join(examples)}{', ...' * (missing_count > len(examples))}"
        )


def group_recordings(recordings: list[DeviceRecording]) -> list[list[DeviceRecording]]:
    """Returns the `recordings` in groups of one volume and song, which are the ones that are compared."""
    groups = defaultdict(list)
    for recording in recordings:
        groups[recording.volume, recording.song].append(recording)
    return list(groups.values())
