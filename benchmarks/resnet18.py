"""timm's ResNet-18 as an ONNX model, assembled from its published weights without PyTorch."""

import json
import os
import urllib.request

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.measure import Skip, cached

REPOSITORY = "timm/resnet18.a1_in1k"


def model_file():
    def make(folder):
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        try:
            with urllib.request.urlopen(f"{hub}/{REPOSITORY}/resolve/main/model.safetensors", timeout=300) as response:
                weights = _read_safetensors(response.read())
        except OSError as error:
            raise Skip(f"{REPOSITORY} could not be downloaded: {error}") from error
        onnx.save(_assemble(weights), folder / "resnet18.onnx")

    return cached("resnet18", (REPOSITORY,), make)[1] / "resnet18.onnx"


def _read_safetensors(content):
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: np.frombuffer(memoryview(content)[start:][slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") == "F32"
    }


def _assemble(weights):
    nodes = []

    def node(kind, *inputs, **attributes):
        name = f"{kind}_{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def conv(x, layer, norm, stride):
        padding = weights[f"{layer}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{layer}.weight", strides=[stride] * 2, pads=[padding] * 4)
        return node(
            "BatchNormalization", x, *(f"{norm}.{p}" for p in ("weight", "bias", "running_mean", "running_var"))
        )

    x = node("Relu", conv("input", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = node("Relu", node("Add", y, shortcut))
    logits = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
