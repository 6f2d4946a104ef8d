"""The C that `edgeport convert --firmware` writes for YOLOv8n at 192 and YOLOv8n-seg at 320, built by
arm-none-eabi-gcc for the Cortex-M55 and run in QEMU with `-icount`. "Plain" is `-mcpu=cortex-m55+nomve`. These are
instructions, not cycles: QEMU has no pipeline, caches or wait states, and a Helium instruction counts as one.

Decoding and masks run on the int8 model's outputs for the first 12 COCO validation pictures, and their results are
checked against Python's. The two masks of a given size are the first detection's, with its box set to a centred square.
The floor is the C library's `memcpy` of as many bytes as the step cannot avoid: the input, the class scores, or the
mask and the prototypes under its box. That copy moves words, so Helium can go below it.
"Estimate" is the cost model behind `frame` in `NAME.json`, with Helium.
"""

import shutil
import subprocess
from statistics import median

import numpy as np

from benchmarks import instructions
from benchmarks.instructions import HELIUM, PLAIN, TOOLS
from benchmarks.measure import U55, VAL, YOLO, Skip, ours, require_shared, some_pictures
from benchmarks.pages import Goal, figure, number, table
from edgeport import frame_costs
from edgeport.options import Options
from edgeport.samples import fit, picture_shape, read_picture
from edgeport.stages.predictor import load_predictor

TITLE = "Instructions of the generated C"
BUILDS = {
    "Helium -O2": (HELIUM, "-O2"),
    "Helium -Os": (HELIUM, "-Os"),
    "Plain -O2": (PLAIN, "-O2"),
    "Plain -Os": (PLAIN, "-Os"),
}
PICTURES, SIDES = 12, (80, 176)
FRAMES = {"Preprocess 192x192 RGB888": (192, 192, "RGB888")} | {
    f"Preprocess 640x480 {form}": (640, 480, form) for form in ("RGB565", "RGB888", "YUYV", "YUV420")
}
TARGETS = {
    ("Preprocess 192x192 RGB888", "Helium"): 0.1,
    ("Preprocess 640x480 RGB565", "Helium"): 0.5,
    ("Preprocess 640x480 RGB565", "Plain"): 1.5,
    ("Decode, median", "Helium"): 0.15,
    ("Mask, 80x80 box", "Helium"): 0.15,
    ("Mask, 176x176 box", "Helium"): 0.75,
}
"""Millions of instructions at -O2. At -Os they are twice these."""


class Converted:
    """A model's generated C, and its outputs for the pictures."""

    def __init__(self, file):
        options = "--target", U55, "--calib", some_pictures(16), "--effort", "fast", "--no-verify", "--firmware"
        figures, int8 = ours(YOLO / file, *options)
        if "error" in figures:
            raise RuntimeError(figures["error"])
        self.source = int8.parent / "firmware/model_model.c"
        self.model = model = load_predictor(int8, Options(), "fast")
        self.shape, self.preprocessing = picture_shape(model.input_spec), model.input_spec.preprocessing()
        files = sorted((VAL / "images").iterdir())[:PICTURES]
        inputs = [fit(read_picture(each), self.shape, self.preprocessing)[0] for each in files]
        self.outputs = [model.call(*model.store([pixels], self.preprocessing)) for pixels in inputs]
        self.expected = [model.head.decode(model.real(outputs), model.size) for outputs in self.outputs]

    def run(self, build, once="", for_each=""):
        """Run the C `once`, then decode each `picture`'s `outputs` into `count` detections `found`, and `for_each`."""
        data = {f"output_{i}_{j}": v.tobytes() for i, each in enumerate(self.outputs) for j, v in enumerate(each)}
        main = f"""
            static const void *const all[] = {{{", ".join(data)}}};
            static uint8_t from[1 << 20] LARGE, to[1 << 20] LARGE;
            static edgeport_detection found[MODEL_MAX_DETECTIONS];
            void *(*volatile copy)(void *, const void *, size_t) = memcpy;
            {once}
            for (unsigned picture = 0; picture < {PICTURES}; picture++) {{
                const void *const *outputs = all + picture * MODEL_OUTPUT_COUNT;
                char name[40];
                size_t count;
                sprintf(name, "decode %u", picture);
                COUNT(name, count = model_decode(outputs, MODEL_SCORE, MODEL_IOU, found, MODEL_MAX_DETECTIONS));
                save(name, found, count * sizeof *found);
                {for_each}
            }}"""
        cpu, level = BUILDS[build]
        measured = instructions.measure(main, [self.source], data, cpu=cpu, flags=[level])
        for index, expected in enumerate(self.expected):
            boxes = np.frombuffer(measured.saved[f"decode {index}"], np.float32).reshape(-1, 9)[:, :4]
            np.testing.assert_allclose(boxes, expected.boxes, atol=1e-3)
        return measured


