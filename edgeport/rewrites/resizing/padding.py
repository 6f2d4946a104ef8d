"""Redo padding that depends on the input's size, such as ONNX's SAME_UPPER, SAME_LOWER and `ceil_mode`."""

from dataclasses import replace

import numpy as np

from edgeport.graph import Builder, Op
from edgeport.graph.ops import POOLS
from edgeport.graph.shapes import window
from edgeport.rewrites.resizing.factors import Factor, Misfit
from edgeport.rewrites.resizing.operators import Sizes


def repad(op: Op, writer: Op | None, sizes: Sizes) -> list[Op]:
    """Point `op` at an input with the new size's padding, and return the operators that make it.

    `writer` wrote its present input.
    """
    rule, x = op.padding_rule, op.inputs[0]
    if rule is None or (op.type in POOLS and window(op)[0] == rule.size):  # A global pool stays global.
        return []
    shape = sizes.shape(x)
    size = tuple(own + new - old for own, new, old in zip(rule.size, shape[1:3], x.shape[1:3], strict=True))
    op.padding_rule = replace(rule, size=size)
    change = np.zeros((4, 2), int)
    change[1:3] = np.subtract(rule.margins_at(size), rule.margins_at(rule.size))
    if not change.any():
        return []
    source, amounts = x, change
    if writer and writer.is_a("PAD", "PADV2") and np.any(rule.margins_at(rule.size)):
        source, amounts = writer.inputs[0], writer.inputs[1].value + change
    if rule.fill is None or amounts.min() < 0:
        raise Misfit("would need other padding than it has")
    build = Builder(op.sources)
    if rule.fill:
        padded = build.op("PADV2", source, build.indices(amounts), rule.fill)
    else:
        padded = build.pad(source, amounts.tolist())
    # Like every tensor, it has the old size until all new ones are known.
    padded.shape, padded.quant, padded.logit_range = x.shape, x.quant, x.logit_range
    sizes.record(
        padded, [(Factor(*pair),) for pair in zip(x.shape, (change.sum(axis=1) + shape).tolist(), strict=True)]
    )
    op.inputs[0] = padded
    return build.ops
