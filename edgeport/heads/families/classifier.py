"""Classifiers: one vector of class scores. The graph is not cut."""

from collections.abc import Mapping
from dataclasses import replace

from edgeport.errors import UsageError
from edgeport.graph import Graph, Op
from edgeport.graph.layout import image_shape
from edgeport.graph.ops import op_types
from edgeport.heads.families import graph_family
from edgeport.heads.kinds.classifier import Classifier
from edgeport.heads.match.settings import class_names, recorded_names
from edgeport.heads.match.tail import CASTS
from edgeport.heads.match.whole import GraphMatch
from edgeport.heads.record import Head

_TRANSPARENT = CASTS | op_types("RESHAPE", "SQUEEZE", "TRANSPOSE")
_EMBEDDING_MULTIPLE = 32
"""Embeddings are nearly always a multiple of this wide, and a count of classes seldom is."""


@graph_family
def _match(graph: Graph, metadata: Mapping[str, str]) -> GraphMatch | None:
    """One output vector that ends in a softmax or has a recorded name for each value.

    A plain linear layer after a picture or spectrogram is guessed to give logits, unless it has an embedding's width.
    """
    head, last = _as_classifier(graph, metadata), _last_operator(graph)
    if head is None or last is None:
        return None
    named = len(recorded_names(metadata)) == len(head.names)
    if named or last.is_a("SOFTMAX", "LOG_SOFTMAX") or (last.kind == "ethos-u" and head.function == "none"):
        return GraphMatch(head)
    linear = last.is_a("FULLY_CONNECTED", "CONV_2D", "MEAN", "AVERAGE_POOL_2D") and last.activation == "NONE"
    takes_image = len(graph.inputs) == 1 and image_shape(graph.inputs[0].shape) is not None
    if len(head.names) % _EMBEDDING_MULTIPLE and (last.kind == "ethos-u" or (linear and takes_image)):
        return GraphMatch(replace(head, guessed=True))
    return None


def with_classifier(
    graph: Graph, head: Head | None, metadata: Mapping[str, str], requested: bool | None, named: bool = False
) -> Head | None:
    """The head after `--classifier` or `--no-classifier`. Having `named` classes implies a classifier."""
    if requested is False:
        return None if isinstance(head, Classifier) else head
    if not (requested or named):
        return head
    if isinstance(head, Classifier):
        return replace(head, guessed=False)
    chosen = head or _as_classifier(graph, metadata)
    if requested and not isinstance(chosen, Classifier):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in graph.outputs)
        raise UsageError(
            f"--classifier needs one output with scores for two classes or more, and the model gives {shapes}.",
            "Leave it out, or end the model at its class scores with --cut-at TENSOR.",
        )
    return chosen


def _as_classifier(graph: Graph, metadata: Mapping[str, str]) -> Classifier | None:
    """How the output would be read as class scores; None if it is not one vector of real values."""
    last = _last_operator(graph)
    if last is None or (count := graph.outputs[0].size) < 2 or count not in graph.outputs[0].shape:
        return None
    quant = graph.outputs[0].quant
    if not (graph.outputs[0].is_float or quant):
        return None
    compiled_scores = last.kind == "ethos-u" and quant is not None and quant.scale == 1 / 256
    probabilities = compiled_scores or last.is_a("SOFTMAX", "LOGISTIC")
    return Classifier(names=class_names(metadata, count), function="none" if probabilities else "softmax")


def _last_operator(graph: Graph) -> Op | None:
    """What computes the only output, leaving aside operators that move or rescale it."""
    producers = graph.producers()
    last = producers.get(graph.outputs[0]) if len(graph.outputs) == 1 else None
    while last and last.type in _TRANSPARENT:
        last = producers.get(last.inputs[0])
    return last
