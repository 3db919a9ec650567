"""End-to-end runs: training, resuming and prediction, on a small simulated study."""

import json
import shutil
import time
from contextlib import contextmanager
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.signal import butter, sosfilt
from scipy.special import expit

import jaxpref
from jaxpeaq import InputError
from jaxpeaq.io.audio.recording import read_mono
from jaxpref.clips import read_clip
from jaxpref.runs import run, workdir
from jaxpref.runs.curves import write_curves
from jaxpref.runs.migration import apply_legacy_settings
from jaxpref.study.loading import load_study
from jaxpref.study.simulation import simulate_study
from jaxpref.training.settings import Settings
from jaxpref.training.trainer import Trainer
from jaxpref.weights.encoder_init import EncoderInit, load_encoder_init
from tests.support import (
    PROCESS_LAG_SECONDS,
    PROJECT_ROOT,
    add_noise,
    approx_scalar,
    read_csv_rows,
    run_command,
    start_python,
    start_two_processes,
    wait_for_exit,
    write_audio_file,
)

SHORT_RUN_FLAGS = "--variant=as_l", "--panns=none", "--epochs=6", "--batch_size=12"


@pytest.fixture(scope="module")
def trained_run_directory(study_directory):
    stdout, _ = run_command("train", *SHORT_RUN_FLAGS, f"--data={study_directory}", f"--workdir={study_directory}/run")
    assert "majority vote" in stdout
    return study_directory / "run"


def read_result(directory):
    return json.loads((directory / "result.json").read_text())


def test_run_learns_and_writes_its_outputs(trained_run_directory):
    actual = read_result(trained_run_directory)
    assert (actual["test_accuracy"], actual["test_pairs"], actual["encoder_init"]) == (1, 9, "random")
    assert (trained_run_directory / "curves.png").exists() and not (trained_run_directory / "checkpoints").exists()
    (events,) = (trained_run_directory / "tensorboard").iterdir()
    assert events.read_bytes().count(b"validation_loss") == 6


def test_a_killed_run_resumes_to_the_same_result(study_directory, trained_run_directory, tmp_path):
    flags = *SHORT_RUN_FLAGS, f"--data={study_directory}", f"--workdir={tmp_path}"
    process = start_python("-m", "launch.train", *flags)
    while process.poll() is None and not list(tmp_path.glob("checkpoints/[3-5]*")):  # as a save begins
        time.sleep(0.005)
    process.kill()
    process.communicate()
    with pytest.raises(InputError, match="no finished model"):
        jaxpref.load(tmp_path)
    run_command("train", *flags)
    assert read_result(tmp_path) == read_result(trained_run_directory)


def test_a_workdir_is_never_reused_or_overwritten(study_directory, trained_run_directory, tmp_path):
    study = load_study(study_directory)
    with pytest.raises(InputError, match="epochs was 6"):
        run.train_model(study, Settings("as_l", epochs=7, batch_size=12), EncoderInit(), trained_run_directory)
    with pytest.raises(InputError, match="data was"):
        run.train_model(
            study.shuffle_listeners(),
            Settings("as_l", epochs=6, batch_size=12),
            EncoderInit(),
            trained_run_directory,
        )
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(InputError, match="not from a run"):
        run.train_model(study, Settings(), EncoderInit(), tmp_path)


def assert_reproduces_test_predictions(study_directory, directory):
    study, model = load_study(study_directory), jaxpref.load(directory)
    files, predictions = sorted(study_directory.glob("*.wav")), json.loads((directory / "predictions.json").read_text())
    listener = predictions["listener"][0]
    for (a, b), log_odds in zip(study.pairs[study.listener_indices == listener], predictions["log_odds"], strict=True):
        scores = [model.score_file(files[clip], study.listeners[listener]) for clip in (a, b)]
        assert scores[0] - scores[1] == approx_scalar(log_odds, abs=2e-3)


def test_saved_model_reproduces_the_test_predictions(study_directory, trained_run_directory):
    assert_reproduces_test_predictions(study_directory, trained_run_directory)
    model = jaxpref.load(trained_run_directory)
    a, b = read_clip(study_directory / "0-60.wav"), read_clip(study_directory / "0-0.wav")
    margin = model.score_file(study_directory / "0-60.wav") - model.score_file(study_directory / "0-0.wav")
    assert margin > 0 and jax.jit(model.apply)(model.variables, a, b) == approx_scalar(expit(margin), abs=1e-4)


