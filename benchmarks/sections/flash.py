"""`edgeport convert yolov8n_192.onnx --target ethos-u55-128 --calib FOLDER --flash-budget SIZE`. Flash is the size of
the compiled file. With no budget, `--compress auto` coarsens the weights that the NPU waits for, so a budget above that
size changes little. The samples, mAP and the stock route are those of [the YOLOv8n page](yolo.md).
"""

from functools import partial

from benchmarks.measure import CALIB, U55, YOLO, each, require_shared, score, scored
from benchmarks.pages import NOT_RUN, Goal, cycles, figure, kib, loss, measured, number, table
from benchmarks.plot import scatter
from benchmarks.sections.yolo import stock_row

TITLE = "Accuracy and cycles against flash"
BUDGETS = "1900KiB", "1550KiB", "1300KiB", "1000KiB"


def measure():
    require_shared()
    model, options = YOLO / "yolov8n_192.onnx", ("--target", U55, "--calib", CALIB)
    settings = {"none, `--compress off`": ("--compress", "off"), "none": ()}
    settings |= {size: ("--flash-budget", size) for size in BUDGETS}
    rows = each({name: partial(scored, model, *options, *more) for name, more in settings.items()})
    stock = stock_row(192, "saved-model")
    return {"float": score(model), "stock": {"scores": stock.get("scores"), "npu": stock.get(U55)}, "budgets": rows}


def goals(figures):
    found = []
    for budget, most in ((1900, 0.4), (1550, 0.6)):
        row, name = figures["budgets"][f"{budget}KiB"], f"YOLOv8n at 192, `--flash-budget {budget}KiB`"
        if not row:
            continue
        found += [
            Goal(f"{name}: flash", figure(row, "npu", "flash_bytes", per=1024), budget, "KiB", 0),
            Goal(f"{name}: mAP lost", loss(figures["float"], row), most),
        ]
        if budget == 1550:
            found.append(Goal(f"{name}: cycles", figure(row, "npu", "cycles", per=1e6), 4.6, "M"))
    return found


def page(figures):
    def cells(name, row):
        if not (row and row.get("npu")):
            return name, (row or {}).get("error", NOT_RUN)
        accuracy = number(row["scores"]["map"]), number(loss(figures["float"], row))
        return name, kib(row["npu"], "flash_bytes"), *accuracy, cycles(row["npu"]), kib(row["npu"], "sram_bytes")

    rows = [("float", None, number(figures["float"]["map"])), cells("stock route", figures["stock"])]
    rows += [cells(budget, row) for budget, row in figures["budgets"].items()]
    columns = "Budget", "Flash KiB", "mAP", "Lost", "U55-128 M cycles", "SRAM KiB"
    return "![mAP against flash](flash.svg)\n\n" + table(columns, rows)


def files(figures):
    def points(rows):
        return [(row["npu"]["flash_bytes"] / 1024, row["scores"]["map"], "") for row in rows if row.get("npu")]

    series = {"edgeport": points(measured(figures["budgets"]).values()), "stock route": points([figures["stock"]])}
    return {"flash.svg": scatter(series, "Flash, KiB", "mAP50-95", ("float", figures["float"]["map"]))}
