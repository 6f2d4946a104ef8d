"""Let Vela choose among graphs that compute the same."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import Event

from edgeport.errors import FusionFailed, VelaFailed
from edgeport.graph import Graph
from edgeport.hardware import Target
from edgeport.npu import Compiled, Optimise, compile_graph
from edgeport.rewrites import VARIANTS, stage_inputs, stage_outputs


@dataclass(frozen=True)
class Candidate:
    """A graph and how to compile it."""

    graph: Graph
    fuse: bool = True
    optimise: Optimise = "speed"
    vela_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    compiled: Compiled
    fastest: Compiled | None = None
    """The schedule that overflowed the arena, where `compiled` is a leaner one."""


def variants(graph: Graph, target: Target, only_two: bool = False) -> list[Graph]:
    """The graph, and it with more and more of the exact rewrites that help on some networks and NPUs."""
    forms = _in_steps(graph, VARIANTS.values())
    staged = forms[-1:]
    if cache := target.cache_bytes:
        staged = _in_steps(forms[-1], [partial(stage, cache_bytes=cache) for stage in (stage_inputs, stage_outputs)])
    if only_two:
        return [forms[-2], staged[-1]] if len(forms) > 1 else staged[:1] + staged[1:][-1:]
    return forms[:-1] + staged


def _in_steps(graph: Graph, steps: Iterable[Callable[[Graph], Graph]]) -> list[Graph]:
    forms = [graph]
    for step in steps:
        if not same_operators(following := step(forms[-1]), forms[-1]):
            forms.append(following)
    return forms


def same_operators(first: Graph, second: Graph) -> bool:
    return _outline(first) == _outline(second)


def best_of(candidates: Sequence[Candidate], target: Target, goal: Optimise) -> Choice:
    """Fewest operators on the CPU, then one that fits, then fewest cycles or least memory. The first wins a tie."""

    cancel = Event()

    def attempt(candidate: Candidate) -> Choice | VelaFailed | FusionFailed:
        try:
            compiled = compile_graph(
                candidate.graph,
                target,
                fuse=candidate.fuse,
                optimise=candidate.optimise,
                options=candidate.vela_options,
                cancel=cancel,
            )
        except (VelaFailed, FusionFailed) as error:
            return error
        return Choice(candidate, compiled)

    with ThreadPoolExecutor(min(len(candidates), os.cpu_count() or 1)) as pool:
        try:
            results = list(pool.map(attempt, candidates))
        finally:
            cancel.set()
    choices = [result for result in results if isinstance(result, Choice)]
    if not choices:
        raise next(result for result in results if not isinstance(result, Choice))
    return min(choices, key=lambda choice: _cost(choice.compiled, target, goal))


def _cost(compiled: Compiled, target: Target, goal: Optimise) -> tuple[int, ...]:
    fits = compiled.fits(target)
    if goal == "speed" and fits:
        return compiled.cpu_ops, 0, compiled.cycles, compiled.arena_bytes
    # Under a KiB of memory is not worth any cycles.
    return compiled.cpu_ops, not fits, compiled.arena_bytes // 1024, compiled.sram_bytes // 1024, compiled.cycles


def _outline(graph: Graph) -> list[tuple[object, ...]]:
    return [(op.type, op.label, *(tensor.shape for tensor in op.inputs)) for op in graph.ops]