def test_predict_handles_a_pair_a_ranking_and_a_table(study_directory, trained_run_directory, tmp_path):
    files = [study_directory / f"1-{snr}.wav" for snr in (15, 60, 0)]
    stdout, _ = run_command("predict", f"--workdir={trained_run_directory}", files[1], files[2], "--age=30")
    probability = float(stdout.split()[-1])
    assert probability > 0.5
    assert [file for file, _ in jaxpref.load(trained_run_directory).rank(files)] == [files[1], files[0], files[2]]
    (tmp_path / "t.csv").write_text(f"Audio A;Audio B;Age\n{files[1]};{files[2]};30\nnone.wav;{files[2]};")
    run_command(
        "predict",
        f"--workdir={trained_run_directory}",
        f"--pairs={tmp_path}/t.csv",
        f"--output={tmp_path}/o.csv",
        expected_status=1,
    )
    valid_row, error_row = read_csv_rows(tmp_path / "o.csv")
    assert (
        float(valid_row["probability_a"]) == approx_scalar(probability, abs=1e-4) and "none.wav" in error_row["error"]
    )
    (tmp_path / "t.csv").write_text(f'audio_a,audio_b\n{files[1]},{files[2]}\n"unbalanced,b')
    run_command(
        "predict",
        f"--workdir={trained_run_directory}",
        f"--pairs={tmp_path}/t.csv",
        f"--output={tmp_path}/p.csv",
        expected_status=1,
    )
    assert not (tmp_path / "p.csv").exists()
    assert (
        wait_for_exit(start_python(PROJECT_ROOT / "examples/rank_for_listener.py", trained_run_directory))[0].count(
            " > "
        )
        == 4
    )


