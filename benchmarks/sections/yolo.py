"""Every route starts from the same ONNX file and the same 128 COCO training pictures, and ends in the same release of
Vela with the same system configuration and memory mode. The files for sizes other than 192 and 320 are
`yolov8n_192.onnx` with its anchors and shapes changed.

- edgeport runs as `edgeport convert MODEL --target NPU --calib FOLDER`, once for each NPU.
- The stock route gets its boxes normalised first, as Ultralytics' export does, and its int8 file goes through plain
  Vela.
- ExecuTorch's Arm back end gets the network as PyTorch operators, with help that a user would have to give by hand:
  the head is cut where edgeport cuts it, and the input and outputs are int8 NHWC, which saves transposes. It quantizes
  as its Ethos-U int8 recipe does, with per-channel weights and histogram observers, once for all three NPUs. Its flash
  is the size of the `.pte` file.

mAP is `edgeport eval`'s box mAP50-95 on 444 COCO validation pictures: letterboxed, score over 0.001, NMS at IoU 0.7.
It is that of the int8 file, or of ExecuTorch's quantized graph run in PyTorch. Differences under 0.2 are noise. The
outputs of edgeport and ExecuTorch are raw, so their cycles leave out box decoding, which firmware does for the few
anchors that pass a threshold; the stock route's include it.

Times are of whole conversions for `ethos-u65-256`, Vela included, and for edgeport its verification and report too.
Peak is the largest process's resident memory. Load is the machine's one-minute load average as the command ended. The
routes may have run under different loads, so their times are compared by CPU seconds.
"""

from functools import partial

import numpy as np

from benchmarks import executorch_yolo, stock, stock_yolo
from benchmarks.measure import (
    CALIB,
    U55,
    U65,
    U85,
    Skip,
    each,
    ours,
    require_shared,
    score,
    scored,
    some_pictures,
    vela,
)
from benchmarks.pages import COST_COLUMNS, NOT_RUN, Goal, cost_cells, cycles, figure, kib, loss, number, ratio, table
from benchmarks.plot import scatter
from benchmarks.yolo_sizes import yolov8n
from edgeport import EdgeportError
from edgeport.graph.read import load_tflite
from edgeport.runtime import Runner

TITLE = "YOLOv8n beside the stock route and ExecuTorch"
NPUS = U55, U65, U85
SIZES = 128, 192, 256, 320
MAIN_SIZES = 192, 320
"""These are compiled for all the NPUs, and timed."""
ROUTES_AT_192 = "direct", "saved-model"
OURS, EXECUTORCH, STOCK = "edgeport", f"ExecuTorch {executorch_yolo.RELEASE}", "stock, `saved-model`"
OFF, SIZE = "edgeport, `--compress off`", "edgeport, `--optimise size`"
FEW, NONE = "edgeport, 16 samples", "edgeport, no samples"
NOISE = 0.2


def measure():
    require_shared()
    figures = {str(size): {"float": score(yolov8n(size)), "rows": _peer_rows(size)} for size in SIZES}
    # These are timed, so they run alone.
    costs = {size: ours(yolov8n(size), "--target", U65, "--calib", CALIB)[0]["cost"] for size in MAIN_SIZES}
    rows = {(size, OURS): partial(_default_row, size) for size in reversed(SIZES)}
    variants = {
        OFF: ("--calib", CALIB, "--compress", "off"),
        SIZE: ("--calib", CALIB, "--optimise", "size"),
        FEW: ("--calib", some_pictures(16)),
        NONE: (),
    }
    rows |= {(192, name): partial(_on_u55, 192, *options) for name, options in variants.items()}
    for (size, name), row in each(rows).items():
        figures[str(size)]["rows"][name] = row or {"error": NOT_RUN}
    for size, cost in costs.items():
        figures[str(size)]["rows"][OURS]["cost"] = cost
    return figures


def _peer_rows(size):
    routes = ROUTES_AT_192 if size == 192 else ("saved-model",)
    return {f"stock, `{route}`": stock_row(size, route) for route in routes} | {EXECUTORCH: executorch_row(size)}


def _default_row(size):
    others = (U65, U85) if size in MAIN_SIZES else ()
    builds = {npu: ours(yolov8n(size), "--target", npu, "--calib", CALIB)[0].get("npu") for npu in others}
    return _on_u55(size, "--calib", CALIB) | builds


def _on_u55(size, *options):
    figures = scored(yolov8n(size), "--target", U55, *options)
    del figures["cost"]
    return figures | {U55: figures.pop("npu", None)}


def executorch_row(size):
    try:
        return executorch_yolo.convert(yolov8n(size), size, (U65, U55, U85) if size in MAIN_SIZES else (U55,))
    except Skip as reason:
        return {"error": f"{NOT_RUN}: {reason}"}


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
    if size not in MAIN_SIZES:
        return figures | {U55: vela(file, U55)}
    return figures | {npu: vela(file, npu) for npu in NPUS} | {"cost": stock.with_vela(figures["cost"], file, U65)}


