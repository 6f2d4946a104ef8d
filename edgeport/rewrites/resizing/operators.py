"""Adapt each operator's constants, options and padding to the new size of its inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from edgeport.graph import Builder, Op, Shape, Tensor, data_input
from edgeport.graph.ops import BROADCASTING, POOLS, RESIZES, SLICES, has_shape_rule, output_shapes
from edgeport.graph.schema import OpType
from edgeport.graph.shapes import window
from edgeport.rewrites import views
from edgeport.rewrites.resizing.factors import Axis, CannotResize, Factor, regroup, total
from edgeport.rewrites.simplifications.slices import plain_ranges
from edgeport.rewrites.weights import with_data

_MAX_TRIM = 8  # A slice that leaves out no more than this at either end trims a border, at any size.


@dataclass
class Sizes:
    """The new sizes worked out so far. Tensors keep their old shapes until all sizes are known."""

    axes: dict[Tensor, list[Axis]] = field(default_factory=dict)
    maps: dict[Shape, Shape] = field(default_factory=dict)
    """The new height and width of the feature maps, by their old ones."""

    def of(self, tensor: Tensor) -> list[Axis]:
        return self.axes.get(tensor) or [(Factor(size, size),) for size in tensor.shape]

    def shape(self, tensor: Tensor) -> Shape:
        return tuple(total(axis).new for axis in self.of(tensor))

    def changes(self, tensor: Tensor) -> bool:
        """Whether any factor changes. The shape alone can hide that, if height times width stays the same."""
        return any(factor.old != factor.new for axis in self.axes.get(tensor, ()) for factor in axis)

    def record(self, tensor: Tensor, axes: list[Axis]) -> None:
        self.axes[tensor] = axes
        if len(axes) == 4:
            self.maps.setdefault(tensor.shape[1:3], self.shape(tensor)[1:3])


def resize_operator(op: Op, sizes: Sizes) -> None:
    """Edit the operator in place, and record the axes of its outputs."""
    if not has_shape_rule(op):
        raise CannotResize(f"is {op.kind}, which edgeport cannot bring to another size", at_any_size=True)
    if op.type == "RESHAPE":
        sizes.record(op.output, regroup(sizes.of(op.inputs[0]), op.output.shape))
        op.inputs[1:] = [_indices(sizes.shape(op.output))]
        op.options["new_shape"] = sizes.shape(op.output)
        return
    if op.type == "TRANSPOSE":
        sizes.record(op.output, [sizes.of(op.inputs[0])[axis] for axis in views.permutation(op)])
        return
    if adapt := _ADAPTERS.get(op.type):
        adapt(op, sizes)
    inputs = [x if x.is_constant else Tensor(x.name, sizes.shape(x)) for x in op.inputs]
    input_axes = [axis for x in op.inputs if not x.is_constant for axis in sizes.of(x)]
    for y, shape in zip(op.outputs, output_shapes(Op(op.type, inputs, [], op.options)), strict=True):
        if min(shape, default=1) < 1:
            raise CannotResize("would get a map that is smaller than its kernel")
        new_sizes = list(map(Factor, y.shape, shape))
        # An axis that keeps its sizes keeps its factors; the axis in the same place is the likeliest.
        matches = (
            [axis for axis in input_axes[at:] + input_axes if total(axis) == size] for at, size in enumerate(new_sizes)
        )
        sizes.record(y, [next(iter(match), (size,)) for match, size in zip(matches, new_sizes, strict=True)])


_Adapter = Callable[[Op, Sizes], None]
_ADAPTERS: dict[OpType, _Adapter] = {}


def _adapts(*types: OpType) -> Callable[[_Adapter], _Adapter]:
    def register(function: _Adapter) -> _Adapter:
        _ADAPTERS.update(dict.fromkeys(types, function))
        return function

    return register


def _indices(values: object) -> Tensor:
    return Builder().indices(np.asarray(values))


def _require_equal(lengths: set[int]) -> None:
    if len(lengths) > 1:
        raise CannotResize(f"would join maps that are {min(lengths)} and {max(lengths)} long")


def _stretched(constant: Tensor, axis: int, length: int) -> Tensor:
    first = np.take(constant.value, [0], axis)
    if (constant.value != first).any():
        reason = "holds a constant with a value for each position, such as anchors or a position embedding"
        raise CannotResize(reason, at_any_size=True)
    return with_data(constant, np.repeat(first, length, axis))


@_adapts(*BROADCASTING, "ADD_N", "CONCATENATION")
def _join(op: Op, sizes: Sizes) -> None:
    rank = len(op.output.shape)
    along = op.options.get("axis", 0) % rank - rank if op.type == "CONCATENATION" else None
    for axis in (axis for axis in range(-rank, 0) if axis != along):
        spanning = [x for x in op.inputs if len(x.shape) >= -axis and x.shape[axis] == op.output.shape[axis]]
        lengths = {sizes.shape(x)[axis] for x in spanning if not x.is_constant}
        broadcasts = along is None and op.output.shape[axis] == 1
        _require_equal(lengths - {1} if broadcasts else lengths)
        if lengths and not broadcasts and (length := lengths.pop()) != op.output.shape[axis]:
            op.inputs = [_stretched(x, axis, length) if x.is_constant and x in spanning else x for x in op.inputs]


@_adapts("FULLY_CONNECTED")
def _dense(op: Op, sizes: Sizes) -> None:
    x, depth = op.inputs[0], op.inputs[1].shape[1]
    if total(regroup(sizes.of(x), (1, x.size // depth, depth))[2]).new != depth:
        raise CannotResize(
            f"is a dense layer on a flattened map, with weights for exactly {depth} values", at_any_size=True
        )


@_adapts("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(op: Op, sizes: Sizes) -> None:
    x = data_input(op)
    if sizes.shape(x)[3] != x.shape[3]:
        raise CannotResize("has weights for each position of a map", at_any_size=True)


@_adapts("BATCH_MATMUL")
def _matmul(op: Op, sizes: Sizes) -> None:
    left, right = map(sizes.shape, op.inputs)
    if left[-2 if op.options.get("adj_x") else -1] != right[-1 if op.options.get("adj_y") else -2]:
        raise CannotResize("has weights for each position of a map", at_any_size=True)


@_adapts("TRANSPOSE_CONV")
def _transpose_conv(op: Op, sizes: Sizes) -> None:
    _convolution(op, sizes)
    x = data_input(op)
    growth = np.subtract(sizes.shape(x), x.shape) * (1, *window(op)[1], 1)
    op.inputs[0] = _indices(growth + op.output.shape)


@_adapts(*POOLS)
def _pool(op: Op, sizes: Sizes) -> None:
    """A pool whose kernel covered a whole axis is resized to cover it again."""
    x = op.inputs[0]
    for axis, kernel, stride in ((1, "filter_height", "stride_h"), (2, "filter_width", "stride_w")):
        if op.options[kernel] == x.shape[axis] > op.output.shape[axis] == 1:
            op.options[kernel], op.options[stride], op.options["padding"] = sizes.shape(x)[axis], 1, "VALID"


@_adapts(*RESIZES)
def _resize(op: Op, sizes: Sizes) -> None:
    """Keep a whole scale factor. Any other resize, or one from a single pixel, follows the map that it matched."""
    x, old = op.inputs[0], op.output.shape[1:3]
    factors = list(map(Fraction, old, x.shape[1:3]))
    new = [int(factor * size) for factor, size in zip(factors, sizes.shape(x)[1:3], strict=True)]
    by_factor = factors[0] == factors[1] and 1 in (factors[0].numerator, factors[0].denominator) and x.size > x.shape[3]
    op.inputs[1] = _indices(new if by_factor else sizes.maps.get(old, new))


@_adapts("BROADCAST_TO")
def _broadcast_to(op: Op, sizes: Sizes) -> None:
    x, old = op.inputs[0], op.output.shape
    new = [
        size if old_size > 1 else target
        for old_size, size, target in zip(x.shape[::-1], sizes.shape(x)[::-1], old[::-1], strict=False)
    ]
    op.inputs[1] = _indices([*old[: len(old) - len(new)], *new[::-1]])


@_adapts(*SLICES)
def _slice(op: Op, sizes: Sizes) -> None:
    x, ranges = op.inputs[0], plain_ranges(op)
    if not ranges:
        raise CannotResize("is a slice that edgeport cannot bring to another size", at_any_size=True)
    for axis, (old, new, taken) in enumerate(zip(x.shape, sizes.shape(x), ranges, strict=True)):
        if old != new:
            ranges[axis] = _range_at(taken, old, new)
    build = Builder()
    build.crop(Tensor(x.name, sizes.shape(x)), ranges)
    op.type, op.inputs[1:], op.options = "STRIDED_SLICE", build.ops[0].inputs[1:], {}


def _range_at(taken: range, old: int, new: int) -> range:
    left_out = old - taken.stop
    if max(taken.start, left_out) <= _MAX_TRIM and 2 * (taken.stop - taken.start) > old - taken.step:
        return range(taken.start, max(new - left_out, 0), taken.step)
    raise CannotResize("takes a fixed part of a map", at_any_size=True)


@_adapts("GATHER", "SPLIT", "SPLIT_V")
def _fixed_positions(op: Op, sizes: Sizes) -> None:
    x = data_input(op)
    axis = op.options.get("axis", 0) if op.type == "GATHER" else op.inputs[0 if op.type == "SPLIT" else 2].value.item()
    if sizes.shape(x)[axis] != x.shape[axis]:
        raise CannotResize("takes a fixed part of a map", at_any_size=True)


@_adapts("SPACE_TO_DEPTH")
def _space_to_depth(op: Op, sizes: Sizes) -> None:
    block = op.options["block_size"]
    if any(size % block for size in sizes.shape(op.inputs[0])[1:3]):
        raise CannotResize(f"cuts a map into blocks of {block}, and the map would not divide")


def repad(op: Op, writer: Op | None, sizes: Sizes) -> list[Op]:
    """Redo padding that depends on the input size, such as ONNX's SAME_UPPER, SAME_LOWER and `ceil_mode`.

    `writer` produces the present input of `op`. Returns the operators that produce its new input.
    """
    rule, x = op.padding_rule, op.inputs[0]
    if rule is None or (op.type in POOLS and window(op)[0] == rule.size):  # A global pool stays global.
        return []
    shape = sizes.shape(x)
    size = tuple(length + new - old for length, new, old in zip(rule.size, shape[1:3], x.shape[1:3], strict=True))
    op.padding_rule = replace(rule, size=size)
    change = np.zeros((4, 2), int)
    change[1:3] = np.subtract(rule.margins_at(size), rule.margins_at(rule.size))
    if not change.any():
        return []
    source, amounts = x, change
    if writer and writer.is_a("PAD", "PADV2") and np.any(rule.margins_at(rule.size)):
        source, amounts = writer.inputs[0], writer.inputs[1].value + change
    if rule.fill is None or amounts.min() < 0:
        raise CannotResize("would need other padding than it has")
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
