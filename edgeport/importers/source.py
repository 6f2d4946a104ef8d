"""What every front end returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from edgeport.graph import Array, Graph

QUANTIZED_TOLERANCE = 0.1
"""For a source that rounds its activations to 8 bits, since runtimes break ties differently and the errors add up."""

Reference = Callable[[Sequence[Array], Sequence[str]], list[Array]]
"""Runs the source model in its own runtime: real values for the graph's inputs, names of tensors -> their values."""

Remainder = Callable[[Sequence[str]], bytes]
"""Names of source tensors -> a model file that computes the source's outputs from them."""


@dataclass
class Source:
    """A model as its front end read it.

    `graph` is static, with the source's own inputs and outputs: their order, names and layout. Its activations are
    float32 unless the source is a TFLite file that is int8 throughout. It may hold opaque operators. A tensor that
    bears the name of one of the source's holds that tensor's value, in that tensor's layout.
    """

    graph: Graph
    reference: Reference
    reference_tensors: frozenset[str]
    """The names that `reference` can be asked for: at least the outputs'."""
    runtime: str
    """What messages call the reference, such as "onnxruntime"."""
    metadata: dict[str, str] = field(default_factory=dict)
    """What the exporter recorded, such as Ultralytics' `task`, `stride` and `names`."""
    constants: dict[str, Array] = field(default_factory=dict)
    """Outputs that depend on no input, such as anchors. They are not among the graph's."""
    tolerance: float = 1e-3
    """How far `graph` may lie from `reference`, as relative RMS error: more for float16 and quantized sources."""
    remainder: Remainder | None = None
    """Writes the part of the source that follows a cut, where its format allows that (ONNX).

    The file's inputs are those of the named tensors that it needs, in their order and the source's layout, and then
    any of the source's own inputs that it still reads. Fixed inputs are constants in it.
    """
