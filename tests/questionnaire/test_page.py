"""The questionnaire's page, in headless Chromium."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import Keys

from jaxpref.study.answers import read_answers
from tests.questionnaire.support import (
    answer_pairs,
    build_study,
    get_element,
    play_both_clips,
    press_keys,
    save_response,
    wait_until,
)


@pytest.fixture
def site_url(tmp_path):
    """Serves `tmp_path / "site"` on loopback. This server has no range requests."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def get_players(browser):
    script = "return [...document.querySelectorAll('audio')].map(p => [p.paused, p.currentTime])"
    return browser.execute_script(script)


def test_answers_survive_reloads_and_are_read_back(browser, tmp_path):
    key = build_study(tmp_path, devices=("<script>", "birch"), songs=("<script>", "tango"), volumes=("low", "high"))
    browser.get((tmp_path / "site/index.html").as_uri() + "?questionnaire=2")
    get_element(browser, "age").send_keys("41")
    get_element(browser, "gender").send_keys("F")
    get_element(browser, "headphones").send_keys("</script><b>=é")
    browser.refresh()
    get_element(browser, "start").click()
    press_keys(browser, "1", Keys.ENTER)  # Neither clip has been played.
    assert get_element(browser, "question-title").text == "Pair 1 of 2"
    assert get_element(browser, "score-1").get_attribute("aria-pressed") == "false"
    answer_pairs(browser, [2])
    play_both_clips(browser)
    browser.refresh()
    assert get_element(browser, "question-title").text == "Pair 2 of 2"
    press_keys(browser, Keys.BACKSPACE, "1", Keys.ENTER, "5", Keys.ENTER)
    assert not get_element(browser, "continue").is_enabled()
    save_response(browser, tmp_path).rename(tmp_path / "study/earlier.json")
    get_element(browser, "continue").click()
    browser.refresh()
    answer_pairs(browser, [3, 4])
    assert not get_element(browser, "continue").is_displayed() and not get_element(browser, "reset").is_enabled()
    path = save_response(browser, tmp_path)
    record = json.loads(path.read_bytes())
    assert record["answers"] == {"1": [3, 4], "2": [1, 5]}
    assert (record["age"], record["gender"], record["headphones"]) == ("41", "female", "</script><b>=é")

    path.rename(tmp_path / "study" / path.name)
    (_, (_, first_winner)), ((second_winner, _), (_, third_winner)) = key.questionnaires
    assert [a.preferred.stem for a in read_answers(tmp_path / "study")] == [first_winner, second_winner, third_winner]
    get_element(browser, "reset").click()
    browser.switch_to.alert.accept()
    assert get_element(browser, "age").get_property("value") == ""
    assert record["listener"] not in browser.execute_script("return Object.values(localStorage).join()")
    assert not browser.get_log("browser")


def test_switching_keeps_the_position_on_a_host_and_the_page_fits_a_phone(browser, tmp_path, site_url):
    key = build_study(tmp_path, seconds=40)
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(site_url)
    get_width = partial(browser.execute_script, "return document.documentElement.scrollWidth")
    assert get_width() == 320
    get_element(browser, "start").click()
    wait_until(browser, get_element(browser, "play-a").is_enabled)
    get_element(browser, "position").click()  # its centre
    press_keys(browser, "a")
    wait_until(browser, lambda: get_players(browser)[0][1] > 20.2)
    press_keys(browser, "b")
    wait_until(browser, lambda: get_players(browser)[1][1] > 0)
    (is_a_paused, a_seconds), (is_b_paused, b_seconds) = get_players(browser)
    assert is_a_paused and not is_b_paused and b_seconds > a_seconds - 0.1
    assert get_width() == 320 and get_element(browser, "next").rect["y"] + 44 <= 640
    requested_urls = browser.execute_script("return performance.getEntriesByType('resource').map(r => r.name)")
    assert sorted(requested_urls) == sorted(f"{site_url}audio/{clip_id}.wav" for clip_id in key.questionnaires[0][0])

    for path in (tmp_path / "site/audio").iterdir():
        path.unlink()
    browser.execute_cdp_cmd("Network.clearBrowserCache", {})
    browser.refresh()
    wait_until(browser, lambda: "could not be loaded" in get_element(browser, "status").text)
