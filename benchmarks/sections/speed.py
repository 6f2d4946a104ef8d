"""Commands are timed whole, as a user runs them; the short ones are the median of five runs. Peak is the largest
process's resident memory, and load is the machine's one-minute load average as the command ended. A full `check` of a
model with SiLU runs Vela twice, plain and fused, so it is held against two runs of the `vela` command on the same
file. The simulator and verification are timed in process, on YOLOv8n at 192 for `ethos-u55-128`. Memory counts as
unchanged within 5%. The deep models are chains of residual blocks (Conv, Sigmoid, Mul, Add) on 16x16x8 values, with
seeded weights. Conversions are compared with each other by CPU seconds, which depend less on the load.
"""

import os
import statistics
import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import stock
from benchmarks.cases import pixels
from benchmarks.measure import (
    CALIB,
    EDGEPORT,
    U55,
    YOLO,
    cached,
    code_digest,
    complaint,
    ours,
    require_shared,
    some_pictures,
    timed,
)
from benchmarks.pages import COST_COLUMNS, Goal, cost_cells, number, ratio, table
from edgeport.graph.read import load_tflite
from edgeport.manifest import Preprocessing
from edgeport.simulate import Simulator, verify

TITLE = "The tool's own speed"
RUNS = 5
YOLOV8N, HIMAX = YOLO / "yolov8n_192.onnx", YOLO / "himax_yolov8n_192_int8.tflite"
HELP, VERDICT = "`--help`", "`check`, on YOLOv8n-seg with float activations"
CHECK, VELA = "`check`, on Himax's int8 YOLOv8n", "`vela` alone, on the same file"
FEW, MANY = "`convert`, YOLOv8n at 192, 50 samples", "`convert`, YOLOv8n at 192, 500 samples"
SHALLOW, DEEP = "`convert`, 400 operators", "`convert`, 4,000 operators"


def measure():
    require_shared()
    commands = {
        HELP: _median(lambda _: [*EDGEPORT, "--help"], "help"),
        VERDICT: _median(lambda _: [*EDGEPORT, "check", YOLO / "yolov8n-seg_640_hybrid.tflite"], "verdict", status=1),
        CHECK: _median(lambda _: [*EDGEPORT, "check", HIMAX, "--target", U55], "check"),
        VELA: _median(lambda folder: stock.vela_command(HIMAX, U55, folder), "vela"),
    }
    for name, count in ((FEW, 50), (MANY, 500)):
        commands[name] = _conversion(YOLOV8N, some_pictures(count))
    for name, count in ((SHALLOW, 400), (DEEP, 4000)):
        folder = cached("chain", (count,), lambda folder, count=count: _write_chain(count, folder))[1]
        commands[name] = _conversion(folder / "chain.onnx", folder / "samples.npy")
    return {"commands": commands, "simulator": cached("simulator", (code_digest(),), _simulator)[0]}


def _median(command, name, status=0):
    def make(folder):
        costs = sorted((timed(command(folder), folder) for _ in range(RUNS)), key=lambda cost: cost["wall"])
        if any(cost["status"] != status for cost in costs):
            raise RuntimeError(f"{name}: {complaint(folder)}")
        return costs[RUNS // 2]

    return cached(f"time-{name}", (code_digest(),), make)[0]


def _conversion(model, samples):
    figures, _ = ours(model, "--calib", samples)
    if "error" in figures:
        raise RuntimeError(f"{model.name}: {figures['error']}")
    return figures["cost"]


def _write_chain(operators, folder):
    rng, shape = np.random.default_rng(0), [1, 8, 16, 16]
    nodes, weights = [], []
    for n in range(operators // 4):
        weights.append(
            numpy_helper.from_array(rng.normal(0, 0.02 / (1 + n) ** 0.5, (8, 8, 3, 3)).astype("f4"), f"w{n}")
        )
        nodes += [
            helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"conv{n}"], pads=[1] * 4),
            helper.make_node("Sigmoid", [f"conv{n}"], [f"gate{n}"]),
            helper.make_node("Mul", [f"conv{n}", f"gate{n}"], [f"silu{n}"]),
            helper.make_node("Add", [f"x{n}", f"silu{n}"], [f"x{n + 1}"]),
        ]
    ports = ([helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, shape)] for n in (0, operators // 4))
    graph = helper.make_graph(nodes, "chain", *ports, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "chain.onnx"
    )
    np.save(folder / "samples.npy", rng.normal(size=(32, *shape[1:])).astype("f4"))


def _simulator(_):
    def seconds(call, *arguments):
        start = time.perf_counter()
        call(*arguments)
        return round(time.perf_counter() - start, 3)

    file = ours(YOLOV8N, "--target", U55, "--calib", CALIB)[1]
    integer, compiled = load_tflite(file), load_tflite(file.with_name("model_vela.tflite"))
    pictures = pixels(CALIB, (192, 192, 3), Preprocessing(resize="letterbox"), 16)
    stored = [[(picture.astype(np.int16) - 128).astype(np.int8)] for picture in pictures]
    verification = seconds(verify, integer, compiled, stored)
    simulator = Simulator(compiled)
    inference = statistics.median(seconds(simulator, *sample) for sample in stored[:RUNS])
    return {"inference": inference, "verification": verification, "load": round(os.getloadavg()[0], 1)}


def goals(figures):
    commands, simulator = figures["commands"], figures["simulator"]

    return [
        Goal("`--help`", commands[HELP]["wall"], 0.3, "s"),
        Goal("`check`: the quantization verdict", commands[VERDICT]["wall"], 1, "s"),
        Goal("`check`: time beyond two runs of Vela", commands[CHECK]["wall"] - 2 * commands[VELA]["wall"], 1, "s"),
        Goal("Simulator: one inference of YOLOv8n at 192", simulator["inference"], 0.3, "s"),
        Goal("Verification of YOLOv8n at 192", simulator["verification"], 3, "s"),
        Goal("Ten times the samples: CPU time", ratio(commands[MANY], commands[FEW], "cpu"), 10, "times"),
        Goal("Ten times the samples: memory", ratio(commands[MANY], commands[FEW], "peak_bytes"), 1.05, "times"),
        Goal("Ten times the operators: CPU time", ratio(commands[DEEP], commands[SHALLOW], "cpu"), 10, "times"),
    ]


def page(figures):
    simulator = figures["simulator"]
    rows = [(name, *cost_cells(cost)) for name, cost in figures["commands"].items()]
    for name, key in (("Simulator, one inference", "inference"), ("Verification", "verification")):
        rows.append((name, number(simulator[key]), None, None, simulator["load"]))
    return table(("What", *COST_COLUMNS), rows)
