"""Get an exported program from a file or a live module, and put it through PyTorch's ONNX exporter."""

import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators that PT2E quantization inserts.
from torch.utils import _pytree as pytree

from edgeport.errors import EdgeportError, ModelError, UnreadableModel, UnsupportedOperator, UsageError
from edgeport.importers.torch.archive import SAVE_AGAIN
from edgeport.text import first_few


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter logs about packages that it does not need, and prints whole graphs when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Put a live module in evaluation mode, and give each layer its own mode back afterwards."""
    # An exported module's mode is part of its graph, and its `eval` raises.
    has_mode = isinstance(model, torch.nn.Module) and "eval" not in vars(model)
    modes = {layer: layer.training for layer in model.modules()} if has_mode else {}
    try:
        if any(modes.values()):
            model.eval()
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training


@contextmanager
def failing_as(kind: type[EdgeportError], what: str, fix: str) -> Iterator[None]:
    """PyTorch and the user's `forward` raise any kind of exception. The innermost names the cause."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        lines = re.sub(r"\x1b\[\d+m", "", str(cause)).strip().splitlines() or [type(cause).__name__]
        raise kind(f"{what}: {lines[0][:300].rstrip('.')}.", fix, details=lines[:20]) from error


def load(archive: io.BytesIO, name: str) -> Any:
    fix = f"Use the PyTorch that wrote it; this is {torch.__version__}. {SAVE_AGAIN}"
    with failing_as(UnreadableModel, f"PyTorch cannot load {name}", fix):
        return torch.export.load(archive)


def capture(model: Any, example_inputs: Any, name: str) -> Any:
    """`example_inputs` is one tensor or array, a tuple or list of arguments, or a mapping of keyword arguments."""
    if isinstance(model, torch.export.ExportedProgram):
        return model
    if isinstance(model, torch.jit.ScriptModule):
        raise UsageError(
            "torch.export does not take a TorchScript module.",
            "Give the module that it was made from, or convert what torch.onnx.export(..., dynamo=False) writes.",
        )
    if example_inputs is None:
        raise UsageError(
            f"{name} is a PyTorch module, which does not record the shapes of its inputs.",
            "Add example inputs with a batch of 1, such as example_inputs=(torch.zeros(1, 3, 192, 192),).",
        )
    fix = "Check that the module runs on example_inputs, and that no `if` or loop in it depends on a tensor's values."
    with failing_as(ModelError, f"PyTorch cannot export {name}", fix):
        inputs = pytree.tree_map_only(np.ndarray, torch.tensor, example_inputs)
        if isinstance(inputs, Mapping):
            return torch.export.export(model, (), dict(inputs), strict=False)
        return torch.export.export(
            model, tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), strict=False
        )


def to_onnx(program: Any, file: Path, name: str) -> Any:
    """Write `file`, and return PyTorch's `ONNXProgram`."""
    if layers := [node.name for node in program.graph.nodes if _is_training(node)]:
        raise ModelError(
            f"{name} was exported in training mode: {first_few(layers, 3)} would use batch statistics or drop values.",
            "Call module.eval() before torch.export.export; after PT2E training, call move_exported_model_to_eval.",
            layers=layers,
        )
    fix = "Replace the operator that it names, or export the module without the part that holds it."
    with failing_as(UnsupportedOperator, f"PyTorch cannot export {name} to ONNX", fix):
        result = torch.onnx.export(program, dynamo=True, verbose=False, output_names=_output_names(program))
    if buffers := list(result.exported_program.graph_signature.buffers_to_mutate.values()):
        raise UnsupportedOperator(
            f"{name} keeps state between calls, in {first_few(buffers, 3)}, and an NPU model has no variables.",
            "Make the state an argument of forward, and return its new value.",
        )
    for node in result.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces would carry this machine's paths into the remainder's file.
    result.save(file)
    return result


def _is_training(node: Any) -> bool:
    """Whether a node is dropout, or batch normalisation with running statistics, in training mode."""
    schema = getattr(node.target, "_schema", None)
    names = [argument.name for argument in schema.arguments] if schema else []
    given = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    depends_on_mode = given.get("running_mean") is not None or given.get("p") or given.get("dropout")
    return bool((given.get("training") or given.get("train")) and depends_on_mode)


def _output_names(program: Any) -> list[str]:
    """The keys of a dictionary of tensors, or else `output`, or `output_0` and so on."""
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    leaves = [values.get(name) for name in program.graph_signature.user_outputs]
    results = pytree.tree_unflatten(leaves, program.call_spec.out_spec)
    if isinstance(results, dict) and all(map(torch.is_tensor, results.values())):
        return [f"{key}_output" if key in program.graph_signature.user_inputs else str(key) for key in results]
    count = sum(leaf is not None for leaf in leaves)
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
