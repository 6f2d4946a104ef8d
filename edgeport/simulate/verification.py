"""Verify a compiled model against the int8 model that it was made from."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from edgeport.errors import CannotRun
from edgeport.graph import Array, Graph, Op, Tensor
from edgeport.graph.states import keeps_own_state
from edgeport.samples.sequences import Recording
from edgeport.simulate.constants import Filters, LookupTables
from edgeport.simulate.hardware.faults import Corrupt, NotModelled
from edgeport.simulate.hardware.memory import Filter, Probe
from edgeport.simulate.reference import loadable, reference_values, work
from edgeport.simulate.simulator import Arena, Program
from edgeport.simulate.streams import simulate_stretches, stretches
from edgeport.simulate.tracer import Tracer

MOST_SAMPLES = 16
_MACS_PER_ELEMENT = 50
"""What an element costs to scale, store and compare, in multiply-accumulates of the reference kernels."""
_BUDGET = 1.3e9
"""The work that decides the number of samples: about a second of the reference kernels."""
_REFERENCE_LIMIT = 6e10
_SIMULATION_LIMIT = 5e11


@dataclass(frozen=True)
class Verification:
    status: Literal["bit-exact", "close", "differs", "not verified"]
    reason: str
    """A clause without a full stop, to follow the status and a colon."""
    layer: str | None = None
    """The first source layer that differs, if the status is "differs"."""
    samples: int = 0
    largest_difference: float | None = None
    """Between the two models' outputs, as they are stored: in steps, for integers."""
    differing_share: float | None = None
    """Of output values, from 0 to 1."""
    rounded_layers: tuple[str, ...] = ()
    """The source layers that Vela rounds differently, if the status is "close"."""

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"rounded_layers": list(self.rounded_layers)}


class _Constants(Probe):
    """Collects the filters and lookup tables that operations really use."""

    def __init__(self) -> None:
        self.filters: dict[tuple[int, bytes, bytes], Filter] = {}
        self.tables: dict[bytes, Array] = {}

    def convolving(self, used: Filter) -> None:
        self.filters[id(used.weights), used.bias.tobytes(), used.scales.tobytes()] = used

    def looked_up(self, values: Array, table: Array | None) -> Array:
        if table is not None:
            self.tables[table.tobytes()] = table
        return values


