"""The head of a `.tflite` file that is taken as it is."""

from collections.abc import Mapping

from edgeport.errors import ModelError
from edgeport.graph import Graph
from edgeport.heads.match.outputs import recognise_outputs
from edgeport.heads.record import Head, head_from_json
from edgeport.manifest import ModelMetadata


def recorded_head(graph: Graph) -> Head | None:
    """The head that edgeport stored in the file."""
    record = ModelMetadata.from_metadata(graph.metadata)
    return head_from_json(record.head) if record and record.head else None


def head_of_file(graph: Graph, metadata: Mapping[str, str]) -> Head | None:
    """The recorded head, or else the one that the file's outputs and its exporter's `metadata` show."""
    if head := recorded_head(graph):
        return head
    try:
        return recognise_outputs(graph, metadata)
    except ModelError:
        return None  # Recognition runs the model's end in LiteRT, which refuses some files that Vela takes.
