"""A lazy sequence, so that memory does not grow with the number of samples."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

from edgeport.graph import Array

T = TypeVar("T")

Sample = list[Array]
"""One array for each of a graph's inputs, in its shape."""


class Lazy(Sequence[T]):
    """`load(key)` for each key, computed whenever it is asked for."""

    def __init__(self, keys: Sequence[Any], load: Callable[[Any], T]) -> None:
        self._keys = keys
        self._load = load

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[T]:
        return map(self._load, self._keys)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Lazy[T]": ...
    def __getitem__(self, index: int | slice) -> "T | Lazy[T]":
        return Lazy(self._keys[index], self._load) if isinstance(index, slice) else self._load(self._keys[index])


def spread(items: Sequence[T], limit: int | None) -> Sequence[T]:
    """At most `limit` items, evenly spaced: sorted samples are often grouped by class."""
    if limit is None or len(items) <= limit:
        return items
    return Lazy([index * len(items) // limit for index in range(limit)], items.__getitem__)
