"""Each row adds one of the quantizer's steps to those above it, on a network whose head is already cut, calibrated on
128 COCO training pictures. The last row is the default recipe, before `--compress auto` coarsens any weights. SNR is of
the worst output against float, and "same class" is the share of pictures on which int8 and float agree, both on 128
COCO validation pictures; mAP is as on [the YOLOv8n page](yolo.md), where differences under 0.2 are noise. A detector's
score logits are compared within the range in which their sigmoid is not saturated.

YOLOv8n's weights were stored as int8 before, so they have no rounding error to compensate: judge that step on
FastestDet and `timm/resnet18.a1_in1k`, which is downloaded from huggingface.co. A row that equals the one above it is a
step that found nothing to do in that network.
"""

import functools

import numpy as np

from benchmarks import resnet18
from benchmarks.cases import pixels, quantization_snr, real_outputs
from benchmarks.measure import (
    CALIB,
    SHARED,
    U55,
    VAL,
    YOLO,
    cached,
    code_digest,
    each,
    ours,
    require_shared,
    score,
    vela,
)
from benchmarks.pages import cycles, kib, measured, number, table
from benchmarks.sections.yolo import stock_row
from edgeport import samples, stages
from edgeport.graph import write_tflite
from edgeport.graph.read import load_tflite
from edgeport.job import Job
from edgeport.options import Options
from edgeport.progress import silent
from edgeport.quantize import Recipe
from edgeport.runtime import Runner
from edgeport.search import Evaluator, Plan

TITLE = "What each technique contributes"
JUDGING = 128
PLAIN = {
    "clip_penalty": None,
    "equalise": False,
    "correct_bias": False,
    "compensated_depth": 0,
    "correction_samples": 0,
    "gradient_samples": 0,
}
STEPS = {
    "Min/max ranges, nearest weights": None,
    "+ least-error ranges": "clip_penalty",
    "+ errors weighed by gradients": "gradient_samples",
    "+ equalisation and channel splitting": "equalise",
    "+ bias correction for weights": "correct_bias",
    "+ compensated rounding": "compensated_depth",
    "+ bias correction for activations": "correction_samples",
}
YOLOV8N = YOLO / "yolov8n_192.onnx"
IMAGENET = (("mean", (123.675, 116.28, 103.53)), ("std", (58.395, 57.12, 57.375)))


def measure():
    require_shared()
    detectors = YOLOV8N, SHARED / "models" / "onnx" / "FastestDet.onnx"
    ladders = {model.stem: functools.partial(_ladder, model, ()) for model in detectors}
    ladders["resnet18"] = _resnet18_ladder
    return {"cycles": _cycles(), "accuracy": each(ladders)}


def _resnet18_ladder():
    return _ladder(resnet18.model_file(), IMAGENET)


def _cycles():
    options = "--target", U55, "--calib", CALIB
    finest, file = ours(YOLOV8N, *options, "--compress", "off")
    return {
        "Stock route": stock_row(192, "saved-model").get(U55),
        "edgeport's int8 file with `--compress off`, its head cut, through plain Vela": vela(file, U55),
        "+ SiLU fused into lookup tables": finest["npu"],
        "+ `--compress auto`, the default": ours(YOLOV8N, *options)[0]["npu"],
    }


@functools.lru_cache(1)
def _prepared(model, overrides):
    """The evaluator that `convert` would use, and pictures to judge by with the float graph's outputs for them."""
    job = Job.of(model, Options.parse("convert", {"calib": CALIB, "target": U55, **dict(overrides)}), silent)
    evaluate = Evaluator(stages.cut(stages.load(model, job), job), job)
    lowered = evaluate.lowered(Plan())
    port = lowered.graph.inputs[0]
    pictures = pixels(VAL, port.shape[1:], lowered.preprocessing, JUDGING)
    judging = [[samples.input_values(picture, lowered.preprocessing, port)] for picture in pictures]
    return evaluate, judging, real_outputs(Runner(lowered.graph), judging)


def _ladder(model, overrides):
    is_detector = overrides != IMAGENET
    rows = {"Float": {"map": score(model)["map"]}} if is_detector else {}
    switched_off = dict(PLAIN)
    for step, switch in STEPS.items():
        switched_off.pop(switch, None)
        rows[step] = _rung(model, overrides, Recipe(**switched_off), is_detector)
    return rows


def _rung(model, overrides, recipe, is_detector):
    def make(folder):
        quantized = _prepared(model, overrides)[0].quantized(Plan(recipe=recipe))
        (folder / "model_int8.tflite").write_bytes(write_tflite(quantized.graph))

    def compare(_):
        evaluate, judging, expected = _prepared(model, overrides)
        got = real_outputs(Runner(load_tflite(file)), judging)
        snr = {"snr": quantization_snr(evaluate.lowered(Plan()).graph, expected, got)}
        return snr if is_detector else snr | {"same": 100 * np.mean(expected[0].argmax(-1) == got[0].argmax(-1))}

    file = cached(f"recipe-{model.stem}", (code_digest(), model, recipe), make)[1] / "model_int8.tflite"
    figures = cached("agreement", (file.read_bytes(), JUDGING), compare)[0]
    return figures | {"map": score(file)["map"]} if is_detector else figures


def goals(_):
    return []


def page(figures):
    measures = {"map": ("mAP", 2), "same": ("same class %", 1), "snr": ("SNR dB", 1)}
    ladders = measured(figures["accuracy"])
    columns = [(model, key) for model, rows in ladders.items() for key in measures if key in rows[next(iter(STEPS))]]
    accuracy = [
        (step, *(number(ladders[model].get(step, {}).get(key), measures[key][1]) for model, key in columns))
        for step in ("Float", *STEPS)
    ]
    speed = [(name, cycles(npu), kib(npu, "sram_bytes")) for name, npu in figures["cycles"].items() if npu]
    return "\n\n".join(
        [
            "## Accuracy",
            table(("Recipe", *(f"{model} {measures[key][0]}" for model, key in columns)), accuracy),
            *(f"Not run: {model}." for model in figures["accuracy"] if model not in ladders),
            f"## Cycles and SRAM of YOLOv8n at 192 on `{U55}`",
            table(("Build", "M cycles", "SRAM KiB"), speed),
        ]
    )
