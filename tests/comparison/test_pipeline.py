"""End-to-end comparisons of simulated score tables."""

import base64
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup

from jaxpeaq.comparison.outputs import check_outputs, write_comparison
from jaxpeaq.comparison.page import write_page
from jaxpeaq.comparison.pipeline import ComparisonOptions, compare_conditions
from jaxpeaq.comparison.sections import format_comparison
from jaxpeaq.errors import InputError
from jaxpeaq.io.ratings.reading import read_ratings
from jaxpeaq.io.tables.table import encode_csv_row
from tests.support import run_command


def make_ladder_rows(codecs=(("old", 1), ("new", 0.8)), item_count=8):
    """Each codec is a name and its bit rate relative to the first codec's at equal quality."""
    rng = np.random.default_rng(0)
    return [
        {"item": f"i{item}", "codec": codec, "kbps": kbps, "odg": round(grade + rng.normal(0, 0.01), 4)}
        for item in range(item_count)
        for codec, bitrate_ratio in codecs
        for kbps in (32, 64, 128)
        for grade in [np.log2(kbps / bitrate_ratio) - 7.5 - 0.1 * item]
    ]


def write_table(path, rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    path.write_bytes(
        b"".join(map(encode_csv_row, [names, *([str(row.get(name, "")) for name in names] for row in rows)]))
    )
    return path


def read_strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.fixture
def run_comparison(tmp_path):
    """Returns a function that runs a comparison, and checks that its text and JSON can be written."""

    def run_comparison(rows, ratings=None, **options):
        result = compare_conditions(write_table(tmp_path / "s.csv", rows), ComparisonOptions(**options), ratings)
        write_comparison(result, tmp_path / "out.json")
        assert read_strict_json(tmp_path / "out.json")["verdict"] in format_comparison(
            result
        ) and "nan" not in format_comparison(result)
        return result

    return run_comparison


def test_command_writes_stable_json_and_a_self_contained_page(tmp_path):
    rows = [row | {"worst_at": 75.25, "warnings": "level"} for row in make_ladder_rows()]
    write_table(tmp_path / "s.csv", [*rows, {"item": "lost", "codec": "new", "kbps": 32, "error": "no such file"}])
    stdout, _ = run_command(
        "compare", "--scores=s.csv", "--target=-1.85", "--output=c.json", "--report=c.html", cwd=tmp_path
    )
    result = read_strict_json(tmp_path / "c.json")
    (bd,), difference = result["bd_rate"], result["differences"][0]
    assert (bd["a"], bd["b"], result["version"]) == ("old", "new", 1) and -21 < bd["low"] < -20 < bd["high"] < -19
    assert (
        (difference["a"], difference["b"]) == ("old-32", "old-64")
        and difference["low"] < 1 < difference["high"]
        and difference["p"] < 1e-6
    )
    assert [estimate["kbps"] for estimate in result["rate_at_target"]] == pytest.approx([64, 51.2], rel=0.01)
    assert stdout.startswith(f"Over 8 items, for the same odg, new needs {-bd['percent']:.1f}% fewer bits than old")
    page = BeautifulSoup((tmp_path / "c.html").read_text(), "html.parser")
    assert all(text in page.text for text in (result["verdict"], "1:15.2", "level differs", "no such file"))
    assert not page.select("script, link, a") and page.img["src"].startswith("data:")
    check_outputs(tmp_path / "c.json", tmp_path / "c.html", [])


def test_outputs_do_not_replace_inputs_or_foreign_files(tmp_path):
    scores, foreign_path = write_table(tmp_path / "s.csv", make_ladder_rows()), tmp_path / "notes.html"
    foreign_path.write_text("<p>made with jax-audio-quality comparison</p>")
    (tmp_path / "link").symlink_to(scores)
    new_path = tmp_path / "new"
    for outputs in (
        (scores, None),
        (None, tmp_path / "link"),
        (None, foreign_path),
        (foreign_path, None),
        (new_path, new_path),
        (tmp_path, None),
    ):
        with pytest.raises(InputError, match="choose another"):
            check_outputs(*outputs, [scores])


def test_modified_or_swapped_outputs_are_not_replaced(run_comparison, tmp_path):
    json_path, page_path = tmp_path / "out.json", tmp_path / "r.html"
    write_page(run_comparison(make_ladder_rows()), page_path)
    check_outputs(json_path, page_path, [])
    (renamed_page_path := tmp_path / "page.json").write_bytes(page_path.read_bytes())
    for outputs in ((renamed_page_path, None), (None, json_path)):
        with pytest.raises(InputError, match="was not written as"):
            check_outputs(*outputs, [])
    for outputs, path in (((json_path, None), json_path), ((None, page_path), page_path)):
        path.write_bytes(path.read_bytes().replace(b"old", b"baseline"))
        with pytest.raises(InputError, match="was modified"):
            check_outputs(*outputs, [])


@pytest.mark.parametrize("bitrates", [(32, 64, 128), (64,)])
def test_names_are_escaped_in_the_page_and_the_figure(run_comparison, tmp_path, bitrates):
    names = "<script>alert(1)</script>", r"_$\frac{$ {{7*7}}", "=1+1 音声\x1b[2J"
    result = run_comparison(
        [row for row in make_ladder_rows(tuple(zip(names, (1, 0.9, 0.8), strict=True))) if row["kbps"] in bitrates]
    )
    write_page(result, tmp_path / "r.html")
    page = BeautifulSoup((tmp_path / "r.html").read_text(), "html.parser")
    figure_text = "".join(ElementTree.fromstring(base64.b64decode(page.img["src"].partition(",")[2])).itertext())
    assert not page.script and "\x1b" not in format_comparison(result)
    assert all(name[:6] in text for name in names for text in (page.text, figure_text)) and names[1] in page.text


def test_equivalent_table_formats_give_the_same_result(run_comparison, tmp_path):
    rows = make_ladder_rows()
    expected = run_comparison(rows)
    (tmp_path / "s.json").write_text(json.dumps([row | {"error": None} for row in rows]))
    localised_lines = [f"{r['item']};{r['codec']};{r['kbps']} kbps;{r['odg']}".replace(".", ",") for r in rows]
    (tmp_path / "typed.csv").write_text(
        "\n".join(["Results", "Item;Codec;KBPS;ODG", *localised_lines[:-1], localised_lines[-1].upper()])
    )
    variants = [compare_conditions(tmp_path / name, ComparisonOptions()) for name in ("s.json", "typed.csv")]
    variants += [
        run_comparison(rows + 3 * rows[:5]),
        run_comparison([row | {"condition": row["codec"]} for row in rows]),
    ]
    variants += [run_comparison([*rows, {"item": "Total", "kbps": 3584, "odg": -80}])]
    variants += [
        run_comparison([row | {"reference": row["item"], "item": row["item"] * (row["kbps"] > 32)} for row in rows])
    ]
    for variant in variants:
        assert (variant.items, len(variant.conditions)) == (8, 6)
        assert variant.verdict == expected.verdict and variant.bd_rate[0].percent == pytest.approx(
            expected.bd_rate[0].percent
        )
        assert [d.p for d in variant.differences] == pytest.approx([d.p for d in expected.differences])


def test_measured_bitrates_are_used_unless_nominal_rates_is_set(run_comparison):
    rows = [row | {"actual_kbps": row["kbps"] * (1.25 if row["codec"] == "new" else 1)} for row in make_ladder_rows()]
    assert (
        run_comparison(rows).bd_rate[0].percent == pytest.approx(0, abs=0.5)
        and "could be chance" in run_comparison(rows).verdict
    )
    assert run_comparison(rows, nominal_rates=True).bd_rate[0].percent == pytest.approx(-20, abs=0.5)


def test_per_file_bitrates_are_labelled_by_rank(run_comparison):
    result = run_comparison(
        [row | {"kbps": row["kbps"] * (1 + int(row["item"][1]) / 50)} for row in make_ladder_rows()]
    )
    assert result.bd_rate[0].percent == pytest.approx(-20, abs=0.5) and result.conditions[2].name == "old-#3"


def test_failures_on_difficult_items_do_not_improve_the_rank(run_comparison):
    rows = [r | {"odg": ""} if r["codec"] == "old" and r["item"] > "i3" else r for r in make_ladder_rows(item_count=10)]
    result = run_comparison(
        [row | {"odg": row["odg"] and row["odg"] - int(row["item"][1])} for row in rows if row["kbps"] == 64]
    )
    old, new = result.conditions
    assert old.mean > new.mean and (new.rank, old.failed) == (1, 6) and "new-64 is better than old-64" in result.verdict
    assert (
        run_comparison(rows).bd_rate[0].percent == pytest.approx(-20, abs=1)
        and run_comparison(rows).bd_rate[0].items == 4
    )


def test_score_column_and_direction_are_inferred(run_comparison):
    assert not run_comparison([{"item": "a", "condition": "x", "packet_loss_mushra": 50}]).lower_is_better
    rows = [{"seed": 1, "snr": 3, "mel_distance": -row["odg"]} | row for row in make_ladder_rows()]
    by_grade = run_comparison(rows)
    assert (
        by_grade.column == "odg"
        and run_comparison([{"input_odg": 0, "basic_odg": r.pop("odg")} | r for r in map(dict, rows)]).column
        == "basic_odg"
    )
    by_distance = run_comparison(
        [{name: value for name, value in row.items() if name != "odg"} for row in rows], target=1
    )
    assert by_distance.lower_is_better and by_distance.bd_rate[0].percent == pytest.approx(by_grade.bd_rate[0].percent)
    assert by_distance.rate_at_target[1].kbps == pytest.approx(by_grade.rate_at_target[1].kbps)
    assert by_distance.worst[0][:2] == by_grade.worst[0][:2] == ("i7", "old-32")
    assert "not monotone" in run_comparison(rows, column="Mel Distance", lower_is_better=False).verdict


@pytest.mark.parametrize("test", ["{c}/{i}.wav", "out/{i}/{c}.wav", "ref/{i}_{c}.wav", "ref/{i}.{c}"])
def test_conditions_are_inferred_from_test_paths(run_comparison, test):
    rows = [
        {"reference": f"ref/{i}.wav", "test": test.format(i=i, c=c), "odg": -1} for i in "xy" for c in ("aac", "mp3")
    ]
    result = run_comparison(rows)
    assert [(d.a, d.b, d.items) for d in result.differences] == [("aac", "mp3", 2)] and "same score" in result.verdict


def test_single_item_or_condition_gives_no_significance_claim(run_comparison):
    result = run_comparison(make_ladder_rows(item_count=1))
    assert "one item" in result.verdict and np.isnan([d.p for d in result.differences]).all()
    assert "only old-32" in run_comparison(make_ladder_rows()[::6]).verdict


def test_over_100_conditions_are_compared_with_one_baseline(run_comparison):
    rng = np.random.default_rng(0)
    rows = [{"item": i, "condition": f"c{c}", "odg": rng.normal()} for i in range(4) for c in range(101)]
    result = run_comparison(rows)
    assert len(result.differences) == 100 and "no condition is clearly the best" in result.verdict
    assert {d.a for d in run_comparison(rows, baseline="C7").differences} == {"c7"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s.csv", "item,condition,odg\n", "no scores"),
        ("s.csv", "reference,test,kbps\na,b,64", "run launch.score"),
        ("s.csv", "item,condition,odg,error\na,x,,too short", "no row has a score in `odg`: too short"),
        ("s.csv", "item,condition,odg\na,x,1\nb,x,oops", "line 3: `odg`"),
        ("s.csv", "item,condition,odg\na,x,1\n,x,2", "line 3: `item` is empty"),
        ("s.csv", "item;condition;score\na;x;987\nb;x;1,234", "could be 1.234 or 1234"),
        ("s.json", '{"odg": 1}', "a list"),
        ("s.json", '[{"odg": 1}]', "need `item`"),
        ("s.json", "[" * 5000, "not valid JSON"),
    ],
    ids=range(9),
)
def test_invalid_table_error_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        compare_conditions(tmp_path / name, ComparisonOptions())


