"""The process in which TensorFlow runs. It stays alive for as long as it may be asked for reference results."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgeport.errors import ModelError
from edgeport.graph import Array

_WORKER = Path(__file__).with_name("worker.py")
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "KERAS_BACKEND": "tensorflow",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_USE_LEGACY_KERAS": "0",
}
_LOG_LINES = 12


class TensorFlowError(Exception):
    """A request raised an exception in the worker. The caller knows what that means for the user."""


class Session:
    """Starts the worker at the first request. The process and `folder` go when the session does."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="edgeport-"))
        self._processes: list[subprocess.Popen[bytes]] = []
        self.close = weakref.finalize(self, _close, self._processes, self.folder)

    def request(self, action: str, **arguments: Any) -> Any:
        """Call a method of worker.py's `Worker`."""
        log = self.folder / "log.txt"
        if not self._processes:
            # By path, and with -P: the worker sees neither edgeport's LiteRT nor modules in the current folder.
            command, pipe = [sys.executable, "-P", str(_WORKER)], subprocess.PIPE
            with log.open("wb") as stderr:
                environment = {**os.environ, **_ENVIRONMENT}
                self._processes.append(subprocess.Popen(command, -1, None, pipe, pipe, stderr, env=environment))
        (process,) = self._processes
        assert process.stdin and process.stdout
        with suppress(OSError):
            process.stdin.write(json.dumps([action, arguments]).encode() + b"\n")
            process.stdin.flush()
        if not (line := process.stdout.readline()):
            raise ModelError(
                f"TensorFlow stopped with status {process.wait()} while it was to {action} the model.",
                "Check that `import tensorflow` works, or export the model to ONNX. --verbose shows its last words.",
                details=log.read_text("utf-8", "replace").splitlines()[-_LOG_LINES:],
            )
        reply = json.loads(line)
        if "error" in reply:
            raise TensorFlowError(reply["error"])
        return reply["result"]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The model's outputs."""
        arrays = self.folder / "arrays.npz"
        np.savez(arrays, *inputs)
        self.request("run", arrays=str(arrays))
        with np.load(arrays) as outputs:
            return list(outputs.values())


def _close(processes: list["subprocess.Popen[bytes]"], folder: Path) -> None:
    for process in processes:
        with suppress(OSError), process:
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)
