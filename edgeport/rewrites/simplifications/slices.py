"""Merge a slice with the slice or concatenation before it.

CONCATENATION(a, b) -> a slice within b   =>   b -> slice
slice -> slice                            =>   slice
"""

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import SLICES
from edgeport.graph.shapes import slice_ranges
from edgeport.rewrites.driver import Editor, rewrite
from edgeport.rewrites.views import keeps_quant


def plain_ranges(op: Op) -> list[range] | None:
    """The range that a slice takes from each axis. None if it drops an axis, goes backwards or requantizes."""
    ranges = slice_ranges(op)
    is_plain = tuple(map(len, ranges)) == op.output.shape and all(taken.step > 0 for taken in ranges)
    return ranges if is_plain and keeps_quant(op) else None


@rewrite(*SLICES)
def merge_slices(op: Op, edit: Editor) -> Tensor | None:
    first = edit.writer(op.inputs[0], *SLICES)
    if not first or not (outer := plain_ranges(first)) or not (inner := plain_ranges(op)):
        return None
    # The ends keep their distance from the axis's end, which is what `resize` preserves.
    ranges = [
        range(a[b.start], min(a.start + b.stop * a.step, a.stop), a.step * b.step)
        for a, b in zip(outer, inner, strict=True)
    ]
    return edit.crop(first.inputs[0], ranges)


@rewrite(*SLICES)
def slice_one_part(op: Op, edit: Editor) -> Tensor | None:
    # Only for its one reader: searching the parts for each of many would take quadratic time.
    joined = edit.private_writer(op.inputs[0], "CONCATENATION")
    if not joined or joined.activation != "NONE" or not (ranges := plain_ranges(op)):
        return None
    axis, start = joined.options.get("axis", 0), 0
    taken = ranges[axis]
    for part in joined.inputs:
        if start <= taken[0] and taken[-1] < start + part.shape[axis]:
            ranges[axis] = range(taken[0] - start, taken[-1] + 1 - start, taken.step)
            return edit.crop(part, ranges) if part.is_float or part.quant == op.output.quant else None
        start += part.shape[axis]
    return None
