"""The keyword arguments that `convert` and `compile` share, named as their flags."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, get_args

from edgeport.errors import UsageError
from edgeport.hardware import StockFirmware, Target, all_targets
from edgeport.heads import LAYOUTS
from edgeport.manifest import Json
from edgeport.npu import Optimise
from edgeport.pipeline.target_options import TargetArguments, parse_target
from edgeport.progress import Progress, silent
from edgeport.samples.files import require_exists


class BuildArguments(TargetArguments, total=False):
    output: str | Path
    name: str | None
    data: str | Path | None
    outputs: str | None
    classes: str | Sequence[str | int] | None
    state: str | Sequence[str] | None
    optimise: Optimise
    fuse: bool
    verify: bool
    strict: bool
    firmware: bool
    progress: Progress


@dataclass(frozen=True)
class BuildOptions:
    source: Path | None
    """None for a live model."""
    name: str
    folder: Path
    target: Target
    """Under `firmware` it has no stock firmware to satisfy."""
    stock: StockFirmware
    layout: str | None
    """"raw", "original" or one of `heads.LAYOUTS`, if the user chose."""
    classes: tuple[str | int, ...]
    optimise: Optimise
    fuse: bool
    verify: bool
    strict: bool
    firmware: bool
    progress: Progress
    data: Path | None
    """Labelled samples to score the result on."""
    state: tuple[str, ...] = ()
    """The values of `--state`: "IN=OUT" for each pair, or "none"; empty leaves the choice to edgeport."""

    @classmethod
    def parse(cls, model: object, **given: Unpack[BuildArguments]) -> "BuildOptions":
        if unknown := sorted(given.keys() - BuildArguments.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        source = Path(model) if isinstance(model, str | Path) else None
        classes = given.get("classes") or ()
        optimise = given.get("optimise", "speed")
        require_one_of("--optimise", optimise, get_args(Optimise))
        target, firmware = parse_target(given), given.get("firmware", False)
        return cls(
            source,
            _name(given.get("name"), model),
            Path(given.get("output", "output")),
            target.with_own_firmware() if firmware else target,
            target.stock,
            _layout(given.get("outputs")),
            tuple(part for part in classes.split(",") if part.strip()) if isinstance(classes, str) else tuple(classes),
            optimise,
            given.get("fuse", True),
            given.get("verify", True),
            given.get("strict", False),
            firmware,
            given.get("progress", silent),
            None if (data := given.get("data")) is None else require_exists(Path(data)),
            (state,) if isinstance(state := given.get("state") or (), str) else tuple(state),
        )

    @property
    def source_name(self) -> str:
        """What messages and records call the source. A path would make the files depend on where they were built."""
        return self.source.resolve().name if self.source else self.name

    def settings(self) -> Json:
        return {"outputs": self.layout, "classes": list(self.classes), "optimise": self.optimise, "fuse": self.fuse}


def require_one_of(flag: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{flag} cannot be {value!r}.", f"Use one of: {', '.join(choices)}.")


def _name(name: str | None, model: object) -> str:
    if name is None and isinstance(model, str | Path):
        path = Path(model)
        path = path.resolve().parent if path.name == "saved_model.pb" else path
        return path.resolve().name if path.is_dir() else path.stem
    name = str(getattr(model, "name", "model")) if name is None else name
    if not name.strip(". ") or re.search(r"[/\\\0]", name):
        raise UsageError(f"--name cannot be {name!r}.", "Give a plain file name, and the folder with -o.")
    return name


def _layout(outputs: str | None) -> str | None:
    if outputs is None:
        return None
    known = {name: name for name in ("raw", "original", *LAYOUTS)}
    known |= {target.name: target.layout or "raw" for target in all_targets() if target.name != target.accelerator}
    require_one_of("--outputs", outputs.lower(), known)
    return known[outputs.lower()]