def test_clean_audio_is_preferred_to_damaged_audio_on_unseen_recordings(
    trained_run_directory, third_party_data, tmp_path
):
    """The study has only noise on synthesised songs. Noisy jazz resembles those, so the guard does not apply to it."""
    model, low_pass, confident_count = jaxpref.load(trained_run_directory), butter(6, 2000, fs=32_000, output="sos"), 0
    for name in ("speech.flac", "jazz.ogg", "music_a.flac"):
        samples = read_mono(third_party_data / "clean" / name, 32_000, 32_000 * 8)
        clean = max(samples[: len(samples) // 32_000 * 32_000].reshape(-1, 32_000), key=np.std)
        limit = 0.2 * np.abs(clean).max()
        for damaged in (np.clip(clean, -limit, limit), add_noise(clean, 10), sosfilt(low_pass, clean)):
            files = (write_audio_file(tmp_path / f"{n}.wav", audio, 32_000) for n, audio in enumerate((clean, damaged)))
            confident_count += model.probability(*files) > 0.9
    assert confident_count >= 8  # of 9


def test_the_guard_changes_no_score_of_a_study_clip_in_format_2_or_3(
    study_directory, trained_run_directory, tmp_path, capsys
):
    """Format 2 also stored each clip's tolerance, which depended on the network's scores."""
    variables, record = (
        workdir.load_model(trained_run_directory),
        json.loads((trained_run_directory / "settings.json").read_text()),
    )
    old_guard = variables["guard"] | {"tolerated": np.tile(np.float32([0, 1.7, 0]), (9, 1))}
    (tmp_path / "settings.json").write_text(json.dumps(record | {"version": 2}))
    workdir.finish_run(tmp_path, variables | {"guard": old_guard}, {}, {})
    model, files, listener = (
        jaxpref.load(trained_run_directory),
        sorted(study_directory.glob("*.wav")),
        jaxpref.describe(age=90),
    )
    unguarded = jaxpref.TrainedModel(model.apply, {name: x for name, x in variables.items() if name != "guard"})
    expected = [unguarded.score_file(file, listener) for file in files]
    for guarded in (model, jaxpref.load(tmp_path)):
        assert [guarded.score_file(file, listener) for file in files] == pytest.approx(expected, abs=1e-4)
    assert "damage guard" not in capsys.readouterr().err


def test_predict_reports_each_score_that_the_guard_changed(study_directory, trained_run_directory, tmp_path, capsys):
    clean = study_directory / "0-60.wav"
    clipped = write_audio_file(tmp_path / "clipped.wav", np.clip(read_clip(clean), -0.03, 0.03), 32_000)
    assert jaxpref.load(trained_run_directory).probability(clean, clipped) > 0.9
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith(f"note: the damage guard changed the score of {clipped}: clipped")
    (tmp_path / "t.csv").write_text(f"audio_a,audio_b\n{clean},{clipped}\n{clean},{study_directory}/0-0.wav")
    _, stderr = run_command(
        "predict", f"--workdir={trained_run_directory}", f"--pairs={tmp_path}/t.csv", f"--output={tmp_path}/o.csv"
    )
    guarded_row, unguarded_row = read_csv_rows(tmp_path / "o.csv")
    assert guarded_row["damage_guard"].startswith("B: clipped") and unguarded_row["damage_guard"] == ""
    assert "the damage guard changed a score in 1 of the pairs" in stderr


def test_unsupported_listener_field_or_reference_is_an_error(study_directory, trained_run_directory):
    model, files = jaxpref.load(trained_run_directory), (study_directory / "0-0.wav", study_directory / "0-60.wav")
    assert model.fields == ("age",)
    with pytest.raises(InputError, match="cannot use gender: it learned only from age"):
        model.probability(*files, jaxpref.describe(age=30, gender="F"))
    with pytest.raises(InputError, match="cannot use a reference"):
        model.rank(files, reference=files[1])


def test_format_1_run_loads_and_resumes_with_its_original_settings(study_directory, trained_run_directory, tmp_path):
    """Format 1 lacks three settings and the guard's variables."""
    record = json.loads((trained_run_directory / "settings.json").read_text())
    legacy_record = {
        key: value for key, value in record.items() if key not in ("with_reference", "damage_guard", "step_seconds")
    }
    (tmp_path / "settings.json").write_text(json.dumps(legacy_record | {"version": 1}))
    variables = {name: value for name, value in workdir.load_model(trained_run_directory).items() if name != "guard"}
    workdir.finish_run(
        tmp_path,
        variables,
        json.loads((trained_run_directory / "predictions.json").read_text()),
        read_result(trained_run_directory),
    )
    assert jaxpref.load(tmp_path).probability(study_directory / "0-60.wav", study_directory / "0-0.wav") > 0.5
    study, settings = load_study(study_directory), Settings("as_l", epochs=6, batch_size=12, step_seconds=300)
    assert run.train_model(study, settings, EncoderInit(), tmp_path) == read_result(trained_run_directory)
    assert apply_legacy_settings(tmp_path, study, settings)[1] == replace(settings, damage_guard=False, step_seconds=0)


def test_two_processes_with_unequal_loading_times_train_a_model_that_loads_on_one_device(
    study_directory, trained_run_directory, tmp_path
):
    flags, delayed_function = (
        (*SHORT_RUN_FLAGS, "--epochs=2", f"--data={study_directory}", f"--workdir={tmp_path}"),
        "jaxpref.study.loading:load_study",
    )
    with start_two_processes("train", *flags, lags=[None, (delayed_function, f"1={PROCESS_LAG_SECONDS}")]) as processes:
        for process in processes:
            wait_for_exit(process)
    losses = read_result(tmp_path)["curves"]["training_loss"]
    assert losses[0] == approx_scalar(read_result(trained_run_directory)["curves"]["training_loss"][0], abs=0.02)
    assert_reproduces_test_predictions(study_directory, tmp_path)


def test_a_frozen_run_keeps_the_panns_weights_and_tests_its_best_epoch(third_party_data, tmp_path):
    study, encoder_init = (
        simulate_study(),
        load_encoder_init(str(third_party_data / "panns/cnn6_random.pth"), simulated=True),
    )
    settings = Settings("as_l", freeze_encoder=True, patience=2, learning_rate=0.02)
    actual = run.train_model(study, settings, encoder_init, tmp_path)
    losses = actual["curves"]["validation_loss"]
    assert actual["encoder_init"] == "panns" and len(losses) == actual["best_epoch"] + 2
    saved = jaxpref.load(tmp_path).variables
    for collection in ("params", "batch_stats"):
        jax.tree.map(
            np.testing.assert_array_equal,
            saved[collection]["encoder"],
            encoder_init.variables[collection]["encoder"],
        )
    trainer = Trainer(study, settings, encoder_init.variables)
    assert np.logaddexp(0, -trainer.compute_margins([saved], trainer.split.validation)).mean() == approx_scalar(
        min(losses), abs=1e-5
    )


@contextmanager
def limit_file_size(max_bytes):
    resource = pytest.importorskip("resource")
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


PROGRESS = {"state": list(np.random.default_rng(0).random((8, 20_000)))}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "save_outputs",
    [
        lambda directory: workdir.save_progress(directory, 2, PROGRESS),
        lambda directory: workdir.finish_run(directory, {"a": np.ones(1)}, {"log_odds": [0.5] * 9999}, {}),
    ],
    ids=["checkpoint", "results"],
)
def test_full_disk_gives_a_one_line_error_and_preserves_the_last_checkpoint(tmp_path, caplog, save_outputs):
    with workdir.claim_run_directory(tmp_path, {}):
        workdir.save_progress(tmp_path, 1, PROGRESS)
    with (
        pytest.raises(InputError, match="free disk space"),
        limit_file_size(10_000),
        workdir.claim_run_directory(tmp_path, {}),
    ):
        save_outputs(tmp_path)
    assert "Traceback" not in caplog.text and not [*tmp_path.rglob("*-tmp*"), *tmp_path.rglob("*.unfinished")]
    np.testing.assert_array_equal(workdir.load_progress(tmp_path)["state"], PROGRESS["state"])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_truncated_checkpoint_error_names_the_path_and_the_remedy(tmp_path, capfd):
    workdir.save_progress(tmp_path, 1, PROGRESS)
    for path in tmp_path.glob("checkpoints/1/**/d/*"):
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="checkpoints.1: the checkpoint is damaged.*delete that directory"):
        workdir.load_progress(tmp_path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("missing_name", ["model", "result.json", "predictions.json"])
def test_run_with_a_missing_output_is_not_finished(trained_run_directory, tmp_path, capsys, missing_name):
    directory = shutil.copytree(trained_run_directory, tmp_path / "run")
    assert workdir.load_finished_result(directory) == read_result(trained_run_directory)
    if missing_name == "model":
        shutil.rmtree(directory / missing_name)
    else:
        (directory / missing_name).write_bytes(b"")
    assert workdir.load_finished_result(directory) is None and missing_name in capsys.readouterr().err


def test_a_run_keeps_the_users_files_in_its_directories(tmp_path):
    user_files = ["checkpoints/0", "checkpoints/1-copy/a", "tensorboard/events.out.tfevents.1.mine"]
    for file in (*user_files, "result.json"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("mine")
    for epoch in (1, 2):
        workdir.save_progress(tmp_path, epoch, {"a": np.ones(1)})
        write_curves(tmp_path, np.ones((epoch, 3)), simulated=True, draw_figure=False)
    workdir.finish_run(tmp_path, {"a": np.ones(1)}, {}, {})
    (result_backup,) = tmp_path.glob(".result.json.*.backup")
    assert all((tmp_path / file).read_text() == "mine" for file in (*user_files, result_backup))
    assert len(list(tmp_path.glob("checkpoints/*"))) == len(list(tmp_path.glob("tensorboard/*"))) == 2


def test_edited_curves_stop_a_run_before_it_trains(study_directory, trained_run_directory, tmp_path):
    directory = shutil.copytree(trained_run_directory, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    (directory / "curves.png").write_bytes((trained_run_directory / "curves.png").read_bytes() + b"edited")
    with pytest.raises(InputError, match="curves.png was modified"):
        run.train_model(
            load_study(study_directory),
            Settings("as_l", epochs=6, batch_size=12, step_seconds=300),
            EncoderInit(),
            directory,
        )
    assert not (directory / "checkpoints").exists()
