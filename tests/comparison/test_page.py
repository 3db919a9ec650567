"""The HTML report's heading, table by item, excerpts and layout."""

import base64
import html
import io
import json
import os
import shutil
import subprocess
from datetime import date

import numpy as np
import pytest
import soundfile
from bs4 import BeautifulSoup

from jaxpeaq import __version__
from jaxpeaq.comparison.excerpts import MAX_EMBEDDED_BYTES, encode_excerpts
from jaxpeaq.comparison.page import write_page
from jaxpeaq.comparison.pipeline import ComparisonOptions, compare_conditions
from jaxpeaq.comparison.score_table import read_score_table
from tests.comparison.test_pipeline import make_ladder_rows, write_table
from tests.support import SAMPLE_RATE, get_browser_env, run_command, write_audio_file

NOISE = np.random.default_rng(0).uniform(-1, 1, (2, 6 * SAMPLE_RATE))
DELAY_SAMPLES = 1000
AUDIO_CELLS = {"reference": "r.wav", "test": "t.wav", "delay": DELAY_SAMPLES, "worst_at": 3}
# Reports the right edge of each "better" cell, the page's width and each player's duration, in a frame of 390 px.
MEASUREMENT_PAGE = """<iframe style="width: 390px; border: 0" srcdoc="%s"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, select = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    edges: select(".better, audio").map(element => element.getBoundingClientRect().right),
    width: page.documentElement.scrollWidth,
    durations: select("audio").map(player => player.duration),
  });
};
</script>"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Has a score table, and its audio. The test is the reference, delayed and at half the amplitude."""
    directory = tmp_path_factory.mktemp("report")
    write_audio_file(directory / "r.wav", NOISE)
    write_audio_file(directory / "t.wav", np.pad(NOISE / 2, ((0, 0), (DELAY_SAMPLES, 0))))
    rows = [
        {"basic_odg": row.pop("odg"), "actual_kbps": 70.5, "encoder": f"{row['codec']} 1.2"} | row | AUDIO_CELLS
        for row in make_ladder_rows(item_count=3)
        if row["kbps"] == 64
    ]
    write_table(directory / "s.csv", rows)
    run_command(
        "compare", f"--scores={directory}/s.csv", f"--report={directory}/r.html", "--embed_audio", "--title=A <b>"
    )
    return directory


def decode_url(url):
    return soundfile.read(io.BytesIO(base64.b64decode(url.partition(",")[2])))[0].T


def test_page_has_a_title_date_versions_labels_and_scores_by_item(directory):
    page = BeautifulSoup((directory / "r.html").read_text(), "html.parser")
    assert (
        page.h1.text == page.title.text == "A <b>" and abs(date.fromisoformat(page.time.text) - date.today()).days < 2
    )
    assert all(text in page.text for text in (__version__, "new: new 1.2", "mean ODG (basic)", "16 MB"))
    assert "basic_odg" not in page.text
    rows = [[cell.text for cell in row.select("th, td")] for row in page.select(".matrix tr")]
    assert [row[0] for row in rows] == ["item", "i2", "i1", "i0"] and rows[0][1:] == ["old-64", "new-64"]
    assert float(rows[1][1]) == pytest.approx(-1.7, abs=0.03)


def test_audio_is_embedded_only_on_request(directory, tmp_path):
    write_page(compare_conditions(directory / "s.csv", ComparisonOptions()), tmp_path / "r.html")
    assert "data:audio" not in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(("worst_at", "start_seconds", "end_seconds"), [(3, 1, 5), (0.1, 0, 4), (5.5, 3.5, 6)])
def test_excerpts_are_lossless_aligned_and_at_the_worst_moment(
    directory, tmp_path, worst_at, start_seconds, end_seconds
):
    table = read_score_table(write_table(tmp_path / "s.csv", [AUDIO_CELLS | {"worst_at": worst_at}]))
    (excerpt,) = encode_excerpts(table, [0], directory)
    expected = NOISE[:, int(start_seconds * SAMPLE_RATE) : end_seconds * SAMPLE_RATE][:, 240:-240]
    for url, gain in ((excerpt.reference_url, 1), (excerpt.test_url, 0.5)):
        np.testing.assert_allclose(decode_url(url)[:, 240:-240], gain * expected, atol=1e-4)


def test_excerpts_stay_within_the_size_limit_and_missing_audio_is_reported(directory, tmp_path, capsys):
    table = read_score_table(write_table(tmp_path / "s.csv", [AUDIO_CELLS | {"test": "lost.wav"}, AUDIO_CELLS]))
    missing, *excerpts = encode_excerpts(table, [0] + [1] * 29, directory)
    assert 0.9 * MAX_EMBEDDED_BYTES < sum(len(x.reference_url + x.test_url) for x in excerpts) <= MAX_EMBEDDED_BYTES
    assert "size limit" in excerpts[-1].omission_reason and "not available" in missing.omission_reason
    assert "line 2: cannot find both 'r.wav' and 'lost.wav'" in capsys.readouterr().err


def test_page_fits_390_px_and_its_players_load_in_chromium(directory, tmp_path):
    if not (executable := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium")
    (path := tmp_path / "frame.html").write_text(MEASUREMENT_PAGE % html.escape((directory / "r.html").read_text()))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (hasattr(os, "geteuid") and not os.geteuid())
    command = [executable, *flags.split(), f"--user-data-dir={tmp_path}/profile", path.as_uri()]
    output = subprocess.run(
        command, capture_output=True, text=True, timeout=200, check=True, env=get_browser_env()
    ).stdout
    result = json.loads(output.rpartition("<pre>")[2].partition("</pre>")[0])
    assert len(result["edges"]) == 13 and 0 < min(result["edges"]) <= max(result["edges"]) <= result["width"] <= 390
    assert result["durations"] == [pytest.approx(4)] * 12
