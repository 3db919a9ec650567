"""The scale and the anchors of a ratings table."""

import pytest

from jaxpeaq import InputError
from jaxpeaq.io.ratings.rating_options import RatingOptions, parse_scale
from jaxpeaq.io.ratings.reading import COLUMNS, read_ratings
from jaxpeaq.io.tables.table import encode_csv_row
from jaxpref.study.answers import read_answers


def write_ratings(path, scores):
    rows = [["p", "i", condition, "r", f"{condition}.wav", str(score)] for condition, score in scores.items()]
    path.write_bytes(b"".join(map(encode_csv_row, [COLUMNS, *rows])))
    return path


def test_ratings_on_a_short_scale_require_the_scale_option(tmp_path):
    path = write_ratings(tmp_path / "r.csv", {"a": 1, "b": 4, "c": 5})
    with pytest.raises(InputError, match="--scale=1..5"):
        read_ratings(path)
    assert [rating.score for rating in read_ratings(path, options=RatingOptions((1, 5)))] == [0, 75, 100]
    assert len(read_answers(path)) == 3  # Preferences need only the order.
    with pytest.raises(InputError, match="such as 1..5"):
        parse_scale("5..1")


def test_anchors_are_inferred_from_names_unless_specified(tmp_path, capsys):
    anchors = [
        "lp35",
        "LP 7 kHz",
        "lowpass_3500",
        "3.5k LP",
        "mid_range_anchor",
        "LowAnchor",
        "anchor35",
        "anchor-mono",
    ]
    systems = ["lp10k", "lpcnet", "opus35", "anchorage", "anchor-free", "70"]
    path = write_ratings(tmp_path / "r.csv", dict.fromkeys(anchors + systems, 50))
    assert [rating.is_anchor for rating in read_ratings(path)] == [True] * len(anchors) + [False] * len(systems)
    assert "lp35" in capsys.readouterr().err
    assert [r.condition for r in read_ratings(path, options=RatingOptions(anchors=("LP10k",))) if r.is_anchor] == [
        "lp10k"
    ]
