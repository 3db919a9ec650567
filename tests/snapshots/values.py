"""Snapshot values on synthesised pairs. They detect regressions, and do not establish correctness.

python -m tests.snapshots.values    rewrites values.json, after a change that is intended to alter them
"""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy.signal import lfilter

import jaxpeaq
from jaxpeaq.grading.model import Model
from jaxpeaq.grading.networks import MUSHRA_GRADE_NAMES, two_f
from jaxpeaq.output_variables import MOV_FUNCTIONS
from jaxpeaq.per_frame import QUANTITIES
from tests.support import add_noise, make_music

SNAPSHOT_PATH = Path(__file__).with_name("values.json")
SAMPLE_COUNT = 90_001


def make_pairs():
    """Returns (reference, test) by the pair's key in values.json."""
    reference = make_music()[:, :SAMPLE_COUNT]
    paused = reference * (np.abs(np.arange(SAMPLE_COUNT) - 50_000) > 6000)
    narrowed = np.float32([[0.9, 0.1], [0.2, 0.7]]) @ reference
    return {
        "faint hiss": (reference, add_noise(reference, 48)),
        "dull and narrow": (reference, add_noise(np.float32(lfilter([0.4], [1, -0.6], narrowed)), 60)),
        "quantised, with a pause": (paused, np.round(paused * 200) / 200),
        "mono": (reference[0], add_noise(reference[0], 40)),
    }


def summarise_array(array):
    """Returns the shape, the mean absolute value and 12 evenly spaced elements of `array`."""
    array = np.asarray(array, float)
    sampled_values = array.ravel()[np.linspace(0.1 * array.size, array.size - 1, 12).astype(int)]
    return {"shape": list(array.shape), "mean size": np.abs(array).mean(), "values": sampled_values.tolist()}


def compute_scores_snapshot(model, transform=lambda function: function):
    selected_pairs = {
        name: pair for name, pair in make_pairs().items() if name != "mono" or model in ("basic", "attention")
    }
    compute_scores = transform(partial(jaxpeaq.scores, model=model))
    return {
        name: {key: float(value) for key, value in compute_scores(*pair).items()}
        for name, pair in selected_pairs.items()
    }


def compute_all_movs():
    """Includes the MOVs that no built-in model uses, which users' fitted models may name."""
    model = Model(tuple(MOV_FUNCTIONS), MUSHRA_GRADE_NAMES, two_f)
    compute_movs = jax.jit(partial(jaxpeaq.movs, model=model))
    stereo_pairs = {name: pair for name, pair in make_pairs().items() if name != "mono"}
    return {name: {mov: float(x) for mov, x in compute_movs(*pair).items()} for name, pair in stereo_pairs.items()}


def compute_pipeline_snapshot():
    """Covers what precedes and follows the model for files: alignment, resampling, lost ends and the level guard."""
    reference = make_music(4.0)
    test = add_noise(reference, 45)
    tests = {
        "late": np.pad(test, ((0, 0), (1105, 0))),
        "lost start": test[:, 20_000:],
        "quiet": 0.5 * test,
        "jump": np.delete(test, slice(90_000, 92_400), axis=1),
    }
    rows = jaxpeaq.score_arrays([(reference, signal) for signal in tests.values()], sample_rate=44_100, model="two_f")
    return {name: {key: row[key] for key in ("mushra", "delay")} for name, row in zip(tests, rows, strict=True)}


def compute_loss_snapshot():
    value, gradients = jax.jit(jax.value_and_grad(jaxpeaq.loss, (0, 1)))(*make_pairs()["dull and narrow"])
    return {
        "loss": summarise_array([value]),
        "by reference": summarise_array(gradients[0]),
        "by test": summarise_array(gradients[1]),
    }


def compute_frames_snapshot():
    quantities = jaxpeaq.frames(*make_pairs()["dull and narrow"], list(QUANTITIES))
    return {name: summarise_array(value) for name, value in quantities.items()}


GROUPS = {
    **{model: partial(compute_scores_snapshot, model) for model in jaxpeaq.MODEL_NAMES},
    "loss": compute_loss_snapshot,
    "frames": compute_frames_snapshot,
    "all movs": compute_all_movs,
    "pipeline": compute_pipeline_snapshot,
}

if __name__ == "__main__":
    SNAPSHOT_PATH.write_text(json.dumps({name: compute() for name, compute in GROUPS.items()}, indent=1) + "\n")
