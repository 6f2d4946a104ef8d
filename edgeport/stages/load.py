"""Stage: read the model's file."""

from pathlib import Path

from edgeport import checks, heads, importers
from edgeport.errors import ModelError
from edgeport.graph.read import load_tflite
from edgeport.graph.variables import with_explicit_state
from edgeport.importers import Source
from edgeport.importers.tflite import import_tflite
from edgeport.importers.tflite.metadata import read_metadata
from edgeport.job import Job
from edgeport.manifest import ModelMetadata
from edgeport.model import Model
from edgeport.options import ImportOptions
from edgeport.stages.cut import cut_network


def load(model: object, job: Job, example_inputs: object = None) -> Source:
    """Any model that `convert` takes, through its front end."""
    job.progress("Reading the model", 0, 1)
    return importers.load(model, job.options, example_inputs)


def load_quantized(path: Path, job: Job, to_change: bool) -> Model:
    """An int8 file for `compile`. It is taken as it is, unless its outputs or its size are `to_change`."""
    graph = load_tflite(path, job.target.options)
    if job.options.explicit_state:
        graph = with_explicit_state(graph)
    checks.require_no_errors(checks.check_graph(graph, job.target, str(path)))
    metadata = read_metadata(path, graph)
    findings = checks.check_source(graph, job.target)
    if not to_change:
        # A record without a head is the user's decision, as after --no-classifier or --cut-at.
        is_recorded = ModelMetadata.from_metadata(graph.metadata) is not None
        head = heads.recorded_head(graph) if is_recorded else heads.head_of_file(graph, metadata)
        return Model(graph, head, findings=findings, source_metadata=metadata, as_given=True)
    model = cut_network(import_tflite(path, ImportOptions(state=job.options.state)), keep_maps=job.layout == "original")
    if not model.graph.is_quantized:
        raise ModelError(
            f"{path.name} is not int8 throughout, so its outputs cannot be changed without quantizing it again.",
            "Use `edgeport convert` with the same options, or leave out --outputs and --classes.",
        )
    return model.with_findings(findings)
