import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "models" / "shapes.onnx"
DEMO_SAMPLES = ROOT / "calib" / "shapes"
COMMAND = [sys.executable, "-m", "edgeport"]


def edgeport_command(*arguments, cwd, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save_onnx(path, nodes, weights, input_shape, outputs=None):
    """A model from the input "x" to `outputs`, or to the last node's result."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs or nodes[-1].output],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def save_convolutions(path, size=(16, 16), widths=(8, 8), stride=1, after=(), spoil=None):
    """3x3 convolutions with ReLU on an RGB picture, then the unary operators in `after`."""
    rng, nodes, weights, last, depth = np.random.default_rng(0), [], {}, "x", 3
    for index, width in enumerate(widths):
        weights[f"w{index}"] = rng.standard_normal((width, depth, 3, 3)) * (2 / 9 / depth) ** 0.5
        weights[f"b{index}"] = rng.standard_normal(width) / 10
        inputs = [last, f"w{index}", f"b{index}"]
        nodes.append(
            helper.make_node("Conv", inputs, [f"c{index}"], f"conv{index}", pads=[1] * 4, strides=[stride] * 2)
        )
        nodes.append(helper.make_node("Relu", [f"c{index}"], [last := f"r{index}"], f"relu{index}"))
        depth = width
    for index, kind in enumerate(after):
        nodes.append(helper.make_node(kind, [last], [last := f"after{index}"], f"node{index}"))
    if spoil is not None:
        weights["w0"][0, 0, 0, 0] = spoil
    return save_onnx(path, nodes, weights, [1, 3, *size])


def save_pixels(path, size=(16, 16), count=16):
    np.save(path, np.random.default_rng(1).integers(0, 256, (count, *size, 3), np.uint8))
    return path
