"""Say what a file is from its first bytes, for when it is not the model that its name promises."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

_SOURCES = {
    ".onnx": "an ONNX model",
    ".h5": "a Keras HDF5 file",
    ".hdf5": "a Keras HDF5 file",
    ".keras": "a zip archive",
    ".pt2": "a zip archive",
    ".prototxt": "a text file",
}
"""The models that only `convert` takes, and what `_SIGNATURES` calls each one's content."""
_NAMES = {".keras": "a Keras model", ".prototxt": "a Caffe network", ".pt2": "a PyTorch exported program"}
_SIGNATURES = {
    rb"\Z": ("empty", "Export or download the model again."),
    rb"version https://git-lfs": (
        "a Git LFS pointer",
        "Fetch the real file with `git lfs pull`, or download it from the repository's raw link.",
    ),
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--|meta|script)": (
        "an HTML page",
        "Download the file itself, not the page that shows it: use the site's raw or download link.",
    ),
    rb"(?s).{4}TFL3": ("a TFLite model", "Give it the suffix .tflite."),
    rb"(?s).{4}ET\d\d": ("an ExecuTorch program", "Export the model to ONNX, and convert that."),
    # An IR version, then the key of one of ModelProto's other fields.
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": ("an ONNX model", "Give it the suffix .onnx."),
    rb"\x89HDF\r\n": ("a Keras HDF5 file", "Give it the suffix .h5."),
    rb"(?s)PK\x03\x04.{26}[^\0]*data\.pkl|\x80[\x02-\x05]": (
        "a PyTorch checkpoint or another pickle",
        "Export the model to ONNX, and convert that.",
    ),
    rb"PK\x03\x04": ("a zip archive", "Unpack it or, if it is a Keras model, give it the suffix .keras."),
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd": ("a compressed archive", "Unpack it first."),
    rb"\x89PNG|\xff\xd8\xff|GIF8": ("a picture", "Give the model's path."),
    rb"\x93NUMPY": ("a NumPy array", "Give the model's path."),
    rb"(\xef\xbb\xbf)?[\t\r\n -~]+\Z": (
        "a text file",
        "Read it: a failed download often leaves the server's message. Then fetch the model again.",
    ),
}


def not_a_model(name: str, content: bytes, expected: str) -> tuple[str, str]:
    """The message and fix for a file that could not be read as `expected`, such as "an ONNX model"."""
    for pattern, (kind, fix) in _SIGNATURES.items():
        if kind != expected and re.match(pattern, content[:256]):
            if expected == "a TFLite model" and kind in ("an ONNX model", "a Keras HDF5 file"):
                fix += " Then pass it to `edgeport convert`."
            return f"{name} is {kind}, not {expected}.", fix
    return f"{name} is not {expected}, or is a truncated or corrupted one.", "Export or download the model again."


def needs_converting(path: Path, content: bytes, options: Sequence[str] = ()) -> tuple[str, str] | None:
    """The message and fix for a rightly named source model that was given where a TFLite file must be.

    `content` is empty for a folder. `options` go into the suggested command.
    """
    detected = next((kind for pattern, (kind, _) in _SIGNATURES.items() if re.match(pattern, content[:256])), "")
    suffix = path.suffix.lower()
    if path.name == "saved_model.pb" or (path / "saved_model.pb").is_file():
        kind = "a SavedModel"
    elif _SOURCES.get(suffix) == detected:
        kind = _NAMES.get(suffix, detected)
    else:
        return None
    command = shlex.join(["edgeport", "convert", str(path), "--calib", "SAMPLES", *options])
    return f"{path.name} is {kind}, not a TFLite model.", f"Convert it, which also checks and compiles it: `{command}`"
