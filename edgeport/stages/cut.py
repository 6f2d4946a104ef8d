"""Stage: verify the import, simplify the graph, and cut the network off from its head or its post-processing."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from edgeport.checks import check_source
from edgeport.checks.conversion import assumed_decoding
from edgeport.errors import ImportMismatch, UsageError
from edgeport.graph import OPAQUE, Array, Graph, Tensor
from edgeport.graph.compare import same_result
from edgeport.graph.layout import image_shape
from edgeport.heads import Detector, Head, Segmenter, recorded_head
from edgeport.heads.families import match_graph
from edgeport.heads.families.classifier import with_classifier
from edgeport.heads.match.probe import Unrecognised
from edgeport.heads.match.recognise import Recognised, recognise
from edgeport.heads.match.tail import CAFFE_SSD, LOOPS, body, ends, tail
from edgeport.heads.match.verify import caffe_detections, has_detections, require_same_rows, stable_anchors
from edgeport.heads.match.whole import GraphMatch, noise
from edgeport.heads.record import MapHead
from edgeport.heads.surgery.cut import cut_at_maps, cut_raw, only_selection_follows, post_processing, tensors_before
from edgeport.importers.remainder import Remainder, remainder_of, require_supported
from edgeport.importers.source import Source
from edgeport.importers.verify import after_opaque, verify_import
from edgeport.job import Job
from edgeport.model import Model
from edgeport.options import Options
from edgeport.rewrites import channels_last, simplify
from edgeport.runtime import Kernels, Runner
from edgeport.samples.labels import read_names

_EXACT = 1e-3
_SIMPLIFY_TOLERANCE = 5e-3
_DECODING_TOLERANCE = 0.01
_MOST_ANCHOR_VALUES = 64
_PERTURBATION = 5e-4
_PERTURBATIONS = 3
_TRIAL_INPUTS = 3
_REPRODUCED, _REPRODUCED_IF_QUANTIZED = 0.95, 0.5
"""The share of pixels or keypoints that must be the source's. Its rounding decides many ArgMaxes on noise."""


def cut(source: Source, job: Job) -> Model:
    options = job.options
    original = job.layout == "original"
    network = cut_network(source, options.cut_at, keep_outputs=original, keep_maps=original, hints=name_hints(options))
    network = network.with_findings(check_source(network.graph, job.target))
    return replace(network, head=with_classes(network.graph, network.head, source.metadata, options))


def name_hints(options: Options) -> dict[str, str]:
    """`--names`, as an exporter's metadata would hold them."""
    return {"names": repr(read_names(options.names))} if options.names else {}


def _match_maps(graph: Graph, metadata: Mapping[str, str], hints: Mapping[str, str]) -> GraphMatch:
    """The hints show that a map holds class scores where the graph alone does not. They override no other family."""
    match = match_graph(graph, metadata)
    if hints and (isinstance(match.head, Segmenter) or not (match.head or match.cuts)):
        hinted = match_graph(graph, {**metadata, **hints})
        return hinted if isinstance(hinted.head, Segmenter) else match
    return match


def with_classes(graph: Graph, head: Head | None, metadata: Mapping[str, str], options: Options) -> Head | None:
    """The head after `--classifier` and `--names`."""
    if head is None and options.names:
        named = _match_maps(graph, metadata, name_hints(options)).head
        head = named if isinstance(named, Segmenter) else None
    head = with_classifier(graph, head, metadata, options.classifier, named=bool(options.names or options.classes))
    return _with_names(head, options.names) if options.names else head


def _with_names(head: Head | None, path: Path) -> Head:
    names = read_names(path)
    if isinstance(head, Segmenter) and (len(names), len(head.names)) == (1, 2):
        names = ("background", *names)
    # After NMS, a model gives its classes as numbers, and nothing shows how many there are.
    any_count = isinstance(head, Detector) and head.levels[0].label is not None
    if head is None or not names or (len(names) != len(head.names) and not any_count):
        classes = f"has {len(head.names)}" if head else "has none that edgeport knows of"
        background = "with the background" if isinstance(head, Segmenter) else "without a detector's background"
        raise UsageError(
            f"{path} names {len(names)} class{'es' * (len(names) != 1)}, and the model {classes}.",
            f"List one class on each line, in the model's order, {background}.",
        )
    return replace(head, names=names)


