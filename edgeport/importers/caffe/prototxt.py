"""Read a prototxt into the inputs and layers that Caffe would run for inference, in Caffe's current format.

Protobuf's text format is parsed without a schema, since every fork of Caffe has its own.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from edgeport.graph import Shape

_TOKEN = re.compile(r"""#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S""")
_CLOSERS = {"{": "}", "<": ">"}
_DEEPEST = 32
_OLD_TYPES = {
    "ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "BNLL": "BNLL", "HDF5_DATA": "HDF5Data", "LRN": "LRN", "MVN": "MVN",
    "RELU": "ReLU", "SOFTMAX_LOSS": "SoftmaxWithLoss", "TANH": "TanH",
}  # fmt: skip
_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")
_SCORING = ("Accuracy", "DetectionEvaluate", "Silence")


class Word(str):
    """A value without quotes: a member of an enumeration."""


class Message(dict[str, list[Any]]):
    """Each field's values: messages, strings, words, numbers or truth values."""

    def one(self, field: str, default: Any = None) -> Any:
        return (self.get(field) or [default])[-1]

    def all(self, field: str) -> list[Any]:
        return self.get(field, [])

    def part(self, field: str) -> "Message":
        return Message(self.one(field, {}))

    def text(self) -> str:
        return "".join(f"{field}{_written(value)}\n" for field, values in self.items() for value in values)


def parse(text: str) -> Message:
    """Raises ValueError with the line of the first fault."""
    line, tokens = 1, []
    for number, content in enumerate(text.splitlines(), 1):
        tokens += [(number, token) for token in _TOKEN.findall(content) if token[0] not in "#,;"]

    def stream() -> Iterator[str]:
        nonlocal line
        for number, token in tokens:
            line = number
            yield token

    try:
        return _message(stream(), "", 0)
    except ValueError as error:
        raise ValueError(f"line {line} has {error}") from error


def _message(tokens: Iterator[str], closer: str, depth: int) -> Message:
    if depth > _DEEPEST:
        raise ValueError("braces nested too deeply")
    message = Message()
    while (field := next(tokens, "")) != closer:
        if not field.isidentifier():
            raise ValueError(f"{field!r} where a field's name belongs" if field else "a brace that is never closed")
        token = next(tokens, "")
        if token not in (":", *_CLOSERS):
            raise ValueError(f"no colon after {field!r}")
        token = next(tokens, "") if token == ":" else token
        items = iter(lambda: next(tokens, ""), "]") if token == "[" else [token]
        message.setdefault(field, []).extend(
            _message(tokens, _CLOSERS[item], depth + 1) if item in _CLOSERS else _scalar(item) for item in items
        )
    return message


def _scalar(token: str) -> Any:
    if len(token) > 1 and token[0] in "\"'":
        return re.sub(r"\\(.)", r"\1", token[1:-1])
    if token.lower() in ("true", "false"):
        return token.lower() == "true"
    if token.isidentifier():
        return Word(token)
    with suppress(ValueError):
        return int(token)
    with suppress(ValueError):
        return float(token.rstrip("fF"))
    raise ValueError(f"{token!r} where a value belongs")


def _written(value: Any) -> str:
    if isinstance(value, Message):
        return f" {{\n{value.text()}}}"
    return f": {value if isinstance(value, Word) else json.dumps(value, ensure_ascii=False)}"


DETECTION_DEFAULTS = parse("""
    num_classes: 0  share_location: true  background_label_id: 0  code_type: CORNER  variance_encoded_in_target: false
    keep_top_k: -1  confidence_threshold: 0.0  nms_param { nms_threshold: 0.3  top_k: -1 }
""")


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
    """The input shape, if a data layer's parameters give it; otherwise empty."""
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
    """A layer in the current format, without training fields, and with explicit defaults where OpenCV's differ."""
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
