"""The tuned JAX code against the NumPy reference implementation, and that implementation against GstPEAQ."""

from functools import cache

import numpy as np
import pytest
from scipy.signal import butter, sosfilt

import jaxpeaq
from tests import numpy_peaq
from tests.numpy_peaq import fft_ear, filter_bank_ear, networks, patterns
from tests.numpy_peaq.ear_common import FULL_SCALE
from tests.support import SAMPLE_RATE, add_noise, load_audio, make_music, read_csv_rows

NUMPY_MODELS = {"basic": numpy_peaq.compute_basic, "advanced": numpy_peaq.compute_advanced}
NETWORKS = {"basic": networks.BASIC, "advanced": networks.ADVANCED}

MOV_TOLERANCES = {
    "BandwidthRefB": {"abs": 0.02},  # Rounding may move one frame's bandwidth by one or two FFT bins.
    "BandwidthTestB": {"abs": 0.02},
    "TotalNMRB": {"abs": 5e-5},
    "SegmentalNMRB": {"abs": 5e-5},
    "RelDistFramesB": {"abs": 1e-6},
    "WinModDiff1B": {"rel": 3e-5},
    "AvgModDiff1B": {"rel": 3e-5},
    "AvgModDiff2B": {"rel": 5e-5},
    "RmsNoiseLoudB": {"rel": 3e-5},
    "MFPDB": {"abs": 1e-5},
    "ADBB": {"abs": 1e-5},
    "EHSB": {"rel": 3e-4, "abs": 1e-6},  # The logarithm gives the weakest bins, and their rounding, full weight.
    "RmsModDiffA": {"rel": 5e-5},
    "RmsNoiseLoudAsymA": {"rel": 5e-5},
    "AvgLinDistA": {"rel": 5e-5},
}

# Table 8 gives the filters' frequencies to 0.01 Hz, and jaxpeaq computes them: that is half of the bank's error.
STAGE_TOLERANCES = {
    "excitation": {"rtol": 3e-5},
    "adapted_excitation": {"rtol": 3e-5},
    "specific_loudness": {"rtol": 0, "atol": 1e-5},
    "modulation": {"rtol": 1e-5, "atol": 1e-4},
    "bank_excitation": {"rtol": 1e-3},
    "bank_modulation": {"rtol": 1e-3, "atol": 4e-3},
    "noise_to_mask": {"rtol": 2e-4, "atol": 2e-5},
}

_SLOPE_ROUNDING_REASON = (
    "before an onset from digital silence, jaxpeaq's filter bank takes its slopes from rounding noise, not from 0"
)
DISAGREEMENTS = {
    ("silence at both ends", "RmsModDiffA"): _SLOPE_ROUNDING_REASON,
    ("silence at both ends", "RmsNoiseLoudAsymA"): _SLOPE_ROUNDING_REASON,
    ("silence at both ends", "AvgLinDistA"): _SLOPE_ROUNDING_REASON,
}


def apply_low_pass(audio, cutoff_hz):
    return sosfilt(butter(12, cutoff_hz, fs=SAMPLE_RATE, output="sos"), audio)


def make_noise_floor(shape, rms_steps):
    return np.random.default_rng(3).standard_normal(shape) * rms_steps / FULL_SCALE


@cache
def make_recording():
    """Returns music with a noise floor, which makes it wideband."""
    return add_noise(make_music(2.0), 45, seed=1)


def pad_with_silence(audio):
    """The signal starts after 0.5 s, so that the data boundary and the loudness threshold select the frames."""
    return np.pad(audio[:, :70_000], ((0, 0), (33_000, 20_001)))


def insert_pause(audio):
    return audio * (np.abs(np.arange(audio.shape[1]) - 60_000) > 8_000)


PAIRS = {  # From a recording to (reference, test, level).
    "noise, no partial frame": lambda x: (x[:, : 90 * 1024], add_noise(x[:, : 90 * 1024], 40), 92.0),
    "low-pass": lambda x: (x, apply_low_pass(x, 11_000), 92.0),
    "quantised mono": lambda x: (x[:1], np.round(x[:1] * 128) / 128, 92.0),
    "hiss at both ends": lambda x: (
        pad_with_silence(x) + (floor := make_noise_floor((2, 123_001), 2)),
        pad_with_silence(add_noise(x, 40)) + floor,
        92.0,
    ),
    "silence at both ends": lambda x: (pad_with_silence(x), add_noise(pad_with_silence(x), 50), 92.0),
    "pause, lower gain": lambda x: (insert_pause(x), 0.7 * apply_low_pass(insert_pause(x), 14_000), 92.0),
    "narrowband": lambda x: (apply_low_pass(x, 3_000), add_noise(apply_low_pass(x, 2_000), 30), 92.0),
    "quiet playback, one attenuated channel": lambda x: (x * [[1], [0.01]], add_noise(x * [[1], [0.01]], 40), 70.0),
}
# Mono would compile Advanced once more, and the pause would repeat the disagreement over its slopes.
BASIC_ONLY_PAIRS = "quantised mono", "pause, lower gain"
CASES = [(model, pair) for model in NETWORKS for pair in PAIRS if model == "basic" or pair not in BASIC_ONLY_PAIRS]


@cache
def synthesise_pair(pair):
    reference, test, level = PAIRS[pair](make_recording())
    return np.float32(reference), np.float32(test), level


@cache
def compute_numpy_scores(model, pair):
    return NUMPY_MODELS[model](*synthesise_pair(pair))


@cache
def compute_jax_scores(function, model, pair):
    reference, test, level = synthesise_pair(pair)
    return function(reference, test, model=model, listening=jaxpeaq.Listening(level=level))


