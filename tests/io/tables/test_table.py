"""Table input in the dialects, encodings and workbook formats that spreadsheets write."""

import csv
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jaxpeaq import InputError
from jaxpeaq.corpus import listing
from jaxpeaq.io.ratings.rating_options import RatingOptions, parse_scale
from jaxpeaq.io.ratings.reading import read_ratings
from jaxpeaq.io.tables import table as tables
from jaxpeaq.io.tables import workbooks
from jaxpeaq.io.tables.table import Table, encode_csv_row
from jaxpeaq.io.tables.text import parse_number
from jaxpref.listeners import describe, read_listeners
from jaxpref.study.answers import read_answers

READERS = {
    "pairs": (
        lambda path: [entry.files for entry in listing.read_corpus_table(path).iterate_entries()],
        [["reference", "test"], ["a/é.wav", "a/b, c.wav"], ["r.wav", "t.wav"]],
    ),
    "ratings": (
        lambda path: [(r.listener, r.item, r.condition, r.test, r.score) for r in read_ratings(path)],
        [
            ["listener", "item", "condition", "reference", "test", "score"],
            ["Zoé", "i", "c", "r.wav", "t.wav", 72.5],
        ],
    ),
    "answers": (
        lambda path: [answer[:3] for answer in read_answers(path)],
        [
            ["listener", "audio_a", "audio_b", "score"],
            ["é", "a.wav", "b.wav", 1.0],
            ["q", "a.wav", "b.wav", 5.0],
        ],
    ),
    "listeners": (
        lambda path: {name: str(values) for name, values in read_listeners(path).items()},
        [["listener", "age", "freq_low"], ["é", 30.5, 20], ["q", 41, ""]],
    ),
}


def write_csv(
    path,
    rows,
    separator=",",
    encoding="utf-8",
    newline="\n",
    preamble="",
    format_header=str,
    format_number=str,
    has_blank_rows=False,
):
    with path.open("w", encoding=encoding, newline="") as file:
        file.write(preamble)
        writer = csv.writer(file, delimiter=separator, lineterminator=newline)
        writer.writerow(map(format_header, rows[0]))
        for row in rows[1:]:
            writer.writerows(
                [[""] * len(row), []] * has_blank_rows
                + [[format_number(cell) if isinstance(cell, float) else cell for cell in row]]
            )
    return path


@pytest.mark.parametrize("table_type", READERS)
@pytest.mark.parametrize(
    "style",
    [
        {
            "separator": ";",
            "format_number": lambda x: str(x).replace(".", ","),
            "encoding": "cp1252",
            "newline": "\r\n",
        },
        {"separator": "\t", "encoding": "utf-16"},
        {"separator": "|", "newline": "\r"},
        {"encoding": "utf-8-sig", "format_header": lambda name: f" {name.upper().replace('_', ' ')} "},
        {"preamble": 'My "listening" test, March\n\n', "has_blank_rows": True},
        {"preamble": "sep=;\n", "separator": ";"},
    ],
)
def test_rows_are_independent_of_the_csv_dialect_and_encoding(tmp_path, table_type, style):
    read_table, rows = READERS[table_type]
    expected = read_table(write_csv(tmp_path / "clean.csv", rows))
    assert len(expected) == len(rows) - 1
    assert read_table(write_csv(tmp_path / "other.csv", rows, **style)) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"ref,test\na,b\n", "no header line with the columns reference, test; the nearest lacks reference"),
        (b"reference,test,Test\na,b,c\n", "twice"),
        (b"reference,test\na,b\na,b,c\n", "line 3: more cells"),
        (b'reference,test\n"a,b\nc,d\n', "line 2: a quote"),
        (b"reference,test\n", "no pairs"),
        (b"", "no header"),
        (b"PK\x03\x04", "not a readable .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0", "save it as plain .xlsx"),
        (b"reference,test\n\x81,\x8d", "not text"),
        (b"reference,test\n" + b"a,b\n" * 200, "limit"),
    ],
)
def test_error_for_a_malformed_table_names_the_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(tables, "MAX_ROWS", 10)
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        listing.read_corpus_table(tmp_path / "t.csv")


def test_a_listeners_table_with_no_known_field_is_rejected(tmp_path):
    (tmp_path / "l.csv").write_text("Listener, March\nlistener,age\np,30")
    with pytest.raises(InputError, match="names none of age"):
        read_listeners(tmp_path / "l.csv")


def test_listener_fields_are_parsed_with_units_and_separators():
    description = describe(
        age="25 years",
        gender="Female",
        impedance="32 Ω",
        freq_low="20Hz",
        freq_high="20 kHz",
        sensitivity="98,5 dB/mW",
    )
    np.testing.assert_array_equal(description, [25, 1, 32, 20, 20_000, 98.5])
    assert describe(freq_high="20,000")[4] == describe(freq_high="20.000 Hz")[4] == 20_000
    assert describe(gender="m")[1] == 0
    assert np.isnan(describe(age="", gender="N/A", impedance=-1)).all()
    for field, value in (("gender", "yes"), ("age", "old"), ("freq_high", "20"), ("impedance", "1,200")):
        with pytest.raises(InputError, match=field):
            describe(**{field: value})


@given(st.floats(0, 100).map(lambda x: round(x, 3)), st.sampled_from(".,"))
def test_decimal_comma_and_point_are_both_parsed(value, decimal_separator):
    assert parse_number(f"{value:.3f}".replace(".", decimal_separator), 0, 100) == value