def cut_network(
    source: Source,
    cut_at: Sequence[str] = (),
    *,
    keep_outputs: bool = False,
    keep_maps: bool = False,
    hints: Mapping[str, str] | None = None,
) -> Model:
    """The network, simplified, with NHWC pictures, at the source's size. A detector's outputs are raw.

    `cut_at` names source tensors. With `keep_outputs`, a model with no known head is not cut. With `keep_maps`,
    nor is a segmenter or a pose model, whose own outputs cannot be rebuilt later as a detector's can.
    `hints` are metadata that the source lacks, and that can show it to be a segmenter.
    """
    graph, inputs, hints = source.graph, _noise(source), hints or {}
    if cut_at:
        outputs = _tensors_named(source, cut_at)
        require_supported(graph, outputs)
        verify_import(replace(source, graph=replace(graph, outputs=outputs)), inputs)
        return _headless(source, outputs, inputs, remainder_of(source, outputs, []), hints)
    if any(op.type == OPAQUE for op in body(graph)):
        _, removed = ([], []) if keep_outputs else post_processing(graph, inputs, ())
        require_supported(graph, tensors_before(graph, removed))
    verify_import(source, inputs)
    if isinstance(recorded := recorded_head(graph), MapHead):
        if keep_maps or recorded.layout == "raw":
            # Only the record tells what was cut off when the file was made.
            return replace(_headless(source, graph.outputs, inputs, None, {}), head=recorded)
        hints = {"names": repr(recorded.names), **hints}
    try:
        return _detector(source, inputs)
    except Unrecognised as error:
        unrecognised = str(error)
    try:
        if not keep_maps and (network := _cut_at_maps(source, hints)):
            return network
    except Unrecognised as error:
        unrecognised = str(error)
    cuttable = source.reference_tensors if source.remainder else ()
    causes, removed = ([], []) if keep_outputs else post_processing(graph, inputs, cuttable)
    outputs = tensors_before(graph, removed) if removed else graph.outputs
    require_supported(graph, outputs)
    network = _headless(source, outputs, inputs, remainder_of(source, outputs, causes, unrecognised), hints)
    return replace(network, unrecognised=unrecognised)


def _detector(source: Source, inputs: Sequence[Array]) -> Model:
    outputs = ends(source.graph)
    if not any(image_shape(tensor.shape) for tensor in source.graph.inputs):
        raise Unrecognised("its input is not a picture")
    if not outputs or (len(outputs) == 1 and sum(size > 1 for size in outputs[0].shape) < 2):
        raise Unrecognised("it has no table of anchors")
    if not only_selection_follows(source.graph, outputs):
        raise Unrecognised("its last operators are neither decoding nor NMS")
    simplified, simplified_inputs = _simplified(source.graph, outputs, inputs)
    recognised = recognise(simplified, _metadata(source), source.graph)
    graph, head = cut_raw(simplified, recognised)
    if _has_scales(source.graph):
        # A quantized source rounds too coarsely to compare with. `recognise` has proved the head against it in float.
        _require_same(source, outputs, inputs, simplified, simplified_inputs)
    else:
        source_values = dict(zip(simplified.outputs, _reference_values(source, outputs, inputs), strict=True))
        _require_same_decoding(recognised, graph, head, simplified_inputs, source_values)
    decoder = recognised.decoder
    if decoder and decoder.kind == CAFFE_SSD and decoder.output.name in source.reference_tensors:
        detections = caffe_detections(decoder, *source.reference(inputs, [decoder.output.name]))
        rows = head.rows(Runner(graph).real(*simplified_inputs))
        if not has_detections(rows, detections, head.size, recognised.tolerance):
            raise Unrecognised(f"edgeport's decoding does not reproduce the detections of its {CAFFE_SSD}")
    return _network(source, graph, head).with_findings(assumed_decoding(recognised.match.assumed))


