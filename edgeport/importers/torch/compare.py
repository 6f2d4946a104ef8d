"""Compare PyTorch's ONNX export, in onnxruntime, with PyTorch's own results. Later stages compare with that export."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from edgeport.errors import ImportMismatch, ModelError
from edgeport.graph import Array
from edgeport.graph.compare import rms, same_result
from edgeport.importers.source import QUANTIZED_TOLERANCE, Source
from edgeport.importers.torch.program import failing_as
from edgeport.options import ImportOptions

_SELECTIONS = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")
"""Rounding can change what these ONNX operators pick, and each runtime breaks ties in its own way."""
_HALF_TOLERANCE = 0.03


def require_same_results(
    source: Source, model: Any, program: Any, onnx_program: Any, options: ImportOptions, name: str
) -> None:
    """Raise ImportMismatch unless the outputs agree on noise. A live module runs as itself, not as its trace."""
    graph, random = onnx_program.model.graph, np.random.default_rng(0)
    inputs = {
        tensor.name: random.random(tensor.shape, np.float32) if tensor.is_float else random.integers(0, 2, tensor.shape)
        for tensor in source.graph.inputs
    }
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name in inputs and getattr(node.meta["val"], "dtype", None) in (torch.uint8, torch.int8):
            inputs[node.name] = np.floor(inputs[node.name] * 128)
    outputs = [value.name for value in graph.outputs]
    names = [tensor for tensor in _before_selection(onnx_program, source) if tensor not in source.constants]
    with failing_as(ModelError, f"PyTorch cannot run {name}", "Check any size that you gave."), torch.no_grad():
        module = model if isinstance(model, torch.nn.Module) else program.module()
        args, kwargs = pytree.tree_unflatten(_arguments(program, inputs, options), program.call_spec.in_spec)
        results = filter(torch.is_tensor, pytree.tree_leaves(module(*args, **kwargs)))
        expected = dict(zip(outputs, results, strict=True))
        if not expected.keys() >= set(names):
            interpreter = torch.fx.Interpreter(onnx_program.exported_program.module(), garbage_collect_values=False)
            interpreter.run(*_arguments(program, inputs, options), enable_io_processing=False)
            expected = {node.name: value for node, value in interpreter.env.items()} | expected

    tolerance = _tolerance(program, graph, source)
    for tensor, actual in zip(names, source.reference(list(inputs.values()), names), strict=True):
        wanted = expected[tensor].detach().cpu().float().numpy()
        if actual.shape != wanted.shape:
            difference = f"has the shape {list(actual.shape)}, and {list(wanted.shape)} in PyTorch"
        elif not same_result(actual, wanted, tolerance, where=np.isfinite(wanted)):
            difference = f"is off by {rms(actual - wanted):.3g} (RMS), where PyTorch gives about {rms(wanted):.3g}"
        else:
            continue
        raise ImportMismatch(
            f"PyTorch's ONNX export of {name} differs from the model: {tensor} {difference}.",
            "Check that forward draws no random numbers and keeps no state. Otherwise the fault is in the exporter: "
            "try another version of torch and onnxscript.",
        )


def _arguments(program: Any, inputs: Mapping[str, Array], options: ImportOptions) -> list[Any]:
    """The program's flattened arguments, each in its own type and on its own device."""
    examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    arguments = []
    for spec in program.graph_signature.input_specs:
        if spec.kind != torch.export.graph_signature.InputKind.USER_INPUT:
            continue
        name = spec.arg.name
        if isinstance(spec.arg, torch.export.graph_signature.ConstantArgument):
            arguments.append(spec.arg.value)
            continue
        example = examples[name]
        if name in inputs:
            value = inputs[name]
        else:
            shape = options.input_shape.get(name) or [size if isinstance(size, int) else 1 for size in example.shape]
            value = np.full(shape, options.fix_input[name])
        arguments.append(torch.tensor(value).to(example.device, example.dtype))
    return arguments


def _before_selection(onnx_program: Any, source: Source) -> list[str]:
    """The outputs to compare. One that follows a selection is replaced by the last tensors before it."""
    graph = onnx_program.model.graph
    # The exporter names a tensor after the node that computes it.
    known = {node.name for node in onnx_program.exported_program.graph.nodes} | {value.name for value in graph.outputs}
    selected: set[Any] = set()
    for node in graph:
        if node.op_type in _SELECTIONS or not selected.isdisjoint(node.inputs):
            selected.update(node.outputs)
    needed, names = set(graph.outputs), []
    for node in reversed(graph):
        for value in (value for value in node.outputs if value in needed):
            if value not in selected and value.name in known and value.name in source.reference_tensors:
                names.append(value.name)
            else:
                needed.update(node.inputs)
    return names[::-1]


def _tolerance(program: Any, graph: Any, source: Source) -> float:
    if any(node.op_type == "QuantizeLinear" for node in graph):
        return QUANTIZED_TOLERANCE
    types = {getattr(node.meta.get("val"), "dtype", None) for node in program.graph.nodes}
    return _HALF_TOLERANCE if types & {torch.float16, torch.bfloat16} else source.tolerance
