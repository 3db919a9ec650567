"""`score_batch`, and the metric that averages its grades."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.grading.registry import load_model
from jaxpeaq.metrics import MeanGrades
from tests.support import add_noise, approx_scalar, make_music, run_script

pytestmark = pytest.mark.usefixtures("cpu_backend")

REFERENCE = make_music()
TEST = add_noise(REFERENCE, 45)
# Every batch has this shape and these options, so that one program is compiled.
REFERENCES = np.stack([REFERENCE] * 4)
OPTIONS = {"model": ["two_f", load_model("two_f")], "max_delay": 500}


def test_batch_with_two_models_equals_single_aligned_pairs():
    """The tests are late, attenuated so that the level guard applies, early and padded with NaN, and NaN."""
    tests = np.stack([np.roll(TEST, 480, axis=1), 0.25 * add_noise(REFERENCE, 10), np.roll(TEST, -77, axis=1), TEST])
    tests[2:, :, 70_001:] = np.nan
    actual = jaxpeaq.score_batch(REFERENCES, tests, lengths=[96_000, 96_000, 70_001, 96_000], **OPTIONS)
    assert actual.pop("delay").tolist() == [480, 0, -77, 0]
    pairs = (REFERENCE[:, :-480], TEST[:, :-480]), (REFERENCE, tests[1]), (REFERENCE[:, 77:70_001], TEST[:, 77:70_001])
    for index, pair in enumerate(pairs):
        scores = jaxpeaq.scores(*pair, model="two_f")
        expected = {prefix + name: value for prefix in ("two_f_", "model2_") for name, value in scores.items()}
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            assert actual[name][index] == approx_scalar(value, abs=0.001, rel=0 if "odg" in name else 1e-3), name
    assert actual["two_f_odg"][1] < actual["two_f_unguarded_odg"][1] - 0.01
    assert all(np.isnan(values[3]) for values in actual.values())


@pytest.mark.parametrize(
    ("references", "tests", "options", "message_pattern"),
    [
        (REFERENCE[0], TEST[0], {}, r"\[batch, samples\]"),
        (REFERENCE.T, TEST.T, {}, r"\[batch, samples\]"),
        (REFERENCE.T[None], TEST.T[None], {}, "1 or 2 channels"),
        (REFERENCE[:0], TEST[:0], {}, "nonempty"),
        (REFERENCE, TEST[:1], {}, "batch sizes"),
        (REFERENCE, TEST[:, 1:], {}, "pad or trim"),
        ([REFERENCE[0], REFERENCE[1, 1:]], TEST, {}, "differ in shape"),
        (REFERENCE.astype(np.int16), TEST, {}, "int16"),
        (REFERENCE, 32768 * TEST, {}, "divide 16-bit values"),
        (REFERENCE, TEST, {"lengths": 96_000}, "2 integers"),
        (REFERENCE, TEST, {"lengths": [1.0, 0.5]}, "2 integers"),
        (REFERENCE, TEST, {"max_delay": -1}, "max_delay"),
        (REFERENCE, TEST, {"max_delay": 0.05}, "number of samples"),
        (REFERENCE, TEST, {"model": "basic,basci"}, "unknown model"),
        (REFERENCE, TEST, {"listening": jaxpeaq.Listening(920)}, "playback level"),
    ],
)
def test_invalid_batch_raises_an_error_that_names_the_cause(references, tests, options, message_pattern):
    with pytest.raises(jaxpeaq.InputError, match=message_pattern):
        jaxpeaq.score_batch(references, tests, **options)


def test_metric_weights_clips_equally_and_counts_unmeasurable_ones():
    references, tests = REFERENCES, np.stack([add_noise(REFERENCE, snr) for snr in (30, 40, 50, 60)])
    lengths, mask = np.array([96_000, 24_000, 60_000, 96_000]), np.array([True, True, True, False])
    full_grades, padded_grades = (
        jaxpeaq.score_batch(references, tests, lengths=x, **OPTIONS)["two_f_odg"] for x in (None, lengths)
    )
    first, second = MeanGrades(**OPTIONS).update(references, tests), MeanGrades(**OPTIONS)
    assert np.isnan(second.compute()["two_f_odg"])
    second.update(references, tests, lengths=lengths, mask=mask)
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), first, second)
    reduced = jax.vmap(lambda metric: jax.lax.psum(metric, "devices"), out_axes=None, axis_name="devices")(stacked)
    for metric in (first.merge(second), jax.jit(MeanGrades.merge)(second, first), reduced):
        result = metric.compute()
        assert result["two_f_odg"] == approx_scalar(np.mean([*full_grades, *padded_grades[::2]]), abs=1e-5)
        assert (result["measured_count"], result["unmeasurable_count"]) == (6, 1)
    assert first.compute()["measured_count"] == 4
    first.reset()
    assert first.merge(second).compute() == second.compute()
    with pytest.raises(jaxpeaq.InputError, match="mask has shape"):
        first.update(references, tests, mask=mask[:, None])
    with pytest.raises(jaxpeaq.InputError, match="cannot merge"):
        first.merge(MeanGrades(max_delay=1))


def test_sharded_batch_is_not_gathered():
    run_script("check_sharded_batch", device_count=4)
