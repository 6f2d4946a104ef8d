"""Spacers: copies that keep two operators apart where Vela 5.2 would combine them wrongly."""

from collections.abc import Sequence
from math import prod

from edgeport.graph import Graph, Op, Tensor
from edgeport.graph.shapes import window
from edgeport.rewrites.driver import Editor, inherit, rewrite, run
from edgeport.rewrites.windows import is_valid


def with_spacers(op: Op, inputs: Sequence[Tensor], edit: Editor) -> Tensor | None:
    """Add a copy of `op` that reads these inputs through spacers. None if `inputs` is empty."""
    copies = {x: _spacer(x, edit) for x in dict.fromkeys(inputs)}
    return edit.clone(op, *(copies.get(x, x) for x in op.inputs)) if copies else None


def _spacer(x: Tensor, edit: Editor) -> Tensor:
    """A copy of `x`, by a max pool of one element. An elementwise copy would be fused into a lookup table."""
    *outer, width, depth = (1, 1, *x.shape)
    copy = inherit(edit.pool("MAX_POOL_2D", edit.reshaped(x, (1, prod(outer), width, depth)), 1, 1, "SAME"), x)
    return edit.reshaped(copy, x.shape)


def is_spacer(op: Op) -> bool:
    """SAME padding, which has no effect on such a pool, marks it as one that simplification must keep."""
    return op.type == "MAX_POOL_2D" and window(op)[:2] == ((1, 1), (1, 1)) and not is_valid(op)


def with_table_reloads(graph: Graph) -> Graph:
    """Make Vela load its lookup tables again after every transpose and matrix product.

    On the Ethos-U55-32 and U55-64, every operation without a lookup table overwrites them. Vela allows for that,
    except in these two operators. A spacer directly before them makes it forget which tables it had loaded.
    """
    return run(graph, rewrites=[_space_inputs])


@rewrite("TRANSPOSE", "BATCH_MATMUL")
def _space_inputs(op: Op, edit: Editor) -> Tensor | None:
    return with_spacers(op, [x for x in op.inputs if x.quant and not x.is_constant and not _is_copy(x, edit)], edit)


def _is_copy(x: Tensor, edit: Editor) -> bool:
    reshape = edit.writer(x, "RESHAPE")
    pool = edit.writer(reshape.inputs[0] if reshape else x, "MAX_POOL_2D")
    return pool is not None and is_spacer(pool)
