"""Move blocks of pixels to channels and back with reshapes, slices and a concatenation, which every Ethos-U runs.

SPACE_TO_DEPTH   =>   RESHAPE -> a slice for each row of the block -> CONCATENATION of channels
DEPTH_TO_SPACE   =>   a slice of channels for each row of the block -> CONCATENATION along the width -> RESHAPE
"""

from collections.abc import Sequence

from edgeport.graph import Op, Tensor
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.views import keeps_values


@rewrite("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def blocks_as_slices(op: Op, edit: Editor) -> Tensor | None:
    move = space_to_depth if op.type == "SPACE_TO_DEPTH" else depth_to_space
    return move(op.inputs[0], [op.options["block_size"]] * 2, edit) if keeps_values(op) else None


def space_to_depth(x: Tensor, block: Sequence[int], edit: Editor) -> Tensor:
    (batch, height, width, channels), (rows, columns) = x.shape, block
    merged = edit.reshaped(x, (batch, height // rows, rows * width // columns, columns * channels))
    return recut(merged, rows, 2, 3, edit)


def depth_to_space(x: Tensor, block: Sequence[int], edit: Editor) -> Tensor:
    (batch, height, width, channels), (rows, columns) = x.shape, block
    return edit.reshaped(
        recut(x, rows, 3, 2, edit), (batch, height * rows, width * columns, channels // rows // columns)
    )


def recut(x: Tensor, parts: int, split_axis: int, join_axis: int, edit: Editor) -> Tensor:
    """Cut one axis into equal parts, and join them along another."""
    length = x.shape[split_axis] // parts
    if parts == 1:
        return x
    return edit.concat([edit.slice(x, split_axis, at * length, (at + 1) * length) for at in range(parts)], join_axis)
