"""Channel splitting: give an activation's weak channels their own scale, where equalisation cannot apply.

    conv -> SiLU -> depthwise -> SiLU -> conv
        ==>    concat(the first four for the weak channels, the first four for the others) -> conv

A gain does not pass through a SiLU. But a depthwise layer keeps channels apart, so they can be computed in groups
up to its result, where they are alike again. The float result does not change. It costs cycles, so it is done only
where rounding would otherwise drown the layer's signal.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array, Builder, Graph, Op, OpType, Tensor
from edgeport.graph.chains import chain_from
from edgeport.graph.ops import ELEMENTWISE
from edgeport.quantize.calibration import Samples, spaced_samples
from edgeport.quantize.operators import has_weights
from edgeport.quantize.weights import bias_of
from edgeport.rewrites.weights import output_axis, take, with_data
from edgeport.rewrites.windows import BRICK
from edgeport.runtime import Runner

_SAMPLES = 16
_TOLERABLE_NOISE = 0.15
"""Rounding noise in the depthwise layer's result, as a share of that result's deviation."""
_NOISE_IN_BRICKS = 0.045
"""The same where a group fills whole 16-channel bricks of the NPU, so that splitting costs few cycles."""
_LEAST_WIDTH = 8
"""The NPU computes this many channels at once, and Vela fuses no lookup table onto a narrower convolution."""
_LEAST_NOISE_RATIO = 4.0
"""A split must divide the noise power by at least this."""


@dataclass(frozen=True)
class _Block:
    """`ops` run from a convolution to a depthwise layer's activation, and only the convolutions in `readers` follow."""

    ops: list[Op]
    depthwise: Op
    readers: list[Op]


def split_channels(graph: Graph, samples: Samples) -> None:
    """Changes `graph` in place."""
    blocks = list(_blocks(graph))
    if not blocks:
        return
    runner = Runner(graph, [tensor for s in blocks for tensor in (s.depthwise.inputs[0], s.depthwise.output)])
    peaks: list[list[Array]] = [[] for _ in blocks]
    variances: list[list[float]] = [[] for _ in blocks]
    for sample in spaced_samples(samples, _SAMPLES):
        values = runner(*sample)
        for peak, variance, before, after in zip(peaks, variances, values[::2], values[1::2], strict=True):
            peak.append(before.max(axis=(0, 1, 2), initial=0) - before.min(axis=(0, 1, 2), initial=0))
            variance.append(float(after.var(axis=(0, 1, 2)).mean()))
    replacements: dict[Op, list[Op]] = {}
    # From the last, since a block's convolution may be the reader whose weights the one before it reorders.
    for block, peak, variance in reversed(list(zip(blocks, peaks, variances, strict=True))):
        if groups := _groups(block.depthwise, np.max(peak, axis=0), float(np.mean(variance))):
            groups, is_original = _padded(groups)
            copies = (copy for reader in block.readers for copy in replacements.get(reader, [reader]))
            for reader in (copy for copy in copies if copy.type == "CONV_2D"):
                weights = take(reader.inputs[1], np.concatenate(groups), 3)
                reader.inputs[1] = with_data(weights, weights.value * is_original)
            replacements |= {op: [] for op in block.ops} | {block.ops[0]: _in_groups(block, groups)}
    graph.ops = [copy for op in graph.ops for copy in replacements.get(op, [op])]


