"""The PyTorch front end: PyTorch exports to ONNX, the export is compared with PyTorch, and the ONNX front end reads it.

Only `program.py` and `compare.py` import PyTorch, so a bad file or a missing extra is reported without it.
"""

import io
import os
from pathlib import Path

from edgeport.errors import UnsupportedOperator
from edgeport.files import scratch_folder
from edgeport.importers.extras import require_extra
from edgeport.importers.onnx import import_onnx
from edgeport.importers.source import Source
from edgeport.importers.torch.archive import StoredCode, without_code
from edgeport.options import ImportOptions


def import_torch(model: object, options: ImportOptions, example_inputs: object = None) -> Source:
    """`model` is the path of a .pt2 file, a `torch.export.ExportedProgram`, or a module with its `example_inputs`."""
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    archive = _archive(path, options.allow_code) if path else None
    require_extra("torch", "torch", "onnxscript")
    from edgeport.importers.torch import compare, program

    name = path.name if path else type(model).__name__
    with program.quiet(), program.evaluating(model), scratch_folder() as folder:
        exported = program.load(archive, name) if archive else program.capture(model, example_inputs, name)
        onnx_program = program.to_onnx(exported, file := folder / "model.onnx", name)
        source = import_onnx(file, options)
        compare.require_same_results(source, model, exported, onnx_program, options, name)
    return source


def _archive(path: Path, allow_code: bool) -> io.BytesIO:
    try:
        return without_code(path)
    except StoredCode as part:
        if allow_code:
            return io.BytesIO(path.read_bytes())
        raise UnsupportedOperator(
            f"Loading {path.name} could run code that is stored in it, for {part}.",
            "If you trust the file, add --allow-code. Otherwise ask for an ONNX export, which holds no code.",
        ) from None
