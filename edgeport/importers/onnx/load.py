"""Read an ONNX file into one self-contained float32 graph with static inputs, or say what is wrong with the file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, inliner, numpy_helper

from edgeport import limits
from edgeport.errors import UnreadableModel, UsageError
from edgeport.graph import Shape
from edgeport.graph.sniff import not_a_model
from edgeport.importers.inputs import require_file_size, static_shapes
from edgeport.importers.onnx import proto
from edgeport.importers.onnx.operators import REFUSALS
from edgeport.importers.onnx.registry import OPERATORS
from edgeport.options import ImportOptions

_AGAIN = "Download or export the model again."
_SMALLER = "Use a smaller model."
_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def load_model(path: Path, options: ImportOptions) -> ModelProto:
    """External weights are read in, local functions inlined, nodes sorted, and every float type made float32."""
    model = _parse(path)
    if not all(isinstance(name, str) for name in _names(model)):  # Protobuf hands over invalid text as bytes.
        raise UnreadableModel(f"{path.name} is damaged: one of its names is not text.", _AGAIN)
    _load_external_data(model, path)
    try:
        if model.functions:
            model = inliner.inline_local_functions(model)
        if proto.opset(model) < proto.OLDEST_OPSET:
            model = _upgrade(model, path)
        limits.require_within(
            f"The number of operators in {path.name}", len(model.graph.node), limits.OPERATORS, _SMALLER
        )
        proto.sort_nodes(model.graph)
        for graph in proto.all_graphs(model.graph):
            _use_float32(graph)
    except (ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise UnreadableModel(f"{path.name} is damaged: {error}.", _AGAIN) from error
    _settle_inputs(model, options)
    return model


def _parse(path: Path) -> ModelProto:
    try:
        require_file_size(path, _SMALLER)
        content = path.read_bytes()
    except OSError as error:
        raise UnreadableModel(f"Cannot read {path}: {error.strerror}.", "Give the path of an .onnx file.") from error
    try:
        model: ModelProto = ModelProto.FromString(content)
    except DecodeError:
        model = ModelProto()
    if model.graph.output and model.opset_import:
        return model
    raise UnreadableModel(*not_a_model(path.name, content, "an ONNX model"))


def _names(model: ModelProto) -> Iterator[object]:
    yield from (entry.domain for entry in model.opset_import)
    for graph in proto.all_graphs(model.graph):
        yield from (value.name for value in (*graph.input, *graph.output, *graph.initializer))
        yield from (size.dim_param for value in graph.input for size in value.type.tensor_type.shape.dim)
        for node in graph.node:
            yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
            yield from (attribute.name for attribute in node.attribute)


def _stored_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def _load_external_data(model: ModelProto, path: Path) -> None:
    total = 0
    for tensor in (tensor for graph in proto.all_graphs(model.graph) for tensor in _stored_tensors(graph)):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        file = (path.parent / location).resolve()
        # A model cache links the model and its weights into one other folder.
        if not any(file.is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent)):
            raise UnreadableModel(
                f"{path.name} keeps its weights in {location}, which is outside the model's folder.",
                "Export the model again with its weights inside it or beside it.",
            )
        if not file.is_file():
            raise UnreadableModel(
                f"{path.name} keeps its weights in {location}, which is missing.",
                f"Copy {location} into the folder that holds {path.name}.",
            )
        try:
            offset, size = int(entries.get("offset", 0)), file.stat().st_size
            length = int(entries.get("length", size - offset))
            if not 0 <= offset <= offset + length <= size:
                raise ValueError(f"it has {size:,} bytes, and {tensor.name} ends at byte {offset + length:,}")
            total += length
            limits.require_within(f"The size of {path.name}'s weights in bytes", total, limits.MODEL_BYTES, _SMALLER)
            tensor.raw_data = np.fromfile(file, np.uint8, length, offset=offset).tobytes()
        except (OSError, ValueError) as error:
            raise UnreadableModel(
                f"Cannot read the weights of {path.name} from {location}: {error}.", f"Copy {location} again."
            ) from error
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _upgrade(model: ModelProto, path: Path) -> ModelProto:
    try:
        return onnx.version_converter.convert_version(model, proto.OLDEST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise UnreadableModel(
            f"{path.name} uses opset {proto.opset(model)}, which onnxruntime does not run, and ONNX cannot upgrade it.",
            f"Export the model with opset {proto.OLDEST_OPSET} or later.",
        ) from error


def _use_float32(graph: GraphProto) -> None:
    for tensor in _stored_tensors(graph):
        if tensor.data_type in _OTHER_FLOATS:
            with np.errstate(over="ignore"):
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in _OTHER_FLOATS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name in ("to", "dtype", "output_dtype", "stash_type") and attribute.i in _OTHER_FLOATS:
            attribute.i = TensorProto.FLOAT


def expand_functions(model: ModelProto) -> ModelProto:
    """Inline ONNX's definition of each operator that has no converter, such as Attention. Others become opaque."""
    kinds = {
        node.op_type
        for graph in proto.all_graphs(model.graph)
        for node in graph.node
        if node.domain in proto.DEFAULT_DOMAINS
    }
    defined = [
        ("", kind)
        for kind in sorted(kinds - OPERATORS.keys() - REFUSALS.keys())
        if _has_definition(kind, proto.opset(model))
    ]
    if not defined:
        return model
    try:
        # Some definitions depend on their inputs' types.
        typed = onnx.shape_inference.infer_shapes(model)
        typed.graph.value_info.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in typed.graph.initializer
        )
        return inliner.inline_selected_functions(typed, defined, inline_schema_functions=True)
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return model