def goals(figures):
    """The targets for the default build at 192 are with its MAC limit, in `cycles.py`."""
    small, large = figures["192"], figures["320"]
    rows = small["rows"]
    main = rows[OURS]
    found = [
        Goal("YOLOv8n at 320: mAP lost", loss(large["float"], large["rows"][OURS]), 0.3),
        Goal("YOLOv8n at 192, 16 samples: mAP lost", loss(small["float"], rows[FEW]), 0.5),
        Goal("YOLOv8n at 192, no samples: mAP lost", loss(small["float"], rows[NONE]), 1.5),
        *(Goal(f"YOLOv8n at 192, `{npu}`: CPU operators", figure(main, npu, "cpu_ops"), 0, digits=0) for npu in NPUS),
        Goal("YOLOv8n at 192, `--optimise size`: SRAM", figure(rows[SIZE], U55, "sram_bytes", per=1024), 216, "KiB", 0),
        Goal("YOLOv8n at 192: peak memory", figure(main, "cost", "peak_bytes", per=2**20), 800, "MiB", 0),
    ]
    if "error" not in rows[STOCK]:
        share = ratio(main, rows[STOCK], "cost", "cpu")
        found.append(Goal("YOLOv8n at 192: CPU time over the working stock route's", share, 0.1, digits=3))
    return found


def peer_wins(figures):
    """A line for each figure in which a working peer beats edgeport's default, at the precision of the tables."""
    lower_is_better = [
        ("CPU operators", (U55, "cpu_ops"), 1, 0),
        *((f"M cycles on `{npu}`", (npu, "cycles"), 1e6, 2) for npu in NPUS),
        *((f"KiB of SRAM on `{npu}`", (npu, "sram_bytes"), 1024, 0) for npu in NPUS),
        *((f"KiB of flash on `{npu}`", (npu, "flash_bytes"), 1024, 0) for npu in NPUS),
        ("CPU seconds to convert", ("cost", "cpu"), 1, 0),
        ("MiB of memory to convert", ("cost", "peak_bytes"), 2**20, 0),
    ]
    for size, part in figures.items():
        mine = part["rows"][OURS]
        for name in (EXECUTORCH, STOCK):
            if "error" in (theirs := part["rows"][name]):
                continue
            if "error" in mine:
                yield f"- At {size}, {name} gives a model, and edgeport does not."
                continue
            if (lead := round(theirs["scores"]["map"] - mine["scores"]["map"], 2)) > 0:
                yield f"- At {size}, {name} scores {lead:.2f} mAP more{', which is within the noise' * (lead < NOISE)}."
            for what, keys, per, digits in lower_is_better:
                their, our = figure(theirs, *keys, per=per), figure(mine, *keys, per=per)
                if None not in (their, our) and round(their, digits) < round(our, digits):
                    yield f"- At {size}, {name} takes {number(their, digits)} {what}, against {number(our, digits)}."


def page(figures):
    results, costs = [], []
    for size in map(str, MAIN_SIZES):
        part = figures[size]
        results.append((size, "float", number(part["float"]["map"])))
        for name, row in part["rows"].items():
            if "cost" in row:
                costs.append((size, name, *cost_cells(row["cost"])))
            if "error" in row:
                continue
            accuracy = number(row["scores"]["map"]), number(loss(part["float"], row))
            memory = kib(row[U55], "sram_bytes"), kib(row[U55], "flash_bytes")
            results.append((size, name, *accuracy, row[U55]["cpu_ops"], *memory, *(cycles(row.get(n)) for n in NPUS)))
    failures = [
        f"- At {size}, {name}: {row['error']}"
        for size, part in figures.items()
        for name, row in part["rows"].items()
        if "error" in row
    ]
    columns = "Input", "Route", "mAP", "Lost", "CPU operators", "SRAM KiB", "Flash KiB"
    return "\n\n".join(
        [
            table((*columns, "U55-128 M cycles", "U65-256 M cycles", "U85-256 M cycles"), results),
            f"mAP, CPU operators, SRAM and flash are for `{U55}`." + " These gave no model:" * bool(failures),
            *(["\n".join(failures)] if failures else []),
            "## Where a peer wins",
            "\n".join(peer_wins(figures)) or "No peer that gave a model beats edgeport's default in any figure.",
            f"## mAP against cycles on `{U55}`",
            "![mAP against cycles for each route, with the input size beside each point](yolo.svg)",
            _size_table(figures),
            "## Time and memory",
            table(("Input", "Route", *COST_COLUMNS), costs),
            "## Stock routes",
            stock.legend(ROUTES_AT_192),
        ]
    )


_PLOTTED = {OURS: OURS, EXECUTORCH: EXECUTORCH, STOCK: "stock route"}


def _size_table(figures):
    def cells(part):
        for row in map(part["rows"].get, _PLOTTED):
            yield from (number(figure(row, "scores", "map")), cycles(row.get(U55)))

    columns = (f"{title} {what}" for title in _PLOTTED.values() for what in ("mAP", "M cycles"))
    rows = [(size, number(part["float"]["map"]), *cells(part)) for size, part in figures.items()]
    return table(("Input", "Float mAP", *columns), rows)


def files(figures):
    def points(name):
        rows = {size: part["rows"][name] for size, part in figures.items() if "error" not in part["rows"][name]}
        return [(row[U55]["cycles"] / 1e6, row["scores"]["map"], size) for size, row in rows.items()]

    series = {title: points(name) for name, title in _PLOTTED.items()}
    return {"yolo.svg": scatter(series, f"Millions of cycles on {U55}, as Vela estimates them", "mAP50-95")}
