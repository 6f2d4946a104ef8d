"""A prototxt as Caffe would run it for inference: its inputs and its layers, in today's form."""

from dataclasses import dataclass

from edgeport.graph import Shape
from edgeport.importers.caffe.prototxt import Message, Word, parse

_OLD_TYPES = {
    "ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "BNLL": "BNLL", "HDF5_DATA": "HDF5Data", "LRN": "LRN", "MVN": "MVN",
    "RELU": "ReLU", "SOFTMAX_LOSS": "SoftmaxWithLoss", "TANH": "TanH",
}  # fmt: skip
_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")
DETECTION_DEFAULTS = parse("""
    num_classes: 0  share_location: true  background_label_id: 0  code_type: CORNER  variance_encoded_in_target: false
    keep_top_k: -1  confidence_threshold: 0.0  nms_param { nms_threshold: 0.3  top_k: -1 }
""")
_SCORING = ("Accuracy", "DetectionEvaluate", "Silence")


@dataclass
class Net:
    inputs: dict[str, Shape | None]
    """With an open batch, since a Caffe network takes any."""
    layers: list[Message]
    transform: Message
    """A data layer's preprocessing, which only a training prototxt has."""


def deployed(prototxt: Message) -> Net:
    shapes = [shape.all("dim") for shape in prototxt.all("input_shape")]
    sizes = prototxt.all("input_dim")
    shapes += [sizes[start : start + 4] for start in range(0, len(sizes), 4)]
    net = Net(_ports(prototxt.all("input"), shapes), [], Message())
    for layer in map(_modern, filter(_is_for_testing, (*prototxt.all("layer"), *prototxt.all("layers")))):
        kind = layer.one("type", "")
        if kind == "Input":
            net.inputs |= _ports(
                layer.all("top"), [shape.all("dim") for shape in layer.part("input_param").all("shape")]
            )
        elif kind.endswith("Data"):  # Its other tops are labels.
            net.transform = layer.part("transform_param")
            net.inputs |= _ports(layer.all("top")[:1], [_data_shape(layer)])
        elif kind == "SoftmaxWithLoss":
            tops = layer.all("top") or layer.all("name")
            net.layers.append(Message(layer, type=["Softmax"], bottom=layer.all("bottom")[:1], top=tops))
        elif kind not in _SCORING and not kind.endswith("Loss"):
            net.layers.append(layer)
    return net


def _ports(names: list[str], shapes: list[list[int]]) -> dict[str, Shape | None]:
    shapes = shapes * len(names) if len(shapes) == 1 else shapes + [[]] * (len(names) - len(shapes))
    return {
        name: (-1, *(int(size) if size > 0 else -1 for size in shape[1:])) if shape else None
        for name, shape in zip(names, shapes, strict=True)
    }


def _data_shape(layer: Message) -> list[int]:
    """What a data layer says of its pictures' shape; the rest is in its database."""
    transform, memory = layer.part("transform_param"), layer.part("memory_data_param")
    if memory:
        return [1, *(memory.one(field, 0) for field in ("channels", "height", "width"))]
    sizes = [transform.one("crop_size") or transform.part("resize_param").one(side, 0) for side in ("height", "width")]
    return (
        [1, 1 if transform.one("force_gray") else len(transform.all("mean_value")) or 3, *sizes] if all(sizes) else []
    )


def _is_for_testing(layer: Message) -> bool:
    def applies(rule: Message) -> bool:
        return rule.one("phase", "TEST") == "TEST" and not rule.all("stage")

    return any(map(applies, layer.all("include") or [Message()])) and not any(map(applies, layer.all("exclude")))


def _modern(old: Message) -> Message:
    """Only what inference needs, with the defaults on which Caffe and OpenCV differ spelled out."""
    kept = ("name", "type", "bottom", "top")
    layer = Message({field: values for field, values in old.items() if field in kept or field.endswith("_param")})
    if isinstance(kind := layer.one("type"), Word):
        layer["type"] = [kind := _OLD_TYPES.get(kind, kind.title().replace("_", ""))]
    if kind in _DEPTHWISE:
        settings = layer.part("convolution_param")
        layer.update(
            type=["Convolution"], convolution_param=[Message({"group": settings.all("num_output")} | settings)]
        )
    elif kind == "PriorBox":
        layer["prior_box_param"] = [Message({"clip": [False]} | layer.part("prior_box_param"))]
    elif kind == "Pooling":
        settings = Message({"pool": [Word("MAX")]} | layer.part("pooling_param"))
        if settings.pop("round_mode", None) in (["FLOOR"], [1]):
            settings["ceil_mode"] = [False]
        layer["pooling_param"] = [settings]
    elif kind in ("Concat", "Slice") and (axis := layer.part(f"{kind.lower()}_param").all(f"{kind.lower()}_dim")):
        layer[f"{kind.lower()}_param"] = [Message(layer.part(f"{kind.lower()}_param"), axis=axis)]
    elif kind == "DetectionOutput":
        settings = layer.part("detection_output_param")
        settings["nms_param"] = [Message(DETECTION_DEFAULTS.part("nms_param") | settings.part("nms_param"))]
        layer["detection_output_param"] = [Message(DETECTION_DEFAULTS | settings)]
    elif kind == "BatchNorm":
        layer["batch_norm_param"] = [Message(layer.part("batch_norm_param"), use_global_stats=[True])]
    return layer
