import pytest

import edgeport
from edgeport.graph import write_tflite
from tests.npu.models import U55


@pytest.fixture
def check(tmp_path):
    """Writes a graph, or a file's bytes, and checks the file with the real Vela."""

    def run(model, target=U55, strict=False):
        path = tmp_path / "my model.tflite"
        path.write_bytes(model if isinstance(model, bytes) else write_tflite(model))
        return edgeport.check(path, target=target, strict=strict)

    return run
