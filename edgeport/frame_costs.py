"""The cost model of the generated C: how many instructions it takes to preprocess a frame and to decode the outputs.

Each step is broken into units of work that follow the C's loops, and each unit has a cost. The costs are fitted to
Cortex-M55 instruction counts in QEMU (gcc 12.2, -O2) by `python -m tests.firmware.costs`, which prints the table.
They are instructions, not cycles.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import singledispatch
from math import ceil, gcd, prod

import numpy as np

from edgeport.graph import Tensor
from edgeport.graph.layout import ImageShape
from edgeport.graph.resizing import interpolation_spans
from edgeport.heads import Classifier, Detector, Head, HeatMapPose, Segmenter
from edgeport.heads.record import Level
from edgeport.manifest import Preprocessing
from edgeport.samples import input_values

Work = Counter[str]
"""How many of each unit of work a step has."""

CANDIDATES = 20
"""The anchors that are taken to pass the score threshold, which is usual for a picture with three objects."""
CLASSES_SHOWN = 5
BORDER_LENGTH = 3
"""The length of the borders in a class map, in sides of the picture, which is usual for two or three objects."""

_STRIP, _LANES, _NARROW = 96, 8, 128
"""EDGEPORT_STRIP, EDGEPORT_LANES under Helium, and EDGEPORT_NARROW, in the C."""
_BLOCK = 16
"""The bytes that edgeport_find.h passes over at once."""
_BYTES = ("int8", "uint8")

COSTS: dict[str, tuple[float, float]] = {
    "bin looked up": (20.9, 19.2),
    "block": (6.09, 29.0),
    "block row": (25.6, 21.1),
    "byte compared": (8.26, 7.95),
    "byte copied": (0.25, 0.795),
    "byte put in a plane": (3.64, 3.87),
    "candidate": (889.0, 1050.0),
    "cell blended": (72.6, 72.3),
    "cell classified": (7.82, 7.82),
    "cell's score compared": (8.76, 8.76),
    "class ranked": (145.0, 128.0),
    "colour byte mapped": (0.441, 5.98),
    "colour pixel, narrow weights": (10.5, 50.6),
    "colour pixel, wide weights": (19.0, 72.1),
    "column": (67.9, 0.0),
    "exponential": (58.3, 44.3),
    "frame": (163.0, 206.0),
    "grey pixel, narrow weights": (15.9, 67.8),
    "grey pixel, wide weights": (18.2, 73.4),
    "guided keypoint": (1600.0, 1600.0),
    "heat map value": (8.08, 8.07),
    "int16 compared": (7.2, 7.45),
    "lead": (1.93, 23.9),
    "letterbox row": (14.8, 15.0),
    "map block": (133.0, 153.0),
    "oriented candidate": (345.0, 309.0),
    "padding run": (32.9, 124.0),
    "padding run mapped": (85.6, 0.0),
    "pixel blended": (55.0, 56.8),
    "power": (110.0, 106.0),
    "ragged row": (103.0, 17.2),
    "rival sought": (0.0, 0.0),
    "run": (67.1, 44.4),
    "run of blocks": (25.2, 21.3),
    "search resumed": (101.0, 86.5),
    "softmax": (226.0, 0.0),
    "strip row": (131.0, 150.0),
    "value looked up": (6.04, 6.05),
    "word compared": (13.1, 13.2),
}
"""Instructions for each unit of work: with Helium, and without."""


def instructions(work: Mapping[str, int], helium: bool) -> int:
    return round(sum(amount * COSTS[unit][not helium] for unit, amount in work.items()))


def preprocess_work(
    picture: ImageShape, tensor: Tensor, preprocessing: Preprocessing, camera: tuple[int, int], camera_format: str
) -> Work:
    """`NAME_preprocess`, for a frame in RGB565, or else in the input's own channels."""
    scaled = _scaled_size(picture, preprocessing, camera)
    width, height = min(scaled[0], picture.width), min(scaled[1], picture.height)
    values, inside = (pixels * picture.channels for pixels in (picture.width * picture.height, width * height))
    store = _store_unit(picture, tensor, preprocessing)
    work = Counter({"frame": 1, store: values - inside})
    work["padding run"] = ceil((values - inside) / picture.channels / _STRIP) + height * (width < picture.width)
    work["padding run mapped"] = work["padding run"] * (store == "colour byte mapped")
    work["letterbox row"] = height * (preprocessing.resize == "letterbox")
    if scaled == camera and camera_format != "RGB565":
        work[store] += inside
        return work
    # The blend's weights add up to this. A small sum lets the kernels work in 16 bits.
    whole = np.prod([2 * new // gcd(2 * new, old - new) for new, old in zip(scaled, camera, strict=True)])
    colours = "colour" if picture.channels == 3 else "grey"
    work[f"{colours} pixel, {'narrow' if whole <= _NARROW else 'wide'} weights"] = width * height
    work["strip row"], work["column"] = ceil(width / _STRIP) * height, width
    if store != "byte copied":
        work[store] += inside
    elif width % _LANES:
        work["ragged row"] = height
    return work


def _scaled_size(picture: ImageShape, preprocessing: Preprocessing, camera: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) that the frame is scaled to, before any padding or crop."""
    if preprocessing.resize == "stretch":
        return picture.width, picture.height
    choose = min if preprocessing.resize == "letterbox" else max
    scale = choose(picture.width / camera[0], picture.height / camera[1])
    return max(round(camera[0] * scale), 1), max(round(camera[1] * scale), 1)


def _store_unit(picture: ImageShape, tensor: Tensor, preprocessing: Preprocessing) -> str:
    """How a pixel's values reach the input: as they are or less 128, in another order, or through a lookup table."""
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (1, 1, 256, picture.channels))
    row = Tensor("", ramp.shape, tensor.dtype, quant=tensor.quant)
    if tensor.dtype not in _BYTES:
        return "value looked up"
    has_table = (np.diff(row.stored(input_values(ramp, preprocessing, row)), axis=2) != 1).any()
    if picture.channels == 3 and not picture.channels_first:
        return (
            "colour byte mapped" if has_table or (preprocessing.bgr and not preprocessing.built_in) else "byte copied"
        )
    return "value looked up" if has_table else "byte copied" if picture.channels == 1 else "byte put in a plane"


@singledispatch
def decode_work(head: Head | None, outputs: Sequence[Tensor]) -> Work:
    """The head's decoder, on a usual picture. Each kind of head registers its own below."""
    return Counter()


@decode_work.register
def _classify(head: Classifier, outputs: Sequence[Tensor]) -> Work:
    """`NAME_classify`."""
    classes = len(head.names)
    # Among n values in no order, about k * (1 + ln(n / k)) enter the best k on the way.
    shown = min(classes, CLASSES_SHOWN)
    work = _search(outputs[0], 1, classes, 1)
    work["class ranked"] = round(shown * (1 + np.log(classes / shown)))
    work["search resumed"] = (work["class ranked"] - shown) * (classes > _BLOCK)
    work["softmax"] = int(head.function == "softmax")
    work["exponential"] = {"softmax": classes + shown, "none": 0}.get(head.function, shown)
    return work


@decode_work.register
def _segment(head: Segmenter, outputs: Sequence[Tensor]) -> Work:
    """`NAME_segment`, where the borders between classes are `BORDER_LENGTH` times as long as the picture's side."""
    cells, scores = prod(head.grid), len(head.names) if head.coding == "scores" else 1
    work = Counter({"cell classified": cells, "cell's score compared": cells * max(scores - 2, 0)})
    if not head.resizes:
        return work
    down, across = map(interpolation_spans, head.weights)
    blocks, taps = len(down.spans) * len(across.spans), down.taps * across.taps
    on_border = min(BORDER_LENGTH * (down.taps - 1) / blocks**0.5, 1)
    work["map block"], work["block row"] = blocks, head.size[0] * len(across.spans)
    work["rival sought"] = round(on_border * blocks * scores * taps)
    work["cell blended"] = round(on_border * work["block row"] * taps)
    work["pixel blended"] = round(on_border * prod(head.size))
    return work


@decode_work.register
def _pose(head: HeatMapPose, outputs: Sequence[Tensor]) -> Work:
    """`NAME_pose`, with a person in sight."""
    if head.guide:
        return Counter({"guided keypoint": head.heat.count + 1})
    return Counter({"heat map value": head.heat.count * (3 if head.decoded else prod(head.grid))})


@decode_work.register
def _detect(head: Detector, outputs: Sequence[Tensor]) -> Work:
    """`NAME_decode`, where `CANDIDATES` anchors pass the threshold."""
    work = sum((_scan(head, level, outputs) for level in head.levels), Counter[str]())
    level = head.levels[0]
    candidates, scores = min(CANDIDATES, sum(each.cells * each.anchors for each in head.levels)), level.classes
    softmax = head.scores.classes == "softmax"
    work += _search(outputs[scores.output], candidates * (1 + softmax), scores.count, scores.value_step)
    work["candidate"], work["softmax"] = candidates, candidates * softmax
    bins = 4 * head.boxes.bins * (head.boxes.bins > 1)
    tabulated = outputs[level.box.output].dtype in _BYTES
    work["bin looked up"] = candidates * bins * tabulated
    functions = [head.scores.classes, head.scores.objectness, *[head.boxes.centre, head.boxes.size] * 2]
    exponentials = sum(function not in ("none", "square") for function in functions)
    work["exponential"] += candidates * (exponentials + bins * (not tabulated) + scores.count * softmax)
    work["oriented candidate"] = candidates * (head.task == "obb")
    work["power"] += candidates * _powers(head)
    return work


def _powers(head: Detector) -> int:
    """The calls of powf in one score."""
    return sum(power != 1 for power in (head.scores.class_power, head.scores.objectness_power))


def _scan(head: Detector, level: Level, outputs: Sequence[Tensor]) -> Work:
    """One level's pass in edgeport_select.h, whose choice of order this follows."""
    view, rows = level.classes, level.cells * level.anchors
    tensor = outputs[view.output]
    # Each threshold becomes a stored value by bisection, which scores one value for each bit.
    bisections = 8 * np.dtype(tensor.dtype).itemsize * (2 if level.objectness else 1)
    sigmoids = sum(function not in ("none", "softmax") for function in (head.scores.classes, head.scores.objectness))
    work = Counter({"exponential": bisections * sigmoids, "power": bisections * _powers(head)})
    if objectness := level.objectness:
        return work + _search(outputs[objectness.output], level.anchors, level.cells, objectness.cell_step)
    if head.scores.classes == "softmax" and head.scores.background is not None:
        return work + Counter({"lead": rows}) + _search(tensor, rows, view.count - 1, view.value_step)
    together = view.cell_step == view.count * level.anchors and (level.anchors == 1 or view.anchor_step == view.count)
    if view.value_step == 1 and together:
        return work + _search(tensor, 1, rows * view.count, 1)
    if view.value_step == 1 and view.count >= _BLOCK:
        return work + _search(tensor, rows, view.count, 1)
    return work + _search(tensor, level.anchors * view.count, level.cells, view.cell_step)


def _search(tensor: Tensor, runs: int, length: int, step: int) -> Work:
    """`edgeport_find` over `runs` runs, each of `length` values that lie `step` apart."""
    if tensor.dtype not in _BYTES:
        return Counter({"run": runs, "int16 compared" if tensor.dtype == "int16" else "word compared": runs * length})
    blocks, rest = divmod(length, _BLOCK) if step == 1 else (0, length)
    return Counter(
        {"run": runs, "run of blocks": runs * bool(blocks), "block": runs * blocks, "byte compared": runs * rest}
    )
