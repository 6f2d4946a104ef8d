"""Runs a tail on test values to learn which channels reach each output value, and what is done to them.

Exporters write the same decoding in many ways, so it is measured, not matched operator by operator. The result is
one `AnchorTable` for each level, whatever the layout of the outputs.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgeport.graph import ABSENT, Array, Builder, Graph, Op, Tensor, data_input
from edgeport.heads.decode import apply
from edgeport.heads.match.tail import ARITHMETIC, CASTS, CLIPS, MOVES, SUMS, holds_reals
from edgeport.heads.record import Function, Size, View
from edgeport.runtime import Runner

_NO_SOURCE = -1e9
_PROBES = 5


class Unrecognised(Exception):
    """The tail is not a head that edgeport knows. The message says what did not fit."""


@dataclass(frozen=True)
class Trace:
    """For each value of an output, the lowest and highest channel and the cell that it depends on; -1 if constant."""

    lowest: Array
    highest: Array
    cell: Array


class FeatureMaps:
    """The tail's inputs, with their channels numbered consecutively, and the test values that they are fed."""

    def __init__(self, tail: Graph) -> None:
        self.tensors: list[Tensor] = tail.inputs
        self.probes = random_maps(tail)
        self._starts = np.cumsum([0, *(tensor.shape[3] for tensor in self.tensors)])

    def owner(self, channels: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, channels, side="right") - 1)

    def channels_of(self, channel: int) -> Array:
        """All channels of the map that has this one."""
        index = int(self.owner(np.asarray(channel)))
        return np.arange(self._starts[index], self._starts[index + 1])

    def view(self, channels: Array) -> View:
        """The view of [anchors, count] channels."""
        owners = np.unique(self.owner(channels))
        if len(owners) == 1 and owners[0] >= 0:
            index = int(owners[0])
            cells = np.arange(2)[:, None, None] * self.tensors[index].shape[3]
            if view := View.spanning(index, cells + channels - self._starts[index]):
                return view
        raise Unrecognised("one kind of value is spread over several layers")