def floor(name, size):
    return f'COUNT("floor of {name}", copy(to, from, {size}));'


def spread(counts, prefix):
    values = [count for name, count in counts.items() if name.startswith(prefix)]
    return round(median(values)), max(values)


def detector_counts(converted, build):
    scores = sum(level.cells * level.classes.count for level in converted.model.head.levels)
    once = floor("Decode, median", scores)
    for name, (width, height, form) in FRAMES.items():
        frame = f"&(edgeport_frame){{from, {width}, {height}, 0, EDGEPORT_{form}}}"
        once += f'COUNT("{name}", if (model_preprocess({frame}, to, NULL)) return 1);'
        once += floor(name, "MODEL_INPUT_0_BYTES")
    counts = converted.run(build, once).instructions
    return counts | dict(zip(("Decode, median", "Decode, most"), spread(counts, "decode "), strict=True))


def mask_counts(converted, build):
    once, for_each = "", """
        for (unsigned k = 0; k < count; k++) {
            sprintf(name, "mask %u %u", picture, k);
            COUNT(name, model_mask(outputs, found + k, to));
            save(name, to, MODEL_MASK_SIZE);
        }"""  # fmt: skip
    for side in SIDES:
        name = f"Mask, {side}x{side} box"
        once += floor(name, f"MODEL_MASK_SIZE + {(side // 4) ** 2 * 32}")
        for_each += f"""
            if (picture == 0) {{
                found->x1 = found->y1 = {160 - side // 2}, found->x2 = found->y2 = {160 + side // 2};
                COUNT("{name}", model_mask(outputs, found, to));
            }}"""
    counts, saved, _ = converted.run(build, once, for_each)
    masks = [(f"mask {i} {k}", mask) for i, each in enumerate(converted.expected) for k, mask in enumerate(each.masks)]
    wrong = sum(
        int((np.unpackbits(np.frombuffer(saved[name], np.uint8)) != mask.ravel()).sum()) for name, mask in masks
    )
    counts |= dict(zip(("Mask, median", "Mask, most"), spread(counts, "mask "), strict=True))
    return counts, {"masks": len(masks), "differing_pixels": wrong}


def estimates(converted):
    graph, shape = converted.model.graph, converted.shape
    work = {"Decode, median": frame_costs.decode_work(converted.model.head, graph.outputs)}
    for name, (width, height, form) in list(FRAMES.items())[:2]:
        work[name] = frame_costs.preprocess_work(shape, graph.inputs[0], converted.preprocessing, (width, height), form)
    return {name: frame_costs.instructions(each, helium=True) for name, each in work.items()}


def measure():
    require_shared()
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        raise Skip(f"{missing[0]} is not installed")
    detector, segmenter = Converted("yolov8n_192.onnx"), Converted("yolov8n-seg_320.onnx")
    steps, checked = {}, {}
    for build in BUILDS:
        counts, checked[build] = mask_counts(segmenter, build)
        counts = detector_counts(detector, build) | counts
        for name in (name for name in counts if name[0].isupper()):
            steps.setdefault(name, {"Floor": counts.get(f"floor of {name}")})[build] = counts[name]
    for name, count in estimates(detector).items():
        steps[name]["Estimate"] = count
    versions = [subprocess.check_output([tool, "--version"], text=True).splitlines()[0] for tool in TOOLS]
    objects = [len(each) for each in detector.expected]
    return {"steps": steps, "masks": checked, "objects": objects, "tools": versions}


def goals(figures):
    return [
        Goal(f"{step}: {kind} {level}", figure(figures["steps"], step, f"{kind} {level}", per=1e6), most * by, "M", 3)
        for (step, kind), most in TARGETS.items()
        for level, by in (("-O2", 1), ("-Os", 2))
    ]


def page(figures):
    columns = *BUILDS, "Floor", "Estimate"
    rows = [
        (name, *(number(figure(row, key, per=1e3), 0) for key in columns)) for name, row in figures["steps"].items()
    ]
    objects, masks = figures["objects"], figures["masks"].values()
    worst = max(masks, key=lambda each: each["differing_pixels"])
    return (
        f"Thousands of Cortex-M55 instructions, not cycles.\n\n{table(('Step', *columns), rows)}\n\n"
        f"The pictures have {min(objects)} to {max(objects)} detections, with a median of {median(objects):g}. "
        f"In {worst['masks']} masks, at most {worst['differing_pixels']} pixels in all differ from Python's. "
        f"Tools: {'; '.join(figures['tools'])}."
    )
