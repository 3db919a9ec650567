"""Outputs against values.json. The tolerances allow for another processor's rounding."""

import hashlib
import json

import jax
import pytest

import jaxpeaq
from jaxpeaq.ops.backends import ACCELERATOR, use_backend
from jaxpeaq.output_variables import MOV_FUNCTIONS
from jaxpeaq.scoring.records import ARITHMETIC_VERSION
from tests.snapshots.values import GROUPS, SNAPSHOT_PATH

SNAPSHOTS = json.loads(SNAPSHOT_PATH.read_text())


def assert_scores_match(actual, group):
    assert actual.keys() == SNAPSHOTS[group].keys()
    for pair, expected in SNAPSHOTS[group].items():
        assert actual[pair] == pytest.approx(expected, rel=3e-4, abs=1e-4), pair


@pytest.mark.parametrize("model", jaxpeaq.MODEL_NAMES)
def test_movs_and_grades_match_the_snapshot(model):
    assert_scores_match(GROUPS[model](), model)


@pytest.mark.parametrize("model", jaxpeaq.MODEL_NAMES)
def test_movs_and_grades_match_the_snapshot_with_the_accelerator_backend(model):
    with use_backend(ACCELERATOR):
        assert_scores_match(GROUPS[model](jax.jit), model)


def test_every_mov_matches_the_snapshot(active_backend):
    assert all(movs.keys() == MOV_FUNCTIONS.keys() for movs in SNAPSHOTS["all movs"].values())
    assert_scores_match(GROUPS["all movs"](), "all movs")


@pytest.mark.parametrize("group", ["loss", "frames"])
def test_array_summaries_match_the_snapshot(group, active_backend):
    actual = GROUPS[group]()
    assert actual.keys() == SNAPSHOTS[group].keys()
    for name, expected in SNAPSHOTS[group].items():
        assert actual[name]["shape"] == expected["shape"], name
        assert actual[name]["mean size"] == pytest.approx(expected["mean size"], rel=3e-4), name
        # The snapshot is from the CPU backend. The other backend's rounding error scales with the array's magnitude.
        absolute_tolerance = (
            3e-4 * expected["mean size"] if active_backend == ACCELERATOR else 1e-4 * min(expected["mean size"], 1)
        )
        expected_values = pytest.approx(expected["values"], rel=3e-3, abs=absolute_tolerance)
        assert actual[name]["values"] == expected_values, name


def test_file_pipeline_matches_the_snapshot():
    assert_scores_match(GROUPS["pipeline"](), "pipeline")


def test_changed_snapshots_need_a_new_arithmetic_version():
    """If values have moved, increment the version and add its digest. If some were only added, replace the digest."""
    digests_by_version = {1: "d6506053170c3777", 2: "bb1216d38080bd2f"}
    assert hashlib.sha256(json.dumps(SNAPSHOTS).encode()).hexdigest()[:16] == digests_by_version[ARITHMETIC_VERSION]
