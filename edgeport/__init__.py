"""Take a trained model to an Arm Ethos-U NPU in one command.

The command line's verbs are functions here. They print nothing, return result objects and raise `EdgeportError`.
"""

# Not imported from `typing`: the program cannot handle Ctrl-C until this file has run, so it imports nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from edgeport.api import check, compile, convert, explore
    from edgeport.api import evaluate_model as eval
    from edgeport.api import run_model as run
    from edgeport.build import Build
    from edgeport.emit.report.diff import diff
    from edgeport.errors import EdgeportError, ModelError, UsageError
    from edgeport.explaining import explain
    from edgeport.findings import Finding
    from edgeport.hardware import all_targets as targets

__all__ = [
    "Build",
    "EdgeportError",
    "Finding",
    "ModelError",
    "UsageError",
    "check",
    "compile",
    "convert",
    "diff",
    "eval",
    "explain",
    "explore",
    "run",
    "targets",
]

# Loaded on first use: importing the package, as `edgeport --help` does, must not import NumPy or LiteRT.
_LATE = {
    "Build": "build:Build",
    "EdgeportError": "errors:EdgeportError",
    "Finding": "findings:Finding",
    "ModelError": "errors:ModelError",
    "UsageError": "errors:UsageError",
    "check": "api:check",
    "compile": "api:compile",
    "convert": "api:convert",
    "diff": "emit.report.diff:diff",
    "eval": "api:evaluate_model",
    "explain": "explaining:explain",
    "explore": "api:explore",
    "run": "api:run_model",
    "targets": "hardware:all_targets",
}


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name in ("errors", "findings"):
        return import_module(f"edgeport.{name}")
    if name not in _LATE:
        raise AttributeError(f"module 'edgeport' has no attribute {name!r}")
    module, attribute = _LATE[name].split(":")
    return getattr(import_module(f"edgeport.{module}"), attribute)
