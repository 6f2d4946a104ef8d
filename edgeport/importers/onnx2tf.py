"""`--frontend onnx2tf`: let that tool make the float TFLite, and check it against onnxruntime like any other import."""

import importlib.util
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from edgeport.errors import MissingExtra, ModelError
from edgeport.files import scratch_folder
from edgeport.graph import Array, Builder, Graph, Tensor
from edgeport.graph.read import load_tflite
from edgeport.importers.onnx.load import load_model
from edgeport.importers.onnx.opaque import computed_type
from edgeport.importers.onnx.proto import metadata, numpy_type, static_shape
from edgeport.importers.onnx.reference import OnnxReference
from edgeport.importers.source import Source
from edgeport.importers.tflite import import_graph
from edgeport.options import ImportOptions

_INSTALL = "uv tool install --python 3.12 onnx2tf"
_LOG_LINES = 12


def import_with_onnx2tf(path: Path, options: ImportOptions) -> Source:
    """Only the outputs can be compared: onnx2tf keeps inner tensors' names and changes their layout."""
    command = _command()
    model = load_model(path, options)
    reference = OnnxReference(model, {}, {})
    inputs = {v.name: np.ones(static_shape(v), numpy_type(v.type.tensor_type.elem_type)) for v in model.graph.input}
    names = [value.name for value in model.graph.output]
    outputs = dict(zip(names, reference(list(inputs.values()), names), strict=True))
    flat = import_graph(_convert(command, _with_flat_ports(model, inputs, outputs), path), ImportOptions())
    constants = {
        name: flat.constants[port].reshape(outputs[name].shape)
        for name, port in _ports("output", outputs).items()
        if port in flat.constants
    }
    graph = _with_source_ports(flat.graph, inputs, outputs)
    return Source(graph, reference, frozenset(names), "onnxruntime", metadata(model), constants)


def _command() -> list[str]:
    if importlib.util.find_spec("onnx2tf"):
        return [sys.executable, "-m", "onnx2tf"]
    if program := shutil.which("onnx2tf"):
        return [program]
    raise MissingExtra(
        "--frontend onnx2tf needs onnx2tf, which is neither installed nor on PATH.",
        f"It pins exact versions, so give it an environment of its own: {_INSTALL}",
    )


def _ports(role: str, arrays: Mapping[str, Array]) -> dict[str, str]:
    """Plain names for inputs or outputs, which onnx2tf will not rewrite."""
    return {name: f"edgeport_{role}_{index}" for index, name in enumerate(arrays)}


def _with_flat_ports(model: ModelProto, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> ModelProto:
    """Flatten all inputs and outputs to vectors, since onnx2tf transposes those that look like pictures."""
    flat = ModelProto()
    flat.CopyFrom(model)
    graph = flat.graph

    def reshape(source: str, result: str, shape: tuple[int, ...], port: str) -> None:
        graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), f"{port}_shape"))
        graph.node.append(helper.make_node("Reshape", [source, f"{port}_shape"], [result], f"{port}_reshape"))

    def vector(port: str, like: Array) -> ValueInfoProto:
        return helper.make_tensor_value_info(port, helper.np_dtype_to_tensor_dtype(like.dtype), [like.size])

    for field in ("node", "input", "output"):
        graph.ClearField(field)
    for name, port in _ports("input", inputs).items():
        graph.input.append(vector(port, inputs[name]))
        reshape(port, name, inputs[name].shape, port)
    graph.node.extend(model.graph.node)
    for name, port in _ports("output", outputs).items():
        graph.output.append(vector(port, outputs[name]))
        reshape(name, port, (-1,), port)
    return flat


def _convert(command: list[str], model: ModelProto, path: Path) -> Graph:
    with scratch_folder() as folder:
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        # Unlike its TensorFlow back end, the direct one has no use for sample pictures, and downloads nothing.
        arguments = ["-i", "model.onnx", "-o", "result", "--tflite_backend", "flatbuffer_direct", "--non_verbose"]
        finished = subprocess.run(
            [*command, *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        result = folder / "result" / "model_float32.tflite"
        if finished.returncode == 0 and result.is_file():
            return load_tflite(result)
    lines = [line for line in re.sub(r"\x1b\[[\d;]*\w", "", finished.stdout).splitlines() if line.strip()]
    log = [line for line in lines if "%|" not in line][-_LOG_LINES:]
    raise ModelError(
        f"onnx2tf could not convert {path.name}: {log[-1].strip() if log else f'exit status {finished.returncode}'}",
        "Replace the operator that it names, or cut it off with --cut-at and no --frontend. "
        f"edgeport needs onnx2tf 2.6 or later: {_INSTALL}",
        details=log,
    )


def _with_source_ports(flat: Graph, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> Graph:
    ports = {tensor.name: tensor for tensor in (*flat.inputs, *flat.outputs)}
    for tensor in flat.tensors():
        if tensor.name in inputs or tensor.name in outputs:
            tensor.name += "/onnx2tf"
    b = Builder()
    vectors: dict[Tensor, Tensor] = {}
    for name, port in _ports("input", inputs).items():
        b.sources = (name,)
        dtype = (
            ports[port].dtype if port in ports else computed_type(helper.np_dtype_to_tensor_dtype(inputs[name].dtype))
        )
        x = b.input(name, inputs[name].shape, dtype)
        if port in ports:
            vectors[ports[port]] = b.reshape(x, (x.size,))
    flat.replace_uses(vectors)
    b.ops += flat.ops
    results = []
    for name, port in _ports("output", outputs).items():
        b.sources = (name,)
        if port in ports:
            results.append(b.reshape(ports[port], outputs[name].shape, name=name))
    return replace(b.graph(*results), name=flat.name)
