"""Stage: read the model and cut out its network, leaving a signal front end to the firmware as a head is left."""

from dataclasses import replace

from edgeport.checks.front_end import front_end_cut
from edgeport.graph import Graph
from edgeport.graph.front_end import split_front_end
from edgeport.graph.read import load_tflite
from edgeport.importers.tflite import import_graph
from edgeport.importers.tflite.metadata import read_metadata
from edgeport.job import Job
from edgeport.manifest import ModelMetadata
from edgeport.model import Model
from edgeport.stages.cut import cut
from edgeport.stages.load import load


def load_network(model: object, job: Job, example_inputs: object = None) -> Model:
    path = job.source
    if path is None or path.suffix.lower() not in (".tflite", ".lite") or not path.is_file():
        return cut(load(model, job, example_inputs), job)
    file = load_tflite(path)
    parts = split_front_end(file)
    if parts is None or _is_cut_within(parts[0], job):
        return cut(load(model, job), job)
    front_end, network = parts
    # The record says that the input is no picture, which a spectrogram's shape may suggest.
    network = replace(network, metadata=network.metadata | ModelMetadata(None, None).to_metadata())
    source = import_graph(network, replace(job.options, input_shape={}))
    source.metadata = read_metadata(path, file)
    return replace(cut(source, job), front_end=front_end).with_findings(front_end_cut(front_end, job.name))


def _is_cut_within(front_end: Graph, job: Job) -> bool:
    return any(tensor.name in job.options.cut_at for tensor in front_end.tensors())
