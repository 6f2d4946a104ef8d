"""The optional packages that some front ends need."""

from importlib.util import find_spec

from edgeport.errors import MissingExtra


def require_extra(extra: str, *modules: str) -> None:
    """Raise MissingExtra unless all `modules` are installed. None of them is imported."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MissingExtra(
            f"Reading this model needs {missing[0]}, which is not installed.", f'Run: pip install "edgeport[{extra}]"'
        )
