"""One run of `convert` or `compile`: its options, with the names in them looked up."""

import json
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path

from edgeport.errors import UsageError
from edgeport.hardware import Constraints, StockFirmware, Target, all_targets, target_for
from edgeport.heads import LAYOUTS
from edgeport.manifest import Json
from edgeport.options import Command, Options, TargetOptions, options_of, require_one_of
from edgeport.progress import Progress
from edgeport.samples.files import require_exists

_LEAVE_THE_RESULT_ALONE = ("name", "strict", "verify", "allow_code")


@dataclass(frozen=True)
class Job:
    options: Options
    source: Path | None
    """None for a live Keras model."""
    name: str
    """The stem of the files."""
    target: Target
    """Under `--firmware` it has no stock firmware to satisfy."""
    stock: StockFirmware
    """The board's, with or without `--firmware`: its layout stays the default."""
    layout: str | None
    """"raw", "original" or one of `heads.LAYOUTS`, if the user chose."""
    progress: Progress

    @classmethod
    def of(cls, model: object, options: Options, progress: Progress) -> "Job":
        target = target_for(options)
        if options.data:
            require_exists(options.data)
        return cls(
            options=options,
            source=Path(model) if isinstance(model, str | Path) else None,
            name=_file_stem(options.name, model),
            target=target.with_own_firmware() if options.firmware else target,
            stock=target.stock,
            layout=_layout(options.outputs),
            progress=progress,
        )

    @property
    def source_name(self) -> str:
        """What messages and records call the source. A path would make the files depend on where they were built."""
        return self.source.resolve().name if self.source else self.name

    @property
    def constraints(self) -> Constraints:
        frame_ms = 1000 / self.options.fps if self.options.fps else None
        return replace(self.target.constraints, flash_budget=self.options.flash_budget, frame_ms=frame_ms)

    def settings(self, command: Command) -> Json:
        """For `NAME.json`: each option of the command that shapes the result.

        The target has a record of its own. So has what is read from a path, which itself must not be recorded.
        """
        unrecorded = (*_LEAVE_THE_RESULT_ALONE, *(field.name for field in fields(TargetOptions)))
        names = [
            name for name, declared in options_of(command).items() if name not in unrecorded and not declared.is_path
        ]
        values = {name: getattr(self.options, name) for name in names}
        settings: Json = json.loads(json.dumps(values | {"outputs": self.layout}))
        return settings


def _file_stem(name: str | None, model: object) -> str:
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
    layouts = {name: name for name in ("raw", "original", *LAYOUTS)}
    layouts |= {target.name: target.layout or "raw" for target in all_targets() if target.name != target.accelerator}
    require_one_of("--outputs", outputs.lower(), list(layouts))
    return layouts[outputs.lower()]
