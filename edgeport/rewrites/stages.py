"""A convolution together with its activation, however many operators spell that."""

from typing import NamedTuple

from numpy.typing import ArrayLike

from edgeport.graph import Op, Tensor
from edgeport.graph.ops import ELEMENTWISE
from edgeport.rewrites.editor import Editor
from edgeport.rewrites.weights import is_grouped, parameters, relayer, take

_MAX_STEPS = 8


class Stage(NamedTuple):
    layer: Op
    steps: list[Op]
    """Elementwise operators, in order, that read only the layer's output, each other and single numbers."""


def stage(y: Tensor, edit: Editor) -> Stage | None:
    """The CONV_2D that `y` is an activation of, if nothing else reads the tensors between the two."""
    steps: list[Op] = []
    layers: set[Op] = set()

    def climb(x: Tensor, depth: int) -> bool:
        if x.is_constant:
            return x.size == 1
        op = edit.writer(x, "CONV_2D", *ELEMENTWISE)
        if not op or depth > _MAX_STEPS or x.shape != y.shape:
            return False
        if op.type == "CONV_2D":
            layers.add(op)
        elif op not in steps:
            if not all(climb(operand, depth + 1) for operand in op.inputs):
                return False
            steps.append(op)
        return len(layers) == 1

    if not climb(y, 0):
        return None
    (layer,) = layers
    inner = [op.output for op in (layer, *steps) if op.output is not y]
    is_closed = all(not edit.is_port(x) and all(reader in steps for reader in edit.readers(x)) for x in inner)
    return Stage(layer, steps) if is_closed else None


def with_channels(y: Tensor, channels: ArrayLike, edit: Editor) -> Tensor | None:
    """Add a stage that computes some channels of `y`, if `y` comes from one."""
    if not (found := stage(y, edit)) or is_grouped(found.layer) or not (own := parameters(found.layer)):
        return None
    weights, bias = (take(tensor, channels, 0) for tensor in own)
    return replay(found, relayer(found.layer, edit, found.layer.inputs[0], weights, bias), edit)


def replay(original: Stage, x: Tensor, edit: Editor) -> Tensor:
    """Add a stage's activation, applied to `x`."""
    twins = {original.layer.output: x}
    for op in original.steps:
        x = twins[op.output] = edit.redo(op, *(twins.get(operand, operand) for operand in op.inputs))
    return x
