"""Make a model take pixels minus 128, whatever normalisation and channel order it was trained with.

x -> SUB mean -> DIV std -> CONV_2D   =>   x (pixel - 128, with a scale and zero point) -> CONV_2D

Scale and channel order always go into the first weights. The mean is the input's zero point if it is the same for
all channels; otherwise it goes into the bias where no padding sees it, and else becomes one ADD.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgeport.errors import UsageError
from edgeport.graph import Array, Builder, Graph, Op, Quant, Tensor
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import is_static, op_types
from edgeport.graph.shapes import slice_ranges
from edgeport.manifest import Preprocessing
from edgeport.rewrites import lowerings, simplifications
from edgeport.rewrites.driver import run
from edgeport.rewrites.operands import ARITHMETIC, affine

_FLIPS = op_types("GATHER", "REVERSE_V2", "STRIDED_SLICE")


class _Normalisation(NamedTuple):
    """Each channel of `tensor` must hold (pixel[channel] - mean) / std."""

    tensor: Tensor
    channel: Array
    mean: Array
    std: Array


def build_in_preprocessing(graph: Graph, preprocessing: Preprocessing) -> Graph:
    """Fold preprocessing into a simplified float graph, whose image input gets the `quant` of pixel - 128."""
    graph = graph.copy()
    for index, old in enumerate(graph.inputs):
        if old.is_float and (image := image_shape(old.shape)) and not image.channels_first:
            graph.inputs[index] = _rewire(graph, _with_own_steps(graph, _requested(old, preprocessing)), old)
            break
    return run(graph, simplifications.PASSES, (*simplifications.REWRITES, *lowerings.INTO_WEIGHTS))


def _requested(x: Tensor, preprocessing: Preprocessing) -> _Normalisation:
    channels = x.shape[3]
    for option, values in (("--mean", preprocessing.mean), ("--std", preprocessing.std)):
        if len(values) not in (1, channels):
            raise UsageError(
                f"{option} has {len(values)} values; the model takes {'grey' if channels == 1 else 'RGB'} pictures.",
                "Give one value, or one for each channel.",
            )
    mean, std = (
        np.broadcast_to(np.array(values, float), channels) for values in (preprocessing.mean, preprocessing.std)
    )
    if not (np.isfinite([mean, std]).all() and std.all()):
        raise UsageError("--mean and --std must be finite, and --std cannot be 0.", "Give both in pixel units.")
    return _Normalisation(x, np.arange(channels)[:: -1 if preprocessing.bgr else 1], mean, std)


def _with_own_steps(graph: Graph, norm: _Normalisation) -> _Normalisation:
    """Extend the normalisation by the scaling and channel swaps that the model itself applies to its input."""
    readers = graph.consumers()
    while norm.tensor not in graph.outputs and len(readers[norm.tensor]) == 1:
        (op,) = readers[norm.tensor]
        if not is_static(op) or op.activation != "NONE" or op.output in graph.outputs:
            break
        if op.type in ARITHMETIC and (step := affine(op)) and step.scale.all():
            mean = norm.mean - step.shift * norm.std / step.scale
            norm = _Normalisation(op.output, norm.channel, mean, norm.std / step.scale)
        elif (order := _channel_order(op)) is not None:
            norm = _Normalisation(op.output, *(values[order] for values in norm[1:]))
        else:
            break
    return norm


def _channel_order(op: Op) -> list[int] | None:
    """The channels that an operator picks, if all it does is to reorder them."""
    if op.type not in _FLIPS or op.output.shape != op.inputs[0].shape or not op.inputs[1].is_constant:
        return None
    channels, indices = op.output.shape[3], op.inputs[1].value.ravel()
    if op.type == "GATHER":
        order = (indices % channels).tolist() if op.options.get("axis", 0) % 4 == 3 else []
    elif op.type == "REVERSE_V2":
        order = list(range(channels))[::-1] if (indices % 4).tolist() == [3] else []
    else:
        *others, last = slice_ranges(op)
        order = list(last) if all(taken.step == 1 for taken in others) else []
    return order if sorted(order) == list(range(channels)) else None


def _rewire(graph: Graph, norm: _Normalisation, old: Tensor) -> Tensor:
    """Compute `norm.tensor` from a new input, with operators that the rewrites then fold away."""
    tensor, channel, mean, std = norm
    zero = int(np.clip(np.floor(mean.mean() + 0.5), 0, 255))
    scale = 1 / np.abs(std).mean()
    x = y = replace(old, quant=Quant.of(scale, zero - 128), span=None)
    build = Builder((old.name,))
    if np.abs(zero - mean).max() > 1e-3:
        y = build.op("ADD", y, (zero - mean[np.argsort(channel)]) * scale)
    if (channel != np.sort(channel)).any():
        y = build.op("GATHER", y, build.indices(channel), axis=3)
    y = build.op("MUL", y, 1 / (std * scale))
    graph.ops = [*build.ops, *(op for op in graph.ops if tensor not in op.outputs)]
    graph.replace_uses({tensor: y})
    return x
