"""Drives a headless Chromium, which can reach nothing but loopback."""

from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.programs import program
from tests.support.serving import eventually

_FLAGS = [
    "--no-sandbox",  # it cannot be had as root
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIND = """
const [selector, mentions] = arguments;
return [...document.querySelectorAll(selector)].find(
  (each) => each.checkVisibility() && mentions.every((text) => each.innerText.includes(text)),
);
"""


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, width=1280, height=900):
        self.driver.get("about:blank")  # or a change of fragment alone would load nothing
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.get(url)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector, *mentions):
        """Waits for a visible element whose text has all those."""
        try:
            return eventually(lambda: self.run(_FIND, selector, mentions))
        except AssertionError:
            page = self.run("return document.body.innerText")
            raise AssertionError(f"No {selector} with {mentions} in:\n{page}") from None

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def faults(self):
        """Since the last call: scripts' errors, and whatever the page's policy had to block."""
        entries = self.driver.get_log("browser")
        return [
            e["message"] for e in entries if e["level"] == "SEVERE" and e["source"] != "network"
        ]


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium-headless-shell")
    for flag in _FLAGS:
        options.add_argument(flag)
    # Given a driver's path, Selenium neither downloads one nor reports its use.
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield Browser(driver)
