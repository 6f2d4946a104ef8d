"""Merge reshapes and transposes, and move reshapes after elementwise operators so that those can fuse with a layer.

RESHAPE -> RESHAPE                     =>  RESHAPE
TRANSPOSE -> RESHAPE -> TRANSPOSE      =>  at most one TRANSPOSE, between reshapes
a TRANSPOSE that moves axes of size 1  =>  RESHAPE
CONV_2D -> RESHAPE -> ADD -> RELU      =>  CONV_2D -> ADD -> RELU -> RESHAPE
"""

from math import prod

from edgeport.graph import Graph, Op, Shape, Tensor
from edgeport.graph.ops import CONVERSIONS, ELEMENTWISE, op_types
from edgeport.rewrites import views
from edgeport.rewrites.driver import LAYOUT_OPS, Editor, inherit, rewrite
from edgeport.rewrites.views import keeps_quant

_MAX_RANK = 6  # Of LiteRT's TRANSPOSE kernel.
_PLAIN_RANK = 4  # Transposes within this are not merged into one beyond it, which `lower` would take apart again.
_SINKABLE = ELEMENTWISE - CONVERSIONS - op_types("CAST", "SELECT")
_MAX_READERS = 8  # Looking further at every reader would take quadratic time.


@rewrite("RESHAPE")
def merge_reshapes(op: Op, edit: Editor) -> Tensor | None:
    first = edit.writer(op.inputs[0], "RESHAPE")
    if not first or not views.keeps_quant(first) or not views.keeps_quant(op):
        return None
    return edit.reshaped(first.inputs[0], op.output.shape)


@rewrite("TRANSPOSE")
def merge_transposes(op: Op, edit: Editor) -> Tensor | None:
    if not views.keeps_quant(op):
        return None
    x, shape = op.inputs[0], op.output.shape
    view = views.follow(views.identity(x.size), op)
    if not views.moves_data(view):
        return edit.reshaped(x, shape)
    source, before = views.trace(x, edit)
    after = views.follow(before, op)
    if not views.moves_data(before) or after is None or len(shape) > _MAX_RANK:
        return None
    if len(after) > (_PLAIN_RANK if max(len(before), len(view or ())) <= _PLAIN_RANK else _MAX_RANK):
        return None
    return views.build(source, after, shape, edit)


@rewrite(*_SINKABLE)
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
    return edit.reshaped(edit.clone(op, *filter(None, inputs)), shape)


def _source(x: Tensor, edit: Editor) -> Tensor | None:
    """The input of the reshape that writes `x`, if the reshape can move past all its readers and so disappear."""
    reshape = edit.writer(x, "RESHAPE")
    if not reshape or not keeps_quant(reshape) or edit.is_port(x) or edit.reader_count(x) > _MAX_READERS:
        return None
    return reshape.inputs[0] if all(reader.type in _SINKABLE for reader in edit.readers(x)) else None


def _constant(constant: Tensor, shape: Shape, before: Shape, edit: Editor) -> Tensor | None:
    """A constant that broadcasts over `before` as this one does over `shape`."""
    if constant.size == 1:
        return edit.reshaped(constant, (1,))
    if constant.size == prod(shape):
        return edit.reshaped(constant, before)
    varying = [axis for axis in range(-len(constant.shape), 0) if constant.shape[axis] > 1]
    is_last = len(varying) == 1 and prod(shape[varying[0] :]) == constant.size == before[-1]
    return edit.reshaped(constant, (constant.size,)) if is_last else None


def spread_hints(graph: Graph) -> bool:
    """Give both ends of each reshape or transpose the same trained scale and range, so that they survive its removal.

    Always reports no change, since no other rewrite waits for this one.
    """
    moves = [op for op in graph.ops if op.type in LAYOUT_OPS and op.output.is_float and not op.inputs[0].is_constant]
    for op in reversed(moves):
        inherit(op.inputs[0], op.output)
    for op in moves:
        inherit(op.output, op.inputs[0])
    return False
