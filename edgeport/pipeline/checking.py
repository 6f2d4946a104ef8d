"""`check` as a function. It is apart from the other verbs, since it must not wait for their imports."""

from pathlib import Path
from typing import Unpack

from edgeport.pipeline.target_options import TargetArguments, chosen_target, target_overrides
from edgeport.preflight import CheckResult, check_file


def check(model: Path | str, *, strict: bool = False, **arguments: Unpack[TargetArguments]) -> CheckResult:
    """Check anyone's `.tflite`. What is wrong with the model is in the result; an unreadable file raises."""
    if unknown := sorted(arguments.keys() - TargetArguments.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return check_file(Path(model), chosen_target(arguments), strict, **target_overrides(arguments))