@given(st.text("=+-@' \t1a,\"", min_size=1, max_size=6))
@example("\t")
def test_formula_cells_are_escaped_and_round_trip(tmp_path_factory, cell):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_bytes(encode_csv_row(["a", "b"]) + encode_csv_row(["x", cell]))
    written = list(csv.reader(path.read_text().splitlines()))[1][1]
    if written.lstrip()[:1] in tuple("=+-@"):
        float(written.replace(",", "."))
    assert next(iter(Table(path, "ab"))).cells["b"].strip() == cell.strip()


@pytest.mark.parametrize(
    ("scores", "scale", "preferred"),
    [
        ("1 3 5", None, "ab"),
        ("-2 0 1", None, "ab"),
        ("−3 ３", None, "ab"),
        ("4 3 2", None, "ba"),
        ("1 2", None, None),
        ("-1 4", None, None),
        ("1 2 3", None, None),
        ("1 2 3 4", None, None),
        ("1 7", None, None),
        ("1 2 3", "1..3", "ab"),
        ("1 2 3 4", "1..4", "aabb"),
        ("1 2 3", "1..5", "aa"),
    ],
)
def test_answer_scale_is_inferred_or_must_be_specified(tmp_path, scores, scale, preferred):
    path = write_csv(
        tmp_path / "a.csv", [READERS["answers"][1][0], *(["p", "a", "b", score] for score in scores.split())]
    )
    if preferred:
        answers = read_answers(path, None, RatingOptions(scale and parse_scale(scale)))
        assert "".join(answer.preferred.name for answer in answers) == preferred
    else:
        with pytest.raises(InputError, match="--scale"):
            read_answers(path)


@pytest.mark.parametrize("text", ["λ10", "−2", "16\u2126", "王芳", "≤5"])
def test_valid_utf8_is_decoded_as_utf8(tmp_path, text):
    path = write_csv(tmp_path / "t.csv", [["a", "b"], *([n, text] for n in range(50))])
    assert {row.cells["b"] for row in Table(path, "ab")} == {text}


def test_third_party_tables_with_non_ascii_symbols_are_parsed(third_party_data):
    cases = third_party_data.parent / "cases/tables"
    assert [answer.preferred.name for answer in read_answers(cases / "answers_minus_sign.csv")] == ["a0.wav", "b1.wav"]
    assert {values[2] for values in read_listeners(cases / "listeners_ohm_sign.csv").values()} == {16, 32, 80, 250}
    assert {row.get_path("test").parent.name for row in Table(cases / "pairs_symbols.csv", ["test"])} == {"≤5"}


def test_listener_column_aliases_are_recognised(tmp_path, capsys):
    header = ["listener", "Sex", "Age in years", "Max frequency (kHz)", "shoes"]
    rows = [["p", "F", 30, 20, 9], *([name, "", 0, name, ""] for name in ("-1", "−1", "-1.0", "-1,0"))]
    known, *unknown = read_listeners(write_csv(tmp_path / "l.csv", [header, *rows])).values()
    assert known[[0, 1, 4]].tolist() == [30, 1, 20_000] and np.isnan(unknown).all()
    assert "did not use the columns shoes;" in capsys.readouterr().err


def write_workbook(path, cells=(), **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for coordinate in cells:
            sheet[coordinate] = "x"
    workbook.save(path)
    return path


def rewrite_sheet(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet2.xml"]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new))


@pytest.mark.parametrize("table_type", READERS)
def test_a_workbook_has_the_same_rows_as_its_csv(tmp_path, table_type, capsys):
    read_table, rows = READERS[table_type]
    path = write_workbook(tmp_path / "t.xlsx", ["Z4"], notes=[["Read me"]], data=[["A title"], [], *rows])
    assert read_table(path) == read_table(write_csv(tmp_path / "t.csv", rows))
    assert "read the sheet data, and not notes" in capsys.readouterr().err


def test_two_sheets_with_the_columns_are_ambiguous(tmp_path):
    sheets = {"one": [["a"], [1]], "two": [["a"], [2.0]]}
    with pytest.raises(InputError, match="sheets one, two"):
        Table(write_workbook(tmp_path / "t.xlsx", **sheets), "a")
    assert [row.cells for row in Table(write_workbook(tmp_path / "Two.xlsx", **sheets), "a")] == [{"a": "2"}]


def test_a_formula_cell_reads_as_its_cached_value_or_its_formula(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", data=[["a"], ["=1+1"], [], ["=2+2"]])
    rewrite_sheet(path, b"<f>2+2</f>", b"<f>2+2</f><v>4</v>")
    rewrite_sheet(path, b'ref="A1:A4"', b'ref="A1:A1"')
    assert [(row.line_number, row.cells["a"]) for row in Table(path, "a")] == [(2, "=1+1"), (4, "4")]


def test_a_workbook_that_expands_past_the_limits_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_CELLS", 50_000)
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_MEGABYTES", 1)
    wide = write_workbook(tmp_path / "wide.xlsx", [f"XFD{n}" for n in range(1, 9)], data=[["a"]])
    sparse = write_workbook(tmp_path / "far.xlsx", ["XFD1048576"], data=[["a"]])
    padded = write_workbook(tmp_path / "padded.xlsx", data=[["a"]])
    rewrite_sheet(padded, b"<sheetData>", b"<sheetData>" + b" " * (2 << 20))
    for path in (wide, sparse, padded):
        with pytest.raises(InputError, match="limit"):
            Table(path, "a")
