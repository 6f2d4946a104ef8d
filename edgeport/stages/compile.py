"""Stages: rewrite the integer graph without changing its results, check it, and run Vela on it."""

from dataclasses import replace
from threading import Event

from edgeport import checks
from edgeport.job import Job
from edgeport.model import Model
from edgeport.npu import Compiled, compile_graph
from edgeport.options import Optimise
from edgeport.rewrites import VARIANTS


def rewrite(model: Model, variant: str, job: Job) -> Model:
    return replace(model, graph=VARIANTS[variant](model.graph, job.target))


def check_before_vela(model: Model, job: Job) -> None:
    checks.require_no_errors(checks.check_graph(model.graph, job.target, job.source_name))


def compile(
    model: Model, job: Job, fuse: bool, optimise: Optimise, arena_cache_size: int | None, cancel: Event
) -> Compiled:
    """Setting `cancel` stops Vela."""
    flags = []
    # Vela 5.2 gives the U85 a quantized DIV as a plain division of integers, without its scales.
    if job.target.family == "ethos-u85" and any(op.type == "DIV" and op.output.quant for op in model.graph.ops):
        flags.append("--ignore-ops=DIV")
    if arena_cache_size is not None:
        flags.append(f"--arena-cache-size={arena_cache_size}")
    return compile_graph(model.graph, job.target, fuse=fuse, optimise=optimise, options=flags, cancel=cancel)