def _blocks(graph: Graph) -> Iterator[_Block]:
    readers, outputs = graph.consumers(), set(graph.outputs)

    def plain(op: Op, type: OpType) -> bool:
        if op.type != type or not has_weights(op) or op.output.quant:
            return False
        return op.inputs[1].shape[3] == op.inputs[0].shape[3]

    def only_reader(tensor: Tensor) -> Op | None:
        return readers[tensor][0] if len(readers[tensor]) == 1 and tensor not in outputs else None

    for first in graph.ops:
        if not plain(first, "CONV_2D") or not (chain := chain_from(first.output, readers, outputs)):
            continue
        ops, following = [first, *chain.ops], only_reader(chain.output)
        if following and following.type == "PAD" and following.output.shape[3] == first.output.shape[3]:
            ops, following = [*ops, following], only_reader(following.output)
        if not following or not plain(following, "DEPTHWISE_CONV_2D"):
            continue
        chain = chain_from(following.output, readers, outputs)
        ops += [following, *(chain.ops if chain else ())]
        end = ops[-1].output
        scalars = all(t.size == 1 for op in ops if op.type in ELEMENTWISE for t in op.inputs if t.is_constant)
        trained = any(op.output.quant for op in ops)
        if scalars and not trained and end not in outputs and all(plain(op, "CONV_2D") for op in readers[end]):
            yield _Block(ops, following, readers[end])


def _groups(depthwise: Op, ranges: Array, variance: float) -> list[Array]:
    """The channels of each group, those that fill whole bricks first; none if one scale will do."""
    gains = np.square(depthwise.inputs[1].value).sum(axis=(0, 1, 2)) / len(ranges) / max(variance, 1e-30)
    groups = _in_two(np.arange(len(ranges)), ranges, gains, _TOLERABLE_NOISE)
    if len(groups) == 1:
        return []
    # A stem's channels can span two orders of magnitude, and then the strong group needs splitting again.
    groups = [groups[0], *_in_two(groups[1], ranges, gains, _NOISE_IN_BRICKS)]
    return sorted(groups, key=lambda group: len(group) % BRICK > 0)


def _in_two(channels: Array, ranges: Array, gains: Array, tolerable: float) -> list[Array]:
    """The weak and the strong group that leave the least noise; or `channels` whole, if that gains too little.

    `gains` is the share of the result's variance that noise of variance 1 in each channel causes.
    """
    order = channels[np.argsort(ranges[channels], kind="stable")]
    powers = (ranges[order].astype(np.float64) / 255) ** 2 / 12
    summed = np.cumsum(gains[order])
    # The noise if the channels up to each one form the weak group. The last entry is that of a single group.
    noise = powers * summed + powers[-1] * (summed[-1] - summed)
    counts = np.arange(1, len(order) + 1)
    whole_bricks = (counts % BRICK == 0) | ((len(order) - counts) % BRICK == 0)
    for candidates, limit in ((noise, tolerable), (np.where(whole_bricks, noise, np.inf), _NOISE_IN_BRICKS)):
        count = int(np.argmin(candidates)) + 1
        if noise[-1] > limit**2 and noise[-1] > _LEAST_NOISE_RATIO * noise[count - 1]:
            return [np.sort(order[:count]), np.sort(order[count:])]
    return [channels]


def _padded(groups: list[Array]) -> tuple[list[Array], Array]:
    """The groups with channels repeated up to the least width, and a mask of those that are no repeats."""
    padded = [np.resize(group, max(len(group), _LEAST_WIDTH)) for group in groups]
    return padded, np.concatenate([np.arange(len(p)) < len(group) for p, group in zip(padded, groups, strict=True)])


def _in_groups(block: _Block, groups: list[Array]) -> list[Op]:
    build, results = Builder(block.ops[-1].sources), []
    for number, channels in enumerate(groups):
        copies: dict[Tensor, Tensor] = {}
        for op in block.ops:
            inputs = [copies.get(tensor, tensor) for tensor in op.inputs]
            if has_weights(op):
                weights = take(op.inputs[1], channels, output_axis(op))
                inputs[1:] = build.constant(weights.value, weights.quant), build.constant(bias_of(op)[channels])
            name, shape = f"{op.output.name}/group_{number}", (*op.output.shape[:3], len(channels))
            copies[op.output] = Tensor(name, shape)
            build.ops.append(replace(op, inputs=inputs, outputs=[copies[op.output]]))
        results.append(build.ops[-1].output)
    end = block.ops[-1].output
    end.name += "/regrouped"
    end.shape = build.concat(results).shape
    build.ops[-1].outputs = [end]
    return build.ops
