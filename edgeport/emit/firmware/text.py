"""Format names, strings and numbers as C. Text from a user never goes into a comment."""

import re
import unicodedata
import zlib

_BYTES_IN_A_LINE = 20
_HEX = [f"0x{byte:02x}," for byte in range(256)]
_PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?*$@`')
"""`?` could start a trigraph, and `*` a comment for tools that read C loosely. C99 does not promise the last three."""


def identifier(name: str) -> str:
    """The prefix of a model's files and symbols."""
    word = words(name)
    return word if re.match("(?!edgeport|ethosu)[a-z]", word) else f"model_{word}"


def words(name: str) -> str:
    """A name in lower-case ASCII. A checksum stands for letters that have no such form, to keep names apart."""
    letters = [char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char)]
    parts = re.findall("[a-z0-9]+", "".join(letters).lower())
    if not parts or not "".join(letters).isascii():
        parts.append(f"{zlib.crc32(_utf8(name)):08x}")
    return "_".join(parts)


def string(text: str) -> str:
    """A C string literal. Escapes are octal, because a hexadecimal one would swallow digits that follow."""
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in _utf8(text)) + '"'


def real(value: float) -> str:
    """A C float literal. Nine significant digits identify any float32."""
    return f"{float(f'{value:.9g}')!r}f"


def constant(word: str) -> str:
    return f"EDGEPORT_{word.upper()}"


def hex_lines(content: bytes, indent: int) -> str:
    return "\n".join(
        " " * indent + "".join(map(_HEX.__getitem__, content[start : start + _BYTES_IN_A_LINE]))
        for start in range(0, len(content), _BYTES_IN_A_LINE)
    )


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")
