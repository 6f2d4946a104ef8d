"""Give a network the classes, input size and outputs that were asked for."""

from dataclasses import dataclass
from typing import Literal

from edgeport import heads, rewrites
from edgeport.checks import conversion as rules
from edgeport.checks.boards import head_not_recognised
from edgeport.errors import UsageError
from edgeport.findings import Finding
from edgeport.graph import Graph
from edgeport.graph.layout import ImageShape, image_shape
from edgeport.heads import Detector, Head
from edgeport.importers.network import Network
from edgeport.pipeline.options import BuildOptions


@dataclass(frozen=True)
class Shaped:
    graph: Graph
    head: Head | None
    findings: list[Finding]
    resize: Literal["letterbox", "stretch"] | None = None
    """How the stock firmware whose layout the outputs have fits a picture."""


def picture_input(graph: Graph) -> ImageShape | None:
    return next(filter(None, (image_shape(tensor.shape) for tensor in graph.inputs)), None)


def shape(network: Network, size: tuple[int, int] | None, options: BuildOptions) -> Shaped:
    graph, head, layout = network.graph, network.head, options.layout
    findings = rules.assumed_decoding(network.assumed)
    if options.classes:
        graph, head = heads.select_classes(graph, head, options.classes)
    if size:
        graph = _resized(network, graph, size)
    graph, head = heads.arrange(graph, head, "raw")
    if layout is None and isinstance(head, Detector) and (stock := options.stock.layout):
        reason = heads.misfit(head, stock)
        findings += rules.layout_not_used(options.target.name, reason)
        layout = None if reason else stock
    if head is None and picture_input(graph):
        findings += head_not_recognised(network.unrecognised)
    if head is None and options.target.layout and network.remainder and network.remainder.causes:
        reason = f"No detection head was recognised: {network.unrecognised}."
        findings += rules.layout_not_used(options.target.name, reason)
    if layout == "raw" and head is None and network.remainder is None:
        graph = rewrites.channels_last_outputs(graph)
        findings += rules.no_head_to_cut()
    if layout not in (None, "raw"):
        if head is None and layout in heads.LAYOUTS and network.unrecognised:
            raise UsageError(
                f"The {layout} layout needs a detector that edgeport knows, and no detection head was recognised: "
                f"{network.unrecognised}.",
                "Leave --outputs out, and read the outputs in the code that --firmware writes.",
            )
        graph, head = heads.arrange(graph, head, layout or "raw")
    for_stock = layout is not None and layout == options.target.layout
    return Shaped(graph, head, findings, options.stock.resize if for_stock else None)


def _resized(network: Network, graph: Graph, size: tuple[int, int]) -> Graph:
    picture = picture_input(graph)
    if picture is None:
        raise UsageError(
            "--input-size is for a model that takes a picture, and this one does not.",
            "Leave it out; --input-shape NAME=1x2x3 sets dimensions that the model leaves open.",
        )
    if size == picture[:2]:
        return graph
    if network.remainder and network.remainder.causes:
        raise UsageError(
            f"The model's post-processing holds for {picture.height}x{picture.width} only, and edgeport does not know "
            "it well enough to resize it.",
            "Export the model at the size you want, or name the tensors to keep with --cut-at.",
        )
    return rewrites.resize(graph, size)
