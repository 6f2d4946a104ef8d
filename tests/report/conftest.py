import os

import pytest

import edgeport
from tests.pipeline.harness import DEMO, DEMO_SAMPLES


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo detector, scored, under an arena limit."""
    return edgeport.convert(
        DEMO,
        calib=DEMO_SAMPLES,
        data=DEMO_SAMPLES,
        target="ethos-u55-128",
        arena_limit="192KiB",
        effort="fast",
        verify=False,
        output=tmp_path_factory.mktemp("demo"),
    )


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    from tests.report.browser import Browser, programs

    if not all(programs()):
        missing = "chromium and chromedriver are not on PATH: install Debian's chromium and chromium-driver"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
    with Browser(tmp_path_factory.mktemp("downloads")) as started:
        yield started


@pytest.fixture
def browser(chromium):
    """Every test of a page also shows that it logs nothing and asks for nothing but itself."""
    yield chromium
    assert chromium.console() == []
    assert set(chromium.requests()) <= {chromium.current_url}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
