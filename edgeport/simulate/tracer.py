"""Judge each layer of a simulation on its own, so that rounding cannot spread and hide a fault or pass for one.

A compiled file does not say which layer an operation belongs to. Memory is therefore tagged with the source tensors
that it was found to hold, and an operation's result is looked for in the reference values of the layers behind those.
A result within the layer's rounding is replaced with the reference's; any other is left to reach the outputs.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from edgeport.graph import Array, Graph, Op, Shape, Tensor, data_input
from edgeport.simulate.hardware.memory import UNTAGGED, FeatureMap, Probe
from edgeport.simulate.reference import MOVING, allowance

_REACH = 3
"""How many computing layers one operation may stand for, a table's chain apart."""

_Candidates = dict[Tensor, int]
"""Tensors, each with the steps of rounding that the way to it allows."""
_ROUNDS = 16
_SHARE = 0.6
"""Rounding leaves at least some values alone. A wrong offset or zero point leaves none."""
_FEW = 64


@dataclass(frozen=True)
class _Trail:
    origins: tuple[Tensor, ...] = ()
    """The source tensors that some values are, or were last seen to come from."""
    found: bool = True

    def __or__(self, other: "_Trail") -> "_Trail":
        return _Trail(tuple(dict.fromkeys((*self.origins, *other.origins))), self.found and other.found)


