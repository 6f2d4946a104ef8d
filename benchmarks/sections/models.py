"""Both routes calibrate on the same samples: the MLPerf Tiny models' own, 32 COCO pictures for other image models, and
32 of seeded noise for the three sensor and audio models that have no data here. edgeport is told only the scaling of
pixels and what the model leaves open. The stock row is the best of its routes: onnx2tf's two back ends or TensorFlow's
converter, and then, if none gave a sound file, the SavedModel route or unrolling. Its file goes through plain Vela for
`ethos-u55-128`.

SNR is the worst output's signal-to-noise ratio against float, on 8 other samples. It is not task accuracy, and a flat
softmax lowers it. Where edgeport cuts a detector's head (†), its SNR is of the raw outputs, with score logits clipped
to the range in which their sigmoid is not saturated. That cannot be compared with the stock route's, and its cycles
leave out decoding. A stock file counts as sound if LiteRT runs it and its SNR is over 6 dB. The YOLO exports are on
[their](yolo.md) [own](detectors.md) pages.
"""

from dataclasses import replace
from functools import partial

import numpy as np

import edgeport
from benchmarks import stock
from benchmarks.cases import CASES, JUDGING, quantization_snr, real_outputs, worst_snr
from benchmarks.measure import SHARED, U55, Skip, cached, code_digest, each, require_shared, score, vela
from benchmarks.pages import NOT_RUN, Goal, figure, kib, loss, number, table
from edgeport import EdgeportError, importers
from edgeport.graph.read import load_tflite
from edgeport.heads import Detector
from edgeport.options import Options
from edgeport.runtime import Runner
from edgeport.samples import input_values

TITLE = "Keras and ONNX models beside the stock route"
SOUND_DECIBELS = 6
PUBLISHED = {"pretrainedResnet.h5": "pretrainedResnet_quant.tflite", "kws_ref_model": "kws_ref_model_int8.tflite"}


def measure():
    require_shared()
    stock.require_tensorflow()
    rows = each({case.path.name: partial(_row, case) for case in reversed(CASES)})  # The last are the longest.
    for case in CASES:
        if published := PUBLISHED.get(case.path.name):
            file = SHARED / "models" / "tflite" / published
            rows[case.path.name]["published"] = {"npu": vela(file, U55), "scores": _top1(case, file)}
    return dict(reversed(rows.items()))


def _row(case):
    return {"edgeport": _attempt(measure_ours, case), "stock": measure_stock(case)}


def _attempt(route, *arguments):
    try:
        return route(*arguments)
    except Skip as reason:
        return {"error": f"{NOT_RUN}: {reason}"}


def _was_run(route):
    return not route.get("error", "").startswith(NOT_RUN)


def measure_ours(case):
    def make(folder):
        np.savez(folder / "calib.npz", **case.samples())
        try:
            build = edgeport.convert(
                case.path, calib=folder / "calib.npz", target=U55, output=folder, data=case.labelled, **case.options
            )
        except EdgeportError as error:
            return {"error": stock.reason(error)}
        samples = list(zip(*case.samples(judging=True).values(), strict=True))
        if build.preprocessing:
            samples = [[input_values(x, build.preprocessing, build.graph.inputs[0])] for (x,) in samples]
        expected = real_outputs(Runner(build.accuracy.float_graph), samples)
        got = real_outputs(Runner(build.graph), samples)
        figures = {
            "npu": build.npu,
            "snr": quantization_snr(build.accuracy.float_graph, expected, got),
            "cut": isinstance(build.head, Detector) or bool(build.remainder),
            "verification": build.verification.status,
        }
        if scores := build.evaluation:
            figures |= {"scores": scores.metrics, "float": scores.float_scores.metrics}
        return figures

    return cached(f"ours-{case.path.stem}", (code_digest(), case), make)[0]


def measure_stock(case):
    """Every route that was tried, by name."""
    is_onnx = case.path.suffix == ".onnx"
    *first, last = stock.ONNX_ROUTES if is_onnx else ("keras", "keras-unrolled")
    tried = {route: _attempt(_stock_route, case, route) for route in first}
    if not any(map(_is_sound, tried.values())):
        tried[last] = _attempt(_stock_route, case, last)
    return tried


def _stock_route(case, route):
    figures, file = stock.convert(case.path, route, case.real(), case.onnx2tf)
    if "error" in figures:
        return figures

    def judge(_):
        try:
            judged = {"snr": worst_snr(_source_outputs(case), _stock_outputs(case, file)), "npu": vela(file, U55)}
        except EdgeportError as error:
            return {"error": stock.reason(error)}
        return judged | ({"scores": _top1(case, file)} if case.data else {})

    return figures | cached(f"judged-{case.path.stem}", (file.read_bytes(), JUDGING), judge)[0]


def _source_outputs(case):
    def make(folder):
        source = importers.load(case.path, Options.parse("eval", case.options))
        inputs, names = source.graph.inputs, [tensor.name for tensor in source.graph.outputs]
        results = [source.reference(_laid_out(sample, inputs), names) for sample in _judging(case)]
        np.savez(folder / "outputs.npz", *map(np.stack, zip(*results, strict=True)))

    return list(np.load(cached(f"float-{case.path.stem}", (case,), make)[1] / "outputs.npz").values())