@dataclass
class AnchorTable:
    """One level of the tail's outputs, arranged as a row for each anchor of each cell."""

    maps: FeatureMaps
    grid: Size
    lowest: Array
    """[anchors, columns]: the first channel that each value depends on, or -1. `highest` is the last."""
    highest: Array
    outputs: Array
    """[columns]: the output that holds each column."""
    positions: Array
    """[cells, anchors, columns]: where in that output."""
    results: list[list[Array]]
    """The tail's outputs for each probe."""

    @property
    def cells(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def anchors(self) -> int:
        return len(self.lowest)

    def gather(self, outputs: Sequence[Array]) -> Array:
        """[cells, anchors, columns]"""
        numbers = dict.fromkeys(self.outputs.tolist())
        return np.concatenate([np.ravel(outputs[i])[self.positions[..., self.outputs == i]] for i in numbers], axis=2)

    @cached_property
    def observed(self) -> Array:
        """[probes, rows, columns]: the tail's results."""
        return np.stack([self.gather(result).reshape(self.cells * self.anchors, -1) for result in self.results])

    def logits(self, channels: Array) -> Array:
        """[probes, rows, count]: the test values of [anchors, count] channels."""
        view = self.maps.view(channels)
        return np.stack([view.read(probe, self.cells, self.anchors) for probe in self.maps.probes])

    def function(self, columns: Array) -> Function | None:
        """The simple function, if any, that the tail applies to columns which each come from one channel."""
        if not np.array_equal(self.lowest[:, columns], self.highest[:, columns]):
            return None
        logits, observed = self.logits(self.lowest[:, columns]), self.observed[..., columns]
        functions: tuple[Function, ...] = ("none", "sigmoid", "softmax")
        return next((name for name in functions if np.allclose(apply(name, logits[1]), observed[1], atol=1e-3)), None)

    def shared_and_own(self, columns: Array) -> tuple[Array, Array]:
        """For columns that combine two channels: the one that all share, such as objectness, and each one's own."""
        lowest, highest = self.lowest[:, columns], self.highest[:, columns]
        return (lowest[:, :1], highest) if (lowest == lowest[:, :1]).all() else (highest[:, :1], lowest)

    def split_unchanged(self) -> tuple[Array, Array]:
        """The columns that the tail only moves, and all the others."""
        first_cell = np.concatenate([values[0, 0, 0] for values in self.maps.probes[1]])
        unchanged = np.isclose(self.observed[1, 0], first_cell[self.lowest[0]], rtol=0, atol=1e-6)
        return np.flatnonzero(unchanged), np.flatnonzero(~unchanged)


def tabulate(tail: Graph, rows: int | None = None) -> list[AnchorTable]:
    """A table for each level, finest first. `rows` is the number of anchors, needed if outputs are flat."""
    if not tail.inputs or any(len(tensor.shape) != 4 or tensor.shape[0] != 1 for tensor in tail.inputs):
        raise Unrecognised("it does not end in feature maps")
    float_tail = in_float(tail, clipping=False)
    traces = trace(float_tail)
    if traces is None:
        raise Unrecognised("its outputs mix cells")
    maps, run = FeatureMaps(tail), Runner(float_tail, kernels="reference")
    results = [run(*probe) for probe in maps.probes]
    if not all(np.isfinite(value).all() for result in results for value in result):
        raise Unrecognised("its last operators overflow")
    levels: dict[tuple[Size, int, int], list[tuple[int, Array]]] = {}
    for index, traced in enumerate(traces):
        occurrences: Counter[tuple[Size, int]] = Counter()
        for grid, positions in _blocks(traced, maps, rows):
            occurrences[grid, positions.shape[1]] += 1
            key = (grid, positions.shape[1], occurrences[grid, positions.shape[1]])
            levels.setdefault(key, []).append((index, positions))
    tables = []
    for (grid, _, _), blocks in levels.items():
        lowest = np.concatenate([traces[index].lowest.ravel()[at] for index, at in blocks], axis=2)
        highest = np.concatenate([traces[index].highest.ravel()[at] for index, at in blocks], axis=2)
        if (lowest != lowest[0]).any() or (highest != highest[0]).any():
            raise Unrecognised("its cells are not treated alike")
        outputs = np.concatenate([np.full(at.shape[2], index) for index, at in blocks])
        positions = np.concatenate([at for _, at in blocks], axis=2)
        tables.append(AnchorTable(maps, grid, lowest[0], highest[0], outputs, positions, results))
    return sorted(tables, key=lambda table: -table.cells)


def _blocks(traced: Trace, maps: FeatureMaps, rows: int | None) -> list[tuple[Size, Array]]:
    """Split one output by level, into each level's grid and [cells, anchors, columns] positions."""
    cells, indices = traced.cell.ravel(), np.arange(traced.cell.size, dtype=np.int32)
    shaped = indices.reshape(traced.cell.shape).squeeze()
    layouts = [indices.reshape(rows if rows and not indices.size % rows else indices.size, -1)]
    if shaped.ndim > 1:
        layouts = [shaped.reshape(-1, shaped.shape[-1]), shaped.reshape(len(shaped), -1).T, *layouts]
    for positions in layouts:
        varying = positions[:, cells[positions[0]] >= 0]
        if varying.size and (cells[varying] == cells[varying[:, :1]]).all():
            break
    else:
        raise Unrecognised("an output is not a table of anchors")
    owners = maps.owner(traced.lowest.ravel()[varying[:, 0]])
    blocks = []
    for owner in dict.fromkeys(owners.tolist()):
        _, height, width, _ = maps.tensors[owner].shape
        rows_of_map = np.flatnonzero(owners == owner)
        rows_of_map = rows_of_map[np.argsort(cells[varying[rows_of_map, 0]], kind="stable")]
        if not np.array_equal(
            cells[varying[rows_of_map, 0]], np.arange(height * width).repeat(len(rows_of_map) // (height * width))
        ):
            raise Unrecognised("an output leaves cells out")
        blocks.append(((height, width), positions[rows_of_map].reshape(height * width, -1, positions.shape[1])))
    return blocks


def in_float(tail: Graph, *, clipping: bool) -> Graph:
    """A float copy of the tail. Without `clipping`, clamps such as those to the image's edges are left out."""
    copy = tail.copy()
    saturating = _saturating(copy)
    for tensor in filter(holds_reals, copy.tensors()):
        if tensor.data is not None:
            tensor.data = np.asarray(tensor.real(tensor.data), np.float32).reshape(tensor.shape)
        tensor.dtype, tensor.quant = "float32", None
    for index, op in enumerate(copy.ops):
        variables = [tensor for tensor in op.inputs if not tensor.is_constant]
        op.version = op.version if op.type in MOVES else 1
        unclamped = not clipping or op in saturating
        is_real_cast = op.type in CASTS and all(map(holds_reals, (*variables, op.output)))
        if len(variables) == 1 and (is_real_cast or (op.type in CLIPS and unclamped)):
            copy.ops[index] = _copy(variables[0], op.output)
        elif op.type in ARITHMETIC | SUMS and unclamped:
            op.options.pop("fused_activation_function", None)
    return copy


def _saturating(tail: Graph) -> set[Op]:
    """The operators whose ReLU or ReLU6 only restates the quantized range of a decoded value.

    Importers restore a ReLU wherever a range starts at zero, since quantizers fold it away. In decoding, such a range
    only shows what calibration saw, and test values go beyond it. A clamp on the maps themselves may be the network's.
    """
    undecoded, found = set(tail.inputs), set()
    for op in tail.ops:
        quant, clamp = op.output.quant, op.type if op.type in CLIPS else op.activation
        if op.type in MOVES | CASTS | CLIPS and all(x in undecoded or x.is_constant for x in op.inputs):
            undecoded.update(op.outputs)
        elif quant and quant.zero_point == -128 and (clamp == "RELU" or (clamp == "RELU6" and 254 * quant.scale <= 6)):
            found.add(op)
    return found


def trace(tail: Graph) -> list[Trace] | None:
    """Find what each output value depends on, by feeding in channel and cell numbers. None if a value mixes cells."""
    run = Runner(_as_maxima(tail), kernels="reference")
    starts = np.cumsum([0, *(tensor.shape[3] for tensor in tail.inputs)])
    channels, cells = [], []
    for tensor, start in zip(tail.inputs, starts, strict=False):
        cell, channel = np.indices((tensor.size // tensor.shape[3], tensor.shape[3]), np.float32)
        channels.append(channel + np.float32(start))
        cells.append(cell)

    def extreme(labels: list[Array], sign: int) -> list[Array]:
        reached = run(*(sign * label for label in labels))
        return [np.where(value > _NO_SOURCE / 2, sign * value, -1).astype(np.int32) for value in reached]

    last_cells = extreme(cells, 1)
    if not all(map(np.array_equal, extreme(cells, -1), last_cells)):
        return None
    return list(map(Trace, extreme(channels, -1), extreme(channels, 1), last_cells))


def random_maps(tail: Graph) -> list[list[Array]]:
    """Test values for the feature maps: all zeros, then random logits."""
    rng = np.random.default_rng(0)
    return [
        [(rng.random(tensor.shape, np.float32) * 6 - 3) * np.float32(index > 0) for tensor in tail.inputs]
        for index in range(_PROBES)
    ]


def _copy(source: Tensor, target: Tensor) -> Op:
    return Op("MAXIMUM", [source, Builder().constant([_NO_SOURCE])], [target])


def _as_maxima(tail: Graph) -> Graph:
    """The tail with each computation replaced by a maximum, so that it passes on the largest label that it reads."""
    relabelled, build = tail.copy(), Builder()
    for tensor in relabelled.tensors():
        if tensor.is_constant and tensor.is_float and tensor is not ABSENT:
            tensor.data = np.full(tensor.shape, _NO_SOURCE, np.float32)
    for op in relabelled.ops:
        if op.type in MOVES:
            build.ops.append(op)
        elif op.type in SUMS:
            source, axes = _summed(op)
            greatest = build.reduce("REDUCE_MAX", source, axes)
            if greatest.size != op.output.size:
                columns = op.output.size // greatest.size
                greatest = build.op("MAXIMUM", build.reshape(greatest, (-1, 1)), np.full(columns, _NO_SOURCE))
            build.ops.append(Op("RESHAPE", [greatest, build.indices(op.output.shape)], op.outputs))
        elif len(op.inputs) == 2 and not (op.type == "DIV" and not any(t.is_constant for t in op.inputs)):
            build.ops.append(Op("MAXIMUM", op.inputs, op.outputs))
        else:
            # Each result of a softmax, fused or written out, is traced to its own logit.
            build.ops.append(_copy(data_input(op), op.output))
    return Graph(relabelled.inputs, relabelled.outputs, build.ops)


def _summed(op: Op) -> tuple[Tensor, list[int]]:
    """What a sum or a product with constant weights reads, and along which axes."""
    if op.type == "SUM":
        return op.inputs[0], op.inputs[1].value.ravel().tolist()
    if op.type == "BATCH_MATMUL" and op.inputs[0].is_constant:
        return op.inputs[1], [-1 if op.options.get("adj_y") else -2]
    return op.inputs[0], [-2 if op.options.get("adj_x") else -1]
