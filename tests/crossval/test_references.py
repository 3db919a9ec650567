"""Models that compare clips with their reference: one trained on a simulated study, and the built-in one."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from absl import flags
from absl.testing import flagsaver
from scipy.special import expit

import jaxpref
from jaxpeaq import InputError
from jaxpeaq.grading.registry import SHIPPED_MODEL_DIRECTORY
from jaxpeaq.io.tables.table import Table
from jaxpref.model.preference_curve import PreferenceCurve, fit_curve
from jaxpref.prediction_table import predict_table
from jaxpref.runs.run import train_model
from jaxpref.study.loading import load_study
from jaxpref.training.settings import Settings
from jaxpref.weights.encoder_init import EncoderInit
from launch import study_flags
from tests.support import (
    add_noise,
    approx_scalar,
    make_music,
    read_csv_rows,
    resample_audio,
    run_command,
    write_audio_file,
)


@pytest.fixture(scope="module")
def reference_study(tmp_path_factory):
    """Every simulated listener prefers the version with slightly more noise, contrary to `mushra`'s prediction."""
    directory, lines = tmp_path_factory.mktemp("references"), ["listener,audio_a,audio_b,score,reference"]
    for item in range(7):
        for name, snr in (("original", 200), ("less", 44), ("more", 32)):
            write_audio_file(directory / f"{item}/{name}.wav", add_noise(make_music(0.8, item), snr))
        lines += [f"p{n},{item}/less.wav,{item}/more.wav,5,{item}/original.wav" for n in range(2)]
    (directory / "answers.csv").write_text("\n".join(lines))
    return directory


def test_reference_model_learns_preferences_that_differ_from_mushra(reference_study):
    arguments = "--variants=ao", "--freeze_encoder", "--panns=none", "--epochs=1", "--folds_by=item", "--with_reference"
    stdout, _ = run_command(
        "crossval", *arguments, f"--data={reference_study}", f"--workdir={reference_study}/runs", device_count=2
    )
    assert "| AO | mushra | two_f | condition's mean |" in stdout and "majority" not in stdout
    assert "| overall (14) | 1.0000 | 0.0000 | 0.0000 | 1.0000 |" in stdout
    assert "interval over items" in stdout and "`mushra` was not fitted on this test" in stdout
    assert not (reference_study / "runs/figure2.png").exists()

    run_directory = reference_study / "runs/runs/ao-all-fold1-seed0"
    model, (reference, less_noisy), (_, more_noisy) = (
        jaxpref.load(run_directory),
        *load_study(reference_study).reference_pairs[:2],
    )
    margin = model.score_file(more_noisy, reference=reference) - model.score_file(less_noisy, reference=reference)
    assert margin == approx_scalar(
        json.loads((run_directory / "predictions.json").read_text())["log_odds"][0], abs=0.01
    )
    with pytest.raises(InputError, match="needs a reference"):
        model.probability(less_noisy, more_noisy)
    with pytest.raises(InputError, match="does not match its reference"):
        model.probability(less_noisy, more_noisy, reference=reference_study / "1/original.wav")


@pytest.mark.parametrize("variant", ["as_l", "as_e"])
def test_listener_variants_train_with_references_and_reproduce_their_predictions(reference_study, tmp_path, variant):
    study = load_study(reference_study).attach_measures(SHIPPED_MODEL_DIRECTORY / "mushra.json")
    study = replace(study, listeners=np.stack([jaxpref.describe(age=20), jaxpref.describe(age=60)]))
    options = {"freeze_encoder": True, "with_reference": True, "damage_guard": False}
    settings = Settings(variant, fold=1, folds_by="item", epochs=1, batch_size=2, learning_rate=0.01, **options)
    assert train_model(study, settings, EncoderInit(), tmp_path)["test_accuracy"] == 1
    model, ((reference, less_noisy), (_, more_noisy)) = jaxpref.load(tmp_path), study.reference_pairs[:2]
    margins = [
        np.subtract(*(model.score_file(clip, listener, reference=reference) for clip in (more_noisy, less_noisy)))
        for listener in study.listeners
    ]
    assert margins == pytest.approx(json.loads((tmp_path / "predictions.json").read_text())["log_odds"], abs=0.01)
    assert margins[0] != margins[1]


