"""Give each kind of data movement one canonical form, so that other rewrites need to match only that form.

SQUEEZE, EXPAND_DIMS        =>  RESHAPE
SPLIT, SPLIT_V              =>  STRIDED_SLICE for each part
UNPACK, a slice with masks  =>  STRIDED_SLICE -> RESHAPE
GATHER of one position      =>  STRIDED_SLICE -> RESHAPE
PACK                        =>  RESHAPE -> CONCATENATION
PADV2 with zeros            =>  PAD
"""

from itertools import accumulate

from edgeport.graph import Op, Tensor, data_input
from edgeport.graph.ops import moving
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.views import keeps_quant

_RANK_MASKS = ("shrink_axis_mask", "new_axis_mask", "ellipsis_mask")


@rewrite("SQUEEZE", "EXPAND_DIMS")
def squeeze_as_reshape(op: Op, edit: Editor) -> Tensor | None:
    fits = keeps_quant(op) and op.inputs[0].size == op.output.size
    return edit.reshaped(op.inputs[0], op.output.shape) if fits else None


@rewrite(*moving("split"))
def split_as_slices(op: Op, edit: Editor) -> list[Tensor] | None:
    x = data_input(op)
    if not x.is_float and any(part.quant != x.quant for part in op.outputs):
        return None
    if op.type == "UNPACK":
        axis, sizes = op.options.get("axis", 0), [1] * len(op.outputs)
    else:
        axis = op.inputs[0 if op.type == "SPLIT" else 2].value.item()
        sizes = [part.shape[axis] for part in op.outputs]
    spans = zip(op.outputs, sizes, accumulate(sizes), strict=True)
    return [edit.reshaped(edit.slice(x, axis, end - size, end), part.shape) for part, size, end in spans]


@rewrite("STRIDED_SLICE")
def slice_without_masks(op: Op, edit: Editor) -> Tensor | None:
    if not any(map(op.options.get, _RANK_MASKS)) or not keeps_quant(op):
        return None
    ranges = slice_ranges(op)
    if any(taken.step < 0 for taken in ranges):
        return None
    return edit.reshaped(edit.crop(op.inputs[0], ranges), op.output.shape)


@rewrite("GATHER")
def gather_as_slice(op: Op, edit: Editor) -> Tensor | None:
    x, indices = op.inputs
    if not indices.is_constant or indices.size != 1 or op.options.get("batch_dims") or not keeps_quant(op):
        return None
    axis = op.options.get("axis", 0)
    start = indices.value.item() % x.shape[axis]
    return edit.reshaped(edit.slice(x, axis, start, start + 1), op.output.shape)


@rewrite("PACK")
def pack_as_concatenation(op: Op, edit: Editor) -> Tensor | None:
    y, axis = op.output, op.options.get("axis", 0) % len(op.output.shape)
    shape = (*y.shape[:axis], 1, *y.shape[axis + 1 :])
    if any(x.size * len(op.inputs) != y.size or not (y.is_float or x.quant == y.quant) for x in op.inputs):
        return None
    return edit.concat([edit.reshaped(x, shape) for x in op.inputs], axis)


@rewrite("PADV2")
def zero_padding(op: Op, edit: Editor) -> Tensor | None:
    value = op.inputs[-1]
    if not keeps_quant(op) or not value.is_constant or value.real(value.value).any():
        return None
    return edit.op("PAD", *op.inputs[:2])
