"""The table of conditions by measures, on simulated scores."""

import numpy as np
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from scipy import stats

from jaxpeaq.comparison.measure_table import encode_measure_table
from jaxpeaq.comparison.outputs import check_outputs
from jaxpeaq.comparison.pipeline import ComparisonOptions, load_input
from jaxpeaq.errors import InputError
from jaxpeaq.io.manifest import write_output
from jaxpeaq.report.latex import escape_latex
from tests.comparison.test_pipeline import write_table
from tests.support import read_csv_rows, run_command

NAMES = "=a_1 & 50%", "<b>*b*</b> | [x](y) `z`", "c"
NOISE = np.random.default_rng(0).normal(0, 1, (8, 3))
ROWS = [
    {"item": item, "condition": name, "mushra": mushra + NOISE[item, index], "odg": -1, "AvgModDiff1B": 1}
    | {"mel_l1": mel_l1 + NOISE[item, index] / 100, "gst_odg": -3.9 + index / 100}
    for item in range(8)
    for index, (name, mushra, mel_l1) in enumerate(zip(NAMES, (80.5, 79.5, 50), (0.9, 0.7, 0.5), strict=True))
]


@pytest.fixture
def measures(tmp_path):
    options = ComparisonOptions(directions={"mel_l1": True})
    return load_input([write_table(tmp_path / "s.csv", ROWS)], options).load_measures([])


def test_csv_has_each_measures_mean_interval_and_mark(measures, tmp_path):
    write_output(path := tmp_path / "t.csv", encode_measure_table(measures, ".csv", None))
    rows = read_csv_rows(path)
    assert [row["condition"] for row in rows] == [f"'{NAMES[0]}", *NAMES[1:]]
    assert {name: [row[name] for row in rows] for name in rows[0] if name.endswith("_mark")} == {
        "mushra_mark": ["best", "tied", ""],
        "gst_odg_mark": ["saturated"] * 3,
        "mel_l1_mark": ["", "", "best"],
    }
    expected = stats.ttest_1samp(50 + NOISE[:, 2], 0).confidence_interval()
    assert [float(rows[2][f"mushra_{bound}"]) for bound in ("low", "high")] == pytest.approx(expected, rel=1e-5)


def test_markdown_renders_names_as_text(measures):
    text = encode_measure_table(measures, ".md", "# A <i>title</i>").decode()
    page = BeautifulSoup(MarkdownIt().enable("table").render(text), "html.parser")
    assert [cell.text for cell in page.select("th")] == ["System", "MUSHRA ↑", "ODG (gst) ↑", "mel_l1 ↓"]
    assert tuple(cell.text for cell in page.select("td:first-child")) == NAMES and not page.select("b, a, code, i, h1")
    assert (len(page.select("strong")), len(page.select("em"))) == (2, 1) and "ODG (gst) is saturated" in page.p.text


def test_latex_escapes_special_characters():
    assert escape_latex(r"a_b&c%$#{}") == r"a\_b\&c\%\$\#\{\}"
    assert escape_latex(r"[\x]--é β音") == r"{[}\textbackslash{}x{]}-{}-\'{e} $\beta${[U+97F3]}"


@pytest.mark.parametrize("suffix", [".tex", ".md", ".csv"])
def test_only_an_unmodified_table_is_replaced(measures, tmp_path, suffix):
    (path := tmp_path / f"t{suffix}").write_text("condition,odg_mean,odg_low\n")
    with pytest.raises(InputError, match="was not written as"):
        check_outputs(path, None, [])
    path.unlink()
    write_output(path, encode_measure_table(measures, suffix, None))
    check_outputs(path, None, [])
    path.write_bytes(path.read_bytes() + b"edited")
    with pytest.raises(InputError, match="was modified"):
        check_outputs(path, None, [])


def test_an_unknown_suffix_or_direction_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not end in .json, .tex"):
        check_outputs(tmp_path / "t.xlsx", None, [])
    with pytest.raises(InputError, match="direction of mel_l1 is unknown"):
        load_input([write_table(tmp_path / "s.csv", ROWS)], ComparisonOptions()).load_measures([])


def test_command_writes_latex(tmp_path):
    write_table(tmp_path / "s.csv", ROWS)
    flags = "--measures=mel_l1,mushra", "--directions=mel_l1:lower", "--title=R&D"
    run_command("compare", "--scores=s.csv", "--output=t.tex", *flags, cwd=tmp_path)
    text = (tmp_path / "t.tex").read_text()
    assert r"System & mel\_l1 $\downarrow$ & MUSHRA $\uparrow$ \\" in text and r"\caption{R\&D. Means" in text
    assert rf"c & $\mathbf{{{0.5 + NOISE[:, 2].mean() / 100:.3f}}}$ $\pm$" in text and r"=a\_1 \& 50\% & " in text