def _has_definition(kind: str, version: int) -> bool:
    # Range's definition is a loop, and its inputs are all but always constant.
    if kind == "Range" or not onnx.defs.has(kind, version):
        return False
    schema: Any = onnx.defs.get_schema(kind, version)
    return bool(schema.has_function or schema.has_context_dependent_function)


def _settle_inputs(model: ModelProto, options: ImportOptions) -> None:
    """Give each input a static shape, and turn those in `--fix-input` into initializers."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    fed = [value for value in graph.input if value.name not in weights]
    for value in fed:
        if value.type.tensor_type.elem_type not in set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING}:
            raise UsageError(f"Input {value.name} is not a tensor of numbers.", "Export the model with tensor inputs.")
    symbols = _settled_symbols(fed, options)
    shapes = static_shapes(
        {value.name: _declared(value, symbols) for value in fed},
        replace(options, input_size=options.input_size or _exported_size(model)),
    )
    settled = []
    for value, shape in zip(fed, shapes, strict=True):
        if value.name in options.fix_input:
            graph.initializer.append(_filled(value, shape, options.fix_input[value.name]))
        else:
            settled.append(helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
    graph.ClearField("input")
    graph.input.extend(settled)
    # Before version 4 every weight had to be listed as an input.
    model.ir_version = max(model.ir_version, 4)
    # Recorded shapes go stale when an export is made dynamic by editing its inputs.
    for nested in proto.all_graphs(graph):
        nested.ClearField("value_info")


def _exported_size(model: ModelProto) -> tuple[int, int] | None:
    recorded = proto.metadata(model).get("imgsz", "")
    sizes = [int(number) for number in re.findall(r"[1-9]\d*", recorded)]
    return (sizes[0], sizes[-1]) if sizes else None


def _symbols(value: ValueInfoProto) -> list[str]:
    return [size.dim_param if size.dim_param.isidentifier() else "" for size in value.type.tensor_type.shape.dim]


def _settled_symbols(inputs: Sequence[ValueInfoProto], options: ImportOptions) -> dict[str, int]:
    """The size of each named dimension. A name has one size in all inputs, so a state's batch axis is found too."""
    sizes: dict[str, int] = {}
    for value in inputs:
        symbols = _symbols(value)
        batches = [symbol for symbol in symbols if "batch" in symbol.lower()]
        sizes |= dict.fromkeys(batches or symbols[:1], 1)
    for value in inputs:
        sizes |= dict(zip(_symbols(value), options.input_shape.get(value.name, ()), strict=False))
    sizes.pop("", None)
    for value in inputs:
        first = "".join(_symbols(value)[:1])
        if first and first not in sizes:
            example = "x".join(str(size).replace("-1", "N") for size in _declared(value, sizes) or ())
            raise UsageError(
                f"The first dimension of input {value.name}, {first}, is open and is not its batch.",
                f"Choose it with --input-shape {value.name}={example}, with a number for each N.",
            )
    return sizes


def _declared(value: ValueInfoProto, symbols: dict[str, int]) -> Shape | None:
    shape = proto.dimensions(value)
    if shape is None:
        return None
    return tuple(size or symbols.get(name, -1) for size, name in zip(shape, _symbols(value), strict=True))


def _filled(value: ValueInfoProto, shape: Shape, number: float) -> TensorProto:
    dtype = proto.numpy_type(value.type.tensor_type.elem_type)
    with np.errstate(all="ignore"):
        stored = np.asarray(number).astype(dtype)
    if dtype.kind != "f" and stored != number:
        raise UsageError(
            f"Input {value.name} is {dtype}, and cannot hold {number:g}.", "Give --fix-input a value of that type."
        )
    return numpy_helper.from_array(np.full(shape, stored), value.name)
