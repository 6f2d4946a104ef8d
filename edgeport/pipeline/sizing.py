"""For a model that overflows the arena: an input size that was compiled and found to fit."""

from dataclasses import replace

from edgeport import search
from edgeport.checks.subject import kib
from edgeport.findings import Finding
from edgeport.importers.network import Network
from edgeport.npu import Compiled
from edgeport.pipeline.draft import Draft, random_samples
from edgeport.pipeline.options import BuildOptions
from edgeport.pipeline.quantizing import lowered
from edgeport.pipeline.shaping import picture_input, shape
from edgeport.quantize import Recipe, quantize
from edgeport.search import Candidate


def with_size_advice(findings: list[Finding], draft: Draft, network: Network, options: BuildOptions) -> list[Finding]:
    picture = picture_input(draft.choice.candidate.graph)
    if picture is None or not search.overflows(draft.choice.compiled, options.target):
        return findings
    # Memory does not depend on the numbers, so the quickest calibration will do.
    activations = "int16" if any(t.dtype == "int16" for t in draft.choice.candidate.graph.tensors()) else "int8"
    recipe = Recipe(activations, caution=None, equalise=False, correct_bias=False, drift_samples=0)

    def compile_at(size: tuple[int, int]) -> Compiled:
        options.progress("Finding a size that fits", 0, 1)
        graph = shape(network, size, options).graph
        graph = lowered(graph, draft.preprocessing if draft.accuracy else None, options)
        graph = quantize(graph, random_samples(graph)[:1], recipe) if draft.accuracy else graph
        fastest = search.best_of([Candidate(graph, options.fuse, options.optimise)], options.target, options.optimise)
        return search.with_less_memory(fastest, options.target).compiled

    found = search.input_size_that_fits(picture[:2], draft.choice.compiled, options.target, compile_at)
    fix = "Vela's size options were tried, and no smaller input was found that fits: use a narrower model."
    if found:
        (height, width), compiled = found
        size = height if height == width else f"{height}x{width}"
        fix = (
            f"Convert with --input-size {size}: that was compiled too, and fits with an arena of "
            f"{kib(compiled.arena_bytes)}. Vela's size options alone were not enough."
        )
    return [replace(finding, fix=fix) if finding.code == "arena-overflow" else finding for finding in findings]
