"""Saturated columns, families of comparisons, disagreement between measures, and directions, on simulated scores."""

import numpy as np
import pytest

from benchmarks.coverage import measure_false_positive_rates
from jaxpeaq.comparison.measure_table import encode_measure_table
from jaxpeaq.comparison.pipeline import ComparisonOptions, build_comparison, compare_conditions, load_input
from jaxpeaq.comparison.score_columns import parse_directions
from jaxpeaq.comparison.sections import format_comparison
from jaxpeaq.errors import InputError
from tests.comparison.test_pipeline import make_ladder_rows, write_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def compare_rows(tmp_path):
    return lambda rows, **options: compare_conditions(
        write_table(tmp_path / "s.csv", rows), ComparisonOptions(**options)
    )


def make_separation_rows(*, with_mushra):
    """Basic's grades are at the bottom of the scale, and happen to rank the anchor first."""
    rng, rows = np.random.default_rng(0), []
    for item in range(8):
        for condition, odg, mushra in (("anchor", -3.8, 16), ("good", -3.85, 74), ("fair", -3.9, 45)):
            rows.append({"item": item, "condition": condition, "basic_odg": odg + rng.normal(0, 0.01), "basic_di": odg})
            if with_mushra:
                mushra += rng.normal(0, 3)
                rows[-1] |= {"mushra_mushra": mushra, "mushra_odg": (mushra - 100) / 25}
    return rows


def test_a_saturated_column_is_replaced_by_one_that_can_rank(compare_rows):
    rows = make_separation_rows(with_mushra=True)
    result = compare_rows(rows)
    assert result.verdict.startswith("By mushra_mushra, good is the best")
    assert "since basic_odg cannot rank these conditions: all 3 are saturated" in result.verdict
    assert [compare_rows(rows, target=target).column for target in (-1, 80)] == ["mushra_odg", "mushra_mushra"]
    assert compare_rows(rows, column="basic_odg").verdict.endswith("--column=mushra_mushra can.")


def test_there_is_no_ranking_if_no_column_can_rank(compare_rows):
    result = compare_rows(make_separation_rows(with_mushra=False))
    assert result.verdict.startswith("basic_odg cannot rank") and "--model=mushra" in result.verdict
    assert "anchor" not in result.verdict and [condition.rank for condition in result.conditions] == [None] * 3


def test_a_best_condition_far_above_the_saturated_ones_is_still_named(compare_rows):
    rows = make_separation_rows(with_mushra=False)
    verdict = compare_rows([x | {"basic_odg": x["basic_odg"] + 3 * (x["condition"] == "good")} for x in rows]).verdict
    assert verdict.startswith("basic_odg cannot rank these conditions: 2 of 3") and "good is the best" in verdict


def test_codecs_at_the_same_rate_are_one_family(compare_rows):
    rng, gains = np.random.default_rng(0), [0.4, 0.5, 0.7, 1.0, 1.4, 1.9, 2.2, 2.3]
    rows = [
        {"item": item, "codec": codec, "kbps": kbps, "actual_kbps": kbps + 9 * (codec == "opus")}
        | {"odg": -3.4 + kbps / 100 + rng.normal(0, 0.01) + gain * (codec == "opus" and kbps == 64)}
        for item, gain in enumerate(gains)
        for codec in ("mp3", "opus", "aac")
        for kbps in (32, 48, 64, 96, 128)
    ]
    for baseline, family_size, total_count in ((None, 15, 105), ("MP3", 10, 10)):
        result = compare_rows(rows, baseline=baseline)
        family = [d for d in result.differences if d.family == "same_rate"]
        (difference,) = (d for d in family if (d.a, d.b) == ("mp3-64", "opus-64"))
        assert (len(family), len(result.differences)) == (family_size, total_count)
        assert difference.p <= family_size * difference.p_uncorrected < 0.05 < 105 * difference.p_uncorrected
        (line,) = (x for x in format_comparison(result).splitlines() if x.split()[:2] == ["opus-64", "mp3-64"])
        assert "73.0 vs 64.0" in line and line.split()[2] == "opus-64"


