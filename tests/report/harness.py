import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeport.emit.report.page import report_files
from edgeport.emit.report.subject import Reported
from edgeport.graph import write_tflite
from edgeport.npu import Layer
from tests.npu.models import Net

HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</script><script>alert(2)</script>",
    '"><svg onload=alert(3)>',
    "' onmouseover='alert(4)",
    "{{ 7 * 7 }} &amp; <!--",
    '=HYPERLINK("x","y")',
    "+1",
    "-2+3",
    "@SUM(1)",
    " =1+1",
    "a;=1+1",
    "couche été 層",
]


def table(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_bytes().decode(), newline="")))


def save(graph, name="model.tflite"):
    Path(name).write_bytes(write_tflite(graph))
    return Path(name)


def with_islands():
    """Two convolutions, a FLOOR that the NPU lacks, and a third convolution."""
    net = Net()
    first = net.layer(net.layer(net.x, name="first"), kernel=3, name="second")
    floored = net.stored(net.op("FLOOR", net.real(first), name="floor"))
    return net.graph(net.layer(floored, name="third"))


def with_names(names):
    net = Net()
    x = net.x
    for name in names:
        x = net.layer(x, name=name)
    return net.graph(x)


def write_report(reported):
    """The paths of the page and the table."""
    files = report_files(reported)
    for name, content in files.items():
        Path(name).write_bytes(content)
    return list(map(Path, files))


def with_many_layers(build, number):
    """A chain of convolutions with generated estimates: Vela would take minutes over it."""
    graph = with_names(f"block{index}/conv" for index in range(number))
    costs = np.random.default_rng(0).permutation(number) * 10 + 10
    layers = [
        Layer(op, cycles=cost, macs=4096, utilisation=0.5, weight_bytes=64, sram_bytes=1024 + cost)
        for op, cost in zip(graph.ops, costs.tolist(), strict=True)
    ]
    compiled = replace(build.compiled, layers=layers, cycles=int(costs.sum()))
    return Reported("long", "long.tflite", build.target, graph, [], compiled)
