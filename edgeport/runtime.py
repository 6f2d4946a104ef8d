"""Run a Graph in LiteRT."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from threadpoolctl import threadpool_limits

from edgeport import litert_aborts
from edgeport.errors import CannotRun, OutOfMemory
from edgeport.graph import Array, Graph, Tensor, write_tflite

Kernels = Literal["reference", "fast"]

_STDERR_LOCK = threading.Lock()


class Runner:
    """Calls a graph with one array for each input, and returns `outputs` (by default the graph's own) as stored.

    "reference" kernels define what an int8 model computes. "fast" ones are many times quicker and may round
    differently: XNNPACK for a float graph, and LiteRT's optimised kernels for an integer one.
    """

    def __init__(self, graph: Graph, outputs: Sequence[Tensor] | None = None, kernels: Kernels = "fast") -> None:
        self.inputs = list(graph.inputs)
        self.outputs = list(graph.outputs if outputs is None else outputs)
        self._computed = [t for t in dict.fromkeys(self.outputs) if not t.is_constant and t not in graph.inputs]
        needed = replace(graph, outputs=self._computed, signatures=[], metadata={})
        needed.prune()
        if kernels == "reference":
            resolver = OpResolverType.BUILTIN_REF
        elif any(tensor.quant and not tensor.is_float for tensor in needed.tensors()):
            resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        else:
            resolver = OpResolverType.AUTO
        litert_aborts.check_scales(needed, kernels == "reference")
        # The fast kernels do not abort on a SOFTMAX, and cheaply show what the reference ones would be given.
        self._softmaxes = litert_aborts.wide_softmaxes(needed) if kernels == "reference" else []
        self._logits = Runner(needed, [op.inputs[0] for op in self._softmaxes]) if self._softmaxes else None
        if self._computed:
            content = write_tflite(needed)
            self._bytes = sum(4 * tensor.size for tensor in needed.tensors() if not tensor.is_constant)
            with _litert_errors(self._bytes), _quiet_stderr():
                self._interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
                self._interpreter.allocate_tensors()
            self._numbers = {tensor: number for number, tensor in enumerate(needed.tensors())}

    def __call__(self, *inputs: Array) -> list[Array]:
        values = {
            tensor: np.asarray(value, tensor.dtype, order="C").reshape(tensor.shape)
            for tensor, value in zip(self.inputs, inputs, strict=True)
        }
        if self._logits:
            for op, logits in zip(self._softmaxes, self._logits(*inputs), strict=True):
                litert_aborts.check_logits(op, logits)
        if self._computed:
            with _litert_errors(self._bytes):
                self._interpreter.reset_all_variables()
                for tensor in self.inputs:
                    self._interpreter.set_tensor(self._numbers[tensor], values[tensor])
                self._interpreter.invoke()
                values |= {tensor: self._interpreter.get_tensor(self._numbers[tensor]) for tensor in self._computed}
        return [values.get(tensor, tensor.data) for tensor in self.outputs]  # type: ignore[misc]

    def real(self, *inputs: Array) -> list[Array]:
        """Call the graph with float inputs and outputs, quantizing and dequantizing them as needed."""
        results = self(*(tensor.stored(value) for tensor, value in zip(self.inputs, inputs, strict=True)))
        return [tensor.real(value) for tensor, value in zip(self.outputs, results, strict=True)]


@contextmanager
def side_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A thread pool for running graphs. NumPy's BLAS threads are limited meanwhile, since they spin while idle."""
    with threadpool_limits(max((os.cpu_count() or 1) // 2 - count, 1)), ThreadPoolExecutor(count) as pool:
        yield pool


@contextmanager
def _litert_errors(most_bytes: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        # LiteRT gives no reason for a failed allocation, so try one. Pages that are never touched cost nothing.
        try:
            np.empty(most_bytes, np.uint8)
        except MemoryError:
            raise OutOfMemory("This computer ran out of memory for the model's tensors.", str(error)) from error
        raise CannotRun(
            f"LiteRT cannot run the model: {' '.join(str(error).split())}",
            "Replace the operator that it names, or convert the model from its float source.",
        ) from error


@contextmanager
def _quiet_stderr() -> Iterator[None]:
    """LiteRT announces XNNPACK on the process's own stderr, and has no switch for that."""
    with _STDERR_LOCK:
        saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        try:
            os.dup2(null, 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            os.close(null)
