"""What is wrong with a model, by root cause. A rule is one function; its name is its code, its docstring its page."""

from edgeport.checks.checker import (
    CheckResult,
    check_compiled,
    check_file,
    check_graph,
    check_vendor_build,
    require_no_errors,
)

__all__ = ["CheckResult", "check_compiled", "check_file", "check_graph", "check_vendor_build", "require_no_errors"]
