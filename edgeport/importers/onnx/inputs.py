"""Give every input of an ONNX model one static shape, or one fixed value."""

import re
from math import prod

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from edgeport import limits
from edgeport.errors import UsageError
from edgeport.graph import Shape
from edgeport.importers.onnx.proto import all_graphs, dimensions, numpy_type
from edgeport.importers.source import ImportOptions

_OpenShape = tuple[int | None, ...]


def settle_inputs(model: ModelProto, options: ImportOptions) -> None:
    """Afterwards the model's inputs are those that a caller feeds, and their declared shapes are static."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    fed = [value for value in graph.input if value.name not in weights]
    for option, names in (("--input-shape", options.input_shapes), ("--fix-input", options.fixed_inputs)):
        if unknown := [name for name in names if name not in {value.name for value in fed}]:
            known = ", ".join(value.name for value in fed)
            raise UsageError(f"{option} names {unknown[0]}, which is not an input of the model.", f"It has: {known}.")

    size = options.input_size or _exported_size(model)
    symbols: dict[str, int] = {}
    settled = []
    # Shapes that the user gave come first: they settle the same symbol in the other inputs.
    for value in sorted(fed, key=lambda value: value.name not in options.input_shapes):
        element_type = value.type.tensor_type.elem_type
        if element_type in (TensorProto.UNDEFINED, TensorProto.STRING):
            raise UsageError(f"Input {value.name} is not a tensor of numbers.", "Export the model with tensor inputs.")
        shape = _static_shape(value, options.input_shapes.get(value.name), size, symbols)
        limits.require_within(
            f"The number of values in input {value.name}", prod(shape), limits.TENSOR_ELEMENTS, "Use a smaller input."
        )
        if value.name in options.fixed_inputs:
            graph.initializer.append(_filled(value, shape, options.fixed_inputs[value.name]))
        else:
            settled.append(helper.make_tensor_value_info(value.name, element_type, shape))
    if not settled:
        raise UsageError("The model has no input left to feed.", "Leave at least one input out of --fix-input.")
    order = [value.name for value in fed]
    graph.ClearField("input")
    graph.input.extend(sorted(settled, key=lambda value: order.index(value.name)))
    # Before version 4 every weight had to be listed as an input.
    model.ir_version = max(model.ir_version, 4)
    # Recorded shapes go stale when an export is made dynamic by editing its inputs.
    for nested in all_graphs(graph):
        nested.ClearField("value_info")


def _exported_size(model: ModelProto) -> tuple[int, int] | None:
    recorded = next((entry.value for entry in model.metadata_props if entry.key == "imgsz"), "")
    sizes = [int(number) for number in re.findall(r"[1-9]\d*", recorded)]
    return (sizes[0], sizes[-1]) if sizes else None


def _static_shape(
    value: ValueInfoProto, given: Shape | None, size: tuple[int, int] | None, symbols: dict[str, int]
) -> Shape:
    declared = dimensions(value)
    if declared is None:
        if given is None:
            raise UsageError(f"Input {value.name} has no shape.", f"Give it with --input-shape {value.name}=1x2x3.")
        return given
    names = [dimension.dim_param for dimension in value.type.tensor_type.shape.dim]
    described = "x".join(str(known or name or "?") for known, name in zip(declared, names, strict=True))
    if given is not None:
        if len(given) != len(declared) or any(old not in (None, new) for old, new in zip(declared, given, strict=True)):
            raise UsageError(
                f"Input {value.name} is {described or 'a scalar'}, and cannot take the shape {'x'.join(map(str, given))}.",
                "--input-shape sets only the dimensions that the model leaves open; --input-size resizes an image model.",
            )
        symbols.update((name, new) for name, new in zip(names, given, strict=True) if name.isidentifier())
        return given

    shape = [known or symbols.get(name) for known, name in zip(declared, names, strict=True)]
    spatial = _spatial_axes(declared)
    for axis, name in enumerate(names):
        if shape[axis] is None and axis in spatial and size:
            shape[axis] = size[spatial.index(axis)]
        elif shape[axis] is None and (axis == 0 or "batch" in name.lower()):
            shape[axis] = 1
            if name.isidentifier():
                symbols[name] = 1
    if None not in shape:
        return tuple(known or 1 for known in shape)
    if all(known or axis in spatial for axis, known in enumerate(shape)):
        raise UsageError(
            f"Input {value.name} is {described}: its height and width are open, and the NPU needs them fixed.",
            "Choose them with --input-size, such as --input-size 192 or --input-size 192x256.",
        )
    example = "x".join(str(known or "N") for known in shape)
    raise UsageError(
        f"Input {value.name} is {described}, and the NPU needs every dimension fixed.",
        f"Choose them with --input-shape {value.name}={example}, with a number for each N.",
    )


def _spatial_axes(shape: _OpenShape) -> Shape:
    """Where height and width lie, if the shape can be a picture's."""
    if len(shape) == 4 and shape[3] is not None and shape[3] <= 4:
        return (1, 2)
    if len(shape) == 4 and shape[1] is not None:
        return (2, 3)
    return ()


def _filled(value: ValueInfoProto, shape: Shape, number: float) -> TensorProto:
    dtype = numpy_type(value.type.tensor_type.elem_type)
    with np.errstate(all="ignore"):
        stored = np.asarray(number).astype(dtype)
    if dtype.kind != "f" and stored != number:
        raise UsageError(
            f"Input {value.name} is {dtype}, and cannot hold {number:g}.", "Give --fix-input such a value."
        )
    return numpy_helper.from_array(np.full(shape, stored), value.name)
