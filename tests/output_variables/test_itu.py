"""Comparisons with external values: the ITU's, GstPEAQ's and the published 2f-model's."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.conformance import compare_with_itu
from jaxpeaq.grading import networks
from jaxpeaq.grading.registry import load_model
from tests.support import load_audio, read_csv_rows


@pytest.fixture(scope="module")
def conformance_items(third_party_data):
    directory = third_party_data / "bs1387"
    return [
        (row, load_audio(directory / row["reference"]), load_audio(directory / row["test"]))
        for row in read_csv_rows(directory / "expected.csv")
    ]


def test_basic_matches_gstpeaq_except_for_adb(conformance_items):
    for row, reference, test in conformance_items:
        actual = jaxpeaq.scores(reference, test)
        names = load_model("basic").mov_names
        for name in set(names) - {"ADBB"}:
            assert actual[name] == pytest.approx(float(row[f"gst_{name}"]), rel=1e-3, abs=1e-3), (
                row["test"],
                name,
            )
        assert -1e-4 < actual["ADBB"] - float(row["gst_ADBB"]) < 0.03  # More frames are summed; the divisor is equal.
        movs_with_gstpeaq_adb = jnp.array(
            [float(row["gst_ADBB"]) if name == "ADBB" else actual[name] for name in names]
        )
        assert networks.BASIC(movs_with_gstpeaq_adb)["di"] == pytest.approx(float(row["gst_di_basic"]), abs=0.005)


def test_two_f_adb_matches_gstpeaq(conformance_items):
    """Both use Kabal's interpretation of ADB."""
    for row, reference, test in conformance_items:
        actual_adb = jaxpeaq.movs(reference, test, model="two_f")["DistortedADB"]
        assert actual_adb == pytest.approx(float(row["gst_ADBB"]), abs=1e-3), row["test"]


def test_advanced_matches_gstpeaq_where_the_interpretations_agree(conformance_items):
    for row, reference, test in conformance_items:
        actual = jaxpeaq.movs(reference, test, model="advanced")
        for name in ("SegmentalNMRB", "EHSB"):
            assert actual[name] == pytest.approx(float(row[f"gst_{name}"]), rel=1e-3, abs=1e-3)
        assert actual["RmsModDiffA"] == pytest.approx(float(row["gst_RmsModDiffA"]), rel=0.07)


@pytest.mark.parametrize(("version", "max_rms_error"), [("basic", 0.069), ("advanced", 0.2)])
def test_di_is_closer_to_the_itu_values_than_gstpeaq(third_party_data, conformance_items, version, max_rms_error):
    actual = compare_with_itu(third_party_data / "bs1387", version)
    itu_di = np.array([float(row[f"itu_di_{version}"]) for row, *_ in conformance_items])
    gstpeaq_di = np.array([float(row[f"gst_di_{version}"]) for row, *_ in conformance_items])
    assert [item.expected for item in actual.values()] == list(itu_di)
    rms_error = np.sqrt(np.mean((np.array([item.actual for item in actual.values()]) - itu_di) ** 2))
    assert rms_error < min(max_rms_error, np.sqrt(np.mean((gstpeaq_di - itu_di) ** 2)))


def test_two_f_gives_the_published_example():
    assert networks.two_f(jnp.array([19.872962, 1.912613]))["mushra"] == pytest.approx(52.987, abs=1e-3)
