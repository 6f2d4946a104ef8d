"""Compare a simulation with the reference layer by layer, so that rounding errors cannot accumulate and hide a fault.

A compiled file does not say which layer an NPU operation belongs to. So memory is tagged with the int8 model's tensors
that it was found to hold, and each result is searched for in the reference values of the layers that read those. A
result within rounding is replaced by the reference's; any other is left to reach the outputs.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from edgeport.graph import Array, Graph, Op, Shape, Tensor, data_input
from edgeport.simulate.hardware.memory import UNTAGGED, FeatureMap, Probe
from edgeport.simulate.reference import MOVING, allowance

_MAX_LAYERS = 3
"""How many computing layers one NPU operation may stand for, not counting a lookup table's chain."""

_Candidates = dict[Tensor, int]
"""Tensors that a result may be, each with the rounding error, in quantization steps, allowed on the path to it."""
_MAX_SEARCH_ROUNDS = 16
_MAX_DIFFERING_SHARE = 0.6
"""The share of values that rounding may change. A wrong offset or zero point changes all of them."""
_MIN_VALUES_FOR_SHARE = 64


@dataclass(frozen=True)
class _Provenance:
    origins: tuple[Tensor, ...] = ()
    """The int8 model's tensors that the values match or, if not `matched`, the last ones that their inputs matched."""
    matched: bool = True

    def __or__(self, other: "_Provenance") -> "_Provenance":
        return _Provenance(tuple(dict.fromkeys((*self.origins, *other.origins))), self.matched and other.matched)


