"""`edgeport convert MODEL --target ethos-u55-128 --calib FOLDER` on 128 COCO training pictures, and `edgeport eval` of
the source and of the int8 file as on [the YOLOv8n page](yolo.md). Masks are scored on the 204 validation pictures that
have them. The models that are not scored, and the second conversion for `ethos-u65-256`, take `--effort fast` and 16
pictures.

A `hybrid` or `weights_only` file has int8 weights and float activations, and its float figure is its own score. The
weights-only YOLOX is made by the benchmark, with one scale for each output channel. `yolov8n-seg_640_hybrid.tflite` is
an older Ultralytics `_int8.tflite` with one scale for a whole layer's weights, converted and scored at 320.
`yolov8n_192_qdq.onnx` is Ultralytics' own int8 export, whose scales edgeport keeps. Himax's int8 file goes through
`edgeport compile`, which keeps its outputs, and through plain Vela.
"""

from functools import partial

from benchmarks.measure import (
    CALIB,
    SHARED,
    U55,
    U65,
    VAL,
    YOLO,
    each,
    ours,
    require_shared,
    score,
    scored,
    some_pictures,
    unless_skipped,
    vela,
)
from benchmarks.pages import NOT_RUN, Goal, cycles, figure, kib, loss, measured, number, ratio, table
from benchmarks.weights_only import weights_only

TITLE = "Detectors, rescue and boards"
ONNX = SHARED / "models" / "onnx"
MASKS = VAL / "instances.json"
SEGMENTER, HYBRID, DYNAMIC = (
    YOLO / name for name in ("yolov8n-seg_320.onnx", "yolov8n-seg_640_hybrid.tflite", "yolov8n_dynamic.onnx")
)
QDQ, FLOAT_EXPORT = YOLO / "yolov8n_192_qdq.onnx", YOLO / "yolov8n_192.onnx"
YOLOX, TFLITE = ONNX / "yolox_nano.onnx", SHARED / "models" / "tflite"
SCORED = [
    YOLO / "yolov8n_320.onnx",
    SEGMENTER,
    HYBRID,
    YOLO / "yolo11n_320.onnx",
    YOLO / "yolo26n_320_hybrid.tflite",
    YOLO / "yolov5n_320.onnx",
    YOLOX,
    ONNX / "FastestDet.onnx",
    QDQ,
]
NOT_SCORED = [
    YOLO / "yolov8n_320_nms.onnx",
    YOLO / "yolov8n-pose_256.onnx",
    ONNX / "version-RFB-320.onnx",
    ONNX / "version-RFB-320_without_postprocessing.onnx",
    ONNX / "yunet_n_dynamic.onnx",
    ONNX / "blazeface_front_e2e.onnx",
    SHARED / "models" / "caffe" / "RFB-320.prototxt",
    TFLITE / "coco_ssd_mobilenet_v1_quant_postprocess.tflite",
    TFLITE / "face_detection_front_fp16.tflite",
]
INPUT_SIZES = {HYBRID.name: 320, "yunet_n_dynamic.onnx": 320}
BOARD = "himax-we2"
ON_BOARD = {320: "raw", 256: BOARD}


def measure():
    require_shared()
    himax = YOLO / "himax_yolov8n_192_int8.tflite"
    rows = {model.name: partial(_detector, model, True) for model in (*SCORED, weights_only(YOLOX))}
    rows |= {model.name: partial(_detector, model, False) for model in NOT_SCORED}
    export = partial(scored, FLOAT_EXPORT, "--target", U55, "--calib", CALIB)
    return {
        "detectors": each(rows),
        "float export": each({"default": export, "off": partial(export, "--compress", "off")}),
        "board": each({str(size): partial(_on_board, size, layout) for size, layout in ON_BOARD.items()}),
        "himax": {
            "plain Vela": vela(himax, U55),
            "edgeport": ours(himax, "--target", U55, verb="compile")[0].get("npu"),
        },
    }


def _detector(model, is_scored):
    size = INPUT_SIZES.get(model.name)
    sizing = ("--input-size", size) if size else ()
    quick = "--calib", some_pictures(16), "--effort", "fast"
    row, file = ours(model, "--target", U55, *(("--calib", CALIB) if is_scored else quick), *sizing)
    row[U65] = ours(model, "--target", U65, *quick, *sizing)[0].get("npu")
    if is_scored:
        source = score(model, input_size=size) if size else score(model)
        row |= {"float": source, "scores": score(file) if "npu" in row else None}
    if model == SEGMENTER:
        row["masks"] = {"float": score(model, MASKS), "scores": score(file, MASKS) if "npu" in row else None}
    return row


def _on_board(size, layout):
    row, file = ours(DYNAMIC, "--target", BOARD, "--calib", CALIB, "--input-size", size, "--outputs", layout)
    # The board's own firmware stretches its pictures, so the float model must be fed that way too.
    resize = "stretch" if layout == BOARD else "letterbox"
    row["float"] = unless_skipped(score, DYNAMIC, input_size=size, resize=resize)
    return row | {"layout": layout, "scores": score(file) if "npu" in row else None}


