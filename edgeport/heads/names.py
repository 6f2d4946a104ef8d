"""Class names from what an exporter recorded."""

import ast
from collections.abc import Mapping


def recorded_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    """The `names` entry, a Python or JSON list or a dict by class number; empty if it is missing or neither."""
    try:
        names = ast.literal_eval(metadata.get("names", "[]"))
        if isinstance(names, dict):
            names = [names[key] for key in sorted(names, key=int)]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ()
    return tuple(map(str, names)) if isinstance(names, list | tuple) else ()


def class_names(metadata: Mapping[str, str], count: int) -> tuple[str, ...]:
    """The recorded names if there are `count` of them, else the classes' numbers."""
    names = recorded_names(metadata)
    return names if len(names) == count else tuple(map(str, range(count)))
