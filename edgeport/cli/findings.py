"""Findings on a terminal."""

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from edgeport.cli.rerun import rerun_command
from edgeport.findings import Finding

_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}
_LAYERS_SHOWN = 3
_NAME_LENGTH = 60


def print_findings(console: Console, findings: Sequence[Finding], verbose: bool = False) -> None:
    """Each finding as its cause, where it is, and its fix. `verbose` adds every layer and all details."""
    for finding in findings:
        heading = (f"{finding.severity} [{finding.code}]", f"bold {_COLOURS[finding.severity]}")
        console.print(Text.assemble(heading, " ", printable(finding.message)))
        # A message about one operator names its type.
        if sum(finding.ops.values()) > 1:
            _line(console, "operators", ", ".join(f"{number} {kind}" for kind, number in finding.ops.items()))
        if verbose:
            for line in (*(f"layer: {layer}" for layer in finding.layers), *finding.details):
                console.print(Text(f"    {printable(line)}", style="dim"), soft_wrap=True)
        elif any(layer.split(";")[0] not in finding.message for layer in finding.layers):
            _line(console, "layers", _first_layers(finding.layers))
        _line(console, "fix", finding.fix)
        if finding.rerun:
            _line(console, "run", f"`{rerun_command(sys.argv[1:], finding.rerun)}`")
        console.print()


def printable(text: str) -> str:
    """Names come from the model, and must not reach a terminal as control sequences."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _line(console: Console, label: str, text: str) -> None:
    # A command must stay on one line to be pasted, so the terminal wraps it, not we.
    console.print(Text.assemble((f"  {label}: ", "bold"), printable(text)), soft_wrap="`edgeport" in text or None)


def _first_layers(layers: Sequence[str]) -> str:
    names = [name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 3]}..." for name in layers[:_LAYERS_SHOWN]]
    hidden = len(layers) - len(names)
    return ", ".join(names) + (f" and {hidden:,} more (--verbose lists them)" if hidden else "")
