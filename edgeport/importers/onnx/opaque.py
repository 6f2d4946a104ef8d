"""Opaque operators: placeholders for nodes with no TFLite form. They are an error only if no cut removes them."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from edgeport.graph import ABSENT, OPAQUE, Op, Tensor
from edgeport.importers.onnx.proto import attributes, dimensions, label, numpy_type, reads, subgraphs

_SHAPE_LIKE_SIZE = 64
_OPEN = (-1,)


def has_open_shape(tensor: Tensor) -> bool:
    return tensor.signature == _OPEN


def computed_type(element_type: int) -> str:
    """The type in which the graph computes an ONNX type."""
    kind = numpy_type(element_type or TensorProto.FLOAT).kind
    return {"b": "bool", "i": "int32", "u": "int32"}.get(kind, "float32")


def opaque_op(model: ModelProto, node: NodeProto, values: Mapping[str, Tensor], reason: str, follows: bool) -> Op:
    """Inputs are the node's (ABSENT where left out), then what its subgraphs read. Options hold its attributes.

    `follows` marks a node that is opaque only because an input is, and `inner` outlines its subgraphs. An output whose
    shape is not known has the shape () and the signature (-1,).
    """
    names = [*node.input, *(name for name in reads(node) if name not in node.input)]
    options = attributes(node) | {"kind": node.op_type, "reason": reason, "follows": follows}
    if inner := tuple(op for body in subgraphs(node) for op in _outline(body, values)):
        options["inner"] = inner
    inputs = [values[name] if name else ABSENT for name in names]
    return Op(OPAQUE, inputs, inferred_outputs(model, node, values), options, (label(node),))


def inferred_outputs(model: ModelProto, node: NodeProto, values: Mapping[str, Tensor]) -> list[Tensor]:
    """A node's outputs by ONNX shape inference, so that the nodes after an opaque one can still be converted."""
    inferred = _infer(model, node, values)
    outputs = []
    for name in filter(None, node.output):
        value = inferred.get(name, ValueInfoProto())
        declared = dimensions(value)
        shape = tuple(size for size in declared or () if size)
        dtype = computed_type(value.type.tensor_type.elem_type)
        outputs.append(Tensor(name, shape, dtype) if shape == declared else Tensor(name, (), dtype, signature=_OPEN))
    return outputs


def _outline(body: GraphProto, outer: Mapping[str, Tensor]) -> Iterator[Op]:
    """A body's nodes with their kinds and constant inputs, and nothing else."""
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in body.initializer}
    for node in body.node:
        if node.op_type == "Constant":
            arrays.update(zip(node.output, map(np.asarray, attributes(node).values()), strict=False))
    known = {**outer, **{name: Tensor(name, data.shape, data.dtype.name, data) for name, data in arrays.items()}}
    for node in body.node:
        inputs = [known.get(name, Tensor(name, ())) if name else ABSENT for name in node.input]
        yield Op(OPAQUE, inputs, [], attributes(node) | {"kind": node.op_type}, (label(node),))
        for nested in subgraphs(node):
            yield from _outline(nested, known)


def _infer(model: ModelProto, node: NodeProto, values: Mapping[str, Tensor]) -> dict[str, ValueInfoProto]:
    alone = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    alone.graph.node.append(node)
    for name in reads(node):
        tensor = values[name]
        if tensor.data is not None and tensor.size <= _SHAPE_LIKE_SIZE:
            alone.graph.initializer.append(numpy_helper.from_array(tensor.data, name))
        else:
            element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
            shape = None if has_open_shape(tensor) else tensor.shape
            alone.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
    try:
        return {value.name: value for value in onnx.shape_inference.infer_shapes(alone).graph.value_info}
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
