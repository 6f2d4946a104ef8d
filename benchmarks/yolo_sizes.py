"""YOLOv8n as a static ONNX file of any input size, so that every route starts from the same file."""

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.measure import YOLO, cached

_TEMPLATE, _TEMPLATE_ANCHORS = YOLO / "yolov8n_192.onnx", 756
_STRIDES = 8, 16, 32


def yolov8n(size):
    shared = YOLO / f"yolov8n_{size}.onnx"
    if shared.exists():
        return shared

    def make(folder):
        onnx.save(_resized(onnx.load(_TEMPLATE), size), folder / shared.name)

    return cached("resized", (_TEMPLATE.read_bytes(), size), make)[1] / shared.name


def _resized(model, size):
    """Only the head's constants depend on the size: the anchors, their strides, and two shapes."""
    cells = [(x + 0.5, y + 0.5, stride) for stride in _STRIDES for y, x in np.ndindex(size // stride, size // stride)]
    columns = np.array(cells, np.float32).T
    by_shape = {(1, 2, _TEMPLATE_ANCHORS): columns[None, :2], (1, _TEMPLATE_ANCHORS): columns[2:]}
    graph = model.graph
    for tensor in graph.initializer:
        value = numpy_helper.to_array(tensor)
        if value.dtype == np.int64:
            value = np.where(value == _TEMPLATE_ANCHORS, len(cells), value)
        tensor.CopyFrom(numpy_helper.from_array(by_shape.get(value.shape, value), tensor.name))
    for side in graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = size
    graph.output[0].type.tensor_type.shape.dim[2].dim_value = len(cells)
    del graph.value_info[:]
    next(entry for entry in model.metadata_props if entry.key == "imgsz").value = str([size, size])
    return onnx.shape_inference.infer_shapes(model)
