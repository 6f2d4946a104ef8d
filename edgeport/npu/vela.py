"""Vela's command line and files. It runs as a process of its own, because a bad model can crash it."""

import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from edgeport.errors import VelaFailed
from edgeport.files import scratch_folder
from edgeport.hardware import Target
from edgeport.options import Optimise

_EXECUTABLE_VARIABLE = "EDGEPORT_VELA"
_OLDEST, _TOO_NEW = (5, 2), (6, 0)
_INSTALL = "pip install 'ethos-u-vela>=5.2,<6'"
_TIMEOUT_SECONDS = 1800
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class VelaRun:
    """What one run of Vela wrote."""

    model: bytes
    summary_csv: str
    debug_xml: str
    """Empty on the legacy core."""
    log: str
    version: str


def run_vela(
    model: bytes, target: Target, optimise: Optimise, legacy_core: bool, options: Sequence[str], cancel: Event
) -> VelaRun:
    """Compile in a temporary folder, which is gone when this returns or raises."""
    executable = os.environ.get(_EXECUTABLE_VARIABLE, "")
    version, target = _version(executable), target.named_for_vela()
    arguments = [
        "model.tflite",
        "--output-dir=.",
        f"--accelerator-config={target.accelerator}",
        "--config=./target.ini",
        f"--system-config={target.system_config}",
        f"--memory-mode={target.memory_mode}",
        f"--optimise={'Size' if optimise == 'size' else 'Performance'}",
        "--debug-force-legacy-core" if legacy_core else "--enable-debug-db",
        *options,
    ]
    with scratch_folder() as folder:
        (folder / "model.tflite").write_bytes(model)
        (folder / "target.ini").write_text(target.vela_config, "utf-8")
        status, log = _execute([*_command(executable), *arguments], folder, cancel)
        compiled, summary, debug = (
            b"".join(path.read_bytes() for path in folder.glob(pattern))
            for pattern in ("model_vela.tflite", "model_summary_*.csv", "model_debug.xml")
        )
    if status != 0 or not compiled or not summary:
        raise _failure(version, status, log)
    return VelaRun(compiled, _text(summary), _text(debug), log, version)


def _command(executable: str) -> list[str]:
    if not executable:
        return [sys.executable, "-m", "ethosu.vela"]
    if not (path := shutil.which(executable)):
        raise VelaFailed(
            f"{_EXECUTABLE_VARIABLE} names {executable}, which is not a program that can be run.",
            "Correct the variable, or unset it to use the Vela that was installed with edgeport.",
        )
    return [str(Path(path).absolute())]


@functools.cache
def _version(executable: str) -> str:
    from importlib import metadata

    if executable:
        with scratch_folder() as folder:
            status, log = _execute([*_command(executable), "--version"], folder, Event())
        fix = f"Point {_EXECUTABLE_VARIABLE} at Vela 5.2 or a later 5.x, or unset it."
    else:
        status, log = 0, next((package.version for package in metadata.distributions(name="ethos-u-vela")), "")
        fix = f"Run: {_INSTALL}"
    match = re.search(r"^(\d+)\.(\d+)\S*", log, re.MULTILINE)
    if status != 0 or not match:
        problem = (
            f"{executable} {_ending(status)} when asked for its version" if executable else "Vela is not installed"
        )
        raise VelaFailed(f"{problem}.", fix, details=log.splitlines())
    if not _OLDEST <= (int(match[1]), int(match[2])) < _TOO_NEW:
        raise VelaFailed(f"This is Vela {match[0]}, and edgeport needs 5.2 or a later 5.x.", fix)
    return match[0]


def _execute(command: list[str], folder: Path, cancel: Event) -> tuple[int | None, str]:
    """The exit status (None after a time-out) and the log. However this ends, the child ends too."""
    # Vela does no linear algebra, and NumPy's thread pool only slows its start.
    environment = os.environ | {"PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", "OPENBLAS_NUM_THREADS": "1"}
    with (folder / "log").open("w+b") as log:
        try:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        except OSError as error:
            raise VelaFailed(f"{command[0]} cannot be started: {error.strerror}.", f"Run: {_INSTALL}") from error
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        try:
            while (status := process.poll()) is None and time.monotonic() < deadline:
                if cancel.wait(_POLL_SECONDS):
                    raise CancelledError
        finally:
            process.kill()
            process.wait()
        log.seek(0)
        return status, _text(log.read())


def _text(content: bytes) -> str:
    return content.decode(errors="replace").replace("\r\n", "\n")


def _ending(status: int | None) -> str:
    if status is None:
        return f"did not finish in {_TIMEOUT_SECONDS // 60} minutes"
    if status < 0:
        return f"crashed ({signal.strsignal(-status)})"
    return f"stopped with exit status {status}" if status else "gave no result"


def _failure(version: str, status: int | None, log: str) -> VelaFailed:
    lines = [line for line in log.splitlines() if line.strip()]
    _, refused, reason = log.rpartition("Compilation failed:")
    if refused:
        return VelaFailed(
            f"Vela {version} refused the model: {' '.join(reason.split())[:500].rstrip('.')}.",
            "Change or remove the layer that it names, or cut the model before that layer with --cut-at.",
            details=lines,
        )
    last_words = f" Its log ends: {lines[-1].strip()[:300]}" if lines else " Its log is empty."
    return VelaFailed(
        f"Vela {version} {_ending(status)}.{last_words}",
        "Check that memory and disk are not full, then try --no-fuse or another --target. If it still fails, the "
        "fault is Vela's: report it to Arm with the log that --verbose prints.",
        details=lines,
    )
