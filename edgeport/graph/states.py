"""The state of a streaming model: outputs that the caller feeds back as inputs.

The pairs are decided once and recorded in the graph's metadata, where every later stage and both `.tflite` files find
them. A file without that record is paired by shape.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from edgeport.errors import UnreadableModel, UsageError
from edgeport.graph.layout import image_shape
from edgeport.graph.model import Array, Graph, Op, Tensor
from edgeport.options import EXPLICIT_STATE

METADATA_KEY = "edgeport_states"
_DAMAGED = "The model's record of its state is damaged.", "Convert the model again."
_VARIABLES_KEY = "edgeport_variables"
"""The pairs that were variables, by name, so that they outlast a cut. `with_states` moves them into the main record."""

Pair = tuple[Tensor, Tensor]
"""A state's input and its output."""
VariableKey = tuple[object, object]
"""A resource variable's container and name, which identify it in every subgraph."""


def state_pairs(graph: Graph) -> list[Pair]:
    """The recorded pairs, or else those that the shapes suggest."""
    recorded = _recorded(graph)
    return choose_pairs(graph, candidate_pairs(graph)) if recorded is None else recorded[0]


def state_indices(graph: Graph) -> list[tuple[int, int]]:
    """Each pair's positions among the inputs and among the outputs."""
    return [
        (graph.inputs.index(state_in), graph.outputs.index(state_out)) for state_in, state_out in state_pairs(graph)
    ]


def signal_inputs(graph: Graph) -> list[Tensor]:
    """The inputs that are no state, which the caller gives at every step."""
    states = dict(state_pairs(graph))
    return [tensor for tensor in graph.inputs if tensor not in states]


def keeps_own_state(graph: Graph) -> bool:
    """Whether the model has state in resource variables, which the runtime keeps from one call to the next."""
    return any(op.type == "VAR_HANDLE" for op in graph.ops)


def variable_keys(ops: Iterable[Op]) -> dict[Tensor, VariableKey]:
    """The resource variable that each handle stands for."""
    return {
        op.output: (op.options.get("container") or b"", op.options.get("shared_name"))
        for op in ops
        if op.type == "VAR_HANDLE"
    }


def initial_states(graph: Graph) -> dict[Tensor, Array]:
    """Each state input's real values at the start of a sequence."""
    given = nonzero_initial_states(graph)
    return {tensor: given.get(tensor, np.zeros(tensor.shape, np.float32)) for tensor, _ in state_pairs(graph)}


def nonzero_initial_states(graph: Graph) -> dict[Tensor, Array]:
    """The real initial values of the state inputs that do not start from zero."""
    if _recorded(graph) is None:
        return {}
    try:
        initial = json.loads(graph.metadata[METADATA_KEY]).get("initial", {})
        by_input = {graph.inputs[int(index)]: values for index, values in initial.items()}
        return {tensor: np.array(values, np.float32).reshape(tensor.shape) for tensor, values in by_input.items()}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UnreadableModel(*_DAMAGED) from error


def carried(state_in: Tensor, state_out: Tensor, values: Array) -> Array:
    """A state output's stored values as its input stores them. They are requantized if the two scales differ."""
    same = state_in.dtype == state_out.dtype and (state_in.is_float or state_in.quant == state_out.quant)
    return (values if same else state_in.stored(state_out.real(values))).reshape(state_in.shape)


def states_are_guessed(graph: Graph) -> bool:
    """Whether the pairs are edgeport's choice, and not the user's."""
    recorded = _recorded(graph)
    return recorded is None or recorded[1]


def with_states(graph: Graph, state_options: Sequence[str] = ()) -> Graph:
    """The graph with its pairs in its metadata. `state_options` are `--state`'s values: "IN=OUT", or "none".

    "explicit" has been applied when the model was read.
    """
    named = [text for text in state_options if text.lower() != EXPLICIT_STATE]
    if _VARIABLES_KEY in graph.metadata:
        return _with_former_variables(graph, named)
    if named:
        return record_states(graph, _named_pairs(graph, named), guessed=False)
    pairs = state_pairs(graph)
    return record_states(graph, pairs, states_are_guessed(graph)) if pairs else graph


def record_variables(graph: Graph, states: Sequence[tuple[Tensor, Tensor, Array | None]]) -> Graph:
    """Note the input, the output and any real initial values that stand for each variable, for `with_states`."""
    record = [[a.name, b.name, None if initial is None else initial.ravel().tolist()] for a, b, initial in states]
    return replace(graph, metadata=graph.metadata | {_VARIABLES_KEY: json.dumps(record).encode()})


def _with_former_variables(graph: Graph, state_options: Sequence[str]) -> Graph:
    """Record the pairs that were variables, and those among the model's own inputs and outputs."""
    metadata = dict(graph.metadata)
    inputs, outputs = ({tensor.name: tensor for tensor in ports} for ports in (graph.inputs, graph.outputs))
    pairs, initial = [], {}
    for in_name, out_name, values in json.loads(metadata.pop(_VARIABLES_KEY)):
        if in_name not in inputs:
            continue
        if out_name not in outputs or not _can_copy(inputs[in_name], outputs[out_name]):
            raise UsageError(
                f"The network reads the state `{in_name}`, but was cut before its next value, `{out_name}`.",
                f"Add --cut-at {out_name} to any other --cut-at, or keep the whole model with --outputs original.",
            )
        pairs.append((inputs.pop(in_name), outputs.pop(out_name)))
        if values is not None:
            initial[pairs[-1][0]] = np.array(values, np.float32)
    own = replace(graph, inputs=list(inputs.values()), outputs=list(outputs.values()))
    own_pairs = _named_pairs(own, state_options) if state_options else state_pairs(own)
    guessed = bool(own_pairs) and not state_options and states_are_guessed(own)
    return record_states(replace(graph, metadata=metadata), own_pairs + pairs, guessed, initial)