def test_screening_is_always_reported_but_applied_only_on_request(run_comparison, tmp_path):
    rows = [row | {"condition": f"{row['codec']}{row['kbps']}"} for row in make_ladder_rows()]
    ratings = []
    for listener, slope, reference_score in (("good", 20, 100), ("careless", -30, 50)):
        scores = [(r["item"], r["condition"], 50 + slope * (r["odg"] + 1.7)) for r in rows] + [
            ("i0", "reference", reference_score)
        ]
        ratings += [{"listener": listener, "item": i, "condition": c, "score": score} for i, c, score in scores]
    ratings = read_ratings(write_table(tmp_path / "ratings.csv", ratings), require_files=False)
    unscreened, screened = run_comparison(rows, ratings).ratings, run_comparison(rows, ratings, screen=True).ratings
    assert unscreened.rejected == [("careless", ["rated the hidden reference below 90 in 1 of 1 trials"])]
    assert [result.agreement[0].within_items.value for result in (unscreened, screened)] == pytest.approx([-1, 1])
    with pytest.raises(InputError, match="has 0 of the stimuli"):
        run_comparison(make_ladder_rows(), ratings)


def test_zimtohrli_correlation_with_real_ratings_matches_the_known_value(third_party_data, tmp_path):
    """Zimtohrli's Pearson correlation with this test is known to be 0.59. The table is copied away from its audio."""
    (tmp_path / "peers.csv").write_bytes((third_party_data / "binaural-scenes/peers.csv").read_bytes())
    result = compare_conditions(
        tmp_path / "peers.csv", ComparisonOptions(), read_ratings(third_party_data / "binaural-scenes/ratings.csv")
    )
    by_column = {agreement.column: agreement for agreement in result.ratings.agreement}
    assert "lag" not in by_column and by_column["zimtohrli"].pearson.value == pytest.approx(0.59, abs=0.005)


