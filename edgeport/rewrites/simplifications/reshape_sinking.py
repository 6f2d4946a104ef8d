"""Do elementwise work before a reshape, where it can join the layer above: 1-D convolutions and dense layers need this.

CONV_2D -> RESHAPE -> ADD -> RELU   =>   CONV_2D -> ADD -> RELU -> RESHAPE
"""

from math import prod

from edgeport.graph import Op, Shape, Tensor
from edgeport.graph.ops import ELEMENTWISE
from edgeport.rewrites.driver import rewrite
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.views import keeps_values

_TYPES = ELEMENTWISE - {"CAST", "DEQUANTIZE", "QUANTIZE", "SELECT"}
_MAX_READERS = 8  # Looking further at every reader would take quadratic time.


@rewrite(*sorted(_TYPES))
def sink_reshape(op: Op, edit: Editor) -> Tensor | None:
    shape = op.output.shape
    sources = {x: _source(x, edit) for x in op.inputs if not x.is_constant}
    shapes = {source.shape if source and x.shape == shape else None for x, source in sources.items()}
    if len(shapes) != 1 or not (before := shapes.pop()) or len(before) > 4:
        return None
    if before[-1:] != shape[-1:] and [n for n in before if n > 1] != [n for n in shape if n > 1]:
        return None
    inputs = [sources.get(x) or _constant(x, shape, before, edit) for x in op.inputs]
    if None in inputs:
        return None
    return edit.reshaped(edit.redo(op, *filter(None, inputs)), shape)


def _source(x: Tensor, edit: Editor) -> Tensor | None:
    """What `x` is a reshape of, if all of its readers can follow, so that the reshape goes."""
    reshape = edit.writer(x, "RESHAPE")
    if not reshape or not keeps_values(reshape) or edit.is_port(x) or edit.reader_count(x) > _MAX_READERS:
        return None
    return reshape.inputs[0] if all(reader.type in _TYPES for reader in edit.readers(x)) else None


def _constant(constant: Tensor, shape: Shape, before: Shape, edit: Editor) -> Tensor | None:
    """A constant that broadcasts over `before` as this one does over `shape`."""
    if constant.size == 1:
        return edit.reshaped(constant, (1,))
    if constant.size == prod(shape):
        return edit.reshaped(constant, before)
    varying = [axis for axis in range(-len(constant.shape), 0) if constant.shape[axis] > 1]
    is_last = len(varying) == 1 and prod(shape[varying[0] :]) == constant.size == before[-1]
    return edit.reshaped(constant, (constant.size,)) if is_last else None
