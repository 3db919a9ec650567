"""BS.1534's post-screening, on simulated ratings."""

import pytest

from jaxpeaq.comparison.screening import find_unreliable_listeners
from jaxpeaq.io.ratings.reading import read_ratings

HEADER = "listener,item,condition,reference,test,score\n"


@pytest.mark.parametrize("anchor", ["anchor70", "lp70", "mid_range_anchor"])
def test_anchor_is_ignored_for_an_item_where_all_listeners_rate_it_high(tmp_path, anchor):
    scores = {(listener, item): 95 if item == 0 or listener == "a" else 50 for listener in "abcd" for item in range(3)}
    (tmp_path / "r.csv").write_text(HEADER + "\n".join(f"{w},{i},{anchor},r,t,{s}" for (w, i), s in scores.items()))
    assert find_unreliable_listeners(read_ratings(tmp_path / "r.csv")) == {
        "a": ["rated the 7 kHz anchor above 90 in 2 of 3 trials"]
    }


def test_one_reference_miss_in_seven_is_accepted_and_two_are_rejected(tmp_path):
    lines = [
        f"{miss_count},{item},reference,r,r,{89 if item < miss_count else 90}"
        for miss_count in (1, 2)
        for item in range(7)
    ]
    (tmp_path / "r.csv").write_text(HEADER + "\n".join(lines))
    reasons = find_unreliable_listeners(read_ratings(tmp_path / "r.csv"))
    assert reasons == {"2": ["rated the hidden reference below 90 in 2 of 7 trials"]}
