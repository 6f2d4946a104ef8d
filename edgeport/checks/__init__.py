"""What is wrong with a model. Each rule is one function under `@rule`, in any module of this package."""

import importlib
import pkgutil

from edgeport.checks.checker import (
    CheckResult,
    check_compiled,
    check_file,
    check_graph,
    check_source,
    check_vendor_build,
    require_no_errors,
)

__all__ = [
    "CheckResult",
    "check_compiled",
    "check_file",
    "check_graph",
    "check_source",
    "check_vendor_build",
    "require_no_errors",
]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)  # Registers its rules.
