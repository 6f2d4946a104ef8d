"""Convert random ONNX graphs, run the compiled files in the simulator, and compare with onnxruntime.

`EDGEPORT_SEEDS=0:600 pytest tests/differential` runs that range of seeds, and `EDGEPORT_SEEDS=17` one of them.
A seed fixes the graph, the NPU and the options. Six seeds in a row cover each NPU family in int8 and int16.
"""

import os

import numpy as np
import onnx
import pytest

import edgeport
from edgeport.importers.onnx.registry import OPERATORS
from edgeport.simulate import Simulator
from tests.differential.graphs import RandomNet, reference
from tests.differential.steps import STEPS

FAMILIES = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
TOLERANCE = {"int8": 0.03, "int16": 0.015}
"""The RMS error, as a share of the output's range. The weights have 8 bits in both."""


def seeds():
    first, _, end = os.environ.get("EDGEPORT_SEEDS", "0:6").partition(":")
    return range(int(first), int(end or int(first) + 1))


def case(seed):
    """The network and the options. Successive pairs of seeds take the operators in turn, in int8 and in int16."""
    kinds = np.random.default_rng(0).permutation(sorted(STEPS)).tolist()
    net = RandomNet(seed)
    net.grow(kinds[seed // 2 % len(kinds)])
    family = list(FAMILIES)[(seed + seed // (2 * len(kinds))) % 3]
    return net, {
        "target": f"ethos-{family}-{net.pick(*FAMILIES[family])}",
        "activations": ("int8", "int16")[seed % 2],
        "effort": net.pick("fast", "fast", "default"),
    }


def require_agreement(net, folder, **options):
    model = net.model(*net.outputs)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "calib.npy", net.data[:, 0])
    build = edgeport.convert(
        folder / "model.onnx", calib=folder / "calib.npy", output=folder / "out", outputs="original", **options
    )
    assert build.verification.status in ("bit-exact", "close"), build.verification.reason
    simulator = Simulator(build.compiled.graph)
    results = zip(*(simulator(*build.graph.stored([x])) for x in net.data), strict=True)
    for tensor, stored, wanted in zip(build.graph.outputs, results, reference(model, net.data), strict=True):
        got = tensor.real(np.stack(stored))
        assert got.shape == wanted.shape
        errors = np.sort(np.abs(got - wanted), axis=None)
        errors = errors[: len(errors) * 3 // 4] if net.jumps else errors
        error = np.sqrt(np.mean(errors**2)) / np.ptp(np.append(wanted, 0))
        # Operators that jump have no int16 kernels.
        assert error < TOLERANCE["int8" if net.jumps else options["activations"]], (
            f"{tensor.name} is off by {error:.1%} of its range"
        )
    return build


@pytest.mark.parametrize("seed", seeds())
def test_a_random_graph_computes_what_onnxruntime_does(seed, tmp_path):
    net, options = case(seed)
    print(net.steps, options, onnx.printer.to_text(net.model(*net.outputs).graph), sep="\n")
    require_agreement(net, tmp_path, **options)


def test_every_float_operator_has_a_step():
    # These exist only in other opsets than the graphs' own, or in no opset. tests/importers/onnx covers them.
    elsewhere = {"Expm1", "ImageScaler", "Log1p", "RMSNormalization", "Swish", "Upsample"}
    kinds = {kind for kind, entry in OPERATORS.items() if not entry.convert.__module__.endswith("quantized")}
    assert {kind.rpartition(".")[2] for kind in kinds} - STEPS.keys() == elsewhere
