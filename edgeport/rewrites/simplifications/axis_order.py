"""The operators that work in any layout (order of axes), and how to rewrite each for another layout."""

from collections.abc import Sequence

from edgeport.graph import Op, Shape, Tensor
from edgeport.graph.ops import ELEMENTWISE, PADS, REDUCTIONS, SLICES, is_static, op_types
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites.driver import Editor
from edgeport.rewrites.simplifications.slices import plain_ranges
from edgeport.rewrites.views import inverse

_MANY_INPUTS = (ELEMENTWISE - op_types("SELECT")) | op_types("ADD_N", "CONCATENATION")
_PER_AXIS = PADS | op_types("TILE")
_LISTS_AXES = REDUCTIONS | op_types("ARG_MAX", "ARG_MIN", "CUMSUM", "REVERSE_V2")
_TYPES = _MANY_INPUTS | _PER_AXIS | _LISTS_AXES | SLICES | op_types("GATHER")


def data_inputs(op: Op) -> list[Tensor]:
    return op.inputs if op.type in _MANY_INPUTS else op.inputs[:1]


def rank(op: Op) -> int:
    return max(len(x.shape) for x in data_inputs(op))


def takes_any_order(op: Op) -> bool:
    if op.type not in _TYPES or not is_static(op) or any(x.quant and len(x.quant.scales) > 1 for x in op.inputs):
        return False
    if op.type in SLICES:
        return plain_ranges(op) is not None
    if op.type == "GATHER":
        return len(op.inputs[1].shape) == 1 and not op.options.get("batch_dims")
    return all(x.is_constant for x in op.inputs[len(data_inputs(op)) :])


def output_order(op: Op, order: Shape) -> Shape:
    """The axis order of an operator's output, if its inputs are transposed by `order`."""
    if len(op.output.shape) == len(order):
        return order
    dropped = (op.inputs[1].value.ravel() % len(order)).tolist()
    return inverse(inverse([axis for axis in order if axis not in dropped]))


def reorder(op: Op, inputs: Sequence[Tensor], order: Shape, edit: Editor) -> Tensor:
    """Add the operator for data inputs that have been transposed by `order`."""
    new_axis = inverse(order)
    if op.type in SLICES:
        ranges = slice_ranges(op)
        return edit.crop(inputs[0], [ranges[axis] for axis in order], quant=op.output.quant)
    if op.type in _PER_AXIS:
        return edit.clone(op, *inputs, edit.indices(op.inputs[1].value[list(order)]))
    if op.type in _LISTS_AXES:
        axes = op.inputs[1]
        moved = edit.indices(sorted(new_axis[axis] for axis in axes.value.ravel()))
        return edit.clone(op, *inputs, edit.reshaped(moved, axes.shape))
    if op.is_a("CONCATENATION", "GATHER"):
        return edit.clone(op, *inputs, axis=new_axis[op.options.get("axis", 0)])
    return edit.clone(op, *inputs)
