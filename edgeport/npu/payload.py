"""The `ethos-u` operators of a compiled file: which NPU they are for, and where their constants are."""

import numpy as np

from edgeport.graph import Graph, Op

_FAMILIES = ("ethos-u55", "ethos-u65", "ethos-u85")
_CONFIG_WORD = {b"COP1": 2, b"COP2": 10}
"""Where each payload format keeps the NPU's configuration, in 32-bit words."""

MEMORY_INPUTS = 4
"""An `ethos-u` operator's first inputs: command stream, constants, arena and cache. The model's tensors follow."""


def is_npu_op(op: Op) -> bool:
    return op.custom_code == "ethos-u"


def compiled_for(op: Op) -> str | None:
    """Vela's name for the NPU whose driver accepts this `ethos-u` operator; None if its payload is damaged."""
    if len(op.inputs) < MEMORY_INPUTS or op.inputs[0].data is None:
        return None
    payload = op.inputs[0].data.tobytes()
    word = _CONFIG_WORD.get(payload[:4])
    if word is None or len(payload) < 4 * (word + 1):
        return None
    config = int(np.frombuffer(payload, "<u4", 1, 4 * word)[0])
    return f"{_FAMILIES[config >> 28]}-{1 << (config & 15)}" if config >> 28 < len(_FAMILIES) else None


def all_ops(graph: Graph) -> list[Op]:
    """The operators of every subgraph in the file."""
    return [op for part in (graph, *graph.subgraphs) for op in part.ops]


def constant_regions(compiled: Graph) -> list[bytes]:
    """The blocks of weights and lookup tables that the NPU reads. Several `ethos-u` operators may share one."""
    tensors = dict.fromkeys(op.inputs[1] for op in all_ops(compiled) if is_npu_op(op))
    return list(dict.fromkeys(tensor.data.tobytes() for tensor in tensors if tensor.data is not None))
