"""Headless Chromium, for pages opened from `file://`."""

import json
import os
import shutil

from selenium import webdriver

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
]


def programs():
    """The browser and its driver. Given both, Selenium downloads nothing."""
    return shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")


class Browser(webdriver.Chrome):
    def __init__(self, downloads):
        options = webdriver.ChromeOptions()
        options.binary_location, driver = programs()
        for flag in _FLAGS + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        super().__init__(options, webdriver.ChromeService(driver))
        self.downloads = downloads

    def open(self, path, width=1400, height=900, scheme="light", scripts=True):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        )
        self.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        self.requests()
        self.get(path.resolve().as_uri())

    def requests(self):
        """The addresses asked for since the last call, but for the data that is inside the page."""
        events = (json.loads(entry["message"])["message"] for entry in self.get_log("performance"))
        asked = (
            event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"
        )
        return [url for url in asked if not url.startswith("data:")]

    def console(self):
        return [entry["message"] for entry in self.get_log("browser")]

    def one(self, selector):
        return self.find_element("css selector", selector)

    def texts(self, selector):
        return self.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def broken_words(self):
        """The words in the layer table that wrap in the middle. Layers' names may, having no length limit."""
        return self.execute_script(
            """
            const broken = [], range = document.createRange();
            for (const cell of document.querySelectorAll("#layers td:not(:nth-child(2))")) {
              for (const word of cell.firstChild?.data?.matchAll(/\\S+/g) ?? []) {
                range.setStart(cell.firstChild, word.index);
                range.setEnd(cell.firstChild, word.index + word[0].length);
                if (range.getClientRects().length > 1) broken.push(word[0]);
              }
            }
            return broken;
            """
        )

    def column(self, title, table="#layers"):
        """The cells of the rows that a search has left, from the top."""
        place = [text.strip() for text in self.texts(f"{table} th")].index(title) + 1
        return self.texts(f"{table} tbody tr td:nth-child({place})")

    def sort_by(self, title, table="#layers"):
        place = [text.strip() for text in self.texts(f"{table} th")].index(title) + 1
        self.one(f"{table} th:nth-child({place}) button").click()
