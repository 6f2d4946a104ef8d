"""Turn whatever ended a command into a message and an exit status."""

import errno
import json
import re
import signal
from collections.abc import Sequence
from itertools import pairwise

import typer

from edgeport.errors import Crashed, EdgeportError, InternalError, OutOfMemory

# How native libraries, the dynamic loader and Python's threads word a failed allocation.
_NO_MEMORY = re.compile(
    r"bad_alloc|bad allocation|(failed to|cannot|unable to) allocate (memory|\d)|out of memory|MemoryError"
    r"|failed to map segment|can't start new thread|pthread_create failed",
    re.IGNORECASE,
)
_LIBRARIES = {"ai_edge_litert": "LiteRT", "onnxruntime": "onnxruntime", "PIL": "Pillow", "cv2": "OpenCV"}


def as_failure(error: Exception) -> EdgeportError:
    """The error to report. Running out of memory is reported as such, even if a stage blamed the model."""
    cause: BaseException | None = error
    while cause and not isinstance(error, OutOfMemory):
        no_memory = isinstance(cause, MemoryError) or getattr(cause, "errno", None) == errno.ENOMEM
        if no_memory or _NO_MEMORY.search(str(cause)):
            return OutOfMemory("This computer ran out of memory.", str(cause))
        cause = cause.__cause__
    return error if isinstance(error, EdgeportError) else InternalError(error)


def report(failure: EdgeportError, arguments: Sequence[str]) -> int:
    from edgeport.cli.terminal import console, print_findings

    print_findings(console(stderr=True), failure.findings, not {"--verbose", "-v"}.isdisjoint(arguments))
    return failure.exit_status


def print_as_check_result(failure: EdgeportError, target: str | None) -> None:
    """`check --json` prints one object, whatever the outcome."""
    findings = [finding.to_json() for finding in failure.findings]
    typer.echo(json.dumps({"target": target, "findings": findings, "npu": None}, indent=2))


def report_crash(signal_number: signal.Signals, stack: str, arguments: Sequence[str]) -> int:
    """For a command that a signal ended. `stack` is what `faulthandler` wrote, innermost call first."""
    from edgeport.cli.terminal import console

    screen = console(stderr=True)
    screen.show_cursor()  # The progress bar hid it.
    if "--debug" in arguments:
        screen.print(stack, soft_wrap=True)
    failure = _crash(signal_number, stack)
    words = [part for word in arguments if word != "--debug" for part in word.split("=", 1)]
    if words[:1] == ["check"] and "--json" in words:
        print_as_check_result(failure, dict(pairwise(words)).get("--target"))
    return report(failure, arguments)


def _crash(signal_number: signal.Signals, stack: str) -> EdgeportError:
    if signal_number.name == "SIGKILL":
        return OutOfMemory("The system killed edgeport, as it does when this computer runs out of memory.")
    files = re.findall(r'File "(.*)", line', stack)
    library = next((name for folder, name in _LIBRARIES.items() if files and f"/{folder}/" in files[0]), None)
    ending = f"{signal_number.name}, {signal.strsignal(signal_number)}"
    if library != "LiteRT":
        return Crashed(
            f"edgeport was stopped in {library or 'native code'} ({ending}).",
            "Check that this computer has memory and CPU time to spare. If it has, run the command again with --debug, "
            "and report what that prints.",
        )
    verifying = any(file.endswith("/simulate/verification.py") for file in files)
    return Crashed(
        f"LiteRT crashed while it {'ran' if ' in invoke' in stack else 'prepared'} the model ({ending}). Its integer "
        "kernels abort on scales or values that their fixed-point arithmetic cannot hold.",
        "Quantize the float model again, on samples like the real input."
        + " To compile it unverified, add --no-verify." * verifying,
    )