@pytest.mark.parametrize(
    ("model", "pair", "name"), [(model, pair, name) for model, pair in CASES for name in NETWORKS[model].inputs]
)
def test_movs_match_numpy_peaq(request, model, pair, name):
    if reason := DISAGREEMENTS.get((pair, name)):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    expected = pytest.approx(compute_numpy_scores(model, pair)[name], **MOV_TOLERANCES[name])
    assert float(compute_jax_scores(jaxpeaq.movs, model, pair)[name]) == expected


@pytest.mark.parametrize("model", NETWORKS)
@pytest.mark.parametrize("pair", ["noise, no partial frame", "low-pass", "hiss at both ends"])
def test_grades_match_numpy_peaq_within_the_network_input_ranges(model, pair):
    expected, actual = compute_numpy_scores(model, pair), compute_jax_scores(jaxpeaq.scores, model, pair)
    assert all(amin <= expected[name] <= amax for name, (amin, amax, _) in NETWORKS[model].inputs.items())
    for name in ("di", "odg"):
        assert float(actual[name]) == pytest.approx(expected[name], abs=1e-4)


@pytest.mark.parametrize("model", NETWORKS)
def test_unguarded_grade_matches_numpy_peaq_outside_the_network_input_ranges(model):
    expected, actual = (
        compute_numpy_scores(model, "narrowband"),
        compute_jax_scores(jaxpeaq.scores, model, "narrowband"),
    )
    assert not all(amin <= expected[name] <= amax for name, (amin, amax, _) in NETWORKS[model].inputs.items())
    assert float(actual["unguarded_di"]) == pytest.approx(expected["di"], abs=2e-3)


def compute_numpy_stages(reference, test, level):
    """For one channel. Each is [signal, frames, bands], but the noise-to-mask ratio has no signal axis."""
    signals = np.float64([reference, test]) * FULL_SCALE
    spectra = [fft_ear.compute_spectrum(t, level) for t in signals]
    ears = [fft_ear.run_ear_model(F, res=0.25) for F in spectra]
    bank_ears = [filter_bank_ear.run_ear_model(x, level) for x in signals]
    return {
        "excitation": [ear.E for ear in ears],
        "adapted_excitation": patterns.adapt_patterns(*ears),
        "specific_loudness": [
            np.maximum(patterns.compute_specific_loudness(ear), 0) for ear in ears
        ],  # as eq. 59 sums it
        "modulation": [patterns.compute_modulation(ear)[0] for ear in ears],
        "bank_excitation": [ear.E for ear in bank_ears],
        "bank_modulation": [patterns.compute_modulation(ear)[0] for ear in bank_ears],
        "noise_to_mask": fft_ear.compute_noise(*spectra, res=0.25) / fft_ear.compute_mask(ears[0].E, res=0.25),
    }


@pytest.fixture(scope="module")
def stage_outputs():
    reference, level = make_recording(), 85.0
    test = np.float32(add_noise(0.8 * apply_low_pass(reference, 11_000), 40))
    actual = jaxpeaq.frames(reference, test, list(STAGE_TOLERANCES), listening=jaxpeaq.Listening(level=level))
    return actual, [compute_numpy_stages(*channel, level) for channel in zip(reference, test, strict=True)]


@pytest.mark.parametrize("name", STAGE_TOLERANCES)
def test_stages_match_numpy_peaq(stage_outputs, name):
    actual, channel_stages = stage_outputs
    expected = np.moveaxis([channel[name] for channel in channel_stages], (-2, 0), (0, -2))
    # The file's start is an onset from digital silence too. Every MOV excludes the filter bank's first 0.5 s.
    start_frame = 125 if name.startswith("bank") else 0
    np.testing.assert_allclose(actual[name][start_frame:], expected[start_frame:], **STAGE_TOLERANCES[name])


@pytest.fixture(scope="module")
def gstpeaq_rows(third_party_data):
    return read_csv_rows(third_party_data / "bs1387" / "expected.csv")


@pytest.mark.parametrize(("model", "excluded_mov"), [("basic", "ADBB"), ("advanced", "AvgLinDistA")])
def test_numpy_peaq_matches_gstpeaq(third_party_data, gstpeaq_rows, monkeypatch, model, excluded_mov):
    # With GstPEAQ's interpretation of three constants, the filter bank must match its values too.
    monkeypatch.setattr(filter_bank_ear, "SLOPE_DECAY", 1 - filter_bank_ear.SLOPE_DECAY)
    monkeypatch.setattr(filter_bank_ear, "FRAME_END", 5)
    monkeypatch.setattr(filter_bank_ear, "TAU_100", 0.020)
    (row,) = (row for row in gstpeaq_rows if row["test"] == "gcodcla.flac")
    actual = NUMPY_MODELS[model](
        *(load_audio(third_party_data / "bs1387" / row[column]) for column in ("reference", "test"))
    )
    for name in NETWORKS[model].inputs.keys() - {excluded_mov}:
        assert actual[name] == pytest.approx(float(row[f"gst_{name}"]), rel=1e-5, abs=1e-6), name


def test_numpy_networks_match_gstpeaq(gstpeaq_rows):
    amin, amax, wx = networks.ADVANCED.inputs["RmsModDiffA"]
    misprint = {"RmsModDiffA": (amin, amax, (wx[0], -39.013052, *wx[2:]))}  # See docs/conformance.md.
    gstpeaq_networks = NETWORKS | {"advanced": networks.ADVANCED._replace(inputs=networks.ADVANCED.inputs | misprint)}
    for row in gstpeaq_rows:
        for model, network in gstpeaq_networks.items():
            actual = networks.compute_grades(network, {name: float(row[f"gst_{name}"]) for name in network.inputs})
            assert actual["di"] == pytest.approx(float(row[f"gst_di_{model}"]), abs=6e-4)  # It prints three decimals.
