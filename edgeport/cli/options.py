"""The commands' flags, from the declarations in `edgeport.options`, and their defaults from `edgeport.toml`."""

import difflib
import inspect
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Context, Option

from edgeport.errors import UsageError
from edgeport.options import (
    DECLARATIONS,
    TYPES,
    Command,
    Options,
    choices_of,
    flag_of,
    flag_text,
    names_a_path,
    options_of,
    repeated_texts,
)

Verbose = Annotated[bool, Option("--verbose", "-v", help="Show every finding, layer and log line.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
AnyModel = Annotated[Path, Argument(help="A source model, or a float, int8 or compiled .tflite file.", readable=False)]
Function = TypeVar("Function", bound=Callable[..., None])
_DEFAULT_CONFIG = Path("edgeport.toml")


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


def _load_config(context: Context, path: Path | None) -> Path | None:
    path = path or (_DEFAULT_CONFIG if _DEFAULT_CONFIG.is_file() else None)
    if path is None:
        return None
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}.", 'It holds lines such as target = "himax-we2".') from error
    assert context.parent is not None
    # `compile` passes over the keys that only `convert` takes, so that one file serves both.
    convert = context.parent.command.get_command(context, "convert")  # type: ignore[attr-defined]
    known = [parameter.name for parameter in convert.params if parameter.name != "config"]
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    for key in settings:
        if key not in known:
            likely = "".join(f"Did you mean {guess}? " for guess in difflib.get_close_matches(key, known, 1))
            raise UsageError(f"{path} has an unknown key, {key!r}.", f"{likely}Keys are the long options of `convert`.")
    context.default_map = {key: _as_flag(key, value, path.parent) for key, value in settings.items()}
    return path


def _as_flag(key: str, value: Any, folder: Path) -> Any:
    """A value from the TOML file, as it would be typed on the command line."""
    if names_a_path(key, value):
        return str(folder / str(value))
    declared = DECLARATIONS.get(key)
    if declared and declared.repeated:
        return repeated_texts(value)
    return value if isinstance(value, bool) else flag_text(value, declared.separator if declared else "x")


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE", callback=_load_config, is_eager=True, help="Options in a TOML file; by default ./edgeport.toml."
    ),
]
