"""Identify a Keras file's format by its content, or save a live model, and stage a copy for inference."""

import contextlib
import io
import json
import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from edgeport.errors import UnreadableModel, UsageError
from edgeport.graph.sniff import not_a_model
from edgeport.importers.inputs import require_file_size, require_unpacked_size
from edgeport.importers.keras.config import Config, for_inference, mark_operations
from edgeport.importers.keras.qat import replace_qat_layers

Loader = Literal["keras", "tf_keras", "saved_model"]

_ARCHIVE_FILES = ("config.json", "metadata.json", "model.weights.h5")
_DAMAGE = (zipfile.BadZipFile, zlib.error, AttributeError, EOFError, KeyError, OSError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Staged:
    path: Path
    loader: Loader
    architecture: Config
    """Empty for a SavedModel, which is loaded as a TensorFlow graph."""


def stage(path: Path, folder: Path) -> Staged:
    """Prepare a model for loading, with any copy in `folder`. The Keras version that saved it picks the loader."""
    try:
        if path.is_dir():
            return _from_folder(path, folder)
        require_file_size(path)
        with path.open("rb") as file:
            start = file.read(256)
        if start.startswith(b"\x89HDF"):
            return _from_hdf5(path, folder)
        if start.startswith(b"PK"):
            return _from_archive(path, folder)
        raise UnreadableModel(*not_a_model(path.name, start, "a Keras model"))
    except _DAMAGE as error:
        raise UnreadableModel(
            f"{path.name} cannot be read as a Keras model: it is truncated, corrupted or another kind of file.",
            "Save or download the model again.",
            details=[str(error)],
        ) from error


def _from_folder(path: Path, folder: Path) -> Staged:
    # An export is often wrapped in one more folder: a version number, or "saved_model".
    graphs = sorted(path.glob("saved_model.pb*")) or sorted(path.glob("*/saved_model.pb"))
    if len({graph.parent for graph in graphs}) == 1:
        return Staged(graphs[0].parent.resolve(), "saved_model", {})
    if all((path / name).is_file() for name in _ARCHIVE_FILES):
        return _as_archive({name: (path / name).read_bytes() for name in _ARCHIVE_FILES}, folder)
    raise UnreadableModel(
        f"{path} is a folder, but not a SavedModel: it has no saved_model.pb of its own.",
        "Give the folder that holds saved_model.pb and variables/, or a model file.",
    )


def _from_archive(path: Path, folder: Path) -> Staged:
    with zipfile.ZipFile(path) as archive:
        require_unpacked_size(archive, path)
        if "config.json" not in archive.namelist():
            raise UnreadableModel(f"{path.name} is a zip archive, not a Keras model.", "Unpack it first.")
        return _as_archive({name: archive.read(name) for name in archive.namelist()}, folder)


def _as_archive(members: dict[str, bytes], folder: Path) -> Staged:
    architecture = for_inference(json.loads(members["config.json"]))
    with zipfile.ZipFile(copy := folder / "model.keras", "w") as archive:
        for name, content in (members | {"config.json": json.dumps(architecture).encode()}).items():
            archive.writestr(name, content)
    return Staged(copy, _loader(json.loads(members["metadata.json"]).get("keras_version")), architecture)


def _from_hdf5(path: Path, folder: Path) -> Staged:
    import h5py

    copy = Path(shutil.copyfile(path, folder / "model.h5"))
    with h5py.File(copy, "r+") as file:
        stored = file.attrs.get("model_config") or _architecture_beside(path, file)
        architecture = for_inference(json.loads(stored))
        version = file.attrs.get("keras_version") or architecture.get("keras_version")
        if _text(version).startswith(("0.", "1.")):
            raise UnreadableModel(
                f"{path.name} was saved by Keras {_text(version)}, whose layers today's Keras cannot read.",
                "Load it in Keras 2.2 and save it again.",
            )
        if _loader(version) == "keras":
            mark_operations(architecture)
        if "model_weights" not in file:
            _nest_weights(file)
        replace_qat_layers(architecture, file["model_weights"])
        file.attrs["model_config"] = json.dumps(architecture)
    return Staged(copy, _loader(version), architecture)


def _architecture_beside(path: Path, file: Any) -> bytes:
    """What `model.to_json()` wrote, for a file from Keras 2's `save_weights`."""
    stem = re.sub(r"[._-]?weights$", "", path.stem) or "model"
    for candidate in (path.with_suffix(".json"), path.with_name(f"{stem}.json")):
        if "layer_names" in file.attrs and candidate.is_file():
            return candidate.read_bytes()
    if "layer_names" not in file.attrs and "layers" not in file and "vars" not in file:
        raise UnreadableModel(f"{path.name} is an HDF5 file that holds no Keras model.", "Give the model's path.")
    beside = f", or put what model.to_json() gives beside it as {stem}.json" if "layer_names" in file.attrs else ""
    raise UnreadableModel(
        f"{path.name} holds only weights, without the architecture.",
        f'Build the model, load these weights and save it whole with model.save("model.keras"){beside}.',
    )


def _nest_weights(file: Any) -> None:
    """Move a weights-only file's groups under `model_weights`, where a whole model's file has them."""
    names = list(file)
    group = file.create_group("model_weights")
    group.attrs.update(file.attrs)
    for name in names:
        file.move(name, f"model_weights/{name}")


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _loader(version: Any) -> Loader:
    return "tf_keras" if version is None or _text(version).startswith("2.") else "keras"


def save_live(model: Any, folder: Path) -> Path:
    """Save a `keras.Model`. One with custom code is traced to a SavedModel, since only this process has that code."""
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
