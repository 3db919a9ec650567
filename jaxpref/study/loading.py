"""Loading of a `Study` from a listening test's directory: its tables, its listeners and its clips."""

import hashlib
from pathlib import Path

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.io.messages import format_names, print_note
from jaxpeaq.io.ratings.rating_options import DEFAULT_RATING_OPTIONS, RatingOptions
from jaxpref.clips import compute_clip_features, read_clip
from jaxpref.memory import require_memory
from jaxpref.model.listener_features import FIELDS, HEADPHONE_FIELDS
from jaxpref.study.answers import Answer, read_answers
from jaxpref.study.key import KEY_FILE_NAME, find_key
from jaxpref.study.listener_descriptions import describe_listeners
from jaxpref.study.study import Study, label_components

# In order of precedence. The table reader rejects the last three, and its error says how to convert them.
_TABLE_SUFFIXES = (".csv", ".xlsx", ".tsv", ".xlsm", ".xls", ".ods", ".numbers")
_IGNORED_PREFIXES = (".", "~$")  # hidden files, and the lock file of an open workbook
_CLIPS_PER_MEMORY_CHECK = 200  # enough to extrapolate the size of the remaining clips


def find_tables(data_path: Path, options: RatingOptions) -> tuple[Path, Path | None]:
    """Selects a study's tables, and names the unused ones on standard error.

    Args:
        data_path: the study's directory, or its table of answers or ratings.
        options: `paired_as_preference` gives webMUSHRA's paired comparison precedence over ratings.

    Returns:
        The table of answers or ratings, or a questionnaire's key; and the listeners table or None.
    """
    if not data_path.exists():
        raise InputError(f"{data_path}: no such directory")
    directory = data_path if data_path.is_dir() else data_path.parent
    files = [
        path for path in sorted(directory.iterdir()) if path.is_file() and not path.name.startswith(_IGNORED_PREFIXES)
    ]
    tables = [path for path in files if path.suffix.casefold() in _TABLE_SUFFIXES or _is_exported_text(path)]

    def find_table(*stems: str) -> Path | None:
        candidate_names = [stem + suffix for suffix in _TABLE_SUFFIXES for stem in stems]
        return next((path for name in candidate_names for path in tables if path.name.casefold() == name), None)

    listeners_path = find_table("listeners")
    if key_path := find_key(data_path):
        return key_path, listeners_path
    rating_stems, paired_stem = ("ratings", "mushra", "bs1116"), "paired_comparison"
    stems = ("answers", paired_stem, *rating_stems) if options.paired_as_preference else ("answers", *rating_stems)
    candidates = [path for path in tables if path != listeners_path]
    sole_candidate = candidates[0] if len(candidates) == 1 else None  # pymushra names its export after the test.
    answers_path = data_path if data_path.is_file() else find_table(*stems) or find_table(paired_stem) or sole_candidate
    if not answers_path and any(path.match("answers*.json") for path in files):
        raise InputError(f"{directory}: it has listeners' files, but not the {KEY_FILE_NAME} from launch.questionnaire")
    if not answers_path:
        candidate_names = format_names(path.name for path in candidates)
        advice = f"; to read one of {candidate_names}, pass it as --data" * bool(candidates)
        raise InputError(f"{directory}: it has no answers or ratings (.csv or .xlsx), nor webMUSHRA's results{advice}")
    if unused_names := [path.name for path in candidates if path != answers_path]:
        used_names = " and ".join(path.name for path in (answers_path, listeners_path) if path)
        print_note(f"{directory}: read {used_names}, and not {format_names(unused_names, 50)}")
    return answers_path, listeners_path


def _is_exported_text(path: Path) -> bool:
    """Distinguishes a spreadsheet's text export from a README, by its name."""
    return path.name.casefold().endswith(".txt") and path.name.casefold().startswith(("listener", "answer", "rating"))


def _find_incomplete_listeners(listeners: dict[str, np.ndarray]) -> set[str]:
    """Applies the paper's exclusion rule: over half of the headphone fields that the study records are missing."""
    missing_mask = np.isnan(list(listeners.values()))[:, np.isin(FIELDS, HEADPHONE_FIELDS)]
    missing_mask = missing_mask[:, ~missing_mask.all(axis=0)]
    return {name for name, row in zip(listeners, missing_mask, strict=True) if 2 * row.sum() > len(row)}


