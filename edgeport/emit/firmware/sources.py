"""Fill the templates from a build."""

import functools
from typing import Any

import jinja2

from edgeport.build import Build
from edgeport.emit.firmware import STATIC, text
from edgeport.emit.firmware.context import (
    C_TYPES,
    cache_bytes,
    describe_picture,
    describe_ports,
    direct_call,
    resolver_methods,
    variable_count,
)
from edgeport.emit.firmware.known_answer import known_answer
from edgeport.emit.firmware.routing import bus_routing
from edgeport.graph import Graph
from edgeport.graph.features import feature_scalings
from edgeport.graph.resizing import interpolation_spans
from edgeport.graph.states import nonzero_initial_states, state_pairs

_C_FILES = ["model.h", "async.h", "model.c", "data.c", "direct.c", "tflm.cc", "self_test.c"]
_RUNNERS = ("direct.c", "tflm.cc")
_FRAGMENTS = (".mk", ".cmake")


def generate(build: Build) -> dict[str, bytes]:
    """The contents of `firmware/`, by file name."""
    context = _common_context(build)
    if build.target.linux:
        return _render(["run.py"], context) | _static_files(_FRAGMENTS)
    compiled = build.compiled
    context |= {
        "model": compiled.model,
        "arena_bytes": compiled.arena_bytes,
        "cache_bytes": cache_bytes(compiled.graph),
        "direct": direct_call(compiled.graph, compiled.model),
        "resolver": resolver_methods(compiled.graph),
        "variables": variable_count(compiled.graph),
        "routing": bus_routing(build.target),
    }
    return _render(_C_FILES, context) | _sdk_files(context) | _static_files((".h", *_FRAGMENTS))


def _common_context(build: Build) -> dict[str, Any]:
    graph, prefix = build.graph, text.identifier(build.name)
    return {
        "name": build.name,
        "id": prefix,
        "ID": prefix.upper(),
        "target": build.target,
        "inputs": describe_ports(graph.inputs, feature_scalings(graph)),
        "outputs": describe_ports(graph.outputs),
        "states": _states(graph),
        "initial": _initial_states(graph),
        "picture": describe_picture(graph.inputs[0], build.preprocessing),
        "frame": build.frame,
        "head": build.head,
        "test": known_answer(graph, build.compiled, build.example),
    }


def _states(graph: Graph) -> list[tuple[int, int]]:
    pairs = [pair for pair in state_pairs(graph) if all(tensor.dtype in C_TYPES for tensor in pair)]
    return [(graph.inputs.index(state_in), graph.outputs.index(state_out)) for state_in, state_out in pairs]


def _initial_states(graph: Graph) -> dict[int, list[float]]:
    """By input, the stored values of each state that does not start from real zeros."""
    initial = nonzero_initial_states(graph)
    return {graph.inputs.index(tensor): tensor.stored(values).ravel().tolist() for tensor, values in initial.items()}


def _sdk_files(context: dict[str, Any]) -> dict[str, bytes]:
    """A Zephyr module, and a CMSIS-Toolbox layer for each runner that can run the model."""
    files = {f"zephyr/{name}": _fill(f"zephyr_{name}", context) for name in ("module.yml", "CMakeLists.txt")}
    shared = [name for name in _C_FILES if name not in _RUNNERS]
    for runner in _RUNNERS if context["direct"] else ["tflm.cc"]:
        layer = _fill("clayer.yml", context | {"runner": runner, "sources": [*shared, runner]})
        files[f"{context['id']}_{runner.partition('.')[0]}.clayer.yml"] = layer
    return files


def _render(names: list[str], context: dict[str, Any]) -> dict[str, bytes]:
    return {f"{context['id']}_{name}": _fill(name, context) for name in names}


def _fill(name: str, context: dict[str, Any]) -> bytes:
    return _templates().get_template(f"{name}.jinja").render(context).encode()


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("edgeport.emit.firmware"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "string": text.string,
        "real": text.real,
        "constant": text.constant,
        "hex": text.hex_lines,
        "python": ascii,
        "interpolation_spans": interpolation_spans,
    }
    return templates


def _static_files(suffixes: tuple[str, ...]) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(STATIC.iterdir()) if path.suffix in suffixes}
