"""Mixed precision: which tensors change type together, which operators follow them, and what int8 costs each.

An operator computes in int16 if it writes or reads an int16 tensor, since no kernel takes one type and gives the other.
`apply` requantizes where the two types meet.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport.graph import Array, Builder, Graph, Op, Tensor
from edgeport.graph.states import state_pairs
from edgeport.progress import Progress
from edgeport.quantize.activation_functions import table_chains
from edgeport.quantize.apply import Int16Plan
from edgeport.quantize.calibration import Samples
from edgeport.quantize.objective import error_costs, output_error, unsaturated
from edgeport.quantize.operators import SAME_SCALE, activations_of, only_moves
from edgeport.quantize.ranges import real_range
from edgeport.quantize.sharing import QuantSpec
from edgeport.runtime import Runner
from edgeport.samples.streaming import real_outputs, recordings_of

_FIRST_BLOCKS = 12


@dataclass(frozen=True)
class Block:
    """Neighbouring tensors that are widened together, and the error at the outputs if they alone are int8."""

    tensors: frozenset[Tensor]
    error: float


class OutputError:
    """Runs a graph on the samples, or over their sequences, and weighs how its results differ from float's."""

    def __init__(self, graph: Graph, samples: Samples) -> None:
        states = [state_out for _, state_out in state_pairs(graph)]
        # A state's error matters only as far as it reaches the other outputs.
        self._indices = [i for i, tensor in enumerate(graph.outputs) if tensor not in states]
        self._indices = self._indices or list(range(len(graph.outputs)))
        self._tensors, self._samples = [graph.outputs[index] for index in self._indices], samples
        self._expected = self._results(graph)
        self._costs = error_costs(self._tensors, self._expected)

    def __call__(self, graph: Graph) -> float:
        with np.errstate(all="ignore"):
            error = output_error(self._costs, self._expected, self._results(graph)) / len(self._expected[0])
        return float(np.nan_to_num(error, nan=1e30, posinf=1e30))

    def _results(self, graph: Graph) -> list[Array]:
        runner = Runner(graph)
        recordings = recordings_of(self._samples)
        streamed = (outputs for recording in recordings for outputs in real_outputs(graph, runner, recording))
        steps = streamed if recordings else (runner.real(*sample) for sample in self._samples)
        results = [[outputs[index] for index in self._indices] for outputs in steps]
        stacks = (np.array(values, np.float32) for values in zip(*results, strict=True))
        return [unsaturated(tensor, stack) for tensor, stack in zip(self._tensors, stacks, strict=True)]


def int16_operators(graph: Graph, tensors: Collection[Tensor]) -> set[Op]:
    return {op for op in graph.ops if any(tensor in tensors for tensor in (*op.inputs, *op.outputs))}


def with_int16_only(plan: Int16Plan, graph: Graph, names: Collection[str]) -> Int16Plan:
    """The plan with everything in int8 but the named tensors and their operators."""
    tensors = {tensor for tensor in activations_of(graph.tensors()) if tensor.name in names}
    in_int8 = plan.in_int8 | (set(graph.ops) - int16_operators(graph, tensors))
    return replace(plan, in_int8=in_int8, int8_ports=frozenset(activations_of(graph.inputs + graph.outputs)) - tensors)


def tensor_groups(graph: Graph, specs: Mapping[Tensor, QuantSpec]) -> list[list[Tensor]]:
    """The tensors that an int16 model has in int16, in order of execution, grouped where one type must serve.

    That is around an operator that only moves data, along an activation function, and from a state's output to its
    input.
    """
    tensors = [tensor for tensor in activations_of(graph.tensors()) if specs[tensor].dtype == "int16"]
    group_of = {tensor: [tensor] for tensor in tensors}
    links = [op.inputs + op.outputs for op in graph.ops if op.type in SAME_SCALE or only_moves(op)]
    links += [[chain.input, *(op.output for op in chain.ops)] for chain in table_chains(graph)]
    for link in (*links, *map(list, state_pairs(graph))):
        members = [tensor for tensor in link if tensor in group_of]
        for tensor in members[1:]:
            if (group := group_of[tensor]) is not (joined := group_of[members[0]]):
                joined += group
                group_of |= dict.fromkeys(group, joined)
    return list({id(group_of[tensor]): group_of[tensor] for tensor in tensors}.values())


def measure_blocks(
    graph: Graph,
    groups: Sequence[list[Tensor]],
    int8_specs: Mapping[Tensor, QuantSpec],
    error_of: Callable[[Graph], float],
    most_runs: int,
    progress: Progress,
) -> list[Block]:
    """Round a run of groups at a time to int8 in the float graph, and keep halving the run with the largest error.

    So a few dozen runs find the culprits among hundreds of groups. An input's group is always measured alone.
    """
    inputs = set(graph.inputs)
    at_inputs = [group for group in groups if not inputs.isdisjoint(group)]
    inner = [group for group in groups if inputs.isdisjoint(group)]
    # A lookup table does not round between the operators that it stands for.
    exact = {op.output for chain in table_chains(graph) for op in chain.ops[:-1]}
    runs = 0

    def measured(part: Sequence[list[Tensor]]) -> tuple[float, Sequence[list[Tensor]]]:
        nonlocal runs
        progress("Finding what int8 harms", min(runs := runs + 1, most_runs), most_runs)
        rounded = {tensor: int8_specs[tensor] for group in part for tensor in group if tensor not in exact}
        return error_of(_with_rounding(graph, rounded)), part

    length = 1 if len(groups) <= most_runs else max(-(-len(inner) // _FIRST_BLOCKS), 1)
    parts = [measured(inner[start : start + length]) for start in range(0, len(inner), length)]
    while runs < most_runs and (divisible := [index for index, (_, part) in enumerate(parts) if len(part) > 1]):
        worst = max(divisible, key=lambda index: parts[index][0])
        part = parts[worst][1]
        parts[worst : worst + 1] = measured(part[: len(part) // 2]), measured(part[len(part) // 2 :])
    parts += [measured([group]) for group in at_inputs]
    return [Block(frozenset(tensor for group in part for tensor in group), error) for error, part in parts]


def _with_rounding(graph: Graph, specs: Mapping[Tensor, QuantSpec]) -> Graph:
    """The float graph with fake quantization after each of these tensors."""
    b, rounded = Builder(), dict[Tensor, Tensor]()

    def add_rounding(tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if spec := specs.get(tensor):
                low, high = real_range(spec.quant, spec.dtype)
                clipped = b.op("MINIMUM", b.op("MAXIMUM", tensor, low), high)
                steps = b.op("ROUND", b.op("MUL", clipped, 1 / spec.quant.scale))
                rounded[tensor] = b.op("MUL", steps, spec.quant.scale)

    add_rounding(graph.inputs)
    for op in graph.ops:
        b.ops.append(replace(op, inputs=[rounded.get(tensor, tensor) for tensor in op.inputs]))
        add_rounding(op.outputs)
    return replace(graph, ops=b.ops, outputs=[rounded.get(tensor, tensor) for tensor in graph.outputs])
