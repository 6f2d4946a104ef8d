"""Rules about how the source stored its weights."""

from collections.abc import Iterator

import numpy as np

from edgeport.checks.subject import Subject, about
from edgeport.findings import Observation, rule
from edgeport.graph import Op
from edgeport.rewrites.weights import output_axis

_COARSE = 90
"""With a scale for each channel, every channel reaches 127. Below this, a typical one has lost half a bit."""


@rule("info", phase="source", always_shown=True)
def per_tensor_weights(subject: Subject) -> Iterator[Observation]:
    """The file's convolutions have one scale for a whole layer's weights, which cost accuracy when it was made.

    With per-tensor quantization, the layer's largest weight sets the step for all its channels, and weak channels are
    left with a few levels. The NPU takes a scale for each channel at no cost. Older Ultralytics `*_int8.tflite` files
    are like this, and so is onnxruntime's quantization without `per_channel`.

    The lost bits cannot be recovered, and comparing the result with this file does not show the loss. Export the
    trained model as float ONNX (for Ultralytics, `yolo export model=best.pt format=onnx`) and convert that. A model
    from quantization-aware training has learned to live with its scales, and needs no change.
    """
    layers = [op for op in subject.graph.ops if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D") and op.inputs[1:]]
    levels = {op: _typical_level(op) for op in layers}
    coarse = {op: level for op, level in levels.items() if level < _COARSE}
    if 2 * len(coarse) > len(layers):
        yield about(
            list(coarse),
            f"{len(coarse)} of {len(layers)} convolutions have one scale for all their weights (per-tensor), so a "
            f"typical channel reaches only {np.median(list(coarse.values())):.0f} of int8's 127 levels. Any accuracy "
            "that this cost was lost before edgeport read the file.",
            "Export the trained model as float ONNX, and give that to `edgeport convert`.",
        )


def _typical_level(op: Op) -> float:
    """The median over channels of the largest stored weight; 127 unless the layer has one scale for int8 weights."""
    weights = op.inputs[1]
    # uint8 files are from TensorFlow 1, whose models were trained for their scales.
    usable = weights.data is not None and weights.dtype in ("int8", "float32") and "sparsity" not in weights.extra
    if not (usable and weights.quant and len(set(weights.quant.scales)) == 1 and weights.quant.scales[0] > 0):
        return 127.0
    if weights.value.ndim != 4 or not weights.size:
        return 127.0
    steps = weights.value / weights.quant.scales[0] if weights.is_float else weights.value.astype(np.float32)
    channels = np.moveaxis(np.abs(steps), output_axis(op), 0)
    return float(np.median(channels.reshape(len(channels), -1).max(axis=1)))
