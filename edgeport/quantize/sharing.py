"""Group the activations that must share a scale and zero point, and choose each group's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeport.graph import Graph, Op, Quant, Tensor
from edgeport.graph.chains import chain_from
from edgeport.graph.features import feature_scalings
from edgeport.graph.ops import COMPARISONS, moving, op_types
from edgeport.quantize.headroom import expected_bounds
from edgeport.quantize.observers import Distribution
from edgeport.quantize.operators import (
    JOINS,
    SAME_SCALE,
    activations_of,
    fixed_output,
    integer_type,
    only_moves,
    smallest_scales,
)
from edgeport.quantize.ranges import (
    RangeConstraint,
    least_error,
    parameters,
    real_range,
    widest,
    without_irrelevant_tails,
)

_STEP_FUNCTIONS = COMPARISONS | op_types("CEIL", "FLOOR", "ROUND", "SIGN")
_PROBABILITY_HEADROOM = 2.0
_WIDENING_ROUNDS = 4
"""A wider scale can reach an earlier operator through a tensor that shares it."""
_OWN_SCALE_RATIO = 2.5
"""A tensor that is this many times narrower than a concatenation, and has other readers, is requantized into it."""


@dataclass(frozen=True)
class QuantSpec:
    """How an activation is stored."""

    dtype: str
    quant: Quant


@dataclass(eq=False)
class _Group:
    tensors: list[Tensor]
    dtype: str
    fixed: Quant | None
    constraints: list[RangeConstraint] = field(default_factory=list)

    @property
    def bounds(self) -> tuple[float, float]:
        return real_range(self.fixed, self.dtype) if self.fixed else widest(self.constraints)

    @property
    def width(self) -> float:
        return self.bounds[1] - self.bounds[0]


def observed_tensors(graph: Graph) -> list[Tensor]:
    """The activations that need an observer: all but those that are only moved, or that have a fixed scale."""
    readers, producers = graph.consumers(), graph.producers()

    def has_fixed_scale(tensor: Tensor) -> bool:
        return tensor in producers and fixed_output(producers[tensor], "int8") is not None

    def only_moved(tensor: Tensor) -> bool:
        return all(only_moves(op) and not (op.output.quant or op.output.is_score) for op in readers[tensor])

    free = (tensor for tensor in activations_of(graph.tensors()) if tensor.size and not has_fixed_scale(tensor))
    return [tensor for tensor in free if tensor in graph.outputs or tensor.is_score or not only_moved(tensor)]


def needs_samples(graph: Graph) -> bool:
    """False if every activation's scale is trained, fixed by its kernel, or shared with one of those."""
    return not all(group.fixed for group in _Groups(graph, {}, "int8", {}).of.values())


def choose_specs(
    graph: Graph,
    distributions: Mapping[Tensor, Distribution],
    activations: str,
    states: Sequence[tuple[Tensor, Tensor]],
    clip_penalty: float | None,
    flat_softmaxes: Mapping[Tensor, float] | None = None,
) -> dict[Tensor, QuantSpec]:
    """Each activation's spec. Where an operator needs equal specs and these differ, `apply` requantizes.

    An int8 softmax among `flat_softmaxes` gets a calibrated range in place of the kernel's own.
    """
    flat = (flat_softmaxes or {}) if activations == "int8" else {}
    overrides = {tensor: parameters(0, min(_PROBABILITY_HEADROOM * peak, 1), "int8") for tensor, peak in flat.items()}
    groups = _Groups(graph, distributions, activations, overrides)
    for state_in, state_out in states:
        groups.merge(state_in, state_out)
    specs: dict[Tensor, QuantSpec] = {}
    is_sensor_model = bool(feature_scalings(graph))
    for group in dict.fromkeys(groups.of.values()):
        if group.fixed is None and clip_penalty and group.constraints:
            quant = least_error(group.constraints, group.dtype, clip_penalty)
            quant = _with_headroom(quant, group) if is_sensor_model and group.dtype == "int8" else quant
        else:
            quant = group.fixed or parameters(*group.bounds, group.dtype)
        specs |= dict.fromkeys(group.tensors, QuantSpec(group.dtype, quant))
    _widen_for_kernels(graph, groups.of, specs, activations)
    return specs


def spec_for(tensor: Tensor, specs: Mapping[Tensor, QuantSpec], dtype: str) -> QuantSpec:
    """The spec in which a float tensor is read by an operator that computes in `dtype` and can requantize."""
    if tensor.is_constant:
        trained = tensor.quant if dtype == "int8" and tensor.quant and len(tensor.quant.scales) == 1 else None
        finite = tensor.value[np.isfinite(tensor.value)]
        low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        return QuantSpec(dtype, trained or parameters(low, high, dtype))
    own = specs[tensor]
    return own if own.dtype == dtype else QuantSpec(dtype, parameters(*real_range(own.quant, own.dtype), dtype))


def shared_spec(specs: Sequence[QuantSpec]) -> QuantSpec:
    """One spec that covers the values of several of the same type."""
    if len(set(specs)) == 1:
        return specs[0]
    bounds = np.array([real_range(each.quant, each.dtype) for each in specs])
    return QuantSpec(specs[0].dtype, parameters(float(bounds.min()), float(bounds.max()), specs[0].dtype))


def _with_headroom(quant: Quant, group: _Group) -> Quant:
    """An activation function's input is left alone, since the range search knows where that saturates."""
    plain = (each.distribution for each in group.constraints if not (each.chain or each.logit_range or each.relative))
    searched = real_range(quant, "int8")
    lows, highs = zip(searched, *map(expected_bounds, plain), strict=True)
    return quant if (min(lows), max(highs)) == searched else parameters(min(lows), max(highs), "int8")


