"""The front ends: each reads one model format into a `Source`. They are imported lazily, since each loads a runtime."""

import os
from pathlib import Path

from edgeport.errors import UnreadableModel, UsageError
from edgeport.importers.source import Source
from edgeport.options import ImportOptions

__all__ = ["Source", "load"]

# onnxruntime reads this when it is imported. Otherwise it keeps telemetry files, and edgeport uses no network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_KINDS = "an .onnx, .tflite, .pt2, .keras, .h5 or Caffe .prototxt file, or a SavedModel folder"
_EXPORTS = {
    ".pt": "Export it to ONNX first; for Ultralytics: yolo export model={name} format=onnx",
    ".pth": "Export it first: to ONNX with torch.onnx.export, or to .pt2 with torch.export.save.",
    ".caffemodel": "Name its .prototxt instead, and keep both in one folder.",
}


def load(model: object, options: ImportOptions | None = None, example_inputs: object = None) -> Source:
    """Read a model by its path, or take a live Keras or PyTorch one. A `torch.nn.Module` needs `example_inputs`."""
    options = options or ImportOptions()
    classes = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(model).__mro__}
    # On its PyTorch back end, a Keras model is a module too.
    is_module = ("torch", "Module") in classes and ("keras", "Model") not in classes
    if example_inputs is not None and not is_module:
        raise UsageError("example_inputs is for a torch.nn.Module; other models record their inputs.", "Leave it out.")
    if is_module or ("torch", "ExportedProgram") in classes:
        return _torch(model, options, example_inputs)
    if not isinstance(model, str | os.PathLike):
        return _keras(model, options)
    path = Path(model)
    suffix = path.suffix.lower()
    if not path.exists():
        raise UnreadableModel(f"{path} does not exist.", f"Give the path of {_KINDS}.")
    if options.frontend == "onnx2tf" and suffix != ".onnx":
        raise UsageError(f"onnx2tf reads ONNX models, and {path.name} is not one.", "Leave --frontend out.")
    path = path.parent if path.name == "saved_model.pb" else path
    if path.is_dir() or suffix in (".keras", ".h5", ".hdf5"):
        return _keras(path, options)
    if options.frontend == "onnx2tf":
        from edgeport.importers.onnx2tf import import_with_onnx2tf

        return import_with_onnx2tf(path, options)
    if suffix == ".onnx":
        from edgeport.importers.onnx import import_onnx

        return import_onnx(path, options)
    if suffix in (".tflite", ".lite"):
        from edgeport.importers.tflite import import_tflite

        return import_tflite(path, options)
    if suffix == ".pt2":
        return _torch(path, options)
    if suffix == ".prototxt":
        from edgeport.importers.caffe import import_caffe

        return import_caffe(path, options)
    fix = _EXPORTS.get(suffix, f"Give {_KINDS}.").format(name=path.name)
    raise UnreadableModel(f"{path.name} is not a kind of model that edgeport reads.", fix)


def _torch(model: object, options: ImportOptions, example_inputs: object = None) -> Source:
    from edgeport.importers.torch import import_torch

    return import_torch(model, options, example_inputs)


def _keras(model: object, options: ImportOptions) -> Source:
    from edgeport.importers.keras import import_keras

    return import_keras(model, options)
