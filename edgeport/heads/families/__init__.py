"""The registry of head families. Every file in this folder is imported, and registers itself by a decorator."""

from collections.abc import Callable, Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Literal, get_args

from edgeport.graph import Graph
from edgeport.heads.match.evidence import HeadMatch, ProbedTail
from edgeport.heads.match.whole import GraphMatch

TailKind = Literal["raw", "decoded", "operator"]
"""Whether a tail leaves its boxes as offsets, decodes them, or hands them to one SSD post-processing operator."""
DetectorFamily = Callable[[ProbedTail], HeadMatch | None]
GraphFamily = Callable[[Graph, Mapping[str, str]], GraphMatch | None]

DETECTOR_FAMILIES: dict[TailKind, list[DetectorFamily]] = {kind: [] for kind in get_args(TailKind)}
_GRAPH_FAMILIES: list[GraphFamily] = []


def detector_family(kind: TailKind) -> Callable[[DetectorFamily], None]:
    """Register a matcher for tails of this kind. It returns None for another family's tail."""
    return DETECTOR_FAMILIES[kind].append


def graph_family(matcher: GraphFamily) -> None:
    """Register a matcher for a head without anchors. It is asked about models that are not detectors."""
    _GRAPH_FAMILIES.append(matcher)


def match_graph(graph: Graph, metadata: Mapping[str, str]) -> GraphMatch:
    """The first family's match, or an empty one."""
    return next(filter(None, (matcher(graph, metadata) for matcher in _GRAPH_FAMILIES)), GraphMatch(None))


for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
