"""`edgeport convert MODEL --target TARGET --calib FOLDER` on 128 COCO training pictures, with no other option but
`--outputs raw` for the board. The MAC limit is the time that the source's convolutions and matrix products would take,
up to the cut, if every MAC unit of the NPU were busy in every cycle. No real schedule reaches it. mAP is as on [the
YOLOv8n page](yolo.md); the palm detector has no labelled pictures here.
"""

from functools import partial

from benchmarks.measure import CALIB, SHARED, U55, U65, U85, YOLO, cached, each, ours, require_shared, score
from benchmarks.pages import NOT_RUN, Goal, cycles, figure, kib, loss, number, table
from edgeport.hardware import find_target
from edgeport.options import Options
from edgeport.stages.predictor import load_predictor

TITLE = "Cycles against the MAC limit"
YOLOV8N, YOLO26 = YOLO / "yolov8n_192.onnx", YOLO / "yolo26n_320_hybrid.tflite"
PALM = SHARED / "models" / "tflite" / "palm_detection_192.tflite"
BOARD = "himax-we2"
LIMITS = {
    (YOLOV8N, U55): {"cycles": 4.2, "SRAM": 260, "mAP lost": 0.2},
    (YOLOV8N, U65): {"cycles": 2.35},
    (YOLOV8N, U85): {"cycles": 2.35},
    (YOLOV8N, BOARD): {"NPU time": 38},
    (YOLO26, U55): {"cycles": 9.5, "SRAM": 750},
    (PALM, U55): {"cycles": 18},
}


def _name(model, target):
    return f"{model.name}, `{target}`"


def measure():
    require_shared()
    return each({_name(*build): partial(_row, *build) for build in LIMITS})


def _row(model, target):
    row, file = ours(model, "--target", target, "--calib", CALIB, *(("--outputs", "raw") if target == BOARD else ()))
    macs = cached("macs", (model.read_bytes(),), lambda _: _macs(model))[0]
    row["limit_cycles"] = round(macs / int(find_target(target).accelerator.rpartition("-")[2]))
    if "npu" in row and model != PALM:
        row |= {"float": score(model), "scores": score(file)}
    return row


def _macs(model):
    total = 0
    for op in load_predictor(model, Options(), "fast").graph.ops:
        if op.is_a("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            total += op.output.size * op.inputs[1].size // op.output.shape[-1]
        elif op.is_a("BATCH_MATMUL"):
            rows, columns = op.inputs[0].shape[-2:]
            total += op.output.size * rows * columns // op.output.shape[-2]
    return total


def goals(figures):
    found = []
    for build, limits in LIMITS.items():
        if not (row := figures[_name(*build)]):
            continue
        measures = {
            "cycles": (figure(row, "npu", "cycles", per=1e6), "M", 2),
            "NPU time": (figure(row, "npu", "milliseconds"), "ms", 1),
            "SRAM": (figure(row, "npu", "sram_bytes", per=1024), "KiB", 0),
            "mAP lost": (loss(row.get("float"), row), "", 2),
        }
        for what, limit in limits.items():
            value, unit, digits = measures[what]
            found.append(Goal(f"{_name(*build)}: {what}", value, limit, unit, digits))
    return found


def page(figures):
    def cells(row):
        if not (row and row.get("npu")):
            return ((row or {}).get("error", NOT_RUN),)
        npu, limit = row["npu"], row["limit_cycles"]
        times = number(npu["milliseconds"], 1), number(npu["milliseconds"] * limit / npu["cycles"], 1)
        speed = cycles(npu), number(limit / 1e6), *times, number(npu["cycles"] / limit)
        return *speed, kib(npu, "sram_bytes"), kib(npu, "flash_bytes"), number(loss(row.get("float"), row))

    columns = "M cycles", "MAC limit, M cycles", "NPU ms", "MAC limit, ms", "Times the limit", "SRAM KiB", "Flash KiB"
    return table(("Model and target", *columns, "mAP lost"), [(name, *cells(row)) for name, row in figures.items()])
