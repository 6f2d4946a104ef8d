"""Operators that ONNX defines by other operators, such as Attention, need no function of their own."""

from typing import Any

import onnx
from onnx import ModelProto, helper, inliner

from edgeport.importers.onnx.operators import REFUSALS
from edgeport.importers.onnx.proto import DEFAULT_DOMAINS, all_graphs, opset
from edgeport.importers.onnx.registry import OPERATORS


def expand_functions(model: ModelProto) -> ModelProto:
    """Replace each such operator by its definition. Where ONNX cannot, the node stays, and will become opaque."""
    kinds = {node.op_type for graph in all_graphs(model.graph) for node in graph.node if node.domain in DEFAULT_DOMAINS}
    defined = [
        ("", kind) for kind in sorted(kinds - OPERATORS.keys() - REFUSALS.keys()) if _has_definition(kind, opset(model))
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
