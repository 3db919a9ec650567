"""Model files, and the shipped models."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import jaxpeaq
from jaxpeaq.encoding.codecs import apply_codec
from jaxpeaq.fitting.designs import DESIGNS
from jaxpeaq.grading.model_file import make_model_record
from jaxpeaq.grading.registry import SHIPPED_MODEL_DIRECTORY, load_model, load_uncertainty
from jaxpeaq.scoring.records import Options
from tests.snapshots.values import make_pairs
from tests.support import load_audio, read_csv_rows


@pytest.mark.parametrize(
    ("overrides", "message_pattern"),
    [
        ({"version": 3}, "upgrade"),
        ({"movs": ["x"]}, "unknown MOVs"),
        ({"output": [1]}, "do not match"),
        ({"format": 1}, "format"),
    ],
)
def test_invalid_model_file_is_rejected(tmp_path, overrides, message_pattern):
    (tmp_path / "m.json").write_text(
        json.dumps(json.loads((SHIPPED_MODEL_DIRECTORY / "mobile.json").read_text()) | overrides)
    )
    with pytest.raises(jaxpeaq.InputError, match=message_pattern):
        load_model(tmp_path / "m.json")


def test_version_1_model_file_keeps_its_mapping(tmp_path):
    record = {"format": "jaxpeaq-model", "version": 1, "movs": ["ADBB"], "minimum": [0], "maximum": [2]}
    (tmp_path / "m.json").write_text(json.dumps(record | {"hidden": [[2], [-1]], "output": [-4, 2]}))
    assert load_model(tmp_path / "m.json").mapping(np.float32([1]))["mushra"] == pytest.approx(53)
    assert load_uncertainty(tmp_path / "m.json") is None


NETWORK_MEMBER = {"movs": ["ADBB"], "minimum": [0], "maximum": [2], "hidden": [[2], [-1]], "output": [-4, 2]}


def load_ensemble(directory, weights=(0.75, 0.25), **overrides):
    members = [{"model": "limited_two_f", "weight": weights[0]}, NETWORK_MEMBER | {"weight": weights[1]}]
    mov_names = ["DistortedADB", "ADBB", "AvgModDiff1B", "LevelSteps"]
    record = {"format": "jaxpeaq-model", "version": 2, "movs": mov_names}
    (directory / "m.json").write_text(json.dumps(record | {"members": members} | overrides))
    return load_model(directory / "m.json")


def test_ensemble_score_is_the_weighted_mean_of_its_members_clipped_scores(tmp_path):
    """The 2f-model gives 52.987 for the first row and 118.5, before clipping, for the second.

    In the third, a mean of 4.5 steps limits ADB to 1, which is 0.912613 less than in the first.
    """
    movs = np.float32([[1.912613, 0, 19.872962, 3], [0, 1, 0, 0], [3, 1, 19.872962, np.log1p(4.5 / 20)]])
    network_scores = 0.5 + 105 / (1 + np.exp(4 / (1 + np.e) - 2)), 53, 53
    expected = 0.75 * np.array([52.987, 100, 52.987 + 27.1451 * 0.912613]) + 0.25 * np.array(network_scores)
    np.testing.assert_allclose(load_ensemble(tmp_path).mapping(movs)["mushra"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message_pattern"),
    [
        ({"weights": (0.5, 0.25)}, "sum to 1"),
        ({"weights": (1.5, -0.5)}, "positive"),
        ({"weights": (np.nan, 1)}, "positive"),
        ({"members": []}, "sum to 1"),
        ({"members": ["two_f"]}, "not a usable"),
        ({"members": [{"model": "basic", "weight": 1}]}, "'basic'"),
        ({"members": [NETWORK_MEMBER | {"weight": 1, "output": [1]}]}, "do not match"),
        ({"movs": ["ADBB", "AvgModDiff1B"]}, "lacks.*DistortedADB"),
        ({"movs": ["ADBB", "ADBB", "AvgModDiff1B", "DistortedADB"]}, "distinct"),
    ],
)
def test_invalid_ensemble_file_is_rejected(tmp_path, overrides, message_pattern):
    with pytest.raises(jaxpeaq.InputError, match=message_pattern):
        load_ensemble(tmp_path, **overrides)


def test_journal_settings_depend_on_the_ensemble_weights(tmp_path):
    first, same, other = (Options(load_ensemble(tmp_path, (x, 1 - x))).settings for x in (0.75, 0.75, 0.5))
    assert first == same != other


def test_shipped_mushra_has_the_ensemble_design_and_survives_serialisation():
    model, design = load_model("mushra"), DESIGNS["ensemble"]
    actual = [(m.weight, tuple(model.mov_names[index] for index in m.mov_indices)) for m in model.mapping.members]
    assert actual == [(member.weight, member.mov_names) for member in design.members]
    record = json.loads(json.dumps(make_model_record(model.mov_names, model.mapping)))
    assert record.items() <= json.loads((SHIPPED_MODEL_DIRECTORY / "mushra.json").read_text()).items()


def test_fitted_models_report_their_uncertainty():
    models_with_uncertainty = {name for name in jaxpeaq.MODEL_NAMES if load_uncertainty(name)}
    assert models_with_uncertainty == {"mobile", "attention", "mushra"} and "points" in str(load_uncertainty("mushra"))


def test_mushra_model_of_version_0_2_0_reproduces_its_scores():
    """The model file uses every MOV that the shipped model no longer uses."""
    directory = Path(__file__).parent
    expected = json.loads((directory / "mushra-0.2.0-scores.json").read_text())
    actual = jaxpeaq.scores(*make_pairs()["dull and narrow"], model=directory / "mushra-0.2.0.json")
    assert {name: float(actual[name]) for name in expected} == pytest.approx(expected, rel=3e-4, abs=1e-4)


@pytest.mark.parametrize("model", ["attention", "mushra"])
def test_shipped_model_scores_increase_with_bit_rate(third_party_data, file_scorer, model):
    directory = third_party_data / "amrwbplus-scenes"
    mono_rows = [row for row in read_csv_rows(directory / "pairs.csv") if row["stereo"] == "False"]
    results = [
        file_scorer(*(load_audio(directory / row[key]) for key in ("reference", "test")), model) for row in mono_rows
    ]
    scores_by_codec = {"amr-wb+": np.reshape([result["mushra"] for result in results], (4, 8))}
    clips = [load_audio(third_party_data / "clean" / name, 3)[[0, -1]] for name in ("music_b.flac", "speech.flac")]
    for codec, bit_rates in (("mp3", (32, 48, 64, 96, 128)), ("opus", (12, 24, 32, 48, 96))):
        coded = [[apply_codec(clip.T, codec, kbps).T[:, : clip.shape[1]] for kbps in bit_rates] for clip in clips]
        scores_by_codec[codec] = [
            [jaxpeaq.odg(c, t, model=model) for t in tests] for c, tests in zip(clips, coded, strict=True)
        ]
    for codec, scores in scores_by_codec.items():
        correlation = np.mean([spearmanr(row, range(len(row)))[0] for row in scores])
        print(f"{model} along {codec}: Spearman {correlation:.3f}")
        assert correlation >= 0.9
