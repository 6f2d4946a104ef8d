"""Both routes start from `yolov8n_192.onnx` or `yolov8n_320.onnx` and the same 128 COCO training pictures. edgeport
runs as `edgeport convert MODEL --target NPU --calib FOLDER`, once for each NPU. The stock route gets its boxes
normalised first, as Ultralytics' export does, and its int8 file goes through plain Vela with the same settings.

mAP is `edgeport eval`'s box mAP50-95 of the int8 file on 444 COCO validation pictures: letterboxed, score over 0.001,
NMS at IoU 0.7. Differences under 0.2 are noise. edgeport's outputs are raw, so its cycles leave out box decoding,
which firmware does for the few anchors that pass a threshold; the stock route's include it.

Times are of whole commands for `ethos-u65-256`, Vela included, and for edgeport its verification and report too. Peak
is the largest process's resident memory. Load is the machine's one-minute load average as the command ended.
"""

import numpy as np

from benchmarks import stock, stock_yolo
from benchmarks.measure import (
    CALIB,
    U55,
    U65,
    U85,
    YOLO,
    Skip,
    ours,
    require_shared,
    score,
    scored,
    some_pictures,
    vela,
)
from benchmarks.pages import COST_COLUMNS, NOT_RUN, Goal, cost_cells, cycles, figure, kib, loss, number, table
from edgeport import EdgeportError
from edgeport.graph.read import load_tflite
from edgeport.runtime import Runner

TITLE = "YOLOv8n beside the stock route"
NPUS = U55, U65, U85
STOCK_ROUTES = {192: stock.ONNX_ROUTES, 320: ("saved-model",)}
SIZE, FEW, NONE = "edgeport, `--optimise size`", "edgeport, 16 samples", "edgeport, no samples"


def measure():
    require_shared()
    return {str(size): _measure_size(size) for size in STOCK_ROUTES}


def _measure_size(size):
    model = YOLO / f"yolov8n_{size}.onnx"
    rows = {f"stock, `{route}`": stock_row(size, route) for route in STOCK_ROUTES[size]}
    builds = {npu: ours(model, "--target", npu, "--calib", CALIB)[0] for npu in NPUS}
    rows["edgeport"] = _on_u55(model, "--calib", CALIB) | {"cost": builds[U65]["cost"]}
    rows["edgeport"] |= {npu: build.get("npu") for npu, build in builds.items()}
    if size == 192:
        rows[SIZE] = _on_u55(model, "--calib", CALIB, "--optimise", "size")
        rows[FEW] = _on_u55(model, "--calib", some_pictures(16))
        rows[NONE] = _on_u55(model)
    return {"float": score(model), "rows": rows}


def _on_u55(model, *options):
    figures = scored(model, "--target", U55, *options)
    del figures["cost"]
    return figures | {U55: figures.pop("npu", None)}


def stock_row(size, route):
    try:
        figures, file = stock_yolo.convert(size, route)
    except Skip as reason:
        return {"error": f"{NOT_RUN}: {reason}"}
    if "error" in figures:
        return figures
    try:
        Runner(load_tflite(file))(np.zeros((1, size, size, 3)))
    except EdgeportError as error:
        return figures | {"error": f"exit status 0, but its file is of no use. {stock.reason(error)}"}
    figures["scores"] = score(file)
    return figures | {npu: vela(file, npu) for npu in NPUS} | {"cost": stock.with_vela(figures["cost"], file, U65)}


def goals(figures):
    small, large = figures["192"], figures["320"]
    rows = small["rows"]
    main, stock_time = rows["edgeport"], figure(rows["stock, `saved-model`"], "cost", "wall")
    found = [
        Goal("YOLOv8n at 192: mAP lost", loss(small["float"], main), 0.3),
        Goal("YOLOv8n at 320: mAP lost", loss(large["float"], large["rows"]["edgeport"]), 0.3),
        Goal("YOLOv8n at 192, 16 samples: mAP lost", loss(small["float"], rows[FEW]), 0.5),
        Goal("YOLOv8n at 192, no samples: mAP lost", loss(small["float"], rows[NONE]), 1.5),
    ]
    for npu, most in zip(NPUS, (5.2, 3.35, 2.95), strict=True):
        found += [
            Goal(f"YOLOv8n at 192, `{npu}`: CPU operators", figure(main, npu, "cpu_ops"), 0, digits=0),
            Goal(f"YOLOv8n at 192, `{npu}`: cycles", figure(main, npu, "cycles", per=1e6), most, "M"),
        ]
    found += [
        Goal(f"YOLOv8n at 192, `{U55}`: SRAM", figure(main, U55, "sram_bytes", per=1024), 260, "KiB", 0),
        Goal("YOLOv8n at 192, `--optimise size`: SRAM", figure(rows[SIZE], U55, "sram_bytes", per=1024), 216, "KiB", 0),
        Goal("YOLOv8n at 192: peak memory", figure(main, "cost", "peak_bytes", per=2**20), 800, "MiB", 0),
    ]
    if stock_time:
        share = figure(main, "cost", "wall", per=stock_time)
        found.append(Goal("YOLOv8n at 192: wall time over the working stock route's", share, 0.1, digits=3))
    return found


def page(figures):
    results, costs, failures = [], [], []
    for size, part in figures.items():
        results.append((size, "float", number(part["float"]["map"])))
        for name, row in part["rows"].items():
            if "cost" in row:
                costs.append((size, name, *cost_cells(row["cost"])))
            if "error" in row:
                failures.append(f"- At {size}, {name}: {row['error']}")
                continue
            accuracy = number(row["scores"]["map"]), number(loss(part["float"], row))
            memory = kib(row[U55], "sram_bytes"), kib(row[U55], "flash_bytes")
            results.append((size, name, *accuracy, row[U55]["cpu_ops"], *memory, *(cycles(row.get(n)) for n in NPUS)))
    columns = "Input", "Route", "mAP", "Lost", "CPU operators", "SRAM KiB", "Flash KiB"
    return "\n\n".join(
        [
            table((*columns, "U55-128 M cycles", "U65-256 M cycles", "U85-256 M cycles"), results),
            f"CPU operators, SRAM and flash are for `{U55}`." + " These gave no model:" * bool(failures),
            *(["\n".join(failures)] if failures else []),
            "## Time and memory",
            table(("Input", "Route", *COST_COLUMNS), costs),
            "## Stock routes",
            stock.legend(stock.ONNX_ROUTES),
        ]
    )
