"""Save a live `keras.Model`, so that it takes the same path as a file."""

import contextlib
import io
from pathlib import Path
from typing import Any

from edgeport.errors import UsageError


def save_live(model: Any, folder: Path) -> Path:
    """One that has code of its own is traced to a SavedModel here, where that code is at hand."""
    if not hasattr(model, "_flatten_layers"):
        raise UsageError(f"A {type(model).__name__} is neither a path nor a keras.Model.", "Give one of those.")
    if not model.built:
        raise UsageError(f"The model {model.name} is not built.", "Start it with keras.Input, or call it once.")
    with contextlib.redirect_stdout(io.StringIO()):
        if any(map(_has_own_code, model._flatten_layers())):
            model.export(str(path := folder / "live"))
        else:
            model.save(str(path := folder / "live.keras"))
    return path


def _has_own_code(layer: Any) -> bool:
    parts = (type(layer), getattr(layer, "activation", None) or type(layer))
    foreign = any(part.__module__.partition(".")[0] not in ("keras", "tf_keras") for part in parts)
    return foreign or type(layer).__name__ == "Lambda"
