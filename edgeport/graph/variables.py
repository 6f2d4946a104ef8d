"""`--state explicit`: turn resource variables into inputs and outputs, which the NPU can read and write.

READ_VARIABLE(v) -> ... -> ASSIGN_VARIABLE(v)    becomes    v_in -> ... -> v_out

The new ports follow the model's own. No arithmetic changes, so neither do the results.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeport.errors import UnsupportedOperator
from edgeport.graph.model import Array, Graph, Op, Tensor
from edgeport.graph.states import VariableKey, keeps_own_state, record_variables, variable_keys

_FIX = "Export the model with its state as inputs and outputs, or leave out --state explicit."


@dataclass
class _State:
    name: str
    before: Tensor
    """The variable's value when a call starts."""
    after: Tensor
    initial: Array | None
    """Stored values; None if nothing initialises the variable."""


def with_explicit_state(source: Graph) -> Graph:
    """A copy without resource variables, which records the new pairs. A graph that has none is returned as it is."""
    if not keeps_own_state(source):
        return source
    graph = source.copy()
    initial_values = _remove_initialisers(graph)
    states = _needed(graph, _remove_variable_ops(graph, initial_values))
    for state in states:
        _store_as_integers(graph, state)
        _add_ports(graph, state)
    graph.prune()
    return record_variables(graph, [(state.before, state.after, _real_initial(state)) for state in states])


def _remove_initialisers(graph: Graph) -> dict[VariableKey, Array]:
    """Remove CALL_ONCE and its subgraph, and return the values that it gives the variables."""
    numbers = {op.options["init_subgraph_index"] for op in graph.ops if op.type == "CALL_ONCE"}
    values: dict[VariableKey, Array] = {}
    for number, subgraph in enumerate(graph.subgraphs, 1):
        if number in numbers:
            values |= dict(_assigned_constants(subgraph))
        elif keeps_own_state(subgraph):
            raise UnsupportedOperator(
                f"The model uses a variable in `{subgraph.name}`: a loop, a branch or a second signature.", _FIX
            )
    graph.ops = [op for op in graph.ops if op.type != "CALL_ONCE"]
    graph.subgraphs = [subgraph for number, subgraph in enumerate(graph.subgraphs, 1) if number not in numbers]
    for op in (op for own in (graph, *graph.subgraphs) for op in own.ops):
        for option, index in op.options.items():
            if option.endswith("subgraph_index"):
                op.options[option] = index - sum(number < index for number in numbers)
    return values


def _assigned_constants(initialiser: Graph) -> Iterator[tuple[VariableKey, Array]]:
    handles = variable_keys(initialiser.ops)
    constants = {tensor: tensor.value for tensor in initialiser.tensors() if tensor.is_constant}
    for op in initialiser.ops:
        if op.type == "DEQUANTIZE" and op.inputs[0] in constants:
            constants[op.output] = op.inputs[0].real(constants[op.inputs[0]]).astype(np.float32)
        elif op.type == "QUANTIZE" and op.inputs[0] in constants:
            constants[op.output] = op.output.stored(op.inputs[0].real(constants[op.inputs[0]]))
        elif op.type == "ASSIGN_VARIABLE" and op.inputs[0] in handles and op.inputs[1] in constants:
            yield handles[op.inputs[0]], constants[op.inputs[1]]
        elif op.type != "VAR_HANDLE":
            raise UnsupportedOperator(f"The model's initialisation runs {op.kind}, and not only sets constants.", _FIX)


