"""Format figures for the report and the terminal, and escape the names that come from a model."""

import re
from collections import Counter
from collections.abc import Iterable

from edgeport.npu import Compiled, chain_name
from edgeport.text import count

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, those that reverse the text after them, and a file name's undecodable bytes."""
_FORMULA = re.compile('(^|;)(?=[\\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
"""In much of Europe, a spreadsheet also starts a cell at a semicolon."""
_LONGEST_WORD = 32
_HEADING_EM, _PADDING_EM = 4, 1.2


def visible(text: str) -> str:
    return text if text.isprintable() else _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def cell(text: str) -> str:
    """Text for a CSV cell. An apostrophe keeps a spreadsheet from taking a name for a formula."""
    return text if text.isalnum() else _FORMULA.sub(lambda match: f"{match[0]}'", visible(text))


def prose(message: str) -> list[tuple[bool, str]]:
    """Split a message into pieces, each with whether it is code: an option, or text between backticks."""
    pieces = re.split(r"(`[^`]+`|(?<= )--[a-z][a-z-]*)", message)
    return [(True, piece.strip("`")) if index % 2 else (False, piece) for index, piece in enumerate(pieces)]


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def column_width(cells: Iterable[str]) -> str:
    """A CSS width in which the longest word of these cells needs no break, unless it is a very long one."""
    words = {word[:_LONGEST_WORD] for cell in cells for word in cell.split()}
    letters = max((sum(0.75 if letter.isupper() else 0.64 for letter in word) for word in words), default=0)
    return f"{max(letters, _HEADING_EM) + _PADDING_EM:.1f}em"


def shape(sides: tuple[int, ...]) -> str:
    return "x".join(map(str, sides)) or "scalar"


def placement(compiled: Compiled) -> tuple[str, str, str]:
    """The NPU's share, the total, and the rest: such as "98%", "50 operators", "1 on the CPU, 9 SiLU fused"."""
    total = compiled.npu_ops + compiled.cpu_ops
    share = 100 * compiled.npu_ops // total if total else 100
    fused = "".join(f", {number} {name} fused" for name, number in Counter(map(chain_name, compiled.fused)).items())
    return f"{share}%", count(total, "operator"), f"{compiled.cpu_ops:,} on the CPU{fused}"
