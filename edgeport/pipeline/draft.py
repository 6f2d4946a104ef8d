"""An int8 graph on its way through Vela."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeport import checks, rewrites, search
from edgeport.build import Accuracy
from edgeport.checks import conversion as rules
from edgeport.errors import Rejected
from edgeport.findings import Finding
from edgeport.graph import Array, Graph, Tensor
from edgeport.heads import Head
from edgeport.manifest import ModelMetadata, Preprocessing
from edgeport.pipeline.options import BuildOptions
from edgeport.quantize import Samples
from edgeport.samples import Lazy
from edgeport.search import Candidate, Choice
from edgeport.simulate import Verification, reads_stale_table, verify

_RANDOM_SAMPLES = 4


@dataclass(frozen=True)
class Draft:
    """A compiled model that has yet to be judged and verified."""

    choice: Choice
    preprocessing: Preprocessing | None
    head: Head | None
    samples: Samples
    findings: list[Finding]
    accuracy: Accuracy | None = None


def with_usage(graph: Graph, preprocessing: Preprocessing | None, head: Head | None) -> Graph:
    """The graph with what it takes to feed and read it in its metadata."""
    return replace(
        graph, metadata=graph.metadata | ModelMetadata(preprocessing, head.to_json() if head else None).to_metadata()
    )


def require_no_errors(findings: Sequence[Finding], strict: bool = False) -> None:
    findings = checks.promote_warnings(findings) if strict else findings
    if any(finding.severity == "error" for finding in findings):
        raise Rejected(sorted((f for f in findings if f.severity != "info"), key=lambda f: f.severity != "error"))


def compile_best(graphs: Sequence[Graph], options: BuildOptions, unfused: Sequence[Graph] = ()) -> Choice:
    """The best of several forms of one model, with a leaner schedule if the fastest overflows the arena.

    Nothing reaches Vela before it has passed the pre-flight check.
    """
    require_no_errors(checks.check_graph(graphs[0], options.target, options.source_name))
    options.progress("Compiling with Vela", 0, 1)
    # Vela 5.2 gives the U85 a quantized DIV as a plain division of integers, without its scales.
    divides = any(op.type == "DIV" and op.output.quant for op in graphs[0].ops)
    avoid = ("--ignore-ops=DIV",) if divides and "u85" in options.target.accelerator else ()
    candidates = [Candidate(graph, options.fuse, options.optimise, avoid) for graph in graphs]
    candidates += [Candidate(graph, False, options.optimise, avoid) for graph in unfused if options.fuse]

    def best(forms: Sequence[Candidate]) -> Choice:
        return search.with_less_memory(search.best_of(forms, options.target, options.optimise), options.target)

    choice = best(candidates)
    if reads_stale_table(choice.compiled.graph):
        return best([replace(form, graph=rewrites.with_table_reloads(form.graph)) for form in candidates])
    return choice


def fitted(draft: Draft, options: BuildOptions) -> Draft:
    """The draft with a finding that says so, if it fits the arena only by a leaner schedule."""
    fastest, leaner = draft.choice.fastest, draft.choice.compiled
    if fastest is None or search.overflows(leaner, options.target):
        return draft
    said = rules.compiled_for_size(fastest.cycles, fastest.arena_bytes, leaner.cycles, leaner.arena_bytes)
    return replace(draft, findings=draft.findings + said)


def verified(choice: Choice, samples: Samples, options: BuildOptions) -> Verification:
    if not options.verify:
        return Verification("not verified", "--no-verify was given")
    options.progress("Verifying", 0, 1)
    graph = choice.candidate.graph
    return verify(graph, choice.compiled.graph, Lazy(samples, graph.stored))


def random_samples(graph: Graph) -> list[list[Array]]:
    """Real values over the whole range of each input that has one. They exercise a model; they cannot calibrate it."""
    rng = np.random.default_rng(0)

    def values(tensor: Tensor) -> Array:
        if tensor.quant:
            limits = np.iinfo("int8" if tensor.is_float else tensor.dtype)
            return tensor.quant.dequantize(rng.integers(limits.min, limits.max, tensor.shape, endpoint=True))
        return rng.random(tensor.shape, np.float32) if tensor.is_float else np.zeros(tensor.shape, tensor.dtype)

    return [[values(tensor) for tensor in graph.inputs] for _ in range(_RANDOM_SAMPLES)]