class Tracer(Probe):
    tagged = True

    def __init__(self, graph: Graph, reference: Mapping[Tensor, Array], chains: Mapping[Tensor, list[Op]]) -> None:
        self.rounded: set[Op] = set()
        """The layers whose results were replaced."""
        self._graph, self._chains = graph, chains
        self._readers, self._producers = graph.consumers(), graph.producers()
        self._reference = {tensor: _integers(values) for tensor, values in reference.items() if values.size}
        self._confirmed: dict[Tensor, Array] = {}
        self._misread: set[Tensor] = set()
        """Results whose operation read wrong values."""
        self._roots = [t for t in self._reference if t not in self._producers or not self._variables(t)]
        self._provenances: list[_Provenance] = []
        self._provenance = _Provenance()
        self._loaded: Array | None = None

    def load(self, source: FeatureMap) -> Array:
        values, provenance = source.read(), _Provenance()
        for tag in np.unique(np.concatenate([_distinct(tags) for tags in source.tags()])).tolist():
            provenance |= _Provenance() if tag == UNTAGGED else self._provenances[tag]
        if not provenance.matched:
            # Pieces that could not be placed one by one may be whole by now.
            values, provenance = self._recognise(values, provenance, self._downstream(provenance.origins))
        self._provenance |= provenance
        self._loaded = values
        return values

    def computed(self, values: Array, moved: bool) -> Array:
        loaded, before = self._loaded, self._provenance
        if moved and loaded is not None and np.array_equal(values, loaded):
            return values
        values, self._provenance = self._recognise(values, before, self._downstream(before.origins))
        if before.matched and before.origins and loaded is not None and not self._provenance.matched:
            readers, *_, copies = self._downstream(before.origins)
            if not self._recognise(loaded, before, (dict.fromkeys(before.origins, 0), copies))[1].matched:
                self._misread.update(readers)
        return values

    def looked_up(self, values: Array, table: Array | None) -> Array:
        origins = self._provenance.origins
        chained = {op.output: 1 for origin in origins for op in self._chains.get(origin, ())}
        values, self._provenance = self._recognise(values, self._provenance, (chained, *self._downstream(origins)))
        return values

    def store(self, target: FeatureMap, values: Array) -> None:
        target.write(values)
        for tags in target.tags():
            tags[...] = len(self._provenances)
        self._provenances.append(self._provenance)
        self._provenance, self._loaded = _Provenance(), None

    def first_unconfirmed(self, outputs: Iterable[Tensor], interrupted: bool) -> Op | None:
        """The earliest layer before `outputs` that is not fully matched, with no fully matched tensor in between."""
        suspects, pending = set(), list(outputs)
        while pending:
            if (op := self._producers.get(pending.pop())) and op not in suspects:
                suspects.add(op)
                pending += [t for t in op.inputs if t not in self._confirmed or not self._confirmed[t].all()]
        ordered = [op for op in self._graph.ops if op in suspects]
        computing = [op for op in ordered if op.type not in MOVING and self._variables(op.output)]
        # Layers that an interrupted simulation never reached are suspects too, so the last inputs that it read decide.
        current = next(self._downstream(self._provenance.origins)) if interrupted else {}
        first = next(iter([op for op in computing if op.output in current] or computing or ordered[::-1]), None)
        return first and (self._faulty_move(first) or self._end_of_table(first))

    def _faulty_move(self, reader: Op) -> Op | None:
        """The data movement before `reader`, if `reader` read wrong values. Moves are checked only in this way."""
        op = self._producers.get(data_input(reader)) if reader.output in self._misread else None
        while op and op.type == "RESHAPE":
            op = self._producers.get(op.inputs[0])
        return op if op and op.type in MOVING else None

    def _end_of_table(self, op: Op) -> Op:
        """The last operator of the fused chain that `op` starts, since a lookup table has no inner results."""
        chain = [member for tensor in op.inputs for member in self._chains.get(tensor, ())]
        while op.output not in self._confirmed and (readers := self._readers[op.output]) and readers[0] in chain:
            op = readers[0]
        return op

    def _variables(self, tensor: Tensor) -> list[Tensor]:
        return [operand for operand in self._producers[tensor].inputs if operand in self._reference]

    def _downstream(self, origins: tuple[Tensor, ...]) -> Iterator[_Candidates]:
        """Candidates after `origins`: computed tensors, nearest first, then moved ones, which may be requantized."""
        level = dict.fromkeys(origins or self._roots, 0)
        if not origins:
            yield level
        visited, moved = set[Op](), _Candidates()
        for _ in range(_MAX_LAYERS):
            pending, level = list(level.items()), {}
            for tensor, steps in pending:
                for op in self._readers[tensor]:
                    if op not in visited and op.outputs:
                        visited.add(op)
                        results = dict.fromkeys(op.outputs, steps + allowance(op))
                        (moved if op.type in MOVING else level).update(results)
                        pending += results.items() if op.type in MOVING else ()
            yield level
        yield moved

    def _recognise(
        self, values: Array, origin: _Provenance, levels: Iterable[_Candidates]
    ) -> tuple[Array, _Provenance]:
        places: dict[Tensor, Place] = {}
        for level in levels:
            for tensor, steps in level.items():
                expected = self._reference.get(tensor)
                if expected is None or expected.itemsize != values.itemsize or len(expected) != len(values):
                    continue
                if place := locate(values.view(expected.dtype), expected, steps):
                    places[tensor] = place
            if any(not place.wrong for place in places.values()):
                break
        if not places:
            return values, _Provenance(origin.origins, matched=False)
        best = min(places, key=lambda tensor: places[tensor].wrong)
        for tensor, place in places.items():
            if place.wrong == places[best].wrong:
                if tensor not in self._confirmed:
                    self._confirmed[tensor] = np.zeros((1, self._reference[tensor][0].size), bool)
                place.of(self._confirmed[tensor])[...] = True
        if places[best].wrong:
            self.rounded.add(self._producers[best])
            values = places[best].of(self._reference[best]).reshape(values.shape).view(values.dtype)
        return values, _Provenance(tuple(places))


def _integers(values: Array) -> Array:
    """Floats and booleans are compared bit for bit."""
    return values if values.dtype.kind in "iu" else values.view(f"i{values.itemsize}")


