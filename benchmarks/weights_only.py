"""A weights-only copy of an ONNX model: int8 convolution weights behind DequantizeLinear, and float activations."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from benchmarks.measure import cached

_PER_CHANNEL_OPSET = 13


def weights_only(source):
    name = f"{source.stem}_weights_only.onnx"

    def make(folder):
        onnx.save(_with_int8_weights(onnx.load(source)), folder / name)

    return cached("weights-only", (source.read_bytes(),), make)[1] / name


def _with_int8_weights(model):
    model = version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    graph = model.graph
    names = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        scales = np.maximum(np.abs(weights).max(axis=(1, 2, 3), keepdims=True), 1e-12) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.round(weights / scales).astype(np.int8), f"{name}_int8"))
        graph.initializer.append(numpy_helper.from_array(scales.ravel(), f"{name}_scale"))
        graph.node.insert(0, helper.make_node("DequantizeLinear", [f"{name}_int8", f"{name}_scale"], [name], axis=0))
    return model
