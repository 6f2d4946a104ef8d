"""Operators that make constants, or that reshape, rearrange, repeat or pad a tensor."""

from math import prod

import numpy as np

from edgeport.graph import Array, Shape, Tensor
from edgeport.graph.model import PaddingRule
from edgeport.importers.inputs import require_tensor_size
from edgeport.importers.onnx.registry import Ints, Node, Unsupported, constant_value, integers, operator

_REFLECT = 0  # TFLite's MirrorPadMode.


@operator("Constant", limits="Dense numbers", folds=False)
def constant(b: Node, **values: object) -> Tensor:
    ((form, value),) = values.items()
    if form not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise Unsupported(f"it holds a {form.replace('_', ' ')}")
    return b.constant(np.asarray(value, np.int64 if form.startswith("value_int") else None))


@operator("ConstantOfShape", limits="Constant shape", folds=False)
def constant_of_shape(b: Node, shape: Tensor, *, value: Array | None = None) -> Tensor:
    sizes = integers(shape, "its sizes")
    require_tensor_size(b.output_names[0], sizes, "Shrink it.")
    return b.constant(np.full(sizes, np.float32(0) if value is None else value.ravel()[0]))


@operator("Shape", folds=False)
def shape(b: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    y = b.constant(np.array(x.shape[start:end], np.int64))
    b.context.formulas[y] = lambda old, new: np.array((new if x.shape == old else x.shape)[start:end], np.int64)
    return y


@operator("Size", folds=False)
def size(b: Node, x: Tensor) -> Tensor:
    return b.constant(np.array(x.size, np.int64))


@operator("Identity", folds=False)
def identity(b: Node, x: Tensor) -> Tensor:
    return x


@operator("Dropout", limits="Not in training mode")
def dropout(
    b: Node, x: Tensor, rate: Tensor | None = None, training: Tensor | None = None, *, ratio: float = 0.5, seed: int = 0
) -> list[Tensor]:
    if (
        training
        and constant_value(training, "its settings").any()
        and (rate is None or constant_value(rate, "its settings").any())
    ):
        raise Unsupported("it is in training mode; export the model after calling eval()")
    return [x, b.constant(np.broadcast_to(True, x.shape))]


@operator("Reshape", limits="Constant shape", folds=False)
def reshape(b: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = integers(shape, "its sizes")
    return b.reshape(x, [size if size or allowzero else x.shape[axis] for axis, size in enumerate(sizes)])


@operator("Flatten", folds=False)
def flatten(b: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    return b.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze", folds=False)
def squeeze(b: Node, x: Tensor, chosen: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    dropped = tuple(integers(chosen or axes, "its axes"))
    return b.reshape(x, np.broadcast_to(0, x.shape).squeeze(dropped or None).shape)


@operator("Unsqueeze", folds=False)
def unsqueeze(b: Node, x: Tensor, chosen: Tensor | None = None, *, axes: Ints = ()) -> Tensor:
    return b.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), integers(chosen or axes, "its axes")).shape)


@operator("Transpose", folds=False)
def transpose(b: Node, x: Tensor, *, perm: Ints = ()) -> Tensor:
    return b.transpose(x, perm or range(len(x.shape))[::-1])


@operator("Concat")
def concat(b: Node, *tensors: Tensor, axis: int) -> Tensor:
    filled = [tensor for tensor in tensors if tensor.size]
    if len({tuple(np.delete(tensor.shape, axis)) for tensor in filled}) > 1:
        raise ValueError(f"they may differ only along axis {axis}")
    return b.concat(tensors, axis)


@operator("Expand", limits="Constant shape")
def expand(b: Node, x: Tensor, shape: Tensor) -> Tensor:
    sizes = np.broadcast_shapes(x.shape, tuple(integers(shape, "its sizes")))
    y = b.reshape(x, (1,) * (len(sizes) - len(x.shape)) + x.shape)
    for axis, size in enumerate(sizes):
        y = b.repeat(y, axis, size // y.shape[axis])
    if y is not x:
        b.context.unexpanded[y] = x
    return y


@operator("Tile", limits="Constant repeats")
def tile(b: Node, x: Tensor, repeats: Tensor) -> Tensor:
    for axis, times in enumerate(integers(repeats, "its repeats")):
        x = b.repeat(x, axis, times)
    return x


@operator("DepthToSpace")
def depth_to_space(b: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    y = b.move_axis(x, 1, -1)
    y = _shuffled(b, y, y.shape[3] // blocksize**2) if mode == "CRD" else y
    return b.move_axis(b.op("DEPTH_TO_SPACE", y, block_size=blocksize), -1, 1)


@operator("SpaceToDepth")
def space_to_depth(b: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if any(size % blocksize for size in x.shape[2:]):
        raise ValueError(f"height and width must be multiples of {blocksize}")
    y = b.op("SPACE_TO_DEPTH", b.move_axis(x, 1, -1), block_size=blocksize)
    return b.move_axis(_shuffled(b, y, blocksize**2) if mode == "CRD" else y, -1, 1)


def _shuffled(b: Node, x: Tensor, groups: int) -> Tensor:
    """PyTorch's pixel shuffle ("CRD") has the position in the block last among the channels; TFLite has it first."""
    return b.reshape(b.move_axis(b.reshape(x, (*x.shape[:3], groups, -1)), 3, 4), x.shape)


@operator("Pad", limits="Constant amounts and value")
def pad(
    b: Node,
    x: Tensor,
    amounts: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Ints = (),
    value: float = 0.0,
) -> Tensor:
    pairs = np.zeros((len(x.shape), 2), np.int64)
    pairs[integers(axes or range(len(x.shape)), "its axes")] = np.reshape(
        integers(amounts or pads, "its amounts"), (2, -1)
    ).T
    number = constant_value(fill, "its value").item() if fill and fill.size else value
    if amounts and amounts in b.context.formulas and len(x.shape) == 4:
        _record_rule(
            b, x.shape, amounts, integers(axes or range(4), "its axes"), number if mode == "constant" else None
        )
    added = np.maximum(pairs, 0)
    if mode == "constant" and added.any():
        x = b.op("PADV2", x, b.indices(added), np.array(number, x.dtype)) if number else b.pad(x, added.tolist())
    for axis, (before, after) in enumerate(pairs.tolist()):
        x = b.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
    if mode == "constant" or not added.any():
        return x
    if mode == "reflect" and (added.max(axis=1) < x.shape).all():
        return b.op("MIRROR_PAD", x, b.indices(added), mode=_REFLECT)
    for axis, (before, after) in enumerate(added.tolist()):
        x = _extended(b, x, axis, before, after, mode)
    return x


def _record_rule(b: Node, shape: Shape, amounts: Tensor, axes: list[int], fill: float | None) -> None:
    """Record how a Pad's amounts depend on the input shape (exported SAME padding), for the next conv or pool."""
    formula = b.context.formulas[amounts]

    def margins_at(size: Shape) -> list[tuple[int, int]]:
        pairs = np.zeros((4, 2), np.int64)
        pairs[axes] = formula(shape, (*shape[:2], *size)).reshape(2, -1).T
        return [(before, after) for before, after in pairs[2:].tolist()]

    b.context.padding_rules[b.output_names[0]] = PaddingRule(shape[2:], margins_at, fill)


def _extended(b: Node, x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Pad one axis by slices or a gather, for the modes that TFLite lacks."""
    length = x.shape[axis]
    if mode == "edge":
        first, last = b.slice(x, axis, 0, 1), b.slice(x, axis, length - 1, length)
        return b.concat([b.repeat(first, axis, before), x, b.repeat(last, axis, after)], axis)
    if mode == "wrap" and max(before, after) <= length:
        return b.concat([b.slice(x, axis, length - before, length), x, b.slice(x, axis, 0, after)], axis)
    if mode not in ("reflect", "wrap"):
        raise Unsupported(f"it has the mode {mode}")
    positions = np.pad(np.arange(length), (before, after), "wrap" if mode == "wrap" else "reflect")
    return b.op("GATHER", x, b.indices(positions), axis=axis) if before or after else x
