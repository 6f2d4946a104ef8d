"""Stage: give the network the classes, input size, output layout and state pairs that were asked for."""

from dataclasses import replace

from edgeport import heads, rewrites
from edgeport.checks import conversion as rules
from edgeport.errors import UsageError
from edgeport.graph import Graph
from edgeport.graph.layout import picture_input
from edgeport.graph.states import with_states
from edgeport.heads import Detector
from edgeport.job import Job
from edgeport.model import Model


def resize(model: Model, input_size: tuple[int, int] | None, job: Job) -> Model:
    if not model.as_given:
        graph, head = model.graph, model.head
        if job.options.classes:
            graph, head = heads.select_classes(graph, head, job.options.classes)
        if input_size:
            graph = _at_size(graph, input_size, model)
        graph, head = heads.arrange(graph, head, "raw")
        model = _with_layout(replace(model, graph=graph, head=head), job)
    model = model.with_findings(rules.assumed_head(model.head))
    return replace(model, graph=with_states(model.graph, job.options.state))


def _at_size(graph: Graph, size: tuple[int, int], model: Model) -> Graph:
    picture = picture_input(graph)
    if picture is None:
        raise UsageError(
            "--input-size is for a model that takes a picture, and this one does not.",
            "Leave it out; --input-shape NAME=1x2x3 sets dimensions that the model leaves open.",
        )
    if size == picture[:2]:
        return graph
    if model.remainder and model.remainder.causes:
        raise UsageError(
            f"The model's post-processing holds for {picture.height}x{picture.width} only, and edgeport does not know "
            "it well enough to resize it.",
            "Export the model at the size you want, or name the tensors to keep with --cut-at.",
        )
    return rewrites.resize(graph, size)


def _with_layout(model: Model, job: Job) -> Model:
    """From raw outputs to the layout that the user chose, or else to the one that the stock firmware reads."""
    graph, head, layout, findings = model.graph, model.head, job.layout, []
    if layout is None and isinstance(head, Detector) and not head.centres_only and job.stock.layout:
        reason = heads.misfit(head, job.stock.layout)
        findings += rules.layout_not_used(job.target.name, reason)
        layout = None if reason else job.stock.layout
    if head is None and picture_input(graph):
        findings += rules.head_not_recognised(model.unrecognised)
    if head is None and job.target.layout and model.remainder and model.remainder.causes:
        findings += rules.layout_not_used(job.target.name, f"No detection head was recognised: {model.unrecognised}.")
    if head is None and layout == "raw" and model.remainder is None:
        graph = rewrites.channels_last_outputs(graph)
        findings += rules.no_head_to_cut()
    if head is None and layout in heads.LAYOUTS and model.unrecognised:
        raise UsageError(
            f"The {layout} layout needs a detector that edgeport knows, and no detection head was recognised: "
            f"{model.unrecognised}.",
            "Leave --outputs out, and read the outputs in the code that --firmware writes.",
        )
    if layout and layout != "raw":
        graph, head = heads.arrange(graph, head, layout)
    return replace(model, graph=graph, head=head).with_findings(findings)
