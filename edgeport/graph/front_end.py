"""Split a signal front end, such as an FFT, a mel filter bank and a log, from the network that follows it.

waveform -> RFFT2D -> ... -> LOG -> features -> CONV_2D -> ...
becomes    waveform -> ... -> features    and    features -> CONV_2D -> ...
"""

from dataclasses import replace

from edgeport.graph.layout import image_shape
from edgeport.graph.model import Graph, Op, Tensor
from edgeport.graph.ops import WEIGHTED, of_family

SPECTRAL = frozenset({"RFFT2D", "AudioSpectrogram", "Mfcc", "STFT", "DFT"})
"""The kinds of operator that take a spectrum, in TFLite and in ONNX."""


def features_of(graph: Graph) -> Tensor | None:
    """The last float tensor that carries everything from a model's FFT to its learned layers; None if there is none."""
    spectral = [index for index, op in enumerate(graph.ops) if op.kind in SPECTRAL]
    if not spectral or len(graph.inputs) != 1:
        return None
    varying = set(graph.inputs)
    for op in graph.ops:
        if not varying.isdisjoint(op.inputs):
            varying.update(op.outputs)
    after = [op for op in graph.ops[spectral[-1] :] if not varying.isdisjoint(op.inputs)]
    if (learned := _first_learned(after)) is None:
        return None
    for op in reversed(after[: after.index(learned)]):
        for tensor in op.outputs:
            if tensor.dtype == "float32" and varying.isdisjoint(_sources(_after(graph, tensor)) - {tensor}):
                return tensor
    return None


def split_front_end(file: Graph) -> tuple[Graph, Graph] | None:
    """The front end and the network, each as a model of its own; None if the file has no front end to cut off."""
    if features_of(file) is None or file.subgraphs or -1 in (file.inputs[0].signature or ())[1:]:
        return None
    graph = replace(file.copy(), signatures=[])
    features = features_of(graph)
    assert features is not None
    if (picture := image_shape(features.shape)) and picture.channels_first and picture.channels > 1:
        return None  # The network's input would be transposed, and no longer be the front end's output.
    return replace(graph.copy([features]), metadata={}), _after(graph, features)


def _first_learned(ops: list[Op]) -> Op | None:
    """A matrix product is a filter bank, and not learned, if a logarithm comes before the next layer with weights."""
    layers = WEIGHTED | of_family("recurrent")
    steps = [op for op in ops if op.type in layers or op.is_a("LOG") or op.kind == "Log"]
    for op, following in zip(steps, [*steps[1:], None], strict=False):
        is_filter_bank = op.is_a("FULLY_CONNECTED") and following and following.type not in layers
        if op.type in layers and not is_filter_bank:
            return op
    return None


def _after(graph: Graph, features: Tensor) -> Graph:
    network = replace(graph, inputs=[features], ops=[op for op in graph.ops if features not in op.outputs])
    network.prune()
    return network


def _sources(graph: Graph) -> set[Tensor]:
    """The tensors that no operator writes."""
    return set(graph.tensors()) - graph.producers().keys()
