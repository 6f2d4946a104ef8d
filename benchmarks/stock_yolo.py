"""YOLOv8n through the stock route, with its boxes normalised as Ultralytics' TFLite export has them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import stock
from benchmarks.cases import pictures
from benchmarks.measure import CALIB, cached
from benchmarks.yolo_sizes import yolov8n
from edgeport.manifest import Preprocessing


def convert(size, route):
    source = yolov8n(size)

    def make(folder):
        onnx.save(with_normalised_boxes(onnx.load(source), size), folder / source.name)

    _, folder = cached("normalised", (source.read_bytes(),), make)
    samples = pictures(CALIB, (size, size, 3), Preprocessing(resize="letterbox"))
    return stock.convert(folder / source.name, route, {"images": samples})


def with_normalised_boxes(model, size):
    """Boxes in pixels would share one int8 scale with the scores, and round every score to zero.

    Distances and anchors become fractions of the input before they meet, which keeps the most precision.
    """
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    producers = {name: node for node in graph.node for name in node.output}
    join = producers[graph.output[0].name]
    to_pixels = producers[join.input[0]]
    join.input[0], strides = to_pixels.input
    factors = (numpy_helper.to_array(constants[strides]) / size).astype(np.float32)[None]
    constants[strides].CopyFrom(numpy_helper.from_array(factors, strides))

    anchors = {name for name, tensor in constants.items() if list(tensor.dims) == [1, 2, factors.size]}
    for name in anchors:
        constants[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(constants[name]) * factors, name))
    slices = [producers[node.input[1]] for node in graph.node if node.input[0] in anchors]
    scaling = helper.make_node("Mul", [slices[0].input[0], strides], ["normalised"], "normalise")
    for node in slices:
        node.input[0] = "normalised"
    graph.node.remove(to_pixels)
    graph.node.insert(min(map(list(graph.node).index, slices)), scaling)
    return model
