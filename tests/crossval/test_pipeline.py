"""Cross-validation and its report."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxpeaq import InputError
from jaxpref.crossval.arms import Arm, list_arms, train_arms
from jaxpref.crossval.pipeline import cross_validate
from jaxpref.study.loading import load_study
from jaxpref.training.settings import Settings
from jaxpref.weights.encoder_init import EncoderInit
from tests.support import run_command, start_two_processes, wait_for_exit


def test_cross_validation_detects_a_simulated_listener_effect_and_resumes(tmp_path):
    flags = (
        "--variants=ao,as_l",
        "--freeze_encoder",
        "--panns=none",
        "--listener_effect=1.5",
        "--epochs=5",
        "--nosubsets",
    )
    stdout, _ = run_command("crossval", *flags, f"--workdir={tmp_path}")
    assert "Simulated data" in stdout and float(stdout.split("| A+S-L - AO | ")[1].split()[0]) > 0.05
    assert (tmp_path / "figure2.png").exists() and (tmp_path / "calibration.png").exists()
    result_path = tmp_path / "runs/ao-all-fold1-seed0/result.json"
    original_mtime_ns = result_path.stat().st_mtime_ns
    assert (
        run_command("crossval", *flags, f"--workdir={tmp_path}")[0] == stdout
        and result_path.stat().st_mtime_ns == original_mtime_ns
    )


@pytest.fixture(scope="module")
def finished_directory(study_directory, tmp_path_factory):
    """A cross-validation whose runs two processes have divided between them."""
    directory = tmp_path_factory.mktemp("crossval")
    flags = "--variants=as_l,ao", "--freeze_encoder", "--panns=none", "--epochs=1"
    with start_two_processes("crossval", *flags, f"--data={study_directory}", f"--workdir={directory}") as processes:
        for process in processes:
            wait_for_exit(process)
    return directory


@pytest.fixture
def crossval_runner(study_directory, finished_directory, tmp_path):
    """Returns a function that repeats the cross-validation of one variant, in a copy at `tmp_path`."""
    shutil.copytree(finished_directory, tmp_path, dirs_exist_ok=True, copy_function=copy_or_link)
    arguments = (
        load_study(study_directory),
        Settings(epochs=1, freeze_encoder=True, step_seconds=300),
        EncoderInit(),
        tmp_path,
    )
    options = {"seed_count": 1, "include_subsets": False, "mushra_path": None, "after_runs": lambda: None}
    return lambda variant, **more_options: cross_validate(*arguments, variants=[variant], **options, **more_options)


def copy_or_link(source, destination):
    """Models are large, and are only read."""
    return (os.link if "model" in Path(source).parts else shutil.copy)(source, destination)


def test_table_2_has_only_the_subsets_with_listener_data(finished_directory):
    report = (finished_directory / "report.md").read_text(encoding="utf-8")
    assert "| fold (questions) | all | age_gender | majority vote |" in report and "| overall (63) |" in report
    assert "±" not in report


def test_learning_curves_are_drawn_only_on_request(crossval_runner, tmp_path):
    assert not list(tmp_path.glob("runs/*/curves.png"))
    crossval_runner("ao", draw_curves=True)
    assert len(list(tmp_path.glob("runs/ao-*/curves.png"))) == 7


def test_all_folds_seeds_and_subsets_compile_once_and_a_seed_resumes_alone(study_directory, tmp_path):
    listeners = np.random.default_rng(0).uniform(20, 60, (7, 6)).astype(np.float32)
    study, encoder_init = replace(load_study(study_directory), listeners=listeners), EncoderInit()
    settings = Settings(epochs=1, batch_size=45, freeze_encoder=True, damage_guard=False)
    arms, lowered_names = list_arms(study, ["as_l"], include_subsets=True), []

    def record_lowering(event, _, fun_name="", **__):
        lowered_names.extend([fun_name] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(record_lowering)
    train_arms(study, settings, encoder_init, tmp_path, arms, 2)
    jax.monitoring.unregister_event_duration_listener(record_lowering)
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 5 * 7 * 2
    # The training program, and the frozen encoder's unless another test has compiled it.
    assert len([name for name in lowered_names if "initialise_variables" not in name]) in (1, 2)

    result_path = tmp_path / "runs/as_l-all-fold3-seed1/result.json"
    expected = json.loads(result_path.read_text())
    shutil.rmtree(result_path.parent)
    train_arms(study, settings, encoder_init, tmp_path, [Arm("as_l")], 2)
    assert json.loads(result_path.read_text()) == expected and expected["seed"] == 1
    shutil.rmtree(tmp_path / "runs")  # The models take over 1 GB.


def test_obsolete_figure_2_is_deleted_and_a_user_file_is_preserved(crossval_runner, tmp_path):
    crossval_runner("ao")
    assert not (tmp_path / "figure2.png").exists()
    (tmp_path / "figure2.png").write_text("mine")
    crossval_runner("ao")
    with pytest.raises(InputError, match="figure2.png exists and was not drawn"):
        crossval_runner("as_l")
    assert (tmp_path / "figure2.png").read_text() == "mine"


@pytest.mark.parametrize("file_name", ["report.md", "calibration.png", "figure2.png"])
def test_an_edited_output_is_not_replaced(crossval_runner, tmp_path, file_name):
    path = tmp_path / file_name
    path.write_bytes(edited_content := path.read_bytes() + b"my notes")
    with pytest.raises(InputError, match=f"{file_name} was modified"):
        crossval_runner("as_l")
    assert path.read_bytes() == edited_content