def _distinct(tags: Array) -> Array:
    """Neighbours mostly share a tag, so dropping repeats is far quicker than sorting."""
    flat = tags.ravel()
    return np.append(flat[:-1][flat[:-1] != flat[1:]], flat[-1])


@dataclass(frozen=True)
class Place:
    """The part of a tensor that an NPU operation computed, such as a stripe of rows or a slice of channels."""

    view: Shape
    """The shape, after the axis of samples, that the tensor has for `index`."""
    index: tuple[slice, ...]
    wrong: int = 0
    """How many values differ."""

    def of(self, values: Array) -> Array:
        return values.reshape(len(values), *self.view)[:, *self.index]


def locate(block: Array, values: Array, tolerance: int) -> Place | None:
    """Where `block` lies in `values`, give or take rounding. Both are integers, with a leading axis of samples."""
    best = None
    for view, shape, steps in dict.fromkeys(_layouts(block.shape[1:], values.shape[1:])):
        place = _search(block.reshape(len(block), *shape), values.reshape(len(values), *view), steps, tolerance)
        if place and not place.wrong:
            return place
        if place and (best is None or place.wrong < best.wrong):
            best = place
    return (
        best
        if best and (block.size < _MIN_VALUES_FOR_SHARE or best.wrong <= _MAX_DIFFERING_SHARE * block.size)
        else None
    )


def _layouts(block: Shape, tensor: Shape) -> Iterator[tuple[Shape, Shape, Shape]]:
    """The ways to view a tensor and a block as three axes, each with the block's strides within the tensor."""
    height, width, depth = block
    columns, channels = (1, 1, *tensor)[-2:]
    size = prod(tensor)
    if size == prod(block):
        yield block, block, (1, 1, 1)
        return
    for row in (channels, depth):
        if size % row == 0:
            yield (size // row, 1, row), (height * width, 1, depth), (1, 1, 1)
    if width < columns:
        across = round(columns / width)
        for steps in ((1, 1, 1), (across, across, 1), (1, across, 1)):
            yield (size // (columns * channels), columns, channels), block, steps


def _search(block: Array, values: Array, steps: Shape, tolerance: int) -> Place | None:
    """Find the block's offset: score all offsets on a few elements, add the best one's worst element, and repeat."""
    spans = [(count - 1) * step + 1 for count, step in zip(block.shape[1:], steps, strict=True)]
    grid = [size - span + 1 for size, span in zip(values.shape[1:], spans, strict=True)]
    if min(grid) < 1:
        return None
    scores = np.zeros(grid, np.float32)
    probes, best, tried = [int(block.argmax()), int(block.argmin()), block.size // 2], None, set()
    for _ in range(_MAX_SEARCH_ROUNDS):
        for probe in probes:
            _, y, x, z = map(int, np.unravel_index(probe, block.shape))
            at = (slice(i * step, i * step + count) for i, step, count in zip((y, x, z), steps, grid, strict=True))
            errors = np.abs(values[:, *at].astype(np.int64) - block[:, y, x, z].reshape(-1, 1, 1, 1)).max(axis=0)
            scores += np.where(errors > tolerance, np.float32(np.inf), errors.astype(np.float32))
        start = np.unravel_index(scores.argmin(), grid)
        if np.isinf(scores[start]) or start in tried:
            break
        tried.add(start)
        index = tuple(slice(i, i + span, step) for i, span, step in zip(start, spans, steps, strict=True))
        if np.array_equal(values[:, *index], block):
            return Place(values.shape[1:], index)
        errors = np.abs(values[:, *index].astype(np.int64) - block)
        probes, wrong = [int(errors.argmax())], int(np.count_nonzero(errors))
        if errors.max() <= tolerance and (best is None or wrong < best.wrong):
            best = Place(values.shape[1:], index, wrong)
    return best
