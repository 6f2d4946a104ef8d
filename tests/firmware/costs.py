"""Cases for the cost model, and their counts in QEMU. `python -m tests.firmware.costs` fits the model's table."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.instructions import HELIUM, PLAIN, measure
from edgeport.frame_costs import BORDER_LENGTH, CANDIDATES, CLASSES_SHOWN, decode_work, preprocess_work
from edgeport.graph import Quant, Tensor
from edgeport.graph.layout import image_shape
from edgeport.heads import Classifier, Detector, HeatMapPose, Segmenter
from edgeport.heads.kinds.pose import Guide
from edgeport.heads.kinds.segmenter import Resize
from edgeport.heads.record import Boxes, Extra, Level, Prototypes, Scores, View
from edgeport.manifest import Preprocessing
from tests.firmware.harness import sources_for_ports

SCALES = {"int8": 0.1, "uint8": 0.1, "int16": 0.001, "float32": None}


def scene(size, classes, family="yolov8", layout="raw", dtype="int8", extra=None):
    """A detector's head, its output tensors, and stored values in which three objects have `CANDIDATES` anchors.

    The `layout` is "raw" (a tensor for each part), "rows" (an anchor's parts together) or "planes" (channels first).
    """
    random = np.random.default_rng(size + classes)
    anchors, boxes, scores = {
        "yolov8": (1, Boxes("distances", 16), Scores()),
        "decoded": (1, Boxes("centre"), Scores("none")),
        "yolov5": (3, Boxes("centre", centre="sigmoid", size="sigmoid_squared"), Scores(objectness="sigmoid")),
        "yunet": (1, Boxes("centre", size="exp"), Scores("sigmoid", "sigmoid", 0.5, 0.5)),
        "ssd": (3, Boxes("centre", size="exp", rate=0.2), Scores("softmax", background=0)),
    }[family]
    counts = {"box": 4 * boxes.bins, "objectness": int(scores.objectness != "none")}
    counts |= {"classes": classes + (family == "ssd"), "extra": {None: 0, "angle": 1, "mask": 32}[extra]}
    counts = {part: count for part, count in counts.items() if count}
    levels, outputs = [], []
    for index, stride in enumerate((8, 16, 32)):
        side = size // stride
        parts = {part: random.normal(0, 0.7, (side * side, anchors, count)) for part, count in counts.items()}
        for part in counts.keys() & {"classes", "objectness"}:
            parts[part] -= 8
        if family == "ssd":
            parts["classes"][..., 0] += 10
        for cell in range(index, CANDIDATES, 3):  # One object on each level, in neighbouring cells.
            at = (side * side // 3 + cell // 3) % (side * side), 0
            parts["classes"][at][-1 - (index * classes) // 3] = random.uniform(4, 7)
            parts.get("objectness", parts["box"])[at][0] = 3
        views, groups = {}, [[part] for part in parts] if layout == "raw" else [list(parts)]
        for group in groups:
            values = np.concatenate([parts[part] for part in group], axis=2)
            cells, _, width = values.shape
            steps = (1, width * cells, cells) if layout == "planes" else (anchors * width, width, 1)
            starts = np.cumsum([0, *(counts[part] for part in group)]).tolist()
            for part, start in zip(group, starts, strict=False):
                views[part] = View(len(outputs), counts[part], start * steps[2], *steps)
            outputs.append((values.transpose(1, 2, 0) if layout == "planes" else values).reshape(1, side, side, -1))
        gain = stride / 2 if family == "yolov8" else 1.0
        priors = ((stride / 2, stride / 2, gain, gain, 8.0 * stride, 8.0 * stride),) * anchors
        levels.append(Level((side, side), (stride, stride), anchors, priors, **views))
    head = Detector(
        family=family,
        names=tuple(map(str, range(classes))),
        size=(size, size),
        boxes=boxes,
        scores=scores,
        levels=tuple(levels),
        extra=extra and Extra(extra),
    )
    if extra == "mask":
        side = size // 4
        head = replace(head, prototypes=Prototypes((side, side), View(len(outputs), 32, 0, 32)))
        outputs.append(random.normal(0, 2, (1, side, side, 32)))
    return head, *_stored(outputs, dtype)


def ranking(classes, function):
    head = Classifier(names=tuple(map(str, range(classes))), function=function)
    return head, *_stored([np.random.default_rng(classes).normal(0, 2, (1, classes))], "int8")


def class_grid(size, stride, classes, *steps, coding="scores"):
    """A segmenter whose map has two discs, with borders `BORDER_LENGTH` sides long. `steps` are its `Resize`s."""
    side, random = -(-size // stride), np.random.default_rng(classes)
    y, x = (np.indices((side, side)) + 0.5) / side
    radius = BORDER_LENGTH / 16  # On a grid, a circle's border is eight radii long.
    scores = random.normal(0, 0.3, (1, side, side, classes)) - 6
    scores[..., 0] = 0
    for centre, index in ((0.27, classes - 1), (0.73, classes // 2)):
        inside = np.clip(40 * (radius - np.hypot(y - centre, x - centre)), -6, 6)
        scores[0, ..., index] = np.maximum(scores[0, ..., index], inside)
    scores = scores[..., 1:] if coding == "binary" else scores
    head = Segmenter(
        names=tuple(map(str, range(classes))),
        size=(size, size),
        grid=(side, side),
        view=View(0, scores.shape[3], 0, scores.shape[3]),
        coding=coding,
        resizes=steps or (Resize((size, size)),) * (stride > 1),
    )
    return head, *_stored([scores], "int8")


def person(size, points, guided):
    """Heat maps with a peak of about 0.6 for each keypoint, a cell or so from where the regression expects it."""
    side, random = size // 4, np.random.default_rng(points)
    peaks = np.vstack([random.uniform(0.2, 0.8, (points, 2)), [0.45, 0.55]]) * side
    cells = np.indices((side, side)).transpose(1, 2, 0)[:, :, None]
    heat = np.maximum(0.7 - 0.4 * ((cells - peaks) ** 2).sum(axis=3), -6) + random.normal(0, 0.2, (side, side, 1))
    regression = (peaks[:-1] + random.normal(0, 0.7, (points, 2)) - cells).reshape(side, side, -1)
    maps = [heat[..., :-1], heat[..., -1:], regression, random.random(regression.shape)][: 4 if guided else 1]
    views = [View(number, each.shape[2], 0, each.shape[2]) for number, each in enumerate(maps)]
    head = HeatMapPose(
        family="movenet",
        names=("person",),
        size=(size, size),
        grid=(side, side),
        heat=views[0],
        function="sigmoid",
        guide=Guide(*views[1:]) if guided else None,
    )
    tensors, stored = _stored([each[None] for each in maps], "int8")
    if guided:
        tensors[2].quant = Quant.of(0.5)
        stored[2] = tensors[2].stored(regression[None])
    return head, tensors, stored


def _stored(outputs, dtype):
    quant = SCALES[dtype] and Quant.of(SCALES[dtype], {"uint8": 131, "int8": 3}.get(dtype, 0))
    tensors = [Tensor(f"output{index}", values.shape, dtype, quant=quant) for index, values in enumerate(outputs)]
    return tensors, [tensor.stored(values.astype(np.float32)) for tensor, values in zip(tensors, outputs, strict=True)]


def picture(height, width, resize, channels=3, kind="built in"):
    """An input, and its preprocessing. Its `kind` is "built in", "planes" (channels first), "table" or "float"."""
    shape = (1, channels, height, width) if kind == "planes" else (1, height, width, channels)
    if kind == "float":
        return Tensor("x", shape, "float32"), Preprocessing(resize=resize)
    quant = Quant.of(1 / 200, -128) if kind == "table" else Quant.of(1 / 255, -128)
    return Tensor("x", shape, "int8", quant=quant), Preprocessing(resize=resize, built_in=kind == "built in")


@dataclass
class Case:
    """One model, and the cameras that it is tried with. None is a frame of the input's own size and channels."""

    picture: tuple
    cameras: list
    scene: tuple

    def frames(self):
        shape = image_shape(self.picture[0].shape)
        own = (shape.width, shape.height), "RGB888" if shape.channels == 3 else "GREY"
        return {str(camera): (camera, "RGB565") if camera else own for camera in self.cameras}

    def work(self):
        shape = image_shape(self.picture[0].shape)
        steps = {name: preprocess_work(shape, *self.picture, *frame) for name, frame in self.frames().items()}
        return steps | {"decode": decode_work(*self.scene[:2])}

    def run(self, cpu, optimisation="-O2"):
        """Saves the detections as "found", and their masks as "mask0", "mask1"..."""
        (head, tensors, stored), main = self.scene, ["static uint8_t pixels[3 << 20] LARGE, input[1 << 19] LARGE;"]
        for name, ((width, height), form) in self.frames().items():
            main += [
                f"{{ const edgeport_frame frame = {{pixels, {width}, {height}, 0, EDGEPORT_{form}}};",
                f'COUNT("{name}", if (m_preprocess(&frame, input, NULL)) return 1); }}',
            ]
        data = {f"output{index}": values.tobytes() for index, values in enumerate(stored)}
        main += [f"const void *const outputs[] = {{{', '.join(data)}}}; size_t count; (void)pixels; (void)input;"]
        call = {
            "detector": ("static edgeport_detection found[300];", "m_decode(outputs, M_SCORE, M_IOU, found, 300)"),
            "classifier": ("static edgeport_class found[5];", f"m_classify(outputs, found, {CLASSES_SHOWN})"),
            "segmenter": ("static uint8_t found[M_MAP_SIZE] LARGE;", "M_MAP_SIZE; m_segment(outputs, found)"),
            "pose": ("static edgeport_keypoint found[M_KEYPOINT_COUNT];", "M_KEYPOINT_COUNT; m_pose(outputs, found)"),
        }[head.kind]
        main += [call[0], f'COUNT("decode", count = {call[1]});', 'save("found", found, count * sizeof *found);']
        if head.task == "segment":
            main += [
                "for (unsigned k = 0; k < count; k++) { static uint8_t mask[M_MASK_SIZE]; char name[20];",
                'sprintf(name, "mask%u", k); m_mask(outputs, found + k, mask); save(name, mask, sizeof mask); }',
            ]
        with tempfile.TemporaryDirectory() as folder:
            sources_for_ports(Path(folder), [self.picture[0]], tensors, head, self.picture[1])
            return measure("\n".join(main), [Path(folder) / "m_model.c"], data, cpu=cpu, flags=[optimisation])


def map_scenes():
    return [
        class_grid(192, 8, 19),
        class_grid(256, 4, 3),
        class_grid(257, 16, 21, Resize((257, 257), coordinates="align_corners")),
        class_grid(256, 8, 2, coding="binary"),
        class_grid(128, 8, 80),
        class_grid(128, 2, 5),
        class_grid(192, 8, 10, Resize((48, 48)), Resize((192, 192))),
        class_grid(192, 4, 6, Resize((192, 192), "nearest")),
        class_grid(96, 1, 12),
        class_grid(128, 1, 2),
        class_grid(128, 1, 2, coding="binary"),
        person(192, 17, guided=True),
        person(256, 13, guided=True),
        person(192, 13, guided=False),
        person(256, 17, guided=False),
    ]


def fitted_cases():
    cameras = [None, (640, 480), (320, 240), (1280, 720), (324, 244), (160, 120)]
    pictures = [
        picture(192, 192, "letterbox"),
        picture(320, 320, "letterbox"),
        picture(96, 96, "stretch"),
        picture(224, 224, "crop"),
        picture(240, 320, "stretch"),
        picture(300, 300, "stretch"),
        picture(96, 96, "stretch", 1),
        picture(120, 160, "letterbox", 1),
        picture(192, 192, "letterbox", kind="planes"),
        picture(128, 128, "stretch", kind="table"),
        picture(256, 256, "letterbox", kind="table"),
        picture(32, 32, "stretch"),
        picture(128, 256, "letterbox"),
        picture(28, 28, "stretch", 1),
        picture(128, 128, "letterbox", kind="float"),
    ]
    scenes = [
        scene(192, 80),
        scene(320, 80),
        scene(256, 1),
        scene(192, 80, dtype="int16"),
        scene(192, 15, extra="angle"),
        scene(192, 80, layout="rows"),
        scene(192, 80, "decoded", "planes"),
        scene(320, 3, "decoded", "rows"),
        scene(192, 80, "decoded", "planes", "float32"),
        scene(320, 80, "yolov5", "rows"),
        scene(160, 4, "yolov5", "rows"),
        scene(320, 1, "yunet"),
        scene(256, 1, "ssd"),
        scene(160, 90, "ssd"),
        scene(192, 20, "ssd", dtype="uint8"),
        ranking(1000, "softmax"),
        ranking(1000, "none"),
        ranking(10, "softmax"),
        ranking(10, "none"),
        *map_scenes(),
    ]
    return [
        Case(pictures[index % len(pictures)], cameras * (index < len(pictures)), each)
        for index, each in enumerate(scenes)
    ]


def fit(works, counts):
    """The cost of each unit, none below zero, with the least squared relative error."""
    units = sorted({unit for work in works for unit in +work})
    rows = np.array([[work[unit] / count for unit in units] for work, count in zip(works, counts, strict=True)])
    used = np.ones(len(units), bool)
    while True:
        costs = np.zeros(len(units))
        costs[used] = np.linalg.lstsq(rows[:, used], np.ones(len(rows)))[0]
        if costs.min() >= 0:
            return dict(zip(units, costs, strict=True)), rows @ costs - 1
        used[costs.argmin()] = False


@mock.patch("edgeport.frame.instructions", lambda *_: 0)  # A new unit of work has no cost yet.
def main():
    cases, costs = fitted_cases(), []
    works = [work for case in cases for work in case.work().values()]
    for cpu in (HELIUM, PLAIN):
        fitted, errors = fit(works, [count for case in cases for count in case.run(cpu).instructions.values()])
        costs.append(fitted)
        print(f"# {cpu}: {len(errors)} counts, with errors from {errors.min():+.0%} to {errors.max():+.0%}")
    for unit in costs[0]:
        print(f'    "{unit}": {tuple(float(f"{each[unit]:.3g}") for each in costs)},')


if __name__ == "__main__":
    main()