class Tracer(Probe):
    tagged = True

    def __init__(self, graph: Graph, reference: Mapping[Tensor, Array], chains: Mapping[Tensor, list[Op]]) -> None:
        self.rounded: set[Op] = set()
        """The layers whose results were replaced."""
        self._graph, self._chains = graph, chains
        self._readers, self._producers = graph.consumers(), graph.producers()
        self._reference = {tensor: _integers(values) for tensor, values in reference.items() if values.size}
        self._seen: dict[Tensor, Array] = {}
        self._misread: set[Tensor] = set()
        """Results whose operation read something else than it should have."""
        self._roots = [t for t in self._reference if t not in self._producers or not self._variables(t)]
        self._trails: list[_Trail] = []
        self._trail = _Trail()
        self._loaded: Array | None = None

    def load(self, source: FeatureMap) -> Array:
        values, trail = source.read(), _Trail()
        for tag in np.unique(np.concatenate([_distinct(tags) for tags in source.tags()])).tolist():
            trail |= _Trail() if tag == UNTAGGED else self._trails[tag]
        if not trail.found:
            # Pieces that could not be placed one by one may be whole by now.
            values, trail = self._recognise(values, trail, self._behind(trail.origins))
        self._trail |= trail
        self._loaded = values
        return values

    def computed(self, values: Array, moved: bool) -> Array:
        loaded, before = self._loaded, self._trail
        if moved and loaded is not None and np.array_equal(values, loaded):
            return values
        values, self._trail = self._recognise(values, before, self._behind(before.origins))
        if before.found and before.origins and loaded is not None and not self._trail.found:
            readers, *_, copies = self._behind(before.origins)
            if not self._recognise(loaded, before, (dict.fromkeys(before.origins, 0), copies))[1].found:
                self._misread.update(readers)
        return values

    def looked_up(self, values: Array, table: Array | None) -> Array:
        origins = self._trail.origins
        chained = {op.output: 1 for origin in origins for op in self._chains.get(origin, ())}
        values, self._trail = self._recognise(values, self._trail, (chained, *self._behind(origins)))
        return values

    def store(self, target: FeatureMap, values: Array) -> None:
        target.write(values)
        for tags in target.tags():
            tags[...] = len(self._trails)
        self._trails.append(self._trail)
        self._trail, self._loaded = _Trail(), None

    def first_unconfirmed(self, outputs: Iterable[Tensor], interrupted: bool) -> Op | None:
        """The earliest layer before `outputs` whose result was not found whole, nor was anything between."""
        suspects, waiting = set(), list(outputs)
        while waiting:
            if (op := self._producers.get(waiting.pop())) and op not in suspects:
                suspects.add(op)
                waiting += [t for t in op.inputs if t not in self._seen or not self._seen[t].all()]
        ordered = [op for op in self._graph.ops if op in suspects]
        computing = [op for op in ordered if op.type not in MOVING and self._variables(op.output)]
        # Layers that an interrupted simulation never reached are suspects too, so the last inputs that it read decide.
        current = next(self._behind(self._trail.origins)) if interrupted else {}
        first = next(iter([op for op in computing if op.output in current] or computing or ordered[::-1]), None)
        return first and (self._faulty_move(first) or self._end_of_table(first))

    def _faulty_move(self, reader: Op) -> Op | None:
        """Moves are not checked as they happen, so a wrong one shows in what the next layer reads."""
        op = self._producers.get(data_input(reader)) if reader.output in self._misread else None
        while op and op.type == "RESHAPE":
            op = self._producers.get(op.inputs[0])
        return op if op and op.type in MOVING else None

    def _end_of_table(self, op: Op) -> Op:
        """The inner results of a fused chain never exist, so the chain goes by its last operator."""
        chain = [member for tensor in op.inputs for member in self._chains.get(tensor, ())]
        while op.output not in self._seen and (readers := self._readers[op.output]) and readers[0] in chain:
            op = readers[0]
        return op

    def _variables(self, tensor: Tensor) -> list[Tensor]:
        return [operand for operand in self._producers[tensor].inputs if operand in self._reference]

    def _behind(self, origins: tuple[Tensor, ...]) -> Iterator[_Candidates]:
        """Computed tensors, nearest first; then the ones that are only moved, which a copy may have rescaled."""
        level = dict.fromkeys(origins or self._roots, 0)
        if not origins:
            yield level
        visited, moved = set[Op](), _Candidates()
        for _ in range(_REACH):
            waiting, level = list(level.items()), {}
            for tensor, steps in waiting:
                for op in self._readers[tensor]:
                    if op not in visited and op.outputs:
                        visited.add(op)
                        results = dict.fromkeys(op.outputs, steps + allowance(op))
                        (moved if op.type in MOVING else level).update(results)
                        waiting += results.items() if op.type in MOVING else ()
            yield level
        yield moved

    def _recognise(self, values: Array, trail: _Trail, levels: Iterable[_Candidates]) -> tuple[Array, _Trail]:
        places: dict[Tensor, Place] = {}
        for level in levels:
            for tensor, steps in level.items():
                known = self._reference.get(tensor)
                if known is None or known.itemsize != values.itemsize or len(known) != len(values):
                    continue
                if place := locate(values.view(known.dtype), known, steps):
                    places[tensor] = place
            if any(not place.wrong for place in places.values()):
                break
        if not places:
            return values, _Trail(trail.origins, found=False)
        best = min(places, key=lambda tensor: places[tensor].wrong)
        for tensor, place in places.items():
            if place.wrong == places[best].wrong:
                if tensor not in self._seen:
                    self._seen[tensor] = np.zeros((1, self._reference[tensor][0].size), bool)
                place.of(self._seen[tensor])[...] = True
        if places[best].wrong:
            self.rounded.add(self._producers[best])
            values = places[best].of(self._reference[best]).reshape(values.shape).view(values.dtype)
        return values, _Trail(tuple(places))


def _integers(values: Array) -> Array:
    """Floats and booleans are compared bit for bit."""
    return values if values.dtype.kind in "iu" else values.view(f"i{values.itemsize}")


def _distinct(tags: Array) -> Array:
    """Neighbours mostly share a tag, so dropping repeats is far quicker than sorting."""
    flat = tags.ravel()
    return np.append(flat[:-1][flat[:-1] != flat[1:]], flat[-1])


@dataclass(frozen=True)
class Place:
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
    return best if best and (block.size < _FEW or best.wrong <= _SHARE * block.size) else None


def _layouts(block: Shape, tensor: Shape) -> Iterator[tuple[Shape, Shape, Shape]]:
    """Ways to see both as three axes, and the steps that the block takes along the tensor's."""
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
    """Score every offset on a few elements. The best offset's worst element joins them, until an offset stays best."""
    spans = [(count - 1) * step + 1 for count, step in zip(block.shape[1:], steps, strict=True)]
    grid = [size - span + 1 for size, span in zip(values.shape[1:], spans, strict=True)]
    if min(grid) < 1:
        return None
    scores = np.zeros(grid, np.float32)
    probes, best, tried = [int(block.argmax()), int(block.argmin()), block.size // 2], None, set()
    for _ in range(_ROUNDS):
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