@pytest.mark.parametrize("item_count", [1, 3])
@pytest.mark.parametrize(("column", "sign"), [("odg", 1), ("distance", -1)])
@pytest.mark.parametrize("codecs", [("alpha", "beta"), ("beta", "alpha")])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_conclusion_states_the_width_of_a_small_overlap(run_comparison, item_count, column, sign, codecs):
    def get_conclusion(beta_scores):
        scores = {"alpha": (-3.6, -3.1, -2.5, -1.8), "beta": beta_scores}
        rows = [
            {"item": item, "codec": codec, "kbps": kbps, column: sign * score}
            for item in range(item_count)
            for codec in codecs
            for kbps, score in zip((32, 48, 64, 96), scores[codec], strict=True)
        ]
        return run_comparison(rows).verdict

    small_overlap = get_conclusion((-1.82, -1.2, -0.7, -0.3))
    assert "beta needs 66.2% fewer bits than alpha" in small_overlap
    assert small_overlap.endswith(f", but the curves share only 0.02 {column}.")
    wide_overlap = get_conclusion((-3.5, -2.8, -2.1, -1.5))
    assert "beta needs 15.8% fewer bits than alpha" in wide_overlap and "share only" not in wide_overlap


def test_command_prints_no_warning_for_a_single_item(tmp_path):
    write_table(tmp_path / "s.csv", make_ladder_rows(item_count=1))
    stdout, stderr = run_command("compare", "--scores=s.csv", "--output=c.json", "--report=c.html", cwd=tmp_path)
    assert stdout.startswith("On one item") and "Warning" not in stderr
