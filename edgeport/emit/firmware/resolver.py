"""The calls that register a compiled model's operators with TensorFlow Lite Micro."""

import re

from edgeport.errors import ModelError
from edgeport.graph import Graph, Op
from edgeport.npu import all_ops

_IRREGULAR = {
    "ethos-u": "EthosU",
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
}


def resolver_methods(compiled: Graph) -> list[str]:
    """The methods of `MicroMutableOpResolver` to call, each once."""
    return sorted({f"Add{_kernel(op)}" for op in all_ops(compiled)})


def variable_count(compiled: Graph) -> int:
    """Resource variables, for which the interpreter needs a store."""
    handles = [op.options for op in all_ops(compiled) if op.type == "VAR_HANDLE"]
    return len({(options.get("container"), options.get("shared_name")) for options in handles})


def _kernel(op: Op) -> str:
    if op.kind in _IRREGULAR:
        return _IRREGULAR[op.kind]
    if op.type != "CUSTOM":
        return "".join(word if word[0].isdigit() else word.capitalize() for word in op.type.split("_"))
    if signal := re.fullmatch("Signal([A-Za-z]+)", op.kind):
        return signal[1]
    raise ModelError(
        f"TensorFlow Lite Micro has no kernel for the custom operator {op.kind!r}, so no resolver can be written.",
        "Cut the model before it with --cut-at, or leave out --firmware and register your own kernel.",
    )
