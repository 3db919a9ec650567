"""The training step, for several device counts and in both precisions."""

import json
import shutil

import jax
import numpy as np

import jaxpref
from jaxpref.model.layers import gather_rows
from jaxpref.training.step import initialise_variables
from tests.support import load_audio, read_csv_rows, run_command, run_script, write_audio_file


def test_gather_rows_has_the_gradient_of_indexing_and_no_scatter():
    x, indices = np.random.default_rng(0).standard_normal((4, 3, 2), np.float32), np.array([2, 0, 2, 2, 3])
    expected, actual = (
        jax.jit(jax.grad(lambda x, gather=gather: (gather(x, indices) ** 3).sum()))
        for gather in (lambda x, indices: x[indices], gather_rows)
    )
    np.testing.assert_allclose(actual(x), expected(x), rtol=1e-6)
    assert "stablehlo.scatter" in expected.lower(x).as_text() and "stablehlo.scatter" not in actual.lower(x).as_text()


def test_step_is_independent_of_device_count(study_directory, tmp_path):
    for device_count in (1, 4):
        run_script("one_training_step", study_directory, tmp_path / f"{device_count}.npz", device_count=device_count)
    expected, actual = (np.load(tmp_path / f"{device_count}.npz") for device_count in (1, 4))
    assert sum(bool(value.any()) for value in expected.values()) > 50
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-4)


def test_bfloat16_trains_the_early_variant_on_a_real_study_with_float32_weights(third_party_data, tmp_path):
    """Seven listeners' ratings of one sung vowel, whose clips are cropped since bfloat16 is slow on a CPU."""
    source = third_party_data / "sung-vowels"
    rows = [row for row in read_csv_rows(source / "ratings.csv") if row["item"] == "f1_a" and row["listener"] <= "L07"]
    for name in {row[column] for row in rows for column in ("reference", "test")}:
        write_audio_file(tmp_path / name, load_audio(source / name, 0.66)[:, 24_000:], subtype=None)
    (tmp_path / "ratings.csv").write_text("\n".join(map(",".join, [rows[0], *(row.values() for row in rows)])))
    shutil.copy(source / "listeners.csv", tmp_path)
    flags = "--variant=as_e", "--precision=bfloat16", "--panns=none", "--epochs=2", "--batch_size=4", "--nodamage_guard"
    run_command("train", *flags, f"--data={tmp_path}", f"--workdir={tmp_path}/run")
    losses = json.loads((tmp_path / "run/result.json").read_text())["curves"]["training_loss"]
    assert losses[-1] < losses[0]
    model = jaxpref.load(tmp_path / "run")
    initial_kernel, trained_kernel = (
        variables["params"]["gains"]["Dense_1"]["kernel"]
        for variables in (initialise_variables("as_e", 0, 0), model.variables)
    )
    assert trained_kernel.dtype == np.float32 and (trained_kernel != initial_kernel).any() and "age" in model.fields