def _widen_for_kernels(
    graph: Graph, groups: Mapping[Tensor, _Group], specs: dict[Tensor, QuantSpec], dtype: str
) -> None:
    """Raise each scale that is too small for a kernel. The zero point stays, so the range only grows."""
    ops = [op for op in graph.ops if op.outputs and op.output.is_float and integer_type(op, dtype) == dtype]
    for _ in range(_WIDENING_ROUNDS):
        widened = False
        for op in ops:
            for tensor, least in smallest_scales(op, dtype, lambda t: spec_for(t, specs, dtype).quant.scale):
                if (own := specs.get(tensor)) and own.quant.scale < 0.999 * least:
                    wider = QuantSpec(own.dtype, Quant.of(least, own.quant.zero_point))
                    specs.update(dict.fromkeys(groups[tensor].tensors, wider))
                    widened = True
        if not widened:
            return


class _Groups:
    def __init__(
        self,
        graph: Graph,
        distributions: Mapping[Tensor, Distribution],
        activations: str,
        overrides: Mapping[Tensor, Quant],
    ) -> None:
        self._readers, self._outputs = graph.consumers(), set(graph.outputs)
        self._producers = producers = graph.producers()
        self._steep = op_types("RSQRT", "LOG", "SQRT", "DIV") if activations == "int16" else op_types("RSQRT")
        self.of: dict[Tensor, _Group] = {}
        for tensor in activations_of(graph.tensors()):
            if op := producers.get(tensor):
                trained = tensor.quant if activations == "int8" else None
                dtype, fixed = activations, overrides.get(tensor) or fixed_output(op, activations) or trained
            else:
                # An input with parameters of its own takes pixels, in int8 whatever follows.
                dtype, fixed = "int8" if tensor.quant else activations, tensor.quant
            constraints = [self._constraint(tensor, distributions[tensor])] if tensor in distributions else []
            self.of[tensor] = _Group([tensor], dtype, fixed, constraints)
        for op in graph.ops:
            if (op.type in SAME_SCALE - JOINS or only_moves(op)) and not self._would_clip(op):
                tensors = activations_of(op.inputs + op.outputs)
                for tensor in tensors[1:]:
                    self.merge(tensors[0], tensor)
        for op in graph.ops:
            if op.type in JOINS and op.output.is_float:
                self._join(op)
            elif op.type in COMPARISONS and activations == "int8" and len(pair := activations_of(op.inputs)) == 2:
                # Both are compared at one scale, and requantizing them to it would round twice.
                narrow, wide = sorted((self.of[tensor] for tensor in pair), key=lambda group: group.width)
                if narrow.width * _OWN_SCALE_RATIO > wide.width and not (narrow.fixed or wide.fixed):
                    self.merge(*pair)

    def merge(self, *tensors: Tensor) -> None:
        """Give two tensors one scale, unless their types or fixed scales differ."""
        small, large = sorted((self.of[tensor] for tensor in tensors), key=lambda group: len(group.tensors))
        if small is large or small.dtype != large.dtype or (small.fixed and large.fixed and small.fixed != large.fixed):
            return
        large.tensors += small.tensors
        large.constraints += small.constraints
        large.fixed = large.fixed or small.fixed
        self.of |= dict.fromkeys(small.tensors, large)

    def _would_clip(self, op: Op) -> bool:
        """Whether a slice's trained range would be forced on the whole tensor, whose other readers need more."""
        if op.type not in moving("slice") or not (whole := self.of.get(op.inputs[0])) or whole.fixed:
            return False
        return bool(self.of[op.output].fixed) and len(self._readers[op.inputs[0]]) > 1

    def _join(self, op: Op) -> None:
        """Share the output's scale with each input that loses nothing by it. Vela then concatenates for free."""
        for tensor in activations_of(op.inputs):
            source, joined = self.of[tensor], self.of[op.output]
            has_other_readers = len(self._readers[tensor]) > 1 or tensor in self._outputs or len(source.tensors) > 1
            if source.fixed and not joined.fixed:
                shares = _covers(source, joined)
            elif not has_other_readers:
                shares = True
            else:
                # Vela copies such an input anyway, so requantizing it on the way costs no cycles.
                shares = source.width * _OWN_SCALE_RATIO > joined.width
                shares &= not joined.fixed or _covers(joined, source)
            if shares:
                self.merge(tensor, op.output)

    def _constraint(self, tensor: Tensor, distribution: Distribution) -> RangeConstraint:
        is_output = tensor in self._outputs
        ranked = any(op.is_a("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX") for op in self._readers[tensor])
        chain = chain_from(tensor, self._readers, self._outputs)
        chain = chain if chain and chain.output.is_float else None
        # Near zero these are so steep that least error would clip all the usual values to serve a few tiny ones.
        types = {op.type for op in (chain.ops if chain else self._readers[tensor])}
        steep = not types.isdisjoint(self._steep)
        # Clipping just past a threshold looks free, and then rounding puts the end of the range on its other side.
        keep_all = is_output or not types.isdisjoint(_STEP_FUNCTIONS)
        factor = tensor in self._producers and self._producers[tensor].is_a("RSQRT")
        if is_output and not tensor.is_score:
            distribution = without_irrelevant_tails(distribution)
        return RangeConstraint(distribution, chain, keep_all, keep_all or ranked or steep, tensor.logit_range, factor)


def _covers(outer: _Group, inner: _Group) -> bool:
    slack = outer.width / 128
    return outer.bounds[0] - slack <= inner.bounds[0] and inner.bounds[1] <= outer.bounds[1] + slack
