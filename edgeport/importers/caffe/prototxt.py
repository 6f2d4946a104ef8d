"""Protobuf's text format without a schema, since every fork of Caffe has a schema of its own."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_TOKEN = re.compile(r"""#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|\S""")
_CLOSERS = {"{": "}", "<": ">"}
_DEEPEST = 32


class Word(str):
    """A value without quotes: a member of an enumeration."""


class Message(dict[str, list[Any]]):
    """Each field's values: messages, strings, words, numbers or truth values."""

    def one(self, field: str, default: Any = None) -> Any:
        return (self.get(field) or [default])[-1]

    def all(self, field: str) -> list[Any]:
        return self.get(field, [])

    def part(self, field: str) -> "Message":
        return Message(self.one(field, {}))

    def text(self) -> str:
        return "".join(f"{field}{_written(value)}\n" for field, values in self.items() for value in values)


def parse(text: str) -> Message:
    """Raises ValueError with the line of the first fault."""
    line, tokens = 1, []
    for number, content in enumerate(text.splitlines(), 1):
        tokens += [(number, token) for token in _TOKEN.findall(content) if token[0] not in "#,;"]

    def stream() -> Iterator[str]:
        nonlocal line
        for number, token in tokens:
            line = number
            yield token

    try:
        return _message(stream(), "", 0)
    except ValueError as error:
        raise ValueError(f"line {line} has {error}") from error


def _message(tokens: Iterator[str], closer: str, depth: int) -> Message:
    if depth > _DEEPEST:
        raise ValueError("braces nested too deeply")
    message = Message()
    while (field := next(tokens, "")) != closer:
        if not field.isidentifier():
            raise ValueError(f"{field!r} where a field's name belongs" if field else "a brace that is never closed")
        token = next(tokens, "")
        if token not in (":", *_CLOSERS):
            raise ValueError(f"no colon after {field!r}")
        token = next(tokens, "") if token == ":" else token
        items = iter(lambda: next(tokens, ""), "]") if token == "[" else [token]
        message.setdefault(field, []).extend(
            _message(tokens, _CLOSERS[item], depth + 1) if item in _CLOSERS else _scalar(item) for item in items
        )
    return message


def _scalar(token: str) -> Any:
    if len(token) > 1 and token[0] in "\"'":
        return re.sub(r"\\(.)", r"\1", token[1:-1])
    if token.lower() in ("true", "false"):
        return token.lower() == "true"
    if token.isidentifier():
        return Word(token)
    with suppress(ValueError):
        return int(token)
    with suppress(ValueError):
        return float(token.rstrip("fF"))
    raise ValueError(f"{token!r} where a value belongs")


def _written(value: Any) -> str:
    if isinstance(value, Message):
        return f" {{\n{value.text()}}}"
    return f": {value if isinstance(value, Word) else json.dumps(value, ensure_ascii=False)}"
