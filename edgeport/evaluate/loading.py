"""Open any model for running: a source model, or anyone's `.tflite` file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from edgeport import importers
from edgeport.errors import ImportMismatch, UnsupportedOperator, UsageError
from edgeport.evaluate.model import Model, is_quantized
from edgeport.evaluate.options import ModelOptions
from edgeport.findings import Observation, rule
from edgeport.graph import Graph
from edgeport.graph.layout import image_shape
from edgeport.graph.read import load_tflite
from edgeport.heads import Detector, Head, head_from_json, recognise_outputs
from edgeport.heads.classifier import with_classifier
from edgeport.importers.network import load_network
from edgeport.importers.tflite.metadata import read_metadata
from edgeport.manifest import ModelMetadata
from edgeport.rewrites import resize
from edgeport.runtime import Kernels
from edgeport.samples import PreprocessingOptions
from edgeport.samples.labels import read_names


@rule("info")
def raw_outputs(resized: bool) -> Iterator[Observation]:
    """`outputs.npz` holds the outputs of the network as edgeport converts it, and not the source model's own.

    A source model normally runs in its own runtime. That cannot take a size other than the one that it was exported
    at, nor run without inputs that only its post-processing reads, such as NMS thresholds.
    """
    yield Observation(
        f"The model's own runtime {'cannot take this size' if resized else 'needs more inputs'}, "
        "so the outputs are those of the network as edgeport converts it.",
        "Leave --input-size out for its own." if resized else "Set the others with --fix-input NAME=VALUE for its own.",
    )


def load_model(path: Path, options: ModelOptions, kernels: Kernels, must_decode: bool = True) -> Model:
    """Unless `must_decode`, a source model that edgeport cannot import is still good for its own runtime."""
    graph = load_tflite(path) if path.suffix.lower() in (".tflite", ".lite") else None
    if graph and is_quantized(graph):
        model = _load_quantized(path, graph, options, kernels)
    else:
        model = _load_source(path, options, kernels, must_decode)
    model.head = with_classifier(model.graph, model.head, {}, options.classifier, named=bool(options.names))
    if options.names:
        model.head = with_names(model.head, options.names)
    return model


def load_source_of(model: Model, path: Path, options: ModelOptions) -> Model:
    """The float model that `model` came from, at its input size, and fed as its preprocessing was recorded."""
    overrides = options.preprocessing
    usage = ModelMetadata.from_metadata(model.graph.metadata)
    if used := usage and usage.preprocessing:
        overrides = PreprocessingOptions(
            used.mean, used.std, used.bgr, overrides.resize or used.resize, force_scaling=True
        )
    elif usage:
        overrides = replace(overrides, input_kind="data")
    size = model.size if model.input_spec.shape else None
    importing = replace(options.importing, input_size=size)
    return load_model(path, replace(options, importing=importing, preprocessing=overrides), model.kernels)


def _load_quantized(path: Path, graph: Graph, options: ModelOptions, kernels: Kernels) -> Model:
    metadata, usage = read_metadata(path, graph), ModelMetadata.from_metadata(graph.metadata)
    head = head_from_json(usage.head) if usage and usage.head else recognise_outputs(graph, metadata)
    model = Model.inferred(graph, head, metadata, options.preprocessing, kernels)
    if options.importing.input_size not in (None, model.size):
        raise UsageError(
            f"{path.name} is run as it is, and takes {model.input_spec.describe_inputs()}.",
            "Leave --input-size out, or give it to `edgeport convert` first.",
        )
    return model


def _load_source(path: Path, options: ModelOptions, kernels: Kernels, must_decode: bool) -> Model:
    source = importers.load(path, options.importing)
    try:
        network = load_network(source, options.cut_at, keep_outputs=True)
        graph, head = network.graph, network.head
    except (UnsupportedOperator, ImportMismatch):
        if must_decode:
            raise
        graph, head = source.graph, None
    size, shape = options.importing.input_size, image_shape(graph.inputs[0].shape)
    resized = bool(size and shape and size != shape[:2])
    if size and resized:
        graph = resize(graph, size)
        head = head.resized([tensor.shape for tensor in graph.outputs], size) if isinstance(head, Detector) else head
    model = Model.inferred(graph, head, source.metadata, options.preprocessing, kernels)
    same_inputs = [tensor.name for tensor in graph.inputs] == [tensor.name for tensor in source.graph.inputs]
    if same_inputs and not resized:
        model.source = source
    elif not must_decode:
        model.findings += raw_outputs(resized)
    return model


def with_names(head: Head | None, path: Path) -> Head:
    names = read_names(path)
    # After NMS, a model gives its classes as numbers, and nothing shows how many there are.
    any_count = isinstance(head, Detector) and head.levels[0].label is not None
    if head is None or not names or (len(names) != len(head.names) and not any_count):
        classes = f"has {len(head.names)}" if head else "has none that edgeport knows of"
        raise UsageError(
            f"{path} names {len(names)} classes, and the model {classes}.",
            "List one class on each line, in the model's order, without a detector's background.",
        )
    return replace(head, names=names)
