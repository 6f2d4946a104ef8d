"""The options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from typer import Option

Target = Annotated[
    str | None, Option(metavar="NAME", help="An NPU or a board from `edgeport targets`; by default ethos-u65-256.")
]
VelaIni = Annotated[Path | None, Option(metavar="FILE", help="Your own Vela configuration.")]
SystemConfig = Annotated[str | None, Option(metavar="NAME", help="Its System_Config section.")]
MemoryMode = Annotated[str | None, Option(metavar="NAME", help="Its Memory_Mode section.")]
ArenaLimit = Annotated[str | None, Option(metavar="SIZE", help="The firmware's tensor arena.")]
FlashLimit = Annotated[str | None, Option(metavar="SIZE", help="The flash that the model may take.")]
Outputs = Annotated[
    str | None,
    Option(
        metavar="LAYOUT", help="raw (cut at the last convolutions), original, or a board whose firmware reads them."
    ),
]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where the files go.", readable=False)]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="The files' stem; by default the model's.")]
Firmware = Annotated[bool, Option("--firmware", help="Also write C sources and build fragments.")]
Optimise = Annotated[Literal["speed", "size"], Option(help="Fewest cycles, or least SRAM.")]
Fuse = Annotated[bool, Option(help="Fuse SiLU and other elementwise chains into one table each.")]
Verify = Annotated[bool, Option(help="Simulate the compiled file and compare it with the int8 file.")]
Classes = Annotated[str | None, Option(metavar="A,B", help="Keep only these classes, by name or number.")]
Data = Annotated[
    Path | None,
    Option(metavar="PATH", help="Labelled samples, as for `eval`, to score the result on.", readable=False),
]
Strict = Annotated[bool, Option("--strict", help="Treat warnings as errors.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show every finding, layer and log line.")]


_HELP_ORDER = """
    calib flash_budget effort activations
    target vela_ini system_config memory_mode arena_limit flash_limit
    strict outputs firmware output name data classes state optimise fuse verify
    input_size input_shape fix_input frontend allow_code
    mean std bgr resize input_kind force_scaling keep_samples
    classifier names cut_at
    config verbose
"""
"""Options that one stage reads stand together."""

Command = TypeVar("Command", bound=Callable[..., None])


def with_options(*holders: Callable[..., None]) -> Callable[[Command], Command]:
    """Give a command the parameters of `holders` too. It receives them as keyword arguments."""

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        shared = [parameter for holder in holders for parameter in inspect.signature(holder).parameters.values()]
        order = _HELP_ORDER.split()
        if len(holders) == 1 and "mean" in [parameter.name for parameter in shared]:
            order = order[order.index("input_size") :]  # `eval` and `run` have a `data` and an `output` of their own.
        parameters = sorted([*own, *shared], key=lambda p: order.index(p.name) if p.name in order else -1)
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return extend
