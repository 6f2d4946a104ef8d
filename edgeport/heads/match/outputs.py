"""Reads any model's outputs as they are: by its last operators if they are visible, else by the shapes."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from flatbuffers import flexbuffers

from edgeport.graph import Graph, Tensor
from edgeport.graph.layout import image_shape
from edgeport.heads.families import match_graph
from edgeport.heads.match.probe import Unrecognised
from edgeport.heads.match.recognise import recognise
from edgeport.heads.match.settings import class_names, recorded_names
from edgeport.heads.match.tail import TFLITE_SSD, before_moves, ends
from edgeport.heads.output_layout import prototypes_in
from edgeport.heads.record import Boxes, Detector, Extra, Head, Level, NmsConfig, Part, Scores, Size, View

_STRIDES = (8, 16, 32)
_NORMALISED_SCALE = 0.1
_UNNAMED_CLASSES = 1000


def recognise_outputs(graph: Graph, metadata: Mapping[str, str]) -> Head | None:
    """The head whose `decode` takes this graph's own outputs. The graph may be float, int8 or compiled."""
    picture = image_shape(graph.inputs[0].shape) if graph.inputs else None
    if picture is None:
        return match_graph(graph, metadata).head
    size = (picture.height, picture.width)
    if any(op.kind == "ethos-u" for op in graph.ops):
        return (
            _by_shape(graph, metadata, size) or _after_nms(graph, metadata, size) or match_graph(graph, metadata).head
        )
    if set(ends(graph)) != set(graph.outputs):
        return _after_nms(graph, metadata, size) or match_graph(graph, metadata).head
    with suppress(Unrecognised):
        result = recognise(graph, metadata)
        head = result.head_for_ends()
        return head and head.renumbered([graph.outputs.index(tensor) for tensor in result.ends])
    return _by_shape(graph, metadata, size) or match_graph(graph, metadata).head


def _after_nms(graph: Graph, metadata: Mapping[str, str], size: Size) -> Detector | None:
    """TFLite's four outputs, or rows of x1, y1, x2, y2, score and class, as YOLO exports with NMS or TopK give."""
    decoder = next((op for op in graph.ops if op.kind == TFLITE_SSD and set(op.outputs) <= set(graph.outputs)), None)
    names = recorded_names(metadata) or tuple(map(str, range(_UNNAMED_CLASSES)))
    if decoder:
        box, label, score = (graph.outputs.index(tensor) for tensor in decoder.outputs[:3])
        views: dict[Part, View] = {
            "box": View(box, 4, 0, 4),
            "classes": View(score, 1, 0, 1),
            "label": View(label, 1, 0, 1),
        }
        # The file leaves the outputs' shapes for the kernel to set.
        options = flexbuffers.Loads(decoder.custom_options)
        rows = int(options["max_detections"] * options["max_classes_per_detection"])
        head = _decoded_head("ssd", names, size, rows, views, Boxes("corners", order="yx"), pixels=False)
    elif len(graph.outputs) == 1 and graph.outputs[0].shape[::2] == (1, 6) and graph.outputs[0].shape[1] <= 1000:
        views = {"box": View(0, 4, 0, 6), "classes": View(0, 1, 4, 6), "label": View(0, 1, 5, 6)}
        pixels = any(op.kind in ("NonMaxSuppression", "TopK") for op in graph.ops)
        head = _decoded_head("yolov8", names, size, graph.outputs[0].shape[1], views, Boxes("corners"), pixels=pixels)
    else:
        return None
    return replace(head, selection=NmsConfig(suppress=False))


def _by_shape(graph: Graph, metadata: Mapping[str, str], size: Size) -> Detector | None:
    """Recognise a YOLO whose tail is compiled or unfamiliar by its number of anchors at strides 8, 16 and 32."""
    rows = sum((size[0] // stride) * (size[1] // stride) for stride in _STRIDES)
    tables = [(index, tensor) for index, tensor in enumerate(graph.outputs) if len(tensor.shape) == 3]
    maps = [(index, tensor) for index, tensor in enumerate(graph.outputs) if len(tensor.shape) == 4]
    if not 1 <= len(tables) <= 2 or len(maps) > 1:
        return None
    (index, table), family, extra = min(tables, key=lambda entry: entry[1].shape[1]), "yolov8", None
    if len(tables) == 2 and table.shape == (1, 4, rows) and graph.outputs[1 - index].shape[1] == rows and not maps:
        classes = graph.outputs[1 - index].shape[2]
        views: dict[Part, View] = {
            "box": View(index, 4, 0, 1, 0, rows),
            "classes": View(1 - index, classes, 0, classes),
        }
    elif len(graph.outputs) == 1 and table.shape[1] == 3 * rows and (width := table.shape[2]) > 5:
        family, rows = "yolov5", 3 * rows
        views = {
            "box": View(0, 4, 0, width),
            "objectness": View(0, 1, 4, width),
            "classes": View(0, width - 5, 5, width),
        }
    elif len(tables) == 1 and table.shape[2] == rows:
        extra, count = _extra(metadata, maps[0][1] if maps else None)
        classes = table.shape[1] - 4 - count
        if classes < 1:
            return None
        views = {"box": View(index, 4, 0, 1, 0, rows), "classes": View(index, classes, 4 * rows, 1, 0, rows)}
        if extra:
            views["extra"] = View(index, count, (4 + classes) * rows, 1, 0, rows)
    else:
        return None
    quant = table.quant or before_moves(graph, table).quant
    if quant is None:
        return None
    pixels = quant.scale >= _NORMALISED_SCALE
    names = class_names(metadata, views["classes"].count)
    head = _decoded_head(family, names, size, rows, views, Boxes("centre"), pixels=pixels)
    prototypes = prototypes_in(*maps[0]) if maps else None
    return replace(head, extra=extra, prototypes=prototypes)


def _extra(metadata: Mapping[str, str], prototypes: Tensor | None) -> tuple[Extra | None, int]:
    if prototypes:
        return Extra("mask"), prototypes.shape[3]
    if metadata.get("task") == "obb":
        return Extra("angle"), 1
    with suppress(KeyError, ValueError, TypeError, SyntaxError):
        points, dimensions = map(int, ast.literal_eval(metadata["kpt_shape"]))
        return Extra("keypoints", dimensions=dimensions), points * dimensions
    return None, 0


def _decoded_head(
    family: str, names: tuple[str, ...], size: Size, rows: int, views: dict[Part, View], boxes: Boxes, *, pixels: bool
) -> Detector:
    units = (1.0, 1.0) if pixels else (float(size[1]), float(size[0]))
    level = Level((1, rows), (0.0, 0.0), 1, ((0.0, 0.0, *units, *units),), **views)
    return Detector(
        family=family, names=names, size=size, boxes=boxes, scores=Scores("none"), levels=(level,), layout="original"
    )
