import os
import shutil

import pytest
from selenium import webdriver

from tests.support import get_browser_env

_CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --disable-dev-shm-usage --mute-audio"
)


@pytest.fixture
def browser(tmp_path):
    """Headless Chromium with a new profile. It saves downloads in `tmp_path / "downloads"`."""
    chromium_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium_path and driver_path):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium_path
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in _CHROMIUM_FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path, env=get_browser_env())) as driver:
        yield driver
