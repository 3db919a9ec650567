"""The cross-validation pipeline: all training runs in one directory, followed by the report and its figures."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxpeaq import InputError
from jaxpeaq.io.manifest import check_output, load_manifest, write_output
from jaxpeaq.report.figures import check_figure_path
from jaxpref.crossval.arms import list_arms, load_arm_result, train_arms
from jaxpref.crossval.baselines import compute_baselines
from jaxpref.crossval.figures import has_listener_inputs, plot_calibration, plot_head_weights
from jaxpref.crossval.report import REPORT_TITLE, format_report, select_variant_results
from jaxpref.model.preference import VARIANTS
from jaxpref.runs import workdir
from jaxpref.runs.migration import apply_legacy_settings
from jaxpref.runs.run import build_run_identity, validate_run
from jaxpref.study.study import Study
from jaxpref.training.devices import is_primary
from jaxpref.training.settings import Settings
from jaxpref.weights.encoder_init import EncoderInit

REPORT_NAME, _WEIGHTS_FIGURE_NAME, _CALIBRATION_FIGURE_NAME = "report.md", "figure2.png", "calibration.png"


def select_variants(requested_variants: Sequence[str] | None, settings: Settings) -> Sequence[str]:
    """Validates the requested variants, or selects the default ones.

    Args:
        requested_variants: keys of `VARIANTS`, or None for all four.
        settings: with a frozen encoder the default omits A+S-E, which cannot use cached embeddings.

    Returns:
        Keys of `VARIANTS`.
    """
    if unknown_variants := set(requested_variants or ()) - set(VARIANTS):
        raise InputError(f"unknown variant {min(unknown_variants)!r}: choose from {', '.join(VARIANTS)}")
    return requested_variants or [name for name in VARIANTS if name != "as_e" or not settings.freeze_encoder]


def build_shared_identity(study: Study, settings: Settings, encoder_init: EncoderInit) -> dict[str, Any]:
    """Returns the `build_run_identity` of a cross-validation, with placeholders for the variant and the fold."""
    return build_run_identity(study, settings, encoder_init) | {"variant": "any", "fold": "all"}


def list_figure_names(variants: Sequence[str]) -> list[str]:
    """Lists the figures that `cross_validate` draws.

    Args:
        variants: keys of `VARIANTS`.

    Returns:
        File names in the root directory.
    """
    has_weights_figure = any(has_listener_inputs(VARIANTS[variant]) for variant in variants)
    return [_WEIGHTS_FIGURE_NAME] * has_weights_figure + [_CALIBRATION_FIGURE_NAME]


def _is_report(path: Path) -> bool:
    return path.read_bytes().startswith(REPORT_TITLE.encode())


def cross_validate(
    study: Study,
    settings: Settings,
    encoder_init: EncoderInit,
    root: Path,
    *,
    variants: Sequence[str],
    seed_count: int,
    include_subsets: bool,
    mushra_path: Path,
    after_runs: Callable[[], None],
    draw_curves: bool = False,
) -> str | None:
    """Trains every arm on every fold, and writes the report and its figures. Finished runs are not repeated.

    Args:
        study: the answers and clips.
        settings: the settings that all runs have in common.
        encoder_init: the encoder's initial weights.
        root: the output directory.
        variants: keys of `VARIANTS`.
        seed_count: the number of runs per arm and fold.
        include_subsets: whether to train A+S-L on the listener field subsets of the paper's table 2.
        mushra_path: the fitted model that is a baseline for folds by item.
        after_runs: is called in every process after its last run, and must wait for the other processes.
        draw_curves: whether to draw each run's learning curves.

    Returns:
        The report's text in the primary process, and None in the others.
    """
    study, settings = apply_legacy_settings(root, study, settings)
    for variant in variants:
        validate_run(study, replace(settings, variant=variant))
    arms = list_arms(study, variants, include_subsets=include_subsets)
    with workdir.claim_run_directory(root, build_shared_identity(study, settings, encoder_init), ("runs", REPORT_NAME)):
        figure_names = list_figure_names(variants)
        check_output(
            root / REPORT_NAME, _is_report, origin="written by launch.crossval", advice=workdir.CONFLICT_ADVICE
        )
        for figure_name in figure_names:
            check_figure_path(root / figure_name, workdir.CONFLICT_ADVICE)
        train_arms(study, settings, encoder_init, root, arms, seed_count, draw_curves=draw_curves)
        after_runs()
        if not is_primary():
            return None
        results = {arm: load_arm_result(root, arm, seed_count) for arm in arms}
        description = (
            f"{'Simulated data' if study.simulated else 'Listening test'}; folds by {settings.folds_by}; "
            f"{seed_count} seed(s); {'frozen' if settings.freeze_encoder else 'fine-tuned'} encoder "
            f"from {encoder_init.name} weights{'; with references' * settings.with_reference}"
            f"{'; no damage guard' * (not settings.damage_guard)}."
        )
        text = format_report(results, compute_baselines(study, settings.folds_by, mushra_path), description)
        write_output(root / REPORT_NAME, text.encode(errors="backslashreplace"))
        title_suffix = " (simulated data)" * study.simulated
        if _WEIGHTS_FIGURE_NAME in figure_names:
            plot_head_weights(select_variant_results(results), title_suffix, root / _WEIGHTS_FIGURE_NAME)
        else:  # An existing figure shows variants that the report no longer has.
            load_manifest(root / _WEIGHTS_FIGURE_NAME).remove_file(_WEIGHTS_FIGURE_NAME)
        plot_calibration(select_variant_results(results), title_suffix, root / _CALIBRATION_FIGURE_NAME)
        return text