def verify(
    int8_graph: Graph, compiled_graph: Graph, samples: Sequence[Sequence[Array]], recordings: Sequence[Recording] = ()
) -> Verification:
    """Each sample has one array for each input, as stored. The first few are used: the larger the model, the fewer.

    A streaming model that is given `recordings`, of real values, runs over stretches of those instead.

    A divergence, a corrupt stream and a mode that is not modelled are all results, for the caller to judge.
    """
    macs, elements = work(int8_graph)
    cost = macs + _MACS_PER_ELEMENT * elements
    if cost > _SIMULATION_LIMIT:
        return Verification("not verified", f"{macs / 1e9:.0f} GMAC a sample is too much to simulate")
    if not len(samples) or not int8_graph.inputs:
        return Verification("not verified", "there is no sample to run")
    if _ports(int8_graph) != _ports(compiled_graph):
        return Verification("differs", "the two models' inputs and outputs have different types or sizes")
    chosen = [samples[index] for index in range(min(len(samples), MOST_SAMPLES, max(int(_BUDGET // (cost + 1)), 1)))]
    inputs = [
        np.stack([np.asarray(value, tensor.dtype).reshape(tensor.shape) for value in values])
        for tensor, values in zip(int8_graph.inputs, zip(*chosen, strict=True), strict=True)
    ]
    try:
        source, program = loadable(int8_graph), Program(compiled_graph)
        # Each step is compared by itself, which a state inside the model does not allow.
        if recordings and not keeps_own_state(source) and cost <= _REFERENCE_LIMIT:
            return _verify_stream(source, program, recordings, cost)
        return _Comparison(source, program, inputs, cost).verdict()
    except Corrupt as fault:
        return Verification("differs", f"the compiled model is corrupt: {fault}")
    except NotModelled as fault:
        return Verification("not verified", f"the simulator does not model {fault}")
    except CannotRun as error:
        return Verification("not verified", error.message.rstrip("."))


def _verify_stream(source: Graph, program: Program, recordings: Sequence[Recording], cost: int) -> Verification:
    """The compiled model feeds back its own state, and the int8 model is given the same inputs at every step."""
    runs = stretches(source, recordings, int(_BUDGET // (cost + 1)))
    try:
        inputs, outputs = simulate_stretches(source, program, runs)
    except (Corrupt, CannotRun):
        first_steps = [np.stack(values) for values in zip(*(run[0] for run in runs), strict=True)]
        if (result := _Comparison(source, program, first_steps, cost).verdict()).status == "differs":
            return result  # It names the layer.
        raise
    result = _Comparison(source, program, inputs, cost).verdict(outputs)
    if result.status in ("bit-exact", "close"):
        return replace(result, reason=f"{result.reason}, over {result.samples} steps with the state fed back")
    return result


def _ports(graph: Graph) -> list[list[tuple[str, int]]]:
    return [[(tensor.dtype, tensor.size) for tensor in ports] for ports in (graph.inputs, graph.outputs)]


class _Comparison:
    def __init__(self, source: Graph, program: Program, inputs: Sequence[Array], cost: int) -> None:
        self._source, self._program, self._inputs, self._cost = source, program, inputs, cost
        self._samples = len(inputs[0])
        self._tables = LookupTables(source)

    def verdict(self, streamed: Sequence[Array] | None = None) -> Verification:
        """`streamed` are the outputs that the same inputs gave in an arena that earlier steps had used."""
        constants = _Constants()
        try:
            outputs = self._program.run(self._arena(constants), self._inputs)
        except Corrupt as fault:
            return self._differs(self._interrupted_layer(), f"the compiled model is corrupt: {fault}")
        except CannotRun as error:
            self._reference()  # Raises too, unless it was Vela that broke the operator.
            return self._differs(
                self._interrupted_layer(), f"it runs in the int8 model only. {error.message.rstrip('.')}"
            )
        if streamed and any(
            actual.tobytes() != fresh.tobytes() for actual, fresh in zip(streamed, outputs, strict=True)
        ):
            return self._differs(None, "its results depend on what the step before left in the arena")
        wrong = Filters(self._source).first_wrong(constants.filters.values())
        wrong = wrong or self._tables.first_wrong(list(constants.tables.values()))
        try:
            reference = self._reference()
        except CannotRun as error:
            reason = f"its weights and tables were checked, but not its results: {error.message.rstrip('.')}"
            return self._differs(*wrong) if wrong else Verification("not verified", reason)
        errors = np.concatenate([_errors(reference, *pair) for pair in zip(self._source.outputs, outputs, strict=True)])
        if errors.any():
            result = self._trace(reference, wrong)
        elif wrong:
            result = self._differs(*wrong)
        else:
            result = Verification("bit-exact", "every output equals the int8 model's")
        largest, share = errors.max(initial=0).item(), int(np.count_nonzero(errors)) / max(errors.size, 1)
        if result.status == "close":
            result = replace(result, reason=f"{result.reason}; {share:.2%} of outputs differ, by at most {largest:g}")
        return replace(result, samples=self._samples, largest_difference=largest, differing_share=round(share, 6))

    def _trace(self, reference: Mapping[Tensor, Array], wrong: tuple[Op, str] | None) -> Verification:
        tracer = Tracer(self._source, reference, self._tables.chains)
        outputs = self._program.run(self._arena(tracer), self._inputs)
        failed = [t for t, v in zip(self._source.outputs, outputs, strict=True) if _errors(reference, t, v).any()]
        if failed:
            op = tracer.first_unconfirmed(failed, interrupted=False)
            if wrong and (op is None or _is_evident(self._source, wrong, op)):
                return self._differs(*wrong)
            return self._differs(op, "its result is further from the reference kernels' than rounding explains")
        if wrong:
            return self._differs(*wrong)
        ops = [op for op in self._source.ops if op in tracer.rounded]
        kinds = ", ".join(sorted({op.kind for op in ops}))
        return Verification(
            "close", f"Vela rounds {kinds} differently", rounded_layers=tuple(dict.fromkeys(op.label for op in ops))
        )

    def _interrupted_layer(self) -> Op | None:
        with suppress(CannotRun):
            tracer = Tracer(self._source, self._reference(), self._tables.chains)
            with suppress(Corrupt, CannotRun):
                self._program.run(self._arena(tracer), self._inputs)
            return tracer.first_unconfirmed(self._source.outputs, interrupted=True)
        return None

    def _reference(self) -> dict[Tensor, Array]:
        if self._cost > _REFERENCE_LIMIT:
            raise CannotRun("the reference kernels would take minutes over a model of this size", "")
        return reference_values(self._source, self._inputs)

    def _arena(self, probe: Probe) -> Arena:
        return Arena(self._program.graph, self._samples, probe)

    def _differs(self, op: Op | None, problem: str) -> Verification:
        if op is None:
            return Verification("differs", problem, samples=self._samples)
        return Verification("differs", f"first at {op.label} ({op.kind}): {problem}", op.label, self._samples)


def _is_evident(source: Graph, wrong: tuple[Op, str], traced: Op) -> bool:
    """A wrong constant is the better explanation, unless the results went wrong before its layer."""
    return source.ops.index(wrong[0]) <= source.ops.index(traced)


def _errors(reference: Mapping[Tensor, Array], tensor: Tensor, values: Array) -> Array:
    if tensor not in reference or reference[tensor].size != values.size:
        raise NotModelled(f"outputs whose shape depends on the input, such as {tensor.name}")
    expected, actual = (
        np.nan_to_num(array.ravel().astype(np.float64), nan=1e30) for array in (reference[tensor], values)
    )
    return np.asarray(np.abs(expected - actual))
