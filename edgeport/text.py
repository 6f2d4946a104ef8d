"""Counts, sizes and lists of names, worded for a message."""

from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    """Such as "1 operator" or "1,024 operators"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def kib(size: int) -> str:
    return f"{size / 1024:,.1f} KiB"


def listed(words: Iterable[str], most: int = 4) -> str:
    """Such as "a, b and c", without repeats. If there are over `most` items, the last is a count: "and 5 more"."""
    unique = list(dict.fromkeys(words))
    if len(unique) > most:
        unique[most - 1 :] = [f"{len(unique) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))


def first_few(names: Sequence[str], most: int = 3) -> str:
    """Such as "a, b, c", or "a, b, c and 5 more". Repeats are kept."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def short(name: str) -> str:
    """A layer's own name. TensorFlow's converter appends, after semicolons, those of all that it folded into it."""
    first = name.split(";")[0]
    return first if len(first) <= 80 else f"...{first[-77:]}"


def size_text(size: tuple[int, int]) -> str:
    """A height and width as `--input-size` takes them."""
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"
