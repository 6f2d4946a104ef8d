"""How to read and feed a model: the keyword arguments that `convert`, `eval` and `run` share, named as their flags."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from edgeport import limits
from edgeport.errors import UsageError
from edgeport.importers import ImportOptions
from edgeport.samples import PreprocessingOptions

T = TypeVar("T")


class ModelArguments(TypedDict, total=False):
    """Each takes its flag's text too, such as `input_size="192x256"` or `input_shape=["audio=1x16000"]`."""

    input_size: int | tuple[int, int] | str | None
    input_shape: Mapping[str, Sequence[int]] | Sequence[str] | None
    fix_input: Mapping[str, float] | Sequence[str] | None
    frontend: str
    allow_code: bool
    cut_at: Sequence[str] | None
    input_kind: Literal["picture", "data"] | None
    mean: float | Sequence[float] | str | None
    std: float | Sequence[float] | str | None
    force_scaling: bool
    bgr: bool | None
    resize: Literal["letterbox", "stretch"] | None
    classifier: bool | None
    names: Path | str | None


@dataclass(frozen=True)
class ModelOptions:
    """What a model's file may leave unsaid. A file that edgeport made needs none of it."""

    importing: ImportOptions
    cut_at: tuple[str, ...]
    preprocessing: PreprocessingOptions
    names: Path | None
    """A `data.yaml`, or a text file with one class on each line."""
    classifier: bool | None = None
    """Whether the output is a score for each class; None leaves that to the evidence."""

    @classmethod
    def parse(cls, **given: Unpack[ModelArguments]) -> "ModelOptions":
        if unknown := sorted(given.keys() - ModelArguments.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        if given.get("resize") not in (None, "letterbox", "stretch"):
            raise UsageError(f"There is no way to resize called {given['resize']!r}.", "Use letterbox or stretch.")
        importing = ImportOptions(
            _option("--input-size", given.get("input_size"), _size, "192, or height first as 192x256"),
            _option("--input-shape", given.get("input_shape"), _by_name(_dimensions), "NAME=1x16000") or {},
            _option("--fix-input", given.get("fix_input"), _by_name(float), "NAME=0.5") or {},
            given.get("frontend", "native"),
            given.get("allow_code", False),
        )
        overrides = PreprocessingOptions(
            _option("--mean", given.get("mean"), _numbers, "127.5, or 123.675,116.28,103.53"),
            _option("--std", given.get("std"), _numbers, "127.5, or 58.395,57.12,57.375"),
            given.get("bgr"),
            given.get("resize"),
            given.get("input_kind"),
            given.get("force_scaling", False),
        )
        names = given.get("names")
        cut_at = tuple(_listed(given.get("cut_at") or ()))
        return cls(importing, cut_at, overrides, Path(names) if names else None, given.get("classifier"))


def _option(flag: str, value: Any, read: Callable[[Any], T], example: str) -> T | None:
    try:
        return None if value is None else read(value)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"{flag} cannot be {' '.join(map(str, _listed(value)))!r}.", f"Write it as {example}."
        ) from error


def _listed(value: Any) -> Sequence[Any]:
    return [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)


def _numbers(value: Any) -> tuple[float, ...]:
    return tuple(
        map(float, re.split(r"\s*[,\s]\s*", value.strip("[]() ")) if isinstance(value, str) else _listed(value))
    )


def _dimensions(value: Any) -> tuple[int, ...]:
    sizes = tuple(
        map(int, re.split("[x,]", value.strip("[]() ").lower()) if isinstance(value, str) else _listed(value))
    )
    if min(sizes) < 1:
        raise ValueError(value)
    return sizes


def _size(value: Any) -> tuple[int, int]:
    sizes = _dimensions(value)
    height, width = sizes * 2 if len(sizes) == 1 else sizes
    fix = "Choose a smaller size: that one needs more memory than an NPU has, or most computers."
    limits.require_within("The number of pixels in --input-size", height * width, limits.INPUT_PIXELS, fix)
    return height, width


def _by_name(read: Callable[[Any], T]) -> Callable[[Any], dict[str, T]]:
    def read_all(value: Any) -> dict[str, T]:
        pairs = value.items() if isinstance(value, Mapping) else (text.rsplit("=", 1) for text in _listed(value))
        return {name: read(setting) for name, setting in pairs}

    return read_all
