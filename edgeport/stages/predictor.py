"""The stages that `eval` and `run` need: load and cut any model, or take anyone's `.tflite` file as it is."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path

from edgeport import importers
from edgeport.checks.conversion import raw_outputs
from edgeport.errors import ImportMismatch, UnsupportedOperator, UsageError
from edgeport.evaluate.predictor import Predictor
from edgeport.graph import Graph
from edgeport.graph.layout import image_shape
from edgeport.graph.read import load_tflite
from edgeport.graph.states import METADATA_KEY, keeps_own_state, with_states
from edgeport.graph.variables import with_explicit_state
from edgeport.heads import Head, Segmenter, arrange, head_of_file, select_classes
from edgeport.importers.tflite.metadata import read_metadata
from edgeport.manifest import ModelMetadata
from edgeport.options import EXPLICIT_STATE, Options
from edgeport.rewrites import resize
from edgeport.runtime import Kernels
from edgeport.samples import windows
from edgeport.stages.cut import cut_network, name_hints, with_classes


def load_predictor(
    path: Path, options: Options, kernels: Kernels, must_decode: bool = True, hints: Mapping[str, str] | None = None
) -> Predictor:
    """Unless `must_decode`, a source model that edgeport cannot import is still good for its own runtime.

    `hints` are as for `cut_network`.
    """
    graph = load_tflite(path) if path.suffix.lower() in (".tflite", ".lite") else None
    if graph and graph.is_quantized:
        graph = with_explicit_state(graph) if options.explicit_state else graph
        model = _load_quantized(path, graph, options, kernels)
    else:
        model = _load_source(path, options, kernels, must_decode, hints or name_hints(options))
    if options.state:
        model = _with_graph(model, with_states(model.graph, options.state))
    model.head = with_classes(model.graph, model.head, {}, options)
    return model


def load_source_of(model: Predictor, path: Path, options: Options) -> Predictor:
    """The float model that `model` came from, at its input size, and fed as its preprocessing was recorded."""
    record = ModelMetadata.from_metadata(model.graph.metadata)
    if used := record and record.preprocessing:
        scaling = replace(options, mean=used.mean, std=used.std, bgr=used.bgr, force_scaling=True)
        options = replace(scaling, resize=options.resize or used.resize, input_kind=None)
    elif record:
        options = replace(options, input_kind="data")
    size = model.size if model.input_spec.shape else None
    state = (EXPLICIT_STATE,) if METADATA_KEY in model.graph.metadata and not keeps_own_state(model.graph) else ()
    hints = {"task": "semantic"} if isinstance(model.head, Segmenter) else None
    source = load_predictor(path, replace(options, input_size=size, state=state), model.kernels, hints=hints)
    if isinstance(model.head, Segmenter) and model.head.class_ids and source.head and not source.head.class_ids:
        # A dropped class's pixels go to the others, so the source must drop the same to be comparable.
        graph, head = arrange(*select_classes(source.graph, source.head, model.head.class_ids), "raw")
        source = replace(source, graph=graph, head=head, source=None)
    if model.head and source.head and _lacks_only_names(source.head, model.head):
        source.head = replace(source.head, names=model.head.names)
    records = {key: value for key, value in model.graph.metadata.items() if key in (METADATA_KEY, windows.METADATA_KEY)}
    return _with_graph(source, replace(source.graph, metadata=source.graph.metadata | records))


def _lacks_only_names(head: Head, named: Head) -> bool:
    same_classes = (head.kind, head.class_ids, len(head.names)) == (named.kind, named.class_ids, len(named.names))
    return same_classes and all(name.isdecimal() for name in head.names)


def _with_graph(model: Predictor, graph: Graph) -> Predictor:
    """The model with a graph that differs only in its records of state pairs and windows."""
    input_spec = copy(model.input_spec)
    input_spec.graph = graph
    return replace(model, graph=graph, input_spec=input_spec)


def _load_quantized(path: Path, graph: Graph, options: Options, kernels: Kernels) -> Predictor:
    metadata = read_metadata(path, graph)
    model = Predictor.inferred(graph, head_of_file(graph, metadata), metadata, options, kernels)
    if options.input_size not in (None, model.size):
        raise UsageError(
            f"{path.name} is run as it is, and takes {model.input_spec.describe_inputs()}.",
            "Leave --input-size out, or give it to `edgeport convert` first.",
        )
    return model


def _load_source(
    path: Path, options: Options, kernels: Kernels, must_decode: bool, hints: Mapping[str, str]
) -> Predictor:
    source = importers.load(path, options)
    try:
        network = cut_network(source, options.cut_at, keep_outputs=True, hints=hints)
        graph, head = network.graph, network.head
    except (UnsupportedOperator, ImportMismatch):
        if must_decode:
            raise
        graph, head = source.graph, None
    size, shape = options.input_size, image_shape(graph.inputs[0].shape)
    resized = bool(size and shape and size != shape[:2])
    if size and resized:
        graph = resize(graph, size)
        head = head.resized([tensor.shape for tensor in graph.outputs], size) if head else None
    model = Predictor.inferred(graph, head, source.metadata, options, kernels)
    same_inputs = [tensor.name for tensor in graph.inputs] == [tensor.name for tensor in source.graph.inputs]
    if same_inputs and not resized:
        model.source = source
    elif not must_decode:
        model.findings += raw_outputs(resized)
    return model
