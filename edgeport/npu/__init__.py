"""Vela and table fusion. This package returns data and judges nothing."""

from edgeport.npu.chains import Chain, find_chains
from edgeport.npu.compiled import Compiled, Layer
from edgeport.npu.compiler import compile_graph
from edgeport.npu.payload import compiled_for, is_npu_op
from edgeport.npu.vela import Optimise

__all__ = ["Chain", "Compiled", "Layer", "Optimise", "compile_graph", "compiled_for", "find_chains", "is_npu_op"]
