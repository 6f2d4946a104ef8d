"""Run a Caffe network in OpenCV."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeport.errors import CannotRun, MissingExtra
from edgeport.graph import Array, Tensor
from edgeport.importers.caffe.prototxt import Message


def opencv() -> Any:
    fix = 'Run: pip install "edgeport[caffe]"'
    try:
        import cv2
    except ImportError as error:
        raise MissingExtra("A Caffe model is checked against OpenCV, which is not installed.", fix) from error
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        raise MissingExtra(f"A Caffe model is checked against OpenCV 4; OpenCV {cv2.__version__} cannot read one.", fix)
    return cv2


def run_in_opencv(
    layers: Sequence[Message], weights: bytes, inputs: dict[Tensor, Array], outputs: Sequence[tuple[int, int]]
) -> list[Array]:
    """Compute `outputs`, each a (layer number, top number). Later layers are left out, since OpenCV may lack them."""
    cv2 = opencv()
    numbers = {number for number, _ in outputs}
    needed: set[str] = set()
    kept: list[Message] = []
    for number, layer in reversed(list(enumerate(layers))):
        if number in numbers or needed.intersection(layer.all("top")):
            needed.update(layer.all("bottom"))
            kept += reversed(_spelled_for_opencv(layer))
    shapes = [Message(dim=list(tensor.shape)) for tensor in inputs]
    text = Message(input=[tensor.name for tensor in inputs], input_shape=shapes, layer=kept[::-1]).text()
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        net = cv2.dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8), np.frombuffer(weights, np.uint8))
        net.enableFusion(False)  # A fused layer's result would be that of the activation after it.
        net.enableWinograd(False)
        for tensor, value in inputs.items():
            net.setInput(np.asarray(value, np.float32).reshape(tensor.shape), tensor.name)
        results = net.forwardAndRetrieve([layers[number].one("name") for number, _ in outputs])
    except cv2.error as error:
        cause = " ".join(str(error.err).split()).rstrip(".")
        raise CannotRun(
            f"OpenCV cannot run the network, so its import cannot be checked: {cause}.",
            "Cut before the layer that it names with --cut-at, or convert the network to ONNX.",
        ) from error
    finally:
        cv2.utils.logging.setLogLevel(level)
    return [np.asarray(tops[top]) for tops, (_, top) in zip(results, outputs, strict=True)]


def _spelled_for_opencv(layer: Message) -> list[Message]:
    """Equivalent layers for OpenCV, which lacks Bias, scales the wrong bottom of Axpy, and ignores LRN's `k`."""
    inner = [f"{layer.one('name')}#inner"]
    if layer.one("type") == "Axpy":
        gate, x, shortcut = layer.all("bottom")
        return [
            Message(name=inner, type=["Scale"], bottom=[x, gate], top=inner, scale_param=[Message(axis=[0])]),
            Message(layer, type=["Eltwise"], bottom=[*inner, shortcut]),
        ]
    if layer.one("type") == "Bias":
        settings = Message(axis=[layer.part("bias_param").one("axis", 1)], bias_term=[True])
        return [Message(layer, type=["Scale"], scale_param=[settings])]
    settings = layer.part("lrn_param")
    if (k := settings.one("k", 1)) != 1 and settings.one("norm_region") != "WITHIN_CHANNEL":
        settings["alpha"] = [settings.one("alpha", 1) / k]
        rescale = Message(scale=[k ** -settings.one("beta", 0.75)])
        return [
            Message(layer, name=inner, top=inner, lrn_param=[settings]),
            Message(name=layer.all("name"), type=["Power"], bottom=inner, top=layer.all("top"), power_param=[rescale]),
        ]
    return [layer]
