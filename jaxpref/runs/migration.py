"""Compatibility with run directories of format version 1."""

from dataclasses import replace
from pathlib import Path

from jaxpeaq.io.messages import print_note
from jaxpref.runs import workdir
from jaxpref.study.study import Study
from jaxpref.training.settings import Settings


def apply_legacy_settings(run_directory: Path, study: Study, settings: Settings) -> tuple[Study, Settings]:
    """Adapts a run's inputs so that a version 1 run resumes with its original behaviour.

    Version 1 had no damage guard and no excerpts, and did not merge items that have the same reference.

    Args:
        run_directory: need not exist.
        study: the requested study.
        settings: the requested settings.

    Returns:
        The study and the settings to use. They are unchanged unless `run_directory` has a version 1 run.
    """
    if not (run_directory / "settings.json").exists() or workdir.read_settings(run_directory)["version"] > 1:
        return study, settings
    if settings.damage_guard:
        print_note(
            f"{run_directory} is from a version with no damage guard, and stays so; use another --workdir to get one"
        )
    legacy_study = replace(study, items=study.items if study.simulated else None)
    return legacy_study, replace(settings, damage_guard=False, step_seconds=0)
