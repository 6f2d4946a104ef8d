"""Convolutions."""

from collections.abc import Sequence

import numpy as np

from edgeport.graph import Tensor
from edgeport.importers.onnx.operators.windows import Window, from_nhwc, pad_pairs, planar, to_nhwc
from edgeport.importers.onnx.registry import Node, known, operator


@operator("Conv", limits="1-D and 2-D; constant weights")
def conv(
    b: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    known(weights, "its weights")
    image, filters = to_nhwc(b, x), to_nhwc(b, weights)
    if filters.shape[3] * group != image.shape[3]:
        raise ValueError(f"its weights are for {filters.shape[3] * group} channels")
    window = Window.over(image, filters.shape[1:3], strides, dilations, pads, auto_pad)
    depthwise = group > 1 and filters.shape[3] == 1
    y = b.conv(
        window.padded(b, image),
        b.transpose(filters, (3, 1, 2, 0)) if depthwise else filters,
        bias if bias and bias.is_constant else None,
        stride=window.strides,
        dilation=window.dilations,
        padding="VALID",
        depthwise=depthwise,
    )
    return from_nhwc(b, b.op("ADD", y, bias) if bias and not bias.is_constant else y, len(x.shape))


@operator("ConvTranspose", limits="1-D and 2-D; constant weights")
def conv_transpose(
    b: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    image = to_nhwc(b, x)
    filters = b.transpose(to_nhwc(b, weights), (3, 1, 2, 0))
    steps = planar(strides)
    full = [(n - 1) * s + k for n, s, k in zip(image.shape[1:3], steps, filters.shape[1:3], strict=True)]
    shape = b.indices([image.shape[0], *full, filters.shape[0]])
    offsets = bias or np.zeros(filters.shape[0], np.float32)
    y = b.op("TRANSPOSE_CONV", shape, filters, image, offsets, padding="VALID", stride_h=steps[0], stride_w=steps[1])
    for axis, (before, after) in enumerate(pad_pairs(pads), 1):
        y = b.slice(y, axis, before, y.shape[axis] - after)
    return from_nhwc(b, y, len(x.shape))
