"""Compute an int8 PRELU with three convolutions, which give the same bytes.

x -> PRELU   =>   x -> DEPTHWISE_CONV_2D: max(x, 0)            -+-> CONCATENATION -> a convolution that adds or
                  x -> DEPTHWISE_CONV_2D: max(-|slope| * x, 0) -+                    subtracts, by the slope's sign

Vela makes up to four elementwise passes of a PRELU, and one of them fetches the slopes from flash again for every
pixel. Here each half is rounded once, with the multiplier that PRELU's kernel uses. One of the two is always zero, so
joining them rounds nothing.
"""

from math import prod
from typing import Any

import numpy as np

from edgeport.graph import Array, Builder, Graph, Op, Quant, Tensor
from edgeport.hardware import Target
from edgeport.rewrites.driver import Editor, rewrite, run
from edgeport.rewrites.operands import per_channel
from edgeport.rewrites.weights import zero_bias
from edgeport.runtime import Runner

_LARGEST_WEIGHT = 127
"""Slopes with a zero point reach 255 steps. They are then shared between two copies of the input."""
_FEW_CHANNELS = 16
"""Up to this many, a 1x1 convolution joins the halves as fast as a depthwise one, on every NPU."""


def prelu_as_convolutions(graph: Graph, target: Target) -> Graph:
    @rewrite("PRELU")
    def prelu_by_convolution(op: Op, edit: Editor) -> Tensor | None:
        x = op.inputs[0]
        if (slopes := _slopes(op)) is None:
            return None
        # The depthwise form needs a reshape, after which Vela moves a tensor in DRAM a pixel at a time.
        depthwise = not target.cache_bytes and len(slopes) > _FEW_CHANNELS
        if not _is_exact(op, slopes, depthwise):
            return None
        image = edit.reshaped(x, (1, prod(x.shape[:-2]), *x.shape[-2:]))
        return edit.reshaped(_convolutions(op, image, slopes, depthwise, edit), x.shape)

    return run(graph, rewrites=[prelu_by_convolution])


def _slopes(op: Op) -> Array | None:
    """Each channel's stored slope less the zero point, if the rewrite applies."""
    x, alpha = op.inputs
    if x.is_constant or x.shape != op.output.shape or len(x.shape) < 3 or not alpha.is_constant or not alpha.quant:
        return None
    if any(t.dtype != "int8" or not t.quant or len(t.quant.scales) > 1 for t in (x, alpha, op.output)):
        return None
    slopes = per_channel(alpha.value.astype(int) - alpha.quant.zero_point)
    # One slope for all channels is a lookup table, which Vela fuses into the layer before.
    return None if slopes is None or len(slopes) == 1 else slopes.astype(int)


def _convolutions(op: Op, x: Tensor, slopes: Array, depthwise: bool, build: Builder) -> Tensor:
    assert x.quant and op.inputs[1].quant and op.output.quant
    # PRELU's kernel works out its multipliers in float32, and a convolution's in float64. With the input's scale
    # declared for the halves, their multipliers are their weights' scales, to the last bit.
    scale, slope_scale, output_scale = (np.float32(q.scale) for q in (x.quant, op.inputs[1].quant, op.output.quant))
    half = Quant.of(scale, -128)  # Saturation at -128 is the max(..., 0).
    ones, magnitudes, multiplier = np.ones_like(slopes), np.abs(slopes), scale * slope_scale / output_scale
    positive = _layer(x, ones[None, None, None], 3, scale / output_scale, build, depthwise=True, quant=half)
    if magnitudes.max() <= _LARGEST_WEIGHT:
        negative = _layer(x, -magnitudes[None, None, None], 3, multiplier, build, depthwise=True, quant=half)
    else:
        copies, part = [build.op("MAXIMUM", x, x) for _ in range(2)], np.minimum(magnitudes, _LARGEST_WEIGHT)
        negative = _weighted_sum(copies, [-part, part - magnitudes], multiplier, half, depthwise, build)
    signs = [ones, -np.sign(slopes)]
    return _weighted_sum([positive, negative], signs, output_scale / scale, op.output.quant, depthwise, build)


def _weighted_sum(
    terms: list[Tensor], weights: list[Array], scale: np.float32, quant: Quant, depthwise: bool, build: Builder
) -> Tensor:
    """Add two tensors, each times an integer for each channel, and round once."""
    both, (_, height, width, channels) = build.concat(terms, 3), terms[0].shape
    if not depthwise:
        return _layer(both, np.hstack([np.diag(row) for row in weights])[:, None, None], 0, scale, build, quant=quant)
    pairs = build.reshape(both, (1, height, 2 * width, channels))
    return _layer(pairs, np.array(weights)[None, None], 3, scale, build, depthwise=True, stride=(1, 2), quant=quant)


def _layer(x: Tensor, values: Array, axis: int, scale: np.float32, build: Builder, **options: Any) -> Tensor:
    channels = values.shape[axis]
    weights = build.constant(values.astype(np.int8), Quant.of(np.full(channels, scale), axis=axis), "weights")
    return build.conv(x, weights, zero_bias(x, weights, channels), padding="VALID", **options)


def _is_exact(op: Op, slopes: Array, depthwise: bool) -> bool:
    """Run both forms on every value of every channel. They could differ at a tie, which the kernels round upwards."""
    shape, build, alpha = (1, 1, 256, len(slopes)), Builder(), op.inputs[1]
    x = build.input("x", shape, "int8", op.inputs[0].quant)
    row = build.constant(alpha.value.reshape(-1, len(slopes))[0], alpha.quant)
    graph = build.graph(
        build.op("PRELU", x, row, quant=op.output.quant), _convolutions(op, x, slopes, depthwise, build)
    )
    values = np.broadcast_to(np.arange(-128, 128, dtype=np.int8)[:, None], shape)
    expected, actual = Runner(graph, kernels="reference")(values)
    return np.array_equal(expected, actual)
