"""`check` as a function. It is apart from the other verbs, since it must not wait for their imports."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from edgeport.checks import CheckResult, check_file
from edgeport.pipeline.target_options import TargetArguments, chosen_target, target_overrides


def check(
    model: Path | str, *, strict: bool = False, report: Path | str | None = None, **arguments: Unpack[TargetArguments]
) -> CheckResult:
    """Check anyone's `.tflite`. What is wrong with the model is in the result; an unreadable file raises.

    `report` is a folder for `NAME.html` and `NAME_layers.csv`, which are written whatever the findings.
    """
    if unknown := sorted(arguments.keys() - TargetArguments.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    result = check_file(Path(model), chosen_target(arguments), strict, **target_overrides(arguments))
    return result if report is None else replace(result, files=_write_report(result, Path(model), Path(report)))


def _write_report(result: CheckResult, model: Path, folder: Path) -> list[Path]:
    from edgeport.emit.report.page import report_files
    from edgeport.emit.report.subject import Reported
    from edgeport.files import write_files

    return write_files(folder, report_files(Reported.of_check(result, model)), [model])