def _stock_outputs(case, file):
    graph = load_tflite(file)
    sizes = [values[0].size for values in case.real(judging=True).values()]
    graph = replace(
        graph, inputs=sorted(graph.inputs, key=lambda t: sizes.index(t.size) if t.size in sizes else len(sizes))
    )
    fixed = [np.float32(value) for value in case.fixed.values()]
    return real_outputs(Runner(graph), [_laid_out(sample, graph.inputs) + fixed for sample in _judging(case)])


def _judging(case):
    return zip(*case.real(judging=True).values(), strict=True)


def _laid_out(sample, inputs):
    pairs = zip(sample, inputs, strict=False)
    return [x.transpose(0, 3, 1, 2) if x.ndim == 4 and x.shape != tensor.shape else x for x, tensor in pairs]


def _top1(case, file):
    return score(file, case.labelled, **case.options)


def _is_sound(route):
    return "error" not in route and route["snr"] > SOUND_DECIBELS


def _best_stock(row):
    """The name and figures of the sound route that leaves least to the CPU, else of the least wrong one."""

    def rank(named):
        route = named[1]
        if _is_sound(route):
            return 0, route["npu"]["cpu_ops"], route["npu"]["cycles"]
        return (2,) if "error" in route else (1, -route["snr"])

    return min(reversed(row["stock"].items()), key=rank)


def _shortfalls(figures):
    """The models on which a sound stock file does better, by how."""
    found = {"not converted": [], "more CPU operators": [], "more cycles": []}
    for name, row in figures.items():
        _, theirs = _best_stock(row)
        if not _is_sound(theirs):
            continue
        mine, other = row["edgeport"].get("npu"), theirs["npu"]
        if not mine:
            found["not converted"].append(name)
        elif mine["cpu_ops"] > other["cpu_ops"]:
            found["more CPU operators"].append(name)
        elif not other["cpu_ops"] and mine["cycles"] > other["cycles"]:
            found["more cycles"].append(name)
    return found


def goals(figures):
    figures = {name: row for name, row in figures.items() if _was_run(row["edgeport"])}
    short = sum(figure(row, "edgeport", "npu", "cpu_ops") != 0 for row in figures.values())
    found = [Goal(f"Of {len(figures)} models, those not wholly on the NPU", 100 * short / len(figures), 10, "%", 0)]
    sound = sum(_is_sound(_best_stock(row)[1]) for row in figures.values())
    for how, names in _shortfalls(figures).items():
        listed = f" ({', '.join(names)})" if names else ""
        found.append(Goal(f"Of {sound} models with a sound stock file: {how}{listed}", len(names), 0, digits=0))
    for name in filter(figures.get, PUBLISHED):
        mine, published = figures[name]["edgeport"], figures[name]["published"]["npu"]
        found += [
            Goal(f"{name}: CPU operators", figure(mine, "npu", "cpu_ops"), 0, digits=0),
            Goal(f"{name}: top-1 lost", loss(mine.get("float"), mine, "top1"), 0.7),
            Goal(
                f"{name}: cycles, against the published file's",
                figure(mine, "npu", "cycles"),
                published["cycles"],
                digits=0,
            ),
        ]
    return found


def page(figures):
    def cells(row):
        if "error" in row:
            return "failed" if _was_run(row) else NOT_RUN, None, None, None
        return row["npu"]["cpu_ops"], f"{row['npu']['cycles']:,}", kib(row["npu"], "sram_bytes"), number(row["snr"], 1)

    rows, failures, tiny = [], [], []
    for name, row in figures.items():
        mine, (route, theirs) = row["edgeport"], _best_stock(row)
        said = "none" if "error" in theirs else f"`{route}`" + ", unsound" * (not _is_sound(theirs))
        if not _is_sound(theirs) and not all(map(_was_run, row["stock"].values())):
            said, theirs = None, {"error": NOT_RUN}
        rows.append((name + " †" * mine.get("cut", False), *cells(mine), said, *cells(theirs)))
        tried = {"edgeport": mine} | (row["stock"] if "error" in theirs else {})
        failures += [(name, f"`{tool}`", r["error"]) for tool, r in tried.items() if "error" in r and _was_run(r)]
        if "published" in row:
            tiny.append((name, "float", number(figure(mine, "float", "top1"), 1)))
            for tool, result in (("edgeport", mine), ("stock", theirs), ("published int8", row["published"])):
                tiny.append(
                    (
                        name,
                        tool,
                        number(figure(result, "scores", "top1"), 1),
                        number(figure(result, "npu", "cycles"), 0),
                    )
                )
    measures = "CPU operators", "cycles", "SRAM KiB", "SNR dB"
    return "\n\n".join(
        [
            table(
                ("Model", *(f"edgeport {m}" for m in measures), "Stock route", *(f"Stock {m}" for m in measures)), rows
            ),
            "## MLPerf Tiny",
            "Top-1 is on 1,000 CIFAR-10 pictures and 850 Speech Commands clips. One standard error is about 1 point.",
            table(("Model", "Route", "Top-1", "Cycles"), tiny),
            *(
                ["## Routes that gave no model", table(("Model", "Route", "Its last words"), failures)]
                if failures
                else []
            ),
            "## Stock routes",
            stock.legend(stock.ROUTES),
        ]
    )
