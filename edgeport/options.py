"""Every option, declared once. The command line, `edgeport.toml` and the Python functions all read these declarations.

Options are grouped by the stage that reads them. In Python an option takes its flag's text or a plain value:
`input_size="192x256"` and `input_size=(192, 256)` are the same. This module must not import NumPy: `--help` loads it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from math import isfinite
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from edgeport import limits
from edgeport.errors import UsageError

Command = Literal["convert", "compile", "check", "eval", "run", "explore"]
Effort = Literal["fast", "default", "max"]
Activations = Literal["int8", "mixed", "int16"]
Optimise = Literal["speed", "size"]
EXPLICIT_STATE = "explicit"

_CONVERT: tuple[Command, ...] = ("convert",)
_BUILD: tuple[Command, ...] = ("convert", "compile")
_TARGETED: tuple[Command, ...] = ("convert", "compile", "check")
_READING: tuple[Command, ...] = ("convert", "eval", "run")


@dataclass(frozen=True)
class Declaration:
    """What is known of an option besides its name, type and default, which are those of its dataclass field."""

    commands: tuple[Command, ...]
    help: str
    metavar: str | None = None
    parse: Callable[[Any], Any] | None = None
    """Turns the flag's text, or a Python value, into the field's value. It raises ValueError for a bad one."""
    example: str = ""
    """Completes "Write it as", in the message about a bad value."""
    is_path: bool = False
    """A path in `edgeport.toml` is relative to that file, and `edgeport fingerprint` covers what it leads to."""
    repeated: bool = False
    separator: str = "x"
    """Joins a list in `edgeport.toml` into the flag's text."""
    flags: tuple[str, ...] = ()
    """Its spellings, where they do not follow from its name."""


def _option(default: Any, commands: tuple[Command, ...], help: str, metavar: str | None = None, **more: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"declared": Declaration(commands, help, metavar, **more)})


def parse_size(text: int | str) -> int:
    """Bytes. KB and MB mean KiB and MiB, as they do in linker scripts and the data sheets of microcontrollers."""
    text, count = str(text).strip().lower(), 0
    if re.fullmatch(r"0x[0-9a-f]{1,12}", text):
        count = int(text, 16)
    elif found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([kmg])i?)?b?", text):
        count = int(Decimal(found[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}[found[2]])
    if not count:
        raise UsageError(f"{text!r} is not a size.", "Give a positive number of bytes, or one like 1900KiB or 2MiB.")
    return count


def _items(value: Any) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str) or not hasattr(value, "__iter__") else tuple(value)


def _numbers(value: Any) -> tuple[float, ...]:
    items = re.split(r"\s*[,\s]\s*", value.strip("[]() ")) if isinstance(value, str) else _items(value)
    return tuple(map(float, items))


def _dimensions(value: Any) -> tuple[int, ...]:
    items = re.split("[x,]", value.strip("[]() ").lower()) if isinstance(value, str) else _items(value)
    if min(sizes := tuple(map(int, items))) < 1:
        raise ValueError(value)
    return sizes


def _picture_size(value: Any) -> tuple[int, int]:
    sizes = _dimensions(value)
    height, width = sizes * 2 if len(sizes) == 1 else sizes
    fix = "Choose a smaller size: that one needs more memory than an NPU has, or most computers."
    limits.require_within("The number of pixels in --input-size", height * width, limits.INPUT_PIXELS, fix)
    return height, width


def _camera_size(value: Any) -> tuple[int, int]:
    width, height = _dimensions(value)
    if max(width, height) >= 1 << 16:  # The generated C holds each in 16 bits.
        raise ValueError(value)
    return width, height