def test_a_baseline_codec_with_no_common_rate_is_compared_at_all_rates(compare_rows):
    rows = [row | {"kbps": row["kbps"] + (row["codec"] == "new")} for row in make_ladder_rows()]
    differences = compare_rows(rows, baseline="old").differences
    assert len(differences) == 9 and {(d.a[:3], d.b[:3]) for d in differences} == {("old", "new")}


def test_false_positive_rate_within_a_family_is_consistent_with_five_percent():
    trial_count = 600
    rates = measure_false_positive_rates(item_count=8, trial_count=trial_count)
    assert all(0.01 < rate < 0.05 + 2 * np.sqrt(0.05 * 0.95 / trial_count) for rate in rates.values()), rates


@pytest.mark.parametrize(
    ("bitrate_ratio", "expected"), [(0.82, "18.0% fewer bits"), (1.1, "10.0% more bits"), (0.7, None)]
)
def test_verdict_states_another_models_different_bd_rate(compare_rows, bitrate_ratio, expected):
    rows = [
        {"item": item, "codec": codec, "kbps": kbps, "basic_odg": np.log2(kbps / basic_ratio) - 7.5 - item / 10}
        | {"mushra_mushra": 20 * np.log2(kbps / mushra_ratio) - 60 - item}
        for item in range(3)
        for codec, basic_ratio, mushra_ratio in (("old", 1, 1), ("new", 0.69, bitrate_ratio))
        for kbps in (32, 64, 128)
    ]
    first, _, second = compare_rows(rows).verdict.partition(" The measures disagree: ")
    assert "new needs 31.0% fewer bits than old" in first
    assert second == (f"by mushra_mushra, new needs {expected} than old." if expected else "")


def test_verdict_states_another_measures_different_best_condition(compare_rows):
    rows = [{"item": "a", "condition": name, "odg": odg, "lsd": odg} for name, odg in (("x", -1), ("y", -2))]
    assert compare_rows(rows).verdict.endswith("The measures disagree: by lsd, y ranks first.")
    malformed_rows = [*rows, {"item": "b", "condition": "x", "odg": -1, "lsd": "crashed"}]
    assert "x leads y" in compare_rows(malformed_rows).verdict


@pytest.mark.parametrize("name", ["mel_l1", "mos_error", "value"])
def test_an_unknown_direction_is_an_error_until_it_is_specified(compare_rows, name):
    rows = [{"item": "a", "condition": condition, name: value} for condition, value in (("x", 1), ("y", 2))]
    with pytest.raises(InputError, match=f"direction of {name} is unknown.*--lower_is_better"):
        compare_rows(rows)
    assert "x leads y" in compare_rows(rows, lower_is_better=True).verdict
    assert "y leads x" in compare_rows(rows, directions=parse_directions([f"{name.upper()}:higher"])).verdict
    with pytest.raises(InputError, match="no column `typo`"):
        compare_rows(rows, directions={"typo": True})
    with pytest.raises(InputError, match="COLUMN:lower"):
        parse_directions([name])


@pytest.mark.parametrize("seed", range(40))
def test_degenerate_tables_give_no_numpy_warning(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice(["", "inf", "0", "-1", "-3.9", "-2.5", "-0.3"], rng.integers(1, 6))
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"][: 1 + seed % 2]
    for path in paths:
        rows = [
            {"item": item, "codec": codec, "kbps": 32 << step, "actual_kbps": rng.choice(["", "40"])}
            | {"odg": rng.choice(values), "lsd": rng.choice(values)}
            for item, codec, step in np.ndindex(*rng.integers(1, 4, 3))
        ]
        write_table(path, [rows[0] | {"odg": -1}, *rows[1:]])
    options = ComparisonOptions(max_regression=0.1 if seed % 4 == 3 else None)
    inputs = load_input(paths, options)
    text = format_comparison(build_comparison(inputs, options))
    assert "nan" not in text + encode_measure_table(inputs.load_measures([]), ".md", None).decode()