def test_built_in_model_is_symmetric_and_invariant_to_sample_rate_and_delay(reference_study, tmp_path):
    model, (reference, less_noisy, more_noisy) = (
        jaxpref.load(),
        (reference_study / f"0/{name}.wav" for name in ("original", "less", "more")),
    )
    probability = model.probability(less_noisy, more_noisy, reference=reference)
    assert probability > 0.6 and model.probability(more_noisy, less_noisy, reference=reference) == approx_scalar(
        1 - probability
    )
    assert model.probability(less_noisy, less_noisy, reference=reference) == 0.5
    delayed = write_audio_file(
        tmp_path / "late.wav",
        resample_audio(np.pad(add_noise(make_music(0.8, 0), 32), ((0, 0), (960, 0))), 44_100),
        44_100,
    )
    assert model.probability(less_noisy, delayed, reference=reference) == approx_scalar(probability, abs=0.02)
    assert model.rank([more_noisy, less_noisy], reference=reference)[0] == (less_noisy, approx_scalar(probability))

    (tmp_path / "t.csv").write_text(
        f"audio_a,audio_b,reference,age\n{less_noisy},{more_noisy},{reference},\n{less_noisy},{more_noisy},,30"
    )
    output = io.BytesIO()
    assert predict_table(model, Table(tmp_path / "t.csv", ("audio_a",)), jaxpref.describe(), reference, output) == 1
    assert f"{probability:.6g}".encode() in output.getvalue() and b"cannot use age" in output.getvalue()


def test_a_clip_that_does_not_match_its_reference_is_an_error(reference_study, tmp_path):
    with pytest.raises(InputError, match="1.less.wav does not match its reference .*0.original.wav"):
        jaxpref.load().rank(
            [reference_study / "0/less.wav", reference_study / "1/less.wav"],
            reference=reference_study / "0/original.wav",
        )
    lines = [
        f"{reference_study}/0/less.wav,{reference_study}/0/more.wav,{reference_study}/{item}/original.wav"
        for item in (1, 0)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["audio_a,audio_b,reference", *lines]))
    run_command("predict", f"--pairs={tmp_path}/t.csv", f"--output={tmp_path}/o.csv", expected_status=1)
    mismatched, matched = read_csv_rows(tmp_path / "o.csv")
    assert mismatched["probability_a"] == "" and "does not match its reference" in mismatched["error"]
    assert float(matched["probability_a"]) > 0.6 and matched["error"] == ""


def test_study_with_a_mismatched_reference_is_rejected(reference_study):
    study = replace(
        load_study(reference_study),
        reference_pairs=((reference_study / "1/original.wav", reference_study / "0/less.wav"),),
    )
    with pytest.raises(InputError, match="does not match its reference"):
        study.attach_measures(SHIPPED_MODEL_DIRECTORY / "mushra.json")


@pytest.mark.parametrize("stored_name", ["measures.json", "runs/ao-all-fold1-seed0/measures.json"])
def test_an_existing_run_keeps_its_copy_of_the_fitted_model(tmp_path, stored_name):
    other_model_path, stored_path = SHIPPED_MODEL_DIRECTORY / "mobile.json", tmp_path / stored_name
    flags.FLAGS.mark_as_parsed()
    with flagsaver.flagsaver(workdir=str(tmp_path)):
        assert study_flags.get_mushra_path() == SHIPPED_MODEL_DIRECTORY / "mushra.json"
        stored_path.parent.mkdir(parents=True, exist_ok=True)
        stored_path.write_bytes(other_model_path.read_bytes())
        assert study_flags.get_mushra_path() == stored_path
        with flagsaver.flagsaver(mushra=str(other_model_path)):
            assert study_flags.get_mushra_path() == other_model_path


def test_the_curve_of_simulated_answers_is_recovered():
    rng, true_curve = np.random.default_rng(0), PreferenceCurve(3, 5, 0.7)
    scores = rng.uniform(0, 100, (2, 50_000))
    prefers_first = rng.logistic(size=50_000) < true_curve.compute_log_odds(*scores)
    fitted = fit_curve([np.where(prefers_first, scores, scores[::-1])])
    assert np.abs(expit(fitted.compute_log_odds(*scores)) - expit(true_curve.compute_log_odds(*scores))).mean() < 0.005