def goals(figures):
    rows = measured(figures["detectors"])
    found = []
    for npu, key in ((U55, "npu"), (U65, U65)):
        left = [name for name, row in rows.items() if figure(row, key, "cpu_ops") != 0]
        listed = f" ({', '.join(left)})" if left else ""
        found.append(Goal(f"Of {len(rows)} detectors, those not wholly on `{npu}`{listed}", len(left), 0, digits=0))
    for name, row in rows.items():
        if "float" in row:
            found.append(Goal(f"{name}: box mAP lost", loss(row["float"], row), 0.5))
        if masks := row.get("masks"):
            found.append(Goal(f"{name}: mask mAP lost", loss(masks["float"], masks, "mask_map"), 1.0))
    if (qdq := rows.get(QDQ.name)) and (export := figures["float export"]["default"]):
        for what, key in (("cycles", "cycles"), ("SRAM", "sram_bytes")):
            found.append(Goal(f"{QDQ.name}: {what} over the float export's", ratio(qdq, export, "npu", key), 1.1))
    for size, row in measured(figures["board"]).items():
        name = f"YOLOv8n at {size} on `{BOARD}`, `--outputs {row['layout']}`"
        found.append(Goal(f"{name}: arena", figure(row, "npu", "arena_bytes", per=1024), 1053, "KiB", 0))
        if row["float"]:
            found.append(Goal(f"{name}: mAP lost", loss(row["float"], row), 1.0))
    share = figure(figures["himax"], "edgeport", "cycles", per=figures["himax"]["plain Vela"]["cycles"])
    return [*found, Goal("Himax's int8 file: cycles over plain Vela's", share, 0.76, digits=3)]


def page(figures):
    def accuracy(row, metric="map"):
        if "float" not in row:
            return ()
        if not row["float"]:
            return NOT_RUN, number(figure(row, "scores", metric))
        scores = row["float"][metric], figure(row, "scores", metric), loss(row["float"], row, metric)
        return map(number, scores)

    rows, failures = [], []
    for name, row in figures["detectors"].items():
        if not row:
            rows.append((name, NOT_RUN))
            continue
        npu = row.get("npu")
        placed = " / ".join(str(part["cpu_ops"]) if part else "failed" for part in (npu, row[U65]))
        rows.append((name, row.get("family"), placed, cycles(npu), kib(npu, "sram_bytes"), *accuracy(row)))
        if "masks" in row:
            rows.append((f"{name}, masks", None, None, None, None, *accuracy(row["masks"], "mask_map")))
        if "error" in row:
            failures.append(f"- {name}: {row['error']}")
    board = [
        (size, row["layout"], *_fit(row), kib(row.get("npu"), "flash_bytes"), cycles(row.get("npu")), *accuracy(row))
        if row
        else (size, NOT_RUN)
        for size, row in figures["board"].items()
    ]
    himax = [
        (name, npu and npu["cpu_ops"], cycles(npu), kib(npu, "sram_bytes")) for name, npu in figures["himax"].items()
    ]
    scores = "Float mAP", "int8 mAP", "Lost"
    return "\n\n".join(
        [
            table(("Model", "Head", "CPU operators, U55 / U65", "U55 M cycles", "U55 SRAM KiB", *scores), rows),
            *(["\n".join(failures)] if failures else []),
            *_quantized_export(figures),
            *_rescue(figures["detectors"]),
            f"## YOLOv8n on `{BOARD}`",
            "Pictures are letterboxed for `raw`, and stretched for the board's own layout, as its firmware does.",
            table(("Input", "Outputs", "Fits", "Arena KiB", "Flash KiB", "M cycles", *scores), board),
            f"## Himax's published YOLOv8n on `{U55}`",
            table(("Compiled by", "CPU operators", "M cycles", "SRAM KiB"), himax),
        ]
    )


def _quantized_export(figures):
    builds = {
        QDQ.name: figures["detectors"][QDQ.name],
        FLOAT_EXPORT.name: figures["float export"]["default"],
        f"{FLOAT_EXPORT.name}, `--compress off`": figures["float export"]["off"],
    }
    rows = [
        (name, number(figure(row, "scores", "map")), cycles(row.get("npu")), kib(row.get("npu"), "sram_bytes"))
        for name, row in measured(builds).items()
    ]
    return "## A quantized export beside its float one", table(("Source", "int8 mAP", "M cycles", "SRAM KiB"), rows)


def _rescue(rows):
    def cells(name, row):
        scores = row["float"]["map"], figure(row, "scores", "map"), loss(row["float"], row)
        return name, *map(number, scores), "yes" if "per-tensor-weights" in row.get("findings", ()) else "no"

    pair = measured({model.name: rows[model.name] for model in (HYBRID, SEGMENTER)})
    columns = "Source", "Its own mAP", "int8 mAP", "Lost", "`per-tensor-weights` finding"
    return (
        "## Rescue of a file with one scale for each layer's weights",
        "The two files hold the same network. The gap between their own scores was lost before edgeport read them.",
        table(columns, [cells(name, row) for name, row in pair.items()]),
    )


def _fit(row):
    if "error" in row:
        return row["error"], None
    return "yes" if row["npu"]["fits"] else "no", kib(row["npu"], "arena_bytes")
