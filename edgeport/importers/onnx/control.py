"""Inline If, and unroll Loop and Scan, where the condition or the trip count is constant."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto, NodeProto

from edgeport import limits
from edgeport.graph import Tensor
from edgeport.importers.onnx.proto import attributes
from edgeport.importers.onnx.registry import Node, Unsupported

Call = Callable[[GraphProto, Sequence[Tensor]], list[Tensor]]
"""Translates a body for these inputs, and returns its outputs."""

_Inputs = Sequence[Tensor | None]
_OPEN_LOOP = "its length depends on an input, and the NPU has no loops"


def branch(b: Node, node: NodeProto, inputs: _Inputs, call: Call) -> list[Tensor]:
    reason = "its condition depends on an input; if that input is a setting, give it a value with --fix-input"
    return call(_body(node, "then_branch" if _decided(inputs[0], reason) else "else_branch"), [])


def loop(b: Node, node: NodeProto, inputs: _Inputs, call: Call) -> list[Tensor]:
    """Unroll a Loop. tf2onnx exports recurrent layers that it does not recognise as one."""
    count, condition, carried = inputs[0], inputs[1], [tensor for tensor in inputs[2:] if tensor]
    length = _decided(count, _OPEN_LOOP) if count else np.inf
    proceed = condition or b.constant(True)
    steps: list[list[Tensor]] = []
    while len(steps) < length and (not condition or _decided(proceed, _OPEN_LOOP)):
        what = f"The number of steps in {b.sources[0]}"
        limits.require_within(what, len(steps), limits.OPERATORS, "Export the model for shorter sequences.")
        proceed, *results = call(_body(node, "body"), [b.constant(np.int64(len(steps))), proceed, *carried])
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    if not steps and len(carried) < len(node.output):
        raise Unsupported("it runs no step, so its results are empty")
    return [*carried, *(b.stack(items, 0) for items in zip(*steps, strict=True))]


def scan(b: Node, node: NodeProto, inputs: _Inputs, call: Call) -> list[Tensor]:
    if b.opset < 9:
        raise Unsupported("it has the form of opset 8; export the model with a later opset")
    options, tensors = attributes(node), [tensor for tensor in inputs if tensor]

    def setting(name: str, index: int) -> int:
        return int(options[name][index]) if name in options else 0

    carried, sequences = tensors[: -options["num_scan_inputs"]], tensors[-options["num_scan_inputs"] :]
    columns = [
        b.unstack(x, setting("scan_input_axes", index))[:: -1 if setting("scan_input_directions", index) else 1]
        for index, x in enumerate(sequences)
    ]
    steps = []
    for items in zip(*columns, strict=True):
        results = call(_body(node, "body"), [*carried, *items])
        carried = results[: len(carried)]
        steps.append(results[len(carried) :])
    return carried + [
        b.stack(items[:: -1 if setting("scan_output_directions", index) else 1], setting("scan_output_axes", index))
        for index, items in enumerate(zip(*steps, strict=True))
    ]


CONTROL_FLOW = {"If": branch, "Loop": loop, "Scan": scan}


def _body(node: NodeProto, name: str) -> GraphProto:
    body: GraphProto = next(attribute.g for attribute in node.attribute if attribute.name == name)
    return body


def _decided(tensor: Tensor | None, reason: str) -> int:
    if tensor is None or tensor.data is None:
        raise Unsupported(reason)
    return int(tensor.data.item())
