"""Give a command its flags, from the declarations in `edgeport.options`."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from typer import Option

from edgeport.options import DECLARATIONS, TYPES, Command, Options, choices_of, flag_of, options_of

Verbose = Annotated[bool, Option("--verbose", "-v", help="Show every finding, layer and log line.")]

Function = TypeVar("Function", bound=Callable[..., None])


def with_options(command: Command) -> Callable[[Function], Function]:
    """The function receives the command's options as keyword arguments. `--help` lists them at its `*`."""

    def extend(function: Function) -> Function:
        signature = inspect.signature(function)
        own = signature.parameters.values()
        before = [parameter for parameter in own if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
        after = [parameter for parameter in own if parameter.kind == parameter.KEYWORD_ONLY]
        parameters = [*before, *map(_parameter, options_of(command)), *after]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return extend


def _parameter(name: str) -> inspect.Parameter:
    """Typer reads switches and choices. Everything else reaches `Options.parse` as text."""
    declared, default = DECLARATIONS[name], getattr(Options(), name)
    kind: Any = list[str] | None if declared.repeated else str | None
    if choices_of(name) or TYPES[name] in (bool, bool | None):
        kind = TYPES[name]
    # A switch that is off by default needs no --no- form.
    has_negative = TYPES[name] in (bool, bool | None) and default is not False
    flags = declared.flags or (() if has_negative else (flag_of(name),))
    annotation = Annotated[kind, Option(*flags, metavar=declared.metavar, help=declared.help)]
    default = default if isinstance(default, bool) else str(default) if default else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