def record_states(
    graph: Graph, pairs: Sequence[Pair], guessed: bool, initial: Mapping[Tensor, Array] | None = None
) -> Graph:
    """Without `initial`, the states keep the initial values that are recorded for them."""
    initial = nonzero_initial_states(graph) if initial is None else initial
    record: dict[str, object] = {
        "ports": [len(graph.inputs), len(graph.outputs)],
        "pairs": sorted([graph.inputs.index(first), graph.outputs.index(second)] for first, second in pairs),
        "guessed": guessed,
    }
    if kept := {graph.inputs.index(first): initial[first].ravel().tolist() for first, _ in pairs if first in initial}:
        record["initial"] = kept
    return replace(graph, metadata=graph.metadata | {METADATA_KEY: json.dumps(record, separators=(",", ":")).encode()})


def candidate_pairs(graph: Graph) -> list[Pair]:
    """Every input and output of one shape, in a model that has other inputs and outputs too; similar names first."""
    if len(graph.inputs) < 2 or len(graph.outputs) < 2:
        return []
    candidates = [
        (state_in, state_out)
        for state_in in graph.inputs
        for state_out in graph.outputs
        if state_in.shape == state_out.shape and state_in.size > 1 and not _is_picture(state_in)
    ]
    return sorted(candidates, key=lambda pair: -SequenceMatcher(None, pair[0].name, pair[1].name).ratio())


def choose_pairs(graph: Graph, candidates: Sequence[Pair]) -> list[Pair]:
    """The earliest candidates that share no tensor, in the order of the inputs."""
    pairs: dict[Tensor, Tensor] = {}
    for state_in, state_out in candidates:
        if state_in not in pairs and state_out not in pairs.values():
            pairs[state_in] = state_out
    if pairs and len(pairs) == len(graph.inputs):
        del pairs[graph.inputs[0]]  # A filter's signal input has its output's shape too, but is not state.
    return [(state_in, pairs[state_in]) for state_in in graph.inputs if state_in in pairs]


def _is_picture(tensor: Tensor) -> bool:
    shape = image_shape(tensor.shape)
    return shape is not None and shape.channels == 3


def _recorded(graph: Graph) -> tuple[list[Pair], bool] | None:
    """The pairs, and whether they were guessed. The record no longer holds once a model has been cut."""
    if METADATA_KEY not in graph.metadata:
        return None
    try:
        record = json.loads(graph.metadata[METADATA_KEY])
        if record["ports"] != [len(graph.inputs), len(graph.outputs)]:
            return None
        pairs = [(graph.inputs[source], graph.outputs[result]) for source, result in record["pairs"]]
        return (pairs, bool(record["guessed"])) if all(_can_copy(*pair) for pair in pairs) else None
    except (LookupError, TypeError, ValueError) as error:
        raise UnreadableModel(*_DAMAGED) from error


def _can_copy(state_in: Tensor, state_out: Tensor) -> bool:
    """Whether the shapes are equal but for axes of size 1, which do not change the order of the values."""
    return [size for size in state_in.shape if size != 1] == [size for size in state_out.shape if size != 1]


def _named_pairs(graph: Graph, state_options: Sequence[str]) -> list[Pair]:
    if [text.lower() for text in state_options] == ["none"]:
        return []
    pairs: list[Pair] = []
    for text in dict.fromkeys(state_options):
        in_name, equals, out_name = text.partition("=")
        if not equals:
            raise UsageError(
                f"--state cannot be {text!r}{' beside other values' * (text.lower() == 'none')}.",
                "Write --state INPUT=OUTPUT for each pair, --state none alone, or --state explicit.",
            )
        state_in, state_out = _named(graph.inputs, in_name, "input"), _named(graph.outputs, out_name, "output")
        if not _can_copy(state_in, state_out):
            raise UsageError(
                f"The output `{out_name}` {list(state_out.shape)} cannot be fed back as the input `{in_name}` "
                f"{list(state_in.shape)}.",
                "Give --state an input and an output of one shape.",
            )
        if state_in.is_float != state_out.is_float or (not state_in.is_float and state_in.dtype != state_out.dtype):
            raise UsageError(
                f"The {state_out.dtype} output `{out_name}` cannot be fed back as the {state_in.dtype} input "
                f"`{in_name}`.",
                "Give --state an input and an output of one type.",
            )
        if any(state_in is taken_in or state_out is taken_out for taken_in, taken_out in pairs):
            raise UsageError(f"--state {text} names a tensor of an earlier pair.", "Name each input and output once.")
        pairs.append((state_in, state_out))
    return pairs


def _named(tensors: Sequence[Tensor], name: str, kind: str) -> Tensor:
    exact = [tensor for tensor in tensors if tensor.name == name]
    short = [tensor for tensor in tensors if tensor.plain_name == name]
    if exact or len(short) == 1:
        return (exact or short)[0]
    known = ", ".join(f"`{tensor.name}` {list(tensor.shape)}" for tensor in tensors)
    raise UsageError(f"--state names `{name}`, which is not an {kind} of the model.", f"Its {kind}s are {known}.")
