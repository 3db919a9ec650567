"""Simulated recordings and responses, and a listener's actions in a browser."""

import json

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from jaxpeaq.scenes.synthesis import song
from jaxpref.questionnaire.site import write_questionnaire
from jaxpref.study.responses import RESPONSE_FORMAT
from tests.support import write_audio_file


def write_recordings(directory, devices=("alder", "birch"), songs=("waltz", "tango"), volumes=("",), seconds=0.3):
    for volume_index, volume in enumerate(volumes):
        for device_index, device in enumerate(devices):
            for seed, name in enumerate(songs):
                audio = song(seed, seconds, 16_000) / (1 + device_index) / (1 + volume_index)
                write_audio_file(directory / volume / device / f"{name}.wav", audio, 16_000, "PCM_16")
    return directory


def build_study(directory, **recording_options):
    """Writes `recordings`, `site` and `study` in `directory`, and returns the key."""
    recordings = write_recordings(directory / "recordings", **recording_options)
    return write_questionnaire(recordings, directory / "site", directory / "study", align=False)


def write_response(path, key, listener, preferred_device="alder", **fields):
    """Answers every pair for `preferred_device`, or with a tie if the pair lacks it."""
    answers = {
        number: [
            3 - 2 * (key.clips[a].device == preferred_device) + (key.clips[b].device == preferred_device)
            for a, b in pairs
        ]
        for number, pairs in enumerate(key.questionnaires, 1)
    }
    record = {"format": RESPONSE_FORMAT, "version": 1, "study": key.study, "listener": listener, "answers": answers}
    path.write_text(json.dumps(record | {"saved": "2027-01-01T00:00:00Z"} | fields))
    return path


def get_element(browser, element_id):
    return browser.find_element("id", element_id)


def wait_until(browser, condition):
    return WebDriverWait(browser, 60, poll_frequency=0.1).until(lambda _: condition())


def press_keys(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def play_both_clips(browser):
    wait_until(browser, get_element(browser, "play-a").is_enabled)
    press_keys(browser, "a")
    wait_until(browser, lambda: get_element(browser, "status").text == "Listen to B first.")
    wait_until(browser, lambda: get_element(browser, "play-a").text == "Play A")  # so that B starts at 0
    assert not get_element(browser, "score-1").is_enabled()
    press_keys(browser, "b")
    wait_until(browser, get_element(browser, "score-1").is_enabled)


def answer_pairs(browser, scores):
    """Answers consecutive pairs, with the keyboard only."""
    for score in scores:
        play_both_clips(browser)
        press_keys(browser, str(score), Keys.ENTER)


def save_response(browser, tmp_path):
    """Returns the path of the first download."""
    get_element(browser, "save").click()
    return wait_until(browser, lambda: next((tmp_path / "downloads").glob("answers-*.json"), None))
