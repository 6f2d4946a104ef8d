import pytest

import edgeport
from tests.pipeline.harness import DEMO, DEMO_SAMPLES


@pytest.fixture(scope="session")
def demo_build(tmp_path_factory):
    return edgeport.convert(DEMO, calib=DEMO_SAMPLES, target="ethos-u55-128", output=tmp_path_factory.mktemp("demo"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """`calib/`, `output/` and `edgeport.toml` are looked for in the working folder."""
    monkeypatch.chdir(tmp_path)
