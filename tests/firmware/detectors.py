"""A head of every kind, with outputs for it to decode."""

from dataclasses import replace

import numpy as np

from edgeport.graph import Quant, Tensor
from edgeport.heads import Detector, arrange
from edgeport.heads.record import Boxes, Extra, Level, NmsConfig, Scores, View
from edgeport.runtime import Runner
from tests.heads import test_fomo, test_nanodet, zoo


def from_zoo(model, layout="raw"):
    def make(folder):
        network = zoo.network_of(model(), folder)
        graph, head = arrange(network.graph, network.head, layout)
        return head, Runner(graph).real(zoo.picture())

    return make


def faces(_):
    """What the zoo lacks: y before x, tanh, a square, powers, keypoints with no visibility, a background in between."""
    parts = {"box": (4, 0), "classes": (3, 4), "objectness": (1, 7), "extra": (6, 8)}
    views = {part: View(0, count, offset, 28, 14) for part, (count, offset) in parts.items()}
    priors = ((4.0, 3.0, 8.0, 6.0, 20.0, 30.0), (5.0, 2.0, 7.0, 9.0, 11.0, 8.0))
    head = Detector(
        family="faces",
        names=("a", "b"),
        size=zoo.SIZE,
        boxes=Boxes("centre", order="yx", centre="tanh", size="square", rate=0.5),
        scores=Scores("softmax", "sigmoid", 0.4, 0.6, background=1),
        levels=(Level((8, 6), (8.0, 16.0), 2, priors, **views),),
        extra=Extra("keypoints", 2.0, -0.5, dimensions=2, order="yx"),
    )
    return head, [np.random.default_rng(0).normal(0, 1.5, (1, 8, 6, 28)).astype(np.float32)]


def after_nms(_):
    """Rows of corners, score and class, some with a class that does not exist."""
    random = np.random.default_rng(0)
    views = {"box": View(0, 4, 0, 4), "classes": View(1, 1, 0, 1), "label": View(2, 1, 0, 1)}
    level = Level((1, 40), (0.0, 0.0), 1, ((0.0, 0.0, 96.0, 64.0, 96.0, 64.0),), **views)
    head = Detector(
        family="ssd", names=tuple("abc"), size=zoo.SIZE, boxes=Boxes("corners"), scores=Scores("none"), levels=(level,)
    )
    outputs = [np.sort(random.random((1, 40, 4))), random.random((1, 40)), random.integers(-1, 4, (1, 40))]
    return replace(head, selection=NmsConfig(suppress=False)), [values.astype(np.float32) for values in outputs]


DETECTORS = {
    "yolov8": (from_zoo(zoo.yolov8), "int8"),
    "yolov8 int16": (from_zoo(zoo.yolov8), "int16"),
    "no bins": (from_zoo(lambda: zoo.yolov8(bins=1)), "int8"),
    "masks": (from_zoo(lambda: zoo.yolov8(extra="mask")), "int8"),
    "pose": (from_zoo(lambda: zoo.yolov8(extra="keypoints")), "int8"),
    "oriented": (from_zoo(lambda: zoo.yolov8(extra="angle")), "int8"),
    "channels first": (from_zoo(zoo.yolov8, "openmv"), "int8"),
    "yolov5": (from_zoo(zoo.yolov5), "int8"),
    "yolox uint8": (from_zoo(zoo.yolox), "uint8"),
    "ssd": (from_zoo(lambda: zoo.ssd(jitter=0.02)), "int8"),
    "nanodet": (from_zoo(lambda: test_nanodet.detector("table", bins=11)), "int8"),
    "picodet": (from_zoo(lambda: test_nanodet.detector("decoded", aligned=True)), "int8"),
    "fomo": (from_zoo(test_fomo.fomo), "int8"),
    "faces": (faces, "int8"),
    "after nms": (after_nms, "float32"),
}


def quantized(outputs, dtype):
    """Tensors whose scales span the values, and the values as those store them."""
    tensors = []
    for index, values in enumerate(outputs):
        quant = None
        if dtype != "float32":
            low, high, limits = min(values.min(), 0), max(values.max(), 0), np.iinfo(dtype)
            scale = (high - low) / (limits.max - limits.min)
            quant = Quant.of(scale, limits.min - round(low / scale))
        tensors.append(Tensor(f"output{index}", values.shape, dtype, quant=quant))
    return tensors, [tensor.stored(values) for tensor, values in zip(tensors, outputs, strict=True)]
