"""Drives the system's Chromium, and records each page's requests and console messages."""

import json
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

PHONE_WIDTH = 390
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-sandbox",  # it starts neither as root nor on GitHub's runners, and the pages are our own
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
]


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if not (program and (driver := shutil.which("chromedriver"))):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in _FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given the driver's path, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield Browser(started)


@pytest.fixture(name="started_browser", scope="module")
def started_browser_fixture():
    with chromium() as browser:
        yield browser


@pytest.fixture(name="browser")
def browser_fixture(started_browser):
    """Fails the test if a page logs a message or makes a network request."""
    started_browser.complaints()
    yield started_browser
    assert started_browser.complaints() == []


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path):
        self.driver.get(path.as_uri())

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.driver.execute_script(script, selector)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def press(self, *keys):
        """Types `keys` wherever the focus is, and returns the element that has it afterwards."""
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()
        return self.driver.switch_to.active_element

    @contextmanager
    def as_phone(self, colours="light"):
        send = self.driver.execute_cdp_cmd
        screen = {"width": PHONE_WIDTH, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        send("Emulation.setDeviceMetricsOverride", screen)
        scheme = {"name": "prefers-color-scheme", "value": colours}
        send("Emulation.setEmulatedMedia", {"features": [scheme]})
        try:
            yield
        finally:
            send("Emulation.clearDeviceMetricsOverride", {})
            send("Emulation.setEmulatedMedia", {"features": []})

    def wait(self, condition):
        return WebDriverWait(self.driver, 20, 0.05).until(lambda _: condition())

    def drawn(self, chart):
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", chart)
        self.wait(lambda: "drawn" in chart.get_attribute("class"))
        return chart

    def hover(self, point):
        """The label that shows under the pointer, without its line breaks."""

        def label():
            webdriver.ActionChains(self.driver, duration=0).move_to_element(point).perform()
            return " ".join(self.texts(".hovertext .line"))

        self.driver.execute_script("document.querySelectorAll('.drawn').forEach(Plotly.Fx.unhover)")
        return self.wait(label)

    def complaints(self):
        """Returns the console messages and network requests since the last call."""
        events = [json.loads(e["message"])["message"] for e in self.driver.get_log("performance")]
        sent = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
        urls = [one["request"]["url"] for one in sent if one["documentURL"].startswith("file:")]
        said = [entry["message"] for entry in self.driver.get_log("browser")]
        return said + [url for url in urls if not url.startswith(("file:", "data:"))]