def _by_name(parse: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    """A parser for NAME=VALUE texts, or for a mapping."""

    def parse_all(value: Any) -> dict[str, Any]:
        pairs = value.items() if isinstance(value, Mapping) else (text.rsplit("=", 1) for text in _items(value))
        return {name: parse(setting) for name, setting in pairs}

    return parse_all


def _class_list(value: Any) -> tuple[str | int, ...]:
    return tuple(part for part in value.split(",") if part.strip()) if isinstance(value, str) else tuple(value)


def _names(value: Any) -> tuple[str, ...]:
    return tuple(str(name).strip() for name in _class_list(value))


def _hop(value: Any) -> int:
    if (hop := int(str(value))) < 1:
        raise ValueError(value)
    return hop


def _rate(value: Any) -> float:
    if not 0 < (rate := float(value)) < 1e6:
        raise ValueError(value)
    return rate


def _file(value: Any) -> Path | None:
    return Path(value) if value else None


@dataclass(frozen=True)
class QuantizeOptions:
    """Read by the stages that calibrate and quantize, and by the search."""

    calib: Path | str | None = _option(
        None,
        _CONVERT,
        "Samples: pictures, a data.yaml, .npy, .npz, WAV, FLAC, CSV, or 'synthetic'.",
        "PATH",
        is_path=True,
    )
    flash_budget: int | None = _option(
        None, _CONVERT, "Coarsen weights until the compiled file fits, such as 1900KiB.", "SIZE", parse=parse_size
    )
    compress: Literal["auto", "off"] = _option(
        "auto", _CONVERT, "auto coarsens the weights that the NPU waits for, where that adds little error."
    )
    fps: float | None = _option(
        None,
        _CONVERT,
        "Choose the input size and weights of the best quality at this frame rate.",
        "N",
        parse=_rate,
        example="15",
    )
    effort: Effort = _option("default", _CONVERT, "Trade time for accuracy.")
    activations: Activations = _option(
        "int8",
        _CONVERT,
        "For models that int8 ruins: int16 takes about twice the cycles; mixed uses it only where needed.",
    )
    input_scaling: Literal["per-feature"] | None = _option(
        None, _CONVERT, "Give each feature of an input its own offset and scale, for sensors in unlike units."
    )


@dataclass(frozen=True)
class TargetOptions:
    """Read by `hardware`, to choose what the model is compiled for and checked against."""

    target: object = _option(
        None, _TARGETED, "An NPU or a board from `edgeport targets`; by default ethos-u65-256.", "NAME"
    )
    """A name, the path of a board's preset, or a `Target`."""
    vela_ini: Path | None = _option(None, _TARGETED, "Your own Vela configuration.", "FILE", parse=_file, is_path=True)
    system_config: str | None = _option(None, _TARGETED, "Its System_Config section.", "NAME")
    memory_mode: str | None = _option(None, _TARGETED, "Its Memory_Mode section.", "NAME")
    arena_limit: int | None = _option(None, _TARGETED, "The firmware's tensor arena.", "SIZE", parse=parse_size)
    flash_limit: int | None = _option(None, _TARGETED, "The flash that the model may take.", "SIZE", parse=parse_size)


@dataclass(frozen=True)
class BuildOptions:
    """Read by the stages that arrange the outputs, compile, verify and write the files."""

    strict: bool = _option(False, _TARGETED, "Treat warnings as errors.")
    outputs: str | None = _option(
        None, _BUILD, "raw (cut at the last convolutions), original, or a board whose firmware reads them.", "LAYOUT"
    )
    firmware: bool = _option(False, _BUILD, "Also write C sources and build fragments.")
    output: Path = _option(
        Path("output"), _BUILD, "Where the files go.", "DIR", parse=Path, is_path=True, flags=("--output", "-o")
    )
    name: str | None = _option(None, _BUILD, "The files' stem; by default the model's.", "NAME")
    data: Path | None = _option(
        None, _BUILD, "Labelled samples, as for `eval`, to score the result on.", "PATH", parse=Path, is_path=True
    )
    classes: tuple[str | int, ...] = _option(
        (), _BUILD, "Keep only these classes, by name or number.", "A,B", parse=_class_list, separator=","
    )
    camera: tuple[int, int] | None = _option(
        None,
        _BUILD,
        "The camera's frame, for the time of a whole frame; by default the input's size.",
        "WxH",
        parse=_camera_size,
        example="640x480, with the width first and each below 65536",
    )
    """(width, height)"""
    optimise: Optimise = _option("speed", _BUILD, "Fewest cycles, or least SRAM.")
    fuse: bool = _option(True, _BUILD, "Fuse SiLU and other elementwise chains into one table each.")
    verify: bool = _option(True, _BUILD, "Simulate the compiled file and compare it with the int8 file.")


@dataclass(frozen=True)
class ImportOptions:
    """Read by the front ends, when the model is loaded."""

    input_size: tuple[int, int] | None = _option(
        None,
        _READING,
        "The picture's size, for a dynamic export or a static one.",
        "N|HxW",
        parse=_picture_size,
        example="192, or height first as 192x256",
    )
    """(height, width). A front end uses it where the source leaves the size open; a static model is resized later."""
    input_shape: Mapping[str, tuple[int, ...]] = _option(
        {},
        _READING,
        "An input's whole shape, where the model leaves it open.",
        "NAME=1x2x3",
        parse=_by_name(_dimensions),
        example="NAME=1x16000",
        repeated=True,
    )
    fix_input: Mapping[str, float] = _option(
        {},
        _READING,
        "Make an input a constant.",
        "NAME=VALUE",
        parse=_by_name(float),
        example="NAME=0.5",
        repeated=True,
    )
    frontend: Literal["native", "onnx2tf"] = _option("native", _READING, "Who reads an ONNX model.")
    allow_code: bool = _option(False, _READING, "Run a model's own code: Keras Lambda and custom layers, .pt2 pickles.")
    state: tuple[str, ...] = _option(
        (),
        (*_BUILD, "eval", "run"),
        "An output that is fed back as an input, once for each; explicit turns variables into such pairs.",
        "IN=OUT|none|explicit",
        parse=_items,
        repeated=True,
    )

    @property
    def explicit_state(self) -> bool:
        return EXPLICIT_STATE in map(str.lower, self.state)


@dataclass(frozen=True)
class PreprocessingOptions:
    """Read by `samples`, to turn a picture into the model's input. None leaves the choice to edgeport."""

    mean: tuple[float, ...] | None = _option(
        None,
        _READING,
        "The model takes (pixel - mean) / std, with pixels in 0..255.",
        "M[,M,M]",
        parse=_numbers,
        example="127.5, or 123.675,116.28,103.53",
        separator=",",
    )
    std: tuple[float, ...] | None = _option(
        None,
        _READING,
        "In pixel units too: 255 gives 0..1.",
        "S[,S,S]",
        parse=_numbers,
        example="127.5, or 58.395,57.12,57.375",
        separator=",",
    )
    bgr: bool | None = _option(None, _READING, "The source model's channel order.", flags=("--bgr/--rgb",))
    resize: Literal["letterbox", "stretch", "crop"] | None = _option(
        None, _READING, "How a picture is fitted; by default as the source was trained, such as letterbox for YOLO."
    )
    input_kind: Literal["picture", "data"] | None = _option(
        None,
        (*_READING, "compile"),
        "Whether the input is a picture, or other data such as a spectrogram; by default inferred.",
    )
    force_scaling: bool = _option(False, _READING, "Use --mean and --std as given, though they look like 0..1 units.")
    keep_samples: bool = _option(False, _CONVERT, "Calibrate on every sample, even blank pictures and wild readings.")
    hop: int | None = _option(
        None,
        _READING,
        "Samples of sound, or rows of a CSV file, from one window to the next; by default a whole window.",
        "N",
        parse=_hop,
        example="512, a number of samples or rows",
    )
    sample_rate: float | None = _option(
        None,
        _READING,
        "The model's sample rate. Recordings at another are refused.",
        "HZ",
        parse=_rate,
        example="16000",
    )
    columns: tuple[str, ...] = _option(
        (), _READING, "The CSV columns that the model takes, in its order.", "A,B", parse=_names, separator=","
    )

    def __post_init__(self) -> None:
        if not all(map(isfinite, (*(self.mean or ()), *(self.std or ())))) or min(self.std or (1,)) <= 0:
            raise UsageError(
                "--mean must be finite, and --std above zero.", "Both are in pixel units: 0..1 is --mean 0 --std 255."
            )


@dataclass(frozen=True)
class CutOptions:
    """Read by the stage that cuts the network off from its head."""

    classifier: bool | None = _option(None, _READING, "Whether the output is a score for each class.")
    names: Path | None = _option(
        None, _READING, "The classes' names: a data.yaml, or one on each line.", "FILE", parse=_file, is_path=True
    )
    cut_at: tuple[str, ...] = _option(
        (), _READING, "End the network at this tensor. Give it once for each.", "TENSOR", parse=_items, repeated=True
    )


@dataclass(frozen=True)
class Options(CutOptions, PreprocessingOptions, ImportOptions, BuildOptions, TargetOptions, QuantizeOptions):
    """All the options of one command. Those that it does not take have their defaults."""

    @classmethod
    def parse(cls, command: Command, arguments: Mapping[str, Any]) -> "Options":
        """Check and convert the keyword arguments of a command. None stands for an option's default."""
        if unknown := sorted(arguments.keys() - options_of(command).keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        return cls(**{name: _parse(name, value) for name, value in arguments.items() if value is not None})


DECLARATIONS: dict[str, Declaration] = {option.name: option.metadata["declared"] for option in fields(Options)}
TYPES: dict[str, Any] = {option.name: option.type for option in fields(Options)}


def options_of(command: Command) -> dict[str, Declaration]:
    command = "convert" if command == "explore" else command  # Its rows are conversions.
    return {name: declared for name, declared in DECLARATIONS.items() if command in declared.commands}


def flags_of(arguments: Mapping[str, Any]) -> list[str]:
    """The command line's words for these keyword arguments. Those at their default are left out."""
    words, defaults = [], Options()
    for name, value in arguments.items():
        declared, flag = DECLARATIONS[name], flag_of(name)
        if value is None or _parse(name, value) == getattr(defaults, name):
            continue
        if isinstance(value, bool):
            spellings = (declared.flags or (f"{flag}/--no-{flag[2:]}",))[0].split("/")
            words.append(spellings[not value])
        elif declared.repeated:
            words += [word for text in repeated_texts(value) for word in (flag, text)]
        else:
            words += [flag, flag_text(value, declared.separator)]
    return words


def flag_text(value: Any, separator: str) -> str:
    """A value from Python or `edgeport.toml` as its flag's text."""
    return separator.join(map(str, _items(value)))


def repeated_texts(value: Any) -> list[Any]:
    """The same for an option that is given once for each item. A mapping gives NAME=VALUE."""
    pairs = isinstance(value, Mapping) and [f"{name}={flag_text(item, 'x')}" for name, item in value.items()]
    return pairs or list(_items(value))


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def choices_of(name: str) -> tuple[str, ...]:
    """The words that an option's type allows; empty if it takes other values."""
    return next((get_args(part) for part in (TYPES[name], *get_args(TYPES[name])) if get_origin(part) is Literal), ())


def names_a_path(name: str, value: object) -> bool:
    """Whether this value of an option, or of `model`, is a path. A target may be; `--calib synthetic` is not."""
    if name == "target":
        return str(value).lower().endswith(".toml")
    return name == "model" or (name in DECLARATIONS and DECLARATIONS[name].is_path and value != "synthetic")


def require_one_of(flag: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{flag} cannot be {value!r}.", f"Use one of: {', '.join(choices)}.")


def _parse(name: str, value: Any) -> Any:
    declared = DECLARATIONS[name]
    if choices := choices_of(name):
        require_one_of(flag_of(name), value, choices)
    try:
        return declared.parse(value) if declared.parse else value
    except (TypeError, ValueError) as error:
        text = " ".join(map(str, _items(value)))
        fix = f"Write it as {declared.example or declared.metavar}."
        raise UsageError(f"{flag_of(name)} cannot be {text!r}.", fix) from error
