"""Numbers as the page words them, and a model's names as text that nothing acts on."""

import re

_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, those that reverse the text after them, and a file name's undecodable bytes."""
_FORMULA = re.compile('(^|;)(?=[\\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
"""In much of Europe, a spreadsheet also starts a cell at a semicolon."""


def visible(text: str) -> str:
    return text if text.isprintable() else _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from taking a name for a formula."""
    return text if text.isalnum() else _FORMULA.sub(lambda found: f"{found[0]}'", visible(text))


def prose(message: str) -> list[tuple[bool, str]]:
    """A finding's words in pieces, each with whether it is code: a command between backticks, or an option."""
    pieces = re.split(r"(`[^`]+`|(?<= )--[a-z][a-z-]*)", message)
    return [(True, piece.strip("`")) if index % 2 else (False, piece) for index, piece in enumerate(pieces)]


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def shape(sides: tuple[int, ...]) -> str:
    return "x".join(map(str, sides)) or "scalar"
