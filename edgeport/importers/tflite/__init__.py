"""The TFLite front end, for float, float16, weights-only, sparse, partly float, uint8 and integer files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeport.errors import ModelError, NonFiniteWeights, UnreadableModel
from edgeport.graph import Array, Graph, unique_names
from edgeport.graph.read import load_tflite
from edgeport.graph.variables import with_explicit_state
from edgeport.importers.inputs import static_shapes, with_fixed_inputs
from edgeport.importers.source import Source
from edgeport.importers.tflite.dtypes import dequantize, is_integer, unwrap
from edgeport.importers.tflite.fake_quantization import store_quantized_weights
from edgeport.importers.tflite.metadata import read_metadata
from edgeport.importers.tflite.opaque import computable, litert_runs
from edgeport.importers.tflite.translate import make_static
from edgeport.importers.verify import require_finite_weights
from edgeport.options import ImportOptions
from edgeport.runtime import Runner

_FAULTS_OF_A_DAMAGED_FILE = (IndexError, KeyError, TypeError, ValueError, ZeroDivisionError)


def import_tflite(path: Path, options: ImportOptions) -> Source:
    """Raises ModelError for a file that Vela has compiled already."""
    graph = load_tflite(path)
    try:
        source = import_graph(with_explicit_state(graph) if options.explicit_state else graph, options)
    except _FAULTS_OF_A_DAMAGED_FILE as error:
        raise UnreadableModel(
            f"{path.name} is a corrupted TFLite model: its operators and tensors do not fit together.",
            "Export or download the model again.",
            details=[str(error)],
        ) from error
    source.metadata = read_metadata(path, graph)
    return source


def import_graph(graph: Graph, options: ImportOptions, *, other_reference: bool = False) -> Source:
    """Import a file that has been read; `graph` is left alone.

    A loop is unrolled only if something can check the result. LiteRT cannot where the loop holds Flex operators, so a
    caller that will put its own runtime in LiteRT's place says so with `other_reference`.
    """
    if any(op.custom_code == "ethos-u" for op in graph.ops):
        raise ModelError(
            "The model is already compiled by Vela: its layers have become an NPU command stream.",
            "Convert the file that Vela was given. `edgeport check` says which NPU this one is for.",
        )
    file = _repaired(graph)
    store_quantized_weights(file)
    open_shapes = {tensor.name: tensor.signature or tensor.shape for tensor in file.inputs}
    for tensor, shape in zip(file.inputs, static_shapes(open_shapes, options), strict=True):
        tensor.shape, tensor.signature = shape, None

    unwrapped = unwrap(file)
    integer = is_integer(unwrapped)
    runnable = file if integer else dequantize(file)
    unroll = not integer and (other_reference or all(litert_runs(op, file) for op in file.ops))
    static, constants = make_static(unwrapped if integer else runnable, options.fix_input, integer, unroll)
    require_finite_weights(static)

    tensors = computable(runnable) | {tensor.name: tensor for tensor in runnable.outputs}

    def reference(inputs: Sequence[Array], names: Sequence[str]) -> list[Array]:
        runner = Runner(runnable, [tensors[name] for name in names])
        return runner.real(*with_fixed_inputs(runnable.inputs, inputs, options))

    return Source(static, reference, frozenset(tensors), "LiteRT", constants=constants)


def _repaired(graph: Graph) -> Graph:
    """A copy that LiteRT accepts, in which a name identifies a tensor."""
    file = graph.copy()
    file.validate()
    for tensor, name in unique_names(file).items():
        tensor.name, tensor.arena_offset = name, None
    for tensor in (tensor for own in (file, *file.subgraphs) for tensor in own.tensors()):
        if tensor.is_float:
            tensor.quant = None
        elif tensor.quant and not np.isfinite(tensor.quant.scales).all():
            raise NonFiniteWeights(
                f"The scale of {tensor.name} is NaN or infinite.", "Convert the model from its float source."
            )
        elif tensor.quant and tensor.quant.axis >= len(tensor.shape):
            # Old converters give a 1-D bias its weights' axis.
            tensor.quant = replace(tensor.quant, axis=0)
    return file