def _cut_at_maps(source: Source, hints: Mapping[str, str]) -> Model | None:
    """Take the `@graph_family`'s cut that best reproduces the source's outputs. None if no family proposes one."""
    whole = source.graph
    if len(whole.inputs) != 1 or not image_shape(whole.inputs[0].shape) or any(op.kind in LOOPS for op in whole.ops):
        return None
    if not any(len(maps.shape) == 4 and min(maps.shape[1:3]) > 1 for maps in tail(whole, whole.outputs).inputs):
        return None
    trials = [_noise(source, seed) for seed in range(_TRIAL_INPUTS)]
    simplified, _ = _simplified(whole, whole.outputs, trials[0])
    proposals = _match_maps(simplified, source.metadata, hints).cuts
    if not proposals:
        return None
    tensors = list(dict.fromkeys(maps for proposal in proposals for maps in proposal.maps.values()))
    if any(op.type == OPAQUE for op in simplified.copy(tensors).ops):
        return None
    run, shares = Runner(simplified, tensors), np.zeros(len(proposals))
    for inputs in trials:
        values = dict(zip(tensors, run.real(_in_layout(inputs[0], simplified.inputs[0])), strict=True))
        expected = _reference_values(source, whole.outputs, inputs)
        shares += [each.reproduced([values[maps] for maps in each.maps.values()], expected) for each in proposals]
    best = proposals[int(shares.argmax())]
    if shares.max() / len(trials) < (_REPRODUCED_IF_QUANTIZED if _has_scales(whole) else _REPRODUCED):
        raise Unrecognised(f"its last layers are a {best.head.family}'s, but decoding them does not give its outputs")
    return _network(source, cut_at_maps(simplified, best), best.head)


def _noise(source: Source, seed: int = 0) -> list[Array]:
    """A source that takes raw pixels gets whole numbers, since its own runtime may store them as integers."""
    takes_pixels = (source.metadata.get("mean"), source.metadata.get("std")) == ("[0]", "[1]")
    pairs = zip(source.graph.inputs, noise(source.graph, seed), strict=True)
    return [np.rint(255 * value) if takes_pixels and x.is_float and not x.quant else value for x, value in pairs]


def _has_scales(graph: Graph) -> bool:
    return any(tensor.quant for tensor in graph.tensors() if not tensor.is_constant)


def _require_same_decoding(
    recognised: Recognised, graph: Graph, head: Detector, inputs: Sequence[Array], source_values: Mapping[Tensor, Array]
) -> None:
    """Decoding the cut graph must give the source's own values, wherever float rounding does not decide them."""
    run, tolerance = Runner(graph), _DECODING_TOLERANCE + 2 * recognised.tolerance
    results = run.real(*inputs)
    rows = head.rows(results)
    source_rows = recognised.source_rows([source_values[tensor] for tensor in recognised.ends])

    def compare(perturbed: list[list[Array]]) -> None:
        anchors = stable_anchors(rows, list(map(head.rows, perturbed)), head.size, tolerance) if perturbed else None
        require_same_rows(rows, source_rows, head.size, tolerance, "on a picture of noise", anchors)
        if head.prototypes and all(same_result(other[-1], results[-1], _SIMPLIFY_TOLERANCE) for other in perturbed):
            maps = source_values[recognised.ends[-1]]
            maps = maps.transpose(0, 2, 3, 1) if recognised.prototypes_first else maps
            if not same_result(results[-1], maps, _SIMPLIFY_TOLERANCE, where=np.isfinite(maps)):
                raise Unrecognised("edgeport's prototypes are not its own")

    try:
        compare([])
    except Unrecognised:
        compare([run.real(*values) for values in _perturbed(inputs)])


def _perturbed(inputs: Sequence[Array]) -> Iterator[list[Array]]:
    """The inputs with a little noise, in both directions: far more than float rounding, far less than a level."""
    rng = np.random.default_rng(1)
    for _ in range(_PERTURBATIONS):
        changes = [value * rng.uniform(-_PERTURBATION, _PERTURBATION, value.shape) for value in inputs]
        for sign in (1, -1):
            yield [(value + sign * change).astype(value.dtype) for value, change in zip(inputs, changes, strict=True)]


def _network(source: Source, graph: Graph, head: Head | None) -> Model:
    return Model(graph, head, source_metadata=source.metadata, constants=dict(source.constants))


def _metadata(source: Source) -> dict[str, str]:
    """Some YOLOv5 exports give their anchors as an output of its own."""
    anchors = [str(value.ravel().tolist()) for value in source.constants.values() if value.size <= _MOST_ANCHOR_VALUES]
    return ({"anchors": anchors[0]} if anchors else {}) | source.metadata


