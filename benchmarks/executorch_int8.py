"""YOLOv8 through ExecuTorch's Arm back end, with the settings of its Ethos-U int8 recipe.

    python executorch_int8.py MODEL.onnx NPU:SYSTEM_CONFIG:MEMORY_MODE...

This runs in ExecuTorch's own environment. It reads `calib.npy` and `val.npy`, which hold uint8 NHWC pictures, and
`NPU.ini`. It writes `NPU.pte`, the quantized graph's outputs for `val.npy` as `output0.npy` and so on, and
`result.json`.
"""

import csv
import json
import os
import resource
import sys
import time
from pathlib import Path

START = time.perf_counter()  # The imports below are part of what a conversion costs.

import numpy as np
import onnx
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from onnx import helper, numpy_helper
from torch.nn import functional
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class CutNetwork(torch.nn.Module):
    """An ONNX export of YOLOv8 as PyTorch operators, up to the head's last convolutions.

    Its input and outputs are NHWC, the NPU's own layout, so that the compiled graph needs no transposes.
    """

    def __init__(self, graph):
        super().__init__()
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        convolved = {node.output[0] for node in graph.node if node.op_type == "Conv"}
        flattened = [node.input[0] for node in graph.node if node.op_type == "Reshape" and node.input[0] in convolved]
        self.input, self.outputs = graph.input[0].name, flattened[:6]  # A box and a class tensor for three strides.
        needed, self.nodes = set(self.outputs), []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                self.nodes.insert(0, node)
        self.convolutions = torch.nn.ModuleDict(
            {str(index): self._convolution(node) for index, node in enumerate(self.nodes) if node.op_type == "Conv"}
        )

    def _convolution(self, node):
        weight, bias = (torch.tensor(self.constants[name]) for name in node.input[1:])
        settings = attributes(node)
        outputs, inputs, *kernel = weight.shape
        layer = torch.nn.Conv2d(inputs, outputs, kernel, settings["strides"], settings["pads"][:2])
        layer.load_state_dict({"weight": weight, "bias": bias})
        return layer

    def forward(self, pictures):
        values = {self.input: pictures.permute(0, 3, 1, 2)}
        for index, node in enumerate(self.nodes):
            x, settings = values[node.input[0]], attributes(node)
            match node.op_type:
                case "Conv":
                    results = [self.convolutions[str(index)](x)]
                case "Sigmoid":
                    continue
                case "Mul":  # Always x * sigmoid(x). As SiLU, the back end makes one lookup table of it.
                    results = [functional.silu(x)]
                case "Add":
                    results = [x + values[node.input[1]]]
                case "Concat":
                    results = [torch.cat([values[name] for name in node.input], settings["axis"])]
                case "Split":
                    results = x.chunk(len(node.output), settings["axis"])
                case "MaxPool":
                    results = [functional.max_pool2d(x, settings["kernel_shape"], 1, settings["pads"][:2])]
                case "Resize":
                    results = [functional.interpolate(x, scale_factor=2.0, mode="nearest")]
                case other:
                    raise NotImplementedError(f"YOLOv8 has no {other} before its head.")
            values.update(zip(node.output, results, strict=True))
        return tuple(values[name].permute(0, 2, 3, 1) for name in self.outputs)


def attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def pictures(file):
    return (torch.from_numpy(picture) / 255 for picture in np.load(file))


def compile_spec(argument):
    npu, system_config, memory_mode = argument.split(":")
    spec = EthosUCompileSpec(npu, system_config, memory_mode, config_ini=f"./{npu}.ini")
    return spec.dump_intermediate_artifacts_to(npu)


def quantize(network, spec, example):
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(torch.export.export(network, example).module(), quantizer)
    for picture in pictures("calib.npy"):
        observed(picture)
    return convert_pt2e(observed)


def lower(quantized, spec, example, outputs):
    """Write a `.pte` file whose input and outputs are int8, and return Vela's estimates for it."""
    edge = to_edge_transform_and_lower(
        torch.export.export(quantized, example),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    edge = edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, list(range(outputs)))])
    program = edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))
    Path(f"{spec.target}.pte").write_bytes(program.buffer)
    plan = next(plan for plan in program.executorch_program.execution_plan if plan.name == "forward")
    if len(plan.delegates) != 1:
        raise RuntimeError(f"The network was split into {len(plan.delegates)} parts, and Vela's summary covers one.")
    (summary,) = Path(spec.target).glob("output/*_summary_*.csv")
    (estimates,) = csv.DictReader(summary.read_text().splitlines())
    return {
        "cpu_ops": len(plan.chains[0].instructions) - 1,
        "cycles": round(float(estimates["cycles_total"])),
        "sram_bytes": round(1024 * float(estimates["sram_memory_used"])),
        "flash_bytes": len(program.buffer),
    }


def cost_so_far():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = {"wall": round(time.perf_counter() - START, 3), "cpu": round(time.process_time(), 3)}
    return seconds | {"peak_bytes": peak, "load": round(os.getloadavg()[0], 1)}


def main():
    network = CutNetwork(onnx.load(sys.argv[1]).graph).eval()
    specs, example = [compile_spec(argument) for argument in sys.argv[2:]], (next(pictures("calib.npy")),)
    quantized, result = quantize(network, specs[0], example), {}
    for spec in specs:
        result[spec.target] = lower(quantized, spec, example, len(network.outputs))
        result.setdefault("cost", cost_so_far())
    for index, values in enumerate(zip(*map(quantized, pictures("val.npy")), strict=True)):
        np.save(f"output{index}.npy", torch.stack(values).numpy())
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    with torch.no_grad():
        main()
