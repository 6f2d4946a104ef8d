"""Give every input of an ONNX model one static shape, or one fixed value."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from edgeport.errors import UsageError
from edgeport.graph import Shape
from edgeport.importers.inputs import static_shapes
from edgeport.importers.onnx.proto import all_graphs, dimensions, metadata, numpy_type
from edgeport.options import ImportOptions


def settle_inputs(model: ModelProto, options: ImportOptions) -> None:
    """Afterwards the model's inputs are those that a caller feeds, and their declared shapes are static."""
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
    for nested in all_graphs(graph):
        nested.ClearField("value_info")


def _exported_size(model: ModelProto) -> tuple[int, int] | None:
    recorded = metadata(model).get("imgsz", "")
    sizes = [int(number) for number in re.findall(r"[1-9]\d*", recorded)]
    return (sizes[0], sizes[-1]) if sizes else None


def _symbols(value: ValueInfoProto) -> list[str]:
    return [size.dim_param if size.dim_param.isidentifier() else "" for size in value.type.tensor_type.shape.dim]


def _settled_symbols(inputs: Sequence[ValueInfoProto], options: ImportOptions) -> dict[str, int]:
    """A named dimension is one size wherever it appears, such as the batch that comes second in a state."""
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
    shape = dimensions(value)
    if shape is None:
        return None
    return tuple(size or symbols.get(name, -1) for size, name in zip(shape, _symbols(value), strict=True))


def _filled(value: ValueInfoProto, shape: Shape, number: float) -> TensorProto:
    dtype = numpy_type(value.type.tensor_type.elem_type)
    with np.errstate(all="ignore"):
        stored = np.asarray(number).astype(dtype)
    if dtype.kind != "f" and stored != number:
        raise UsageError(
            f"Input {value.name} is {dtype}, and cannot hold {number:g}.", "Give --fix-input a value of that type."
        )
    return numpy_helper.from_array(np.full(shape, stored), value.name)