def _headless(
    source: Source,
    outputs: list[Tensor],
    inputs: Sequence[Array],
    remainder: Remainder | None,
    hints: Mapping[str, str],
) -> Model:
    graph, simplified_inputs = _simplified(source.graph, outputs, inputs)
    _require_same(source, outputs, inputs, graph, simplified_inputs)
    head = _match_maps(graph, source.metadata, hints).head
    if isinstance(head, MapHead) and remainder and remainder.causes:
        head = None  # The source decodes these maps, and not as this head would.
    return replace(_network(source, graph, head), remainder=remainder)


def _simplified(graph: Graph, outputs: list[Tensor], inputs: Sequence[Array]) -> tuple[Graph, list[Array]]:
    """The graph up to `outputs`, and the values of the inputs that it still reads, in its own layout."""
    cut = graph.copy(outputs)
    values = dict(zip(cut.inputs, inputs, strict=True))
    if outputs != graph.outputs:
        read = {tensor for op in cut.ops for tensor in op.inputs}
        cut.inputs, cut.signatures = [tensor for tensor in cut.inputs if tensor in read], []
        if not any(op.is_a("CALL_ONCE", "IF", "WHILE") for op in cut.ops):
            cut.subgraphs = []
    simplified = simplify(channels_last(cut))
    return simplified, [_in_layout(values[old], new) for old, new in zip(cut.inputs, simplified.inputs, strict=True)]


def _in_layout(value: Array, tensor: Tensor) -> Array:
    """A source input's value for the simplified graph's input, which is NHWC if it is a picture."""
    return value if value.shape == tensor.shape else value.transpose(0, 2, 3, 1)


def _reference_values(source: Source, outputs: list[Tensor], inputs: Sequence[Array]) -> list[Array]:
    """From the source's own runtime if that is exact and has them, else from the graph that was verified against it."""
    names = [tensor.name for tensor in outputs]
    blocked = not after_opaque(source.graph).isdisjoint(outputs)
    if blocked and not source.reference_tensors.issuperset(names):
        raise Unrecognised("its last operators cannot be run")
    if blocked or (source.tolerance <= _EXACT and source.reference_tensors.issuperset(names)):
        return source.reference(inputs, names)
    return Runner(source.graph, outputs).real(*inputs)


def _require_same(
    source: Source,
    outputs: list[Tensor],
    inputs: Sequence[Array],
    simplified: Graph,
    simplified_inputs: Sequence[Array],
) -> None:
    """Rewrites are exact, and this run shows it."""
    # The fast integer kernels may round two exact forms differently, so the slow ones have the last word.
    for kernels in get_args(Kernels)[::-1]:
        before = Runner(source.graph, outputs, kernels).real(*inputs)
        after = Runner(simplified, kernels=kernels).real(*simplified_inputs)
        # Noise can drive a healthy model to NaN or infinity, so only its finite values count.
        changed = [
            tensor.name
            for tensor, actual, expected in zip(outputs, after, before, strict=True)
            if not same_result(actual, expected, _SIMPLIFY_TOLERANCE, where=np.isfinite(expected))
        ]
        if not changed:
            return
    raise ImportMismatch(
        f"Simplifying the model changed its output {changed[0]}.",
        "This is a fault in edgeport; please report it. Meanwhile try another export of the model.",
        layers=changed,
    )


def _tensors_named(source: Source, names: Sequence[str]) -> list[Tensor]:
    """A node's name stands for its result, since viewers show nodes more plainly than tensors."""
    graph = source.graph
    by_node = {op.sources[-1]: op.output for op in graph.ops if op.sources and op.outputs}
    known = by_node | {tensor.name: tensor for tensor in graph.producers()}
    for name in names:
        if name not in known:
            source_names = [key for key in known if key in source.reference_tensors or key in by_node]
            likely = difflib.get_close_matches(name, source_names)
            raise UsageError(
                f"The model computes no tensor named {name!r}.",
                f"Did you mean {' or '.join(likely)}?" if likely else "A viewer such as Netron shows the names.",
            )
    return list(dict.fromkeys(known[name] for name in names))