def collect_references(answers: list[Answer]) -> dict[Path, Path]:
    """Returns each clip's reference, which needs to be in only one of the clip's rows."""
    references: dict[Path, Path] = {}
    occurrences = [(answer, clip) for answer in answers for clip in (answer.preferred, answer.other)]
    for answer, clip in occurrences:
        if answer.reference and references.setdefault(clip, answer.reference) != answer.reference:
            raise answer.row.make_error(f"{clip.name} has another `reference` on another line")
    for answer, clip in occurrences:
        if clip not in references:
            raise answer.row.make_error(f"--with_reference needs the original of {clip.name}, in a `reference` column")
    return references


def _compute_reference_keys(references: list[Path]) -> list[str]:
    """Returns a key for each reference, which is equal for files with equal content."""
    digests = {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in set(references) if path.is_file()}
    return [digests.get(path, str(path)) for path in references]


def _label_items(pairs: np.ndarray, keys: list[str]) -> np.ndarray:
    """Returns item IDs [clips]. Clips that are compared, or that have equal `keys`, are one item."""
    _, representative_indices, reference_ids = np.unique(keys, return_index=True, return_inverse=True)
    reference_edges = np.c_[representative_indices[reference_ids], np.arange(len(reference_ids))]
    return label_components(np.vstack([pairs, reference_edges]), len(reference_ids))


def load_study(
    data_path: Path,
    config_path: Path | None = None,
    options: RatingOptions = DEFAULT_RATING_OPTIONS,
    *,
    keep_listeners: bool = False,
    need_references: bool = False,
) -> Study:
    """Reads a listening test, and computes the features of its clips.

    Args:
        data_path: the study's directory, or its table of answers or ratings.
        config_path: webMUSHRA's configuration file, if there is one.
        options: the scale and the other options for reading ratings.
        keep_listeners: whether to keep listeners who lack over half of the headphone fields.
        need_references: whether a clip with no reference, or with several, is an error.

    Returns:
        The study, which does not depend on the order of the table's rows.
    """
    answers_path, listeners_path = find_tables(data_path, options)
    answers = read_answers(answers_path, config_path, options)
    if not answers:
        raise InputError(f"{answers_path}: there are no answers other than ties")
    listeners = describe_listeners(answers, listeners_path)
    dropped_names = set() if keep_listeners else _find_incomplete_listeners(listeners)
    if len(dropped_names) == len(listeners):
        raise InputError(
            f"{listeners_path or answers_path}: every listener lacks over half of the headphone specifications, "
            "and would be left out: fill them in, or pass --keep_listeners"
        )
    listener_indices = {name: index for index, name in enumerate(sorted(listeners.keys() - dropped_names))}
    answers = [answer for answer in answers if answer.listener in listener_indices]
    paths = sorted({path for answer in answers for path in (answer.preferred, answer.other)})
    clip_indices = {path: index for index, path in enumerate(paths)}
    try:
        references = collect_references(answers)
    except InputError:
        if need_references:
            raise
        references = {}
    # A file with several condition names gets the one that sorts first, regardless of the row order.
    path_conditions = {
        (path, name.casefold())
        for answer in answers
        for path, name in zip((answer.preferred, answer.other), answer.conditions, strict=True)
    }
    conditions = dict(sorted(path_conditions, reverse=True))
    features, digest, byte_count = [], hashlib.sha256(), 0
    for path in paths:
        features.append(compute_clip_features(read_clip(path)))
        byte_count += features[-1][0].nbytes
        if len(features) % _CLIPS_PER_MEMORY_CHECK == 0:
            estimated_byte_count = byte_count / len(features) * len(paths)
            require_memory(estimated_byte_count, f"holding {len(paths)} clips", "use fewer or shorter ones")
        digest.update(path.read_bytes())
    # Sorted, so that the result does not depend on the row order.
    index_triples = sorted(
        (listener_indices[answer.listener], clip_indices[answer.preferred], clip_indices[answer.other])
        for answer in answers
    )
    rows = np.array(index_triples, np.int32)
    item_keys = _compute_reference_keys([references[path] for path in paths if references])
    if find_key(answers_path):  # A song is one item at every volume.
        songs = {path: answer.item for answer in answers for path in (answer.preferred, answer.other)}
        item_keys = [songs[path] for path in paths]
    return Study(
        answers_path.parent.resolve().name,
        [mel for mel, _ in features],
        np.array([cues for _, cues in features]),
        digest.hexdigest(),
        np.array([listeners[name] for name in listener_indices]),
        pairs=rows.reshape(-1, 3)[:, 1:],
        listener_indices=rows.reshape(-1, 3)[:, 0],
        items=_label_items(rows[:, 1:], item_keys) if item_keys else None,
        dropped_listeners=tuple(sorted(dropped_names)),
        conditions=tuple(conditions[path] for path in paths),
        reference_pairs=tuple((references[path], path) for path in paths if references),
    )
