"""Every command starts from `yolov8n_192.onnx` and 128 COCO training pictures, and is given no labels. The plain
conversion is `edgeport convert MODEL --target himax-we2 --calib FOLDER --outputs raw`. mAP is as on [the YOLOv8n
page](yolo.md), but only on the validation pictures that are wider than they are high, as a camera's frames are.

The commands run beside other measurements, so their times are compared by CPU seconds, which depend less on the load
than wall seconds do. Frame times are [estimates](../docs/frame-time.md).
"""

import json
import shutil
from functools import partial

from PIL import Image

from benchmarks.measure import (
    CALIB,
    EDGEPORT,
    VAL,
    YOLO,
    cached,
    code_digest,
    complaint,
    each,
    require_shared,
    score,
    scored,
    timed,
)
from benchmarks.pages import COST_COLUMNS, Goal, cost_cells, figure, kib, loss, measured, number, ratio, table

TITLE = "A frame rate, and all boards"
MODEL = YOLO / "yolov8n_192.onnx"
ON_BOARD = "--target", "himax-we2", "--calib", CALIB, "--outputs", "raw"
FRAMES_PER_SECOND = 15
PLAIN, FPS = "plain conversion", f"`--camera 640x480 --fps {FRAMES_PER_SECOND}`"
EXPLORE = "`explore --camera 640x480 --target all`"


def measure():
    require_shared()
    landscape = _landscape_pictures()
    convert = partial(scored, MODEL, *ON_BOARD, data=landscape)
    runs = {EXPLORE: _explore, FPS: partial(convert, "--camera", "640x480", "--fps", FRAMES_PER_SECOND), PLAIN: convert}
    return {"float": score(MODEL, landscape), "runs": each(runs)}


def _landscape_pictures():
    def make(folder):
        for part in ("images", "labels"):
            (folder / part).mkdir()
        for file in (VAL / "images").iterdir():
            with Image.open(file) as picture:
                if picture.width > picture.height:
                    shutil.copy(file, folder / "images")
                    shutil.copy(VAL / "labels" / f"{file.stem}.txt", folder / "labels")

    return cached("landscape", (VAL,), make)[1]


def _explore():
    def make(folder):
        options = "--calib", CALIB, "--camera", "640x480", "--target", "all", "--json", "-o", "."
        cost = timed([*EDGEPORT, "explore", MODEL, *options], folder, stdout="explore.json")
        if cost["status"]:
            return {"cost": cost, "error": complaint(folder)}
        record = json.loads((folder / "explore.json").read_text(encoding="utf-8"))
        rows = [{key: value for key, value in row.items() if key != "command"} for row in record["rows"]]
        return {"cost": cost, "measure": record["measure"], "rows": rows, "failures": list(record["failures"])}

    return cached("explore", (code_digest(), MODEL), make)[0]


def goals(figures):
    runs, found = measured(figures["runs"]), []
    if build := runs.get(FPS):
        lost = loss(figures["float"], build)
        found += [
            Goal(f"{FPS}: mAP over float at 192", lost and -lost, 7, at_least=True),
            Goal(f"{FPS}: frame time", build.get("frame_ms"), round(1000 / FRAMES_PER_SECOND, 2), "ms", 1),
        ]
    for name, most in ((FPS, 6), (EXPLORE, 20)):
        if name in runs and PLAIN in runs:
            times = None if "error" in runs[name] else ratio(runs[name], runs[PLAIN], "cost", "cpu")
            found.append(Goal(f"{name}: CPU time", times, most, "plain conversions", 1))
    return found


def page(figures):
    runs, source = measured(figures["runs"]), figures["float"]
    builds = [("float", "192x192", number(source["map"]))]
    builds += [(name, *_build_cells(runs[name])) for name in (PLAIN, FPS) if "npu" in runs.get(name, {})]
    parts = [
        f"YOLOv8n on `himax-we2` with raw outputs, scored on {source['samples']} landscape pictures.",
        table(("Build", "Input", "mAP", "NPU ms", "Arena KiB", "Flash KiB"), builds),
        *(f"{name} failed: {run['error']}" for name, run in runs.items() if "error" in run),
    ]
    if "rows" in (explored := runs.get(EXPLORE, {})):
        columns = "Board", "Input", "Quality", "Frame ms", "Arena KiB", "Flash KiB", "Fits"
        rows = [*map(_explored_cells, explored["rows"]), *((board, "no build") for board in explored["failures"])]
        parts += [f"## {EXPLORE}", f"Quality is {explored['measure']}.", table(columns, rows)]
    costs = [(name, *cost_cells(run["cost"])) for name, run in reversed(runs.items())]
    return "\n\n".join([*parts, "## Time and memory", table(("Command", *COST_COLUMNS), costs)])


def _build_cells(build):
    npu, size = build["npu"], "{}x{}".format(*build["input_shape"][1:3])
    speed = number(figure(npu, "milliseconds"), 1)
    return size, number(build["scores"]["map"]), speed, kib(npu, "arena_bytes"), kib(npu, "flash_bytes")


def _explored_cells(row):
    results = "{}x{}".format(*row["input_size"]), number(row["quality"], 1), number(row["total_ms"], 1)
    return row["target"], *results, kib(row, "arena_bytes"), kib(row, "flash_bytes"), "yes" if row["fits"] else "no"
