"""The run directory, which belongs to one set of settings and stores the checkpoints and the results.

settings.json     the format version, the settings, and digests of the data and initial weights
checkpoints/N/    the state after epoch N; only the latest is kept, and none once the run is over
model/            the best epoch's variables: all that prediction needs, with settings.json
measures.json     for a run with references, the fitted model that measures against them; prediction needs it too
result.json       written last
"""

import errno
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jaxpeaq import InputError
from jaxpeaq.io.files import encode_json, write_json
from jaxpeaq.io.manifest import write_output
from jaxpeaq.io.messages import print_note
from jaxpref.runs import checkpoints
from jaxpref.training.devices import Devices, is_primary

FORMAT, VERSION = "jaxpref-run", 3
FITTED_MODEL_FILE_NAME = "measures.json"
CONFLICT_ADVICE = "move it, or use another --workdir"
# The values reproduce version 1's behaviour.
_SETTINGS_ADDED_IN_VERSION_2 = {"with_reference": False, "damage_guard": False, "step_seconds": 0}
_RUN_OUTPUT_NAMES = (
    "checkpoints",
    "model",
    "result.json",
    "predictions.json",
    "curves.png",
    "tensorboard",
    FITTED_MODEL_FILE_NAME,
)
_REQUIRED_KEYS = {  # by file name
    "result.json": {"test_accuracy", "majority_vote_accuracy", "test_pairs", "best_epoch"},
    "predictions.json": {"listener", "log_odds", "majority_vote"},
}


def read_settings(run_directory: Path) -> dict[str, Any]:
    """Reads settings.json, and raises an `InputError` if it is missing, invalid or of an unknown version.

    Args:
        run_directory: the run's directory.

    Returns:
        Its content, with defaults for the settings that its format version lacks.
    """
    try:
        record = json.loads((run_directory / "settings.json").read_bytes())
        if record["format"] != FORMAT:
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{run_directory} is not a training run's directory: it has no valid settings.json") from None
    if record.get("version") not in (1, 2, VERSION):
        raise InputError(
            f"{run_directory} has format version {record.get('version')}; upgrade jax-audio-quality to read it"
        )
    return _SETTINGS_ADDED_IN_VERSION_2 | record


def find_fitted_model(directory: Path) -> Path | None:
    """Returns the stored copy of the fitted model of the run or cross-validation in `directory`, if it has one."""
    paths = (path for pattern in ("", "runs/*/") for path in sorted(directory.glob(pattern + FITTED_MODEL_FILE_NAME)))
    return next(paths, None)


@contextmanager
def claim_run_directory(
    run_directory: Path,
    identity: dict[str, Any],
    output_names: tuple[str, ...] = _RUN_OUTPUT_NAMES,
    *,
    devices: Devices = (),
) -> Iterator[None]:
    """Validates a run's directory and, in the primary process, creates and locks it for the duration of the context.

    Args:
        run_directory: must be new, or have been created with the same `identity`.
        identity: the entries of settings.json.
        output_names: the run's outputs. A directory without settings.json must contain none of them.
        devices: the run's, which determine its primary process. By default, those of all processes.

    Raises:
        InputError: if the directory belongs to another run or is locked, or if its disk fills up inside the context.
    """
    identity = json.loads(json.dumps({"format": FORMAT, "version": VERSION, **identity}))
    if (run_directory / "settings.json").exists():
        saved_settings = read_settings(run_directory) | {"version": VERSION}
        if changes := [
            f"{key} was {saved_settings.get(key)}" for key in identity if saved_settings.get(key) != identity[key]
        ]:
            raise InputError(
                f"{run_directory} holds a run with other settings ({', '.join(changes)}): use another --workdir"
            )
    elif existing_names := [name for name in output_names if (run_directory / name).exists()]:
        raise InputError(
            f"{run_directory} already has a {existing_names[0]} that is not from a run: use another --workdir"
        )
    if not is_primary(devices):
        yield
        return
    try:
        run_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(run_directory / ".lock", timeout=0):
            if not (run_directory / "settings.json").exists():
                write_json(run_directory / "settings.json", identity)
            yield
    except Timeout:
        raise InputError(f"another run is using {run_directory}") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        failed_path = error.filename or run_directory
        raise InputError(
            f"{failed_path}: {error.strerror}; free disk space, and run the same command to resume"
        ) from error


def load_finished_result(run_directory: Path) -> dict[str, Any] | None:
    """Returns the content of result.json in `run_directory`, or None if any output is missing or invalid."""
    if not (run_directory / "result.json").exists():
        return None
    records = {name: _read_record(run_directory / name) for name in _REQUIRED_KEYS}
    invalid_names = [name for name, record in records.items() if not record]
    if not load_model(run_directory):
        invalid_names.append("model/")
    if invalid_names and is_primary():
        print_note(
            f"{run_directory}: {' and '.join(invalid_names)} missing or damaged; training again to complete the run"
        )
    return None if invalid_names else records["result.json"]


def _read_record(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return record if isinstance(record, dict) and record.keys() >= _REQUIRED_KEYS[path.name] else None


def load_model(run_directory: Path) -> dict[str, Any] | None:
    """Returns the variables of the model in `run_directory`, or None if none was saved."""
    return checkpoints.load_checkpoint(run_directory / "model") if (run_directory / "model").exists() else None


def _list_checkpoints(run_directory: Path) -> list[Path]:
    paths = (path for path in (run_directory / "checkpoints").glob("*") if path.name.isdecimal() and path.is_dir())
    return sorted(paths, key=lambda path: int(path.name))


def load_progress(run_directory: Path) -> dict[str, Any] | None:
    """Returns the latest epoch's checkpoint in `run_directory`, or None if there is none."""
    paths = _list_checkpoints(run_directory)
    return checkpoints.load_checkpoint(paths[-1]) if paths else None


def save_progress(run_directory: Path, epoch: int, progress: dict[str, Any]) -> None:
    """Saves a checkpoint, and then deletes the older ones.

    Args:
        run_directory: the run's directory.
        epoch: the number of completed epochs.
        progress: a pytree of arrays.
    """
    checkpoints.save_checkpoint(run_directory / "checkpoints" / str(epoch), progress)
    for older_path in _list_checkpoints(run_directory)[:-1]:
        shutil.rmtree(older_path)


def finish_run(
    run_directory: Path, variables: dict[str, Any], predictions: dict[str, Any], result: dict[str, Any]
) -> None:
    """Writes a run's final outputs, and deletes its checkpoints.

    Args:
        run_directory: the run's directory.
        variables: the model, which is saved unless one already exists.
        predictions: the content of predictions.json.
        result: the content of result.json.
    """
    if not (run_directory / "model").exists():
        checkpoints.save_checkpoint(run_directory / "model", variables)
    write_output(run_directory / "predictions.json", encode_json(predictions))
    write_output(run_directory / "result.json", encode_json(result))
    for checkpoint_directory in _list_checkpoints(run_directory):
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
    with suppress(OSError):  # The directory stays if it contains files of the user's.
        (run_directory / "checkpoints").rmdir()
