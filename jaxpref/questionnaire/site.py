"""Output of a questionnaire: the public directory with its page and clips, and the private key."""

import hashlib
import json
import os
from pathlib import Path

import jinja2
import numpy as np
from tqdm import tqdm

from jaxpeaq import InputError
from jaxpeaq.io.manifest import compute_digest, load_manifest, write_output
from jaxpref.questionnaire.clips import build_clips
from jaxpref.questionnaire.design import design_questionnaires
from jaxpref.questionnaire.recordings import DeviceRecording, check_complete, find_recordings, group_recordings
from jaxpref.study.key import KEY_FILE_NAME, KeyClip, Questionnaires, StudyKey, read_key
from jaxpref.study.responses import RESPONSE_FORMAT, RESPONSE_VERSION

PAGE_NAME = "index.html"


def _hash_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _check_directories(output_directory: Path, recording_directory: Path, study_directory: Path) -> None:
    for name, directory in (("the recordings", recording_directory), ("the key", study_directory)):
        if directory.resolve().is_relative_to(output_directory):
            raise InputError(f"{output_directory} would publish {name} in {directory}: choose another --output")
    if output_directory.is_relative_to(recording_directory.resolve()):
        raise InputError(f"{output_directory} is among the recordings: choose another --output")


def _design_study(clip_ids: dict[DeviceRecording, str], secret: str) -> Questionnaires:
    ids_by_names = {recording[:3]: clip_id for recording, clip_id in clip_ids.items()}
    volumes, devices, songs = (sorted(set(names)) for names in zip(*ids_by_names, strict=True))
    rng = np.random.default_rng(int(secret, 16))
    designs = [design_questionnaires(len(devices), len(songs), rng) for _ in volumes]
    # The volumes alternate, so that consecutive questionnaires cover all of them.
    return [
        [
            (ids_by_names[volume, devices[a], songs[song]], ids_by_names[volume, devices[b], songs[song]])
            for song, a, b in questions
        ]
        for questionnaires in zip(*designs, strict=True)
        for volume, questions in zip(volumes, questionnaires, strict=True)
    ]


def _render_page(key: StudyKey) -> bytes:
    """Returns the page, which contains only IDs: no device, song or volume name."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    header = {"format": RESPONSE_FORMAT, "version": RESPONSE_VERSION, "study": key.study}
    design = {"header": header, "questionnaires": key.questionnaires}
    return environment.get_template("page.html").render(design=design).encode()


def _check_same_study(key: StudyKey, key_path: Path, page_path: Path) -> None:
    """Listeners may already be answering an earlier study, whose files are useless without its key and clips."""
    if key_path.exists() and read_key(key_path).study != key.study:
        raise InputError(
            f"{key_path} is the key of a study with other recordings or options, whose answers need it: "
            "choose another --output and --study, or delete both directories"
        )
    if page_path.exists() and key.study.encode() not in page_path.read_bytes():
        raise InputError(f"{page_path} exists and is not this study's page: move it, or choose another --output")


def write_questionnaire(
    recording_directory: Path,
    output_directory: Path,
    study_directory: Path,
    *,
    reference_directory: Path | None = None,
    seed: int = 0,
    align: bool = True,
) -> StudyKey:
    """Writes a listening test. The same recordings and options give the same files, and the page is written last.

    Args:
        recording_directory: holds `[volume/]device/song.ext`.
        output_directory: receives the page and the clips, to be published.
        study_directory: receives the key, and later the listeners' files.
        reference_directory: holds the songs' originals, which the key then names, or None.
        seed: selects the design.
        align: if False, the recordings are assumed to start together.

    Returns:
        The key.
    """
    output_directory, study_directory = output_directory.resolve(), study_directory.resolve()
    _check_directories(output_directory, recording_directory, study_directory)
    recordings = find_recordings(recording_directory, reference_directory)
    check_complete(recordings, recording_directory)
    # The secret depends on the unpublished files, so that the design cannot be recomputed from a known seed.
    secret = _hash_values(seed, align, [(*recording[:3], compute_digest(recording.path)) for recording in recordings])
    clip_ids = {recording: _hash_values(secret, *recording[:3])[:16] for recording in recordings}
    clip_paths = {recording: output_directory / "audio" / f"{clip_id}.wav" for recording, clip_id in clip_ids.items()}

    def format_path(path: Path) -> str:
        return Path(os.path.relpath(path.parent.resolve() / path.name, study_directory)).as_posix()

    clips = {
        clip_id: KeyClip(
            *recording[:3],
            format_path(clip_paths[recording]),
            format_path(recording.path),
            format_path(recording.reference) if recording.reference else None,
        )
        for recording, clip_id in clip_ids.items()
    }
    questionnaires = _design_study(clip_ids, secret)
    key = StudyKey(_hash_values(secret, questionnaires)[:16], str(study_directory), seed, clips, questionnaires)
    key_path, page_path = study_directory / KEY_FILE_NAME, output_directory / PAGE_NAME
    _check_same_study(key, key_path, page_path)
    manifest = load_manifest(output_directory)
    files = {path: path.relative_to(manifest.directory).as_posix() for path in (page_path, *clip_paths.values())}
    for path, file in files.items():
        if file in manifest.entries and not manifest.is_replaceable(file):
            raise InputError(f"{path} was modified after it was written: move it, or choose another --output")
    for group in tqdm(group_recordings(recordings), unit="song", leave=False):
        contents = build_clips([recording.path for recording in group], align=align)
        # In the order of the IDs, so that modification times identify no device.
        for path, content in sorted(zip(map(clip_paths.__getitem__, group), contents, strict=True)):
            manifest.write_file(files[path], content)
    for file in manifest.entries.keys() - files.values():  # the clips of an attempt that failed
        manifest.remove_file(file)
    write_output(key_path, key.encode_record())
    manifest.write_file(files[page_path], _render_page(key))
    return key
