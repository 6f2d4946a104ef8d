"""Resizing.

ONNX has many coordinate and rounding rules, and TFLite has three. So each axis is first resized in onnxruntime, on a
probe. If one of TFLite's rules gives the same, its operator is used. Otherwise the probe's result itself says which
positions to gather, or with which weights to mix them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from edgeport.graph import Array, OpType, Tensor
from edgeport.importers.inputs import require_tensor_size
from edgeport.importers.onnx.operators.convolution import from_nhwc, planar, to_nhwc
from edgeport.importers.onnx.operators.indexing import pick
from edgeport.importers.onnx.operators.linear import LARGEST_MATRIX_SIDE, mix_along
from edgeport.importers.onnx.operators.quantized import as_stored
from edgeport.importers.onnx.reference import RuntimeFailure, evaluate
from edgeport.importers.onnx.registry import Ints, Node, Unsupported, constant_value, operator

_TFLITE_RULES: tuple[dict[str, Any], ...] = ({}, {"half_pixel_centers": True}, {"align_corners": True})


@operator("Upsample", limits="Constant scales")
def upsample(
    b: Node, x: Tensor, factors: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Tensor:
    """The forerunner of Resize, with the rules that Resize had in opset 10."""
    scaling = b.constant(np.array(scales, np.float32)) if factors is None else factors
    mode = "nearest" if mode == "nearest" else "linear"
    return _resize(b, x, range(len(x.shape)), constant_value(scaling, "its scales"), 10, {"mode": mode})


@operator("Resize", limits="Constant scales or sizes; no `tf_crop_and_resize`; no `keep_aspect_ratio_policy`")
def resize(b: Node, x: Tensor, *operands: Tensor | None, axes: Ints = (), **rules: Any) -> Tensor:
    if rules.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unsupported("it crops to a region")
    if rules.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("it keeps the aspect ratio; give it plain sizes")
    amounts = [operand for operand in operands[b.opset > 10 :] if operand and operand.size]
    along = [axis % len(x.shape) for axis in axes or range(len(x.shape))]
    return as_stored(b, _resize(b, x, along, constant_value(amounts[-1], "its scales or sizes"), b.opset, rules))


def _resize(b: Node, x: Tensor, axes: Ints, amounts: Array, opset: int, rules: dict[str, Any]) -> Tensor:
    """`amounts` are scales if they are floats, and sizes if not."""
    by_scale, nearest = amounts.dtype.kind == "f", rules.get("mode", "nearest") == "nearest"
    changes = {
        axis: amount for axis, amount in zip(axes, amounts, strict=True) if amount != (1 if by_scale else x.shape[axis])
    }
    growth = [amount if by_scale else amount / x.shape[axis] for axis, amount in changes.items()]
    size = int(x.size * np.prod(np.maximum(growth, 1), dtype=np.float64))
    require_tensor_size(b.output_names[0], [size], "Shrink it.")

    def resized(rows: Array, axis: int) -> Array:
        amount = np.array([1 if by_scale else len(rows), changes[axis]], amounts.dtype)
        inputs = ["rows", "amount"] if opset <= 10 else ["rows", "none", *["none"] * (not by_scale), "amount"]
        inputs = ["" if name == "none" and opset >= 13 else name for name in inputs]
        values = {"rows": rows.astype(np.float32), "none": np.zeros(0, np.float32), "amount": amount}
        model = ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", opset)])
        try:
            return evaluate(model, helper.make_node("Resize", inputs, ["result"], **rules), values)[0]
        except RuntimeFailure as error:
            raise Unsupported(f"onnxruntime cannot run it: {error}") from error

    lengths = {axis: x.shape[axis] for axis in changes}
    probes = {axis: np.arange(n) if nearest else np.random.default_rng(0).random(n) for axis, n in lengths.items()}
    results = {axis: resized(probe[None], axis)[0] for axis, probe in probes.items()}
    sizes = [len(results[axis]) if axis in changes else size for axis, size in enumerate(x.shape)]
    channels_first = len(x.shape) in (3, 4) and min(changes, default=0) >= 2
    if changes and (channels_first or (len(x.shape) == 4 and changes.keys() <= {1, 2})):
        for rule in _TFLITE_RULES:
            in_tflite = {axis: _in_tflite(probes[axis], sizes[axis], nearest, **rule) for axis in changes}
            if all(np.allclose(in_tflite[axis], results[axis], rtol=0, atol=2e-4) for axis in changes):
                type: OpType = "RESIZE_NEAREST_NEIGHBOR" if nearest else "RESIZE_BILINEAR"
                if channels_first:
                    return from_nhwc(b, b.op(type, to_nhwc(b, x), b.indices(planar(sizes[2:])), **rule), len(x.shape))
                return b.op(type, x, b.indices(sizes[1:3]), **rule)
    for axis in changes:
        if nearest:
            x = pick(b, x, axis, results[axis].astype(np.int64))
        elif max(x.shape[axis], sizes[axis]) <= LARGEST_MATRIX_SIDE:
            x = mix_along(b, x, axis, resized(np.eye(x.shape[axis]), axis).T)
        else:
            raise Unsupported(f"TFLite lacks its rules, and an axis is longer than {LARGEST_MATRIX_SIDE}")
    return x


def _in_tflite(
    values: Array, size: int, nearest: bool, half_pixel_centers: bool = False, align_corners: bool = False
) -> Array:
    """Resize one axis as TFLite's kernels do, in their float32 arithmetic."""
    shrink = align_corners and size > 1
    scale = np.float32(len(values) - shrink) / np.float32(size - shrink)
    centres = (np.arange(size, dtype=np.float32) + np.float32(0.5 * half_pixel_centers)) * scale
    if nearest:
        return np.asarray(values[np.minimum((centres + np.float32(0.5 * align_corners)).astype(int), len(values) - 1)])
    return np.asarray(np.interp(centres - 0.5 * half_pixel_centers, np.arange(len(values)), values))
