"""Compilation with Vela, and lookup table fusion. This package reports what happened; `checks` judges it."""

from edgeport.graph.chains import chain_name, find_chains, has_one_type
from edgeport.npu.compiled import Compiled, Footprint, Layer, footprint_of
from edgeport.npu.compiler import compile_graph, without_memory_plan
from edgeport.npu.payload import MEMORY_INPUTS, all_ops, compiled_for, is_npu_op

__all__ = [
    "MEMORY_INPUTS",
    "Compiled",
    "Footprint",
    "Layer",
    "all_ops",
    "chain_name",
    "compile_graph",
    "compiled_for",
    "find_chains",
    "footprint_of",
    "has_one_type",
    "is_npu_op",
    "without_memory_plan",
]
