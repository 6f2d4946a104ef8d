"""Read the sequences of a streaming model: files with one step after another along the first axis.

`read_sequence` is the one way from a file to a sequence.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgeport.errors import BadSamples
from edgeport.graph import Array, Graph, Tensor
from edgeport.graph.states import initial_states, signal_inputs, state_pairs
from edgeport.samples import arrays
from edgeport.samples.lazy import Lazy, Sample, spread

_LEAST_STEPS_KEPT = 1024


@dataclass(frozen=True)
class Recording:
    """One sequence. Every step holds the initial state, which `streaming.feed_back` replaces after the first."""

    name: str
    steps: Sequence[Sample]

    @classmethod
    def of(cls, name: str, graph: Graph, columns: Mapping[Tensor, Sequence[Array]]) -> "Recording":
        """From each input's values at every step, in its shape. A single value is used for all steps.

        A state may be left out. Of one that is given, the first value is the initial state.
        """
        varying = {tensor: columns[tensor] for tensor in signal_inputs(graph) if len(columns[tensor]) > 1}
        if len({len(column) for column in varying.values()}) > 1:
            counts = ", ".join(f"{len(column)} for {tensor.name}" for tensor, column in varying.items())
            raise BadSamples(f"{name} has unequal numbers of steps: {counts}.", "Give each input as many, or just one.")
        fixed = initial_states(graph) | {tensor: column[0] for tensor, column in columns.items()}

        def step(index: int) -> Sample:
            return [varying[tensor][index] if tensor in varying else fixed[tensor] for tensor in graph.inputs]

        return cls(name, Lazy(range(max(map(len, varying.values()), default=1)), step))


def read_sequence(path: Path, graph: Graph) -> Recording:
    """A file's steps, in their stored type and in the inputs' shapes."""
    return Recording.of(path.name, graph, _columns(path, arrays.list_arrays(path), graph))


def read_sequences(paths: Sequence[Path], graph: Graph) -> list[Recording]:
    """A sequence for each file. The list is empty if the files hold independent samples.

    They do if the model has no state, or if they give every state for every sample.
    """
    if not state_pairs(graph):
        return []
    signals, files = signal_inputs(graph), [arrays.list_arrays(path) for path in paths]
    merged = {name: stored for file in files for name, stored in file.items()}
    one_array_each = all(len(file) == 1 for file in files) and len(merged) == len(files) > 1
    if one_array_each and all(arrays.named_for(tensor, merged) for tensor in signals):
        # Such as `audio.npy` beside `state.npy`: the files are the inputs of one sequence.
        columns = _columns(paths[0], merged, graph)
        name = " and ".join(path.name for path in paths)
        return [] if _gives_every_state(columns, graph) else [Recording.of(name, graph, columns)]
    if all(_gives_every_state(_columns(path, file, graph), graph) for path, file in zip(paths, files, strict=True)):
        return []
    return [read_sequence(path, graph) for path in paths]


def within_steps(recordings: Sequence[Recording], limit: int) -> list[Recording]:
    """About `limit` steps in all. Long sequences lose their ends, and then whole sequences are left out."""
    if sum(len(recording.steps) for recording in recordings) <= limit:
        return list(recordings)
    length = max(limit // len(recordings), min(limit, _LEAST_STEPS_KEPT))
    cut = [replace(recording, steps=recording.steps[:length]) for recording in recordings]
    return list(spread(cut, max(len(cut) * limit // sum(len(recording.steps) for recording in cut), 1)))


def _columns(path: Path, stored: Mapping[str, arrays.Stored], graph: Graph) -> dict[Tensor, Sequence[Array]]:
    """The file's values for each input that is no state, and for each state that it names."""
    signals = signal_inputs(graph)
    states = {t: array for t in graph.inputs if t not in signals and (array := arrays.named_for(t, stored))}
    others = {name: array for name, array in stored.items() if array not in states.values()}
    chosen = {tensor: arrays.choose(path, others, tensor, len(signals) == 1) for tensor in signals} | states
    unused = [each for name, each in stored.items() if each not in chosen.values() and name not in arrays.LABEL_NAMES]
    for tensor in graph.inputs:
        # A state under a wrong name would otherwise start from zero without a word.
        if tensor not in chosen and (strays := [array for array in unused if arrays.fits(array, tensor)]):
            raise BadSamples(
                f"There is no array for the input `{tensor.name}`, a state, but {strays[0]} has its shape.",
                "Save it under the input's name, or leave it out for the state to start from zero.",
            )
    return {tensor: arrays.column(array, tensor) for tensor, array in chosen.items()}


def _gives_every_state(columns: Mapping[Tensor, Sequence[Array]], graph: Graph) -> bool:
    """Whether there is a value for every state, and not just the initial one."""
    states = initial_states(graph)
    if not states.keys() <= columns.keys():
        return False
    return max(len(columns[tensor]) for tensor in states) > 1 or max(map(len, columns.values())) == 1
