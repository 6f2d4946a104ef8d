"""Cut a graph at a recognised head's maps, in the raw layout's order."""

import numpy as np

from edgeport.graph import Graph, Tensor
from edgeport.heads.detector import Detector
from edgeport.heads.recognise import Recognised
from edgeport.heads.record import Part

# A sigmoid is under 0.00005 below the first, and calibration pictures may hold nothing that reaches the second.
_LOGITS = (-10.0, 4.0)
_NAMES = {"box": "box", "objectness": "objectness", "classes": "class", "mask": "mask", "keypoints": "keypoints"}


def cut_raw(graph: Graph, found: Recognised) -> tuple[Graph, Detector]:
    """YOLOv8-style heads go level by level: box, class, extras. Others keep the order of the source's outputs."""
    head = found.head
    parts: dict[int, list[Part]] = {}
    ranks: dict[int, tuple[int, int]] = {}
    for number, (level, table) in enumerate(zip(head.levels, found.reading.tables, strict=True)):
        for part, view in level.views():
            parts.setdefault(view.output, []).append(part)
            shown = found.reading.columns[number].get(part, np.zeros(1, int))
            end = 0 if head.boxes.coding == "distances" else int(table.outputs[shown[0]])
            ranks.setdefault(view.output, (end, number))
    order = sorted(parts, key=ranks.__getitem__) + ([len(found.maps) - 1] if head.prototypes else [])
    strides = [round(level.stride[1]) for level in head.levels]
    suffixes = strides if len(set(strides)) == len(strides) else range(len(strides))
    cut = graph.copy([found.maps[index] for index in order])
    cut.signatures = []
    for index, output in zip(order, cut.outputs, strict=True):
        if index in parts:
            _label(output, parts[index], suffixes[ranks[index][1]], head)
        else:
            output.name = "prototypes"
    return cut, head.renumbered({index: number for number, index in enumerate(order)})


def _label(output: Tensor, parts: list[Part], suffix: int, head: Detector) -> None:
    """Name a map for what it holds and its stride or level, and limit its range if all of it goes through sigmoids."""
    kind = head.extra.kind if parts == ["extra"] and head.extra else parts[0]
    output.name = f"{_NAMES.get(kind, kind) if len(parts) == 1 else 'level'}_{suffix}"
    squashed = {
        "box": head.boxes.centre == "sigmoid" and head.boxes.size.startswith("sigmoid"),
        "objectness": True,
        "classes": head.scores.classes == "sigmoid",
    }
    if output.is_float and all(squashed.get(part) for part in parts):
        output.logit_range = _LOGITS