def _remove_variable_ops(graph: Graph, initial_values: dict[VariableKey, Array]) -> list[_State]:
    """Connect each read to the value last assigned. A read before any assignment is the last call's state."""
    handles = variable_keys(graph.ops)
    at_start: dict[VariableKey, Tensor] = {}
    current: dict[VariableKey, Tensor] = {}
    aliases: dict[Tensor, Tensor] = {}
    ops = []
    for op in graph.ops:
        op.inputs = [aliases.get(tensor, tensor) for tensor in op.inputs]
        if op.type == "ASSIGN_VARIABLE" and op.inputs[0] in handles:
            current[handles[op.inputs[0]]] = op.inputs[1]
        elif op.type == "READ_VARIABLE" and op.inputs[0] in handles:
            key = handles[op.inputs[0]]
            if key not in current:
                at_start[key] = current[key] = replace(op.output, signature=None)
            if op.output in graph.outputs or op.output.quant != current[key].quant:
                ops.append(_copy(current[key], op.output))
            else:
                aliases[op.output] = current[key]
        elif not handles.keys().isdisjoint(op.inputs):
            raise UnsupportedOperator(f"The model passes a variable to {op.kind} `{op.label}`.", _FIX)
        elif op.type != "VAR_HANDLE":
            ops.append(op)
    graph.ops = ops
    return [
        _State(_port_stem(key), at_start[key], current[key], initial_values.get(key))
        for key in dict.fromkeys(handles.values())
        if key in at_start
    ]


def _port_stem(key: VariableKey) -> str:
    name = key[1].decode(errors="replace") if isinstance(key[1], bytes) else str(key[1] or "")
    return re.sub(r"\W+", "_", name).strip("_") or "state"


def _needed(graph: Graph, states: list[_State]) -> list[_State]:
    """The states that reach an output, in this call or a later one. A variable that is only read becomes a constant."""
    for state in states:
        if state.after is state.before:
            zeros = state.before.stored(np.zeros(state.before.shape, np.float32))
            state.before.data = zeros if state.initial is None else state.initial.reshape(zeros.shape)
    needed: list[_State] = []
    while True:
        reached = replace(graph, outputs=[*graph.outputs, *(state.after for state in needed)])
        reached.prune()
        used = set(reached.tensors())
        found = [state for state in states if state.before in used and not state.before.is_constant]
        if len(found) == len(needed):
            return found
        needed = found


def _store_as_integers(graph: Graph, state: _State) -> None:
    """Some converters keep a float variable between a DEQUANTIZE and a QUANTIZE of one scale. Those two cancel."""
    writer, readers = graph.producers().get(state.after), graph.consumers()[state.before]
    if writer is None or writer.type != "DEQUANTIZE" or not readers:
        return
    stored = writer.inputs[0]
    if all(
        op.type == "QUANTIZE"
        and (op.output.dtype, op.output.quant) == (stored.dtype, stored.quant)
        and op.output not in graph.outputs
        for op in readers
    ):
        state.before.dtype, state.before.quant, state.after = stored.dtype, stored.quant, stored
        state.initial = None if state.initial is None else stored.stored(state.initial)
        for op in readers:
            op.type, op.version, op.inputs = "RESHAPE", 1, _copy(state.before, op.output).inputs


def _add_ports(graph: Graph, state: _State) -> None:
    before, after = state.before, state.after
    sizes = {before.size, after.size, before.size if state.initial is None else state.initial.size}
    if after.is_constant or len(sizes) > 1 or after.dtype != before.dtype:
        fault = "is set to a constant at each call" if after.is_constant else "changes its size or type"
        raise UnsupportedOperator(f"The variable `{state.name}` {fault}.", _FIX)
    # A variable holds bytes, so the output takes the scale with which they will be read.
    is_port = after in graph.inputs or after in graph.outputs or after not in graph.producers()
    if is_port or (after.shape, after.quant) != (before.shape, before.quant):
        state.after = replace(before)
        graph.ops.append(_copy(after, state.after))
    taken, stem = {tensor.name for tensor in graph.tensors()}, state.name
    while not taken.isdisjoint((f"{stem}_in", f"{stem}_out")):
        stem += "_"
    before.name, state.after.name, state.after.signature = f"{stem}_in", f"{stem}_out", None
    graph.inputs.append(before)
    graph.outputs.append(state.after)
    for signature in graph.signatures:
        signature.inputs[before.name], signature.outputs[state.after.name] = before, state.after


def _copy(source: Tensor, result: Tensor) -> Op:
    shape = Tensor(f"{result.name}/shape", (len(result.shape),), "int32", np.array(result.shape, np.int32))
    return Op("RESHAPE", [source, shape], [result])


def _real_initial(state: _State) -> Array | None:
    """None for real zeros."""
    real = None if state.initial is None else state.before.real(state.initial)
    return real if real is not None and real.any() else None
