"""Take a trained model to an Arm Ethos-U NPU in one command.

The command line's verbs are functions here. They print nothing, return result objects and raise `EdgeportError`.
"""

# Not imported from `typing`: the program cannot handle Ctrl-C until this file has run, so it imports nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from edgeport.build import Build
    from edgeport.emit.report.regressions import diff
    from edgeport.errors import EdgeportError, ModelError, UsageError
    from edgeport.evaluate import evaluate_model as eval
    from edgeport.evaluate import run_model as run
    from edgeport.findings import Finding
    from edgeport.hardware import all_targets as targets
    from edgeport.pipeline.checking import check
    from edgeport.pipeline.explaining import explain
    from edgeport.pipeline.verbs import compile, convert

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
    "check": "pipeline.checking:check",
    "compile": "pipeline.verbs:compile",
    "convert": "pipeline.verbs:convert",
    "diff": "report.regressions:diff",
    "eval": "evaluate:evaluate_model",
    "explain": "pipeline.explaining:explain",
    "run": "evaluate:run_model",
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
